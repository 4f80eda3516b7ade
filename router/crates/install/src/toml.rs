//! Edits to a TOML text that keep its comments and every other byte.
//!
//! `toml_edit` parses the text, locates each value and formats new tables, but the edits are made by byte
//! ranges. Printing an edited `toml_edit::DocumentMut` would change more than was asked: it drops a byte
//! order mark, turns CRLF into LF, reorders dotted keys, and deletes the comments above and inside a removed
//! table.

use std::ops::Range;

use anyhow::{Result, anyhow};
use serde_json::Value;
use toml_edit::{Document, InlineTable, Item, Key, TomlError};
use toolsift_config::parse_toml;
use toolsift_protocol::wire;

/// A byte range of the text, and the text that replaces the range.
type Replacement = (Range<usize>, String);

/// Applies replacements whose ranges all refer to the unedited text. Of ranges that start at one
/// offset, as deletions on one line do, only the first is applied.
fn apply(text: &mut String, mut replacements: Vec<Replacement>) {
    replacements.sort_by_key(|(range, _)| std::cmp::Reverse(range.start));
    replacements.dedup_by_key(|(range, _)| range.start);
    for (range, new) in replacements {
        text.replace_range(range, &new);
    }
}

/// Applies `change` to the text's value, and rewrites the strings that changed. `change` may only give
/// existing strings other values.
pub fn change_strings(text: &mut String, change: impl FnOnce(&mut Value)) -> Result<()> {
    let old = parse_toml(text)?;
    let mut new = old.clone();
    change(&mut new);
    let replacements = changed_strings(text, Document::parse(&**text)?.as_item(), &old, &new);
    apply(text, replacements);
    Ok(())
}

/// Returns a replacement for each string under `item` whose value differs between `old` and `new`.
fn changed_strings(text: &str, item: &Item, old: &Value, new: &Value) -> Vec<Replacement> {
    if let Some(table) = item.as_table_like() {
        return table
            .iter()
            .flat_map(|(key, item)| changed_strings(text, item, &old[key], &new[key]))
            .collect();
    }
    let (Value::String(value), Some(range)) = (new, item.span()) else {
        let items = array_items(item).enumerate();
        return items
            .flat_map(|(index, item)| changed_strings(text, item, &old[index], &new[index]))
            .collect();
    };
    // A string keeps its single quotes if it can. TOML has no escapes in single quotes.
    let stays_literal =
        text[range.start..].starts_with('\'') && !value.contains(|c: char| c == '\'' || c.is_control());
    let quoted = if stays_literal { format!("'{value}'") } else { new.to_string() };
    if old == new { Vec::new() } else { vec![(range, quoted)] }
}

/// Returns the items of an array, or the tables of an array of tables. Any other value has no items.
fn array_items(array: &Item) -> impl Iterator<Item = &Item> {
    (0..).map_while(|index: usize| array.get(index))
}

/// Removes the headers and assignments that define the value at `path`. Comments outside the values stay.
pub fn remove(text: &mut String, path: &[&str]) -> Result<()> {
    let document = Document::parse(text.clone())?;
    if let Some(item) = path.iter().try_fold(document.as_item(), |item, key| item.get(key)) {
        apply(text, deletions(document.raw(), item));
    }
    Ok(())
}

/// Returns a deletion for each header and assignment of `item`, with its line break unless a comment follows.
fn deletions(text: &str, item: &Item) -> Vec<Replacement> {
    let Range { start, end } = item.span().unwrap_or_default();
    let first_line_start = text.len() - text.trim_start_matches('\u{feff}').len();
    let line_start = text[..start].rfind('\n').map_or(first_line_start, |newline| newline + 1);
    let rest = text[end..].trim_start_matches([' ', '\t']);
    let rest = rest.strip_prefix('\n').or(rest.strip_prefix("\r\n")).unwrap_or(rest);
    let mut found = vec![(line_start..text.len() - rest.len(), String::new())];

    if item.is_array_of_tables() {
        return array_items(item).flat_map(|table| deletions(text, table)).collect();
    }
    if let Some(table) = item.as_table_like().filter(|_| !text[start..].starts_with('{')) {
        // A table that exists only through dotted keys or subtables has no header to delete.
        if !text[start..].starts_with('[') {
            found.clear();
        }
        found.extend(table.iter().flat_map(|(_, item)| deletions(text, item)));
    }
    found
}

/// Appends a `[path]` table that holds the fields of `object`. Fails if the text is then no longer valid
/// TOML.
pub fn append_table(text: &mut String, path: &[&str], object: &Value) -> Result<()> {
    let header: Vec<_> = path.iter().map(|key| Key::new(*key).to_string()).collect();
    let table = format!("\n[{}]\n{}", header.join("."), to_table(object)?.into_table());
    let newline = if text.contains("\r\n") { "\r\n" } else { "\n" };
    text.push_str(&table.replace('\n', newline));
    parse_toml(text)?;
    Ok(())
}

/// Converts a JSON object to a TOML table. Null fields are left out, because TOML has no null.
fn to_table(object: &Value) -> Result<InlineTable> {
    let fields = wire::fields(object).filter(|(_, value)| !value.is_null());
    fields.map(|(key, value)| Ok((key, to_value(value)?))).collect()
}

fn to_value(value: &Value) -> Result<toml_edit::Value> {
    match value {
        Value::Object(_) => Ok(to_table(value)?.into()),
        Value::Array(items) => items.iter().map(to_value).collect(),
        // Parsing the JSON text keeps a number's digits, and keeps a string with line breaks on one line.
        // Only the error's message is kept, because the full error quotes the value, which may be a secret.
        scalar => scalar.to_string().parse().map_err(|error: TomlError| anyhow!("{}", error.message())),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn replacing_a_table_keeps_comments_line_endings_and_digits() {
        let mut text = "\u{feff}b.x = 1\r\n# about a\r\n[s.a] # header\r\nk = 1\r\n".to_owned();
        super::remove(&mut text, &["s", "a"]).unwrap();
        let server = serde_json::from_str(r#"{"n": 1.50, "env": {"A B": "x\ny"}}"#).unwrap();
        super::append_table(&mut text, &["s", "c d"], &server).unwrap();
        let table = "[s.\"c d\"]\r\nn = 1.50\r\nenv = { \"A B\" = \"x\\ny\" }\r\n";
        assert_eq!(text, format!("\u{feff}b.x = 1\r\n# about a\r\n# header\r\n\r\n{table}"));
    }

    #[test]
    fn a_string_that_toml_refuses_is_not_quoted_in_the_error() {
        let error = super::to_value(&"hunter2\u{7f}".into()).unwrap_err();
        assert!(!format!("{error:#}").contains("hunter2"), "{error:#}");
    }
}
