//! One server's entry: its fields as the config writes them, and the checked [`ServerConfig`] made from them.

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
use toolsift_util::{fingerprint, sha256_hex};
use url::Url;

use super::{
    ConfigError, Environment, Inherited, OAuthSettings, Sandbox, ToolFilters, dialect, expand::EntryError,
    expander::Expander, recursion,
};

const PROXY_VARIABLES: [&str; 6] =
    ["HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "http_proxy", "https_proxy", "all_proxy"];

/// An entry's fields before variables are expanded. Unknown keys are ignored, because hosts add their own.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RawEntry {
    #[serde(rename = "type", alias = "transportType")]
    kind: Option<String>,
    command: Option<Command>,
    args: Option<Vec<Scalar>>,
    env: Option<BTreeMap<String, Option<Scalar>>>,
    env_file: Option<String>,
    /// Codex's list of the environment variables to pass on to the server.
    #[serde(default, rename = "env_vars")]
    env_vars: Vec<String>,
    /// The name of the environment variable that holds the bearer token.
    #[serde(rename = "bearer_token_env_var", alias = "bearerTokenEnv", alias = "bearerTokenEnvVar")]
    bearer_token_variable: Option<String>,
    #[serde(alias = "bearer_token")]
    bearer_token: Option<String>,
    /// Codex's map from a header's name to the environment variable that holds the header's value.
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
    /// Cherry Studio's spelling of `enabled`.
    is_active: Option<bool>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a string; arguments go in \"args\"")]
enum Command {
    Program(String),
    /// Zed's older form of `command`, an object that also holds the arguments and the variables.
    Nested {
        path: String,
        args: Option<Vec<Scalar>>,
        env: Option<BTreeMap<String, Option<Scalar>>>,
    },
}

/// A string in an entry. A bare number or boolean is accepted too, and is converted to its text.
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

/// A server's checked entry, with its variables expanded.
#[derive(Clone, PartialEq)]
pub struct ServerConfig {
    pub name: String,
    /// The way to reach the server, or an error, such as an unset variable, that fails only this server.
    pub transport: Result<Transport, EntryError>,
    pub secrets: Secrets,
    pub filters: ToolFilters,
    /// A hash of the server's name, its whole expanded entry including secrets and, for a local server, the
    /// folder that it starts in. Approvals, idempotency keys and script steps are stored under this hash.
    pub identity: String,
    /// A hash of the server's name and expanded entry that is the same in any working folder, and after a
    /// secret moves to the keychain. Approvals that were carried over from a host are stored under this hash.
    pub identity_in_any_folder: String,
    /// A hash of the config's path, the server's name, and its entry before variables are expanded.
    pub unexpanded_hash: String,
    /// The path and the content hash of the entry's `envFile`. Loading moves this value to the config's
    /// `stamps`, so that editing only a comment in the env file does not restart the server.
    pub(super) env_file: Option<(PathBuf, Option<u64>)>,
}

/// The way that toolsift reaches a server: as a child process, or over HTTP.
#[derive(Clone, PartialEq)]
pub enum Transport {
    Stdio(StdioConfig),
    Remote(RemoteConfig),
}

/// The command that starts a local server as a child process.
#[derive(Clone, Default, PartialEq)]
pub struct StdioConfig {
    pub command: String,
    pub args: Vec<String>,
    pub env: BTreeMap<String, String>,
    pub cwd: Option<String>,
    pub inherited: Inherited,
    pub sandbox: Option<Arc<Sandbox>>,
    /// The working folder of the window or command that the server runs for. The path is empty if that folder
    /// has been deleted.
    pub working_folder: PathBuf,
    /// The inode of the folder that the server starts in. A server must not go on in a folder that has been
    /// deleted and made anew.
    start_folder_inode: Option<u64>,
    /// True if the entry has a relative path that exists in toolsift's working folder.
    uses_working_folder: bool,
    /// The value of `TOOLSIFT_ANCESTORS` for the child: this config's path, after those of any parent
    /// toolsift.
    pub ancestors: OsString,
}

/// The URL, headers and OAuth settings of a remote server.
#[derive(Clone, PartialEq)]
pub struct RemoteConfig {
    pub url: Url,
    pub headers: Vec<(HeaderName, HeaderValue)>,
    pub kind: RemoteKind,
    pub oauth: OAuthSettings,
    /// The config's path, for the `--config` of commands that messages suggest. It is `None` for the default
    /// config.
    pub config: Option<PathBuf>,
}

