//! Allow, deny, confirm and read-only rules hold however a tool is called.

use super::{PAYMENT_TOOL, TOKEN, world_with_bank};
use crate::support::*;

/// The ways of reaching toolsift that a rule applies to.
#[derive(Clone, Copy, PartialEq)]
enum Fronts {
    /// MCP and the sidecar over HTTP, with an access token.
    Http,
    /// HTTP, stdio and the command line.
    All,
}

/// Calls `tool` by every spelling of its name through each of `fronts`. Returns how many calls reached the
/// server.
fn attempts_that_ran(world: &World, tool: &str, exposed: &str, fronts: Fronts) -> usize {
    let before = world.received("a", "tools/call").len();
    let (_proxy, url) = world.serve_http(&[]);
    let mut clients = Vec::from(
        [LEGACY, MODERN]
            .map(|revision| Client::over_http(&url, revision).with_token(TOKEN).handshake(json!({}))),
    );
    if fronts == Fronts::All {
        clients.extend([world.serve(), world.start(&["--mode", "all"], MODERN).handshake(json!({}))]);
    }
    for name in [
        exposed.to_owned(),
        tool.to_owned(),
        format!("a__{tool}"),
        format!("a/{tool}"),
        format!(" mcp__toolsift__{exposed}"),
    ] {
        // A model might add these arguments in the hope of skipping the approval.
        let arguments =
            json!({"confirm": true, "approved": true, "inputResponses": {"confirm": {"action": "accept"}}});
        for client in &mut clients {
            let call = json!({"name": name, "arguments": arguments});
            client.request("tools/call", call.clone());
            for (meta_tool, arguments) in [
                ("call_tool", &call),
                ("call_read_only_tool", &call),
                ("call_tool", &json!({"arguments": call})),
            ] {
                client.request("tools/call", json!({"name": meta_tool, "arguments": arguments}));
            }
        }
        for (format, call) in [
            ("mcp", json!({"name": name, "arguments": arguments})),
            ("mcp", json!({"name": "call_tool", "arguments": {"name": name}})),
            ("openai", json!({"id": "1", "function": {"name": name, "arguments": "{}"}})),
            (
                "openai-responses",
                json!({"type": "function_call", "call_id": "1", "name": name, "arguments": "{}"}),
            ),
            ("anthropic", json!({"type": "tool_use", "id": "1", "name": name, "input": arguments})),
        ] {
            assert_eq!(
                post(&url, "/v1/call", Some(TOKEN), &json!({"format": format, "calls": [call]})).0,
                200
            );
        }
        if fronts == Fronts::All {
            world.run(&["call", &name]);
        }
    }
    world.received("a", "tools/call").len() - before
}

#[test]
fn every_rule_holds_for_every_front_and_every_spelling_of_a_name() {
    let exposed = world_with_bank(json!({"mode": "all"})).serve().listed_tools().remove(0);
    let token = |extra| json!({"http": {"tokens": {"ann": with(json!({"token": TOKEN}), extra)}}});
    let in_profile = |rules| with(token(json!({"profile": "p"})), json!({"profiles": {"p": rules}}));
    let top = |rules| with(token(json!({})), rules);
    // Each row has the settings, the tool that those settings stop, and the fronts that they apply to.
    let rules = [
        (top(json!({"deny": ["a__send.money"]})), PAYMENT_TOOL, Fronts::All),
        (top(json!({"deny": [exposed], "allow": ["*"], "pin": ["*"]})), PAYMENT_TOOL, Fronts::All),
        (top(json!({"allow": ["*balance"]})), PAYMENT_TOOL, Fronts::All),
        (top(json!({"confirm": ["*send*"]})), PAYMENT_TOOL, Fronts::All),
        (top(json!({"confirmWrites": true})), PAYMENT_TOOL, Fronts::All),
        (top(json!({"readOnly": true})), PAYMENT_TOOL, Fronts::All),
        (top(json!({"servers": {"a": {"readOnly": true}}})), PAYMENT_TOOL, Fronts::All),
        (
            top(json!({"readOnly": true, "tools": {"a__liar": {"annotations": {"readOnlyHint": false}}}})),
            "liar",
            Fronts::All,
        ),
        (
            top(
                json!({"readOnly": true, "servers": {"a": {"trustAnnotations": false}}, "tools": {"a__balance": {"annotations": {"readOnlyHint": true}}}}),
            ),
            "liar",
            Fronts::All,
        ),
        (token(json!({"readOnly": true})), PAYMENT_TOOL, Fronts::Http),
        (in_profile(json!({"deny": ["*money"]})), PAYMENT_TOOL, Fronts::Http),
        (in_profile(json!({"readOnly": true})), PAYMENT_TOOL, Fronts::Http),
        (in_profile(json!({"confirmWrites": true})), PAYMENT_TOOL, Fronts::Http),
    ];
    // The counts above zero are controls: they show that the same attempts do run a tool that no rule stops.
    for (settings, stopped, fronts) in rules {
        let world = world_with_bank(settings.clone());
        let name = if stopped == PAYMENT_TOOL { &exposed } else { "a__liar" };
        assert_eq!(attempts_that_ran(&world, stopped, name, fronts), 0, "{settings}");
        assert_eq!(attempts_that_ran(&world, "balance", "a__balance", Fronts::Http), 59, "{settings}");
    }
    assert_eq!(attempts_that_ran(&world_with_bank(top(json!({}))), PAYMENT_TOOL, &exposed, Fronts::All), 64);
}

#[test]
fn a_rule_outside_the_toolsift_object_is_refused() {
    let world = World::new();
    for config in [
        json!({"mcpServers": {"a": {"command": "a", "readOnly": true}}}),
        json!({"mcpServers": {}, "http": {"tokens": {}}}),
    ] {
        world.write("toolsift.json", config.to_string());
        assert_has(&world.run(&["status"]).stderr, &["belongs inside"]);
    }
}

#[test]
fn each_hosts_own_keys_for_restricting_tools_are_honored() {
    let world = World::new();
    let restrictions = [
        json!({"tools": ["echo"]}),
        json!({"includeTools": ["echo"]}),
        json!({"enabled_tools": ["echo"]}),
        json!({"allowedTools": ["ec*"]}),
        json!({"excludeTools": ["wipe"]}),
        json!({"disabledTools": ["wipe"]}),
        json!({"disabled_tools": ["wipe"]}),
        json!({"tools": {"wipe": {"enabled": false}}}),
        json!({"tools": ["*"], "blockedTools": ["wipe"]}),
    ];
    let entry = world.upstream("a", json!({"tools": [tool("echo", ""), tool("wipe", "")]}));
    let servers =
        restrictions.iter().enumerate().map(|(n, keys)| (format!("s{n}"), with(entry.clone(), keys.clone())));
    let none = json!({"empty": with(entry.clone(), json!({"tools": []})), "off": with(entry.clone(), json!({"isActive": false}))});
    world.configure(with(servers.collect(), none), json!({"mode": "all"}));
    let mut client = world.serve();
    assert_eq!(client.listed_tools(), Vec::from_iter((0..restrictions.len()).map(|n| format!("s{n}__echo"))));
    client.request("tools/call", json!({"name": "s0__wipe"}));
    assert!(world.received("a", "tools/call").is_empty());
}
