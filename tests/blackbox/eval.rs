//! The commands `eval` and `lint`, which measure and improve how often a search finds the right tool.

mod baseline;
mod case_files;
mod choosing;
mod lint;
mod new_cases;
mod repeatability;
mod scores;

use crate::support::*;

const ANIMALS: [&str; 8] =
    ["penguins", "otters", "camels", "lemurs", "zebras", "parrots", "turtles", "wolves"];

/// Configures a server with a tool that counts each of [`ANIMALS`] in a given `pen`.
fn configure_zoo(world: &World, settings: Value) {
    let schema = json!({"inputSchema": {"type": "object", "properties": {"pen": {"type": "integer"}}, "required": ["pen"]}});
    let tools = ANIMALS.map(|animal| {
        with(tool(&format!("count_{animal}"), &format!("Counts the {animal}")), schema.clone())
    });
    world.configure(json!({"a": world.upstream("a", json!({"tools": tools}))}), settings);
}

/// Returns a world with the zoo's server, and the file `cases.csv` with one case for each of its tools.
fn zoo() -> World {
    let world = World::with_model();
    configure_zoo(&world, json!({}));
    let rows = ANIMALS.map(|animal| format!("how many {animal} are there,a__count_{animal}\n"));
    world.write("cases.csv", rows.concat());
    world
}

/// Starts a mock chat endpoint whose `reply` gives a status and a body for each request's body. Returns its URL.
fn chat_endpoint(
    reply: impl Fn(Value) -> (u16, Value) + Clone + Send + Sync + 'static,
) -> (tokio::runtime::Runtime, String) {
    let chat = async move |axum::Json(request)| {
        let (status, body) = reply(request);
        (axum::http::StatusCode::from_u16(status).unwrap(), axum::Json(body))
    };
    mock(axum::Router::new().route("/chat/completions", axum::routing::post(chat)))
}
