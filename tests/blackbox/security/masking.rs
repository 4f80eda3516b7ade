//! Secrets are masked in errors, logs and the audit log, and masking changes nothing else.

use super::{SHORT_PASSWORD, world_with_env};
use crate::support::*;

#[test]
fn a_servers_key_is_masked_everywhere_except_in_successful_results() {
    const KEY: &str = "open-sesame-123";
    let world = World::new();
    let entry = with(world.upstream("a", runner(json!({}))), json!({"env": {"API_KEY": KEY}}));
    world.configure(json!({"a": entry}), json!({}));
    let mut client = world.serve();
    let error = json!({"error": {"code": 1, "message": format!("bad key {KEY}"), "data": {"sent": [KEY]}}, "say_late": KEY});
    let failed = json!({"raw": json!({"content": [{"type": "text", "text": format!("bad key {KEY}")}], "isError": true}).to_string()});
    for call in [
        Client::perform_params(error.clone()),
        json!({"name": "a__run", "arguments": {"do": error}}),
        Client::perform_params(failed),
    ] {
        let reply = client.request("tools/call", call).to_string();
        assert!(reply.contains("bad key ***") && !reply.contains(KEY), "{reply}");
    }
    assert_eq!(client.wait_for_method("notifications/message")["params"]["data"], "***");
    assert_eq!(report(&client.call("a__run", json!({KEY: 1})))["arguments"], json!({KEY: 1}));
    client.close();
    assert!(!json!(world.audit(&[])).to_string().contains(KEY));
}

#[test]
fn a_short_or_unnamed_secret_is_masked_in_a_failed_result() {
    let world = World::new();
    let env = json!({"API_KEY": "hunter22", "DSN": "k3j4h5g6f7d8s9aa11", "DB_PASS": "admin"});
    world.configure(
        json!({"a": with(world.upstream("a", runner(json!({}))), json!({"env": env}))}),
        json!({}),
    );
    let failed = json!({"content": [{"type": "text", "text": "hunter22 k3j4h5g6f7d8s9aa11; ask an admin"}], "isError": true});
    assert_eq!(
        error_text(&world.serve().perform(json!({"raw": failed.to_string()}))),
        "*** ***; ask an admin"
    );
}

#[test]
fn a_failing_servers_secrets_are_shown_nowhere() {
    let mut world = World::new();
    world.env.extend([("TOOLSIFT_LOG", "trace".into()), ("VAULT_TOKEN", "sesameFromVariable".into())]);
    let (_remote, url) =
        world.remote("remote", runner(json!({"http": "streamable", "authorization": "other"})));
    let mut child = world.upstream("child", json!({"die_saying": "last words"}));
    child["args"].as_array_mut().unwrap().extend(
        ["--api-key", "sesameflag", "--token=sesameequals", "sesame0123456789", "${VAULT_TOKEN}"]
            .map(Value::from),
    );
    let servers = json!({
        "child": with(child, json!({"env": {"MY_PASSWORD": "sesameenv", "MY_DB": "postgres://u:sesamedb@h/d"}})),
        "refusing": {"url": format!("{url}?key=sesamequery"), "headers": {"Authorization": "Bearer sesameheader", "X-Api-Key": "sesamekey"}},
        "absent": {"url": "http://u:sesameuser@127.0.0.1:1/sesame99887766/mcp?k=sesamequery"},
    });
    world.configure(servers, json!({}));
    let mut client = world.serve();
    let mut shown = client.search("anything");
    shown.extend(
        ["child__x", "refusing__x", "absent__x"].map(|name| client.call(name, json!({})).to_string()),
    );
    client.close();
    for command in [&["status"][..], &["status", "--json"], &["catalog"], &["search", "x"]] {
        let output = world.run(command);
        shown.push_str(&(output.stdout + &output.stderr));
    }
    shown.push_str(
        &(world.stderr() + &String::from_utf8_lossy(&std::fs::read(world.path("toolsift.db")).unwrap())),
    );
    assert_has(&shown, &["last words", "401", "cannot reach http://127.0.0.1:1"]);
    assert_eq!(shown.lines().find(|line| line.contains("sesame")), None);
}

#[test]
fn a_short_password_is_masked_in_the_audit_log_but_reaches_the_server() {
    let env = json!({"DB_PASSWORD": SHORT_PASSWORD, "OTHER_PASSWORD": "test", "PIN_SECRET": 4711, "PARTITION_KEY": "customer_id"});
    let world = world_with_env(json!([tool("run", "")]), env, json!({}));
    let sent = json!({"sql": format!("login {SHORT_PASSWORD};"), "note": "the latest test", "pin": 4711, "by": "customer_id"});
    assert_eq!(report(&world.run(&["call", "a__run", &sent.to_string()]).json())["arguments"], sent);
    assert_eq!(
        world.audit(&[])[0]["arguments"],
        json!({"sql": "login ***;", "note": "the latest ***", "pin": "***", "by": "customer_id"})
    );
}

#[test]
fn masking_leaves_the_rest_of_an_argument_as_it_was() {
    let world = world_with_env(json!([tool("run", "")]), json!({}), json!({}));
    let row = r#"{"website":"https://acme.com","seats":500,"owner":"bob@acme.com"}"#;
    let sent = json!({"as_json": row, "in_prose": format!("Insert {row} now"), "code": "if a:\n    b  =  1"});
    world.run(&["call", "a__run", &sent.to_string()]);
    assert_eq!(world.audit(&[])[0]["arguments"], sent);
}

#[test]
fn a_password_in_a_resources_uri_is_masked_in_the_audit_log() {
    let uri = "postgres://app:swordfish@db/orders";
    let world = World::new().with_upstream(
        json!({"resources": [{"uri": uri, "name": "orders"}], "instructions": "rows"}),
        json!({}),
    );
    assert_eq!(text(&world.run(&["call", uri]).json()), "rows");
    assert_eq!(world.audit(&[])[0]["name"], "postgres://app:***@db/orders");
    assert!(!world.run(&["audit", "--json"]).stdout.contains("swordfish"));
}
