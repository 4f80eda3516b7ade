//! A tool's JSON Schema: checking arguments against it, and showing it to models.

mod check;
mod infer;
mod inline;
mod pattern;
mod repair;
mod signature;
mod vendor;

pub use check::{Accepted, Checker};
pub use infer::{infer, merge, outline};
pub use inline::without_references;
pub use repair::declare_required;
use serde_json::Value;
pub use signature::{Detail, field, signature};
use toolsift_util::Steps;
pub use vendor::{for_vendors, restore_names};

use crate::wire;

const TYPES: [&str; 7] = ["string", "number", "integer", "boolean", "array", "object", "null"];

/// The names in `required`.
pub fn required(schema: &Value) -> impl Iterator<Item = &str> {
    wire::items(&schema["required"]).filter_map(Value::as_str)
}

/// The part of `root` that a local `$ref` names.
pub fn follow<'a>(root: &'a Value, reference: &str) -> Option<&'a Value> {
    root.pointer(&percent_encoding::percent_decode_str(reference.strip_prefix('#')?).decode_utf8_lossy())
}

/// What `schema` refers to, if it has a local `$ref`.
fn target<'a>(root: &'a Value, schema: &Value) -> Option<&'a Value> {
    follow(root, schema["$ref"].as_str()?)
}

/// Parameter names, descriptions and allowed values as running text, for the index.
pub fn parameter_text(schema: &Value) -> String {
    const DEPTH: usize = 4;
    const BYTES: usize = 8 << 10;

    /// A schema, its items, its branches, and what it refers to.
    fn variants<'a>(root: &'a Value, schema: &'a Value) -> impl Iterator<Item = &'a Value> {
        written(schema).map(|variant| target(root, variant).unwrap_or(variant))
    }

    fn written(schema: &Value) -> impl Iterator<Item = &Value> {
        let branches = ["anyOf", "oneOf", "allOf"].into_iter().flat_map(|key| wire::items(&schema[key]));
        [schema, &schema["items"]].into_iter().chain(branches)
    }

    /// The work of finding a schema's variants.
    fn cost(schema: &Value) -> usize {
        written(schema).map(|variant| 1 + variant["$ref"].as_str().map_or(0, str::len) / 64).sum()
    }

    fn collect<'a>(
        root: &'a Value,
        schema: &'a Value,
        path: &mut Vec<&'a Value>,
        text: &mut String,
        steps: &mut Steps,
    ) {
        for variant in variants(root, schema) {
            if !steps.spend(1) {
                return;
            }
            if path.len() >= DEPTH || path.iter().any(|outer| std::ptr::eq(*outer, variant)) {
                continue;
            }
            path.push(variant);
            for (name, property) in wire::fields(&variant["properties"]) {
                if text.len() > BYTES || !steps.spend(2 * cost(property)) {
                    break;
                }
                let values = variants(root, property).flat_map(|variant| wire::items(&variant["enum"]));
                let description = property["description"].as_str().unwrap_or_default().split_whitespace();
                let values = values
                    .map(|value| value.as_str())
                    .take_while(|value| steps.spend_on(value.map_or(0, str::len)));
                let words: Vec<_> = description.chain(values.flatten()).collect();
                let (separator, name) =
                    (if text.is_empty() { "" } else { "; " }, toolsift_words::words(name));
                text.push_str(&format!("{separator}{}: {}", name.join(" "), words.join(" ")));
                collect(root, property, path, text, steps);
            }
            path.pop();
        }
    }

    let mut text = String::new();
    collect(schema, schema, &mut Vec::new(), &mut text, &mut Steps::default());
    text
}
