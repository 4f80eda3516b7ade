//! `find`, and `add` with a Registry name. A mock MCP Registry imitates the published API.

mod adding;
mod finding;
mod inputs;

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use axum::{
    Json,
    extract::{Path, Query, State},
    http::StatusCode,
    routing,
};

use crate::support::*;

const OFFICIAL: &str = "io.modelcontextprotocol.registry/official";
const LONG_AGO: &str = "2020-01-01T00:00:00Z";

/// The contents and the faults of the mock Registry.
#[derive(Default)]
struct MockRegistry {
    items: Vec<Value>,
    /// The query parameters of each request for a page of the list.
    page_requests: Vec<HashMap<String, String>>,
    /// The numbers of the page requests that never get a response. The first request has the number 0.
    hangs_at: Vec<usize>,
    /// The number of the first page request that fails. All later page requests fail too.
    fails_from: Option<usize>,
    /// How long the mock waits before each response.
    delay: Duration,
}

type SharedRegistry = Arc<Mutex<MockRegistry>>;

/// Serves one page of the server list. Every seventh page is empty, and only its cursor shows that more pages
/// follow.
async fn page(
    State(shared): State<SharedRegistry>,
    Query(query): Query<HashMap<String, String>>,
) -> Result<Json<Value>, StatusCode> {
    let (answer, hangs) = {
        let mut state = shared.lock().unwrap();
        let (turn, from): (usize, usize) =
            query.get("cursor").and_then(|cursor| serde_json::from_str(cursor).ok()).unwrap_or((0, 0));
        let since = query.get("updated_since").cloned().unwrap_or_default();
        let items: Vec<_> = state
            .items
            .iter()
            .filter(|item| item["_meta"][OFFICIAL]["updatedAt"].as_str().unwrap_or(LONG_AGO) >= &*since)
            .collect();
        let to = items.len().min(from + if turn % 7 == 3 { 0 } else { query["limit"].parse().unwrap() });
        let next = (to < items.len()).then(|| json!([turn + 1, to]).to_string());
        let answer =
            json!({"servers": items[from..to], "metadata": {"nextCursor": next, "count": to - from}});
        let number = state.page_requests.len();
        state.page_requests.push(query);
        (
            Some(answer).filter(|_| state.fails_from.is_none_or(|first| number < first)),
            state.hangs_at.contains(&number),
        )
    };
    let delay = shared.lock().unwrap().delay;
    tokio::time::sleep(if hangs { Duration::from_secs(600) } else { delay }).await;
    answer.map(Json).ok_or(StatusCode::BAD_GATEWAY)
}

/// Serves one version of one server.
async fn version(
    State(shared): State<SharedRegistry>,
    Path((name, version)): Path<(String, String)>,
) -> Result<Json<Value>, StatusCode> {
    let delay = shared.lock().unwrap().delay;
    tokio::time::sleep(delay).await;
    let is_meant = |item: &&Value| {
        item["server"]["name"] == name && (version == "latest" || item["server"]["version"] == version)
    };
    shared.lock().unwrap().items.iter().find(is_meant).cloned().map(Json).ok_or(StatusCode::NOT_FOUND)
}

/// Returns a Registry listing, with the keys of `extra` added to its `server` object.
fn listing(name: &str, description: &str, extra: Value) -> Value {
    let server = with(json!({"name": name, "description": description, "version": "1.2.3"}), extra);
    json!({"server": server, "_meta": {OFFICIAL: {"status": "active", "updatedAt": LONG_AGO, "isLatest": true}}})
}

/// Returns the `packages` of a listing: one npm package, with the keys of `extra` added.
fn npm(extra: Value) -> Value {
    json!({"packages": [with(json!({"registryType": "npm", "identifier": "@acme/sms", "version": "1.2.3", "transport": {"type": "stdio"}}), extra)]})
}

/// Returns the keys that turn the package of [`npm`] into a PyPI package.
fn pypi(runtime_arguments: Value) -> Value {
    json!({"registryType": "pypi", "identifier": "acme-sms", "runtimeArguments": runtime_arguments})
}

/// Returns a named command-line argument, in the Registry's format.
fn named_argument(flag: &str, extra: Value) -> Value {
    with(json!({"type": "named", "name": flag}), extra)
}

/// Returns a listing with required inputs. The listing also has shell syntax and a terminal escape, which
/// toolsift must treat as plain text.
fn sms_listing() -> Value {
    let variables = json!([{"name": "SMS_KEY", "isRequired": true, "isSecret": true}, {"name": "LEVEL", "default": "${HOME}"}, {"name": "EXTRA"}]);
    let arguments = json!([
        {"type": "named", "name": "--region", "isRequired": true, "choices": ["eu", "us"]},
        {"type": "positional", "value": "; touch {place}$(id)", "variables": {"place": {"default": "here"}}},
    ]);
    let package = npm(
        json!({"environmentVariables": variables, "packageArguments": arguments, "runtimeArguments": null}),
    );
    listing("com.acme/sms-mcp", "Delivers SMS to mobile phones\u{1b}[2J", package)
}

/// Starts a mock Registry with `items`, and points the world's config at the mock.
fn mock_registry(world: &World, items: Vec<Value>) -> (tokio::runtime::Runtime, SharedRegistry) {
    let shared = Arc::new(Mutex::new(MockRegistry { items, ..MockRegistry::default() }));
    let routes = axum::Router::new()
        .route("/v0.1/servers", routing::get(page))
        .route("/v0.1/servers/{name}/versions/{version}", routing::get(version));
    let (runtime, origin) = mock(routes.with_state(shared.clone()));
    world.configure(json!({}), json!({"registry": origin}));
    (runtime, shared)
}

fn read_config(world: &World) -> Value {
    serde_json::from_str(&std::fs::read_to_string(world.path("toolsift.json")).unwrap()).unwrap()
}

/// Starts a mock Registry whose only server is `a/s`, and returns a world that uses the mock.
fn world_with_listing(server: Value) -> (World, tokio::runtime::Runtime) {
    let world = World::new();
    let (runtime, _) = mock_registry(&world, vec![listing("a/s", "", server)]);
    (world, runtime)
}

const ADD: [&str; 5] = ["add", "a/s", "--no-check", "--no-sandbox", "--replace"];

/// Runs `add --yes` for the server `a/s`, and returns the entry that the command saved.
#[track_caller]
fn added_entry(world: &World, flags: &[&str]) -> Value {
    let output = world.run(&[&ADD, &["--yes"][..], flags].concat());
    assert_eq!(output.code, 0, "{}", output.stderr);
    read_config(world)["mcpServers"]["s"].take()
}
