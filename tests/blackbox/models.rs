//! Embedding models: their files, their caches and remote endpoints. A damaged file or a refused request must
//! never disable a model for good.

mod caches;
mod endpoints;
mod files;

use std::{fs, path::PathBuf};

use axum::{
    Json,
    response::{IntoResponse, Response},
    routing,
};

use crate::support::*;

const MODEL: &str = "models--sentence-transformers--all-MiniLM-L6-v2";

/// Starts a mock embedding endpoint, and returns its runtime and the `embedding` settings that point to it.
/// If `refuse` returns a response for a request's texts, the endpoint sends that response. Otherwise, texts
/// about cats get one vector, and all other texts get another.
pub fn mock_embedding_endpoint(
    refuse: fn(&[String]) -> Option<Response>,
) -> (tokio::runtime::Runtime, Value) {
    let embed = async move |Json(body): Json<Value>| {
        let texts: Vec<String> = serde_json::from_value(body["input"].clone()).unwrap();
        let item = |(index, text): (usize, &String)| json!({"index": index, "embedding": if text.contains("cat") || text == "pet" { [1, 0] } else { [0, 1] }});
        let data: Value = texts.iter().enumerate().map(item).collect();
        refuse(&texts).unwrap_or_else(|| Json(json!({"data": data})).into_response())
    };
    let (runtime, origin) = mock(axum::Router::new().route("/embeddings", routing::post(embed)));
    (runtime, json!({"url": origin, "model": "zoo"}))
}

/// Returns the English model's folder in the user's Hugging Face cache, and the commit that is cached there.
fn cached_model() -> (PathBuf, String) {
    let variable = |name, rest| Some(PathBuf::from(std::env::var_os(name)?).join(rest));
    let places = [
        ("HF_HUB_CACHE", ""),
        ("HF_HOME", "hub"),
        ("XDG_CACHE_HOME", "huggingface/hub"),
        ("HOME", ".cache/huggingface/hub"),
        ("USERPROFILE", ".cache/huggingface/hub"),
    ];
    let folder = places.into_iter().find_map(|(name, rest)| variable(name, rest)).unwrap().join(MODEL);
    let commit = fs::read_to_string(folder.join("refs/main")).unwrap();
    (folder, commit)
}

/// Configures a weather tool and a payment tool, and returns the JSON of a search that only a model can
/// answer.
fn search_for_rain(world: &World) -> Value {
    let tools = [tool("forecast", "Gives the weather for a city"), tool("pay", "Sends money")];
    world.configure(json!({"a": world.upstream("a", json!({"tools": tools}))}), json!({}));
    world.run(&["search", "--json", "will it rain"]).json()
}
