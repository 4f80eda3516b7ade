//! Reads this process's environment variables, and locates toolsift's config and data folders.

use std::{
    ffi::OsString,
    path::{Path, PathBuf},
};

use toolsift_config::Environment;

/// The environment variables that a child process inherits: only those that it needs to run and to reach the
/// network.
#[rustfmt::skip]
const INHERITED: &[&str] = &[
    "PATH", "HOME", "USER", "LOGNAME", "SHELL", "TERM", "TMPDIR", "TZ", "LANG", "LANGUAGE",
    // The desktop variables are for servers that open a browser.
    "DISPLAY", "WAYLAND_DISPLAY", "XAUTHORITY", "DBUS_SESSION_BUS_ADDRESS",
    // Proxy and certificate settings let a server reach the network.
    "HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY", "SSL_CERT_FILE", "SSL_CERT_DIR", "CURL_CA_BUNDLE",
    "REQUESTS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS", "GIT_SSL_CAINFO", "AWS_CA_BUNDLE", "PIP_CERT", "UV_NATIVE_TLS",
    // Launchers such as `npx` and `uvx` need to find their runtimes and package indexes.
    "PYENV_ROOT", "NVM_DIR", "VOLTA_HOME", "ASDF_DATA_DIR", "JAVA_HOME", "DOTNET_ROOT", "DOCKER_HOST",
    "NPM_CONFIG_REGISTRY", "PIP_INDEX_URL", "UV_INDEX_URL", "UV_DEFAULT_INDEX", "UV_CACHE_DIR",
    // Programs on Windows need the standard system and profile variables.
    "APPDATA", "LOCALAPPDATA", "COMSPEC", "HOMEDRIVE", "HOMEPATH", "PATHEXT", "PROCESSOR_ARCHITECTURE", "PROGRAMDATA",
    "PROGRAMFILES", "PROGRAMFILES(X86)", "SYSTEMDRIVE", "SYSTEMROOT", "TEMP", "TMP", "USERNAME", "USERPROFILE", "WINDIR",
];

/// Returns the environment variables to pass to a child process. If a name occurs twice, the later value must
/// win.
pub fn inherited_variables() -> impl Iterator<Item = (OsString, OsString)> {
    // Launchers on Windows need PATHEXT, and hosts do not pass it on to toolsift.
    let endings = cfg!(windows).then(|| ("PATHEXT".into(), ".COM;.EXE;.BAT;.CMD".into()));
    let own = std::env::vars_os().filter(|(name, _)| {
        let name = name.to_string_lossy().to_uppercase();
        INHERITED.contains(&name.as_str()) || name.starts_with("LC_") || name.starts_with("XDG_")
    });
    endings.into_iter().chain(own).chain(widened_path().map(|path| ("PATH".into(), path.into())))
}

/// Returns the PATH on which programs are searched for, unless a server's entry sets its own PATH.
pub fn search_path() -> String {
    widened_path().or_else(|| std::env::var("PATH").ok()).unwrap_or_default()
}

fn widened_path() -> Option<String> {
    let path = std::env::var("PATH").ok().filter(|_| cfg!(target_os = "macos"))?;
    with_installers_folders(&path, &std::env::home_dir()?)
}

/// Appends the folders of common package managers if `path` is launchd's default PATH. An app that the macOS
/// Finder starts has only that PATH, which contains neither `npx` nor `uvx`.
fn with_installers_folders(path: &str, home: &Path) -> Option<String> {
    let home = home.display();
    (path == "/usr/bin:/bin:/usr/sbin:/sbin").then(|| {
        format!("{path}:/opt/homebrew/bin:/usr/local/bin:/opt/local/bin:{home}/.local/bin:{home}/.volta/bin")
    })
}

/// Returns this process's variables, folders and keychain in the form that the config parser takes.
pub fn environment() -> Environment {
    Environment {
        variable: |name| std::env::var_os(name),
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_launchds_default_path_is_widened() {
        let widen = |path| with_installers_folders(path, Path::new("/Users/me"));
        let path = widen("/usr/bin:/bin:/usr/sbin:/sbin").unwrap();
        assert!(path.starts_with("/usr/bin:"));
        assert!(path.contains(":/opt/homebrew/bin:"));
        assert!(path.contains(":/Users/me/.local/bin"));
        assert_eq!(widen("/usr/bin:/bin"), None);
    }
}
