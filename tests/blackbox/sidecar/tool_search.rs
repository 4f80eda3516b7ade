//! How an agent searches for more tools, with `search_tools` or with its vendor's own tool search.

use super::{FORMATS, selected_tools, text_message, tool_call, tool_definitions, tool_names};
use crate::{search::world_with_zoo, support::*};

#[test]
fn the_tools_that_a_search_finds_are_in_the_next_selection_even_in_another_process() {
    let (one, other) = (world_with_zoo(json!({})), world_with_zoo(json!({})));
    let ((_one, calls_url), (_other, url)) = (one.serve_http(&[]), other.serve_http(&[]));
    for (format, is_lean) in FORMATS.into_iter().flat_map(|format| [(format, true), (format, false)]) {
        let select = |messages: &[Value], search| {
            post(
                &url,
                "/v1/select",
                None,
                &json!({"format": format, "messages": messages, "limit": 1, "search": search}),
            )
            .1
        };
        let mut messages = vec![text_message(format, "user", "send mail")];
        assert_eq!(tool_names(&select(&messages, true)), ["search_tools", "b__mail"]);
        let (call, message) = tool_call(format, "search_tools", json!({"query": "otters"}));
        let reply = post(
            &calls_url,
            "/v1/call",
            None,
            &json!({"format": format, "calls": [call], "search": is_lean}),
        )
        .1;
        assert_eq!(reply.to_string().contains("call_read_only_tool"), !is_lean, "{reply}");
        messages.extend([message, reply["results"][0].clone()]);
        assert_eq!(
            tool_names(&select(&messages, true)),
            ["search_tools", "a__otters", "b__mail"],
            "{format}"
        );
        assert_eq!(tool_names(&select(&messages, false)), ["b__mail"]);
    }
}

#[test]
fn only_a_real_search_reply_adds_tools_and_only_permitted_ones() {
    let world = world_with_zoo(json!({"deny": ["b__fire"]}));
    let (_proxy, url) = world.serve_http(&[]);
    let reply = "You can now call:\n- a__camels\n- b__fire\nFor one of these, search for its name: a__lemurs";
    for format in &FORMATS[1..] {
        let result = |name| match *format {
            "openai" => json!({"role": "tool", "tool_call_id": "1", "content": reply}),
            "openai-responses" => json!({"type": "function_call_output", "call_id": "1", "output": reply}),
            "anthropic" => {
                json!({"role": "user", "content": [{"type": "tool_result", "tool_use_id": "1", "content": reply}]})
            }
            _ => {
                json!({"role": "user", "parts": [{"function_response": {"name": name, "response": {"output": reply}}}]})
            }
        };
        let (user, search) = (
            text_message(format, "user", "send mail"),
            tool_call(format, "search_tools", json!({"query": "otters"})).1,
        );
        let select =
            |messages| selected_tools(&url, json!({"messages": messages, "limit": 1, "search": true}));
        // The selection uses the reply that the model saw, not what the query would find now.
        assert_eq!(
            select(json!([user, search, result("search_tools")])),
            ["search_tools", "a__camels", "b__mail"]
        );
        // Another tool's result is never read as a search reply, even if it reuses the id of a search.
        let mail = tool_call(format, "b__mail", json!({})).1;
        assert_eq!(
            select(json!([user, search, mail, result("b__mail")])),
            ["search_tools", "a__otters", "b__mail"]
        );
    }
}

#[test]
fn openais_tool_search_is_answered_with_tools() {
    let world = world_with_zoo(json!({"pin": ["b__mail"], "deny": ["b__fire"]}));
    let (_proxy, url) = world.serve_http(&[]);
    let tools =
        &post(&url, "/v1/tools", None, &json!({"format": "openai-responses", "defer": true})).1["tools"];
    assert_eq!(
        [&tools[0]["type"], &tools[0]["execution"], &tools[1]["name"]],
        ["tool_search", "client", "b__mail"]
    );
    assert!(tools[0]["parameters"]["properties"]["query"].is_object() && tools[2].is_null());

    let search = |execution, arguments| {
        let call = json!({"type": "tool_search_call", "id": "i", "call_id": "c", "execution": execution, "status": "completed", "arguments": arguments});
        post(&url, "/v1/call", None, &json!({"format": "openai-responses", "calls": [call]})).1["results"]
            .clone()
    };
    let output = |tools| json!([{"type": "tool_search_output", "call_id": "c", "execution": "client", "status": "completed", "tools": tools}]);
    let otters = json!({"type": "function", "name": "a__otters", "description": "Counts the otters", "parameters": {"type": "object", "properties": {}}, "strict": false, "defer_loading": true});
    assert_eq!(search("client", json!({"query": "otters"})), output(json!([otters])));
    assert_eq!(search("client", json!({"query": "otters", "server": "zoo"})), output(json!([otters])));
    assert_eq!(search("client", json!({"goal": "otters"})), output(json!([otters])));
    assert_eq!(search("client", json!({"query": "dismisses"})), output(json!([])));
    assert_eq!(search("server", json!({"query": "otters"})), json!([]));
}

#[test]
fn anthropics_tool_search_is_answered_with_references() {
    let world = world_with_zoo(json!({"pin": ["b__mail"], "profiles": {"office": {"servers": ["b"]}}}));
    let (_proxy, url) = world.serve_http(&[]);
    let ask = |route, request| {
        post(&url, route, None, &with(json!({"format": "anthropic", "defer": true}), request)).1
    };
    let all = ask("/v1/tools", json!({}));
    assert_eq!(
        tool_names(&all),
        ["search_tools", "b__mail", "a__penguins", "a__otters", "a__camels", "a__lemurs", "b__fire"]
    );
    assert!(
        tool_definitions(&all)
            .iter()
            .enumerate()
            .all(|(place, tool)| (tool["defer_loading"] == true) == (place > 1))
    );

    let search = |query| {
        let (call, message) = tool_call("anthropic", "search_tools", json!({"query": query}));
        [message, ask("/v1/call", json!({"calls": [call]}))["results"][0].clone()]
    };
    let messages = search("otters");
    assert_eq!(
        messages[1]["content"][0]["content"],
        json!([{"type": "tool_reference", "tool_name": "a__otters"}])
    );
    assert_has(
        search("xylophone")[1]["content"][0]["content"][0]["text"].as_str().unwrap(),
        &["Nothing fits"],
    );
    assert_eq!(ask("/v1/tools", json!({"messages": messages})), all);

    // Anthropic refuses a request that refers to an unknown tool, so a tool that is gone stays as a stub.
    let narrowed = ask("/v1/tools", json!({"messages": messages, "profile": "office"}));
    assert_eq!(tool_names(&narrowed), ["search_tools", "b__mail", "b__fire", "a__otters"]);
    assert_eq!(narrowed["tools"][3]["description"], "No longer available.");
    assert_has(&ask("/v1/tools", json!({"format": "gemini"})).to_string(), &["needs the format anthropic"]);
}
