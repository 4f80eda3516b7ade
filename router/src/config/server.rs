//! One entry of `mcpServers`.

use std::{
    collections::BTreeMap,
    ffi::OsString,
    path::{Path, PathBuf},
    sync::Arc,
};

use axum::http::{HeaderName, HeaderValue};
use reqwest::Url;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Environment, Filters, Problem, Sandbox, expand::Missing, expander::Expander, recursion};
use crate::base::{Secrets, files::has_extension, fingerprint, hash_of};

/// An entry as written. Hosts add keys of their own, so unknown ones pass.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Entry {
    #[serde(rename = "type", alias = "transportType")]
    kind: Option<String>,
    command: Option<Command>,
    args: Option<Vec<Scalar>>,
    env: Option<BTreeMap<String, Option<Scalar>>>,
    env_file: Option<String>,
    /// Codex: variables to pass on, and those that hold a token or a header's value.
    #[serde(default, rename = "env_vars")]
    env_vars: Vec<String>,
    #[serde(rename = "bearer_token_env_var")]
    bearer_token_variable: Option<String>,
    #[serde(default, rename = "env_http_headers")]
    header_variables: BTreeMap<String, String>,
    #[serde(default)]
    sandbox_enabled: bool,
    cwd: Option<String>,
    #[serde(alias = "serverUrl", alias = "httpUrl", alias = "baseUrl")]
    url: Option<String>,
    #[serde(alias = "http_headers")]
    headers: Option<BTreeMap<String, Scalar>>,
    #[serde(default)]
    disabled: bool,
    enabled: Option<bool>,
    /// Cherry Studio's.
    is_active: Option<bool>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a string; arguments go in \"args\"")]
enum Command {
    Program(String),
    /// Zed's older form.
    Nested {
        path: String,
        args: Option<Vec<Scalar>>,
        env: Option<BTreeMap<String, Option<Scalar>>>,
    },
}

/// Text, which people also write as a bare number or boolean.
#[derive(Deserialize)]
#[serde(try_from = "Value")]
struct Scalar(String);

impl TryFrom<Value> for Scalar {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Self, Self::Error> {
        match value {
            Value::String(text) => Ok(Self(text)),
            Value::Number(_) | Value::Bool(_) => Ok(Self(value.to_string())),
            _ => Err("expected a string"),
        }
    }
}

/// An entry with its variables filled in.
#[derive(Clone, PartialEq)]
pub struct ServerConfig {
    pub name: String,
    /// An error here, such as an unset variable, fails this server alone.
    pub transport: Result<Transport, Missing>,
    pub secrets: Secrets,
    pub filters: Filters,
    /// A hash that tells this server from another of its name. Unlike [`Self::key`], it outlives a
    /// new credential, and does not depend on which files exist.
    pub identity: String,
    /// With its stamp. The config takes it over, so that a new comment there restarts no server.
    pub(super) env_file: Option<(PathBuf, Option<u64>)>,
}

#[derive(Clone, PartialEq)]
pub enum Transport {
    Stdio(Stdio),
    Remote(Remote),
}

#[derive(Clone, PartialEq)]
pub struct Stdio {
    pub command: String,
    pub args: Vec<String>,
    pub env: BTreeMap<String, String>,
    pub cwd: Option<String>,
    /// Set if it gets all of toolsift's variables, but for these, which the config gives to others.
    pub inherits_all_but: Option<Vec<String>>,
    pub sandbox: Option<Arc<Sandbox>>,
    working_folder: Option<String>,
    /// The entry names files in toolsift's working folder.
    is_local: bool,
    pub ancestors: OsString,
}

#[derive(Clone, PartialEq)]
pub struct Remote {
    pub url: Url,
    pub headers: Vec<(HeaderName, HeaderValue)>,
    pub kind: RemoteKind,
    /// The config file, unless it is the default one, for telling the user what to run.
    pub config: Option<PathBuf>,
}

impl Stdio {
    /// Judged by the form of the entry's `public` texts alone, such as `app.db` or `--dir=./notes`.
    fn may_depend_on_working_folder(&self, public: &[(String, String)]) -> bool {
        let is_relative_path = |(_, text): &(String, String)| {
            let word = text.split_once('=').map_or(text.as_str(), |(_, value)| value);
            (word.starts_with('.') || word.contains(['/', '\\']) || has_extension(word))
                && Path::new(word).is_relative()
                && !word.starts_with(['@', '~'])
                && !word.contains("://")
        };
        self.cwd
            .as_ref()
            .map_or_else(|| public.iter().any(is_relative_path), |cwd| Path::new(cwd).is_relative())
    }
}

