//! Arguments reach the server as they were sent.

use proptest::{
    prelude::*,
    sample::select,
    strategy::ValueTree,
    test_runner::{Config, RngSeed, TestRunner},
};

use crate::support::*;

fn taking(name: &str, schema: Value) -> Value {
    with(tool(name, ""), json!({"inputSchema": with(json!({"type": "object"}), schema)}))
}

fn world(schema: Value) -> World {
    World::new().one(json!({"tools": [taking("run", schema)]}), json!({"pin": ["*"], "scripts": true}))
}

/// Sends `arguments` through the call tool, as a listed tool and from a script, and checks the server's log and the audit log.
#[track_caller]
fn assert_forwarded(schema: Value, arguments: Value) {
    let world = world(schema);
    let mut client = world.serve();
    report(&client.call("a__run", arguments.clone()));
    report(&client.tool("a__run", arguments.clone()));
    report(&client.tool("run_script", json!({"code": format!("return await call('a__run', {arguments})")})));
    client.close();
    let received =
        world.received("a", "tools/call").into_iter().map(|call| call["params"]["arguments"].clone());
    let recorded = world.audit(&[]).into_iter().map(|row| row["arguments"].clone());
    assert_eq!(received.chain(recorded).collect::<Vec<_>>(), vec![arguments; 6]);
}

#[test]
fn a_null_in_a_map_of_strings_is_forwarded() {
    let strings = json!({"type": "object", "additionalProperties": {"type": "string"}});
    assert_forwarded(json!({"properties": {"where": strings}}), json!({"where": {"owner": null}}));
}

#[test]
fn a_null_for_any_property_is_forwarded() {
    let properties = json!({
        "id": {"type": "string"}, "assignee": {"type": "string"}, "state": {"type": "string", "enum": ["open"]},
        "labels": {"items": {"type": "string"}}, "due": {"anyOf": [{"type": "string"}, {"type": "integer"}]},
    });
    assert_forwarded(
        json!({"properties": properties, "required": ["id"]}),
        json!({"id": null, "assignee": null, "state": null, "labels": ["a", null], "due": null}),
    );
}

#[test]
fn a_required_property_with_a_default_may_be_left_out_and_is_not_filled_in() {
    let properties = json!({"scale": {"enum": ["css"], "default": "css"}, "kind": {"$ref": "#/$defs/kind"}});
    let schema = json!({"properties": properties, "required": ["scale"], "allOf": [{"required": ["kind"]}], "$defs": {"kind": {"default": 1}}});
    assert_forwarded(schema, json!({}));
}

#[test]
fn a_value_that_seems_to_fit_two_branches_of_a_one_of_is_forwarded() {
    let branches = ["date", "date-time"].map(|format| json!({"type": "string", "format": format}));
    assert_forwarded(json!({"properties": {"day": {"oneOf": branches}}}), json!({"day": "2026-01-01"}));
}

#[test]
fn bounds_and_patterns_are_left_to_the_server() {
    let properties =
        json!({"n": {"maximum": 5}, "code": {"pattern": "^a$", "maxLength": 1}, "list": {"minItems": 1}});
    assert_forwarded(json!({"properties": properties}), json!({"n": 6, "code": "bb", "list": []}));
}

#[test]
fn a_parameter_named_arguments_is_never_unwrapped() {
    let own = json!({"properties": {"arguments": {"type": "object"}}, "required": ["arguments"]});
    for schema in [json!({"$ref": "#/$defs/own", "$defs": {"own": own}}), json!({"allOf": [own]}), json!({})]
    {
        assert_forwarded(schema, json!({"arguments": {"x": 1}}));
    }
    assert_forwarded(json!({}), json!({"name": "run", "arguments": {"x": 1}}));
}

#[test]
fn arguments_beside_the_name_lose_nothing() {
    let world = world(json!({"properties": {"params": {"type": "object"}}}));
    let mut client = world.serve();
    for (sent, arrived) in [
        (json!({"params": {"x": 1}}), json!({"params": {"x": 1}})),
        (json!({"arguments": {}, "id": 7, "owner": null}), json!({"id": 7, "owner": null})),
    ] {
        let result = client.tool("call_tool", with(json!({"name": "a__run"}), sent));
        assert_eq!(report(&result)["arguments"], arrived);
    }
    let unclear = client.tool("call_tool", json!({"name": "a__run", "arguments": {"id": 7}, "owner": null}));
    assert_has(refusal(&unclear), &["unclear", "owner"]);
}

