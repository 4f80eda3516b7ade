//! Profiles, which are named subsets of a config's servers and tools.

use crate::{
    search::{listed_upstream_tools, world_with_zoo},
    support::*,
};

fn world_with_profiles() -> World {
    let profiles = json!({"office": {"servers": ["b"], "mode": "all", "allow": ["*"]}, "keeper": {"deny": ["b__*"], "pin": ["*otters", "b__mail"]}});
    world_with_zoo(json!({"deny": ["b__fire"], "profiles": profiles}))
}

#[test]
fn a_profile_has_its_own_mode_and_cannot_allow_a_denied_tool() {
    let world = world_with_profiles();
    assert_eq!(
        world.start(&["--profile", "office"], LEGACY).handshake(json!({})).listed_tools(),
        ["b__mail"]
    );
}

#[test]
fn commands_refuse_an_unknown_profile_or_a_tool_outside_the_profile() {
    let world = world_with_profiles();
    assert_eq!(
        [
            world.run(&["serve", "--profile", "ofice"]).code,
            world.run(&["call", "--profile", "office", "a__otters"]).code
        ],
        [2, 1]
    );
}

#[test]
fn an_http_client_chooses_a_profile_by_its_url() {
    let world = world_with_profiles();
    let (_proxy, url) = world.serve_http(&[]);
    let [mut office, mut keeper] = ["office", "keeper"]
        .map(|name| Client::over_http(&format!("{url}/{name}"), MODERN).handshake(json!({})));
    assert_eq!(
        (office.listed_tools(), listed_upstream_tools(&mut keeper)),
        (vec!["b__mail".into()], vec!["a__otters".into()])
    );
    assert_eq!(keeper.found_tools("mail the camels"), ["a__camels"]);
}

#[test]
fn a_sidecar_request_chooses_a_profile_by_name() {
    let world = world_with_profiles();
    let (_proxy, url) = world.serve_http(&[]);
    let select =
        |profile| post(&url, "/v1/select", None, &json!({"query": "mail the camels", "profile": profile}));
    assert_eq!(
        (select("office").1["tools"].clone(), select("nope").0),
        (json!([tool("b__mail", "Sends mail")]), 404)
    );
}
