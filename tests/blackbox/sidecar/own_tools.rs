//! A client's own tools, which the sidecar ranks with the servers' tools and never runs.

use super::{FORMATS, selected_tools, text_message, tool_call, tool_definitions, tool_names};
use crate::{search::world_with_zoo, support::*};

/// Returns a tool in the vendor's `format`, with parts that toolsift would change or drop if it converted the tool.
fn own_tool(format: &str, name: &str, description: &str) -> Value {
    let schema =
        json!({"type": "object", "properties": {"a b": {"pattern": "(?=x)"}}, "$defs": {"unused": {}}});
    let named = json!({"name": name, "description": description, "vendorField": 1});
    match format {
        "mcp" => with(named, json!({"inputSchema": schema})),
        "openai" => {
            json!({"type": "function", "function": with(named, json!({"parameters": schema, "strict": true}))})
        }
        "openai-responses" => with(named, json!({"type": "function", "parameters": schema, "strict": true})),
        "anthropic" => with(named, json!({"input_schema": schema})),
        _ => with(named, json!({"parameters": schema})),
    }
}

/// Returns `tools` as the vendor's API takes them.
fn tool_list(format: &str, tools: Vec<Value>) -> Value {
    if format == "gemini" { json!([{"functionDeclarations": tools}]) } else { tools.into() }
}

fn shop(format: &str) -> Value {
    let tools = [("_refund", "Refunds an order"), ("track", "Locates a parcel"), ("mail", "Prints a label")];
    tool_list(format, tools.map(|(name, description)| own_tool(format, name, description)).into())
}

#[test]
fn an_own_tool_is_selected_only_when_it_fits_and_comes_back_as_it_was_given() {
    let world = world_with_zoo(json!({}));
    let (_proxy, url) = world.serve_http(&[]);
    for format in FORMATS {
        let select = |query| {
            post(
                &url,
                "/v1/select",
                None,
                &json!({"query": query, "limit": 1, "format": format, "tools": shop(format)}),
            )
            .1
        };
        let expected = tool_list(format, vec![own_tool(format, "_refund", "Refunds an order")]);
        assert_eq!(select("refund an order")["tools"], expected);
        assert_eq!(tool_names(&select("count the otters")), ["a__otters"]);
    }
}

#[test]
fn a_search_finds_an_own_tool_and_the_next_selection_has_it() {
    let world = world_with_zoo(json!({}));
    let (_proxy, url) = world.serve_http(&[]);
    for format in &FORMATS[1..] {
        let common = json!({"format": format, "search": true, "tools": shop(format)});
        let (call, message) =
            tool_call(format, "search_tools", json!({"query": "refund an order", "limit": 1}));
        let results = post(&url, "/v1/call", None, &with(common.clone(), json!({"calls": [call]}))).1;
        assert_has(&results.to_string(), &["- _refund"]);
        let messages =
            json!([text_message(format, "user", "count the otters"), message, results["results"][0]]);
        let reply =
            post(&url, "/v1/select", None, &with(common, json!({"messages": messages, "limit": 1}))).1;
        assert_eq!(tool_names(&reply), ["search_tools", "a__otters", "_refund"]);
    }
}

#[test]
fn calls_of_own_tools_are_handed_back_and_the_others_run() {
    let world = world_with_zoo(json!({}));
    let (_proxy, url) = world.serve_http(&[]);
    let call = |id, name| json!({"type": "tool_use", "id": id, "name": name, "input": {"to": "Wei"}});
    let calls = json!([{"type": "text", "text": "One moment."}, call("1", "mail"), call("2", "a__otters")]);
    let reply = post(
        &url,
        "/v1/call",
        None,
        &json!({"format": "anthropic", "calls": calls, "tools": shop("anthropic")}),
    )
    .1;
    assert_eq!(
        reply["own_calls"],
        json!([{"index": 1, "id": "1", "name": "mail", "arguments": {"to": "Wei"}}])
    );
    let results = reply["results"][0]["content"].as_array().unwrap();
    assert_eq!((results.len(), &results[0]["tool_use_id"]), (1, &json!("2")));
    assert_eq!([world.received("a", "tools/call").len(), world.received("b", "tools/call").len()], [1, 0]);
}

#[test]
fn a_servers_namesake_never_runs_in_place_of_an_own_tool() {
    let world = world_with_zoo(json!({"scripts": true}));
    let (_proxy, url) = world.serve_http(&[]);
    let tools =
        json!([own_tool("mcp", "mail", "Prints a label"), own_tool("mcp", "b__fire", "Lights the stove")]);
    let reply =
        post(&url, "/v1/select", None, &json!({"query": "fire dismisses a keeper", "tools": tools})).1;
    let fires: Vec<_> =
        tool_definitions(&reply).into_iter().filter(|tool| tool["name"] == "b__fire").collect();
    assert_eq!(fires, [&tools[1]]);

    for (call, complaint) in [
        (
            json!({"name": "run_script", "arguments": {"code": "await call('b__fire', {})"}}),
            "the application's own tool",
        ),
        (json!({"name": "call_tool", "arguments": {"name": "b__mail"}}), "There is no tool"),
        (json!({"name": "functions.b__mail"}), "There is no tool"),
    ] {
        let reply = post(&url, "/v1/call", None, &json!({"calls": [call], "tools": tools})).1;
        assert_has(&texts(&reply["results"][0]), &[complaint]);
    }
    let (status, refusal) = post(&url, "/v1/call", None, &json!({"calls": [{"name": "mail"}]}));
    assert_eq!(status, 400, "{refusal}");
    assert!(world.received("b", "tools/call").is_empty());
}

