//! The `toolsift` object. Every key is checked: a misspelt rule that was ignored would guard nothing.

use std::time::Duration;

use indexmap::{IndexMap, IndexSet};
use serde::Deserialize;
use toolsift_protocol::{
    wire,
    wire::{Era, Object},
};
use toolsift_util::Globs;

use super::{
    Address, SandboxSettings,
    values::{Hidden, Network, PageLines, PageSize, Rate, Span},
};

#[derive(Debug, Clone, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Settings {
    pub mode: Mode,
    pub pin: Globs,
    pub allow: Option<Globs>,
    pub deny: Globs,
    pub hide: Globs,
    pub tools: IndexMap<String, ToolSettings>,
    pub servers: IndexMap<String, ServerSettings>,
    pub index: IndexKind,
    pub embedding: Embedding,
    pub learn: bool,
    pub http: Http,
    pub profiles: IndexMap<String, Profile>,
    pub read_only: bool,
    pub confirm: Globs,
    pub confirm_writes: bool,
    pub approval_timeout: Span,
    pub open_page: bool,
    pub hold_changed_tools: bool,
    pub max_result_bytes: Option<PageSize>,
    pub max_result_lines: Option<PageLines>,
    pub scripts: bool,
    pub call_wait: Option<Span>,
    pub audit_retention: Span,
    pub store: Option<Address>,
    pub inherit_env: Vec<String>,
    pub registry: Option<Hidden>,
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
            index: IndexKind::default(),
            embedding: Embedding::default(),
            learn: true,
            http: Http::default(),
            profiles: IndexMap::new(),
            read_only: false,
            confirm: Globs::default(),
            confirm_writes: false,
            approval_timeout: Span(Duration::from_secs(10 * 60)),
            open_page: true,
            hold_changed_tools: false,
            max_result_bytes: None,
            max_result_lines: None,
            scripts: false,
            call_wait: None,
            audit_retention: Span(Duration::from_secs(90 * 24 * 60 * 60)),
            store: None,
            inherit_env: Vec::new(),
            registry: None,
        }
    }
}

impl Settings {
    /// What keeps results out of the prompt. It changes what programs get back, so it is no default.
    pub fn suggested() -> Object {
        wire::object(serde_json::json!({"maxResultBytes": 20_000, "scripts": true, "callWait": "45s"}))
    }

    pub fn pages_results(&self) -> bool {
        self.max_result_bytes.is_some() || self.max_result_lines.is_some()
    }

    /// Whether a reply may leave something for `read_result`.
    pub fn leaves_results(&self) -> bool {
        self.pages_results() || self.call_wait.is_some()
    }

    /// A command ends with its call, so it gives no handle.
    pub fn call_wait_for(&self, purpose: Purpose) -> Option<Duration> {
        self.call_wait.filter(|_| purpose != Purpose::Command).map(|wait| wait.0)
    }

    pub fn server(&self, name: &str) -> ServerSettings {
        self.servers.get(name).cloned().unwrap_or_default()
    }
}

/// A subset of the servers, with rules that apply on top of the top-level ones.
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

/// What `tools/list` holds.
#[derive(Debug, Clone, Copy, Default, PartialEq, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Mode {
    /// The meta-tools and the pins
    #[default]
    Search,
    /// Those, and the tools that best fit a query
    TopK,
    /// Every permitted tool, and no meta-tools
    All,
}

/// What a process is for.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Purpose {
    /// Runs for long, in this mode or else the config's.
    Serve(Option<Mode>),
    /// Shows the page, and serves no client.
    Page,
    /// Does one thing and exits.
    Command,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum IndexKind {
    #[default]
    Auto,
    Hnsw,
    Exact,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct ToolSettings {
    pub description: Option<String>,
    pub examples: Vec<String>,
    pub timeout: Option<Span>,
    pub annotations: Annotations,
}

impl ToolSettings {
    /// Joins what two spellings of one name, or two globs, were given. The more careful hint wins.
    pub fn or(self, other: Self) -> Self {
        let (a, b) = (self.annotations, other.annotations);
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

    /// Fills in from `general` what this leaves open.
    pub fn over(self, general: Self) -> Self {
        let (own, other) = (self.annotations.clone(), general.annotations.clone());
        let annotations = Annotations {
            read_only_hint: own.read_only_hint.or(other.read_only_hint),
            // It would undo the tool's own `readOnlyHint`.
            destructive_hint: own
                .destructive_hint
                .or(other.destructive_hint.filter(|_| own.read_only_hint != Some(true))),
            idempotent_hint: own.idempotent_hint.or(other.idempotent_hint),
            open_world_hint: own.open_world_hint.or(other.open_world_hint),
        };
        Self { annotations, ..self.or(general) }
    }
}

/// Corrections to what a server says of a tool.
#[derive(Debug, Clone, Default, PartialEq, Deserialize, serde::Serialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Annotations {
    pub read_only_hint: Option<bool>,
    pub destructive_hint: Option<bool>,
    pub idempotent_hint: Option<bool>,
    pub open_world_hint: Option<bool>,
}

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct ServerSettings {
    pub prefix: Option<String>,
    pub description: Option<String>,
    pub validate: bool,
    pub read_only: bool,
    pub trust_annotations: bool,
    pub timeout: Span,
    pub start_timeout: Span,
    pub idle_timeout: Option<Span>,
    pub health_interval: Span,
    pub instances: Instances,
    pub max_instances: std::num::NonZeroUsize,
    pub era: Option<Era>,
    pub sandbox: Option<SandboxSettings>,
}

impl ServerSettings {
    /// Whether a running server can stay as it is when its settings change to `other`.
    pub fn runs_like(&self, other: &Self) -> bool {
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
            // Longer than hosts wait, so that the proxy is not what ends a slow call.
            timeout: Span(Duration::from_secs(10 * 60)),
            start_timeout: Span(Duration::from_secs(3 * 60)),
            idle_timeout: None,
            health_interval: Span(Duration::from_secs(30)),
            instances: Instances::Shared,
            max_instances: const { std::num::NonZeroUsize::new(16).unwrap() },
            era: None,
            sandbox: None,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Instances {
    Shared,
    PerClient,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Embedding {
    /// Unset, the model is chosen by the language of the text.
    pub model: Option<String>,
    pub url: Option<Hidden>,
    pub api_key: Option<Hidden>,
    pub query_prefix: String,
    pub document_prefix: String,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Http {
    pub tokens: IndexMap<String, Token>,
    pub allowed_hosts: Vec<String>,
    pub allowed_origins: Vec<String>,
    pub allowed_ips: Option<Vec<Network>>,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Token {
    pub token: Hidden,
    pub profile: Option<String>,
    #[serde(default)]
    pub read_only: bool,
    pub rate_limit: Option<Rate>,
}
