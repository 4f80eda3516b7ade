//! When a search reports that no tool fits the query.

use super::{tracker_tools, world_with_servers};
use crate::support::*;

#[test]
fn the_reply_names_the_missing_product_or_the_server_that_lacks_the_operation() {
    let world =
        world_with_servers(json!({"github": tracker_tools(), "music": [tool("play", "Plays a song")]}));
    let mut client = world.serve();
    eventually("the model is loaded", || !client.search("commits").contains("degraded"));
    assert_has(&client.search("create an issue in Jira"), &["Nothing fits", "No server here is for Jira."]);
    assert_has(
        &client.search("change my GitHub avatar"),
        &["Nothing fits", "Server github seems to have no tool"],
    );
    for topic in ["create an issue about the Stripe webhook", "create a GitHub issue for Stripe"] {
        assert!(client.search(topic).starts_with("Best match first"), "{topic}");
    }
}

#[test]
fn the_server_of_a_suite_counts_for_the_products_in_the_suite() {
    let suite = world_with_servers(json!({"atlassian": tracker_tools()}));
    assert_eq!(suite.run(&["search", "--json", "create an issue in Jira"]).json()["confident"], true);
}

/// Returns true if a search for `query` presents its best hit without any doubt.
fn is_sure(world: &World, query: &str) -> bool {
    let found = world.run(&["search", "--json", query]).json();
    found["confident"] == true && found["unsure"].is_null()
}

#[test]
fn a_match_is_sure_only_if_it_has_both_the_subject_and_the_operation() {
    let world = world_with_servers(json!({
        "slack": [tool("post_message", "Posts a message to a channel"), tool("channels", "Lists the channels")],
        "notes": [tool("trash_note", "Puts a note in the trash"), tool("t2", "查询两个城市之间的火车票")],
    }));
    for (query, fits) in [
        ("post a Slack message", true),
        ("delete a Slack message", false),
        ("删除这条 Slack 消息", false),
        ("rename the Slack channel", false),
        ("delete a note", true),
    ] {
        assert_eq!(is_sure(&world, query), fits, "{query}");
    }
    assert_eq!(world.run(&["search", "--json", "asdf qwer"]).json()["confident"], false);
}

#[test]
fn an_incomplete_search_never_claims_that_no_tool_fits() {
    let no_model = World::new().with_upstream(json!({"tools": tracker_tools()}), json!({}));
    let broken = World::with_model();
    let servers = json!({"a": broken.upstream("a", json!({"tools": tracker_tools()})), "jira": {"command": "/no/such"}});
    broken.configure(servers, json!({}));
    for (world, query) in [(no_model, "明天会下雨吗"), (broken, "plan a sprint in Jira")] {
        let reply = world.serve().search(query);
        assert_has(&reply, &["The search is incomplete"]);
        assert!(!reply.contains("no tool can") && !reply.contains("No server here"), "{reply}");
    }
}

#[test]
fn a_tool_that_shares_only_the_verb_of_a_query_is_doubted() {
    let world = world_with_servers(json!({
        "gitlab": [tool("merge_merge_request", "Merges a merge request in a GitLab project")],
        "playwright": [tool("browser_resize", "Resizes the browser window")],
    }));
    for (query, fits) in [
        ("merge two PDF files", false),
        ("resize an image", false),
        ("merge my merge request", true),
        ("resize the browser", true),
    ] {
        assert_eq!(is_sure(&world, query), fits, "{query}");
    }
    let mut client = world.serve();
    eventually("the model is loaded", || !client.search("commits").contains("degraded"));
    assert_has(&client.search("resize an image"), &["No sure match", "playwright__browser_resize"]);

    let (_proxy, url) = world.serve_http(&[]);
    let call =
        json!({"type": "tool_use", "id": "1", "name": "search_tools", "input": {"query": "resize an image"}});
    let request = json!({"format": "anthropic", "calls": [call], "search": true});
    eventually("the sidecar's search has the same doubt", || {
        post(&url, "/v1/call", None, &request).1.to_string().contains("No sure match")
    });
}

#[test]
fn small_talk_is_no_sure_match_even_in_two_sentences() {
    let world = world_with_servers(json!({"github": tracker_tools()}));
    assert!(!is_sure(&world, "That looks great. Thanks very much"));
}

#[test]
fn a_tool_for_another_product_is_no_match_with_any_model_unless_it_serves_another_clause() {
    let world = World::with_model();
    let servers = json!({"github": world.upstream("github", json!({"tools": tracker_tools()}))});
    for settings in [json!({}), json!({"embedding": {"model": "sentence-transformers/all-MiniLM-L6-v2"}})] {
        world.configure(servers.clone(), settings);
        for (query, fits) in [
            ("create an issue in Jira", false),
            ("List the commits of a branch, then post them in Slack", true),
        ] {
            assert_eq!(world.run(&["search", "--json", query]).json()["confident"], fits, "{query}");
        }
    }
}

#[test]
fn a_request_that_shares_no_word_with_its_tool_is_a_sure_match() {
    let catalog = crate::search::example_catalog();
    let found =
        World::with_model().run(&["search", "--json", "--catalog", &catalog, "is it going to rain"]).json();
    assert_eq!(found["tools"][0]["name"], "weather__get_forecast");
    assert!(found["confident"] == true && found["unsure"].is_null(), "{found}");
}

#[test]
fn a_learned_query_about_the_same_file_does_not_make_another_operation_a_sure_match() {
    let world = world_with_servers(json!({"fs": [
        tool("read_text_file", "Reads the contents of a text file"),
        tool("list_directory", "Lists the files in a folder"),
    ]}));
    let fit =
        || world.run(&["search", "--json", "--explain", "delete the file todo.txt"]).json()["fit"].clone();
    let before = fit();
    let mut client = world.serve();
    eventually("the model is loaded", || !client.search("folder").contains("degraded"));
    client.search("show me the contents of todo.txt");
    client.call("fs__read_text_file", json!({}));
    client.close();
    assert_eq!(world.run(&["learned", "--json"]).json()["tool"], "read_text_file");
    assert!(before.is_number() && fit() == before, "{} is not {before}", fit());
}
