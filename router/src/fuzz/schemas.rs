//! The walkers of a tool's schema.

use serde_json::{Value, json};
use toolsift_protocol::{
    tool::{
        schema,
        schema::{Checker, Detail},
    },
    wire,
    wire::{Json, Payload},
};
use toolsift_util::text;

use super::input::Input;

#[rustfmt::skip]
const KEYWORDS: &[&str] = &[
    "type", "properties", "items", "required", "anyOf", "oneOf", "allOf", "$ref", "#", "#/$defs/a", "#/properties/a", "$defs", "a", "b", "a b", "",
    "object", "array", "string", "integer", "number", "boolean", "null", "enum", "const", "not", "if", "then", "else", "description", "default",
    "additionalProperties", "unevaluatedProperties", "patternProperties", "propertyNames", "dependentSchemas", "prefixItems", "contains",
    "uniqueItems", "minItems", "minimum", "multipleOf", "maxLength", "pattern", "(a*)*b", "1", "true", "x-mcp-header", "~", "/",
];

/// A schema whose keywords mostly have values of the right kind.
fn subschema(input: &mut Input, levels: usize) -> Value {
    let mut schema = json!({});
    for _ in 0..input.below(4) {
        let (keyword, value) = match input.below(if levels == 0 { 5 } else { 10 }) {
            0 => (
                "type".into(),
                input.pick(&["object", "array", "string", "integer", "number", "boolean"]).into(),
            ),
            1 => ("$ref".into(), input.pick(&["#", "#/$defs/a", "#/$defs/b", "#/properties/a"]).into()),
            2 => (input.pick(&["required", "enum"]).into(), json!([input.word()])),
            3 | 4 => (input.word(), input.json()),
            5 | 6 => {
                let named = ["a".into(), input.word()].map(|name| (name, subschema(input, levels - 1)));
                (
                    input.pick(&["properties", "properties", "$defs", "patternProperties"]).into(),
                    named.into_iter().collect(),
                )
            }
            7 | 8 => {
                let branches = (0..=input.below(3)).map(|_| subschema(input, levels - 1)).collect();
                (input.pick(&["anyOf", "oneOf", "allOf", "prefixItems"]).into(), branches)
            }
            _ => {
                let keywords = [
                    "items",
                    "not",
                    "if",
                    "then",
                    "contains",
                    "additionalProperties",
                    "unevaluatedProperties",
                ];
                (input.pick(&keywords).into(), subschema(input, levels - 1))
            }
        };
        schema[keyword] = value;
    }
    schema
}

/// One that a server could have listed.
fn root(input: &mut Input) -> Option<Value> {
    let mut root = subschema(input, 5);
    root["type"] = "object".into();
    wire::tree(&root.to_string()).ok()
}

pub fn signatures(bytes: &[u8]) {
    let mut input = Input::new(bytes, KEYWORDS);
    let Some(schema) = root(&mut input) else { return };
    let signature = schema::signature(&schema, input.pick(&Detail::LEVELS));
    assert_eq!(text::escape_unprintable(&signature), signature);
    // Indenting and escaping each multiply the size, but only so far.
    assert!(signature.len() <= 1000 + 300 * schema.to_string().len());
    assert!(schema::parameter_text(&schema).len() <= (16 << 10) + 2 * schema.to_string().len());
}

pub fn vendor_schemas(bytes: &[u8]) {
    let Some(original) = root(&mut Input::new(bytes, KEYWORDS)) else { return };
    let flat = schema::for_vendors(&original);
    assert!(["oneOf", "anyOf", "allOf", "enum", "not"].iter().all(|keyword| flat.get(keyword).is_none()));
    let names = flat["properties"].as_object().unwrap().keys();
    let is_legal = |c: char| c.is_ascii_alphanumeric() || "_.-".contains(c);
    assert!(names.clone().all(|name| (1..=64).contains(&name.len()) && name.chars().all(is_legal)));

    let inlined = schema::without_references(&flat);
    assert!(wire::weight(&inlined) <= (2 << 20) + 8 * wire::weight(&flat));
    assert!(wire::fields(&inlined["properties"]).all(|(_, property)| property.get("$ref").is_none()));

    let sent = Payload::of(names.map(|name| (name, 1)).collect());
    let restored = schema::restore_names(&original, sent.clone());
    assert_eq!(restored.keys().len(), sent.keys().len());
    assert!(wire::fields(&original["properties"]).all(|(name, _)| restored.raw(name).is_some()));
}

/// A refusal gives a reason, and the arguments stay an object.
pub fn schema_checks(bytes: &[u8]) {
    let mut input = Input::new(bytes, KEYWORDS);
    let arguments = Json::of(&json!({"a": input.json(), input.word(): input.json()}));
    let Some(checker) = root(&mut input).map(Checker::new) else { return };
    match checker.check(&arguments) {
        Ok(accepted) => assert!(accepted.parsed.is_none_or(|parsed| parsed.is_object())),
        Err(problems) => assert!(!problems.is_empty() && problems.concat().len() < 16 << 10),
    }
}
