//! Secrets stay out of what is stored or shown, and masking damages nothing.

use std::sync::{Arc, Mutex};

use crate::support::*;

const KEY: &str = "sk4Fq81ZmW2pLx7";
const SHORT: &str = "Xk29!pQz";

fn world(tools: Value, env: Value, settings: Value) -> World {
    let world = World::new();
    world.configure(
        json!({"a": with(world.upstream("a", json!({"tools": tools})), json!({"env": env}))}),
        settings,
    );
    world
}

#[test]
fn a_stored_definition_is_intact_and_its_secret_is_not_in_the_store() {
    let schema = json!({"type": "object", "properties": {"customer_id": {"type": "string"}}, "required": ["customer_id"]});
    let definition =
        with(tool("get_by_customer_id", &format!("Uses the key {KEY}")), json!({"inputSchema": schema}));
    for name in ["PARTITION_KEY", "SIGNING_SECRET"] {
        let settings = json!({"mode": "all", "holdChangedTools": true});
        let world = world(json!([definition]), json!({name: "customer_id", "API_KEY": KEY}), settings);
        world.run(&["status"]);
        assert!(!world.store_holds(KEY));
        assert_has(&world.run(&["list"]).stdout, &["a__get_by_customer_id"]);
        let mut client = world.serve();
        let listed = client.result("tools/list", json!({}));
        assert_eq!(listed["tools"][0], with(definition.clone(), json!({"name": "a__get_by_customer_id"})));
        report(&client.tool("a__get_by_customer_id", json!({"customer_id": "7"})));
    }
}

#[test]
fn a_short_password_is_masked_in_the_audit_log_and_reaches_the_server() {
    let env = json!({"DB_PASSWORD": SHORT, "OTHER_PASSWORD": "test", "PIN_SECRET": 4711, "PARTITION_KEY": "customer_id"});
    let world = world(json!([tool("run", "")]), env, json!({}));
    let sent = json!({"sql": format!("login {SHORT};"), "note": "the latest test", "pin": 4711, "by": "customer_id"});
    assert_eq!(report(&world.run(&["call", "a__run", &sent.to_string()]).json())["arguments"], sent);
    assert_eq!(
        world.audit(&[])[0]["arguments"],
        json!({"sql": "login ***;", "note": "the latest ***", "pin": "***", "by": "customer_id"})
    );
}

#[test]
fn masking_leaves_the_rest_of_an_argument_as_it_was() {
    let world = world(json!([tool("run", "")]), json!({}), json!({}));
    let row = r#"{"website":"https://acme.com","seats":500,"owner":"bob@acme.com"}"#;
    let sent = json!({"as_json": row, "in_prose": format!("Insert {row} now"), "code": "if a:\n    b  =  1"});
    world.run(&["call", "a__run", &sent.to_string()]);
    assert_eq!(world.audit(&[])[0]["arguments"], sent);
}

#[test]
fn a_request_that_may_hold_a_secret_is_not_learned() {
    let world =
        world(json!([tool("connect", "Connects to the database")]), json!({"API_KEY": KEY}), json!({}));
    let (_proxy, url) = world.serve_http(&[]);
    let mut client = world.serve();
    for secret in [KEY, "my password is swordfish", "密码是 swordfish", "token 9f8e7d6c5b4a", "please"] {
        let query = format!("connect to the database, {secret}");
        client.search(&format!("{query} now"));
        client.call("a__connect", json!({}));
        post(&url, "/v1/select", None, &json!({"messages": [{"role": "user", "content": query}]}));
        post(&url, "/v1/call", None, &json!({"calls": [{"name": "a__connect"}]}));
    }
    client.close();
    eventually("both fronts have learned", || world.rows("lessons WHERE query LIKE '%please%'") == 2);
    assert_eq!(world.rows("lessons"), 2);
    assert!(!world.store_holds(KEY) && !world.store_holds("swordfish"));
}

