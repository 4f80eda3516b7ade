//! Reads this process's environment variables, and locates toolsift's config and data folders.

use std::path::PathBuf;

use toolsift_config::Environment;

/// Returns the PATH on which this process searches for programs.
pub fn search_path() -> String {
    environment().search_path()
}

/// Returns this process's variables, folders and keychain in the form that the config parser takes.
pub fn environment() -> Environment {
    Environment {
        variables: std::env::vars_os().collect(),
        keychain: super::keychain::get,
        keychain_marker: Some(super::keychain::change_marker()),
        home: std::env::home_dir(),
        working_folder: std::env::current_dir().ok(),
        default_config: folder(dirs::config_dir(), "toolsift.json").join("toolsift.json"),
    }
}

/// Returns the folder for toolsift's persistent data, such as its store and logins.
pub fn data_folder() -> PathBuf {
    folder(dirs::data_local_dir(), "toolsift.db")
}

/// Returns `$TOOLSIFT_HOME` if it is set, and otherwise `toolsift` in the `system` folder. Falls back to
/// `~/.toolsift` if there is no system folder, or on Windows if `file` is not in the system folder already.
fn folder(system: Option<PathBuf>, file: &str) -> PathBuf {
    if let Some(home) = std::env::var_os("TOOLSIFT_HOME").filter(|home| !home.is_empty()) {
        return home.into();
    }
    // Windows gives the children of a packaged host a private AppData folder, which toolsift in a terminal
    // cannot see.
    let system = system
        .map(|folder| folder.join("toolsift"))
        .filter(|folder| !cfg!(windows) || folder.join(file).exists());
    system.unwrap_or_else(|| std::env::home_dir().unwrap_or_default().join(".toolsift"))
}
