//! The commands `install` and `uninstall`, which move a host's servers behind toolsift and back, and the
//! commands that edit toolsift's config.

mod adding_servers;
mod daemon;
mod environment;
mod moving_servers;
mod skills;
mod summary;
mod undoing;

use std::{fs, path::Path};

use crate::support::*;

/// Returns a world whose folder is also the user's home folder, so that toolsift looks for hosts' files
/// there.
pub fn world_with_home() -> World {
    let mut world = World::new();
    world.env.extend([
        ("HOME", world.path("")),
        ("USERPROFILE", world.path("")),
        ("CLAUDE_CONFIG_DIR", world.path("claude")),
    ]);
    // These variables move a host's folder. They are cleared so that no test finds the developer's own files.
    let folder_overrides = [
        "CODEX_HOME",
        "CURSOR_CONFIG_DIR",
        "GEMINI_CLI_HOME",
        "QWEN_HOME",
        "KIRO_HOME",
        "CLINE_DIR",
        "CLINE_DATA_DIR",
        "CLINE_MCP_SETTINGS_PATH",
    ];
    world.env.extend(["XDG_CONFIG_HOME", "APPDATA"].map(|name| (name, world.path(".config"))));
    world.env.extend(folder_overrides.map(|name| (name, String::new())));
    world
}

/// Parses the JSON file at `path`, which may have comments and a byte order mark.
pub fn read_jsonc(path: &str) -> Value {
    let text = fs::read_to_string(path).unwrap();
    jsonc_parser::parse_to_ast(text.trim_start_matches('\u{feff}'), &Default::default(), &Default::default())
        .unwrap()
        .value
        .unwrap()
        .into()
}

pub fn keys(object: &Value) -> Vec<&str> {
    object.as_object().unwrap().keys().map(String::as_str).collect()
}

/// Writes a file in the world, creating its parent folders, and returns the file's path.
pub fn write_nested(world: &World, name: &str, text: &str) -> String {
    fs::create_dir_all(Path::new(&world.path(name)).parent().unwrap()).unwrap();
    world.write(name, text)
}
