//! Filling in the variables of one server's entry.

use std::{collections::BTreeMap, path::Path};

use super::{
    Environment,
    expand::{self, Missing},
};
use crate::base::Secrets;

/// Fills in variables, noting their values as secrets and the first that is missing.
pub struct Expander<'a> {
    pub environment: &'a Environment,
    pub config: &'a Path,
    pub secrets: Secrets,
    pub missing: Option<Missing>,
    /// What `envFile` sets, and `workspaceFolder` where the config is a project's.
    own: BTreeMap<String, String>,
    /// The names in the entry's `env`. If an argument uses one that is not set here, it is left as written.
    pub left_to_server: Vec<String>,
}

impl<'a> Expander<'a> {
    pub fn new(config: &'a Path, environment: &'a Environment) -> Self {
        let folder =
            config.parent().filter(|folder| folder.ends_with(".vscode") || folder.ends_with(".cursor"));
        let workspace =
            folder.and_then(Path::parent).filter(|project| Some(*project) != environment.home.as_deref());
        let own =
            workspace.iter().map(|path| ("workspaceFolder".into(), path.display().to_string())).collect();
        Self {
            environment,
            config,
            own,
            secrets: Secrets::default(),
            missing: None,
            left_to_server: Vec::new(),
        }
    }

    pub fn expand(&mut self, text: &str) -> String {
        let look_up = |name: &str| {
            let value = self.own.get(name).cloned().or_else(|| self.environment.text_of(name));
            value.iter().for_each(|value| self.secrets.add_named(name, value));
            value.or_else(|| self.left_to_server.contains(&name.into()).then(|| format!("${{{name}}}")))
        };
        expand::expand(text, self.environment.home.as_deref(), look_up).unwrap_or_else(|missing| {
            self.missing.get_or_insert(missing);
            String::new()
        })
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
        // dotenvy's errors quote the line, which may hold a secret.
        let parse = |text: String| {
            dotenvy::from_read_iter(text.as_bytes()).collect::<Result<BTreeMap<_, _>, _>>().ok()
        };
        let variables = crate::base::text::read_file(&path).ok().and_then(parse).unwrap_or_else(|| {
            self.missing.get_or_insert(Missing::EnvFile(path.clone()));
            BTreeMap::new()
        });
        variables.iter().for_each(|(name, value)| self.secrets.add_named(name, value));
        self.own.extend(variables.clone());
        variables
    }
}
