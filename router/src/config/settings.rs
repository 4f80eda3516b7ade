//! The `toolsift` object. Every key is checked: a rule that is accepted and ignored is a hole.

use std::time::Duration;

use indexmap::IndexMap;
use serde::Deserialize;
use serde_json::Value;

use crate::{policy::Patterns, wire::Era};

#[derive(Debug, Clone, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Settings {
    pub mode: Mode,
    pub pin: Patterns,
    pub allow: Option<Patterns>,
    pub deny: Patterns,
    pub tools: IndexMap<String, ToolSettings>,
    pub servers: IndexMap<String, ServerSettings>,
    pub index: IndexKind,
    pub embedding: Embedding,
    pub learn: bool,
    pub http: Http,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            mode: Mode::default(),
            pin: Patterns::default(),
            allow: None,
            deny: Patterns::default(),
            tools: IndexMap::new(),
            servers: IndexMap::new(),
            index: IndexKind::default(),
            embedding: Embedding::default(),
            learn: true,
            http: Http::default(),
        }
    }
}

impl Settings {
    pub fn server(&self, name: &str) -> ServerSettings {
        self.servers.get(name).cloned().unwrap_or_default()
    }
}

/// What `tools/list` holds.
#[derive(Debug, Clone, Copy, Default, PartialEq, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Mode {
    /// The meta-tools and the pins
    #[default]
    Search,
    /// Every permitted tool, and no meta-tools
    All,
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
}

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct ServerSettings {
    pub prefix: Option<String>,
    pub description: Option<String>,
    pub validate: bool,
    pub timeout: Span,
    pub start_timeout: Span,
    pub idle_timeout: Option<Span>,
    pub health_interval: Span,
    pub instances: Instances,
    pub max_instances: std::num::NonZeroUsize,
    pub era: Option<Era>,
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
            // Longer than hosts wait, so that the proxy is not what ends a slow call.
            timeout: Span(Duration::from_secs(10 * 60)),
            start_timeout: Span(Duration::from_secs(3 * 60)),
            idle_timeout: None,
            health_interval: Span(Duration::from_secs(30)),
            instances: Instances::Shared,
            max_instances: const { std::num::NonZeroUsize::new(16).unwrap() },
            era: None,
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
    pub url: Option<Expanded>,
    pub api_key: Option<Expanded>,
    pub query_prefix: String,
    pub document_prefix: String,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Http {
    pub tokens: IndexMap<String, Token>,
    pub allowed_hosts: Vec<String>,
    pub allowed_origins: Vec<String>,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Token {
    pub token: Expanded,
}

/// A value that may come from a variable, and is never shown.
#[derive(Clone, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub struct Expanded(pub String);

impl TryFrom<String> for Expanded {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        match super::expand::from_environment(&text)?.trim() {
            "" => Err("this is empty".into()),
            value => Ok(Self(value.to_owned())),
        }
    }
}

impl std::fmt::Debug for Expanded {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("***")
    }
}

/// A length of time with its unit. Hosts disagree on what a bare number means.
#[derive(Debug, Clone, Copy, PartialEq, Deserialize)]
#[serde(try_from = "Value")]
pub struct Span(pub Duration);

impl TryFrom<Value> for Span {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Self, Self::Error> {
        const CENTURY: Duration = Duration::from_secs(100 * 365 * 24 * 60 * 60);
        let span = value.as_str().and_then(|text| humantime::parse_duration(text).ok());
        let span = span.filter(|span| !span.is_zero() && *span <= CENTURY);
        span.map(Self).ok_or("expected a time with its unit, such as \"90s\" or \"5m\"")
    }
}

impl std::fmt::Display for Span {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        humantime::format_duration(self.0).fmt(f)
    }
}
