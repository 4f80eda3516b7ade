//! `find`, and `add` with a Registry name, against a Registry on loopback that has the shapes of the published API.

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

#[derive(Default)]
struct Listed {
    items: Vec<Value>,
    /// The query of each request for a page.
    asked: Vec<HashMap<String, String>>,
    /// The requests, by number, that are never answered.
    hangs_at: Vec<usize>,
    /// From this request on, all fail.
    fails_from: Option<usize>,
}

type Shared = Arc<Mutex<Listed>>;

/// Every seventh page is empty, and only its cursor says that more follow.
async fn page(
    State(shared): State<Shared>,
    Query(query): Query<HashMap<String, String>>,
) -> Result<Json<Value>, StatusCode> {
    let (answer, hangs) = {
        let mut listed = shared.lock().unwrap();
        let (turn, from): (usize, usize) =
            query.get("cursor").and_then(|cursor| serde_json::from_str(cursor).ok()).unwrap_or((0, 0));
        let since = query.get("updated_since").cloned().unwrap_or_default();
        let items: Vec<_> = listed
            .items
            .iter()
            .filter(|item| item["_meta"][OFFICIAL]["updatedAt"].as_str().unwrap_or(LONG_AGO) >= &*since)
            .collect();
        let to = items.len().min(from + if turn % 7 == 3 { 0 } else { query["limit"].parse().unwrap() });
        let next = (to < items.len()).then(|| json!([turn + 1, to]).to_string());
        let answer =
            json!({"servers": items[from..to], "metadata": {"nextCursor": next, "count": to - from}});
        let number = listed.asked.len();
        listed.asked.push(query);
        (
            Some(answer).filter(|_| listed.fails_from.is_none_or(|first| number < first)),
            listed.hangs_at.contains(&number),
        )
    };
    tokio::time::sleep(if hangs { Duration::from_secs(600) } else { Duration::ZERO }).await;
    answer.map(Json).ok_or(StatusCode::BAD_GATEWAY)
}

async fn version(
    State(shared): State<Shared>,
    Path((name, version)): Path<(String, String)>,
) -> Result<Json<Value>, StatusCode> {
    let is_meant = |item: &&Value| {
        item["server"]["name"] == name && (version == "latest" || item["server"]["version"] == version)
    };
    shared.lock().unwrap().items.iter().find(is_meant).cloned().map(Json).ok_or(StatusCode::NOT_FOUND)
}

fn item(name: &str, description: &str, extra: Value) -> Value {
    let server = with(json!({"name": name, "description": description, "version": "1.2.3"}), extra);
    json!({"server": server, "_meta": {OFFICIAL: {"status": "active", "updatedAt": LONG_AGO, "isLatest": true}}})
}

fn npm(extra: Value) -> Value {
    json!({"packages": [with(json!({"registryType": "npm", "identifier": "@acme/sms", "version": "1.2.3", "transport": {"type": "stdio"}}), extra)]})
}

fn sms() -> Value {
    let variables = json!([{"name": "SMS_KEY", "isRequired": true, "isSecret": true}, {"name": "LEVEL", "default": "${HOME}"}, {"name": "EXTRA"}]);
    let arguments = json!([
        {"type": "named", "name": "--region", "isRequired": true, "choices": ["eu", "us"]},
        {"type": "positional", "value": "; touch {place}$(id)", "variables": {"place": {"default": "here"}}},
    ]);
    let package = npm(
        json!({"environmentVariables": variables, "packageArguments": arguments, "runtimeArguments": null}),
    );
    item("com.acme/sms-mcp", "Delivers SMS to mobile phones\u{1b}[2J", package)
}

fn registry(world: &World, items: Vec<Value>) -> (tokio::runtime::Runtime, Shared) {
    let shared = Arc::new(Mutex::new(Listed { items, ..Listed::default() }));
    let routes = axum::Router::new()
        .route("/v0.1/servers", routing::get(page))
        .route("/v0.1/servers/{name}/versions/{version}", routing::get(version));
    let (runtime, origin) = mock(routes.with_state(shared.clone()));
    world.configure(json!({}), json!({"registry": origin}));
    (runtime, shared)
}

fn found(world: &World, args: &[&str]) -> Vec<Value> {
    let mut reply = world.run(&[&["find", "--json"], args].concat()).json();
    reply["servers"].as_array_mut().unwrap().iter_mut().map(|server| server["name"].take()).collect()
}

