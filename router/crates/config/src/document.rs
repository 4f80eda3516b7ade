//! A parsed config file, in JSON with comments or in Codex's TOML, and errors that name a line in the file.

use std::{
    collections::{BTreeSet, HashSet},
    path::{Path, PathBuf},
};

use anyhow::{anyhow, bail};
use jsonc_parser::{ParseOptions, ast, common::Ranged};
use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_path_to_error::Segment;

/// A config file's value, with the path and the text that error messages need.
pub struct ConfigDocument {
    path: PathBuf,
    text: String,
    pub value: Value,
}

/// A mistake in a config, with the path of keys that leads to the mistake.
#[derive(Debug)]
pub struct ConfigError {
    keys: Vec<String>,
    pub message: String,
}

impl ConfigError {
    pub fn at(keys: &[&str], message: impl Into<String>) -> Self {
        Self { keys: Vec::new(), message: message.into() }.inside(keys)
    }

    /// Prepends the keys of the enclosing objects to the error's path.
    pub fn inside(mut self, keys: &[&str]) -> Self {
        self.keys.splice(..0, keys.iter().map(|key| (*key).to_owned()));
        self
    }
}

/// Returns the JSON syntax that configs may use. Comments and trailing commas are allowed, as in editors.
/// Missing commas and unquoted keys are refused, because accepting them would hide typos.
pub fn syntax() -> ParseOptions {
    ParseOptions {
        allow_missing_commas: false,
        allow_loose_object_property_names: false,
        ..Default::default()
    }
}

/// Returns true if a path has the extension `.toml`, in any case.
pub fn is_toml(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("toml"))
}

/// A TOML syntax error. Unlike the parser's own error, it does not quote the line, which may hold a secret.
#[derive(Debug, thiserror::Error)]
#[error("line {line}: {message}")]
pub struct TomlError {
    line: usize,
    message: String,
}

/// Parses TOML into a JSON value. Keys are sorted, so a TOML config's servers are in the order of their
/// names.
pub fn parse_toml(text: &str) -> Result<Value, TomlError> {
    let mut value: Value = toml_edit::de::from_str(text).map_err(|error| TomlError {
        line: line_number(text, error.span().unwrap_or_default().start),
        message: error.message().to_owned(),
    })?;
    value.sort_all_objects();
    Ok(value)
}

/// Parses the text of a JSON config, whose top level must be an object. `path` is for error messages.
fn parse_json<'a>(path: &Path, text: &'a str) -> anyhow::Result<ast::Value<'a>> {
    let path = path.display();
    let error = match jsonc_parser::parse_to_ast(text, &Default::default(), &syntax()).map(|json| json.value)
    {
        Ok(Some(tree @ ast::Value::Object(_))) => return Ok(tree),
        Ok(_) => bail!("{path}:1: expected an object such as {{\"mcpServers\": {{}}}}"),
        Err(error) => error,
    };
    let rest = text.get(error.range().start..).unwrap_or_default();
    let hint = match rest.chars().next() {
        Some(c @ ('“' | '”' | '，' | '：' | '｛' | '｝')) => {
            format!("; type {c} in its plain ASCII form")
        }
        Some('\\') => "; in a Windows path, write each \\ as \\\\".to_owned(),
        _ => String::new(),
    };
    bail!("{path}:{}:{}: {}{hint}", error.line_display(), error.column_display(), error.kind())
}

/// Returns the number, from 1, of the line that holds a byte offset.
pub fn line_number(text: &str, offset: usize) -> usize {
    text.bytes().take(offset).filter(|byte| *byte == b'\n').count() + 1
}

impl ConfigDocument {
    pub fn new(path: &Path, text: String) -> anyhow::Result<Self> {
        let value = if is_toml(path) {
            parse_toml(&text)
                .map_err(|error| anyhow!("{}:{}: {}", path.display(), error.line, error.message))?
        } else {
            let tree = parse_json(path, &text)?;
            if let Some((offset, key)) = repeated_key(&tree) {
                let line = line_number(&text, offset);
                bail!("{}:{line}: {key}: this key is given twice; remove or rename one", path.display());
            }
            tree.into()
        };
        Ok(Self { path: path.to_owned(), text, value })
    }

    /// Returns the file's top-level keys.
    pub fn keys(&self) -> impl Iterator<Item = &str> {
        toolsift_protocol::wire::fields(&self.value).map(|(key, _)| key.as_str())
    }

