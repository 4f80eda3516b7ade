//! One entry of `mcpServers`.

use std::{
    collections::BTreeMap,
    ffi::OsString,
    path::{Path, PathBuf},
    sync::Arc,
};

use http::{HeaderName, HeaderValue};
use serde::Deserialize;
use serde_json::{Value, json};
use toolsift_protocol::wire;
use toolsift_secrets::Secrets;
use toolsift_util::{fingerprint, hash_of};
use url::Url;

use super::{
    Environment, Filters, OAuthSettings, Problem, Sandbox, expand::Missing, expander::Expander, recursion,
};

const PROXY_VARIABLES: [&str; 6] =
    ["HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "http_proxy", "https_proxy", "all_proxy"];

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
    #[serde(rename = "bearer_token_env_var", alias = "bearerTokenEnv", alias = "bearerTokenEnvVar")]
    bearer_token_variable: Option<String>,
    #[serde(alias = "bearer_token")]
    bearer_token: Option<String>,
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
    /// A hash of the name, the whole expanded entry with its secrets and, for a child, the folder that
    /// it starts in. Approvals, idempotency keys and a script's steps belong to it.
    pub identity: String,
    /// A like hash that stays the same in any folder, and when a key moves to the keychain. Approvals
    /// that were carried over from a host belong to it.
    pub identity_in_any_folder: String,
    /// A hash of the config's path, the name, and the entry before its variables are filled in.
    pub written: String,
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
    pub oauth: OAuthSettings,
    /// The config file, unless it is the default one, for telling the user what to run.
    pub config: Option<PathBuf>,
}

impl Stdio {
    /// The folder that it starts in.
    fn start_folder(&self) -> PathBuf {
        let folder = Path::new(self.working_folder.as_deref().unwrap_or_default());
        let folder = self.cwd.as_ref().map_or(folder.to_owned(), |cwd| folder.join(cwd));
        dunce::canonicalize(&folder).unwrap_or(folder)
    }
}

impl Transport {
    /// All that the entry's values expand to.
    fn expanded(&self) -> Vec<Value> {
        match self {
            Self::Stdio(child) => {
                vec![json!(child.command), json!(child.args), json!(child.cwd), json!(child.env)]
            }
            Self::Remote(remote) => {
                let headers: Vec<_> =
                    remote.headers.iter().map(|(name, value)| (name.as_str(), value.as_bytes())).collect();
                vec![json!(remote.url.as_str()), json!(headers)]
            }
        }
    }
}

/// An entry's keys that turn it off or on. A server that is switched off and on again is the same server.
const SWITCHES: [&str; 3] = ["disabled", "enabled", "isActive"];
/// An entry's keys that [`Transport::expanded`] covers, with their variables filled in.
#[rustfmt::skip]
const EXPANDED_KEYS: [&str; 11] = [
    "command", "args", "env", "environment", "url", "serverUrl", "httpUrl", "headers", "http_headers", "bearer_token", "bearerToken",
];

fn without(entry: &Value, keys: &[&str]) -> wire::Object {
    let mut entry = wire::object(entry.clone());
    entry.retain(|key, _| !keys.contains(&key.as_str()));
    entry
}

/// See [`ServerConfig::identity`].
fn identity(name: &str, written: &Value, transport: &Transport) -> String {
    let place = match transport {
        Transport::Stdio(child) => json!(child.start_folder().to_string_lossy()),
        Transport::Remote(remote) => json!(remote.oauth),
    };
    fingerprint(json!([name, without(written, &SWITCHES), transport.expanded(), place]))
}

