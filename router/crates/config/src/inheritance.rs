//! Decides which of toolsift's environment variables a local server inherits.

use std::{
    collections::BTreeSet,
    ffi::{OsStr, OsString},
    path::Path,
    sync::Arc,
};

use toolsift_util::wildcard_matches;

use super::{Config, Environment, Transport, Variables};

/// The variables that every child process inherits: only those that it needs to run and to reach the network.
#[rustfmt::skip]
const BASIC: &[&str] = &[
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

/// Patterns for the variables that only tell one shell, terminal or host process from another. They differ
/// between any two windows, and none of them selects an account or a project.
#[rustfmt::skip]
const INCIDENTAL: &[&str] = &[
    // Shells and their prompts set these variables.
    "_", "SHLVL", "PWD", "OLDPWD", "COLUMNS", "LINES", "GPG_TTY", "ATUIN_SESSION", "ATUIN_HISTORY_ID",
    "STARSHIP_SESSION_KEY", "POSH_SESSION_ID", "P9K_*", "_P9K_*", "=*",
    // Terminals and login sessions set these variables.
    "TERM_SESSION_ID", "ITERM_SESSION_ID", "WINDOWID", "WT_SESSION", "TMUX_PANE", "ZELLIJ_PANE_ID", "KITTY_*",
    "WEZTERM_PANE", "ALACRITTY_*", "GNOME_TERMINAL_*", "KONSOLE_*", "SSH_TTY", "SSH_CLIENT", "SSH_CONNECTION",
    "XDG_SESSION_ID", "XDG_ACTIVATION_TOKEN", "DESKTOP_STARTUP_ID", "SECURITYSESSIONID", "INVOCATION_ID",
    "JOURNAL_STREAM", "SYSTEMD_EXEC_PID",
    // Hosts set these variables. `tests/hosts` finds any that a new version of a host adds.
    "VSCODE_*", "CURSOR_TRACE_ID", "CLAUDE_PID", "CLAUDE_CODE_SESSION_ID", "CLAUDE_CODE_SSE_PORT",
    "CLAUDE_CODE_MESSAGING_*", "CLAUDE_CODE_LAUNCHED_BY_SESSION_IDS", "CLAUDE_CODE_CHILD_NOTES_DIR",
    "CODEX_THREAD_ID", "OPENCODE_PID", "QWEN_CODE_SESSION_ID", "QWEN_CODE_LAUNCHER_PID",
];

/// Patterns for the variables that change how a program starts or prints, and not whose account or which data
/// it acts on. A shell changes them often, as when it activates a virtual environment.
#[rustfmt::skip]
const HARMLESS: &[&str] = &[
    "PATH", "Path", "MANPATH", "TMPDIR", "TEMP", "TMP", "LANG", "LANGUAGE", "LC_*", "TERM", "COLORTERM", "NO_COLOR",
    "FORCE_COLOR", "CLICOLOR*", "LS_COLORS", "PS1", "PROMPT*", "HIST*", "PAGER", "*_PAGER", "EDITOR", "*_EDITOR",
    "VISUAL", "VIRTUAL_ENV*", "_OLD_VIRTUAL_*", "CONDA_*", "NVM_*", "DIRENV_*", "TOOLSIFT_LOG",
];

/// The variables that a local server inherits. Two values are equal if they differ only in incidental
/// variables, such as the id of a terminal.
#[derive(Clone, Default)]
pub struct Inherited {
    /// The variables that every child process needs.
    pub basic: Arc<Variables>,
    /// The further variables of a server that `inheritEnv` names.
    pub further: Arc<Variables>,
}

impl Inherited {
    /// Returns every inherited variable. If a name occurs twice, the later value must win.
    pub fn iter(&self) -> impl Iterator<Item = (&OsString, &OsString)> {
        self.further.iter().chain(&*self.basic)
    }

    /// Removes the incidental variables, which belong to one window and so must not reach a shared server.
    pub fn remove_incidental(&mut self) {
        for variables in [&mut self.basic, &mut self.further] {
            Arc::make_mut(variables).retain(|name, _| !is_incidental(name));
        }
    }
}

impl PartialEq for Inherited {
    fn eq(&self, other: &Self) -> bool {
        (self.basic == other.basic && self.further == other.further)
            || changed_names(self.iter(), other.iter()).is_empty()
    }
}

fn matches_any(patterns: &[&str], name: &OsStr) -> bool {
    let name = name.to_string_lossy();
    patterns.iter().any(|pattern| wildcard_matches(pattern, &name))
}

fn is_incidental(name: &OsStr) -> bool {
    matches_any(INCIDENTAL, name)
}

impl Config {
    /// Returns the names of the inherited variables whose values differ between two readings of a config, and
    /// that may make a server act as someone else or on something else.
    pub fn conflicting_variables(&self, other: &Self) -> Vec<String> {
        let is_inherited = |name: &OsString| {
            self.servers.iter().chain(&other.servers).any(|server| match &server.transport {
                Ok(Transport::Stdio(child)) => {
                    child.inherited.basic.contains_key(name) || child.inherited.further.contains_key(name)
                }
                _ => false,
            })
        };
        let changed = changed_names(self.environment.variables.iter(), other.environment.variables.iter());
        let conflicting =
            changed.into_iter().filter(|name| !matches_any(HARMLESS, name) && is_inherited(name));
        conflicting.map(|name| name.to_string_lossy().into_owned()).collect()
    }
}

/// Returns the names that have another value, or none, in one of two lists of variables. Incidental variables
/// are left out.
fn changed_names<'a>(
    first: impl Iterator<Item = (&'a OsString, &'a OsString)>,
    second: impl Iterator<Item = (&'a OsString, &'a OsString)>,
) -> BTreeSet<&'a OsString> {
    let (first, second): (BTreeSet<_>, BTreeSet<_>) = (first.collect(), second.collect());
    first.symmetric_difference(&second).map(|(name, _)| *name).filter(|name| !is_incidental(name)).collect()
}