    /// Returns the environment variables that the file refers to anywhere, sorted and without repeats.
    pub fn variables(&self) -> Vec<String> {
        let names: BTreeSet<_> = self.text.lines().flat_map(super::variables_in).collect();
        names.into_iter().collect()
    }

    /// Turns a mistake into an error of the form `FILE:LINE: KEYS: MESSAGE`.
    pub fn explain(&self, error: &ConfigError) -> anyhow::Error {
        let offset = if is_toml(&self.path) {
            offset_in_toml(&self.text, &error.keys)
        } else {
            parse_json(&self.path, &self.text).ok().map(|tree| offset_in_json(&tree, &error.keys))
        };
        let line = line_number(&self.text, offset.unwrap_or(0));
        let keys = if error.keys.is_empty() { String::new() } else { format!(" {}:", error.keys.join(".")) };
        anyhow!("{}:{line}:{keys} {}", self.path.display(), error.message)
    }
}

/// Deserializes a part of a config. An error has the path to the bad value, and a message for users.
pub fn deserialize<T: DeserializeOwned>(value: &Value) -> Result<T, ConfigError> {
    let key = |segment: &Segment| match segment {
        Segment::Map { key } => Some(key.clone()),
        Segment::Seq { index } => Some(index.to_string()),
        _ => None,
    };
    serde_path_to_error::deserialize(value).map_err(|error| ConfigError {
        keys: error.path().iter().filter_map(key).collect(),
        message: reword(&error.inner().to_string()),
    })
}

/// Rewrites serde's error message in JSON's terms. A value of the wrong type is not quoted, because the
/// value may be a secret.
fn reword(message: &str) -> String {
    let mut quoted = message.split('`').skip(1).step_by(2);
    for (start, what) in [("unknown field", "key"), ("unknown variant", "value")] {
        if message.starts_with(start) {
            let given = quoted.next().unwrap_or_default();
            let known: Vec<_> = quoted.collect();
            let similarity = |name: &&&str| (strsim::jaro_winkler(&given.to_lowercase(), name) * 1e6) as u32;
            let hint = |nearest| format!("; did you mean \"{nearest}\"? Known: {}", known.join(", "));
            let hint = known.iter().max_by_key(similarity).map(hint).unwrap_or_default();
            return format!("unknown {what} \"{given}\"{hint}");
        }
    }
    let types = message.strip_prefix("invalid type: ").and_then(|rest| rest.rsplit_once(", expected "));
    let Some((found, expected)) = types else { return message.to_owned() };
    let in_json =
        |kind: &str| kind.replace("sequence", "list").replace("a map", "an object").replace("map", "object");
    let expected = in_json(if expected.starts_with("struct") { "a map" } else { expected });
    let found = in_json(found.split([' ', '`']).next().unwrap_or_default());
    format!("expected {expected}, found {found}")
}

/// Returns the byte offset of the deepest value on a path of keys that exists in a TOML text.
fn offset_in_toml(text: &str, keys: &[String]) -> Option<usize> {
    let document = toml_edit::Document::parse(text).ok()?;
    let mut item = document.as_item();
    for key in keys {
        let Some(child) = item.get(key) else { break };
        item = child;
    }
    Some(item.span()?.start)
}

/// Returns the byte offset of the deepest member or item on a path of keys that exists in a JSON tree.
fn offset_in_json(mut node: &ast::Value, keys: &[String]) -> usize {
    let mut offset = node.start();
    for key in keys {
        let child = match node {
            ast::Value::Object(object) => object.get(key).map(|property| (&property.value, property.start())),
            ast::Value::Array(array) => {
                key.parse().ok().and_then(|i: usize| array.elements.get(i)).map(|item| (item, item.start()))
            }
            _ => None,
        };
        let Some(child) = child else { break };
        (node, offset) = child;
    }
    offset
}

/// Returns the byte offset and the dotted path of the first key that an object repeats. Keys that start
/// with `//` may repeat, because people use such keys as comments.
fn repeated_key(node: &ast::Value) -> Option<(usize, String)> {
    let ast::Value::Object(object) = node else { return None };
    let mut seen = HashSet::new();
    object.properties.iter().find_map(|property| {
        let key = property.name.as_str();
        if !seen.insert(key) && !key.starts_with("//") {
            return Some((property.start(), key.to_owned()));
        }
        repeated_key(&property.value).map(|(offset, inner)| (offset, format!("{key}.{inner}")))
    })
}
