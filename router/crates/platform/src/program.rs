//! Finds the program for a command, the shell for a command line, and toolsift's own executable.

use std::{
    ffi::OsStr,
    path::{Path, PathBuf},
    sync::atomic::{AtomicBool, Ordering},
};

use tokio::process::Command;

/// True if the running executable is toolsift itself, and false if it is another program that embeds the
/// library.
static IS_TOOLSIFT: AtomicBool = AtomicBool::new(false);

/// Declares that the running executable is toolsift, so that it can be started again as a helper process. A
/// program that embeds the library must not call this.
pub fn use_own_program() {
    IS_TOOLSIFT.store(true, Ordering::Relaxed);
}

/// Returns the executable to start as a helper process: the running one if it is toolsift, and otherwise
/// `toolsift` on the PATH.
pub fn toolsift_program() -> Option<PathBuf> {
    let own = if IS_TOOLSIFT.load(Ordering::Relaxed) { own_program() } else { None };
    own.or_else(|| find_program("toolsift", super::search_path().as_ref(), ".".as_ref()))
}

/// Returns the running executable. On Linux, the path still works after an upgrade has replaced the file.
fn own_program() -> Option<PathBuf> {
    let link = Path::new("/proc/self/exe");
    if cfg!(target_os = "linux") && link.exists() { Some(link.into()) } else { std::env::current_exe().ok() }
}

/// Finds the executable for `command`. A command that contains a path is resolved against `folder`, and any
/// other is searched for on `search_path`.
#[cfg(unix)]
pub fn find_program(command: &str, search_path: &OsStr, folder: &Path) -> Option<PathBuf> {
    which::which_in(command, Some(search_path), folder).ok()
}

/// Finds the executable for `command`: for `npx` that is `npx.cmd`, and not the shell script beside it. The
/// extensions are fixed, because hosts do not pass on `PATHEXT`.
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
    // `absolute` also turns forward slashes into backslashes. cmd.exe would read a forward slash as an
    // option.
    files.filter_map(|file| std::path::absolute(file).ok()).find(|file| file.is_file())
}

/// Returns a command that runs a command line of the user's in `sh`.
#[cfg(unix)]
pub fn shell_command(line: &str) -> Command {
    let mut shell = Command::new("/bin/sh");
    shell.args(["-c", line]);
    shell
}

/// Returns a command that runs a command line of the user's in `cmd.exe`. With `/s`, the shell removes only
/// the outer quotes, so the line needs no escaping.
#[cfg(windows)]
pub fn shell_command(line: &str) -> Command {
    let mut shell = Command::new(std::env::var_os("COMSPEC").unwrap_or("cmd.exe".into()));
    shell.raw_arg(format!("/d /s /c \"{line}\""));
    shell
}
