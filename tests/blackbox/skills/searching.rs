//! Skills in each interface that searches.

use super::{ranked_skills, skill_text, with_skills, write_skill_file};
use crate::support::*;

#[test]
fn a_skill_is_shown_only_when_it_fits_and_changes_no_tools_score() {
    let world = with_skills(World::with_model(), json!({}));
    let search = |query| world.run(&["search", "--json", query]).json();
    assert_eq!(search("how do I make a loaf of sourdough")["skills"][0]["name"], "baking");
    let with_skills = search("send an email");
    assert_eq!(with_skills["skills"], json!([]));
    let listed = |world: &World| world.serve().result("tools/list", json!({})).to_string().len();
    let list_bytes = listed(&world);

    let world = world.with_upstream(json!({"tools": [tool("mail", "Sends mail")]}), json!({}));
    assert_eq!(world.run(&["search", "--json", "send an email"]).json()["tools"], with_skills["tools"]);
    assert!((1..=200).contains(&(list_bytes - listed(&world))));
}

#[test]
fn a_skill_is_found_by_its_body() {
    let world = with_skills(World::new(), json!({}));
    write_skill_file(&world, "office/SKILL.md", skill_text("office", "House rules") + "Feed the axolotl.");
    assert_eq!(ranked_skills(&world, "axolotl")[0]["name"], "office");
}

#[test]
fn the_sidecar_offers_a_fitting_skill_as_a_tool_and_reveals_no_path() {
    let world = with_skills(World::new(), json!({}));
    let (_proxy, url) = world.serve_http(&[]);
    let request = json!({"query": "knit a woollen scarf", "format": "anthropic", "tools": []});
    let tools = &post(&url, "/v1/select", None, &request).1["tools"];
    assert_eq!((tools.as_array().unwrap().len(), &tools[0]["name"]), (1, &json!("skill__knitting")));
    assert_has(tools[0]["description"].as_str().unwrap(), &["from the local folder skills", "woollen scarf"]);

    let calls =
        json!([{"name": "skill__knitting"}, {"name": "search_tools", "arguments": {"query": "bake bread"}}]);
    let results =
        &post(&url, "/v1/call", None, &json!({"calls": calls, "search": true, "tools": []})).1["results"];
    assert_has(&texts(&results[0]), &["Follow the steps of knitting"]);
    assert!(!texts(&results[0]).contains("Its folder"));
    assert_has(text(&results[1]), &["- skill__baking"]);
}

#[test]
fn the_shell_shows_and_reads_a_skill() {
    let world = with_skills(World::new(), json!({}));
    assert_has(&world.run(&["search", "knit a woollen scarf"]).stdout, &["skill__knitting", "toolsift call"]);
    assert_has(&world.run(&["call", "skill__knitting", "--text"]).stdout, &["Follow the steps of knitting"]);
}

#[test]
fn a_skill_with_a_chinese_name_is_shown_and_described_by_that_name() {
    let world = with_skills(World::new(), json!({}));
    write_skill_file(&world, "周报/SKILL.md", skill_text("周报", "Write the weekly report"));
    assert_has(&world.serve().search("weekly report"), &["周报: Write the weekly report"]);
    assert_has(&world.run(&["describe", "周报"]).stdout, &["Write the weekly report"]);
}

#[test]
fn eval_scores_skills_by_name_or_path() {
    let world = with_skills(World::with_model(), json!({}));
    let path = ranked_skills(&world, "scarf")[0]["path"].take();
    let cases = [
        json!({"query": "make a loaf", "relevant": ["baking"]}),
        json!({"query": "织一条围巾", "relevant": [path]}),
    ];
    world.write("cases.jsonl", cases.map(|case| case.to_string()).join("\n"));
    let set = &world.run(&["eval", "--kind", "skill", "--json", "cases.jsonl"]).json()["sets"][0];
    assert_eq!(
        (&set["answerable"], set["rankings"]["fused"]["hit@1"]["value"].as_f64()),
        (&json!(2), Some(1.0))
    );
}
