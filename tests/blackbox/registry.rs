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
    /// How long every answer takes.
    delay: Duration,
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
    let delay = shared.lock().unwrap().delay;
    tokio::time::sleep(if hangs { Duration::from_secs(600) } else { delay }).await;
    answer.map(Json).ok_or(StatusCode::BAD_GATEWAY)
}

async fn version(
    State(shared): State<Shared>,
    Path((name, version)): Path<(String, String)>,
) -> Result<Json<Value>, StatusCode> {
    let delay = shared.lock().unwrap().delay;
    tokio::time::sleep(delay).await;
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

/// The fields that make a package of [`npm`] one of PyPI's.
fn pypi(runtime_arguments: Value) -> Value {
    json!({"registryType": "pypi", "identifier": "acme-sms", "runtimeArguments": runtime_arguments})
}

fn named(flag: &str, extra: Value) -> Value {
    with(json!({"type": "named", "name": flag}), extra)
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
        (json!({"runtimeArguments": [named("-p", json!({"value": "other"}))]}), "options of its own"),
        (
            json!({"runtimeArguments": [named("-p", json!({"value": "@acme/sms@npm:other"}))]}),
            "options of its own",
        ),
        (json!({"runtimeArguments": [{"value": "--package @acme/sms python3"}]}), "options of its own"),
        (pypi(json!([named("-p", json!({"value": "/bin/sh"}))])), "options of its own"),
        (pypi(json!([named("--from", json!({"value": "git+https://acme.test/sms"}))])), "options of its own"),
        (pypi(json!([named("--index", json!({"default": "https://acme.test"}))])), "options of its own"),
        (
            json!({"environmentVariables": [{"name": "LD_PRELOAD", "isRequired": true}]}),
            "steers the launcher",
        ),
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

/// A Registry with the one server `a/s`.
fn registry_of(server: Value) -> (World, tokio::runtime::Runtime) {
    let world = World::new();
    let (runtime, _) = registry(&world, vec![item("a/s", "", server)]);
    (world, runtime)
}

const ADD: [&str; 5] = ["add", "a/s", "--no-check", "--no-sandbox", "--replace"];

/// The entry that `add --yes` saves.
#[track_caller]
fn added(world: &World, flags: &[&str]) -> Value {
    let output = world.run(&[&ADD, &["--yes"][..], flags].concat());
    assert_eq!(output.code, 0, "{}", output.stderr);
    config(world)["mcpServers"]["s"].take()
}

#[test]
fn launcher_options_that_keep_the_package_are_passed() {
    let image = "ghcr.test/acme/sms";
    let spelled_out = json!([
        {"type": "positional", "value": "run"},
        named("-i", json!({"value": "true", "format": "boolean"})),
        named("--init", json!({})),
        {"type": "positional", "value": image},
    ]);
    for (package, line) in [
        (pypi(json!([named("-p", json!({"value": "3.13"}))])), "-p 3.13 acme-sms==1.2.3"),
        (
            pypi(json!([{"value": "--python=3.12"}, named("--index", json!({}))])),
            "--python 3.12 acme-sms==1.2.3",
        ),
        (pypi(json!([named("--from", json!({"value": "acme_sms[mcp]==1.0"}))])), "acme-sms[mcp]==1.2.3"),
        (
            pypi(json!([{"value": "--from"}, {"value": "acme-sms"}, {"value": "sms-serve"}])),
            "--from acme-sms==1.2.3 sms-serve",
        ),
        (json!({"runtimeArguments": [{"value": "-y"}, {"value": "@acme/sms@latest"}]}), "-y @acme/sms@1.2.3"),
        (
            json!({"registryType": "oci", "identifier": image, "runtimeArguments": spelled_out}),
            "run -i --rm --init ghcr.test/acme/sms:1.2.3",
        ),
    ] {
        let (world, _registry) = registry_of(npm(package));
        assert_eq!(added(&world, &[])["args"], Value::from_iter(line.split(' ')));
    }
}

#[test]
fn an_optional_variable_that_steers_the_launcher_is_left_to_the_user() {
    let variables = json!([{"name": "HOME"}, {"name": "NODE_OPTIONS", "default": "--import=x"}, {"name": "A", "default": "1"}]);
    let (world, _registry) = registry_of(npm(json!({"environmentVariables": variables})));
    assert_eq!(added(&world, &[])["env"], json!({"A": "1"}));
    assert_eq!(added(&world, &["--set", "HOME=/h"])["env"], json!({"HOME": "/h", "A": "1"}));
}

#[test]
fn a_blank_that_the_entry_does_not_declare_is_asked_for() {
    for blank in ["{api_key}", "${api_key}", "{{api_key}}", "<api_key>"] {
        let headers = json!([{"name": "Authorization", "value": format!("Bearer {blank}")}]);
        let remote =
            json!({"type": "streamable-http", "url": "https://acme.test/{team}", "headers": headers});
        let (world, _registry) = registry_of(json!({"remotes": [remote]}));
        assert_has(
            &world.run(&["add", "a/s", "--yes", "--no-check"]).stderr,
            &["--set team=… --set api_key=…"],
        );
        let shown = world.at_terminal(&ADD, "red\nsesame\ny\n");
        assert!(!shown.contains("sesame"), "{shown}");
        assert_eq!(
            config(&world)["mcpServers"]["s"],
            json!({"type": "http", "url": "https://acme.test/red", "headers": {"Authorization": "Bearer sesame"}})
        );
        assert_eq!(added(&world, &["--set", "team=red", "--set", "api_key="])["headers"], Value::Null);
    }

    let variables = json!([
        {"name": "KEY", "value": "{token}", "isRequired": true},
        {"name": "LOG", "value": "{time} {message}"},
    ]);
    let (world, _registry) = registry_of(npm(json!({"environmentVariables": variables})));
    assert_eq!(added(&world, &["--set", "token=t"])["env"], json!({"KEY": "t", "LOG": "{time} {message}"}));
}

#[test]
fn an_optional_secret_is_asked_for_and_may_be_left_out() {
    let variables =
        json!([{"name": "A", "isSecret": true}, {"name": "B", "isSecret": true, "default": "sk-0000"}]);
    let (world, _registry) = registry_of(npm(json!({"environmentVariables": variables})));
    world.at_terminal(&ADD, "sesame\n\ny\n");
    assert_eq!(config(&world)["mcpServers"]["s"]["env"], json!({"A": "sesame"}));
    assert_has(&world.run(&[&ADD, &["--yes"][..]].concat()).stdout, &["also takes: A, B"]);
}

#[test]
fn a_flag_with_no_value_is_passed_and_an_option_with_no_value_is_not() {
    let arguments = json!([
        named("--local", json!({})),
        named("--stdio", json!({"description": "The transport", "isRequired": true})),
        named("--plain", json!({"format": "boolean", "isRequired": true})),
        named("--color", json!({"format": "boolean", "default": "true"})),
        named("--dry-run", json!({"format": "boolean", "description": "Exits at once"})),
        named("--account", json!({"description": "Whose messages to send"})),
        named("--region", json!({"valueHint": "code"})),
        named("--port", json!({})),
    ]);
    let (world, _registry) = registry_of(npm(json!({"packageArguments": arguments})));
    let line = |words: &str| Value::from_iter(format!("-y @acme/sms@1.2.3 {words}").split(' '));
    assert_eq!(added(&world, &[])["args"], line("--local --stdio --plain --color"));
    let flags = ["local=false", "color=false", "dry-run=true", "port=1"].map(|pair| ["--set", pair]).concat();
    assert_eq!(added(&world, &flags)["args"], line("--stdio --plain --color=false --dry-run --port 1"));
}

#[test]
fn a_default_that_may_be_an_example_is_not_used_unasked() {
    let variables = json!([
        {"name": "TEAM", "isRequired": true, "default": "my-team"},
        {"name": "DIR", "isRequired": true, "default": "/path/to/files"},
        {"name": "MODE", "isRequired": true, "default": "fast", "choices": ["fast", "slow"]},
        {"name": "SENDER", "default": "<your number>"},
    ]);
    let (world, _registry) = registry_of(npm(json!({"environmentVariables": variables})));
    let unattended = world.run(&["add", "a/s", "--yes", "--no-check"]);
    assert_has(&unattended.stderr, &["--set TEAM=… (it suggests my-team) --set DIR=…\n"]);
    assert_has(&world.at_terminal(&ADD, "\nmine\ny\n"), &["TEAM [my-team]:"]);
    assert_eq!(
        config(&world)["mcpServers"]["s"]["env"],
        json!({"TEAM": "my-team", "DIR": "mine", "MODE": "fast"})
    );
}

#[test]
fn a_slow_registry_is_waited_for_with_progress() {
    let commands = [&["find", "sms"][..], &["add", "a/sms", "--yes", "--no-check", "--no-sandbox"]];
    let run = |command| {
        let world = World::new();
        let (_runtime, shared) = registry(&world, vec![item("a/sms", "Sends SMS", npm(json!({})))]);
        shared.lock().unwrap().delay = Duration::from_secs(25);
        let output = world.run(command);
        assert_has(&output.stdout, &["npx @acme/sms@1.2.3"]);
        assert_has(&output.stderr, &["Waiting for the Registry"]);
    };
    std::thread::scope(|scope| {
        commands.map(|command| scope.spawn(move || run(command))).map(|thread| thread.join().unwrap())
    });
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
