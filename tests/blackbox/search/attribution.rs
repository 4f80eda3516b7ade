//! Which search a call is attributed to, and how many calls it takes to learn the search's query. These tests
//! rank by words alone, so that no embedding model moves the scores.

use crate::support::*;

/// The descriptions of `alpha` and `beta`, which also serve as queries. The two differ in one word of many, so
/// for either query the other tool is about an eighth behind.
const STAGED: &str =
    "show each staged change of a text file in the working tree, with path, author, date, size and mode";
const UNSTAGED: &str =
    "show each unstaged change of a text file in the working tree, with path, author, date, size and mode";

fn world() -> World {
    let tools = [
        tool("alpha", STAGED),
        tool("beta", UNSTAGED),
        tool("commit", "Records a snapshot"),
        tool("log", "Prints the history"),
    ];
    World::new().with_upstream(json!({"tools": tools}), json!({}))
}

/// In a process of its own, searches for each of `queries`, and then calls each of `tools`.
fn search_and_call(world: &World, queries: &[&str], tools: &[&str]) {
    let mut client = world.serve();
    for query in queries {
        client.search(query);
    }
    for tool in tools {
        report(&client.call(tool, json!({})));
    }
    client.close();
}

fn learned(world: &World) -> Value {
    world.run(&["learned", "--json"]).json()["queries"].clone()
}

#[test]
fn a_tool_behind_a_clear_match_is_learned_only_from_a_second_search_and_call() {
    let world = world();
    search_and_call(&world, &[STAGED], &["a__beta", "a__beta"]);
    assert_eq!(world.run(&["learned", "--json"]).stdout, "");
    search_and_call(&world, &[STAGED], &["a__beta"]);
    assert_eq!(learned(&world), json!([STAGED]));
}

#[test]
fn a_reset_forgets_a_call_that_was_not_repeated_yet() {
    let world = world();
    search_and_call(&world, &[STAGED], &["a__beta"]);
    world.run(&["learned", "--reset"]);
    search_and_call(&world, &[STAGED], &["a__beta"]);
    assert_eq!(world.run(&["learned", "--json"]).stdout, "");
    search_and_call(&world, &[STAGED], &["a__beta"]);
    assert_eq!(learned(&world), json!([STAGED]));
}

#[test]
fn a_call_is_attributed_to_the_search_that_it_answers_best() {
    let world = world();
    let queries = [UNSTAGED, "print the history", STAGED, "show a change"];
    search_and_call(&world, &queries, &["a__beta", "a__beta"]);
    assert_eq!(learned(&world), json!([UNSTAGED]));
}
