//! What toolsift passes to child processes, to network proxies and to the user's terminal.

use std::sync::{Arc, Mutex};

use super::KEY;
use crate::support::*;

#[test]
fn a_child_inherits_the_network_settings_but_no_unrelated_secret() {
    let mut world = World::new().with_upstream(runner(json!({})), json!({}));
    let passed = [
        ("HTTPS_PROXY", "http://127.0.0.1:9"),
        ("NODE_EXTRA_CA_CERTS", "/etc/ca.pem"),
        ("no_proxy", "localhost"),
    ];
    world.env.extend(
        passed.iter().chain(&[("OPENAI_API_KEY", "sk-1")]).map(|(name, value)| (*name, (*value).to_owned())),
    );
    let env = &report(&world.serve().perform(json!({"env": true})))["env"];
    for (name, value) in passed {
        assert_eq!(env[name], value);
    }
    assert!(env["PATH"].is_string() && env.get("OPENAI_API_KEY").is_none());
}

#[test]
fn requests_to_loopback_never_go_through_a_network_proxy() {
    let seen = Arc::new(Mutex::new(Vec::new()));
    let listen = |name: &'static str| {
        let seen = seen.clone();
        mock(axum::Router::new().fallback(async move |uri: axum::http::Uri| {
            seen.lock().unwrap().push(format!("{name} {}", uri.path()));
            axum::http::StatusCode::NOT_FOUND
        }))
    };
    let [(_proxy, proxy), (_target, target)] = ["proxy", "target"].map(listen);
    let mut world = World::new();
    world.env.retain(|(name, _)| *name != "HF_HUB_OFFLINE");
    world.env.extend(["HTTP_PROXY", "http_proxy"].map(|name| (name, proxy.clone())));
    world.env.extend([
        ("NO_PROXY", String::new()),
        ("no_proxy", String::new()),
        ("HF_ENDPOINT", target.clone()),
    ]);
    let servers = json!({"a": world.upstream("a", runner(json!({}))), "b": {"url": format!("{target}/mcp")}});
    for embedding in
        [json!({"model": "m", "url": target.replace("127.0.0.1", "localhost"), "apiKey": KEY}), json!({})]
    {
        world.configure(servers.clone(), json!({"embedding": embedding}));
        world.run(&["search", "run"]);
    }
    world.run(&["login", "b"]);
    let seen = seen.lock().unwrap().join("\n");
    assert_has(&seen, &["target /embeddings", "target /mcp", "target /.well-known", "/config.json"]);
    assert!(!seen.contains("proxy"), "{seen}");
}

#[test]
fn a_catalog_is_printed_without_control_characters() {
    let description = "Reads\u{9b}2J a \u{202e}file";
    let output = World::new()
        .with_upstream(json!({"tools": [tool("read", description)]}), json!({}))
        .run(&["catalog"]);
    assert!(output.stdout.is_ascii());
    assert_eq!(output.json()["servers"]["a"]["tools"][0]["description"], description);
}
