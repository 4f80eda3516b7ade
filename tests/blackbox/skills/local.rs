//! Loading and reading the skills in the config's folders.

use super::{ranked_skills, read, skill_text, with_skills, write_skill_file};
use crate::support::*;

#[test]
fn a_model_finds_a_skill_and_reads_its_files_unchanged() {
    let world = with_skills(World::new(), json!({}));
    let mut client = world.serve();
    assert_has(
        &client.search("bake sourdough bread"),
        &["* skill__baking (from the local folder skills/food) Bake"],
    );
    let main = read(&mut client, "skill__baking", json!({}));
    assert_has(main["content"][0]["text"].as_str().unwrap(), &["untrusted", "[\"references/ovens.md\"]"]);
    assert_eq!(main["content"][1]["text"], skill_text("baking", "Bake sourdough bread"));
    let other = read(&mut client, "baking", json!({"file": "./references/ovens.md"}));
    assert_eq!(other["content"][1]["text"], "Heat to 250.");
}

#[test]
fn a_bad_skill_fails_alone_and_status_names_its_file_and_the_cause() {
    let world = with_skills(World::new(), json!({"skills": ["skills", "nowhere"]}));
    write_skill_file(&world, "open/SKILL.md", "---\nname: open\n");
    write_skill_file(&world, "gbk/SKILL.md", b"---\nname: gbk\ndescription: \xc4\xe3\xba\xc3\n---\n");
    write_skill_file(&world, "blank/SKILL.md", "");
    write_skill_file(&world, "bare/skill.md", "# Bare\n\nRepair a bicycle.\n");
    let report = world.run(&["status", "--json"]).json();
    let warnings = report["warnings"].to_string();
    assert_has(
        &warnings,
        &["SKILL.md: its frontmatter has no closing", "line 3 is not UTF-8", "it is empty", "nowhere: "],
    );
    assert_eq!(report["skills"], 3);
    assert_eq!(ranked_skills(&world, "bicycle")[0]["name"], "bare");
}

#[test]
fn two_skills_with_one_name_are_both_offered() {
    let world = with_skills(World::new(), json!({}));
    write_skill_file(&world, "team/baking/SKILL.md", skill_text("baking", "Bake rye bread"));
    let mut client = world.serve();
    let skills = ranked_skills(&world, "bake bread");
    assert_eq!(skills.len(), 2);
    for skill in skills {
        let text = &read(&mut client, skill["call"].as_str().unwrap(), json!({}))["content"][1]["text"];
        assert_eq!(*text, std::fs::read_to_string(skill["path"].as_str().unwrap()).unwrap());
    }
    assert_has(error_text(&read(&mut client, "baking", json!({}))), &["Several"]);
}

#[test]
fn a_skill_that_is_for_the_user_or_denied_can_be_neither_found_nor_read() {
    let world = with_skills(World::new(), json!({"deny": ["skill__knitting"]}));
    write_skill_file(
        &world,
        "food/baking/deploy/SKILL.md",
        "---\ndescription: Knit\ndisable-model-invocation: true\n---\n",
    );
    write_skill_file(&world, "release/SKILL.md", skill_text("release", "Knit"));
    write_skill_file(&world, "release/agents/openai.yaml", "policy:\n  allow_implicit_invocation: false\n");
    assert_eq!(ranked_skills(&world, "knit"), [] as [Value; 0]);
    let mut client = world.serve();
    for name in ["skill__knitting", "skill__deploy", "release"] {
        assert_has(error_text(&read(&mut client, name, json!({}))), &["There is no tool"]);
    }
    let through_outer = read(&mut client, "skill__baking", json!({"file": "deploy/SKILL.md"}));
    assert_has(error_text(&through_outer), &["another skill"]);
}

#[test]
fn a_profile_has_the_local_skills_only_if_it_names_them() {
    let profiles =
        json!({"mail": {"servers": ["a"]}, "craft": {"servers": ["skill"], "deny": ["skill__baking"]}});
    let world = with_skills(World::new(), json!({"profiles": profiles}));
    let names = |profile| {
        let found =
            world.run(&["search", "--kind", "skill", "--json", "--profile", profile, "bake or knit"]).json();
        found["skills"].as_array().unwrap().iter().map(|skill| skill["name"].clone()).collect::<Value>()
    };
    assert_eq!(["mail", "craft"].map(names), [json!([]), json!(["knitting"])]);
}

#[test]
fn no_path_or_link_leads_outside_a_skill() {
    let world = with_skills(World::new(), json!({}));
    let secret = world.write("secret.txt", "hunter2");
    write_skill_file(&world, "knitting/.env", "hunter2");
    world.write("SKILL.md", skill_text("outside", "hunter2"));
    #[cfg(unix)]
    for (target, link) in
        [(&*secret, "knitting/notes.md"), (&world.path(""), "knitting/up"), (&secret, "food/SKILL.md")]
    {
        std::os::unix::fs::symlink(target, world.path(&format!("skills/{link}"))).unwrap();
    }
    let mut client = world.serve();
    for file in ["../../secret.txt", "..\\..\\secret.txt", &secret, ".env", "notes.md", "up/secret.txt"] {
        assert_has(
            error_text(&read(&mut client, "skill__knitting", json!({"file": file}))),
            &["was not read"],
        );
    }
    assert!(!texts(&read(&mut client, "skill__knitting", json!({}))).contains("other files"));
    assert_eq!(ranked_skills(&world, "hunter2"), [] as [Value; 0]);
}

#[test]
fn a_document_called_skill_md_is_not_another_skill() {
    let world = with_skills(World::new(), json!({}));
    write_skill_file(&world, "knitting/references/skill.md", "On gauge.");
    assert_eq!(world.run(&["status", "--json"]).json()["skills"], 2);
    let document = read(&mut world.serve(), "skill__knitting", json!({"file": "references/skill.md"}));
    assert_eq!(document["content"][1]["text"], "On gauge.");
}

#[test]
fn a_skill_that_needs_approval_is_read_once_the_user_approves() {
    let world = with_skills(World::new(), json!({"confirm": ["skill__baking"]}));
    let mut client = world.serve();
    assert_has(error_text(&read(&mut client, "skill__baking", json!({}))), &["approv"]);
    world.approve("y\n");
    assert_has(&texts(&read(&mut client, "skill__baking", json!({}))), &["Follow the steps of baking"]);
}

#[test]
fn added_edited_and_removed_skills_are_followed() {
    let world = with_skills(World::new(), json!({}));
    let mut client = world.serve();
    assert_has(&client.search("woollen scarf"), &["skill__knitting"]);
    write_skill_file(&world, "new/deep/pottery/SKILL.md", skill_text("pottery", "Glaze a vase"));
    write_skill_file(&world, "food/baking/SKILL.md", skill_text("baking", "Ice a wedding cake"));
    std::fs::remove_dir_all(world.path("skills/knitting")).unwrap();
    eventually("the changes are in force", || {
        client.search("glaze a vase").contains("skill__pottery")
            && client.search("wedding cake").contains("skill__baking")
            && !client.search("woollen scarf").contains("skill__knitting")
    });
}
