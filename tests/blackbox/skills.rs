//! Agent Skills, from the config's folders and from servers.

mod local;
mod searching;
mod served;

use std::{fs, path::Path};

use crate::support::*;

fn skill_text(name: &str, description: &str) -> String {
    format!("---\nname: {name}\ndescription: {description}\n---\n\nFollow the steps of {name}.\n")
}

/// Writes a file below the folder `skills`.
fn write_skill_file(world: &World, file: &str, content: impl AsRef<[u8]>) {
    let path = world.path(&format!("skills/{file}"));
    fs::create_dir_all(Path::new(&path).parent().unwrap()).unwrap();
    fs::write(path, content).unwrap();
}

/// Gives `world` a server with one tool, and the skills `baking` and `knitting`.
fn with_skills(world: World, settings: Value) -> World {
    write_skill_file(&world, "food/baking/SKILL.md", skill_text("baking", "Bake sourdough bread"));
    write_skill_file(&world, "food/baking/references/ovens.md", "Heat to 250.");
    write_skill_file(&world, "knitting/SKILL.md", skill_text("knitting", "Knit a woollen scarf"));
    world.with_upstream(
        json!({"tools": [tool("mail", "Sends mail")]}),
        with(json!({"skills": ["skills"]}), settings),
    )
}

fn read(client: &mut Client, name: &str, arguments: Value) -> Value {
    client.tool("call_read_only_tool", json!({"name": name, "arguments": arguments}))
}

/// Returns the skills that `search --kind skill` ranks for `query`.
fn ranked_skills(world: &World, query: &str) -> Vec<Value> {
    let found = world.run(&["search", "--kind", "skill", "--json", query]).json();
    found["skills"].as_array().unwrap().clone()
}