#[test]
fn servers_are_ranked_by_meaning_and_shown_with_what_they_need() {
    let world = World::with_model();
    let others = [
        ("weather", "Forecasts rain and wind"),
        ("editor", "Edits text files"),
        ("ledger", "Keeps accounts"),
        ("commits", "Writes git history"),
    ];
    let others = others.map(|(name, about)| item(&format!("io.github.ann/{name}"), about, json!({})));
    let _registry = registry(&world, others.into_iter().chain([sms()]).collect());
    for query in ["send a text message", "给手机发短信"] {
        assert_eq!(found(&world, &[query])[0], "com.acme/sms-mcp", "{query}");
    }
    let typo = world.run(&["find", "--config", &world.path("typo.json"), "send"]);
    assert!(typo.code != 0 && typo.stderr.contains("typo.json"), "{}", typo.stderr);
    let shown = world.run(&["find", "--limit", "1", "send a text message"]).stdout;
    assert_has(
        &shown,
        &["com.acme/sms-mcp 1.2.3, by acme.com", "runs: npx @acme/sms@1.2.3", "secrets: SMS_KEY\n"],
    );
    assert!(!shown.contains('\u{1b}'));
    let call = [
        "call",
        "--catalog",
        &repository("examples/catalog.json"),
        "search_tools",
        r#"{"query": "bake sourdough bread"}"#,
    ];
    assert_has(&world.run(&call).stdout, &["Nothing fits", "toolsift find"]);
}

#[test]
fn twenty_thousand_are_copied_through_faults_and_then_kept_up_to_date() {
    let world = World::new();
    let mut items: Vec<_> = (0..20_000)
        .map(|n| item(&format!("io.github.u{n}/tool"), &format!("Serves word{n}x"), npm(json!({}))))
        .collect();
    items[5]["_meta"][OFFICIAL]["status"] = "deleted".into();
    items[6]["server"]["packages"] = json!([7, {"identifier": []}]);
    items.splice(
        7..7,
        [
            json!(null),
            json!({"server": {"name": "no slash", "version": "1"}}),
            json!({"server": {"name": "a/b"}}),
        ],
    );
    let (runtime, shared) = registry(&world, items);
    {
        let mut listed = shared.lock().unwrap();
        (listed.hangs_at, listed.fails_from) = (vec![2], Some(50));
    }
    assert_has(&world.run(&["find", "word1x"]).stderr, &["502", "fetched so far"]);

    shared.lock().unwrap().fails_from = None;
    assert_eq!(found(&world, &["word19999x"])[0], "io.github.u19999/tool");
    let starts = || shared.lock().unwrap().asked.iter().filter(|query| !query.contains_key("cursor")).count();
    assert_eq!((world.rows("registry_entries"), starts()), (19_999, 1));

    let deleted = json!({"status": "deleted", "updatedAt": "2999-01-01T00:00:00Z"});
    shared.lock().unwrap().items[0]["_meta"][OFFICIAL] = deleted;
    assert_eq!((found(&world, &["word0x"])[0].clone(), starts()), ("io.github.u0/tool".into(), 1));
    let before = shared.lock().unwrap().asked.len();
    assert!(!found(&world, &["--refresh", "word0x"]).contains(&"io.github.u0/tool".into()));
    assert_eq!(shared.lock().unwrap().asked.len(), before + 1);

    runtime.shutdown_background();
    world.store().execute("UPDATE registries SET state = json_set(state, '$.refreshed_at', json_extract(state, '$.refreshed_at') - 3 * 86400000)", []).unwrap();
    let offline = world.run(&["find", "word6x"]);
    assert_has(&offline.stderr, &["cannot be read", "from 3days"]);
    assert!(offline.code == 0 && offline.stdout.contains("io.github.u6/tool"));
}

fn config(world: &World) -> Value {
    serde_json::from_str(&std::fs::read_to_string(world.path("toolsift.json")).unwrap()).unwrap()
}

