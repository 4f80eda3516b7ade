//! Large, deep or recursive tool definitions cost time and memory only in proportion to their size.

use crate::support::*;

/// Returns a memory-capped world with one tool, `a__run`, whose input schema is `schema`.
fn world_with_schema(schema: Value) -> World {
    let schema = with(json!({"type": "object"}), schema);
    World::with_memory_cap().with_upstream(
        json!({"tools": [{"name": "run", "description": "Runs a script", "inputSchema": schema}]}),
        json!({}),
    )
}

/// Applies `wrap` to `innermost`, `levels` times over.
fn nest(levels: usize, innermost: Value, wrap: impl Fn(Value) -> Value) -> Value {
    (0..levels).fold(innermost, |inner, _| wrap(inner))
}

#[test]
fn a_recursive_schema_leaves_no_work_running() {
    let filter = json!({"$ref": "#/$defs/filter"});
    let operator = |name: &str, operand: &Value| json!({"type": "object", "properties": {"op": {"const": name}, "of": operand}, "required": ["op", "of"]});
    let list = json!({"type": "array", "items": filter});
    let branches = ["and", "or", "not", "eq"].map(|name| operator(name, &list));
    let any = json!({"anyOf": [branches[0], branches[1], branches[2], branches[3], {"type": "string"}]});
    let world = world_with_schema(json!({"properties": {"where": filter}, "$defs": {"filter": any}}));
    let mut client = world.serve();
    for levels in [10, 40] {
        let arguments = json!({"where": nest(levels, 1.into(), |inner| json!({"of": [inner], "op": "and"}))});
        let result = client.call("a__run", arguments.clone());
        assert!(text(&result).contains("Fix its arguments") || report(&result)["arguments"] == arguments);
    }
    eventually("no thread is running", || is_idle(&client.process.as_ref().unwrap().0));
    client.close();
}

#[test]
fn deep_nesting_does_not_take_exponential_time() {
    let lists = nest(30, json!({}), |inner| json!({"type": ["array", "array"], "items": inner}));
    let closed = nest(24, json!({}), |inner| json!({"allOf": [inner], "unevaluatedProperties": false}));
    let world = world_with_schema(json!({"properties": {"lists": lists, "closed": closed}}));
    let escaped = |text: &str| text.replace('\\', r"\u005c").replace('"', r"\u0022");
    let strings =
        nest(30, "x".into(), |inner| format!(r#"{{"a":"{}"}}"#, escaped(inner.as_str().unwrap())).into());
    let mut client = world.serve();
    assert_eq!(client.found_tools("script"), ["a__run"]);
    for arguments in [
        json!({"text": strings}),
        json!({"lists": nest(30, 1.into(), |inner| json!([inner]))}),
        json!({"closed": {}}),
    ] {
        assert_eq!(report(&client.call("a__run", arguments.clone()))["arguments"], arguments);
    }
    client.close();
}

#[test]
fn thousands_of_branches_are_merged_into_a_flat_schema() {
    let branches: Value = (0..3000).map(|n| json!({"properties": {"kind": {"const": n}}})).collect();
    let world = world_with_schema(json!({"oneOf": branches}));
    let (_proxy, url) = world.serve_http(&[]);
    let (_, selected) = post(&url, "/v1/select", None, &json!({"query": "script", "format": "openai"}));
    let kinds = &selected["tools"][0]["function"]["parameters"]["properties"]["kind"]["anyOf"];
    assert_eq!(*kinds, Value::from_iter((0..3000).map(|n| json!({"const": n}))));
}

#[test]
fn five_million_numbers_pass_through_within_twenty_times_their_size_in_memory() {
    let world =
        world_with_schema(json!({"properties": {"rows": {"type": "array", "items": {"type": "integer"}}}}));
    let rows = format!("[{}0]", "0,".repeat(4_999_999));
    let arguments =
        json!({"name": "a__run", "arguments": {"rows": "ROWS", "do": {"raw": "{}"}}, "idempotency_key": "k"});
    let call = json!({"jsonrpc": "2.0", "id": 99, "method": "tools/call", "params": {"name": "call_tool", "arguments": arguments}});
    let mut client = world.serve();
    client.write(&call.to_string().replace("\"ROWS\"", &rows));
    assert_eq!(client.reply(99)["result"], json!({}));
    assert!(std::fs::read_to_string(world.path("a.log")).unwrap().contains(&rows));
}

#[test]
fn tokens_are_counted_in_a_description_that_repeats_one_character_for_a_megabyte() {
    let descriptions =
        [" ", "a", "天", "\n"].map(|unit| format!("Pads {} text", unit.repeat(1_000_000 / unit.len())));
    let tools: Value =
        descriptions.iter().enumerate().map(|(n, text)| tool(&format!("t{n}"), text)).collect();
    let status = World::with_memory_cap()
        .with_upstream(json!({"tools": tools}), json!({}))
        .run(&["status", "--json"])
        .json();
    assert!(status["tools"] == 4 && status["tokens"]["without"].as_u64() > Some(100_000), "{status}");
}

#[test]
fn a_tool_whose_schema_is_too_deep_is_left_out_with_that_reason() {
    let deep = |levels| {
        (0..levels).fold(json!({}), |inner, _| json!({"type": "object", "properties": {"a": inner}}))
    };
    let world = World::new();
    let tools = json!([{"name": "deep", "inputSchema": deep(70)}, {"name": "fine", "inputSchema": deep(50)}]);
    let file = world.write("catalog.json", json!({"servers": {"a": {"tools": tools}}}).to_string());
    let output = world.run(&["status", "--catalog", &file]);
    assert_has(&(output.stdout + &output.stderr), &["1 of its tools are left out", "nesting limit"]);
}
