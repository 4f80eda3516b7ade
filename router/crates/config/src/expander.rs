//! Filling in the variables of one server's entry.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use toolsift_secrets::Secrets;
use toolsift_util::{limits, text};

use super::{
    Config, Environment, env_file,
    expand::{self, Missing},
};

/// Fills in variables, noting their values as secrets and the first that is missing.
pub struct Expander<'a> {
    pub environment: &'a Environment,
    pub config: &'a Path,
    pub secrets: Secrets,
    pub missing: Option<Missing>,
    /// The entry's `envFile`, with its stamp.
    pub env_file: Option<(PathBuf, Option<u64>)>,
    /// That file, and each `${file:…}`.
    pub secret_files: Vec<PathBuf>,
    /// What `envFile` sets, and the folder of a project's or a plugin's config.
    own: BTreeMap<String, String>,
    /// The names in the entry's `env`. If an argument uses one that is not set here, it is left as written.
    pub left_to_server: Vec<String>,
}

impl<'a> Expander<'a> {
    pub fn new(config: &'a Path, environment: &'a Environment) -> Self {
        let folder =
            config.parent().filter(|folder| folder.ends_with(".vscode") || folder.ends_with(".cursor"));
        let home = || environment.home.as_ref().and_then(|home| dunce::canonicalize(home).ok());
        let workspace = folder.and_then(Path::parent).filter(|project| Some(*project) != home().as_deref());
        let plugin = config.parent().filter(|_| config.ends_with(".mcp.json"));
        let own = [("workspaceFolder", workspace), ("CLAUDE_PLUGIN_ROOT", plugin)].into_iter();
        let own = own.filter_map(|(name, path)| Some((name.into(), path?.display().to_string()))).collect();
        Self {
            environment,
            config,
            own,
            secrets: Secrets::default(),
            missing: None,
            env_file: None,
            secret_files: Vec::new(),
            left_to_server: Vec::new(),
        }
    }

    pub fn expand(&mut self, text: &str) -> String {
        let environment = self.environment;
        let expanded = expand::try_expand(text, environment.home.as_deref(), |name| self.look_up(name));
        expanded.unwrap_or_else(|missing| {
            self.missing.get_or_insert(missing);
            String::new()
        })
    }

    fn look_up(&mut self, name: &str) -> Result<Option<String>, Missing> {
        if let Some(path) = name.strip_prefix("file:") {
            let path = self.config.with_file_name("").join(self.environment.expand_tilde(path.into()));
            let unreadable = |error| self.missing = Some(Missing::Unreadable(format!("{error:#}")));
            let value = text::read_file(&path).map_err(unreadable).unwrap_or_default().trim().to_owned();
            self.secrets.add(&value);
            self.secret_files.push(path);
            return Ok(Some(value));
        }
        let value = match self.own.get(name) {
            Some(own) => Some(own.clone()),
            None => self.look_up_in_environment(name)?,
        };
        if let Some(value) = &value {
            self.secrets.add_named(name, value);
        }
        Ok(value.or_else(|| self.left_to_server.contains(&name.into()).then(|| format!("${{{name}}}"))))
    }

    /// Whatever comes from the keychain is a secret, whatever it is called.
    fn look_up_in_environment(&mut self, name: &str) -> Result<Option<String>, Missing> {
        let value = self.environment.look_up(name)?;
        if let Some(key) = value.as_ref().filter(|_| name.starts_with(expand::KEYCHAIN)) {
            self.secrets.add(key);
        }
        Ok(value)
    }

    pub fn fill(&mut self, name: &str, text: &str) -> String {
        // Gemini CLI writes $NAME. It is a variable only as a whole value, in capitals, and if it is set.
        let is_variable = |name: &str| {
            !name.contains(|c: char| c.is_lowercase()) && (self.environment.variable)(name).is_some()
        };
        let filled = match text.split_once('$').filter(|(start, variable)| {
            !name.is_empty() && ["", "Bearer "].contains(start) && is_variable(variable)
        }) {
            Some((start, variable)) => self.expand(&format!("{start}${{{variable}}}")),
            None => self.expand(text),
        };
        self.secrets.add_named(name, &filled);
        filled
    }

    pub fn read_env_file(&mut self, path: &str) -> BTreeMap<String, String> {
        let path = self.config.with_file_name("").join(self.environment.expand_tilde(self.expand(path)));
        self.secret_files.push(path.clone());
        self.env_file = Some((path.clone(), Config::stamp(&path)));
        let text = text::read_file(&path).map_err(|error| Missing::EnvFile(format!("{error:#}")));
        let variables = text.and_then(|text| self.variables_of(&path, &text)).unwrap_or_else(|missing| {
            self.missing.get_or_insert(missing);
            BTreeMap::new()
        });
        for (name, value) in &variables {
            self.secrets.add_named(name, value);
        }
        self.own.extend(variables.clone());
        variables
    }

    pub fn variables_of(&mut self, path: &Path, text: &str) -> Result<BTreeMap<String, String>, Missing> {
        let not_assignment =
            |line| Missing::EnvFile(format!("{}:{line}: expected NAME=value", path.display()));
        let (mut variables, mut bytes) = (BTreeMap::<String, String>::new(), 0);
        for env_file::Assignment { name, mut value, expands } in
            env_file::parse(text).map_err(not_assignment)?
        {
            if expands {
                let environment = self.environment;
                let look_up = |name: &str| {
                    let value = self.look_up_in_environment(name)?;
                    Ok(value.or_else(|| variables.get(name).or(self.own.get(name)).cloned()))
                };
                value = expand::try_expand(&value, environment.home.as_deref(), look_up)?;
            }
            bytes += value.len();
            if bytes > limits::EXPANDED_BYTES {
                return Err(Missing::TooLong);
            }
            variables.insert(name.to_owned(), value);
        }
        Ok(variables)
    }
}
