//! Top-k lists and profiles.

use crate::support::*;

pub fn zoo(settings: Value) -> World {
    let world = World::new();
    let animals = ["penguins", "otters", "camels", "lemurs"]
        .map(|animal| read_only(tool(animal, &format!("Counts the {animal}"))));
    let office = [tool("mail", "Sends mail"), tool("fire", "Dismisses a keeper")];
    world.configure(json!({"a": world.upstream("a", json!({"tools": animals})), "b": world.upstream("b", json!({"tools": office}))}), settings);
    world
}

fn real(client: &mut Client) -> Vec<String> {
    let listed = client.listed();
    assert_eq!(listed[0], "search_tools");
    listed[4..].to_vec()
}

#[test]
fn the_list_holds_the_best_tools_beside_the_pins() {
    let world = zoo(json!({"pin": ["b__mail"]}));
    let mut client = world
        .start(&["--mode", "top-k", "--query", "mail about camels and otters", "--limit", "2"], MODERN)
        .greet(json!({}));
    assert_eq!(real(&mut client), ["b__mail", "a__otters", "a__camels"]);
    assert_eq!(report(&client.tool("a__otters", json!({})))["tool"], "otters");
    assert_eq!(world.run(&["serve", "--mode", "all", "--query", "x"]).code, 2);
}

#[test]
fn only_a_legacy_clients_own_search_moves_its_list() {
    let world = zoo(json!({}));
    let (_proxy, url) = world.serve_http(&[]);
    let url = format!("{url}?query=count%20camels&limit=1");
    let [mut searcher, mut other, mut modern] =
        [LEGACY, LEGACY, MODERN].map(|revision| Client::over_http(&url, revision).greet(json!({})));
    assert_eq!(real(&mut other), ["a__camels"]);
    for client in [&mut searcher, &mut modern] {
        client.search("lemurs");
        client.call("a__lemurs", json!({}));
    }
    searcher.heard("notifications/tools/list_changed");
    assert_eq!(
        [&mut searcher, &mut other, &mut modern].map(real),
        [["a__lemurs"], ["a__camels"], ["a__camels"]]
    );
    assert!(other.backlog.is_empty() && modern.backlog.is_empty());
}

#[test]
fn without_a_query_the_list_is_the_most_used_tools() {
    let world = zoo(json!({"mode": "top-k"}));
    for name in ["lemurs", "mail", "lemurs", "otters", "mail"] {
        world.run(&["call", name]);
    }
    let mut client = world.start(&["--limit", "2"], MODERN).greet(json!({}));
    assert_eq!(real(&mut client), ["a__lemurs", "b__mail"]);
    (0..5).for_each(|_| drop(client.call("otters", json!({}))));
    assert_eq!(real(&mut client), ["a__lemurs", "b__mail"]);
}

#[test]
fn a_profile_has_its_own_mode_and_only_narrows() {
    let profiles = json!({"office": {"servers": ["b"], "mode": "all", "allow": ["*"]}, "keeper": {"deny": ["b__*"], "pin": ["*otters", "b__mail"]}});
    let world = zoo(json!({"deny": ["b__fire"], "profiles": profiles}));
    assert_eq!(world.start(&["--profile", "office"], LEGACY).greet(json!({})).listed(), ["b__mail"]);
    assert_eq!(
        [
            world.run(&["serve", "--profile", "ofice"]).code,
            world.run(&["call", "--profile", "office", "a__otters"]).code
        ],
        [2, 1]
    );

    let (_proxy, url) = world.serve_http(&[]);
    let [mut office, mut keeper] =
        ["office", "keeper"].map(|name| Client::over_http(&format!("{url}/{name}"), MODERN).greet(json!({})));
    assert_eq!((office.listed(), real(&mut keeper)), (vec!["b__mail".into()], vec!["a__otters".into()]));
    assert_eq!(keeper.found("mail the camels"), ["a__camels"]);
    let select =
        |profile| post(&url, "/v1/select", None, &json!({"query": "mail the camels", "profile": profile}));
    assert_eq!(
        (select("office").1["tools"].clone(), select("nope").0),
        (json!([tool("b__mail", "Sends mail")]), 404)
    );
}
