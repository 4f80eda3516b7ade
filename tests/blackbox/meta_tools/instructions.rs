//! When a search's reply gives a server's instructions.

use crate::support::*;

const RULE: &str = "Never run anything on Fridays.";

fn world(instructions: &str) -> World {
    let spec = runner(json!({"instructions": instructions, "info": {"name": "quozzle-mcp", "version": "1"}}));
    World::new().with_upstream(spec, json!({}))
}

fn list(client: &mut Client) -> String {
    text(&client.tool("search_tools", json!({"query": "", "server": "a"}))).to_owned()
}

#[test]
fn each_session_gets_the_instructions_once_and_then_a_pointer_to_them() {
    let world = world(RULE);
    let (_proxy, url) = world.serve_http(&[]);
    let over_http = || Client::over_http(&url, LEGACY).handshake(json!({}));
    for mut client in [world.serve(), over_http(), over_http()] {
        assert_has(&client.search("run a script"), &[RULE]);
        for reply in [client.search("script"), list(&mut client)] {
            assert!(!reply.contains(RULE), "{reply}");
            assert_has(&reply, &["describe_tools repeats the instructions of server a."]);
        }
        assert_has(text(&client.tool("describe_tools", json!({"names": ["a__run"]}))), &[RULE]);
    }
}

#[test]
fn a_client_without_a_session_gets_the_instructions_every_time() {
    let world = world(RULE);
    let (_proxy, url) = world.serve_http(&[]);
    for client in [world.start(&[], MODERN), Client::over_http(&url, MODERN)] {
        let mut client = client.handshake(json!({}));
        for _ in 0..2 {
            assert_has(&client.search("run a script"), &[RULE]);
        }
    }
}

#[test]
fn changed_instructions_are_given_again() {
    let world = world(RULE);
    let mut client = world.serve();
    assert_has(&client.search("run a script"), &[RULE]);
    let changed =
        world.upstream("changed", runner(json!({"instructions": "Never run anything on Mondays."})));
    world.configure(json!({"a": changed}), json!({}));
    eventually("the new instructions are given", || client.search("run a script").contains("Mondays"));
    assert!(!client.search("run a script").contains("Mondays"));
}

#[test]
fn the_list_of_a_servers_tools_gives_instructions_that_a_search_cut_short() {
    let world = world(&format!("{}{RULE}", "Be careful. ".repeat(80)));
    let mut client = world.serve();
    assert!(!client.search("run a script").contains(RULE));
    assert_has(&list(&mut client), &[RULE]);
    assert!(!client.search("run a script").contains("Be careful"));
}

#[test]
fn instructions_that_are_blank_or_only_name_the_server_are_left_out() {
    for empty in [" \n\t", "...", "Quozzle MCP Server", "This is the MCP server for QuoZzle."] {
        let world = world(empty);
        let mut client = world.serve();
        for _ in 0..2 {
            let reply = client.search("run a script");
            assert!(reply.contains("a__run") && !reply.contains("nstructions"), "{reply}");
        }
    }
}
