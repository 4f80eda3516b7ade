//! How `/v1/call` runs a batch of calls, and the format of the results.

use crate::support::*;

/// Starts a sidecar for one upstream, posts `calls` to `/v1/call`, and returns the results.
fn call(format: &str, calls: Value) -> Value {
    let world = World::new().with_upstream(runner(json!({})), json!({}));
    let (_proxy, url) = world.serve_http(&[]);
    post(&url, "/v1/call", None, &json!({"format": format, "calls": calls})).1["results"].clone()
}

/// Returns the arguments that make the upstream return an image, and a text that ends in a lone surrogate.
fn picture() -> Value {
    json!({"do": {"raw": r#"{"content":[{"type":"text","text":"cut \ud83d"},{"type":"image","mimeType":"image/png","data":"AAAA"}]}"#}})
}

#[test]
fn calls_run_concurrently_and_fail_independently() {
    let picture = picture();
    let chat = |id: &str, name: &str, arguments: String| json!({"id": id, "type": "function", "function": {"name": name, "arguments": arguments}});

    // The first call sleeps, and then reports the value that the last call stored in the meantime.
    let calls = [
        chat("1", "a__run", json!({"do": {"sleep": 1000}}).to_string()),
        chat("2", "a__run", "{\"cut".into()),
        chat("3", "a__nope", "{}".into()),
        chat("4", "a__run", picture.to_string()),
        chat("5", "a__run", json!({"do": {"remember": "overtaken"}}).to_string()),
    ];
    let results = call("openai", json!(calls));
    for (n, expected) in
        ["overtaken", "not valid JSON", "Error: There is no tool", "cut \u{fffd}\n[image/png, 3 bytes"]
            .iter()
            .enumerate()
    {
        assert_eq!([&results[n]["role"], &results[n]["tool_call_id"]], ["tool", &(n + 1).to_string()]);
        assert_has(results[n]["content"].as_str().unwrap(), &[expected]);
    }
}

#[test]
fn results_come_in_the_format_of_openais_responses_api() {
    let picture = picture();
    let output = json!([{"type": "reasoning"}, {"type": "function_call", "id": "fc", "call_id": "c", "name": "a__run", "arguments": picture.to_string()}]);
    let parts = json!([{"type": "input_text", "text": "cut \u{fffd}"}, {"type": "input_image", "image_url": "data:image/png;base64,AAAA"}]);
    assert_eq!(
        call("openai-responses", output),
        json!([{"type": "function_call_output", "call_id": "c", "output": parts}])
    );
}

#[test]
fn results_come_in_anthropics_format() {
    let picture = picture();
    let content = json!([{"type": "text", "text": "Let me see."}, {"type": "tool_use", "id": "t", "name": "a__run", "input": picture}, {"type": "tool_use", "id": "u", "name": "x", "input": {}}]);
    let message = &call("anthropic", content)[0];
    assert_eq!(
        message["content"][0]["content"][1],
        json!({"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}})
    );
    assert_eq!(
        [&message["role"], &message["content"][1]["tool_use_id"], &message["content"][1]["is_error"]],
        [&json!("user"), &json!("u"), &json!(true)]
    );
}
