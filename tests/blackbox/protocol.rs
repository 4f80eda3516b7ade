//! MCP itself: both protocol versions, every transport, and the features other than calling tools.

mod apps;
mod http;
mod passthrough;
mod prompts_and_resources;
mod revisions;
mod roots;
mod server_requests;
mod subscriptions;
mod tool_lists;

use crate::support::*;

/// The transport between a client and toolsift.
#[derive(Clone, Copy, Debug)]
enum Front {
    Stdio,
    Http,
}

/// Runs `check` in parallel for every pairing of a client with an upstream `a`, over each protocol and
/// transport on both sides. `check` gets the world, the connected client and the client's protocol revision.
fn in_every_pairing(spec: Value, capabilities: Value, check: impl Fn(&World, &mut Client, &str) + Sync) {
    let upstreams = [
        ("legacy", None),
        ("modern", None),
        ("legacy", Some("streamable")),
        ("modern", Some("streamable")),
        ("legacy", Some("sse")),
    ];
    let pairing = |era: &str, transport: Option<&str>, revision, front| {
        let world = World::new();
        let spec = with(spec.clone(), json!({"era": era, "http": transport}));
        let remote = transport.map(|_| world.remote("a", spec.clone()));
        let entry = remote.as_ref().map_or_else(|| world.upstream("a", spec), |(_, url)| json!({"url": url}));
        world.configure(json!({"a": entry}), json!({}));
        let proxy = matches!(front, Front::Http).then(|| world.serve_http(&[]));
        let client = match &proxy {
            Some((_, url)) => Client::over_http(url, revision),
            None => world.start(&[], revision),
        };
        check(&world, &mut client.handshake(capabilities.clone()), revision);
    };
    std::thread::scope(|scope| {
        for (era, transport) in upstreams {
            for (revision, front) in
                [(LEGACY, Front::Stdio), (MODERN, Front::Stdio), (LEGACY, Front::Http), (MODERN, Front::Http)]
            {
                let name = format!("{revision} client on {front:?}; {era} {transport:?} upstream");
                std::thread::Builder::new()
                    .name(name)
                    .spawn_scoped(scope, move || pairing(era, transport, revision, front))
                    .unwrap();
            }
        }
    });
}

/// Returns the spec of an upstream with a prompt, two resources and a template. Reading any resource returns
/// `mark`. Every such upstream has the resource `doc://same`.
fn spec_with_resources(mark: &str) -> Value {
    runner(json!({
        "instructions": mark,
        "prompts": [{"name": "plan", "new": 1}],
        "resources": [{"uri": "doc://same", "name": "same"}, {"uri": format!("doc://{mark}"), "name": mark}],
        "templates": [{"uriTemplate": format!("{mark}://item/{{id}}"), "name": "item"}],
    }))
}
