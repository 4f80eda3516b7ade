//! What "its own program" takes in: the file, its interpreter, and the packages beside them.

use std::{
    fs::File,
    io::Read,
    path::{Path, PathBuf},
};

use super::Launch;
use crate::platform;

/// Their first argument is the program.
const INTERPRETERS: [&str; 8] = ["node", "python", "deno", "bun", "ruby", "php", "perl", "java"];
/// Of an installation that has a `bin`. The rest may be a user's data, as in `~/.local` and `~/.cargo`.
const INSTALLED: [&str; 7] = ["bin", "lib", "lib64", "libexec", "ssl", "conf", "pyvenv.cfg"];
const PROJECT_FILES: [&str; 2] = ["package.json", "pyproject.toml"];
const LINKS: usize = 16;

/// The file that an interpreter is given: its place among the arguments, and its whole path.
pub fn script(launch: &Launch) -> Option<(usize, PathBuf)> {
    let name =
        launch.program.file_name()?.to_str()?.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.');
    let place = launch.args.iter().position(|arg| !arg.starts_with('-') && arg != "run")?;
    let path = std::path::absolute(launch.cwd.clone().unwrap_or_default().join(&launch.args[place])).ok()?;
    (INTERPRETERS.contains(&name) && path.is_file()).then_some((place, path))
}

/// Some may not exist. Nothing is followed from a place that `is_writable`, since the server could have laid the trail.
pub fn needs(launch: &Launch, is_writable: impl Fn(&Path) -> bool) -> Vec<PathBuf> {
    let cwd = launch.cwd.clone().unwrap_or_else(|| ".".into());
    let on_path =
        |command: &str| platform::find_program(command, launch.env.get(std::ffi::OsStr::new("PATH"))?, &cwd);
    let mut pending = vec![launch.program.clone()];
    // It runs the `uv` beside it, and that a Python of the system or of its own.
    let helpers = if launch.program.ends_with("uvx") { &["uv", "python3"][..] } else { &[] };
    pending
        .extend(helpers.iter().filter_map(|name| on_path(name)).chain(script(launch).map(|(_, path)| path)));
    let mut needed = Vec::new();
    for _ in 0..LINKS {
        let Some(file) = pending.pop() else { break };
        if file.ancestors().any(&is_writable) {
            continue;
        }
        needed.extend(installation(&file));
        match file.read_link() {
            Ok(target) => pending.extend(in_real_folder(&file.with_file_name("").join(target))),
            Err(_) => pending.extend(interpreter(&file).and_then(|command| on_path(&command))),
        }
    }
    needed
}

fn in_real_folder(path: &Path) -> Option<PathBuf> {
    Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?))
}

fn installation(file: &Path) -> Vec<PathBuf> {
    let (folder, home) = (file.parent().unwrap_or(file), std::env::home_dir().unwrap_or_default());
    let is_project = |folder: &&Path| {
        !home.starts_with(folder) && PROJECT_FILES.iter().any(|name| folder.join(name).is_file())
    };
    let around =
        match (file.ancestors().filter(|folder| folder.ends_with("node_modules")).last(), folder.parent()) {
            (Some(packages), _) => vec![packages.into()],
            // A version manager's, such as pyenv's.
            (_, Some(manager)) if folder.ends_with("shims") && !home.starts_with(manager) => {
                vec![manager.into()]
            }
            (_, Some(prefix)) if folder.ends_with("bin") && !home.starts_with(prefix) => {
                INSTALLED.map(|name| prefix.join(name)).into()
            }
            _ if file.extension().is_some() => {
                folder.ancestors().take(3).find(is_project).map(Path::to_owned).into_iter().collect()
            }
            _ => Vec::new(),
        };
    [around, vec![file.into()]].concat()
}

/// The command in its `#!` line.
fn interpreter(file: &Path) -> Option<String> {
    let mut start = Vec::new();
    File::open(file).ok()?.take(512).read_to_end(&mut start).ok()?;
    let line = str::from_utf8(start.strip_prefix(b"#!")?.split(|byte| *byte == b'\n').next()?).ok()?;
    line.split_whitespace().find(|word| !word.ends_with("/env") && !word.starts_with('-')).map(str::to_owned)
}