/// See [`ServerConfig::identity_in_any_folder`].
fn identity_in_any_folder(name: &str, written: &Value, transport: &Transport) -> String {
    let rest = without(written, &[&SWITCHES[..], &EXPANDED_KEYS].concat());
    fingerprint(json!([name, rest, transport.expanded()]))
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
        Self {
            name: name.to_owned(),
            transport: Err(Missing::Unreadable(reason)),
            secrets: Secrets::default(),
            filters: Filters::default(),
            identity: String::new(),
            identity_in_any_folder: String::new(),
            written: String::new(),
            env_file: None,
        }
    }

    pub fn sandbox(&self) -> Option<&Arc<Sandbox>> {
        if let Ok(Transport::Stdio(child)) = &self.transport { child.sandbox.as_ref() } else { None }
    }

    /// The variable that it needs, if that is not set for this process.
    pub fn unset_variable(&self) -> Option<&str> {
        if let Err(Missing::Variable(name)) = &self.transport { Some(name) } else { None }
    }

    /// Whether it fails because the keychain was locked or out of reach.
    pub fn waits_for_keychain(&self) -> bool {
        matches!(self.transport, Err(Missing::Keychain(_)))
    }

    pub fn remote(&self) -> Option<&Remote> {
        if let Ok(Transport::Remote(remote)) = &self.transport { Some(remote) } else { None }
    }

    /// The hash that its listing and its health are stored under. Projects share those, unless the entry names their files.
    pub fn key(&self) -> String {
        let described = match &self.transport {
            Ok(transport) => {
                let mut values = transport.expanded();
                if let Transport::Stdio(child) = transport {
                    values.push(json!(child.working_folder.as_ref().filter(|_| child.is_local)));
                }
                values.into()
            }
            Err(reason) => json!(reason.to_string()),
        };
        hash_of(described.to_string())
    }
}

impl Entry {
    pub fn is_disabled(&self) -> bool {
        self.disabled || self.enabled == Some(false) || self.is_active == Some(false)
    }

    /// `written` is the JSON that this entry was read from.
    pub fn check(
        mut self,
        name: &str,
        written: &Value,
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
            (None, None, Some(url)) => self.remote(&url, written, RemoteKind::Either, &mut expander),
            (Some("http" | "streamablehttp" | "remote"), _, Some(url)) => {
                self.remote(&url, written, RemoteKind::Streamable, &mut expander)
            }
            (Some("sse"), _, Some(url)) => self.remote(&url, written, RemoteKind::Sse, &mut expander),
            (_, None, None) => return Err(Problem::at([], "a server needs a \"command\" or a \"url\"")),
            _ => {
                let expected = "expected \"stdio\" with a command, or \"http\" or \"sse\" with a url";
                return Err(Problem::at(["type"], expected));
            }
        };
        // A server inherits these, and may quote one in an error.
        for variable in PROXY_VARIABLES {
            expander.secrets.add_named("", &environment.text_of(variable).unwrap_or_default());
        }
        let transport = match expander.missing {
            Some(reason) => Err(reason),
            None => Ok(transport?),
        };
        let usable = transport.as_ref().ok();
        Ok(ServerConfig {
            identity: usable.map(|transport| identity(name, written, transport)).unwrap_or_default(),
            identity_in_any_folder: usable
                .map(|transport| identity_in_any_folder(name, written, transport))
                .unwrap_or_default(),
            written: fingerprint(json!([config.to_string_lossy(), name, written])),
            name: name.to_owned(),
            transport,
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

    fn remote(
        &self,
        url: &str,
        entry: &Value,
        kind: RemoteKind,
        expander: &mut Expander,
    ) -> Result<Transport, Problem> {
        let url = Url::parse(expander.fill("", url).trim())
            .ok()
            .filter(|url| ["http", "https"].contains(&url.scheme()));
        let url =
            url.ok_or_else(|| Problem::at(["url"], "expected a URL that starts with http:// or https://"))?;
        expander.secrets.add_url(&url);
        let mut headers = Vec::new();
        let bearer = self.bearer_token_variable.iter();
        let bearer = bearer.map(|variable| ("Authorization", format!("Bearer ${{{variable}}}")));
        let bearer =
            bearer.chain(self.bearer_token.iter().map(|token| ("Authorization", format!("Bearer {token}"))));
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
        Ok(Transport::Remote(Remote {
            url,
            headers,
            kind,
            oauth: OAuthSettings::read(entry, expander),
            config,
        }))
    }
}
