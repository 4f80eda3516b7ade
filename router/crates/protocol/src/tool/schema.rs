//! Works with a tool's JSON Schema: checks arguments against the schema, and converts the schema for
//! models, model vendors and the search index.

mod chat;
mod check;
mod infer;
mod inline;
mod parameter_text;
mod pattern;
mod repair;
mod signature;
mod vendor;

pub use chat::chat_function;
pub use check::{Accepted, SchemaChecker};
pub use infer::{ArrayLengths, infer, merge, outline};
pub use inline::without_references;
pub use parameter_text::parameter_text;
pub use repair::declare_required;
use serde_json::Value;
pub use signature::{SignatureDetail, quote_name, signature};
pub use vendor::{for_vendors, restore_names};

use crate::wire;

const TYPES: [&str; 7] = ["string", "number", "integer", "boolean", "array", "object", "null"];

/// Returns the property names in a schema's `required` list.
pub fn required(schema: &Value) -> impl Iterator<Item = &str> {
    wire::items(&schema["required"]).filter_map(Value::as_str)
}

/// Resolves a local `$ref`, such as `#/$defs/Node`, within the schema `root`.
fn resolve_reference<'a>(root: &'a Value, reference: &str) -> Option<&'a Value> {
    root.pointer(&percent_encoding::percent_decode_str(reference.strip_prefix('#')?).decode_utf8_lossy())
}

/// Returns the subschema of `root` to which `schema` refers, if `schema` has a local `$ref`.
fn target<'a>(root: &'a Value, schema: &Value) -> Option<&'a Value> {
    resolve_reference(root, schema["$ref"].as_str()?)
}
