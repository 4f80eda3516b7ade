//! The store never holds a secret, and stored text is still read back unchanged.

use super::{KEY, SHORT_PASSWORD, world_with_env};
use crate::support::*;

#[test]
fn a_definition_that_holds_a_secret_is_stored_without_it_and_listed_unchanged() {
    let schema = json!({"type": "object", "properties": {"customer_id": {"type": "string"}}, "required": ["customer_id"]});
    let definition =
        with(tool("get_by_customer_id", &format!("Uses the key {KEY}")), json!({"inputSchema": schema}));
    for name in ["PARTITION_KEY", "SIGNING_SECRET"] {
        let settings = json!({"mode": "all", "holdChangedTools": true});
        let world =
            world_with_env(json!([definition]), json!({name: "customer_id", "API_KEY": KEY}), settings);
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
fn results_that_hold_a_secret_are_stored_without_it_and_read_back_unchanged() {
    let settings =
        json!({"scripts": true, "maxResultBytes": 1000, "callWait": "100ms", "confirm": ["*careful"]});
    let world =
        world_with_env(json!([tool("run", ""), tool("careful", "")]), json!({"API_KEY": KEY}), settings);
    let mut client = world.serve();
    let mut finish = |name: &str, arguments: Value| {
        let first = client.tool(name, arguments);
        if texts(&first).contains("has not failed") { client.wait_for_job(&result_id(&first)) } else { first }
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
    let id = result_id(&finish(
        "call_tool",
        json!({"name": "a__run", "arguments": {"do": reply_step(text_result(&long))}}),
    ));
    let whole = finish("run_script", json!({"code": format!("return await result('{id}') === '{long}'")}));
    assert_eq!(text(&whole), "true");
    client.close();
    error_text(&world.run(&["call", "a__careful", &json!({"v": KEY}).to_string()]).json());
    assert!(!world.store_holds(KEY) && !world.store_holds(&KEY[..8]) && !world.store_holds(&KEY[8..]));
}

#[test]
fn a_script_never_gets_a_result_whose_secret_cannot_be_restored() {
    let settings = json!({"scripts": true, "maxResultBytes": 1000});
    let world = world_with_env(json!([tool("run", "")]), json!({"API_KEY": KEY}), settings.clone());
    let id =
        result_id(&world.serve().perform(reply_step(text_result(&format!("{KEY} {}", "x".repeat(2000))))));
    world.configure(json!({"a": world.upstream("a", runner(json!({})))}), settings);
    let code = format!("await call('a__run', {{text: await result('{id}')}})");
    assert_has(error_text(&world.serve().tool("run_script", json!({"code": code}))), &["it is not whole"]);
    assert_eq!(world.received("a", "tools/call").len(), 1);
}

#[test]
fn a_scripts_stored_steps_hold_no_password_from_its_arguments() {
    let world = world_with_env(json!([tool("run", "")]), json!({}), json!({"scripts": true}));
    let code = "await call('a__run', {password: 'swordfish', do: {bytes: 10}}); throw 1";
    let stopped = world.run(&["call", "run_script", &json!({"code": code}).to_string()]).json();
    assert_has(error_text(&stopped), &[r#"a__run {"password":"***""#]);
    assert!(!world.store_holds("swordfish"));
}

#[test]
fn a_query_that_may_hold_a_secret_is_not_learned() {
    let world = world_with_env(
        json!([tool("connect", "Connects to the database")]),
        json!({"API_KEY": KEY}),
        json!({}),
    );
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
    eventually("both fronts have learned", || world.count_rows("lessons WHERE query LIKE '%please%'") == 2);
    assert_eq!(world.count_rows("lessons"), 2);
    assert!(!world.store_holds(KEY) && !world.store_holds("swordfish"));
}

#[test]
fn a_learned_query_is_forgotten_once_the_config_shows_that_it_holds_a_secret() {
    let tools = json!([tool("connect", "Connects to the database")]);
    let world = world_with_env(tools.clone(), json!({}), json!({}));
    let mut client = world.serve();
    client.search(&format!("connect to the database {SHORT_PASSWORD}"));
    client.call("a__connect", json!({}));
    eventually("the query is learned", || world.count_rows("lessons") == 1);
    client.close();
    let entry =
        with(world.upstream("a", json!({"tools": tools})), json!({"env": {"PASSWORD": SHORT_PASSWORD}}));
    world.configure(json!({"a": entry}), json!({}));
    world.run(&["status"]);
    assert_eq!(world.count_rows("lessons"), 0);
}