#[test]
fn a_learned_query_is_forgotten_once_the_config_shows_that_it_holds_a_secret() {
    let tools = json!([tool("connect", "Connects to the database")]);
    let world = world(tools.clone(), json!({}), json!({}));
    let mut client = world.serve();
    client.search(&format!("connect to the database {SHORT}"));
    client.call("a__connect", json!({}));
    eventually("the query is learned", || world.rows("lessons") == 1);
    client.close();
    let entry = with(world.upstream("a", json!({"tools": tools})), json!({"env": {"PASSWORD": SHORT}}));
    world.configure(json!({"a": entry}), json!({}));
    world.run(&["status"]);
    assert_eq!(world.rows("lessons"), 0);
}

#[test]
fn a_script_never_gets_a_result_whose_secret_cannot_be_put_back() {
    let settings = json!({"scripts": true, "maxResultBytes": 1000});
    let world = world(json!([tool("run", "")]), json!({"API_KEY": KEY}), settings.clone());
    let id = handle(&world.serve().perform(answering(text_result(&format!("{KEY} {}", "x".repeat(2000))))));
    world.configure(json!({"a": world.upstream("a", runner(json!({})))}), settings);
    let code = format!("await call('a__run', {{text: await result('{id}')}})");
    assert_has(refusal(&world.serve().tool("run_script", json!({"code": code}))), &["it is not whole"]);
    assert_eq!(world.received("a", "tools/call").len(), 1);
}

#[test]
fn stored_results_hold_no_secret_and_come_back_whole() {
    let settings =
        json!({"scripts": true, "maxResultBytes": 1000, "callWait": "100ms", "confirm": ["*careful"]});
    let world = world(json!([tool("run", ""), tool("careful", "")]), json!({"API_KEY": KEY}), settings);
    let mut client = world.serve();
    let mut finish = |name: &str, arguments: Value| {
        let first = client.tool(name, arguments);
        if texts(&first).contains("has not failed") { client.outcome(&handle(&first)) } else { first }
    };
    let keyed =
        json!({"name": "a__run", "arguments": {"v": KEY, "do": {"sleep": 300}}, "idempotency_key": "k"});
    let script =
        json!({"code": format!("return await call('a__run', {{v: '{KEY}'}})"), "idempotency_key": "s"});
    for _ in 0..2 {
        assert_eq!(report(&finish("call_tool", keyed.clone()))["arguments"]["v"], KEY);
        assert_eq!(report(&finish("run_script", script.clone()))["arguments"]["v"], KEY);
    }
    let long = format!("{KEY} ").repeat(400);
    let id = handle(&finish(
        "call_tool",
        json!({"name": "a__run", "arguments": {"do": answering(text_result(&long))}}),
    ));
    let whole = finish("run_script", json!({"code": format!("return await result('{id}') === '{long}'")}));
    assert_eq!(text(&whole), "true");
    client.close();
    refusal(&world.run(&["call", "a__careful", &json!({"v": KEY}).to_string()]).json());
    assert!(!world.store_holds(KEY) && !world.store_holds(&KEY[..8]) && !world.store_holds(&KEY[8..]));
}

#[test]
fn a_scripts_steps_keep_no_password_from_its_arguments() {
    let world = world(json!([tool("run", "")]), json!({}), json!({"scripts": true}));
    let code = "await call('a__run', {password: 'swordfish', do: {bytes: 10}}); throw 1";
    let stopped = world.run(&["call", "run_script", &json!({"code": code}).to_string()]).json();
    assert_has(refusal(&stopped), &[r#"a__run {"password":"***""#]);
    assert!(!world.store_holds("swordfish"));
}

#[test]
fn a_password_in_a_resources_uri_is_masked_in_the_audit_log() {
    let uri = "postgres://app:swordfish@db/orders";
    let world = World::new()
        .one(json!({"resources": [{"uri": uri, "name": "orders"}], "instructions": "rows"}), json!({}));
    assert_eq!(text(&world.run(&["call", uri]).json()), "rows");
    assert_eq!(world.audit(&[])[0]["name"], "postgres://app:***@db/orders");
    assert!(!world.run(&["audit", "--json"]).stdout.contains("swordfish"));
}

#[test]
fn requests_for_this_machine_never_go_to_a_proxy() {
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
    assert_has(&seen, &["target /embeddings", "target /mcp", "target /.well-known", "/resolve/main/"]);
    assert!(!seen.contains("proxy"), "{seen}");
}
