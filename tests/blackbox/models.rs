//! Embedding models: their files, their caches and remote endpoints. A damaged file or a refused request must
//! never disable a model for good.

mod caches;
mod endpoints;
mod files;

use std::path::PathBuf;

use axum::{
    Json,
    response::{IntoResponse, Response},
    routing,
};

use crate::support::*;

/// The name of the default model's folder in a Hugging Face cache.
const MODEL: &str = "models--ibm-granite--granite-embedding-97m-multilingual-r2";
/// The commit that the default model is pinned to.
const REVISION: &str = "d0638e6c9b1f30388df3fd3187951b547c422883";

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

/// Returns the folder with the default model's files in the user's Hugging Face cache.
fn cached_model() -> PathBuf {
    let variable = |name, rest| Some(PathBuf::from(std::env::var_os(name)?).join(rest));
    let places = [
        ("HF_HUB_CACHE", ""),
        ("HF_HOME", "hub"),
        ("XDG_CACHE_HOME", "huggingface/hub"),
        ("HOME", ".cache/huggingface/hub"),
        ("USERPROFILE", ".cache/huggingface/hub"),
    ];
    let folder = places.into_iter().find_map(|(name, rest)| variable(name, rest)).unwrap().join(MODEL);
    folder.join("snapshots").join(REVISION)
}

/// Configures a weather tool and a payment tool, and returns the JSON of a search that only a model can
/// answer.
fn search_for_rain(world: &World) -> Value {
    let tools = [tool("forecast", "Gives the weather for a city"), tool("pay", "Sends money")];
    world.configure(json!({"a": world.upstream("a", json!({"tools": tools}))}), json!({}));
    world.run(&["search", "--json", "will it rain"]).json()
}
