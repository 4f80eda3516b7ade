//! How learned queries and configured examples change the ranking.

use crate::support::*;

fn tools() -> [Value; 3] {
    [
        tool("release", "Ships a build to production"),
        tool("feed", "Feeds sea creatures"),
        tool("wake", "Sets an alarm clock"),
    ]
}

#[test]
fn a_learned_query_changes_the_ranking_until_learning_is_turned_off_or_reset() {
    let tools = tools();
    let world = World::with_model().with_upstream(json!({"tools": tools}), json!({}));
    let (jargon, plain) = ("unleash the kraken", "set an alarm clock");
    let before = world.run(&["search", "--json", jargon]).json();
    assert_ne!(before["tools"][0]["name"], "a__release");

    let mut client = world.serve();
    client.search("this one is followed by a failure");
    client.call("a__feed", json!({"do": {"raw": r#"{"content":[],"isError":true}"#}}));
    for (query, tool) in
        [(jargon, "a__release"), (jargon, "a__release"), (plain, "a__wake"), (plain, "a__release")]
    {
        client.search(query);
        client.call(tool, json!({}));
    }
    client.close();
    assert_eq!(
        world.run(&["learned", "--json", "release"]).json(),
        json!({"server": "a", "tool": "release", "queries": [jargon]})
    );
    assert_eq!([world.top_tool(jargon), world.top_tool(plain)], ["a__release", "a__wake"]);

    let world = world.with_upstream(json!({"tools": tools}), json!({"learn": false}));
    assert_eq!(world.run(&["search", "--json", jargon]).json(), before);
    assert_has(&world.run(&["learned", "--reset"]).stdout, &["Forgot 2"]);
    let world = world.with_upstream(json!({"tools": tools}), json!({}));
    assert_eq!(world.run(&["search", "--json", jargon]).json(), before);
}

#[test]
fn a_configured_example_leads_similar_queries_to_its_tool() {
    let settings = json!({"tools": {"a__release": {"examples": ["unleash the kraken"]}}});
    let world = World::with_model().with_upstream(json!({"tools": tools()}), settings);
    assert_eq!(world.top_tool("let the kraken loose"), "a__release");
}