impl StdioConfig {
    /// Returns the canonical path of the folder that the child process starts in.
    pub fn start_folder(&self) -> PathBuf {
        let folder = self.working_folder.join(self.cwd.as_deref().unwrap_or_default());
        dunce::canonicalize(&folder).unwrap_or(folder)
    }
}

#[cfg(unix)]
fn inode(folder: &Path) -> Option<u64> {
    folder.metadata().ok().map(|folder| std::os::unix::fs::MetadataExt::ino(&folder))
}

/// Returns `None`, because Windows deletes no folder that a process works in.
#[cfg(not(unix))]
fn inode(_: &Path) -> Option<u64> {
    None
}

impl Transport {
    /// Returns the expanded command, arguments, folder and variables, or the URL and headers, for hashing.
    fn expanded(&self) -> Vec<Value> {
        match self {
            Self::Stdio(StdioConfig { command, args, cwd, env, .. }) => {
                vec![json!(command), json!(args), json!(cwd), json!(env)]
            }
            Self::Remote(RemoteConfig { url, headers, .. }) => {
                let headers = headers.iter().map(|(name, value)| json!([name.as_str(), value.as_bytes()]));
                vec![json!(url.as_str()), headers.collect()]
            }
        }
    }
}

/// The keys that turn an entry off or on. Identities leave these keys out, so that a server which is switched
/// off and on again keeps its approvals.
const SWITCHES: [&str; 3] = ["disabled", "enabled", "isActive"];

fn without_keys(entry: &Value, keys: &[&str]) -> wire::Object {
    let mut entry = wire::object(entry.clone());
    entry.retain(|key, _| !keys.contains(&key.as_str()));
    entry
}

/// Computes [`ServerConfig::identity`].
fn identity(name: &str, entry: &Value, transport: &Transport) -> String {
    let context = match transport {
        Transport::Stdio(child) => json!(child.start_folder().to_string_lossy()),
        Transport::Remote(remote) => json!(remote.oauth),
    };
    fingerprint(json!([name, without_keys(entry, &SWITCHES), transport.expanded(), context]))
}

/// Computes [`ServerConfig::identity_in_any_folder`].
fn identity_in_any_folder(name: &str, entry: &Value, transport: &Transport) -> String {
    // Fields that may hold secrets are hashed only in expanded form, which a move to the keychain does not
    // change.
    let left_out = [&SWITCHES[..], &dialect::MAP_FIELDS, &dialect::COMMAND_FIELDS, &dialect::STRING_FIELDS];
    fingerprint(json!([name, without_keys(entry, &left_out.concat()), transport.expanded()]))
}

impl RemoteConfig {
    /// Returns true if the entry has its own credentials, in an `Authorization` header or in the URL.
    pub fn has_authorization(&self) -> bool {
        self.headers.iter().any(|(name, _)| name == "authorization") || !self.url.username().is_empty()
    }
}

/// The HTTP transport that a remote server speaks.
#[derive(Clone, Copy, PartialEq)]
pub enum RemoteKind {
    Streamable,
    Sse,
    /// The entry names no transport, so toolsift tries Streamable HTTP and then the older HTTP+SSE.
    Either,
}

impl std::fmt::Debug for ServerConfig {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(&self.name)
    }
}

impl ServerConfig {
    /// Creates a server's config with no secrets, filters or hashes.
    pub(super) fn new(name: &str, transport: Result<Transport, EntryError>) -> Self {
        Self {
            name: name.to_owned(),
            transport,
            secrets: Secrets::default(),
            filters: ToolFilters::default(),
            identity: String::new(),
            identity_in_any_folder: String::new(),
            unexpanded_hash: String::new(),
            env_file: None,
        }
    }

    pub fn sandbox(&self) -> Option<&Arc<Sandbox>> {
        if let Ok(Transport::Stdio(child)) = &self.transport { child.sandbox.as_ref() } else { None }
    }

    /// Returns the name of the unset environment variable that keeps this server from starting, if there is
    /// one.
    pub fn unset_variable(&self) -> Option<&str> {
        if let Err(EntryError::Variable(name)) = &self.transport { Some(name) } else { None }
    }

    /// Returns true if the server cannot start because the keychain was locked or unreachable.
    pub fn waits_for_keychain(&self) -> bool {
        matches!(self.transport, Err(EntryError::Keychain(_)))
    }

    pub fn remote(&self) -> Option<&RemoteConfig> {
        if let Ok(Transport::Remote(remote)) = &self.transport { Some(remote) } else { None }
    }

