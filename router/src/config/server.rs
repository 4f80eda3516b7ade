//! One entry of `mcpServers`.

use std::{collections::BTreeMap, ffi::OsString, path::Path};

use axum::http::{HeaderName, HeaderValue};
use reqwest::Url;
use serde::Deserialize;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::{Problem, Secrets, expand};

/// An entry as written. Hosts add keys of their own, so unknown ones pass.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Entry {
    #[serde(rename = "type", alias = "transportType")]
    kind: Option<String>,
    command: Option<String>,
    args: Option<Vec<Scalar>>,
    env: Option<BTreeMap<String, Option<Scalar>>>,
    cwd: Option<String>,
    #[serde(alias = "serverUrl", alias = "httpUrl", alias = "baseUrl")]
    url: Option<String>,
    headers: Option<BTreeMap<String, Scalar>>,
    #[serde(default)]
    disabled: bool,
    enabled: Option<bool>,
    #[serde(alias = "enabled_tools")]
    include_tools: Option<Vec<String>>,
    #[serde(default, alias = "disabled_tools", alias = "disabledTools")]
    exclude_tools: Vec<String>,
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
    pub transport: Result<Transport, String>,
    pub secrets: Secrets,
    /// The host's own filters, by the server's names for its tools.
    include_tools: Option<Vec<String>>,
    exclude_tools: Vec<String>,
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
    pub ancestors: OsString,
}

#[derive(Clone, PartialEq)]
pub struct Remote {
    pub url: Url,
    pub headers: Vec<(HeaderName, HeaderValue)>,
    pub kind: RemoteKind,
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
    /// Names the stored catalog. It tells nothing of the secrets that go into it.
    pub fn key(&self) -> String {
        let identity = match &self.transport {
            Ok(Transport::Stdio(child)) => json!([child.command, child.args, child.cwd, child.env]),
            Ok(Transport::Remote(remote)) => {
                let headers: Vec<_> =
                    remote.headers.iter().map(|(name, value)| (name.as_str(), value.as_bytes())).collect();
                json!([remote.url.as_str(), headers])
            }
            Err(reason) => json!(reason),
        };
        hex::encode(Sha256::digest(identity.to_string()))
    }

    pub fn offers(&self, tool: &str) -> bool {
        let names = |list: &Vec<String>| list.iter().any(|name| name == tool);
        self.include_tools.as_ref().is_none_or(names) && !names(&self.exclude_tools)
    }
}

/// Fills in variables, noting their values as secrets and the first that is missing.
#[derive(Default)]
struct Expander {
    secrets: Secrets,
    missing: Option<String>,
}

impl Expander {
    fn fill(&mut self, name: &str, text: &str) -> String {
        let filled = expand::expand(text, |variable| {
            std::env::var(variable).ok().inspect(|value| self.secrets.add_named(variable, value))
        });
        let filled = filled.unwrap_or_else(|reason| {
            self.missing.get_or_insert(reason);
            String::new()
        });
        self.secrets.add_named(name, &filled);
        filled
    }
}

impl Entry {
    pub fn is_disabled(&self) -> bool {
        self.disabled || self.enabled == Some(false)
    }

    pub fn check(self, name: &str, config: &Path) -> Result<ServerConfig, Problem> {
        let kind = self.kind.as_deref().map(|kind| kind.to_lowercase().replace(['-', '_'], ""));
        let mut expander = Expander::default();
        let present = |value: &Option<String>| value.clone().filter(|value| !value.trim().is_empty());
        let transport = match (kind.as_deref(), present(&self.command), present(&self.url)) {
            (None, Some(_), Some(_)) => {
                return Err(Problem::at(["url"], "give \"command\" or \"url\", not both"));
            }
            (None | Some("stdio" | "local"), Some(command), _) => {
                Ok(self.stdio(&command, config, &mut expander))
            }
            (None, None, Some(url)) => self.remote(&url, RemoteKind::Either, &mut expander),
            (Some("http" | "streamablehttp" | "remote"), _, Some(url)) => {
                self.remote(&url, RemoteKind::Streamable, &mut expander)
            }
            (Some("sse"), _, Some(url)) => self.remote(&url, RemoteKind::Sse, &mut expander),
            (_, None, None) => return Err(Problem::at([], "a server needs a \"command\" or a \"url\"")),
            _ => {
                return Err(Problem::at(
                    ["type"],
                    "expected \"stdio\" with a command, or \"http\" or \"sse\" with a url",
                ));
            }
        };
        Ok(ServerConfig {
            name: name.to_owned(),
            transport: match expander.missing {
                Some(reason) => Err(reason),
                None => Ok(transport?),
            },
            secrets: expander.secrets,
            include_tools: self.include_tools,
            exclude_tools: self.exclude_tools,
        })
    }

    fn stdio(&self, command: &str, config: &Path, expander: &mut Expander) -> Transport {
        let mut args: Vec<String> = Vec::new();
        for Scalar(arg) in self.args.iter().flatten() {
            let flag = args.last().filter(|previous| {
                previous.starts_with('-') && !previous.contains('=') && !arg.starts_with('-')
            });
            args.push(expander.fill(flag.map_or("", String::as_str), arg));
        }
        let env = self
            .env
            .iter()
            .flatten()
            .filter_map(|(name, value)| Some((name.clone(), expander.fill(name, &value.as_ref()?.0))))
            .collect();
        // These are shown in errors, so they are not searched for secrets.
        let mut path = |text: &str| {
            expand::tilde(
                expand::from_environment(text)
                    .unwrap_or_else(|reason| expander.missing.get_or_insert(reason).clone()),
            )
        };
        Transport::Stdio(Stdio {
            command: path(command),
            cwd: self.cwd.as_deref().filter(|cwd| !cwd.is_empty()).map(path),
            args,
            env,
            ancestors: super::recursion::ancestors_with(config),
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
        for (name, Scalar(value)) in self.headers.iter().flatten() {
            let value = expander.fill(name, value);
            let (Ok(header), Ok(mut value)) = (name.parse(), HeaderValue::from_str(value.trim())) else {
                return Err(Problem::at(["headers", name], "this is not a valid HTTP header"));
            };
            value.set_sensitive(true);
            headers.push((header, value));
        }
        Ok(Transport::Remote(Remote { url, headers, kind }))
    }
}
