//! Headers and cancellation on Streamable HTTP. `security/http.rs` tests who may connect.

use crate::{security::post_status, support::*};

/// Returns a world whose remote upstream wants the argument `region` in a header too, and that upstream's
/// process.
fn world_with_header_parameter() -> (World, Process) {
    let world = World::new();
    let marked = json!({"name": "run", "inputSchema": {"type": "object", "properties": {"region": {"type": "string", "x-mcp-header": "Region"}}}});
    let (remote, upstream) =
        world.remote("a", json!({"http": "streamable", "era": "modern", "tools": [marked]}));
    world.configure(json!({"a": {"url": upstream}}), json!({}));
    (world, remote)
}

#[test]
fn mcp_headers_are_rebuilt_for_the_upstream() {
    let (world, _remote) = world_with_header_parameter();
    let (_proxy, url) = world.serve_http(&[]);
    Client::over_http(&url, MODERN).call("a__run", json!({"region": "华东"}));
    let headers = &world.received("a", "tools/call")[0]["headers"];
    assert_eq!(
        [&headers["mcp-method"], &headers["mcp-name"], &headers["mcp-param-region"]],
        ["tools/call", "run", "=?base64?5Y2O5Lic?="]
    );
    assert_eq!(world.received("a", "tools/call").len(), 1);
}

#[test]
fn a_request_whose_headers_disagree_with_its_body_is_refused() {
    let (world, _remote) = world_with_header_parameter();
    let (_proxy, url) = world.serve_http(&[]);
    // The headers are checked against the tool's schema, so the catalog must have been read.
    Client::over_http(&url, MODERN).search("run");
    let meta = json!({"io.modelcontextprotocol/protocolVersion": MODERN, "io.modelcontextprotocol/clientCapabilities": {}});
    let call = json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "a__run", "arguments": {"region": "eu"}, "_meta": meta}});
    let send = |name, region| {
        post_status(
            &url,
            &[
                ("mcp-protocol-version", MODERN),
                ("mcp-method", "tools/call"),
                ("mcp-name", name),
                ("mcp-param-region", region),
            ],
            &call,
        )
    };
    assert_eq!([send("other", "eu"), send("a__run", "us"), send("a__run", "eu")], [400, 400, 200]);
    assert_eq!(world.received("a", "tools/call").len(), 1);
}

#[test]
fn closing_a_modern_request_cancels_its_call() {
    let world = World::new().with_upstream(runner(json!({})), json!({}));
    let (_proxy, url) = world.serve_http(&[]);
    let meta = json!({"io.modelcontextprotocol/protocolVersion": MODERN, "io.modelcontextprotocol/clientCapabilities": {}, "progressToken": 1});
    let params = with(Client::perform_params(json!({"progress": 1000, "pause": 50})), json!({"_meta": meta}));
    let request = http()
        .post(&url)
        .header("mcp-protocol-version", MODERN)
        .header("mcp-method", "tools/call")
        .header("mcp-name", "call_tool");
    drop(
        request
            .json(&json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}))
            .send()
            .unwrap(),
    );
    eventually("the cancellation arrives", || world.received("a", "notifications/cancelled").len() == 1);
}
