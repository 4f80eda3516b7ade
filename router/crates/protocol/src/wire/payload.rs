use indexmap::IndexMap;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Value, json};
use toolsift_util::limits;

use super::{Json, Object, Unparsed};

/// A JSON object whose fields are kept as the text that arrived.
///
/// Only its top level is parsed, so digits, key order, deep nesting and even half of a surrogate
/// pair pass through unchanged, and a large result costs one copy.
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
    pub fn parse(text: &str) -> Result<Self, Unparsed> {
        super::top_level(text, limits::TREE_VALUES)
    }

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
    pub fn input_required(key: &str, method: &str, params: Object, state: &str) -> Self {
        let requests = json!({key: {"method": method, "params": params}});
        Self::of(json!({"resultType": "input_required", "inputRequests": requests, "requestState": state}))
    }

    pub fn raw(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(Json::text)
    }

    pub fn json(&self, key: &str) -> Option<&Json> {
        self.0.get(key)
    }

    /// The field `key`, if it is there and is a `T`.
    pub fn get<T: DeserializeOwned>(&self, key: &str) -> Option<T> {
        super::tree(self.raw(key)?).ok()
    }

    pub fn take(&mut self, key: &str) -> Option<Json> {
        self.0.shift_remove(key)
    }

    pub fn keys(&self) -> impl ExactSizeIterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    pub fn set(&mut self, key: &str, value: &impl Serialize) {
        self.0.insert(key.to_owned(), Json::of(value));
    }

    pub fn set_default(&mut self, key: &str, value: &impl Serialize) {
        if !self.0.contains_key(key) {
            self.set(key, value);
        }
    }

    /// Adds a text block to a tool result. The blocks before it stay as they arrived.
    pub fn append_text(&mut self, text: &str) {
        let content = self.raw("content").unwrap_or("[]");
        if let Ok(mut blocks) = super::top_level::<Vec<Json>>(content, limits::TREE_VALUES) {
            blocks.push(Json::of(&json!({"type": "text", "text": text})));
            self.set("content", &blocks);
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

    /// Takes `key` out of its `_meta`.
    pub fn remove_meta(&mut self, key: &str) {
        if let Some(mut meta) = self.get::<Self>("_meta").filter(|meta| meta.raw(key).is_some()) {
            meta.remove(key);
            if meta.is_empty() { self.remove("_meta") } else { self.set("_meta", &meta) }
        }
    }

    pub fn to_object(&self) -> Result<Object, Unparsed> {
        super::tree(Json::of(self).text())
    }

    /// The parsed object, however large, for the library's callers. A field that is nested too deeply stays JSON text.
    pub fn to_value(&self) -> Value {
        let parse = |json: &Json| match json.tree() {
            Err(Unparsed::TooMany(_)) => {
                serde_json::from_str(&super::without_lone_surrogates(json.text())).ok()
            }
            parsed => parsed.ok(),
        };
        let field = |(key, json): (&String, &Json)| {
            let as_text = || if key == "content" { self.blocks().into() } else { json.text().into() };
            (key.clone(), parse(json).unwrap_or_else(as_text))
        };
        self.0.iter().map(field).collect()
    }
}
