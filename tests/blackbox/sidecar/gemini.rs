//! Gemini's format, in which a name may not start with a digit and a call may lack an id.

use super::{tool_call, tool_names};
use crate::support::*;

/// The name that Gemini gets for the tool `trains` of the server `12306`.
const NAME: &str = "tool.12306__trains";

fn world_with_trains() -> World {
    let world = World::new();
    let schema = json!({"type": "object", "properties": {"to": {"$ref": "#/$defs/Stop"}}, "$defs": {"Stop": {"type": "string"}}});
    let spec = json!({"tools": [with(tool("trains", "Finds trains"), json!({"inputSchema": schema}))]});
    world.configure(json!({"12306": world.upstream("a", spec)}), json!({}));
    world
}

/// Posts `request` to a sidecar route in Gemini's format, and returns the status and the body.
fn ask(url: &str, route: &str, request: Value) -> (u16, Value) {
    post(url, route, None, &with(json!({"format": "gemini"}), request))
}

#[test]
fn a_selection_has_legal_names_and_no_schema_references() {
    let world = world_with_trains();
    let (_proxy, url) = world.serve_http(&[]);
    let parameters = json!({"type": "object", "properties": {"to": {"type": "string"}}});
    assert_eq!(
        ask(&url, "/v1/select", json!({"query": "trains"})).1["tools"],
        json!([{"functionDeclarations": [{"name": NAME, "description": "Finds trains", "parametersJsonSchema": parameters}]}])
    );
    assert_eq!(ask(&url, "/v1/select", json!({"query": "xylophone"})).1["tools"], json!([]));
}

#[test]
fn the_meta_tools_use_the_legal_names() {
    let world = world_with_trains();
    let (_proxy, url) = world.serve_http(&[]);
    let answer = |name, arguments| {
        let reply =
            ask(&url, "/v1/call", json!({"calls": [tool_call("gemini", name, arguments).0], "search": true}))
                .1;
        reply["results"][0]["parts"][0]["functionResponse"]["response"]["output"].to_string()
    };
    assert_has(&answer("search_tools", json!({"query": "trains"})), &[&format!("- {NAME}")]);
    assert_has(&answer("call_tool", json!({"name": NAME})), &["trains"]);
}

#[test]
fn calls_without_ids_are_answered_by_name() {
    let world = world_with_trains();
    let (_proxy, url) = world.serve_http(&[]);
    let parts = json!([
        {"text": "Let me look.", "function_call": null},
        {"functionCall": {"name": NAME, "args": {"to": "西安"}}, "thoughtSignature": "AAAA"},
        {"function_call": {"id": "7", "name": "nope", "args": {}}},
    ]);
    let results = &ask(&url, "/v1/call", json!({"calls": parts})).1["results"];
    let [found, failed] = [0, 1].map(|place| &results[0]["parts"][place]["functionResponse"]);
    assert!(results[0]["role"] == "user" && results[0]["parts"][2].is_null() && results[1].is_null());
    assert!(found["name"] == NAME && found.get("id").is_none() && failed["id"] == "7");
    assert_has(found["response"]["output"].as_str().unwrap(), &["西安"]);
    assert_has(failed["response"]["error"].as_str().unwrap(), &["There is no tool"]);
    let whole_message = json!({"role": "model", "parts": parts});
    assert_eq!(ask(&url, "/v1/call", json!({"calls": [whole_message]})).0, 400);
    let messages = json!([{"parts": [{"text": "xylophone"}]}, whole_message]);
    assert_eq!(tool_names(&ask(&url, "/v1/select", json!({"messages": messages})).1), [NAME]);
}
