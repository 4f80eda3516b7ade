//! Running the sidecar: learning from its use, metrics, health checks and logs.

use super::selected_tools;
use crate::{search::world_with_zoo, support::*};

/// Starts a sidecar that logs JSON, and makes one selection followed by one call. Returns the world, the
/// process and the `/mcp` URL.
fn used_sidecar() -> (World, Process, String) {
    let world = world_with_zoo(json!({}));
    let (proxy, url) = world.serve_http(&["--log-json"]);
    eventually("it is ready", || fetch(&url, "/readyz").status() == 200);
    assert_eq!(selected_tools(&url, json!({"query": "how many otters", "limit": 1})), ["a__otters"]);
    post(&url, "/v1/call", None, &json!({"calls": [{"name": "a__otters"}]}));
    (world, proxy, url)
}

fn fetch(url: &str, route: &str) -> reqwest::blocking::Response {
    http().get(url.replace("/mcp", route)).send().unwrap()
}

#[test]
fn a_query_is_learned_when_a_call_follows_its_selection() {
    let (world, _proxy, _) = used_sidecar();
    eventually("it is learned", || world.run(&["learned"]).stdout.contains("how many otters"));
}

#[test]
fn the_metrics_count_searches_calls_and_servers() {
    let (_world, _proxy, url) = used_sidecar();
    let counted = [
        r#"toolsift_calls_total{server="a",outcome="ok"} 1"#,
        r#"toolsift_upstream_state{server="a",state="running"} 1"#,
        "toolsift_search_duration_seconds_count 1",
    ];
    assert_has(&fetch(&url, "/metrics").text().unwrap(), &counted);
}

#[test]
fn the_openapi_document_and_the_health_check_are_served() {
    let (_world, _proxy, url) = used_sidecar();
    assert!(
        fetch(&url, "/openapi.json").json::<Value>().unwrap()["paths"]["/v1/select"].is_object()
            && fetch(&url, "/healthz").status() == 200
    );
}

#[test]
fn log_json_makes_every_log_line_json() {
    let (world, _proxy, _) = used_sidecar();
    assert!(
        world.stderr().lines().all(|line| serde_json::from_str::<Value>(line).unwrap()["level"].is_string())
    );
}
