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

/// Returns a client of a server with twenty unrelated tools and the default model.
fn client_of_twenty_tools(world: &World, arguments: &[&str]) -> Client {
    let subjects = "invoice playlist flight recipe password backup tweet workout parcel webinar";
    let tools = subjects.split(' ').flat_map(|subject| {
        ["create", "delete"].map(|verb| tool(&format!("{verb}_{subject}"), &format!("{verb}s a {subject}")))
    });
    world.configure(json!({"a": world.upstream("a", json!({"tools": Vec::from_iter(tools)}))}), json!({}));
    assert_eq!(world.run(&["status"]).code, 0);
    world.start(arguments, LEGACY).handshake(json!({}))
}

#[test]
fn a_reply_with_a_clear_best_hit_describes_only_three_tools_unless_a_limit_asks_for_more() {
    let world = World::with_model();
    let mut client = client_of_twenty_tools(&world, &[]);
    eventually("the model is loaded", || !client.search("flight").contains("degraded"));
    let reply = client.search("create an invoice");
    let (described, named) = reply.split_once("Less likely, by server:").unwrap();
    assert_eq!([described, named].map(|part| part.matches("a__").count()), [3, 7], "{reply}");
    assert_has(described, &["a__create_invoice"]);

    let asked = client.tool("search_tools", json!({"query": "create an invoice", "limit": 8}));
    assert_eq!(text(&asked).matches("a__").count(), 8);
    assert!(!text(&asked).contains("Less likely"));
}

#[test]
fn a_short_reply_does_not_shorten_the_top_k_list() {
    let world = World::with_model();
    let mut client = client_of_twenty_tools(&world, &["--mode", "top-k", "--limit", "8"]);
    eventually("the model is loaded", || !client.search("flight").contains("degraded"));
    client.search("create an invoice");
    assert_eq!(crate::search::listed_upstream_tools(&mut client).len(), 8);
}
