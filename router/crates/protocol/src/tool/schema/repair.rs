//! Removes the keywords that a model vendor's API would reject from a schema. The repaired schema still
//! accepts every value that the original accepts.

use std::collections::HashSet;

use serde_json::{Value, json};

use super::{TYPES, pattern::is_portable, resolve_reference};
use crate::wire::{self, Object};

/// Makes `root` and its subschemas valid JSON Schema 2020-12, with only portable regular expressions, and
/// with the `items` keyword that OpenAI demands of every array.
pub(super) fn repair(root: &mut Value) {
    let lost_keywords = repair_subschema(root);
    // Dangling references are dropped after the keywords are repaired, since renaming a parameter or
    // removing a keyword may remove a reference's target.
    let lost_references = drop_dangling_references(&root.clone(), root);
    if lost_keywords || lost_references {
        drop_conditions(root);
        drop_dangling_references(&root.clone(), root);
    }
}

/// Repairs `schema` and its subschemas. Returns true if a repair removed a constraint.
fn repair_subschema(schema: &mut Value) -> bool {
    let Value::Object(keywords) = schema else {
        return std::mem::replace(schema, json!({})) != true;
    };
    repair_items(keywords);
    for key in ["type", "required"] {
        if let Some(Value::Array(names)) = keywords.get_mut(key) {
            let mut seen = HashSet::new();
            names.retain(|name| name.as_str().is_some_and(|name| seen.insert(name.to_owned())));
        }
    }
    let count = keywords.len();
    keywords.retain(|key, value| is_valid(key, value));
    let lost_keywords = keywords.len() < count;
    let lost_patterns = drop_unportable_property_patterns(keywords);

    let mut is_loosened = lost_keywords || lost_patterns;
    for_subschemas(keywords, &mut |inner| is_loosened |= repair_subschema(inner));
    is_loosened
}

/// Rewrites an older draft's tuple, an array in `items`, as `prefixItems`. Also adds `items` to an array's
/// schema that lacks it.
fn repair_items(keywords: &mut Object) {
    if let Some(items) = keywords.get_mut("items").filter(|items| items.is_array()) {
        let tuple = std::mem::replace(items, json!({}));
        keywords.insert("prefixItems".into(), tuple);
    }
    let kind = keywords.get("type").unwrap_or(&Value::Null);
    if wire::items(kind).chain([kind]).any(|name| name == "array") {
        keywords.entry("items").or_insert(json!({}));
    }
}

/// Returns true if `value` is a valid value for the JSON Schema `keyword`. Invalid values do occur: PHP,
/// for example, encodes an empty object as `[]`.
fn is_valid(keyword: &str, value: &Value) -> bool {
    let is_type = |name: &Value| name.as_str().is_some_and(|name| TYPES.contains(&name));
    let is_schema = |value: &Value| value.is_object() || value.is_boolean();
    let is_filled_list = value.as_array().is_some_and(|items| !items.is_empty());
    let has_only = |is_entry: &dyn Fn(&Value) -> bool| {
        value.as_object().is_some_and(|entries| entries.values().all(is_entry))
    };
    match keyword {
        "type" => is_type(value) || (is_filled_list && wire::items(value).all(is_type)),
        "pattern" => value.as_str().is_some_and(is_portable),
        _ if TAKE_NAMED_SCHEMAS.contains(&keyword) => value.is_object(),
        "dependentRequired" => has_only(&is_set_of_names),
        "dependencies" => has_only(&|entry| is_schema(entry) || is_set_of_names(entry)),
        "anyOf" | "oneOf" | "allOf" | "prefixItems" | "enum" => is_filled_list,
        "required" | "examples" => value.is_array(),
        "exclusiveMinimum" | "exclusiveMaximum" | "minimum" | "maximum" => value.is_number(),
        "multipleOf" => value.as_f64().is_some_and(|factor| factor > 0.0),
        "minLength" | "maxLength" | "minItems" | "maxItems" | "minProperties" | "maxProperties"
        | "minContains" | "maxContains" => {
            value.as_f64().is_some_and(|count| count >= 0.0 && count.fract() == 0.0)
        }
        "uniqueItems" | "deprecated" | "readOnly" | "writeOnly" => value.is_boolean(),
        "description" | "title" | "format" | "contentEncoding" | "contentMediaType" | "$comment"
        | "$schema" => value.is_string(),
        "$id" => value.as_str().is_some_and(|id| !id.contains('#')),
        _ if TAKE_ONE_SCHEMA.contains(&keyword) => is_schema(value),
        _ => true,
    }
}

