//! The types of the config's `toolsift` object. `docs/configuration.md` describes each key.
//!
//! Unknown keys are refused, because a misspelt rule that was ignored would guard nothing.

use std::{path::PathBuf, time::Duration};

use indexmap::{IndexMap, IndexSet};
use serde::Deserialize;
use toolsift_protocol::wire::{self, Era, Object};
use toolsift_util::Globs;

use super::{
    Environment, PostgresUrl, SandboxSettings,
    values::{IpRange, PageLines, PageSize, Rate, SecretString, TimeSpan},
};

/// The config's `toolsift` object, which holds all of toolsift's own settings.
#[derive(Debug, Clone, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Settings {
    pub mode: Mode,
    pub pin: Globs,
    pub allow: Option<Globs>,
    pub deny: Globs,
    pub hide: Globs,
    pub tools: IndexMap<String, ToolSettings>,
    /// The settings of each server, by its name. Loading a config resolves the keys that are globs.
    pub servers: IndexMap<String, ServerSettings>,
    pub daemon: bool,
    /// The folders that hold skills. Loading a config makes their paths absolute.
    pub skills: Vec<PathBuf>,
    pub index: IndexKind,
    pub embedding: Embedding,
    pub learn: bool,
    pub http: Http,
    pub profiles: IndexMap<String, Profile>,
    pub read_only: bool,
    pub confirm: Globs,
    pub confirm_writes: bool,
    pub approval_timeout: TimeSpan,
    pub open_page: bool,
    pub hold_changed_tools: bool,
    pub max_result_bytes: Option<PageSize>,
    pub max_result_lines: Option<PageLines>,
    pub scripts: bool,
    pub call_wait: Option<TimeSpan>,
    pub audit_retention: TimeSpan,
    pub store: Option<PostgresUrl>,
    pub inherit_env: Vec<String>,
    pub registry: Option<SecretString>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            mode: Mode::default(),
            pin: Globs::default(),
            allow: None,
            deny: Globs::default(),
            hide: Globs::default(),
            tools: IndexMap::new(),
            servers: IndexMap::new(),
            daemon: false,
            skills: Vec::new(),
            index: IndexKind::default(),
            embedding: Embedding::default(),
            learn: true,
            http: Http::default(),
            profiles: IndexMap::new(),
            read_only: false,
            confirm: Globs::default(),
            confirm_writes: false,
            approval_timeout: TimeSpan(Duration::from_secs(10 * 60)),
            open_page: true,
            hold_changed_tools: false,
            max_result_bytes: None,
            max_result_lines: None,
            scripts: false,
            call_wait: None,
            audit_retention: TimeSpan(Duration::from_secs(90 * 24 * 60 * 60)),
            store: None,
            inherit_env: Vec::new(),
            registry: None,
        }
    }
}

/// The name by which rules and profiles refer to the local skills, as if those were a server's.
pub const LOCAL_SKILLS: &str = "skill";

impl Settings {
    /// Returns the recommended settings that keep long results out of the prompt. They are not defaults,
    /// because they change the results that programs receive.
    pub fn suggested() -> Object {
        wire::object(serde_json::json!({"maxResultBytes": 20_000, "scripts": true, "callWait": "45s"}))
    }

    /// Returns true if long results are cut into pages.
    pub fn pages_results(&self) -> bool {
        self.max_result_bytes.is_some() || self.max_result_lines.is_some()
    }

    /// Returns true if a reply may be a page or a job's handle, so that clients need the `read_result` tool.
    pub fn needs_read_result(&self) -> bool {
        self.pages_results() || self.call_wait.is_some()
    }

    /// Returns how long a call may run before it is answered with a job's handle. A command never answers
    /// with a handle, because it prints the result and exits.
    pub fn call_wait_for(&self, purpose: Purpose) -> Option<Duration> {
        self.call_wait.filter(|_| !purpose.is_for_commands()).map(|wait| wait.0)
    }

    /// Returns a server's settings, or the defaults if the config has none for that server.
    pub fn server(&self, name: &str) -> ServerSettings {
        self.servers.get(name).cloned().unwrap_or_default()
    }
}

/// A named subset of the servers, with rules that apply in addition to the top-level rules.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Profile {
    pub servers: Option<Vec<String>>,
    pub mode: Option<Mode>,
    pub pin: Option<Globs>,
    pub allow: Option<Globs>,
    pub deny: Globs,
    pub hide: Globs,
    pub confirm: Globs,
    pub confirm_writes: bool,
    pub read_only: bool,
}

/// The choice of tools that toolsift lists in reply to `tools/list`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Deserialize, serde::Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Mode {
    /// Lists the meta-tools and the pinned tools.
    #[default]
    Search,
    /// Lists the meta-tools, the pinned tools, and the tools that best fit a query.
    TopK,
    /// Lists every permitted tool, without the search meta-tools.
    All,
}

/// The reason that a router was created.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Purpose {
    /// The router serves clients until it is stopped. A mode here overrides the config's mode.
    Serve(Option<Mode>),
    /// The router shows the local web page, and serves no client.
    Page,
    /// The router runs one command, and its process then exits.
    Command,
    /// The router is in the daemon, and runs the commands of one shell session.
    Shell,
}

impl Purpose {
    /// Returns true if the router's results are printed by a command, and not read by an MCP client.
    pub fn is_for_commands(self) -> bool {
        matches!(self, Self::Command | Self::Shell)
    }
}

/// The way that tool vectors are searched: through an HNSW graph, by an exact scan, or as toolsift chooses.
#[derive(Debug, Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum IndexKind {
    #[default]
    Auto,
    Hnsw,
    Exact,
}