#[test]
fn own_tools_reach_no_other_request_and_no_other_token() {
    let world = world_with_zoo(two_tokens());
    let (_proxy, url) = world.serve_http(&[]);
    let select = |token, tools| {
        post(
            &url,
            "/v1/select",
            Some(token),
            &json!({"query": "refund an order", "tools": tools, "search": true}),
        )
        .1
    };
    assert!(tool_names(&select("anns", shop("mcp"))).contains(&"_refund"));
    let others = json!([own_tool("mcp", "reorder", "Repeats an order")]);
    for reply in [select("anns", Value::Null), select("bobs", Value::Null), select("bobs", others)] {
        assert!(!reply.to_string().contains("_refund"), "{reply}");
    }
    let (status, reply) = post(&url, "/v1/call", Some("bobs"), &json!({"calls": [{"name": "_refund"}]}));
    assert_eq!(status, 200);
    assert_has(error_text(&reply["results"][0]), &["There is no tool"]);
}

#[test]
fn own_tools_are_ranked_by_meaning_without_any_config_and_embedded_once_for_each_token() {
    let world = World::with_model();
    let mut tools = vec![
        own_tool("mcp", "forecast", "Gives the weather"),
        own_tool("mcp", "refund", "Reverses a payment"),
        own_tool("mcp", "mail", "Prints a label"),
    ];
    let select = |token, tools: &[Value]| {
        let (_proxy, url) = world.serve_http(&[]);
        let reply =
            post(&url, "/v1/select", token, &json!({"query": "我要退钱", "limit": 1, "tools": tools})).1;
        assert_eq!((tool_names(&reply), &reply["degraded"]), (vec!["refund"], &Value::Null));
    };
    select(None, &tools);
    assert_eq!(world.count_rows("vectors"), 3);

    tools.push(own_tool("mcp", "track", "Locates a parcel"));
    select(None, &tools);
    assert_eq!(world.count_rows("vectors"), 4);

    world.configure(json!({}), two_tokens());
    select(Some("anns"), &tools);
    assert_eq!(world.count_rows("vectors"), 8);
}

#[test]
fn own_tools_follow_a_change_of_the_catalog_and_ignore_a_profiles_rules() {
    let world = world_with_zoo(json!({"profiles": {"safe": {"readOnly": true}}}));
    let (_proxy, url) = world.serve_http(&[]);
    let request =
        json!({"query": "refund an order, sends mail, bakes bread", "limit": 9, "tools": shop("mcp")});
    let safe = selected_tools(&url, with(request.clone(), json!({"profile": "safe"})));
    assert!(safe.contains(&"_refund".into()) && !safe.contains(&"b__mail".into()), "{safe:?}");
    world.configure(
        json!({"c": world.upstream("c", json!({"tools": [tool("bake", "Bakes bread")]}))}),
        json!({}),
    );
    eventually("the new server's tool is selected", || {
        selected_tools(&url, request.clone()) == ["c__bake", "_refund", "mail"]
    });
}

#[test]
fn a_vendors_built_in_tools_are_in_every_selection() {
    let world = world_with_zoo(json!({}));
    let (_proxy, url) = world.serve_http(&[]);
    for (format, built_in) in [
        ("openai-responses", json!({"type": "web_search"})),
        ("anthropic", json!({"type": "bash_20250124", "name": "bash"})),
        ("gemini", json!({"googleSearch": {}})),
    ] {
        let request = json!({"query": "count the otters", "limit": 1, "format": format, "tools": [built_in]});
        let reply = post(&url, "/v1/select", None, &request).1;
        assert_has(&reply["tools"][0].to_string(), &["a__otters"]);
        assert_eq!(reply["tools"][1], built_in);
    }
}

#[test]
fn a_wrong_list_is_refused_with_the_place_and_the_cause() {
    let world = world_with_zoo(json!({}));
    let (_proxy, url) = world.serve_http(&[]);
    let too_many: Vec<_> = (0..5_001).map(|number| json!({"name": format!("t{number}")})).collect();
    for (tools, complaint) in [
        (json!({"name": "a"}), "expected a list"),
        (json!(["a"]), "tools[0]: expected a tool's definition"),
        (json!([{"name": "a"}, {"description": "b", "parameters": {}}]), "tools[1]: the tool has no name"),
        (json!([{"name": "a"}, {"name": "a"}]), "two tools are called"),
        (json!([{"name": "search_tools"}]), "toolsift's name"),
        (json!(too_many), "limit of 5000 tools"),
    ] {
        let (status, reply) = post(&url, "/v1/select", None, &json!({"query": "x", "tools": tools}));
        assert!(status == 400 && reply.to_string().contains(complaint), "{reply}");
    }
}

#[test]
fn a_call_of_a_custom_tool_is_handed_back() {
    let world = World::new();
    let (_proxy, url) = world.serve_http(&[]);
    let chat = json!({"type": "custom", "custom": {"name": "patch", "input": "+1"}, "id": "1"});
    let responses = json!({"type": "custom_tool_call", "name": "patch", "input": "+1", "call_id": "1"});
    let tools = json!([{"type": "custom", "name": "patch"}]);
    for (format, call) in [("openai", chat), ("openai-responses", responses)] {
        let reply =
            post(&url, "/v1/call", None, &json!({"format": format, "calls": [call], "tools": tools})).1;
        assert_eq!(reply["own_calls"], json!([{"index": 0, "id": "1", "name": "patch", "arguments": "+1"}]));
    }
}
