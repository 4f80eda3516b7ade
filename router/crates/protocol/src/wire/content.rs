//! Reading the content of a tool's result.

use std::{borrow::Cow, collections::HashSet};

use serde_json::{Value, json};

use super::{Json, Payload};

/// The text of a text block or of an embedded resource.
fn text_of_block(block: &Value) -> Option<&str> {
    block["text"].as_str().or(block["resource"]["text"].as_str())
}

/// The base64 of an image, a sound or an embedded file.
fn data_of_block(block: &Value) -> Option<&str> {
    block["data"].as_str().or(block["resource"]["blob"].as_str()).filter(|data| !data.is_empty())
}

impl Payload {
    /// The content blocks. If they cannot be parsed as a list, their JSON is one text block.
    pub fn blocks(&self) -> Vec<Value> {
        let Some(content) = self.json("content").filter(|content| !content.is_null()) else {
            return Vec::new();
        };
        super::tree(content.text()).unwrap_or_else(|_| vec![json!({"type": "text", "text": content.text()})])
    }

    /// The text of each block that has one, a line break between them.
    pub fn joined_text(&self) -> String {
        self.blocks().iter().filter_map(text_of_block).collect::<Vec<_>>().join("\n")
    }

    pub fn structured(&self) -> Option<&Json> {
        self.json("structuredContent").filter(|json| !json.is_null())
    }

    /// The structured content for a model to read, unless it only repeats the text of `blocks`.
    /// Base64 that the blocks hold too is left out.
    pub fn structure_beyond(&self, blocks: &[Value]) -> Option<Cow<'_, str>> {
        let structured = self.structured()?;
        let texts: Vec<_> = blocks.iter().filter_map(text_of_block).collect();
        if texts.contains(&structured.text()) {
            return None;
        }
        let Ok(mut value) = structured.tree() else { return Some(structured.text().into()) };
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

    /// The result as a script gets it: its structured content, or else each block's value. Several form a list.
    pub fn value(&self) -> Json {
        if let Some(structured) = self.structured() {
            return structured.clone();
        }
        match &self.blocks()[..] {
            [] => Json::of(&""),
            blocks @ [only] => text_of_block(only).map_or_else(|| Json::of(&blocks), Json::or_string),
            blocks => Json::of(&blocks.iter().map(value_of_block).collect::<Vec<_>>()),
        }
    }

    /// The blocks that [`Self::value`] leaves out, since the structured content does not hold them.
    pub fn blocks_beyond_structure(&self) -> Vec<Value> {
        let Some(structured) = self.structured() else { return Vec::new() };
        let mut blocks = self.blocks();
        blocks.retain(|block| text_of_block(block) != Some(structured.text()));
        let Some(value) = (!blocks.is_empty()).then(|| structured.tree().ok()).flatten() else {
            return blocks;
        };
        let texts: Vec<_> = blocks.iter().filter_map(text_of_block).collect();
        let lists_every_text = wrapped_and_whole(&value).any(|value| lists(value, &texts));
        let mut strings = HashSet::new();
        collect_strings(&value, &mut strings);
        blocks.retain(|block| match text_of_block(block) {
            Some(text) => !(lists_every_text || strings.contains(text) || repeats(&value, &[text])),
            None => data_of_block(block).is_none_or(|data| !strings.contains(data)),
        });
        blocks
    }
}

/// A text block's text, as JSON if it is JSON. Any other block as it is.
fn value_of_block(block: &Value) -> Json {
    block["text"]
        .as_str()
        .filter(|_| block["type"] == "text")
        .map_or_else(|| Json::of(block), Json::or_string)
}

/// Structured content usually repeats one text or lists them all, and may wrap that in one field.
fn repeats(structured: &Value, texts: &[&str]) -> bool {
    wrapped_and_whole(structured)
        .any(|value| lists(value, texts) || texts.iter().any(|text| says(text, value)))
}

fn wrapped_and_whole(structured: &Value) -> impl Iterator<Item = &Value> {
    let single = structured.as_object().filter(|fields| fields.len() == 1);
    single.into_iter().flat_map(|fields| fields.values()).chain([structured])
}

fn says(text: &str, value: &Value) -> bool {
    value == text || super::tree::<Value>(text).is_ok_and(|parsed| parsed == *value)
}

fn lists(value: &Value, texts: &[&str]) -> bool {
    let items = value.as_array().filter(|items| items.len() == texts.len() && !items.is_empty());
    items.is_some_and(|items| texts.iter().zip(items).all(|(text, item)| says(text, item)))
}

fn collect_strings<'a>(value: &'a Value, strings: &mut HashSet<&'a str>) {
    match value {
        Value::String(text) => _ = strings.insert(text),
        Value::Array(items) => items.iter().for_each(|item| collect_strings(item, strings)),
        Value::Object(fields) => fields.values().for_each(|field| collect_strings(field, strings)),
        _ => {}
    }
}

fn elide(value: &mut Value, data: &HashSet<&str>) {
    match value {
        Value::String(text) if data.contains(text.as_str()) => *text = "…".into(),
        Value::Array(items) => items.iter_mut().for_each(|item| elide(item, data)),
        Value::Object(fields) => fields.values_mut().for_each(|field| elide(field, data)),
        _ => {}
    }
}
