//! A Registry entry: one server as the Registry describes it, in the `server.json` format.

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use toolsift_index::Document;
use toolsift_protocol::wire;
use toolsift_util::text;

/// The words that are dropped from a server's short name, because nearly every name contains them.
const FILLER_WORDS: [&str; 2] = ["mcp", "server"];

/// One version of one server in the Registry.
#[derive(Serialize, Deserialize)]
pub struct RegistryEntry {
    pub name: String,
    pub version: String,
    pub title: String,
    pub description: String,
    pub status: String,
    pub packages: Vec<Package>,
    pub remotes: Vec<Endpoint>,
}

/// A server that is published as a package, such as on npm or PyPI, or as a container image.
#[derive(Serialize, Deserialize, Default)]
#[serde(default, rename_all = "camelCase")]
pub struct Package {
    pub registry_type: String,
    pub registry_base_url: Option<String>,
    pub identifier: String,
    pub version: Option<String>,
    pub file_sha256: Option<String>,
    pub transport: Endpoint,
    pub runtime_arguments: Vec<Input>,
    pub package_arguments: Vec<Input>,
    pub environment_variables: Vec<Input>,
}

/// The transport, URL and headers with which a client connects to a server.
#[derive(Serialize, Deserialize, Default)]
#[serde(default)]
pub struct Endpoint {
    #[serde(rename = "type")]
    pub kind: String,
    pub url: String,
    pub headers: Vec<Input>,
    pub variables: IndexMap<String, Input>,
}

/// A setting that a server takes: a command-line argument, an environment variable, a header, or a variable
/// inside one of those.
#[derive(Clone, Serialize, Deserialize, Default)]
#[serde(default, rename_all = "camelCase")]
pub struct Input {
    #[serde(rename = "type")]
    pub kind: String,
    pub name: String,
    pub value_hint: String,
    pub description: String,
    pub placeholder: String,
    /// The value's type: `string`, `number`, `boolean` or `filepath`. It is empty if the publisher states no
    /// type.
    pub format: String,
    pub is_required: bool,
    pub is_secret: bool,
    /// A value that the publisher has fixed. The user supplies only the `{variables}` inside the value.
    pub value: Option<String>,
    pub default: Option<String>,
    pub choices: Vec<String>,
    pub variables: IndexMap<String, Input>,
}

/// Returns true if `text` is a valid Registry name: a publisher's namespace, a slash, and the server's name.
pub fn is_registry_name(text: &str) -> bool {
    let is_plain = |part: &str| {
        part.starts_with(|c: char| c.is_ascii_alphanumeric())
            && part.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
    };
    text.len() <= 200
        && text.split_once('/').is_some_and(|(publisher, name)| is_plain(publisher) && is_plain(name))
}

/// Returns the metadata that the Registry itself, and not the publisher, attaches to an item of its API.
pub fn official(item: &Value) -> &Value {
    &item["_meta"]["io.modelcontextprotocol.registry/official"]
}

fn without_nulls(value: &Value) -> Value {
    match value {
        Value::Object(fields) => {
            let present = fields.iter().filter(|(_, field)| !field.is_null());
            present.map(|(key, field)| (key, without_nulls(field))).collect()
        }
        Value::Array(items) => items.iter().map(without_nulls).collect(),
        plain => plain.clone(),
    }
}

/// Deserializes the elements of the array `items`, and skips the malformed elements.
fn list<T: serde::de::DeserializeOwned>(items: &Value) -> Vec<T> {
    wire::items(items).filter_map(|item| serde_json::from_value(without_nulls(item)).ok()).collect()
}

impl RegistryEntry {
    /// Parses one item of the Registry's API. Returns `None` if the item lacks a valid name or a version.
    pub(crate) fn parse(item: &Value) -> Option<Self> {
        let server = &item["server"];
        let line = |value: &Value, bytes| text::excerpt(value.as_str().unwrap_or_default(), bytes);
        Some(Self {
            name: server["name"].as_str().filter(|name| is_registry_name(name))?.into(),
            version: Some(line(&server["version"], 255)).filter(|version| !version.is_empty())?,
            title: line(&server["title"], 300),
            description: line(&server["description"], 1_000),
            status: line(&official(item)["status"], 20),
            packages: list(&server["packages"]),
            remotes: list(&server["remotes"]),
        })
    }

    pub fn is_deleted(&self) -> bool {
        self.status == "deleted"
    }

    /// Returns the domain or GitHub account that the publisher had to own in order to use the entry's
    /// namespace.
    pub fn publisher(&self) -> String {
        let namespace = self.name.split('/').next().unwrap_or_default();
        match namespace.strip_prefix("io.github.") {
            Some(account) => format!("github.com/{account}"),
            None => namespace.rsplit('.').collect::<Vec<_>>().join("."),
        }
    }

    /// Returns the name to give the server in a config: `weather` for `io.github.ann/weather-mcp`, and `acme`
    /// for `com.acme/mcp`.
    pub fn short_name(&self) -> String {
        let (namespace, name) = self.name.split_once('/').unwrap_or_default();
        let is_meaningful = |word: &&str| !word.is_empty() && !FILLER_WORDS.contains(&&*word.to_lowercase());
        let words: Vec<_> = name.split(['-', '_', '.']).filter(is_meaningful).collect();
        if words.is_empty() {
            namespace.rsplit('.').next().unwrap_or(namespace).into()
        } else {
            words.join("-")
        }
    }

    /// Returns the document under which the entry is indexed for search.
    pub fn document(&self) -> Document {
        Document {
            name: self.short_name(),
            description: self.description.clone(),
            parameters: self.title.clone(),
            ..Document::default()
        }
    }
}
