//! A JSON file with comments, or Codex's TOML, able to say on which line a key stands.

use std::{
    collections::HashSet,
    path::{Path, PathBuf},
};

use anyhow::{anyhow, bail};
use jsonc_parser::{ParseOptions, ast, common::Ranged};
use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_path_to_error::Segment;

pub struct Document {
    path: PathBuf,
    text: String,
    value: Value,
}

/// What is wrong, and the keys that lead to it.
#[derive(Debug)]
pub struct Problem {
    keys: Vec<String>,
    pub message: String,
}

impl Problem {
    pub fn at<'a>(keys: impl IntoIterator<Item = &'a str>, message: impl Into<String>) -> Self {
        Self { keys: keys.into_iter().map(str::to_owned).collect(), message: message.into() }
    }

    pub fn inside<'a>(mut self, keys: impl IntoIterator<Item = &'a str>) -> Self {
        self.keys.splice(..0, keys.into_iter().map(str::to_owned));
        self
    }
}

/// Comments and trailing commas, as editors allow. Anything looser would hide a typo.
pub fn syntax() -> ParseOptions {
    ParseOptions {
        allow_missing_commas: false,
        allow_loose_object_property_names: false,
        ..Default::default()
    }
}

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

/// Parses TOML into a JSON value. Keys are sorted, so a TOML config's servers are in the order of their names.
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

impl Document {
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

    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.value.as_object().into_iter().flat_map(|object| object.keys().map(String::as_str))
    }

    /// The variables that it names anywhere.
    pub fn variables(&self) -> Vec<String> {
        let mut names: Vec<_> = self.text.lines().flat_map(super::variables_in).collect();
        names.sort_unstable();
        names.dedup();
        names
    }

    pub fn value(&self) -> &Value {
        &self.value
    }

    pub fn get(&self, key: &str) -> &serde_json::Value {
        &self.value[key]
    }

    /// Rewrites the string that `keys` lead to, if there is one.
    pub fn rewrite<E: ToString>(
        &mut self,
        keys: &[&str],
        change: impl FnOnce(&str) -> Result<String, E>,
    ) -> Result<(), Problem> {
        if let Some(Value::String(text)) =
            keys.iter().try_fold(&mut self.value, |value, key| value.get_mut(key))
        {
            *text = change(text).map_err(|error| Problem::at(keys.iter().copied(), error.to_string()))?;
        }
        Ok(())
    }

    pub fn parse<T: DeserializeOwned>(&self) -> Result<T, Problem> {
        parse(&self.value)
    }

    /// Turns a mistake into an error of the form `FILE:LINE: KEYS: MESSAGE`.
    pub fn explain(&self, error: &Problem) -> anyhow::Error {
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

pub fn parse<T: DeserializeOwned>(value: &Value) -> Result<T, Problem> {
    let key = |segment: &Segment| match segment {
        Segment::Map { key } => Some(key.clone()),
        Segment::Seq { index } => Some(index.to_string()),
        _ => None,
    };
    serde_path_to_error::deserialize(value).map_err(|error| Problem {
        keys: error.path().iter().filter_map(key).collect(),
        message: reword(&error.inner().to_string()),
    })
}

/// serde's message in a user's words, less any string that it quotes: that may be a token.
fn reword(message: &str) -> String {
    let mut quoted = message.split('`').skip(1).step_by(2);
    for (start, what) in [("unknown field", "key"), ("unknown variant", "value")] {
        if message.starts_with(start) {
            let given = quoted.next().unwrap_or_default();
            let known: Vec<_> = quoted.collect();
            let likeness = |name: &&&str| (strsim::jaro_winkler(&given.to_lowercase(), name) * 1e6) as u32;
            let hint = |nearest| format!("; did you mean \"{nearest}\"? Known: {}", known.join(", "));
            let hint = known.iter().max_by_key(likeness).map(hint).unwrap_or_default();
            return format!("unknown {what} \"{given}\"{hint}");
        }
    }
    match message.strip_prefix("invalid type: ").and_then(|rest| rest.rsplit_once(", expected ")) {
        Some((found, expected)) => {
            let plain = |kind: &str| {
                kind.replace("a sequence", "a list")
                    .replace("sequence", "list")
                    .replace("a map", "an object")
                    .replace("map", "object")
            };
            let expected =
                if expected.starts_with("struct") { "an object".to_owned() } else { plain(expected) };
            let found = plain(found.split([' ', '`']).next().unwrap_or_default());
            format!("expected {expected}, found {found}")
        }
        None => message.to_owned(),
    }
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