#[test]
fn a_call_with_two_readings_is_refused() {
    let tools = [taking("delete", json!({"properties": {"where": {}}})), taking("free", json!({}))];
    let world = World::new().one(json!({"tools": tools}), json!({}));
    let mut client = world.serve();
    let filter = json!({"where": {"id": 7}});
    for sent in [
        json!({"name": "a__delete", "tool_name": "a__free"}),
        json!({"name": "a__delete", "args": filter, "reason": "old"}),
        json!({"name": "a__free", "params": filter}),
    ] {
        assert_has(refusal(&client.tool("call_tool", sent)), &["unclear"]);
    }
    assert!(world.received("a", "tools/call").is_empty());
    for sent in [json!({"args": filter.to_string()}), json!({"args": filter, "arguments": {}})] {
        let result = client.tool("call_tool", with(json!({"name": "a__delete"}), sent));
        assert_eq!(report(&result)["arguments"], filter);
    }
}

#[test]
fn a_script_cannot_send_what_json_would_turn_into_something_else() {
    let world = world(json!({}));
    let mut client = world.serve();
    let mut run = |arguments: &str| {
        client.tool("run_script", json!({"code": format!("return await call('a__run', {arguments})")}))
    };
    assert_has(refusal(&run("{limit: 0 / 0}")), &["\"limit\" is NaN"]);
    assert_has(refusal(&run("{where: Promise.resolve({id: 1})}")), &["\"where\" is a promise"]);
    for owner in ["undefined", "() => 1", "new Date('x')", "/a/", "[undefined]"] {
        assert_has(refusal(&run(&format!("{{where: {{owner: {owner}}}}}"))), &["the argument"]);
    }
    assert_eq!(report(&run("{cursor: undefined}"))["arguments"], json!({}));
    assert_eq!(report(&run("{where: new Map([['id', 1]])}"))["arguments"], json!({"where": {"id": 1}}));
}

#[test]
fn a_servers_refusal_of_the_arguments_comes_with_the_signature() {
    let world = world(json!({"properties": {"limit": {"type": "integer", "maximum": 5}}}));
    let mut client = world.serve();
    let failure = json!({"content": [{"type": "text", "text": "no"}], "isError": true});
    let doubtful = json!({"limit": 6, "do": answering(failure.clone())});
    let refused = client.call("a__run", doubtful.clone());
    assert_eq!(refusal(&refused), "no");
    assert_has(refused["content"][1]["text"].as_str().unwrap(), &["signature of a__run", "limit?: "]);
    let as_error = client.perform(json!({"error": {"code": -32602, "message": "bad"}}));
    assert_has(refusal(&as_error), &["bad", "limit?: "]);

    assert_eq!(client.perform(answering(failure.clone())), failure);
    assert_eq!(client.tool("a__run", doubtful), failure);
}

fn values() -> impl Strategy<Value = Value> {
    let plain = select(
        json!([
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
        ])
        .as_array()
        .unwrap()
        .clone(),
    );
    plain.prop_recursive(3, 12, 3, |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..3).prop_map(Value::from),
            prop::collection::vec(("[ab]|a1", inner), 0..3).prop_map(|fields| fields.into_iter().collect()),
        ]
    })
}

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

/// Whether `arrived` is `sent`, in which some strings may have been parsed as JSON.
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
fn generated_arguments_arrive_as_sent_and_no_valid_ones_are_refused() {
    let mut runner = TestRunner::new(Config { rng_seed: RngSeed::Fixed(7), ..Config::default() });
    let tree = json!({"type": ["array", "number"], "items": {"$ref": "#/$defs/tree"}});
    let cases = prop::collection::vec((schemas(), prop::collection::vec(values(), 4)), 600);
    let cases = cases.new_tree(&mut runner).unwrap().current();
    let as_tool = |(number, (schema, _)): (usize, &(Value, _))| {
        read_only(taking(
            &format!("t{number}"),
            json!({"properties": {"v": {"allOf": [schema]}}, "$defs": {"tree": tree}}),
        ))
    };
    let tools: Vec<_> = cases.iter().enumerate().map(as_tool).collect();
    let world = World::new().one(json!({"tools": tools}), json!({}));
    let mut client = world.serve();
    let (mut valid, mut parsed, mut refused) = (0, 0, 0);
    for (tool, (_, values)) in tools.iter().zip(&cases) {
        let validator = jsonschema::validator_for(&tool["inputSchema"]).unwrap();
        // Models often send a value as a string of its JSON.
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
