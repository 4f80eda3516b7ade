//! Tests of which arguments the schema check accepts, parses and refuses.

use serde_json::json;

use super::*;

fn check(schema: Value, arguments: Value) -> Result<Value, Vec<String>> {
    let accepted = SchemaChecker::new(schema).check(&Json::new(&arguments))?;
    Ok(accepted.parsed.map_or(arguments, |parsed| parsed.to_value().unwrap()))
}

#[test]
fn a_string_is_parsed_only_where_no_string_is_allowed() {
    let schema = json!({"type": "object", "properties": {
        "count": {"type": "integer"},
        "maybe": {"anyOf": [{"type": "boolean"}, {"type": "null"}]},
        "either": {"type": ["string", "number"]},
        "list": {"type": "array", "items": {"type": "number"}},
        "inner": {"anyOf": [{"properties": {"n": {"type": "integer"}}, "type": "object"}, {"type": "null"}]},
    }});
    let sent =
        json!({"count": "5", "maybe": "true", "either": "7", "list": "[\"1.5\"]", "inner": {"n": "2"}});
    let parsed = json!({"count": 5, "maybe": true, "either": "7", "list": [1.5], "inner": {"n": 2}});
    assert_eq!(check(schema, sent), Ok(parsed));
}

#[test]
fn a_string_that_does_not_hold_the_demanded_type_is_refused() {
    let schema = json!({"type": "object", "properties": {"count": {"type": "integer"}}});
    let refusal = check(schema.clone(), json!({"count": "five"})).unwrap_err();
    assert_eq!(refusal, [r#"count: "five" is not of type "integer""#]);
    assert!(check(schema, json!({"count": "5.5"})).is_err());
}

#[test]
fn strings_are_not_parsed_if_two_branches_parse_them_differently() {
    let branch = |name: &str| json!({"properties": {name: {"type": "integer"}}});
    let sent = json!({"a": "1", "b": "2"});
    assert_eq!(check(json!({"anyOf": [branch("a"), branch("b")]}), sent.clone()), Ok(sent));
}

#[test]
fn arguments_with_a_lone_surrogate_are_forwarded_unchanged() {
    let checker = SchemaChecker::new(json!({"properties": {"n": {"type": "integer"}}}));
    let accepted = checker.check(&Json::parse(r#"{"n": "1", "text": "\ud83d"}"#).unwrap()).unwrap();
    assert!(accepted.parsed.is_none());
}

#[test]
fn each_of_the_four_kinds_of_violation_has_a_message() {
    let schema = json!({"required": ["id"], "additionalProperties": false, "properties": {
        "id": {}, "rows": {"items": {"type": "object"}}, "state": {"enum": ["open"]},
    }});
    assert_eq!(
        check(schema, json!({"rows": [{}, 7], "state": "shut", "extra": 1})).unwrap_err(),
        [
            r#""id" is a required property"#,
            r#"rows.1: 7 is not of type "object""#,
            r#"state: "shut" is not one of ["open"]"#,
            r#""extra" is not an allowed property"#,
        ]
    );
}

#[test]
fn a_circular_remote_or_dangling_reference_refuses_nothing() {
    for reference in ["#", "https://example.com/schema.json", "#/missing"] {
        assert_eq!(check(json!({"$ref": reference}), json!({"a": 1})), Ok(json!({"a": 1})));
    }
}

#[test]
fn what_any_draft_or_dialect_allows_passes_unchanged() {
    let nested = json!({"$id": "https://example.com/a", "$defs": {"n": {}}, "items": {"$ref": "#/$defs/n"}});
    for (schema, value) in [
        (json!({"prefixItems": [{"type": "integer"}]}), json!(["5"])),
        (json!({"$ref": "#/$defs/any", "type": "integer", "$defs": {"any": {}}}), json!("5")),
        (json!({"$defs": {"n": {"type": "integer"}}, "items": nested}), json!([["5"]])),
        (json!({"type": "int", "required": true, "enum": []}), json!({})),
        (json!({"enum": [1, [2]]}), json!(1.0)),
    ] {
        assert_eq!(check(schema.clone(), value.clone()), Ok(value), "{schema}");
    }
}
