//! Finding the program that a command names.

use std::{
    ffi::OsStr,
    path::{Path, PathBuf},
};

/// A `command` that holds a path is taken from `folder`, and any other from the folders of `search_path`.
#[cfg(unix)]
pub fn find_program(command: &str, search_path: &OsStr, folder: &Path) -> Option<PathBuf> {
    which::which_in(command, Some(search_path), folder).ok()
}

/// Finds `npx.cmd` for `npx`, and not the shell script beside it. Hosts do not pass on `PATHEXT`.
#[cfg(windows)]
pub fn find_program(command: &str, search_path: &OsStr, folder: &Path) -> Option<PathBuf> {
    const ENDINGS: [&str; 4] = [".com", ".exe", ".bat", ".cmd"];
    let has_ending = ENDINGS.iter().any(|ending| command.to_lowercase().ends_with(ending));
    let endings = if has_ending { &[""][..] } else { &ENDINGS };
    let folders = match command.contains(['/', '\\']) {
        true => vec![folder.to_owned()],
        false => std::env::split_paths(search_path).filter(|folder| folder.is_absolute()).collect(),
    };
    let files = folders
        .iter()
        .flat_map(|folder| endings.iter().map(|ending| folder.join(format!("{command}{ending}"))));
    // cmd.exe would take a forward slash for a switch.
    files.filter_map(|file| std::path::absolute(file).ok()).find(|file| file.is_file())
}