fn is_set_of_names(value: &Value) -> bool {
    let names: HashSet<_> = wire::items(value).filter_map(Value::as_str).collect();
    value.as_array().is_some_and(|items| items.len() == names.len())
}

/// Removes the `patternProperties` entries whose regular expression a vendor cannot compile, and returns
/// true if there were any. `additionalProperties` is then removed too, since it would start to apply to the
/// names that those entries matched.
fn drop_unportable_property_patterns(keywords: &mut Object) -> bool {
    let Some(Value::Object(patterns)) = keywords.get_mut("patternProperties") else { return false };
    let count = patterns.len();
    patterns.retain(|pattern, _| is_portable(pattern));
    if patterns.len() == count {
        return false;
    }
    keywords.shift_remove("additionalProperties");
    true
}

/// Removes keywords such as `not` and `if`, and turns `oneOf` into `anyOf`. Under these keywords, loosening
/// a subschema could make the whole schema stricter. They are removed everywhere, since a `$ref` can bring
/// a loosened subschema to any place.
pub(super) fn drop_conditions(schema: &mut Value) {
    const CONDITIONS: [&str; 7] =
        ["not", "if", "then", "else", "maxContains", "unevaluatedProperties", "unevaluatedItems"];
    let Value::Object(keywords) = schema else { return };
    keywords.retain(|key, _| !CONDITIONS.contains(&key.as_str()));
    if let Some(branches) = keywords.shift_remove("oneOf") {
        keywords.entry("anyOf").or_insert(branches);
    }
    for_subschemas(keywords, &mut drop_conditions);
}

/// Removes each `$ref` in `schema` that has no target in `root`. Returns true if any was removed.
fn drop_dangling_references(root: &Value, schema: &mut Value) -> bool {
    let Value::Object(keywords) = schema else { return false };
    let has_target = |path: &Value| path.as_str().and_then(|path| resolve_reference(root, path)).is_some();
    let count = keywords.len();
    keywords.retain(|key, value| key != "$ref" || has_target(value));
    let mut is_loosened = keywords.len() < count;
    for_subschemas(keywords, &mut |inner| is_loosened |= drop_dangling_references(root, inner));
    is_loosened
}

/// Adds an empty schema to `properties` for each required name that is missing there, because Vertex
/// refuses a schema that requires an undeclared property.
pub fn declare_required(schema: &mut Value) {
    let Value::Object(keywords) = schema else { return };
    for_subschemas(keywords, &mut declare_required);
    let required = keywords.get("required").cloned().unwrap_or_default();
    for name in wire::items(&required).filter_map(Value::as_str) {
        if let Value::Object(properties) = keywords.entry("properties").or_insert(json!({})) {
            properties.entry(name).or_insert(json!({}));
        }
    }
}

/// The JSON Schema keywords whose value is an object that maps names to subschemas.
const TAKE_NAMED_SCHEMAS: [&str; 5] =
    ["properties", "patternProperties", "dependentSchemas", "$defs", "definitions"];

/// The JSON Schema keywords whose value is one subschema or a boolean. `items` is not listed, because
/// vendors require its value to be an object.
const TAKE_ONE_SCHEMA: [&str; 11] = [
    "additionalProperties",
    "additionalItems",
    "unevaluatedProperties",
    "unevaluatedItems",
    "propertyNames",
    "contentSchema",
    "not",
    "if",
    "then",
    "else",
    "contains",
];

/// Calls `visit` on each direct subschema of the schema that has these `keywords`.
pub(super) fn for_subschemas(keywords: &mut Object, visit: &mut dyn FnMut(&mut Value)) {
    for (key, value) in keywords {
        match (key.as_str(), value) {
            (key, Value::Object(named)) if TAKE_NAMED_SCHEMAS.contains(&key) => {
                named.values_mut().for_each(&mut *visit)
            }
            ("dependencies", Value::Object(named)) => {
                named.values_mut().filter(|inner| inner.is_object()).for_each(&mut *visit)
            }
            ("anyOf" | "oneOf" | "allOf" | "prefixItems", Value::Array(list)) => {
                list.iter_mut().for_each(&mut *visit)
            }
            ("items", inner) => visit(inner),
            (key, inner @ Value::Object(_)) if TAKE_ONE_SCHEMA.contains(&key) => visit(inner),
            _ => {}
        }
    }
}
