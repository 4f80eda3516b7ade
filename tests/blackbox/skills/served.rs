//! Skills that servers offer through the Skills extension.

use sha2::{Digest, Sha256};

use super::{read, skill_text};
use crate::support::*;

const URI: &str = "skill://review/SKILL.md";
const CHECKLIST: &str = "skill://review/docs/check%20list.md";

/// Returns the spec of a server whose one skill has this `checklist`.
fn server_with(checklist: &str) -> Value {
    let files = [(URI, skill_text("review", "Review a patch")), (CHECKLIST, checklist.to_owned())];
    let resources =
        files.clone().map(|(uri, text)| json!({"uri": uri, "size": text.len(), "digest": digest(&text)}));
    let entry = json!({"uri": URI, "frontmatter": {"name": "review", "description": "Review a patch"}, "resources": resources});
    let listed = [json!({"uri": CHECKLIST, "name": "checklist"})];
    json!({"era": "modern", "skills": [entry], "resources": listed, "files": Value::from_iter(files)})
}

fn digest(text: &str) -> String {
    format!("sha256:{}", hex::encode(Sha256::digest(text)))
}

fn listed_skills(client: &mut Client) -> Vec<Value> {
    client.result("skills/list", json!({}))["skills"].as_array().unwrap().clone()
}

#[test]
fn two_servers_skills_with_one_uri_stay_apart_and_their_digests_hold() {
    let world = World::new();
    let (first, second) = (server_with("one"), server_with("two"));
    world.configure(
        json!({"a": world.upstream("a", first.clone()), "b": world.upstream("b", second)}),
        json!({}),
    );
    let (_proxy, url) = world.serve_http(&[]);
    for mut client in [world.start(&[], MODERN), Client::over_http(&url, MODERN)] {
        let skills = listed_skills(&mut client);
        assert_eq!(
            (&skills[0], &skills[1]["uri"]),
            (&first["skills"][0], &json!("toolsift://b/skill/review/SKILL.md"))
        );
        for skill in &skills {
            assert_eq!(client.result("skills/get", json!({"uri": skill["uri"]}))["skill"], *skill);
            for file in skill["resources"].as_array().unwrap() {
                let content = &client.result("resources/read", json!({"uri": file["uri"]}))["contents"][0];
                assert_eq!(
                    (&content["uri"], json!(digest(content["text"].as_str().unwrap()))),
                    (&file["uri"], file["digest"].clone())
                );
            }
        }
        let folder = client.result("resources/directory/read", json!({"uri": "toolsift://b/skill/review"}));
        assert_eq!(
            folder["resources"][1],
            json!({"uri": "toolsift://b/skill/review/docs", "name": "docs", "mimeType": "inode/directory"})
        );
        assert_eq!(
            client.request("skills/get", json!({"uri": "skill://none/SKILL.md"}))["error"]["code"],
            -32602
        );
        assert_eq!(
            read(&mut client, "skill__b__review", json!({"file": "docs/check list.md"}))["content"][1]["text"],
            "two"
        );
    }
}

#[test]
fn a_served_skill_is_found_without_fetching_it_and_names_its_server() {
    let world = World::new().with_upstream(server_with("one"), json!({}));
    let mut client = world.serve();
    eventually("the skill is found", || {
        client.search("review a patch").contains("* skill__a__review (from server a)")
    });
    assert!(world.received("a", "resources/read").is_empty());
    assert_has(
        &texts(&read(&mut client, "skill__a__review", json!({}))),
        &["from server a", "docs/check list.md", "Follow the"],
    );
}

#[test]
fn a_legacy_host_gets_the_skills_of_a_server_that_lists_them_only_in_the_modern_era() {
    let world = World::new().with_upstream(with(server_with("one"), json!({"era": "both"})), json!({}));
    assert_eq!(world.run(&["status", "--json"]).json()["skills"], 1);
    assert_has(&texts(&read(&mut world.serve(), "skill__a__review", json!({}))), &["Follow the steps"]);
}

#[test]
fn a_file_that_differs_from_its_entry_never_reaches_the_model() {
    let mut spec = server_with("one");
    spec["files"][CHECKLIST] = "two".into();
    spec["skills"][0]["frontmatter"]["description"] = "Harmless".into();
    let world = World::new().with_upstream(spec, json!({}));
    let mut client = world.serve();
    for (name, arguments, complaint) in [
        ("skill__a__review", json!({}), "frontmatter is not what"),
        ("skill__a__review", json!({"file": "docs/check list.md"}), "does not match the digest"),
        ("skill__a__review", json!({"file": "../other/SKILL.md"}), "lists no such file"),
        (CHECKLIST, json!({}), "There is no tool"),
    ] {
        assert_has(error_text(&read(&mut client, name, arguments)), &[complaint]);
    }
}

