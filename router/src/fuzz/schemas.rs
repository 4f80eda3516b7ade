//! Fuzz checks for the code that walks a tool's JSON Schema.

use serde_json::{Value, json};
use toolsift_protocol::{
    tool::schema::{self, SchemaChecker, SignatureDetail},
    wire::{self, Json, Payload},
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

/// Generates a JSON Schema in which most keywords have a value of the right type.
fn subschema(input: &mut Input, levels: usize) -> Value {
    const TYPES: &[&str] = &["object", "array", "string", "integer", "number", "boolean"];
    const TAKE_NAMED_SCHEMAS: &[&str] = &["properties", "properties", "$defs", "patternProperties"];
    const TAKE_ONE_SCHEMA: &[&str] =
        &["items", "not", "if", "then", "contains", "additionalProperties", "unevaluatedProperties"];
    let mut schema = json!({});
    for _ in 0..input.below(4) {
        let (keyword, value) = match input.below(if levels == 0 { 5 } else { 10 }) {
            0 => ("type".into(), input.pick(TYPES).into()),
            1 => ("$ref".into(), input.pick(&["#", "#/$defs/a", "#/$defs/b", "#/properties/a"]).into()),
            2 => (input.pick(&["required", "enum"]).into(), json!([input.word()])),
            3 | 4 => (input.word(), input.json()),
            5 | 6 => {
                let named = ["a".into(), input.word()].map(|name| (name, subschema(input, levels - 1)));
                (input.pick(TAKE_NAMED_SCHEMAS).into(), named.into_iter().collect())
            }
            7 | 8 => {
                let branches = (0..=input.below(3)).map(|_| subschema(input, levels - 1)).collect();
                (input.pick(&["anyOf", "oneOf", "allOf", "prefixItems"]).into(), branches)
            }
            _ => (input.pick(TAKE_ONE_SCHEMA).into(), subschema(input, levels - 1)),
        };
        schema[keyword] = value;
    }
    schema
}

/// Generates a tool's input schema. Returns `None` if the schema is past the parsing limits, since toolsift
/// would not accept such a tool from a server.
fn root(input: &mut Input) -> Option<Value> {
    let mut root = subschema(input, 5);
    root["type"] = "object".into();
    wire::parse_json(&root.to_string()).ok()
}

/// Checks that a schema's signature is printable, and that the signature and the indexed text stay in
/// proportion to the schema's size.
pub fn signatures(bytes: &[u8]) {
    let mut input = Input::new(bytes, KEYWORDS);
    let Some(schema) = root(&mut input) else { return };
    let signature = schema::signature(&schema, input.pick(&SignatureDetail::LEVELS));
    assert_eq!(text::escape_unprintable(&signature), signature);
    // Indentation and escaping each make the signature larger than the schema, but by a bounded factor.
    assert!(signature.len() <= 1000 + 300 * schema.to_string().len());
    assert!(schema::parameter_text(&schema).len() <= (16 << 10) + 2 * schema.to_string().len());
}

/// Checks that a schema converted for model vendors obeys their rules, and that renamed parameters get
/// their original names back.
pub fn vendor_schemas(bytes: &[u8]) {
    let Some(original) = root(&mut Input::new(bytes, KEYWORDS)) else { return };
    let flat = schema::for_vendors(&original);
    assert!(["oneOf", "anyOf", "allOf", "enum", "not"].iter().all(|keyword| flat.get(keyword).is_none()));
    let names = flat["properties"].as_object().unwrap().keys();
    let is_legal = |c: char| c.is_ascii_alphanumeric() || "_.-".contains(c);
    assert!(names.clone().all(|name| (1..=64).contains(&name.len()) && name.chars().all(is_legal)));

    let inlined = schema::without_references(&flat);
    assert!(wire::memory_size(&inlined) <= (2 << 20) + 8 * wire::memory_size(&flat));
    assert!(wire::fields(&inlined["properties"]).all(|(_, property)| property.get("$ref").is_none()));

    let sent = Payload::from_value(names.map(|name| (name, 1)).collect());
    let restored = schema::restore_names(&original, sent.clone());
    assert_eq!(restored.keys().len(), sent.keys().len());
    assert!(wire::fields(&original["properties"]).all(|(name, _)| restored.raw(name).is_some()));
}

/// Checks that validating arguments either refuses them with a short reason, or leaves them a JSON object.
pub fn schema_checks(bytes: &[u8]) {
    let mut input = Input::new(bytes, KEYWORDS);
    let arguments = Json::new(&json!({"a": input.json(), input.word(): input.json()}));
    let Some(checker) = root(&mut input).map(SchemaChecker::new) else { return };
    match checker.check(&arguments) {
        Ok(accepted) => assert!(accepted.parsed.is_none_or(|parsed| parsed.is_object())),
        Err(problems) => assert!(!problems.is_empty() && problems.concat().len() < 16 << 10),
    }
}
