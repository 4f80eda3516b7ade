//! The variables, keychain and folders that a config is read with.

use std::{collections::BTreeMap, ffi::OsString, path::PathBuf};

use super::expand::{self, EntryError};

/// Environment variables, by name.
pub type Variables = BTreeMap<OsString, OsString>;

/// Everything outside a config's text that affects its meaning. This crate never reads the process's own
/// environment variables, because the daemon reads the config with those of each window.
#[derive(Clone)]
pub struct Environment {
    pub variables: Variables,
    /// The function that reads a secret from the keychain by its name. It returns `None` for an unknown name.
    pub keychain: fn(&str) -> anyhow::Result<Option<String>>,
    /// A file that changes whenever a secret in the keychain changes, so that the config is reloaded.
    pub keychain_marker: Option<PathBuf>,
    pub home: Option<PathBuf>,
    pub working_folder: Option<PathBuf>,
    /// The path of the config that commands use when they are given no `--config`.
    pub default_config: PathBuf,
}

impl Default for Environment {
    fn default() -> Self {
        Self::empty()
    }
}

/// Leaves out the variables, which may hold secrets.
impl std::fmt::Debug for Environment {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_struct("Environment").field("working_folder", &self.working_folder).finish_non_exhaustive()
    }
}

impl Environment {
    /// Returns an environment with no variables, no secrets and no folders.
    pub fn empty() -> Self {
        Self {
            variables: Variables::new(),
            keychain: |_| Ok(None),
            keychain_marker: None,
            home: None,
            working_folder: None,
            default_config: PathBuf::new(),
        }
    }

    /// Returns the value of an environment variable. Windows ignores the case of the variable's name.
    pub fn variable(&self, name: &str) -> Option<&OsString> {
        if cfg!(windows) {
            return self
                .variables
                .iter()
                .find(|(key, _)| key.eq_ignore_ascii_case(name))
                .map(|(_, value)| value);
        }
        self.variables.get(std::ffi::OsStr::new(name))
    }

    /// Returns the value of an environment variable, if the variable is set and is valid Unicode.
    pub(super) fn text_of(&self, variable: &str) -> Option<String> {
        self.variable(variable)?.to_str().map(str::to_owned)
    }

    /// Returns the value of `${name}`: a secret for `keychain:NAME`, and otherwise an environment variable.
    pub(super) fn look_up(&self, name: &str) -> Result<Option<String>, EntryError> {
        match name.strip_prefix(expand::KEYCHAIN) {
            Some(key) => (self.keychain)(key).map_err(|error| EntryError::Keychain(format!("{error:#}"))),
            None => Ok(self.text_of(name)),
        }
    }

    /// Replaces a leading `~` in a path with the home folder.
    pub fn expand_tilde(&self, path: String) -> String {
        match (path.strip_prefix('~'), &self.home) {
            (Some(rest), Some(home)) if rest.is_empty() || rest.starts_with(['/', '\\']) => {
                format!("{}{rest}", home.display())
            }
            _ => path,
        }
    }
}
