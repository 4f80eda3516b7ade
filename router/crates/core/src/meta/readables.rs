//! Writes the sections on skills, resources and prompts in a reply of `search_tools`.

use std::sync::Arc;

use toolsift_protocol::{
    tool::{meta_names::CALL_READ_ONLY, schema},
    wire,
};
use toolsift_util::text::{excerpt, one_line};

use crate::catalog::{Tool, ToolKind};

const SKILL_DESCRIPTION_BYTES: usize = 220;

/// Lists as many of the resources and prompts in `items` as fit in `bytes`, under a heading.
pub fn section(items: &[Arc<Tool>], bytes: usize) -> String {
    let mut remaining = bytes;
    let fits = |line: &String| remaining.checked_sub(line.len()).map(|rest| remaining = rest).is_some();
    let lines: String = items.iter().map(|item| line(item)).filter(fits).collect();
    if lines.is_empty() {
        return lines;
    }
    format!("\nTo read, by passing the name to {CALL_READ_ONLY}:\n{lines}")
}

/// Lists `skills` under a heading, each with its source.
pub fn skills_section<'a>(skills: impl Iterator<Item = &'a Arc<Tool>>) -> String {
    let line = |skill: &Arc<Tool>| {
        let source = skill.skill_source().unwrap_or_default();
        format!("* {} (from {source}) {}\n", skill.name, skill.skill_summary(SKILL_DESCRIPTION_BYTES))
    };
    let lines: String = skills.map(line).collect();
    if lines.is_empty() {
        return lines;
    }
    format!(
        "\nSkills, which are instructions for a task. If one fits, read it first by passing its name to {CALL_READ_ONLY}:\n{lines}"
    )
}

fn line(item: &Tool) -> String {
    let kind = match item.kind {
        ToolKind::Template => "resource; fill in the name".to_owned(),
        ToolKind::Prompt => {
            let schema = item.definition.schema();
            let mark =
                |name: &String| if schema::required(&schema).any(|needed| needed == name) { "" } else { "?" };
            let argument = |(name, _): (&String, _)| format!(", {}{}", schema::quote_name(name), mark(name));
            let names: String = wire::fields(&schema["properties"]).map(argument).collect();
            excerpt(&format!("prompt{}", names.replacen(',', "; arguments:", 1)), 150)
        }
        _ => "resource".to_owned(),
    };
    let line = format!("* {} ({kind}) {}", one_line(&item.name), excerpt(item.description(), 110));
    format!("{}\n", line.trim_end())
}