    /// Returns true if one running server can stand in for both entries, because nothing that the server can
    /// observe differs between them.
    pub fn starts_like(&self, other: &Self) -> bool {
        let has_same_transport = match (&self.transport, &other.transport) {
            (Ok(Transport::Stdio(own)), Ok(Transport::Stdio(other))) => {
                own.inherited == other.inherited
                    && own.start_folder_inode == other.start_folder_inode
                    && own.sandbox == other.sandbox
                    && own.ancestors == other.ancestors
            }
            (Ok(own), Ok(other)) => own == other,
            _ => false,
        };
        has_same_transport && self.identity == other.identity && self.filters == other.filters
    }

    /// Returns true if two entries of a local server are equal apart from the variables that they inherit.
    pub fn differs_only_in_inheritance(&self, other: &Self) -> bool {
        let mut alike = other.clone();
        if let (Ok(Transport::Stdio(own)), Ok(Transport::Stdio(child))) =
            (&self.transport, &mut alike.transport)
        {
            child.inherited = own.inherited.clone();
        }
        *self == alike
    }

    /// Returns the hash that the server's tool list and health are stored under. The hash is the same in
    /// every project, unless the entry names files in the working folder.
    pub fn catalog_key(&self) -> String {
        let transport = match &self.transport {
            Ok(transport) => transport,
            Err(reason) => return sha256_hex(json!(reason.to_string()).to_string()),
        };
        let mut values = transport.expanded();
        if let Transport::Stdio(child) = transport {
            values.push(json!(child.uses_working_folder.then(|| child.working_folder.to_string_lossy())));
        }
        sha256_hex(Value::from(values).to_string())
    }
}

impl RawEntry {
    pub fn is_disabled(&self) -> bool {
        self.disabled || self.enabled == Some(false) || self.is_active == Some(false)
    }

    /// Checks the entry and expands its variables. `entry` is the JSON that `self` was deserialized from, and
    /// `config` is the path of the entry's file.
    pub fn resolve(
        mut self,
        name: &str,
        entry: &Value,
        config: &Path,
        environment: &Environment,
    ) -> Result<ServerConfig, ConfigError> {
        let mut expander = Expander::new(config, environment);
        if self.sandbox_enabled {
            expander.error = Some(EntryError::Sandbox);
        }
        let command = self.command.take().map(|command| match command {
            Command::Program(program) => program,
            Command::Nested { path, args, env } => {
                self.args = args;
                self.env = env;
                path
            }
        });
        let command = command.filter(|command| !command.trim().is_empty());
        let url = self.url.as_deref().filter(|url| !url.trim().is_empty());
        let kind = self.kind.as_deref().map(|kind| kind.to_lowercase().replace(['-', '_'], ""));
        let mut remote = |url, kind| self.remote(url, entry, kind, &mut expander).map(Transport::Remote);
        let transport = match (kind.as_deref(), command, url) {
            (None, Some(_), Some(_)) => {
                return Err(ConfigError::at(&["url"], "give \"command\" or \"url\", not both"));
            }
            (None | Some("stdio" | "local"), Some(command), _) => {
                Ok(Transport::Stdio(self.stdio(&command, &mut expander)))
            }
            (None, None, Some(url)) => remote(url, RemoteKind::Either),
            (Some("http" | "streamablehttp" | "remote"), _, Some(url)) => remote(url, RemoteKind::Streamable),
            (Some("sse"), _, Some(url)) => remote(url, RemoteKind::Sse),
            (_, None, None) => return Err(ConfigError::at(&[], "a server needs a \"command\" or a \"url\"")),
            _ => {
                let expected = "expected \"stdio\" with a command, or \"http\" or \"sse\" with a url";
                return Err(ConfigError::at(&["type"], expected));
            }
        };
        // A server inherits the proxy variables, and may quote a proxy's password in an error.
        for variable in PROXY_VARIABLES {
            expander.secrets.add_named("", &environment.text_of(variable).unwrap_or_default());
        }
        // An unset variable is reported before a bad URL or header, since the variable may be the cause.
        let mut server = match expander.error {
            Some(reason) => ServerConfig::new(name, Err(reason)),
            None => ServerConfig::new(name, Ok(transport?)),
        };
        if let Ok(transport) = &server.transport {
            server.identity = identity(name, entry, transport);
            server.identity_in_any_folder = identity_in_any_folder(name, entry, transport);
        }
        server.unexpanded_hash = fingerprint(json!([config.to_string_lossy(), name, entry]));
        Ok(ServerConfig { secrets: expander.secrets, env_file: expander.env_file, ..server })
    }

