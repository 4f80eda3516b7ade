//! The process's own variables and folders.

use std::{
    ffi::OsString,
    path::{Path, PathBuf},
};

use toolsift_config::Environment;

/// What a child needs to run and reach the network, and no more.
#[rustfmt::skip]
const INHERITED: &[&str] = &[
    "PATH", "HOME", "USER", "LOGNAME", "SHELL", "TERM", "TMPDIR", "TZ", "LANG", "LANGUAGE",
    // The desktop, for servers that open a browser.
    "DISPLAY", "WAYLAND_DISPLAY", "XAUTHORITY", "DBUS_SESSION_BUS_ADDRESS",
    // Proxies and certificates.
    "HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY", "SSL_CERT_FILE", "SSL_CERT_DIR", "CURL_CA_BUNDLE",
    "REQUESTS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS", "GIT_SSL_CAINFO", "AWS_CA_BUNDLE", "PIP_CERT", "UV_NATIVE_TLS",
    // Where launchers find their runtimes and packages.
    "PYENV_ROOT", "NVM_DIR", "VOLTA_HOME", "ASDF_DATA_DIR", "JAVA_HOME", "DOTNET_ROOT", "DOCKER_HOST",
    "NPM_CONFIG_REGISTRY", "PIP_INDEX_URL", "UV_INDEX_URL", "UV_DEFAULT_INDEX", "UV_CACHE_DIR",
    // Windows.
    "APPDATA", "LOCALAPPDATA", "COMSPEC", "HOMEDRIVE", "HOMEPATH", "PATHEXT", "PROCESSOR_ARCHITECTURE", "PROGRAMDATA",
    "PROGRAMFILES", "PROGRAMFILES(X86)", "SYSTEMDRIVE", "SYSTEMROOT", "TEMP", "TMP", "USERNAME", "USERPROFILE", "WINDIR",
];

pub fn inherited_variables() -> impl Iterator<Item = (OsString, OsString)> {
    // Launchers need it, and hosts do not pass it on.
    let endings = cfg!(windows).then(|| ("PATHEXT".into(), ".COM;.EXE;.BAT;.CMD".into()));
    let own = std::env::vars_os().filter(|(name, _)| {
        let name = name.to_string_lossy().to_uppercase();
        INHERITED.contains(&name.as_str()) || name.starts_with("LC_") || name.starts_with("XDG_")
    });
    endings.into_iter().chain(own).chain(widened_path().map(|path| ("PATH".into(), path.into())))
}

/// Where programs are looked for, unless a server's entry says.
pub fn search_path() -> String {
    widened_path().or_else(|| std::env::var("PATH").ok()).unwrap_or_default()
}

fn widened_path() -> Option<String> {
    let path = std::env::var("PATH").ok().filter(|_| cfg!(target_os = "macos"))?;
    with_installers_folders(&path, &std::env::home_dir()?)
}

/// An application that the Finder starts has only launchd's PATH, and neither `npx` nor `uvx` is on it.
fn with_installers_folders(path: &str, home: &Path) -> Option<String> {
    let home = home.display();
    (path == "/usr/bin:/bin:/usr/sbin:/sbin").then(|| {
        format!("{path}:/opt/homebrew/bin:/usr/local/bin:/opt/local/bin:{home}/.local/bin:{home}/.volta/bin")
    })
}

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

/// Where toolsift keeps what lasts.
pub fn data_folder() -> PathBuf {
    folder(dirs::data_local_dir(), "toolsift.db")
}

fn folder(system: Option<PathBuf>, file: &str) -> PathBuf {
    if let Some(home) = std::env::var_os("TOOLSIFT_HOME").filter(|home| !home.is_empty()) {
        return home.into();
    }
    // Windows gives a packaged host's children an AppData of their own, which no terminal sees.
    let system = system
        .map(|folder| folder.join("toolsift"))
        .filter(|folder| !cfg!(windows) || folder.join(file).exists());
    system.unwrap_or_else(|| std::env::home_dir().unwrap_or_default().join(".toolsift"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_finders_path_is_widened() {
        let widen = |path| with_installers_folders(path, Path::new("/Users/me"));
        let path = widen("/usr/bin:/bin:/usr/sbin:/sbin").unwrap();
        assert!(
            path.starts_with("/usr/bin:")
                && path.contains(":/opt/homebrew/bin:")
                && path.contains(":/Users/me/.local/bin")
        );
        assert_eq!(widen("/usr/bin:/bin"), None);
    }
}
