//! Extracts the words of a tool's input schema, so that a search can match the tool by its parameters.

use serde_json::Value;
use toolsift_util::StepBudget;

use super::target;
use crate::wire;

/// The deepest nesting of objects whose properties are indexed.
const MAX_DEPTH: usize = 4;
/// The length of the extracted text after which no further parameter is added.
const MAX_BYTES: usize = 8 << 10;

/// Returns the names, descriptions and allowed values of a schema's parameters as text for the search index.
pub fn parameter_text(schema: &Value) -> String {
    let mut collector =
        Collector { root: schema, path: vec![], text: String::new(), steps: StepBudget::default() };
    collector.collect(schema);
    collector.text
}

struct Collector<'a> {
    root: &'a Value,
    /// The schemas that enclose the current schema. Meeting one of them again means a circular reference.
    path: Vec<&'a Value>,
    text: String,
    steps: StepBudget,
}

impl<'a> Collector<'a> {
    fn collect(&mut self, schema: &'a Value) {
        for variant in resolved_variants(self.root, schema) {
            if !self.steps.spend(1) {
                return;
            }
            if self.path.len() >= MAX_DEPTH || self.path.iter().any(|outer| std::ptr::eq(*outer, variant)) {
                continue;
            }
            self.path.push(variant);
            for (name, property) in wire::fields(&variant["properties"]) {
                if self.text.len() > MAX_BYTES || !self.steps.spend(2 * cost_of_resolving(property)) {
                    break;
                }
                self.append(name, property);
                self.collect(property);
            }
            self.path.pop();
        }
    }

    /// Appends one parameter to the text, as `name: description and enum values`.
    fn append(&mut self, name: &str, property: &Value) {
        let description = property["description"].as_str().unwrap_or_default().split_whitespace();
        let values = resolved_variants(self.root, property).flat_map(|variant| wire::items(&variant["enum"]));
        let values =
            values.map(Value::as_str).take_while(|text| self.steps.spend_bytes(text.map_or(0, str::len)));
        let words: Vec<_> = description.chain(values.flatten()).collect();
        let separator = if self.text.is_empty() { "" } else { "; " };
        self.text += &format!("{separator}{}: {}", toolsift_words::words(name).join(" "), words.join(" "));
    }
}

/// Yields `schema`, the schema of its array items, and its `anyOf`, `oneOf` and `allOf` branches.
fn variants(schema: &Value) -> impl Iterator<Item = &Value> {
    let branches = ["anyOf", "oneOf", "allOf"].into_iter().flat_map(|key| wire::items(&schema[key]));
    [schema, &schema["items"]].into_iter().chain(branches)
}

/// Yields `schema`, its items' schema and its branches, with each `$ref` replaced by its target in `root`.
fn resolved_variants<'a>(root: &'a Value, schema: &'a Value) -> impl Iterator<Item = &'a Value> {
    variants(schema).map(|variant| target(root, variant).unwrap_or(variant))
}

/// Returns the steps of work needed to resolve the references in a schema, its items and its branches.
fn cost_of_resolving(schema: &Value) -> usize {
    variants(schema).map(|variant| 1 + variant["$ref"].as_str().map_or(0, str::len) / 64).sum()
}