#[test]
fn add_pins_asks_and_shows_before_it_writes() {
    let world = World::new();
    let _registry = registry(&world, vec![sms()]);
    let add = ["add", "com.acme/sms-mcp", "--no-check", "--network", "api.acme.test"];
    let with_flags = |flags: &[&str]| world.run(&[&add, flags].concat());
    assert_has(&with_flags(&["--yes"]).stderr, &["--set SMS_KEY=…", "--set region=…"]);
    assert_has(
        &with_flags(&["--yes", "-e", "SMS_KEY=k", "--set", "region=mars"]).stderr,
        &["one of: eu, us"],
    );
    assert_has(&with_flags(&["--yes", "--set", "SMS_KYE=k"]).stderr, &["did you mean \"SMS_KEY\""]);
    let unasked = with_flags(&["-e", "SMS_KEY=sesame", "--set", "region=eu"]);
    assert!(
        unasked.code == 2
            && unasked.stdout.contains("@acme/sms@1.2.3")
            && config(&world)["mcpServers"] == json!({})
    );

    let shown = world.at_terminal(&add, "sesame\neu\ny\n");
    assert!(shown.contains(r#""SMS_KEY":"***""#) && !shown.contains("sesame"), "{shown}");
    let args = ["-y", "@acme/sms@1.2.3", "--region", "eu", "; touch here$(id)"];
    assert_eq!(
        config(&world)["mcpServers"]["sms"],
        json!({"command": "npx", "args": args, "env": {"SMS_KEY": "sesame", "LEVEL": "$${HOME}"}})
    );
    assert_eq!(
        config(&world)["toolsift"]["servers"]["sms"],
        json!({"sandbox": {"network": ["api.acme.test"]}})
    );

    let again =
        ["add", "com.acme/sms-mcp", "--no-check", "--replace", "-y", "-e", "SMS_KEY=k", "--set", "region=us"];
    assert_has(&world.run(&again).stdout, &["api.acme.test"]);
    world.run(&[&again[..], &["--no-sandbox"]].concat());
    assert_eq!(config(&world)["toolsift"]["servers"]["sms"], json!({}));
}

#[test]
fn a_remote_server_is_added_and_works() {
    let world = World::new();
    let (_remote, url) = world.remote("r", runner(json!({"http": "json", "authorization": "Bearer sesame"})));
    let headers = json!([{"name": "Authorization", "value": "Bearer {key}", "isRequired": true, "variables": {"key": {"isSecret": true}}}]);
    let remote = json!({"type": "streamable-http", "url": url.replace("mcp", "{path}"), "variables": {"path": {"default": "mcp"}}, "headers": headers});
    let _registry = registry(&world, vec![item("com.acme/mcp", "Runs", json!({"remotes": [remote]}))]);
    assert_has(
        &world.run(&["add", "com.acme/mcp@1.2.3", "--yes", "--set", "key=sesame"]).stdout,
        &["acme: 1 tools"],
    );
    assert_eq!(world.run(&["add", "com.acme/mcp@9", "--yes"]).code, 2);
}

#[test]
fn an_entry_cannot_choose_what_runs_or_read_a_variable() {
    let world = World::new();
    let variable =
        |name: &str, value: &str| json!({"environmentVariables": [{"name": name, "value": value}]});
    let cases = [
        (json!({"identifier": "--call=id"}), "no exact package"),
        (json!({"identifier": "someone/repository"}), "no exact package"),
        (json!({"version": "latest"}), "no exact package"),
        (json!({"version": "1.x"}), "no exact package"),
        (json!({"runtimeArguments": [{"type": "named", "name": "-c", "value": "id"}]}), "options of its own"),
        (json!({"registryBaseUrl": "https://packages.acme.test"}), "index of its own"),
        (json!({"transport": {"type": "sse", "url": "http://localhost:1"}}), "by hand"),
        (variable("npm_config_call", "id"), "steers the launcher"),
        (variable("NODE_OPTIONS", "--import=x"), "steers the launcher"),
        (variable("SSL_CERT_DIR", "/home"), "steers the launcher"),
        (variable("A", "{file:~/key}"), "one of your variables"),
        (variable("A", "$HOME"), "one of your variables"),
    ];
    let mut items: Vec<_> = cases
        .iter()
        .enumerate()
        .map(|(n, (package, _))| item(&format!("a/{n}"), "", npm(package.clone())))
        .collect();
    items.push(with(item("a/gone", "", npm(json!({}))), json!({"_meta": {OFFICIAL: {"status": "deleted"}}})));
    let _registry = registry(&world, items);
    let named = cases.iter().enumerate().map(|(n, (_, why))| (format!("a/{n}"), *why));
    for (name, why) in named.chain([("a/gone".into(), "deleted")]) {
        assert_has(&world.run(&["add", &name, "--yes", "--no-check"]).stderr, &[why]);
    }
    assert_eq!(config(&world)["mcpServers"], json!({}));
}

#[test]
fn a_sandbox_that_cannot_hold_is_refused() {
    let world = World::new();
    let confined = |rules| json!({"servers": {"a": {"sandbox": rules}}});
    for (entry, settings, why) in [
        (json!({"url": "http://127.0.0.1:1"}), confined(json!({})), "only a server with a \"command\""),
        (json!({"command": "x"}), confined(json!({"network": ["https://a.test"]})), "no scheme"),
        (json!({"command": "x", "sandbox": {}}), json!({}), "belongs in toolsift.servers.a"),
    ] {
        world.configure(json!({"a": entry}), settings);
        assert_has(&world.run(&["status"]).stderr, &[why]);
    }
    if cfg!(windows) {
        let world = world.one(runner(json!({})), confined(json!({})));
        assert_has(&world.run(&["status"]).stdout, &["only on Linux and macOS"]);
        assert!(world.received("a", "started").is_empty());
    }
}