impl Remote {
    pub fn has_authorization(&self) -> bool {
        self.headers.iter().any(|(name, _)| name == "authorization") || !self.url.username().is_empty()
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum RemoteKind {
    Streamable,
    Sse,
    /// Streamable HTTP, then the older HTTP+SSE.
    Either,
}

impl std::fmt::Debug for ServerConfig {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(&self.name)
    }
}

impl ServerConfig {
    /// A server that fails with this reason, and starts nothing.
    pub(super) fn unusable(name: &str, reason: String) -> Self {
        let (secrets, filters, identity, env_file) = Default::default();
        Self {
            name: name.to_owned(),
            transport: Err(Missing::Unreadable(reason)),
            secrets,
            filters,
            identity,
            env_file,
        }
    }

    pub fn sandbox(&self) -> Option<&Arc<Sandbox>> {
        if let Ok(Transport::Stdio(child)) = &self.transport { child.sandbox.as_ref() } else { None }
    }

    /// Whether it asks for a package's newest version, so that any start may bring other tools.
    pub fn follows_latest(&self) -> bool {
        matches!(&self.transport, Ok(Transport::Stdio(child)) if child.args.iter().any(|arg| arg.ends_with("@latest")))
    }

    /// The hash that its listing is stored under.
    pub fn key(&self) -> String {
        self.key_if(|child| child.is_local)
    }

    /// Its key, and then the one that it had before its relative files were made, or has after they are gone.
    pub fn possible_keys(&self) -> Vec<String> {
        let mut keys = vec![self.key(), self.key_if(|child| !child.is_local)];
        keys.dedup();
        keys
    }

    fn key_if(&self, is_local: impl Fn(&Stdio) -> bool) -> String {
        let identity = match &self.transport {
            Ok(Transport::Stdio(child)) => {
                let project = child.working_folder.as_ref().filter(|_| is_local(child));
                json!([child.command, child.args, child.cwd, child.env, project])
            }
            Ok(Transport::Remote(remote)) => {
                let headers: Vec<_> =
                    remote.headers.iter().map(|(name, value)| (name.as_str(), value.as_bytes())).collect();
                json!([remote.url.as_str(), headers])
            }
            Err(reason) => json!(reason.to_string()),
        };
        hash_of(identity.to_string())
    }
}

impl Entry {
    pub fn is_disabled(&self) -> bool {
        self.disabled || self.enabled == Some(false) || self.is_active == Some(false)
    }

    pub fn check(
        mut self,
        name: &str,
        filters: Filters,
        config: &Path,
        environment: &Environment,
    ) -> Result<ServerConfig, Problem> {
        let kind = self.kind.as_deref().map(|kind| kind.to_lowercase().replace(['-', '_'], ""));
        let mut expander = Expander::new(config, environment);
        if self.sandbox_enabled {
            expander.missing = Some(Missing::Sandbox);
        }
        let command = self.command.take().map(|command| match command {
            Command::Program(program) => program,
            Command::Nested { path, args, env } => {
                (self.args, self.env) = (args, env);
                path
            }
        });
        let present = |value: &Option<String>| value.clone().filter(|value| !value.trim().is_empty());
        let transport = match (kind.as_deref(), present(&command), present(&self.url)) {
            (None, Some(_), Some(_)) => {
                return Err(Problem::at(["url"], "give \"command\" or \"url\", not both"));
            }
            (None | Some("stdio" | "local"), Some(command), _) => Ok(self.stdio(&command, &mut expander)),
            (None, None, Some(url)) => self.remote(&url, RemoteKind::Either, &mut expander),
            (Some("http" | "streamablehttp" | "remote"), _, Some(url)) => {
                self.remote(&url, RemoteKind::Streamable, &mut expander)
            }
            (Some("sse"), _, Some(url)) => self.remote(&url, RemoteKind::Sse, &mut expander),
            (_, None, None) => return Err(Problem::at([], "a server needs a \"command\" or a \"url\"")),
            _ => {
                let expected = "expected \"stdio\" with a command, or \"http\" or \"sse\" with a url";
                return Err(Problem::at(["type"], expected));
            }
        };
        let folder = match &transport {
            Ok(Transport::Stdio(child)) if child.may_depend_on_working_folder(&expander.public) => {
                child.working_folder.clone()
            }
            _ => None,
        };
        Ok(ServerConfig {
            identity: fingerprint(json!([expander.public, folder])),
            name: name.to_owned(),
            transport: match expander.missing {
                Some(reason) => Err(reason),
                None => Ok(transport?),
            },
            secrets: expander.secrets,
            env_file: expander.env_file,
            filters,
        })
    }

