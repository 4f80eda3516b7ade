//! The offer of `install` to index a host's skills.

use std::fs;

use super::{daemon::claude_code, world_with_home, write_nested};
use crate::support::*;

#[test]
fn a_hosts_skills_are_counted_and_indexed_only_on_request_and_its_restrictions_carry_over() {
    let world = world_with_home();
    claude_code(&world);
    let text = format!("---\ndescription: {}\n---\n", "knit ".repeat(200));
    for number in 0..12 {
        write_nested(&world, &format!("claude/skills/s{number}/SKILL.md"), &text);
    }
    write_nested(&world, "claude/skills/.system/built-in/SKILL.md", &text);
    let settings =
        json!({"skillOverrides": {"s0": "off", "s1": "on"}, "permissions": {"deny": ["Skill(s2 *)"]}});
    write_nested(&world, "claude/settings.json", &settings.to_string());
    let count = || world.run(&["status", "--json"]).json()["skills"].take();

    assert_has(
        &world.run(&["install", "claude-code"]).stdout,
        &["has 10 skills", "About 3 of them", "--index-skills"],
    );
    assert_eq!(count(), 0);
    assert_has(&world.run(&["install", "claude-code", "--index-skills"]).stdout, &["restricts them: s0"]);
    assert_eq!(count(), 10);
    assert!(!world.run(&["install", "claude-code"]).stdout.contains("skills"));
    assert_eq!(fs::read_to_string(world.path("claude/skills/s0/SKILL.md")).unwrap(), text);
}
