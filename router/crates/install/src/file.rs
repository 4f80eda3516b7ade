//! A host's file, in JSON or TOML, edited so that every other byte and each comment stays.

use std::ops::Range;

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use toml::de::{DeTable, DeValue};
use toolsift_config::{Editable, Member, extend_pointer};
use toolsift_protocol::wire;

#[derive(Clone)]
pub struct HostFile {
    pub text: String,
    pub is_toml: bool,
}

impl HostFile {
    pub fn value(&self) -> Result<Value> {
        if self.is_toml {
            // Its own message would quote the line, which may hold a secret.
            let table = self.text.parse::<toml::Table>().map_err(|error| {
                let before = self.text.bytes().take(error.span().unwrap_or_default().start);
                anyhow::anyhow!(
                    "line {}: {}",
                    before.filter(|byte| *byte == b'\n').count() + 1,
                    error.message()
                )
            })?;
            return Ok(serde_json::to_value(table)?);
        }
        Editable(self.text.clone()).whole()
    }

    pub fn members(&self, path: &[&str]) -> Result<Vec<Member>> {
        if !self.is_toml {
            return Editable(self.text.clone()).members(path);
        }
        let whole = self.value()?;
        let table = path.iter().fold(&whole, |value, key| &value[key]);
        Ok(wire::fields(table).map(|(key, value)| Member::new(key, value.clone())).collect())
    }

    pub fn has(&self, path: &[&str], key: &str) -> Result<bool> {
        Ok(self.members(path)?.iter().any(|member| member.key == key))
    }

    fn edit_json<T>(&mut self, edit: impl FnOnce(&mut Editable) -> Result<T>) -> Result<()> {
        let mut file = Editable(self.text.clone());
        edit(&mut file).map(|_| self.text = file.0)
    }

    /// The file after `change`, which may only give strings other values. Every other byte stays.
    pub fn with_strings_changed(&self, change: impl FnOnce(&mut Value)) -> Result<Self> {
        let old = self.value()?;
        let mut new = old.clone();
        change(&mut new);
        let mut spans = Vec::new();
        if self.is_toml {
            let root = DeTable::parse(&self.text).ok().context("it is not TOML")?;
            for (key, value) in root.get_ref() {
                toml_string_spans(extend_pointer("", key.get_ref()), value, &mut spans);
            }
        } else {
            spans = Editable(self.text.clone()).string_spans()?;
        }
        spans.sort_by_key(|(_, span)| std::cmp::Reverse(span.start));
        let mut text = self.text.clone();
        for (pointer, span) in spans {
            let changed = new.pointer(&pointer).filter(|value| old.pointer(&pointer) != Some(value));
            let Some(Value::String(value)) = changed else { continue };
            // A string keeps its kind of quotes if it can. In TOML's single quotes, nothing is escaped.
            let is_literal = self.is_toml && text[span.clone()].starts_with('\'');
            let quoted = match is_literal && !value.contains(|c: char| c == '\'' || c.is_control()) {
                true => format!("'{value}'"),
                false => Value::from(value.as_str()).to_string(),
            };
            text.replace_range(span, &quoted);
        }
        Ok(Self { text, ..*self })
    }

    pub fn remove(&mut self, path: &[&str], key: &str) -> Result<()> {
        if !self.is_toml {
            return self.edit_json(|file| file.remove(path, key));
        }
        let (text, mut spans) = (self.text.clone(), Vec::new());
        let root = DeTable::parse(&text).ok().context("it is not TOML")?;
        let parent = path.iter().try_fold(root.get_ref(), |table, key| table.get(*key)?.get_ref().as_table());
        if let Some((name, value)) = parent.and_then(|table| table.get_key_value(key)) {
            statements(&text, name.span(), value, &mut spans);
        }
        spans.sort_by_key(|span| std::cmp::Reverse(span.start));
        spans.dedup_by_key(|span| span.start);
        drop(root);
        for span in spans {
            let rest = text[span.end..].trim_start_matches([' ', '\t']);
            let rest = rest.strip_prefix('\n').or(rest.strip_prefix("\r\n")).unwrap_or(rest);
            self.text.replace_range(span.start..text.len() - rest.len(), "");
        }
        // In an inline table, a line holds other servers too.
        let others = |members: Vec<Member>| {
            members
                .into_iter()
                .filter(|member| member.key != key)
                .map(|member| member.value)
                .collect::<Vec<_>>()
        };
        let is_kept =
            self.members(path).ok().map(others) == Some(others(Self { text, is_toml: true }.members(path)?));
        ensure!(is_kept && !self.has(path, key)?, "{key} is written in a form that cannot be edited");
        Ok(())
    }

    pub fn insert(&mut self, path: &[&str], member: &Member) -> Result<()> {
        if !self.is_toml {
            return self.edit_json(|file| file.insert(path, member));
        }
        let header: Vec<_> = path.iter().copied().chain([member.key.as_str()]).map(toml_key).collect();
        let table = format!("\n[{}]\n{}\n", header.join("."), toml_pairs(&member.value).join("\n"));
        self.text += &table.replace('\n', if self.text.contains("\r\n") { "\r\n" } else { "\n" });
        self.value().map(drop).context("its servers are written in a form that cannot be edited")
    }
}

/// Collects each string's JSON pointer, and where it stands in the text.
fn toml_string_spans(
    pointer: String,
    value: &toml::Spanned<DeValue>,
    spans: &mut Vec<(String, Range<usize>)>,
) {
    match value.get_ref() {
        DeValue::String(_) => spans.push((pointer, value.span())),
        DeValue::Table(table) => {
            for (key, value) in table {
                toml_string_spans(extend_pointer(&pointer, key.get_ref()), value, spans);
            }
        }
        DeValue::Array(items) => {
            for (index, item) in items.iter().enumerate() {
                toml_string_spans(format!("{pointer}/{index}"), item, spans);
            }
        }
        _ => {}
    }
}

/// Where the headers and assignments of one key's value are, each from the start of its line.
fn statements(text: &str, key: Range<usize>, value: &toml::Spanned<DeValue>, spans: &mut Vec<Range<usize>>) {
    let line = |at: usize| {
        text[..at].rfind('\n').map_or(text.len() - text.trim_start_matches('\u{feff}').len(), |end| end + 1)
    };
    let (span, written) = (value.span(), &text[value.span()]);
    match value.get_ref() {
        DeValue::Table(table) if !written.starts_with('{') => {
            spans.extend(written.starts_with('[').then(|| line(span.start)..span.end));
            table.iter().for_each(|(key, value)| statements(text, key.span(), value, spans));
        }
        DeValue::Array(tables) if text[line(key.start)..].trim_start().starts_with("[[") => {
            tables.iter().for_each(|table| statements(text, key.clone(), table, spans));
        }
        _ => spans.push(line(key.start)..span.end),
    }
}

fn toml_key(key: &str) -> String {
    let is_bare = !key.is_empty() && key.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c));
    if is_bare { key.to_owned() } else { Value::from(key).to_string() }
}

fn toml_pairs(object: &Value) -> Vec<String> {
    let fields = wire::fields(object).filter(|(_, value)| !value.is_null());
    fields.map(|(key, value)| format!("{} = {}", toml_key(key), toml_value(value))).collect()
}

fn toml_value(value: &Value) -> String {
    match value {
        Value::Object(_) => format!("{{ {} }}", toml_pairs(value).join(", ")),
        Value::Array(items) => format!("[{}]", items.iter().map(toml_value).collect::<Vec<_>>().join(", ")),
        plain => plain.to_string(),
    }
}
