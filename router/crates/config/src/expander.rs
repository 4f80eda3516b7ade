//! The expansion of the variables in one server's entry, which also collects the entry's secrets.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use toolsift_secrets::Secrets;
use toolsift_util::{limits, text};

use super::{
    Config, Environment, env_file,
    expand::{self, EntryError},
};

/// Expands the strings of one entry. It records secret values for masking, and records the first error
/// instead of returning it.
pub struct Expander<'a> {
    pub environment: &'a Environment,
    /// The path of the config file that holds the entry.
    pub config: &'a Path,
    pub secrets: Secrets,
    pub error: Option<EntryError>,
    /// The path of the entry's `envFile`, and the hash of its content.
    pub env_file: Option<(PathBuf, Option<u64>)>,
    /// The files that the entry reads secrets from: its `envFile`, and each `${file:…}`.
    pub secret_files: Vec<PathBuf>,
    /// The variables that override the environment: those of the `envFile`, and a project's or a plugin's
    /// folder.
    local_variables: BTreeMap<String, String>,
    /// The names in the entry's `env`. A reference to such a name that toolsift cannot resolve stays as it
    /// is written, so that the server's own shell can expand the reference.
    pub server_variables: Vec<String>,
}

impl<'a> Expander<'a> {
    pub fn new(config: &'a Path, environment: &'a Environment) -> Self {
        let folder = config.parent();
        let editor_folder =
            folder.filter(|folder| folder.ends_with(".vscode") || folder.ends_with(".cursor"));
        let home = || environment.home.as_ref().and_then(|home| dunce::canonicalize(home).ok());
        let workspace = editor_folder.and_then(Path::parent).filter(|path| Some(*path) != home().as_deref());
        let plugin = folder.filter(|_| config.ends_with(".mcp.json"));
        let folders = [("workspaceFolder", workspace), ("CLAUDE_PLUGIN_ROOT", plugin)].into_iter();
        let variables = folders.filter_map(|(name, path)| Some((name.into(), path?.display().to_string())));
        Self {
            environment,
            config,
            local_variables: variables.collect(),
            secrets: Secrets::default(),
            error: None,
            env_file: None,
            secret_files: Vec::new(),
            server_variables: Vec::new(),
        }
    }

    /// Expands the variables in a text. On an error, records the error and returns an empty string.
    pub fn expand(&mut self, text: &str) -> String {
        let environment = self.environment;
        let expanded = expand::try_expand(text, environment.home.as_deref(), |name| self.look_up(name));
        self.or_record_error(expanded)
    }

    fn or_record_error<T: Default>(&mut self, result: Result<T, EntryError>) -> T {
        result.map_err(|error| self.error.get_or_insert(error)).unwrap_or_default()
    }

    /// Expands a leading `~` in a path, and resolves a relative path against the config's folder.
    pub fn resolve_path(&self, path: String) -> PathBuf {
        self.config.with_file_name("").join(self.environment.expand_tilde(path))
    }

    fn look_up(&mut self, name: &str) -> Result<Option<String>, EntryError> {
        if let Some(path) = name.strip_prefix("file:") {
            let path = self.resolve_path(path.into());
            let unreadable = |error| self.error = Some(EntryError::Unreadable(format!("{error:#}")));
            let value = text::read_file(&path).map_err(unreadable).unwrap_or_default().trim().to_owned();
            self.secrets.add(&value);
            self.secret_files.push(path);
            return Ok(Some(value));
        }
        let value = match self.local_variables.get(name) {
            Some(value) => Some(value.clone()),
            None => self.look_up_in_environment(name)?,
        };
        if let Some(value) = &value {
            self.secrets.add_named(name, value);
        }
        Ok(value.or_else(|| self.server_variables.contains(&name.into()).then(|| format!("${{{name}}}"))))
    }

    /// Reads an environment variable or the keychain. Every value from the keychain is recorded as a secret.
    fn look_up_in_environment(&mut self, name: &str) -> Result<Option<String>, EntryError> {
        let value = self.environment.look_up(name)?;
        if let Some(secret) = value.as_ref().filter(|_| name.starts_with(expand::KEYCHAIN)) {
            self.secrets.add(secret);
        }
        Ok(value)
    }

    /// Expands the value of the variable, header or flag called `name`, and records the result if it looks
    /// like a secret. `name` is empty for a value that has no name.
    pub fn expand_named(&mut self, name: &str, text: &str) -> String {
        // Gemini CLI's configs write `$NAME` without braces. Since passwords contain `$` too, that form
        // counts only as a whole value or bearer token, in capitals, and if the variable is set.
        let is_variable =
            |name: &str| !name.contains(char::is_lowercase) && self.environment.variable(name).is_some();
        let expanded = match text.split_once('$') {
            Some((prefix @ ("" | "Bearer "), variable)) if !name.is_empty() && is_variable(variable) => {
                self.expand(&format!("{prefix}${{{variable}}}"))
            }
            _ => self.expand(text),
        };
        self.secrets.add_named(name, &expanded);
        expanded
    }

    /// Returns the variables of the entry's `envFile`, and makes them available to later expansions.
    pub fn read_env_file(&mut self, path: &str) -> BTreeMap<String, String> {
        let path = self.expand(path);
        let path = self.resolve_path(path);
        self.secret_files.push(path.clone());
        self.env_file = Some((path.clone(), Config::stamp(&path)));
        let variables = self.variables_in_file(&path);
        let variables = self.or_record_error(variables);
        for (name, value) in &variables {
            self.secrets.add_named(name, value);
        }
        self.local_variables.extend(variables.clone());
        variables
    }

    /// Parses an env file and expands its values, which may refer to the file's earlier variables.
    fn variables_in_file(&mut self, path: &Path) -> Result<BTreeMap<String, String>, EntryError> {
        let text = text::read_file(path).map_err(|error| EntryError::EnvFile(format!("{error:#}")))?;
        let bad_line = |line| EntryError::EnvFile(format!("{}:{line}: expected NAME=value", path.display()));
        let mut variables = BTreeMap::<String, String>::new();
        let mut bytes = 0;
        for env_file::Assignment { name, mut value, expands } in env_file::parse(&text).map_err(bad_line)? {
            if expands {
                value = expand::try_expand(&value, self.environment.home.as_deref(), |name| {
                    let value = self.look_up_in_environment(name)?;
                    Ok(value.or_else(|| variables.get(name).or(self.local_variables.get(name)).cloned()))
                })?;
            }
            bytes += value.len();
            if bytes > limits::EXPANDED_BYTES {
                return Err(EntryError::TooLong);
            }
            variables.insert(name.to_owned(), value);
        }
        Ok(variables)
    }
}
