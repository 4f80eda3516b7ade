//! A result reaches the model intact in hosts that truncate or parse what toolsift sends.

use crate::{results::all_pages, support::*};

const CLINE: &str = "@cline/core";

/// Returns a client whose name in the handshake is `host`.
fn client_of(world: &World, host: &str) -> Client {
    world.start(&[], LEGACY).handshake_as(host, json!({}))
}

fn world_with_paging() -> World {
    World::new().with_upstream(
        runner(json!({})),
        json!({"mode": "search", "maxResultBytes": 20_000, "scripts": true}),
    )
}

/// Makes the upstream return the text `whole`, and returns every page of the result. Asserts that the pages
/// add up to `whole`.
fn pages_of(client: &mut Client, whole: &str) -> Vec<Value> {
    let first = client.perform(reply_step(text_result(whole)));
    let pages = all_pages(client, first);
    assert_eq!(pages.iter().map(text).collect::<String>(), whole);
    pages
}

#[test]
fn a_page_for_cline_fits_even_as_escaped_json() {
    let world = world_with_paging();
    let mut client = client_of(&world, CLINE);
    for whole in ["plain ".repeat(3_000), "\"\\\n".repeat(2_000), "\x1b[0m".repeat(1_200)] {
        for page in pages_of(&mut client, &whole) {
            assert!(format!("{page:#}").chars().count() <= 8_000);
        }
    }
}

#[test]
fn a_long_description_is_paged_only_for_a_host_that_would_truncate_it() {
    let spec = json!({"tools": [tool("run", &"Runs a script. ".repeat(2_000))]});
    let world = World::new().with_upstream(spec, json!({"mode": "search", "maxResultBytes": 20_000}));
    let describe = |client: &mut Client| client.tool("describe_tools", json!({"names": ["a__run"]}));
    let whole = describe(&mut client_of(&world, "another"));
    let mut cline = client_of(&world, CLINE);
    let first = describe(&mut cline);
    assert_eq!(all_pages(&mut cline, first).iter().map(text).collect::<String>(), text(&whole));
}

#[test]
fn a_page_stays_within_the_line_limit_of_the_host_or_the_config() {
    let by_setting =
        World::new().with_upstream(runner(json!({})), json!({"mode": "search", "maxResultLines": 100}));
    for (world, host, max_lines) in [(world_with_paging(), "opencode", 1_990), (by_setting, "another", 110)] {
        for page in pages_of(&mut client_of(&world, host), &"x\n".repeat(5_000)) {
            assert!(texts(&page).lines().count() <= max_lines, "{host}");
        }
    }
}

#[test]
fn only_a_host_that_parses_text_results_gets_structured_content() {
    let world = world_with_paging();
    let mut gemini = client_of(&world, "gemini-cli-mcp-client");
    let mut other = client_of(&world, "another");
    for value in ["5", "[1,2]", "false", "null"] {
        let script = json!({"code": format!("return {value}")});
        assert_eq!(
            gemini.tool("run_script", script.clone()),
            with(text_result(value), json!({"structuredContent": {}}))
        );
        assert_eq!(other.tool("run_script", script), text_result(value));
    }
    assert_eq!(gemini.perform(reply_step(text_result(r#"{"a": 1}"#))), text_result(r#"{"a": 1}"#));
}

#[test]
fn descriptions_and_instructions_fit_within_claude_codes_limit() {
    let world = World::new();
    let spec = runner(json!({"instructions": "Long. ".repeat(1000)}));
    let servers = (0..12)
        .map(|n| (format!("a-server-with-a-long-name-{n}"), world.upstream(&format!("s{n}"), spec.clone())));
    world.configure(servers.collect(), json!({"mode": "search"}));
    world.run(&["status"]);
    let mut client = world.start(&[], LEGACY);
    let greeting = client.request("initialize", initialize()["params"].clone());
    let tools = client.request("tools/list", json!({}))["result"]["tools"].take();
    for text in tools
        .as_array()
        .unwrap()
        .iter()
        .map(|tool| &tool["description"])
        .chain([&greeting["result"]["instructions"]])
    {
        assert!(text.as_str().unwrap().len() <= 2048, "{text}");
    }
}
