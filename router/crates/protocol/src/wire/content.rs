//! Reads the content blocks and the structured content of a tool's result, and finds where the two repeat
//! each other.

use std::{borrow::Cow, collections::HashSet};

use serde_json::{Value, json};

use super::{Json, Payload};

/// Returns the text of a content block, if the block is text or an embedded text resource.
fn text_of_block(block: &Value) -> Option<&str> {
    block["text"].as_str().or(block["resource"]["text"].as_str())
}

/// Returns the base64 data of a content block, if the block is an image, audio or an embedded binary file.
fn data_of_block(block: &Value) -> Option<&str> {
    block["data"].as_str().or(block["resource"]["blob"].as_str()).filter(|data| !data.is_empty())
}

impl Payload {
    /// Returns a tool result's content blocks. If `content` cannot be parsed as a list, its JSON text is
    /// returned as a single text block.
    pub fn blocks(&self) -> Vec<Value> {
        let Some(content) = self.json("content").filter(|content| !content.is_null()) else {
            return Vec::new();
        };
        super::parse_json(content.text())
            .unwrap_or_else(|_| vec![json!({"type": "text", "text": content.text()})])
    }

    /// Returns the texts of all of a tool result's content blocks, joined by line breaks.
    pub fn joined_text(&self) -> String {
        self.blocks().iter().filter_map(text_of_block).collect::<Vec<_>>().join("\n")
    }

    /// Returns a tool result's `structuredContent`, unless that is absent or null.
    pub fn structured(&self) -> Option<&Json> {
        self.json("structuredContent").filter(|json| !json.is_null())
    }

    /// Returns a result's structured content as text for a model, or `None` if the structured content only
    /// repeats the text of `blocks`. Base64 data that is also in `blocks` is replaced with an ellipsis.
    pub fn structured_unless_repeated(&self, blocks: &[Value]) -> Option<Cow<'_, str>> {
        let structured = self.structured()?;
        let texts: Vec<_> = blocks.iter().filter_map(text_of_block).collect();
        if texts.contains(&structured.text()) {
            return None;
        }
        let Ok(mut value) = structured.to_value() else { return Some(structured.text().into()) };
        if repeats(&value, &texts) {
            return None;
        }
        let data: HashSet<_> = blocks.iter().filter_map(data_of_block).collect();
        if data.is_empty() {
            return Some(structured.text().into());
        }
        elide(&mut value, &data);
        Some(value.to_string().into())
    }

    /// Returns a tool result as the value that a script receives: the structured content if there is any,
    /// and otherwise the value of the content block, or a list of values if there are several blocks.
    pub fn script_value(&self) -> Json {
        if let Some(structured) = self.structured() {
            return structured.clone();
        }
        match &self.blocks()[..] {
            [] => Json::new(&""),
            blocks @ [only] => text_of_block(only).map_or_else(|| Json::new(&blocks), Json::parse_or_string),
            blocks => Json::new(&blocks.iter().map(value_of_block).collect::<Vec<_>>()),
        }
    }

    /// Returns the content blocks whose information is missing from the result's structured content. A
    /// script that receives only the structured content does not see these blocks.
    pub fn blocks_missing_from_structured(&self) -> Vec<Value> {
        let Some(structured) = self.structured() else { return Vec::new() };
        let mut blocks = self.blocks();
        blocks.retain(|block| text_of_block(block) != Some(structured.text()));
        if blocks.is_empty() {
            return blocks;
        }
        let Ok(value) = structured.to_value() else { return blocks };
        let texts: Vec<_> = blocks.iter().filter_map(text_of_block).collect();
        let lists_every_text = unwrapped_and_whole(&value).any(|value| is_list_of(value, &texts));
        let mut strings = HashSet::new();
        collect_strings(&value, &mut strings);
        blocks.retain(|block| match text_of_block(block) {
            Some(text) => !(lists_every_text || strings.contains(text) || repeats(&value, &[text])),
            None => data_of_block(block).is_none_or(|data| !strings.contains(data)),
        });
        blocks
    }
}

/// Returns a text block's text, parsed if the text is JSON. Any other content block is returned unchanged.
fn value_of_block(block: &Value) -> Json {
    let text = block["text"].as_str().filter(|_| block["type"] == "text");
    text.map_or_else(|| Json::new(block), Json::parse_or_string)
}

/// Returns true if a result's structured content only repeats its text blocks: it equals one of the `texts`
/// or lists them all, possibly wrapped in an object with a single field.
fn repeats(structured: &Value, texts: &[&str]) -> bool {
    unwrapped_and_whole(structured)
        .any(|value| is_list_of(value, texts) || texts.iter().any(|text| represents(text, value)))
}

/// Yields the inner value of `structured` if it is an object with a single field, and then `structured`
/// itself.
fn unwrapped_and_whole(structured: &Value) -> impl Iterator<Item = &Value> {
    let single = structured.as_object().filter(|fields| fields.len() == 1);
    single.into_iter().flat_map(|fields| fields.values()).chain([structured])
}

/// Returns true if `value` is the string `text`, or is what `text` parses to as JSON.
fn represents(text: &str, value: &Value) -> bool {
    value == text || super::parse_json::<Value>(text).is_ok_and(|parsed| parsed == *value)
}

fn is_list_of(value: &Value, texts: &[&str]) -> bool {
    let items = value.as_array().filter(|items| items.len() == texts.len() && !items.is_empty());
    items.is_some_and(|items| texts.iter().zip(items).all(|(text, item)| represents(text, item)))
}

fn collect_strings<'a>(value: &'a Value, strings: &mut HashSet<&'a str>) {
    match value {
        Value::String(text) => _ = strings.insert(text),
        Value::Array(items) => items.iter().for_each(|item| collect_strings(item, strings)),
        Value::Object(fields) => fields.values().for_each(|field| collect_strings(field, strings)),
        _ => {}
    }
}

/// Replaces each string in `value` that is one of `data` with an ellipsis.
fn elide(value: &mut Value, data: &HashSet<&str>) {
    match value {
        Value::String(text) if data.contains(text.as_str()) => *text = "…".into(),
        Value::Array(items) => items.iter_mut().for_each(|item| elide(item, data)),
        Value::Object(fields) => fields.values_mut().for_each(|field| elide(field, data)),
        _ => {}
    }
}
