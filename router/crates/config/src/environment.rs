//! What a config's meaning depends on, apart from its text.

use std::{ffi::OsString, path::PathBuf};

use super::expand::{self, Missing};

pub struct Environment {
    pub variable: fn(&str) -> Option<OsString>,
    /// Reads a key by its name. None if there is no such key.
    pub keychain: fn(&str) -> anyhow::Result<Option<String>>,
    /// A file that changes whenever a key does.
    pub keychain_marker: Option<PathBuf>,
    pub home: Option<PathBuf>,
    pub working_folder: Option<PathBuf>,
    pub default_config: PathBuf,
}

impl Environment {
    /// One with no variables and no folders.
    pub fn bare() -> Self {
        Self {
            variable: |_| None,
            keychain: |_| Ok(None),
            keychain_marker: None,
            home: None,
            working_folder: None,
            default_config: PathBuf::new(),
        }
    }

    pub(super) fn text_of(&self, variable: &str) -> Option<String> {
        (self.variable)(variable)?.into_string().ok()
    }

    /// The value that `${name}` has in any part of a config: a key of the keychain, or a variable.
    pub(super) fn look_up(&self, name: &str) -> Result<Option<String>, Missing> {
        match name.strip_prefix(expand::KEYCHAIN) {
            Some(key) => (self.keychain)(key).map_err(|error| Missing::Keychain(format!("{error:#}"))),
            None => Ok(self.text_of(name)),
        }
    }

    /// `path` with a leading `~` replaced by the home folder.
    pub fn expand_tilde(&self, path: String) -> String {
        match (path.strip_prefix('~'), &self.home) {
            (Some(rest), Some(home)) if rest.is_empty() || rest.starts_with(['/', '\\']) => {
                format!("{}{rest}", home.display())
            }
            _ => path,
        }
    }
}