impl Environment {
    /// Returns the variables that every child process inherits.
    pub fn basic_variables(&self) -> Variables {
        let mut basic = self.variables.clone();
        basic.retain(|name, _| {
            let name = name.to_string_lossy().to_uppercase();
            BASIC.contains(&name.as_str()) || name.starts_with("LC_") || name.starts_with("XDG_")
        });
        // Launchers on Windows need PATHEXT, and hosts do not pass it on to toolsift.
        if cfg!(windows) && self.variable("PATHEXT").is_none() {
            basic.insert("PATHEXT".into(), ".COM;.EXE;.BAT;.CMD".into());
        }
        basic.extend(self.widened_path().map(|path| ("PATH".into(), path.into())));
        basic
    }

    /// Returns all variables apart from those that `withheld` names.
    pub(super) fn variables_except(&self, withheld: &[String]) -> Variables {
        let mut variables = self.variables.clone();
        variables.retain(|name, _| !withheld.iter().any(|withheld| name.eq_ignore_ascii_case(withheld)));
        variables
    }

    /// Returns the PATH on which programs are searched for, unless a server's entry sets its own PATH.
    pub fn search_path(&self) -> String {
        self.widened_path().or_else(|| self.text_of("PATH")).unwrap_or_default()
    }

    fn widened_path(&self) -> Option<String> {
        let path = self.text_of("PATH").filter(|_| cfg!(target_os = "macos"))?;
        with_installers_folders(&path, self.home.as_ref()?)
    }
}

/// Appends the folders of common package managers if `path` is launchd's default PATH. An app that the macOS
/// Finder starts has only that PATH, which contains neither `npx` nor `uvx`.
fn with_installers_folders(path: &str, home: &Path) -> Option<String> {
    let home = home.display();
    (path == "/usr/bin:/bin:/usr/sbin:/sbin").then(|| {
        format!("{path}:/opt/homebrew/bin:/usr/local/bin:/opt/local/bin:{home}/.local/bin:{home}/.volta/bin")
    })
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
