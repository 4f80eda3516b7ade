//! One server, as a Registry describes it.

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use toolsift_index::Document;
use toolsift_protocol::wire;
use toolsift_util::text;

/// Nearly every name has some of these.
const EMPTY_WORDS: [&str; 2] = ["mcp", "server"];

#[derive(Serialize, Deserialize)]
pub struct Entry {
    pub name: String,
    pub version: String,
    pub title: String,
    pub description: String,
    pub status: String,
    pub packages: Vec<Package>,
    pub remotes: Vec<Remote>,
}

#[derive(Serialize, Deserialize, Default)]
#[serde(default, rename_all = "camelCase")]
pub struct Package {
    pub registry_type: String,
    pub registry_base_url: Option<String>,
    pub identifier: String,
    pub version: Option<String>,
    pub file_sha256: Option<String>,
    pub transport: Remote,
    pub runtime_arguments: Vec<Input>,
    pub package_arguments: Vec<Input>,
    pub environment_variables: Vec<Input>,
}

#[derive(Serialize, Deserialize, Default)]
#[serde(default)]
pub struct Remote {
    #[serde(rename = "type")]
    pub kind: String,
    pub url: String,
    pub headers: Vec<Input>,
    pub variables: IndexMap<String, Input>,
}

/// An argument, a variable or a header.
#[derive(Clone, Serialize, Deserialize, Default)]
#[serde(default, rename_all = "camelCase")]
pub struct Input {
    #[serde(rename = "type")]
    pub kind: String,
    pub name: String,
    pub value_hint: String,
    pub description: String,
    pub placeholder: String,
    /// `string`, `number`, `boolean` or `filepath`, if the publisher says.
    pub format: String,
    pub is_required: bool,
    pub is_secret: bool,
    /// Fixed, but for its `{variables}`.
    pub value: Option<String>,
    pub default: Option<String>,
    pub choices: Vec<String>,
    pub variables: IndexMap<String, Input>,
}

/// A publisher's namespace, a slash, and a name.
pub fn is_name(text: &str) -> bool {
    let is_plain = |part: &str| {
        part.starts_with(|c: char| c.is_ascii_alphanumeric())
            && part.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
    };
    text.len() <= 200
        && text.split_once('/').is_some_and(|(publisher, name)| is_plain(publisher) && is_plain(name))
}

/// What the Registry itself says of an item.
pub fn official(item: &Value) -> &Value {
    &item["_meta"]["io.modelcontextprotocol.registry/official"]
}

fn without_nulls(value: &Value) -> Value {
    match value {
        Value::Object(fields) => fields
            .iter()
            .filter(|(_, field)| !field.is_null())
            .map(|(key, field)| (key, without_nulls(field)))
            .collect(),
        Value::Array(items) => items.iter().map(without_nulls).collect(),
        plain => plain.clone(),
    }
}

/// Those that are well formed.
fn list<T: serde::de::DeserializeOwned>(items: &Value) -> Vec<T> {
    wire::items(items).filter_map(|item| serde_json::from_value(without_nulls(item)).ok()).collect()
}

impl Entry {
    /// None unless it has a name and a version.
    pub fn read(item: &Value) -> Option<Self> {
        let server = &item["server"];
        let line = |value: &Value, bytes| text::excerpt(value.as_str().unwrap_or_default(), bytes);
        Some(Self {
            name: server["name"].as_str().filter(|name| is_name(name))?.into(),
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

    /// The domain, or the GitHub account, that its namespace was proved with.
    pub fn publisher(&self) -> String {
        let namespace = self.name.split('/').next().unwrap_or_default();
        match namespace.strip_prefix("io.github.") {
            Some(account) => format!("github.com/{account}"),
            None => namespace.rsplit('.').collect::<Vec<_>>().join("."),
        }
    }

    /// What to call it in a config: `weather` for `io.github.ann/weather-mcp`, and `acme` for `com.acme/mcp`.
    pub fn short_name(&self) -> String {
        let (namespace, name) = self.name.split_once('/').unwrap_or_default();
        let words = name
            .split(['-', '_', '.'])
            .filter(|word| !word.is_empty() && !EMPTY_WORDS.contains(&&*word.to_lowercase()));
        let name = Some(words.collect::<Vec<_>>().join("-")).filter(|name| !name.is_empty());
        name.unwrap_or_else(|| namespace.rsplit('.').next().unwrap_or(namespace).into())
    }

    pub fn document(&self) -> Document {
        Document {
            name: self.short_name(),
            description: self.description.clone(),
            parameters: self.title.clone(),
            ..Document::default()
        }
    }
}