    /// Expands the variables, arguments, command and folder of a local server's entry.
    fn stdio(&self, command: &str, expander: &mut Expander) -> StdioConfig {
        let environment = expander.environment;
        let mut env = self.env_file.as_ref().map(|path| expander.read_env_file(path)).unwrap_or_default();
        for name in self.env_vars.iter().filter(|name| environment.variable(name).is_some()) {
            env.insert(name.clone(), expander.expand_named(name, &format!("${{{name}}}")));
        }
        for (name, value) in self.env.iter().flatten() {
            let Some(Scalar(value)) = value else { continue };
            env.insert(name.clone(), expander.expand_named(name, value));
        }
        expander.server_variables = env.keys().cloned().collect();

        // In the arguments of these programs, `~` means the home folder of another machine or container.
        let program = Path::new(command).file_stem().and_then(|stem| stem.to_str());
        let keeps_tilde = matches!(program, Some("ssh" | "wsl" | "docker" | "podman" | "kubectl"));
        let mut args: Vec<String> = Vec::new();
        for Scalar(arg) in self.args.iter().flatten() {
            let previous = args.last().map_or("", String::as_str);
            let follows_flag = previous.starts_with('-') && !previous.contains('=') && !arg.starts_with('-');
            let arg = expander.expand_named(if follows_flag { previous } else { "" }, arg);
            args.push(if keeps_tilde { arg } else { environment.expand_tilde(arg) });
        }
        let mut expand_path = |text: &str| environment.expand_tilde(expander.expand(text));
        let command = expand_path(command);
        let cwd = self.cwd.as_deref().filter(|cwd| !cwd.is_empty()).map(expand_path);

        let folder = environment.working_folder.as_ref();
        let is_in_folder = |word: &String| {
            !word.is_empty()
                && Path::new(word).is_relative()
                && folder.is_some_and(|folder| folder.join(word).exists())
        };
        let uses_working_folder = cwd
            .as_ref()
            .map_or_else(|| is_in_folder(&command) || args.iter().any(is_in_folder), is_in_folder);
        let working_folder: PathBuf = folder.cloned().unwrap_or_default();
        let ancestors = recursion::ancestors(environment).into_iter().chain([expander.config.to_owned()]);
        let ancestors = std::env::join_paths(ancestors).unwrap_or_default();
        let start_folder_inode = inode(&working_folder.join(cwd.as_deref().unwrap_or_default()));
        StdioConfig {
            start_folder_inode,
            command,
            args,
            env,
            cwd,
            working_folder,
            uses_working_folder,
            ancestors,
            ..StdioConfig::default()
        }
    }

    /// Expands and checks the URL, headers and OAuth settings of a remote server's entry.
    fn remote(
        &self,
        url: &str,
        entry: &Value,
        kind: RemoteKind,
        expander: &mut Expander,
    ) -> Result<RemoteConfig, ConfigError> {
        let url = match Url::parse(expander.expand_named("", url).trim()) {
            Ok(url) if ["http", "https"].contains(&url.scheme()) => url,
            _ => {
                return Err(ConfigError::at(&["url"], "expected a URL that starts with http:// or https://"));
            }
        };
        expander.secrets.add_url(&url);

        let reference = |variable: &String| format!("${{{variable}}}");
        let literal = self.headers.iter().flatten().map(|(name, value)| (name.as_str(), value.0.clone()));
        let indirect =
            self.header_variables.iter().map(|(name, variable)| (name.as_str(), reference(variable)));
        let tokens = self.bearer_token_variable.iter().map(reference).chain(self.bearer_token.clone());
        let bearer = tokens.map(|token| ("Authorization", format!("Bearer {token}")));
        let mut headers = Vec::new();
        for (name, value) in literal.chain(indirect).chain(bearer) {
            let value = expander.expand_named(name, &value);
            let (Ok(header), Ok(mut value)) = (name.parse(), HeaderValue::from_str(value.trim())) else {
                return Err(ConfigError::at(&["headers", name], "this is not a valid HTTP header"));
            };
            value.set_sensitive(true);
            headers.push((header, value));
        }
        let default = dunce::canonicalize(&expander.environment.default_config).ok();
        let config = Some(expander.config.to_owned()).filter(|config| Some(config) != default.as_ref());
        Ok(RemoteConfig { url, headers, kind, oauth: OAuthSettings::read(entry, expander), config })
    }
}
