//! A remote embedding endpoint in place of the local model.

use std::sync::atomic::{AtomicBool, Ordering};

use axum::{
    Json,
    http::{HeaderMap, StatusCode},
    response::IntoResponse,
    routing::post,
};

use super::mock_embedding_endpoint;
use crate::support::*;

#[test]
fn an_endpoint_ranks_the_tools_and_words_take_over_when_it_is_down() {
    // The mock's vectors have two dimensions: about animals, or not. The mock returns them in reverse order.
    let embed = async |headers: HeaderMap, Json(body): Json<Value>| {
        assert!(headers["authorization"] == "Bearer sesame" && body["model"] == "zoo");
        let item = |(index, text): (usize, &Value)| {
            let animal = ["q: pet", "d: cat. feeds"]
                .iter()
                .any(|start| text.as_str().unwrap().to_lowercase().starts_with(start));
            json!({"index": index, "embedding": if animal { [3.0, 0.0] } else { [0.0, 3.0] }})
        };
        Json(
            json!({"data": body["input"].as_array().unwrap().iter().enumerate().map(item).rev().collect::<Vec<_>>()}),
        )
    };
    let (runtime, origin) = mock(axum::Router::new().route("/v1/embeddings", post(embed)));
    let url = format!("{origin}/v1");

    let embedding = json!({"url": url, "model": "zoo", "apiKey": "sesame", "queryPrefix": "q: ", "documentPrefix": "d: "});
    let world = World::new().with_upstream(
        json!({"tools": [tool("tax", "Files taxes"), tool("cat", "Feeds a cat")]}),
        json!({"embedding": embedding}),
    );
    assert_eq!(world.top_tool("pet"), "a__cat");
    drop(runtime);
    let found = world.run(&["search", "--json", "taxes"]).json();
    assert!(
        found["tools"][0]["name"] == "a__tax"
            && found["degraded"].as_str().unwrap().contains("endpoint failed"),
        "{found}"
    );
}

#[test]
fn an_endpoints_limits_affect_only_the_text_that_it_refuses() {
    static WAS_BUSY: AtomicBool = AtomicBool::new(false);
    let (_service, embedding) = mock_embedding_endpoint(|texts| match texts {
        _ if !WAS_BUSY.swap(true, Ordering::SeqCst) => {
            Some((StatusCode::TOO_MANY_REQUESTS, [("retry-after", "1")]).into_response())
        }
        _ if texts.len() > 10 => Some((StatusCode::BAD_REQUEST, "ten at most").into_response()),
        _ if texts.concat().contains("forbidden") => {
            Some((StatusCode::BAD_REQUEST, "content filter").into_response())
        }
        _ => None,
    });
    let others = (0..30).map(|n| tool(&format!("t{n}"), &format!("Files form {n}")));
    let tools: Value =
        others.chain([tool("odd", "Says forbidden things"), tool("feed", "Feeds a cat")]).collect();
    let world = World::new().with_upstream(json!({"tools": tools}), json!({"embedding": embedding}));
    assert_eq!([world.top_tool("pet"), world.top_tool("says odd things")], ["a__feed", "a__odd"]);
    assert_has(&world.run(&["status"]).stdout, &["content filter"]);

    let mut client = world.serve();
    eventually("the index is whole", || !client.search("pet").contains("degraded"));
    assert_has(&client.search("forbidden"), &["degraded", "content filter"]);
    assert!(!client.search("a cat").contains("degraded"));
}
