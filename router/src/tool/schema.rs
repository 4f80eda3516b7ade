//! A tool's JSON Schema: checking arguments against it, and showing it to models.

mod check;
mod signature;
mod vendor;

pub use check::Checker;
use serde_json::Value;
pub use signature::{Detail, field, signature};
pub use vendor::{for_vendors, restore_names};

/// The names in `required`.
pub fn required(schema: &Value) -> impl Iterator<Item = &str> {
    schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str)
}

/// The part of `root` that a local `$ref` names.
pub fn follow<'a>(root: &'a Value, reference: &str) -> Option<&'a Value> {
    root.pointer(&percent_encoding::percent_decode_str(reference.strip_prefix('#')?).decode_utf8_lossy())
}

/// Parameter names, descriptions and allowed values as running text, for the index.
pub fn parameter_text(schema: &Value) -> String {
    const DEPTH: usize = 4;
    const BYTES: usize = 8 << 10;

    /// A schema, its items, its branches, and what it refers to.
    fn faces<'a>(root: &'a Value, schema: &'a Value) -> impl Iterator<Item = &'a Value> {
        let branches = ["anyOf", "oneOf", "allOf"]
            .into_iter()
            .flat_map(|key| schema[key].as_array().into_iter().flatten());
        let direct = [schema, &schema["items"]].into_iter().chain(branches);
        direct.map(|face| face["$ref"].as_str().and_then(|reference| follow(root, reference)).unwrap_or(face))
    }

    fn collect<'a>(root: &'a Value, schema: &'a Value, path: &mut Vec<&'a Value>, text: &mut String) {
        for face in faces(root, schema) {
            if path.len() >= DEPTH || path.iter().any(|outer| std::ptr::eq(*outer, face)) {
                continue;
            }
            path.push(face);
            for (name, property) in face["properties"].as_object().into_iter().flatten() {
                if text.len() > BYTES {
                    break;
                }
                let values = faces(root, property)
                    .flat_map(|face| face["enum"].as_array().into_iter().flatten())
                    .filter_map(Value::as_str);
                let words: Vec<_> = property["description"]
                    .as_str()
                    .unwrap_or_default()
                    .split_whitespace()
                    .chain(values)
                    .collect();
                let separator = if text.is_empty() { "" } else { "; " };
                text.push_str(&format!(
                    "{separator}{}: {}",
                    toolsift_index::words(name).join(" "),
                    words.join(" ")
                ));
                collect(root, property, path, text);
            }
            path.pop();
        }
    }

    let mut text = String::new();
    collect(schema, schema, &mut Vec::new(), &mut text);
    text
}
