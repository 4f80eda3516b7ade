use indexmap::IndexMap;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Value, json, value::RawValue};

/// A JSON object whose fields are kept as the text that arrived.
///
/// Only its top level is parsed, so digits, key order, deep nesting and even half of a surrogate
/// pair pass through unchanged, and a large result costs one copy.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Payload(IndexMap<String, Box<RawValue>>);

impl Payload {
    /// The fields of `value`; none unless it is an object.
    pub fn of(value: Value) -> Self {
        let mut payload = Self::default();
        super::object(value).iter().for_each(|(key, value)| payload.set(key, value));
        payload
    }

    /// A tool result that holds `text`.
    pub fn text(text: impl Into<String>) -> Self {
        Self::of(json!({"content": [{"type": "text", "text": text.into()}]}))
    }

    /// A tool result that tells the model what went wrong.
    pub fn error(text: impl Into<String>) -> Self {
        let mut result = Self::text(text);
        result.set("isError", &true);
        result
    }

    /// The result that puts one question, under `key`, to a 2026-07-28 client.
    pub fn input_required(key: &str, method: &str, params: super::Object, state: &str) -> Self {
        let requests = json!({key: {"method": method, "params": params}});
        Self::of(json!({"resultType": "input_required", "inputRequests": requests, "requestState": state}))
    }

    pub fn raw(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(|raw| raw.get())
    }

    /// The field `key`, if it is there and is a `T`.
    pub fn get<T: DeserializeOwned>(&self, key: &str) -> Option<T> {
        serde_json::from_str(self.raw(key)?).ok()
    }

    pub fn set(&mut self, key: &str, value: &impl Serialize) {
        if let Ok(raw) = serde_json::value::to_raw_value(value) {
            self.0.insert(key.to_owned(), raw);
        }
    }

    pub fn set_default(&mut self, key: &str, value: &impl Serialize) {
        if !self.0.contains_key(key) {
            self.set(key, value);
        }
    }

    pub fn remove(&mut self, key: &str) {
        self.0.shift_remove(key);
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// About the length of its JSON.
    pub fn bytes(&self) -> usize {
        self.0.iter().map(|(key, value)| key.len() + value.get().len() + 4).sum()
    }

    /// A tool result's content blocks.
    pub fn blocks(&self) -> Vec<Value> {
        self.raw("content")
            .and_then(|content| serde_json::from_str(&super::without_lone_surrogates(content)).ok())
            .unwrap_or_default()
    }

    pub fn is_error(&self) -> bool {
        self.raw("isError") == Some("true")
    }

    pub fn needs_input(&self) -> bool {
        self.raw("resultType") == Some("\"input_required\"")
    }

    /// The parsed object, less any field that cannot be held in Rust's types.
    pub fn to_value(&self) -> Value {
        self.0.keys().filter_map(|key| Some((key.clone(), self.get::<Value>(key)?))).collect()
    }
}
