//! How much a search reply shows.

use crate::support::*;

/// Returns a world with two servers, each with thirty tools that make reports.
fn world_with_sixty_reports() -> World {
    let tools = |kind: &str| {
        Vec::from_iter((0..30).map(|n| {
            tool(&format!("{kind}_report_{n}"), &format!("Makes report {n} of {}", "many things ".repeat(40)))
        }))
    };
    let world = World::new();
    let entry = |name: &str| world.upstream(name, json!({"tools": tools(name)}));
    world.configure(json!({"sales": entry("sales"), "stock": entry("stock")}), json!({}));
    world
}

#[test]
fn a_default_reply_describes_ten_tools_and_names_thirty_more() {
    let world = world_with_sixty_reports();
    let mut client = world.serve();
    let reply = client.search("report");
    let (hits, names) = reply.split_once("Less likely, by server:").unwrap();
    assert_eq!([hits, names].map(|part| part.matches("_report_").count()), [10, 30]);
    assert_has(names, &["\nsales: sales__", "\nstock: stock__"]);
    assert!(json!(reply).to_string().len() < 5_000);
}

#[test]
fn a_limit_bounds_the_number_of_tools_that_a_reply_names() {
    let world = world_with_sixty_reports();
    let mut client = world.serve();
    let bounded = client.tool("search_tools", json!({"query": "report", "limit": 10}));
    assert_eq!(text(&bounded).matches("_report_").count(), 10);
}

#[test]
fn text_that_all_of_a_servers_tools_share_is_left_out_of_their_summaries() {
    let tools =
        ["Reads", "Sends", "Sets"].map(|verb| tool(verb, &format!("You need a login first. {verb} it.")));
    let world = World::new().with_upstream(json!({"tools": tools}), json!({}));
    let listed = world.serve().tool("search_tools", json!({"server": "a"}));
    assert_has(text(&listed), &["] Reads it.", "] Sends it."]);
}
