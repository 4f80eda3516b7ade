//! Marking the right tool for a request on the Search screen.

use super::Visit;
use crate::{search::world_with_zoo, support::*};

/// A request that clearly asks for `a__otters`.
const REQUEST: &str = "count the otters";

impl Visit {
    /// Marks `tool` for `request`, or forgets the mark if `choice` is "forget". Returns the page's message.
    fn teach(&self, tool: &str, request: &str, choice: &str) -> String {
        let form = json!({"action": "teach", "subject": tool, "text": request, "choice": choice});
        self.post(&form, &self.credentials()).text().unwrap()
    }

    #[track_caller]
    fn mark(&self, tool: &str, request: &str) {
        assert_has(&self.teach(tool, request, ""), &["Marked."]);
    }
}

/// Returns the page of a world whose servers have all been listed.
fn visit(world: &World) -> Visit {
    world.run(&["status"]);
    Visit::new(world)
}

fn search(world: &World, request: &str) -> Value {
    world.run(&["search", "--json", "--explain", request]).json()
}

fn first(world: &World, request: &str) -> Value {
    search(world, request)["tools"][0]["name"].clone()
}

#[test]
fn a_marked_tool_is_first_whatever_the_case_and_spacing_until_it_is_forgotten() {
    let world = world_with_zoo(json!({}));
    let page = visit(&world);
    page.mark("b__fire", REQUEST);
    assert_eq!(first(&world, "  Count THE\totters "), "b__fire");
    assert_eq!(first(&world, "count the otters again"), "a__otters");
    page.teach("b__fire", "COUNT the  otters", "forget");
    assert_eq!(first(&world, REQUEST), "a__otters");
}

#[test]
fn the_newest_mark_outranks_older_marks_and_named_tools() {
    let world = world_with_zoo(json!({}));
    let page = visit(&world);
    for tool in ["b__fire", "b__mail"] {
        page.mark(tool, "a__otters");
    }
    assert_eq!(world.serve().found_tools("a__otters")[..3], ["b__mail", "b__fire", "a__otters"]);
}

#[test]
fn a_mark_makes_the_search_confident_and_is_explained() {
    let world = world_with_zoo(json!({}));
    let page = visit(&world);
    assert_eq!(search(&world, "zorble")["confident"], false);
    page.mark("b__fire", "zorble");
    let found = search(&world, "zorble");
    let why = &found["tools"][0]["explain"];
    assert_eq!([&found["confident"], &why["marked"], &why["named"]], [true, true, false]);
    assert_has(&world.run(&["search", "--explain", "zorble"]).stdout, &["marked on the page"]);
    assert_has(&page.html("/search?q=zorble"), &["You marked it", "Forget"]);
}

#[test]
fn later_searches_and_calls_leave_a_mark_in_place() {
    let world = world_with_zoo(json!({}));
    visit(&world).mark("b__mail", REQUEST);
    let mut client = world.serve();
    for round in 0..20 {
        for (query, tool) in [(&*format!("sends mail {round}"), "b__mail"), (REQUEST, "a__otters")] {
            client.search(query);
            client.call(tool, json!({}));
        }
    }
    client.close();
    assert_eq!(first(&world, REQUEST), "b__mail");
    let learned = world.run(&["learned", "--json"]).json();
    assert_eq!((learned["queries"].as_array().unwrap().len(), &learned["marks"]), (16, &json!([REQUEST])));
}

#[test]
fn a_mark_works_with_learning_turned_off() {
    let world = world_with_zoo(json!({"learn": false}));
    visit(&world).mark("b__fire", REQUEST);
    assert_eq!(first(&world, REQUEST), "b__fire");
}

#[test]
fn a_mark_reaches_a_running_proxy_and_its_top_k_list() {
    let world = world_with_zoo(json!({}));
    let page = visit(&world);
    let mut client = world.start(&["--mode", "top-k", "--query", REQUEST], MODERN).handshake(json!({}));
    let mut is_listed = || client.listed_tools().contains(&"b__fire".into());
    assert!(!is_listed());
    page.mark("b__fire", REQUEST);
    eventually("the marked tool is listed", is_listed);
}

#[test]
fn a_mark_reveals_no_tool_that_the_caller_may_not_see() {
    let world = world_with_zoo(json!({"profiles": {"zoo": {"servers": ["a"]}}}));
    visit(&world).mark("b__fire", "zorble");
    let restricted = world.start(&["--profile", "zoo"], LEGACY).handshake(json!({})).search("zorble");
    let other_server = world.serve().tool("search_tools", json!({"query": "zorble", "server": "a"}));
    for reply in [&restricted, text(&other_server)] {
        assert!(reply.contains("Nothing fits") && !reply.contains("b__fire"), "{reply}");
    }
}

#[test]
fn learned_shows_marks_apart_and_resets_them() {
    let world = world_with_zoo(json!({}));
    visit(&world).mark("b__fire", REQUEST);
    assert_has(&world.run(&["learned", "fire"]).stdout, &["marked as right for", "b__fire", REQUEST]);
    let expected = json!({"server": "b", "tool": "fire", "queries": [], "marks": [REQUEST]});
    assert_eq!(world.run(&["learned", "--json"]).json(), expected);
    assert_has(&world.run(&["learned", "--reset"]).stdout, &["Forgot 1 mark."]);
    assert!(!world.store_holds(REQUEST));
}

#[test]
fn a_marked_request_counts_as_a_learned_query_for_similar_requests() {
    let tools = [tool("release", "Ships a build to production"), tool("feed", "Feeds sea creatures")];
    let world = World::with_model().with_upstream(json!({"tools": tools}), json!({}));
    visit(&world).mark("a__release", "unleash the kraken");
    let found = search(&world, "let the kraken loose");
    let hit = found["tools"].as_array().unwrap().iter().find(|hit| hit["name"] == "a__release").unwrap();
    assert!(hit["explain"]["signals"]["learned"].as_f64().unwrap() > 0.0, "{found}");
}

#[test]
fn a_request_that_holds_a_secret_is_not_kept_as_a_mark() {
    let secret = "hunter2-9f8e7d6c";
    let world = World::new().with_upstream(runner(json!({})), json!({}));
    let page = visit(&world);
    assert_has(&page.teach("a__run", "my password is swordfish", ""), &["not stored"]);
    page.mark("a__run", &format!("log in as {secret}"));
    assert_eq!(world.count_rows("marks"), 1);
    let entry = with(world.upstream("a", runner(json!({}))), json!({"env": {"PASSWORD": secret}}));
    world.configure(json!({"a": entry}), json!({}));
    world.run(&["status"]);
    assert_eq!(world.count_rows("marks"), 0);
}
