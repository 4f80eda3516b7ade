//! Compares toolsift's validation of arguments with the `jsonschema` crate, on generated schemas and values.

use proptest::{
    prelude::*,
    sample::select,
    strategy::ValueTree,
    test_runner::{Config, RngSeed, TestRunner},
};

use super::tool_with_schema;
use crate::support::*;

/// Generates small JSON values. Some of their strings hold JSON themselves.
fn values() -> impl Strategy<Value = Value> {
    let leaves = json!([
        null,
        true,
        0,
        1,
        1.0,
        2.5,
        -3,
        6,
        "",
        "a",
        "ab1",
        "天",
        "6",
        "true",
        "null",
        "[1]",
        "{\"a\":\"1\"}"
    ]);
    select(leaves.as_array().unwrap().clone()).prop_recursive(3, 12, 3, |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..3).prop_map(Value::from),
            prop::collection::vec(("[ab]|a1", inner), 0..3).prop_map(|fields| fields.into_iter().collect()),
        ]
    })
}

/// Generates schemas that nest and combine the common keywords.
fn schemas() -> impl Strategy<Value = Value> {
    let rules = json!([
        {"type": "integer"}, {"type": "boolean"}, {"type": ["string", "null"]}, {"type": "object"}, {"type": "array"},
        {"minimum": 1}, {"maxLength": 1}, {"pattern": "^[a-z]+[0-9]$"}, {"format": "date"}, {"minItems": 1},
        {"required": ["a"]}, {"default": 1}, {"enum": [1, "a", [0], {"a": 1.0}]}, {"const": 1}, {"not": {}},
        {"additionalProperties": false}, {"unevaluatedProperties": false}, {"$ref": "#/$defs/tree"}, {},
    ]);
    select(rules.as_array().unwrap().clone()).prop_recursive(4, 24, 3, |inner| {
        let of_one = select(vec!["not", "items", "contains", "additionalProperties", "if", "then", "else"]);
        let of_many = select(vec!["anyOf", "oneOf", "allOf", "prefixItems"]);
        let by_name = select(vec!["properties", "properties", "patternProperties", "dependentSchemas"]);
        let rule = prop_oneof![
            inner.clone(),
            (of_one, inner.clone()).prop_map(|(keyword, inner)| json!({keyword: inner})),
            (of_many, prop::collection::vec(inner.clone(), 1..3))
                .prop_map(|(keyword, all)| json!({keyword: all})),
            (by_name, "[ab]", inner).prop_map(|(keyword, name, inner)| json!({keyword: {name: inner}})),
        ];
        prop::collection::vec(rule, 1..4).prop_map(|rules| rules.into_iter().fold(json!({}), with))
    })
}

/// Returns true if `arrived` equals `sent`, except that some strings may have been parsed as JSON.
fn is_same_but_for_parsing(sent: &Value, arrived: &Value) -> bool {
    match (sent, arrived) {
        (Value::String(text), _) if !arrived.is_string() && !arrived.is_null() => {
            serde_json::from_str(text).is_ok_and(|parsed| is_same_but_for_parsing(&parsed, arrived))
        }
        (Value::Array(sent), Value::Array(arrived)) => {
            sent.len() == arrived.len()
                && sent.iter().zip(arrived).all(|(a, b)| is_same_but_for_parsing(a, b))
        }
        (Value::Object(sent), Value::Object(arrived)) => {
            sent.keys().eq(arrived.keys())
                && sent.values().zip(arrived.values()).all(|(a, b)| is_same_but_for_parsing(a, b))
        }
        _ => sent == arrived,
    }
}

#[test]
fn valid_arguments_arrive_unchanged_and_invalid_ones_are_at_most_parsed() {
    let mut runner = TestRunner::new(Config { rng_seed: RngSeed::Fixed(7), ..Config::default() });
    let tree = json!({"type": ["array", "number"], "items": {"$ref": "#/$defs/tree"}});
    let cases = prop::collection::vec((schemas(), prop::collection::vec(values(), 4)), 600);
    let cases = cases.new_tree(&mut runner).unwrap().current();
    let as_tool = |(number, (schema, _)): (usize, &(Value, _))| {
        read_only(tool_with_schema(
            &format!("t{number}"),
            json!({"properties": {"v": {"allOf": [schema]}}, "$defs": {"tree": tree}}),
        ))
    };
    let tools: Vec<_> = cases.iter().enumerate().map(as_tool).collect();
    let world = World::new().with_upstream(json!({"tools": tools}), json!({}));
    let mut client = world.serve();
    let mut valid = 0;
    let mut parsed = 0;
    let mut refused = 0;
    for (tool, (_, values)) in tools.iter().zip(&cases) {
        let validator = jsonschema::validator_for(&tool["inputSchema"]).unwrap();
        // Models often send a value as a string that holds its JSON, so each value is tried in both forms.
        for value in values.iter().flat_map(|value| [value.clone(), value.to_string().into()]) {
            let sent = json!({"v": value});
            let result = client.call(&format!("a__{}", tool["name"].as_str().unwrap()), sent.clone());
            if validator.is_valid(&sent) {
                assert_eq!(report(&result)["arguments"], sent, "{tool}");
                valid += 1;
            } else if result["isError"] == true {
                refused += 1;
            } else {
                let arrived = &report(&result)["arguments"];
                assert!(is_same_but_for_parsing(&sent, arrived), "{sent} arrived as {arrived} at {tool}");
                parsed += usize::from(*arrived != sent);
            }
        }
    }
    assert!(valid > 500 && parsed > 50 && refused > 200, "{valid} valid, {parsed} parsed, {refused} refused");
}