/// The config's overrides for one tool, or for all the tools that a glob matches.
#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct ToolSettings {
    pub description: Option<String>,
    pub examples: Vec<String>,
    pub timeout: Option<TimeSpan>,
    pub annotations: Annotations,
}

impl ToolSettings {
    /// Merges the settings of two equally specific keys, such as two globs that match one tool. If their
    /// annotations disagree, the more cautious hint wins.
    pub fn merge(self, other: Self) -> Self {
        let a = self.annotations;
        let b = other.annotations;
        let examples: IndexSet<_> = self.examples.into_iter().chain(other.examples).collect();
        Self {
            description: self.description.or(other.description),
            examples: examples.into_iter().collect(),
            timeout: self.timeout.or(other.timeout),
            annotations: Annotations {
                read_only_hint: a.read_only_hint.into_iter().chain(b.read_only_hint).min(),
                destructive_hint: a.destructive_hint.max(b.destructive_hint),
                idempotent_hint: a.idempotent_hint.into_iter().chain(b.idempotent_hint).min(),
                open_world_hint: a.open_world_hint.max(b.open_world_hint),
            },
        }
    }

    /// Merges a tool's own settings with the `general` settings of globs. The tool's own values win.
    pub fn with_fallback(self, general: Self) -> Self {
        let own = &self.annotations;
        let other = &general.annotations;
        // A glob's `destructiveHint` would cancel the tool's own `readOnlyHint`.
        let inherited_destructive = other.destructive_hint.filter(|_| own.read_only_hint != Some(true));
        let annotations = Annotations {
            read_only_hint: own.read_only_hint.or(other.read_only_hint),
            destructive_hint: own.destructive_hint.or(inherited_destructive),
            idempotent_hint: own.idempotent_hint.or(other.idempotent_hint),
            open_world_hint: own.open_world_hint.or(other.open_world_hint),
        };
        Self { annotations, ..self.merge(general) }
    }
}

/// The config's overrides of the annotations that a server declares for a tool.
#[derive(Debug, Clone, Default, PartialEq, Deserialize, serde::Serialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Annotations {
    pub read_only_hint: Option<bool>,
    pub destructive_hint: Option<bool>,
    pub idempotent_hint: Option<bool>,
    pub open_world_hint: Option<bool>,
}

/// toolsift's settings for one server, from `toolsift.servers.NAME`.
#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct ServerSettings {
    pub prefix: Option<String>,
    pub description: Option<String>,
    pub validate: bool,
    pub read_only: bool,
    pub trust_annotations: bool,
    pub timeout: TimeSpan,
    pub start_timeout: TimeSpan,
    pub idle_timeout: Option<TimeSpan>,
    pub health_interval: TimeSpan,
    /// Without this setting, HTTP clients share the server, and the daemon's windows do not.
    pub instances: Option<Instances>,
    pub max_instances: std::num::NonZeroUsize,
    pub era: Option<Era>,
    pub sandbox: Option<SandboxSettings>,
}

impl ServerSettings {
    /// Returns true if a running server needs no restart when its settings change to `other`.
    pub fn has_same_lifecycle(&self, other: &Self) -> bool {
        let lifecycle = |s: &Self| {
            (s.start_timeout, s.idle_timeout, s.health_interval, s.instances, s.max_instances, s.era)
        };
        lifecycle(self) == lifecycle(other)
    }
}

impl Default for ServerSettings {
    fn default() -> Self {
        Self {
            prefix: None,
            description: None,
            validate: true,
            read_only: false,
            trust_annotations: true,
            // The default timeout is longer than hosts wait, so that the host decides when a slow call ends.
            timeout: TimeSpan(Duration::from_secs(10 * 60)),
            start_timeout: TimeSpan(Duration::from_secs(3 * 60)),
            idle_timeout: None,
            health_interval: TimeSpan(Duration::from_secs(30)),
            instances: None,
            max_instances: const { std::num::NonZeroUsize::new(16).unwrap() },
            era: None,
            sandbox: None,
        }
    }
}

/// The choice between one instance of a server for all clients, and one instance for each client.
#[derive(Debug, Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Instances {
    Shared,
    PerClient,
}

/// The settings that choose the embedding model, or a remote endpoint that embeds text.
#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Embedding {
    /// The embedding model's name or folder. Without this setting, the default model is used.
    pub model: Option<String>,
    pub url: Option<SecretString>,
    pub api_key: Option<SecretString>,
    pub query_prefix: String,
    pub document_prefix: String,
}

impl Embedding {
    /// Makes `model` absolute if it is a relative path to a folder, because the daemon has another working
    /// folder than its windows.
    pub(super) fn anchor_folder(&mut self, environment: &Environment) {
        let (Some(model), Some(folder), None) = (&mut self.model, &environment.working_folder, &self.url)
        else {
            return;
        };
        let path = folder.join(&model);
        if let Some(absolute) = path.to_str().filter(|_| path.is_dir()) {
            *model = absolute.to_owned();
        }
    }
}

/// The settings that control who may connect to toolsift over HTTP.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Http {
    pub tokens: IndexMap<String, TokenSettings>,
    pub allowed_hosts: Vec<String>,
    pub allowed_origins: Vec<String>,
    pub allowed_ips: Option<Vec<IpRange>>,
}

/// An access token for HTTP clients, with the limits on the clients that present it.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct TokenSettings {
    pub token: SecretString,
    pub profile: Option<String>,
    #[serde(default)]
    pub read_only: bool,
    pub rate_limit: Option<Rate>,
}
