//! Arguments reach the server as the client sent them, and an ambiguous call is refused.

use super::tool_with_schema;
use crate::support::*;

/// Returns a world with one pinned tool, `a__run`, whose input schema is `schema`.
fn world_with_schema(schema: Value) -> World {
    World::new().with_upstream(
        json!({"tools": [tool_with_schema("run", schema)]}),
        json!({"pin": ["*"], "scripts": true}),
    )
}

/// Sends `arguments` through `call_tool`, as a direct call and from a script. Asserts that the server and the
/// audit log got the arguments unchanged all three times.
#[track_caller]
fn assert_forwarded(schema: Value, arguments: Value) {
    let world = world_with_schema(schema);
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
fn arguments_that_are_placed_beside_the_tools_name_are_forwarded() {
    let world = world_with_schema(json!({"properties": {"params": {"type": "object"}}}));
    let mut client = world.serve();
    for (sent, arrived) in [
        (json!({"params": {"x": 1}}), json!({"params": {"x": 1}})),
        (json!({"arguments": {}, "id": 7, "owner": null}), json!({"id": 7, "owner": null})),
    ] {
        let result = client.tool("call_tool", with(json!({"name": "a__run"}), sent));
        assert_eq!(report(&result)["arguments"], arrived);
    }
    let unclear = client.tool("call_tool", json!({"name": "a__run", "arguments": {"id": 7}, "owner": null}));
    assert_has(error_text(&unclear), &["unclear", "owner"]);
}

#[test]
fn an_ambiguous_call_is_refused() {
    let tools = [
        tool_with_schema("delete", json!({"properties": {"where": {}}})),
        tool_with_schema("free", json!({})),
    ];
    let world = World::new().with_upstream(json!({"tools": tools}), json!({}));
    let mut client = world.serve();
    let filter = json!({"where": {"id": 7}});
    for sent in [
        json!({"name": "a__delete", "tool_name": "a__free"}),
        json!({"name": "a__delete", "args": filter, "reason": "old"}),
        json!({"name": "a__free", "params": filter}),
    ] {
        assert_has(error_text(&client.tool("call_tool", sent)), &["unclear"]);
    }
    assert!(world.received("a", "tools/call").is_empty());
    for sent in [json!({"args": filter.to_string()}), json!({"args": filter, "arguments": {}})] {
        let result = client.tool("call_tool", with(json!({"name": "a__delete"}), sent));
        assert_eq!(report(&result)["arguments"], filter);
    }
}

#[test]
fn a_script_cannot_send_a_value_that_json_would_change() {
    let world = world_with_schema(json!({}));
    let mut client = world.serve();
    let mut run = |arguments: &str| {
        client.tool("run_script", json!({"code": format!("return await call('a__run', {arguments})")}))
    };
    assert_has(error_text(&run("{limit: 0 / 0}")), &["\"limit\" is NaN"]);
    assert_has(error_text(&run("{where: Promise.resolve({id: 1})}")), &["\"where\" is a promise"]);
    for owner in ["undefined", "() => 1", "new Date('x')", "/a/", "[undefined]"] {
        assert_has(error_text(&run(&format!("{{where: {{owner: {owner}}}}}"))), &["the argument"]);
    }
    assert_eq!(report(&run("{cursor: undefined}"))["arguments"], json!({}));
    assert_eq!(report(&run("{where: new Map([['id', 1]])}"))["arguments"], json!({"where": {"id": 1}}));
}

#[test]
fn a_servers_refusal_of_the_arguments_comes_with_the_tools_signature() {
    let world = world_with_schema(json!({"properties": {"limit": {"type": "integer", "maximum": 5}}}));
    let mut client = world.serve();
    let failure = json!({"content": [{"type": "text", "text": "no"}], "isError": true});
    let doubtful = json!({"limit": 6, "do": reply_step(failure.clone())});
    let refused = client.call("a__run", doubtful.clone());
    assert_eq!(error_text(&refused), "no");
    assert_has(refused["content"][1]["text"].as_str().unwrap(), &["signature of a__run", "limit?: "]);
    let as_error = client.perform(json!({"error": {"code": -32602, "message": "bad"}}));
    assert_has(error_text(&as_error), &["bad", "limit?: "]);

    assert_eq!(client.perform(reply_step(failure.clone())), failure);
    assert_eq!(client.tool("a__run", doubtful), failure);
}
