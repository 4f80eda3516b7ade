//! The names under which tools are exposed, and how a name leads back to its server.

use crate::support::*;

#[test]
fn awkward_names_become_valid_distinct_names_that_reach_the_right_tool() {
    let world = World::new();
    let long = "x".repeat(55);
    let servers = [
        ("com.acme/my server", &*long),
        ("天气", &long),
        ("a", "b__c"),
        ("a__b", "c"),
        ("one", "same"),
        ("two", "same"),
        ("bare", "call_tool"),
    ];
    let entries = servers.iter().enumerate().map(|(n, (server, name))| {
        (server.to_string(), world.upstream(&n.to_string(), json!({"tools": [tool(name, "")]})))
    });
    world.configure(entries.collect(), json!({"servers": {"bare": {"prefix": ""}}}));
    let list = || world.start(&["--mode", "all"], LEGACY).handshake(json!({})).listed_tools();
    let names = list();
    // Each hex suffix is the start of SHA-256(server name, NUL, tool name), computed with `sha256sum`.
    let expected = [
        &*format!("com_acme_my___{}_d8c6f1", &long[..24]),
        &format!("{}_a868eb", &long[..38]),
        "a__b__c",
        "a__b__c_a92700",
        "one__same",
        "two__same",
        "call_tool_9b26fd",
    ];
    assert_eq!(names, expected);
    assert_eq!(list(), names);
    let mut client = world.serve();
    for (n, (name, (_, original))) in names.iter().zip(servers).enumerate() {
        assert_eq!(report(&client.call(name, json!({})))["tool"], original);
        assert_eq!(world.received(&n.to_string(), "tools/call").len(), 1);
    }
}

#[test]
fn replies_show_the_original_names_when_the_exposed_name_drops_characters() {
    let world = World::new();
    let server =
        |log| world.upstream(log, json!({"tools": [tool("run_sql", "Runs SQL"), tool("查询天气", "")]}));
    world.configure(
        json!({"正式库": server("live"), "测试库": server("test")}),
        json!({"confirmWrites": true}),
    );
    let mut client = world.serve();
    let names = client.found_tools("run sql");
    let real = ["run_sql on 正式库", "run_sql on 测试库"];
    assert_has(&client.search("run sql"), &real);
    assert_has(text(&client.tool("describe_tools", json!({"names": names}))), &real);
    assert_has(error_text(&client.call("run_sql", json!({}))), &real);
    let listed = world.start(&["--mode", "all"], LEGACY).handshake(json!({})).result("tools/list", json!({}));
    for shown in [listed.to_string(), world.run(&["list"]).stdout] {
        assert_has(&shown, &[real[0], real[1], "查询天气 on 正式库"]);
    }
    client.call("正式库__run_sql", json!({}));
    client.close();
    assert_has(&world.approve("n\n"), &real[..1]);
    assert_has(&world.run(&["audit"]).stdout, &real[..1]);
}

#[test]
fn a_shared_name_goes_to_the_first_server_even_if_that_server_starts_last() {
    let world = World::new();
    let servers = json!({"a": world.upstream("a", runner(json!({"start_delay_ms": 1000}))), "b": world.upstream("b", runner(json!({})))});
    world.configure(servers, json!({"servers": {"a": {"prefix": ""}, "b": {"prefix": ""}}}));
    report(&world.serve().call("run", json!({})));
    assert_eq!(["a", "b"].map(|name| world.received(name, "tools/call").len()), [1, 0]);
}