    fn stdio(&self, command: &str, expander: &mut Expander) -> Transport {
        let environment = expander.environment;
        let mut env = self.env_file.as_ref().map(|path| expander.read_env_file(path)).unwrap_or_default();
        let passed_on = self.env_vars.iter().filter(|name| (environment.variable)(name).is_some());
        let passed_on = passed_on.map(|name| (name, format!("${{{name}}}")));
        let written =
            self.env.iter().flatten().filter_map(|(name, value)| Some((name, value.as_ref()?.0.clone())));
        env.extend(passed_on.chain(written).map(|(name, value)| (name.clone(), expander.fill(name, &value))));
        expander.left_to_server = env.keys().cloned().collect();
        // To these, `~` is a home folder on another machine.
        let is_remote = ["ssh", "wsl", "docker", "podman", "kubectl"]
            .iter()
            .any(|name| Path::new(command).file_stem().is_some_and(|stem| stem == *name));
        let mut args: Vec<String> = Vec::new();
        for Scalar(arg) in self.args.iter().flatten() {
            let flag = args.last().filter(|previous| {
                previous.starts_with('-') && !previous.contains('=') && !arg.starts_with('-')
            });
            let arg = expander.fill(flag.map_or("", String::as_str), arg);
            args.push(if is_remote { arg } else { environment.expand_tilde(arg) });
        }
        let mut path = |text: &str| environment.expand_tilde(expander.expand(text));
        let (command, cwd) = (path(command), self.cwd.as_deref().filter(|cwd| !cwd.is_empty()).map(path));
        let is_local_to = |folder: &&PathBuf| {
            let is_local = |word: &String| {
                !word.is_empty() && Path::new(word).is_relative() && folder.join(word).exists()
            };
            cwd.as_ref().map_or_else(|| is_local(&command) || args.iter().any(is_local), is_local)
        };
        let is_local = environment.working_folder.iter().any(|folder| is_local_to(&folder));
        let working_folder = environment.working_folder.as_ref().map(|path| path.display().to_string());
        let ancestors = recursion::ancestors(environment).into_iter().chain([expander.config.to_owned()]);
        let ancestors = std::env::join_paths(ancestors).unwrap_or_default();
        Transport::Stdio(Stdio {
            command,
            args,
            env,
            cwd,
            inherits_all_but: None,
            sandbox: None,
            working_folder,
            is_local,
            ancestors,
        })
    }

    fn remote(&self, url: &str, kind: RemoteKind, expander: &mut Expander) -> Result<Transport, Problem> {
        let url = Url::parse(expander.fill("", url).trim())
            .ok()
            .filter(|url| ["http", "https"].contains(&url.scheme()));
        let url =
            url.ok_or_else(|| Problem::at(["url"], "expected a URL that starts with http:// or https://"))?;
        expander.secrets.add_url(&url);
        let mut headers = Vec::new();
        let bearer = self.bearer_token_variable.iter();
        let bearer = bearer.map(|variable| ("Authorization", format!("Bearer ${{{variable}}}")));
        let from_variables =
            self.header_variables.iter().map(|(name, variable)| (name.as_str(), format!("${{{variable}}}")));
        let written =
            self.headers.iter().flatten().map(|(name, Scalar(value))| (name.as_str(), value.clone()));
        for (name, value) in written.chain(from_variables).chain(bearer) {
            let value = expander.fill(name, &value);
            let (Ok(header), Ok(mut value)) = (name.parse(), HeaderValue::from_str(value.trim())) else {
                return Err(Problem::at(["headers", name], "this is not a valid HTTP header"));
            };
            value.set_sensitive(true);
            headers.push((header, value));
        }
        let default = dunce::canonicalize(&expander.environment.default_config).ok();
        let config = Some(expander.config.to_owned()).filter(|config| Some(config) != default.as_ref());
        Ok(Transport::Remote(Remote { url, headers, kind, config }))
    }
}
