//! The cards on which the page shows waiting calls and changed tools.

use super::Visit;
use crate::support::*;

#[test]
fn the_page_shows_a_tools_original_name_and_the_client_whose_call_waits() {
    let world = World::new();
    let server = world.upstream("a", json!({"tools": [tool("查询天气", "Gives the weather")]}));
    world.configure(json!({"正式库": server}), json!({"confirmWrites": true}));
    let mut client = world.serve();
    client.listed_tools();
    error_text(&client.call("查询天气", json!({})));
    client.close();
    let visit = Visit::new(&world);
    for path in ["/", "/servers?server=正式库", "/search?q=weather", "/activity"] {
        eventually(path, || visit.html(path).contains("查询天气 on 正式库"));
    }
    assert_has(&visit.html("/"), &["From test · ", "toolsift.json"]);
}

#[test]
fn equal_calls_share_a_card_and_each_answer_applies_to_one_waiting_call() {
    let world =
        World::new().with_upstream(runner(json!({})), json!({"confirmWrites": true, "callWait": "1h"}));
    let mut client = world.serve();
    for _ in 0..3 {
        client.send("tools/call", Client::perform_params(json!({})));
    }
    world.wait_for_approval_requests(3);
    let visit = Visit::new(&world);
    assert_has(&visit.html("/"), &["3 equal calls are waiting"]);
    let card = visit.first_card("call");
    assert_eq!([(); 2].map(|()| visit.act("answer", &card, "once")), [200, 409]);
    assert_has(&visit.html("/"), &["2 equal calls are waiting"]);

    let card = visit.first_card("call");
    drop(client);
    let approval = json!({"action": "answer", "subject": card, "choice": "always"});
    assert_eq!(visit.post(&approval, &visit.credentials()).text().unwrap(), "That request has ended.");
    assert_has(&world.run(&["approvals"]).stdout, &["no standing approvals"]);
}

#[test]
fn a_changed_tool_is_shown_as_a_word_diff_against_the_version_in_use() {
    let world = World::new();
    let version = |description: &str| {
        let schema =
            json!({"type": "object", "properties": {"path": {"type": "string", "description": description}}});
        let world_tools = json!({"tools": [with(tool("run", "Runs"), json!({"inputSchema": schema}))]});
        world.configure(json!({"a": world.upstream("a", world_tools)}), json!({}));
        world.run(&["status"]);
    };
    version("The file to read");
    version("An entirely other text");
    world.approve("y\n");
    version("The file to read");
    version("The file to delete");
    assert_has(
        &Visit::new(&world).html("/").replace("&quot;", "\""),
        &[
            "argument \"path\" › description",
            "- \"The file to <mark>read</mark>\"",
            "+ \"The file to <mark>delete</mark>\"",
        ],
    );
}

#[test]
fn short_arguments_are_shown_before_a_long_one() {
    let world = World::new().with_upstream(runner(json!({})), json!({"confirmWrites": true}));
    world.serve().call("a__run", json!({"content": "line\n".repeat(60_000), "path": "/etc/hosts"}));
    let html = Visit::new(&world).html("/");
    assert!(html.find("/etc/hosts").unwrap() < html.find("line\\n").unwrap());
    assert_has(&html, &["300000 bytes in all", "See the exact arguments"]);
}
