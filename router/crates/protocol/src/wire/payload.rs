//! A JSON object with unparsed fields, which is the form in which toolsift relays results.

use indexmap::IndexMap;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Value, json};
use toolsift_util::limits;

use super::{Json, JsonError, Object, without_lone_surrogates};

/// A JSON object whose field values are kept as the text that arrived.
///
/// Only the object's top level is parsed. So digits, key order, deep nesting and even lone surrogates are
/// relayed unchanged, and a large result costs one copy.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Payload(IndexMap<String, Json>);

impl IntoIterator for Payload {
    type Item = (String, Json);
    type IntoIter = indexmap::map::IntoIter<String, Json>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_iter()
    }
}

impl FromIterator<(String, Json)> for Payload {
    fn from_iter<I: IntoIterator<Item = (String, Json)>>(fields: I) -> Self {
        Self(fields.into_iter().collect())
    }
}

impl Payload {
    pub fn parse(text: &str) -> Result<Self, JsonError> {
        super::parse_top_level(text, limits::JSON_VALUES)
    }

    /// Converts a JSON object to a payload. Any other type of value becomes an empty payload.
    pub fn from_value(value: Value) -> Self {
        super::object(value).into_iter().map(|(key, value)| (key, Json::new(&value))).collect()
    }

    /// Returns a tool result with `text` as its only content block.
    pub fn text(text: impl Into<String>) -> Self {
        Self::from_value(json!({"content": [{"type": "text", "text": text.into()}]}))
    }

    /// Returns a tool result with `isError` set, whose text tells the model what went wrong.
    pub fn error(text: impl Into<String>) -> Self {
        let mut result = Self::text(text);
        result.set("isError", &true);
        result
    }

    /// Returns an `input_required` result, which asks a client on protocol 2026-07-28 one question. The
    /// client repeats its request with `state`, and with the answer under `key`.
    pub fn input_required(key: &str, method: &str, params: Object, state: &str) -> Self {
        let requests = json!({key: {"method": method, "params": params}});
        Self::from_value(
            json!({"resultType": "input_required", "inputRequests": requests, "requestState": state}),
        )
    }

    /// Returns the JSON text of the field `key`.
    pub fn raw(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(Json::text)
    }

    pub fn json(&self, key: &str) -> Option<&Json> {
        self.0.get(key)
    }

    /// Parses the field `key` as a `T`. Returns `None` if the field is absent or has another type.
    pub fn get<T: DeserializeOwned>(&self, key: &str) -> Option<T> {
        super::parse_json(self.raw(key)?).ok()
    }

    pub fn remove(&mut self, key: &str) -> Option<Json> {
        self.0.shift_remove(key)
    }

    pub fn keys(&self) -> impl ExactSizeIterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    pub fn set(&mut self, key: &str, value: &impl Serialize) {
        self.0.insert(key.to_owned(), Json::new(value));
    }

    /// Sets the field `key`, unless the field is already present.
    pub fn set_default(&mut self, key: &str, value: &impl Serialize) {
        if !self.0.contains_key(key) {
            self.set(key, value);
        }
    }

    /// Appends a text block to a tool result's content. The existing blocks are not changed.
    pub fn append_text(&mut self, text: &str) {
        let content = self.raw("content").unwrap_or("[]");
        if let Ok(mut blocks) = super::parse_top_level::<Vec<Json>>(content, limits::JSON_VALUES) {
            blocks.push(Json::new(&json!({"type": "text", "text": text})));
            self.set("content", &blocks);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Returns the approximate length of the payload's JSON text, in bytes.
    pub fn bytes(&self) -> usize {
        self.0.iter().map(|(key, value)| key.len() + value.text().len() + 4).sum()
    }

    pub fn is_error(&self) -> bool {
        self.raw("isError") == Some("true")
    }

    pub fn needs_input(&self) -> bool {
        self.raw("resultType") == Some("\"input_required\"")
    }

    pub fn set_meta(&mut self, key: &str, value: &impl Serialize) {
        let mut meta = self.get::<Self>("_meta").unwrap_or_default();
        meta.set(key, value);
        self.set("_meta", &meta);
    }

    pub fn is_task(&self) -> bool {
        self.raw("resultType") == Some("\"task\"")
    }

    /// Removes `key` from the payload's `_meta`, and removes `_meta` too if it is then empty.
    pub fn remove_meta(&mut self, key: &str) {
        if let Some(mut meta) = self.get::<Self>("_meta").filter(|meta| meta.raw(key).is_some()) {
            meta.remove(key);
            if meta.is_empty() {
                self.remove("_meta");
            } else {
                self.set("_meta", &meta);
            }
        }
    }

    pub fn to_object(&self) -> Result<Object, JsonError> {
        super::parse_json(Json::new(self).text())
    }

    /// Parses the whole payload, with no limit on the number of values, for users of toolsift as a library.
    /// A field that is nested too deeply is returned as a string of JSON.
    pub fn to_value(&self) -> Value {
        let parse = |json: &Json| match json.to_value() {
            Err(JsonError::TooMany(_)) => serde_json::from_str(&without_lone_surrogates(json.text())).ok(),
            parsed => parsed.ok(),
        };
        let field = |(key, json): (&String, &Json)| {
            let as_text = || if key == "content" { self.blocks().into() } else { json.text().into() };
            (key.clone(), parse(json).unwrap_or_else(as_text))
        };
        self.0.iter().map(field).collect()
    }
}