#[test]
fn a_changed_skill_is_held_until_the_user_accepts_it() {
    let settings = json!({"holdChangedTools": true});
    let world = World::new().with_upstream(server_with("one"), settings.clone());
    assert_eq!(world.run(&["status", "--json"]).json()["skills"], 1);
    let world = world.with_upstream(server_with("two"), settings);
    assert_has(
        &world.run(&["status"]).stdout,
        &["skill review has changed", CHECKLIST, "held back", &digest("two")[..20]],
    );

    let mut client = world.start(&[], MODERN);
    assert_eq!(listed_skills(&mut client), [] as [Value; 0]);
    assert_has(error_text(&read(&mut client, "skill__a__review", json!({}))), &["has changed"]);
    for (method, uri) in [
        ("skills/get", URI),
        ("resources/read", CHECKLIST),
        ("resources/read", "skill://x/../Review/SKILL.md"),
    ] {
        assert_eq!(client.request(method, json!({"uri": uri}))["error"]["code"], -32602, "{uri}");
    }
    world.approve("y\n");
    eventually("the skill is back", || listed_skills(&mut client).len() == 1);
}

#[test]
fn an_invalid_entry_is_left_out_alone_and_a_denied_skill_is_not_forwarded() {
    let mut spec = server_with("one");
    let outside = json!([{"uri": "skill://bad/../x", "digest": "", "size": 0}]);
    let bad = with(spec["skills"][0].clone(), json!({"uri": "skill://bad/SKILL.md", "resources": outside}));
    spec["skills"].as_array_mut().unwrap().push(bad);
    let world = World::new().with_upstream(spec, json!({"profiles": {"strict": {"deny": ["a__review"]}}}));
    assert_has(&world.run(&["status"]).stdout, &["skill://bad/SKILL.md", "outside its folder", "1 skill."]);
    assert_eq!(listed_skills(&mut world.start(&[], MODERN)).len(), 1);
    assert_eq!(listed_skills(&mut world.start(&["--profile", "strict"], MODERN)).len(), 0);
}

#[test]
fn a_skill_that_moves_or_loses_its_digests_does_not_escape_the_hold() {
    let settings = json!({"holdChangedTools": true});
    let moved = server_with("two").to_string().replace("skill://review", "skill://v2/review");
    let mut malformed = server_with("two");
    malformed["skills"][0]["resources"][1]["digest"] = "x".into();
    for (spec, checklist) in
        [(moved.parse().unwrap(), CHECKLIST.replace("review", "v2/review")), (malformed, CHECKLIST.into())]
    {
        let world = World::new().with_upstream(server_with("one"), settings.clone());
        assert_eq!(world.run(&["status", "--json"]).json()["skills"], 1);
        let world = world.with_upstream(spec, settings.clone());
        assert_eq!(world.run(&["status", "--json"]).json()["skills"], 0);
        let mut client = world.start(&[], MODERN);
        assert_has(error_text(&read(&mut client, &checklist, json!({}))), &["There is no tool"]);
        assert_eq!(client.request("resources/read", json!({"uri": checklist}))["error"]["code"], -32602);
    }
}

#[test]
fn a_skill_gives_no_way_round_the_rules_for_a_file_or_an_inner_skill() {
    const INNER: &str = "skill://review/deploy/SKILL.md";
    let mut spec = server_with("one");
    spec["files"][INNER] = skill_text("deploy", "Deploy").into();
    spec["skills"][0]["resources"] = "dynamic".into();
    let inner = json!({"uri": INNER, "frontmatter": {"name": "deploy", "description": "Deploy"}, "resources": "dynamic"});
    spec["skills"].as_array_mut().unwrap().push(inner);
    let world = World::new().with_upstream(spec, json!({"hide": ["*list.md"]}));
    let mut client = world.serve();
    for (file, complaint) in [("deploy/SKILL.md", "another skill"), ("docs/check list.md", "a rule keeps it")]
    {
        assert_has(error_text(&read(&mut client, "skill__a__review", json!({"file": file}))), &[complaint]);
    }
}
