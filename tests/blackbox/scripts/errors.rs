//! What the reply says when a script fails.

use super::{calls_of, run_script, world_with_scripts};
use crate::support::*;

#[test]
fn a_failing_script_gets_its_own_error_while_another_script_spins() {
    let world = world_with_scripts(json!({}));
    let mut client = world.serve();
    let spinning = client.send(
        "tools/call",
        json!({"name": "run_script", "arguments": {"code": "\nfor (;;) try { for (;;); } catch {}"}}),
    );
    for (code, expected) in [
        ("let a = 1;\nlet b = ;", &["line 2", "SyntaxError", "changed nothing"][..]),
        ("\n\nreturn (await call('read')).x.y", &["line 3", "TypeError", "last call gave {tool: string"]),
        ("```js\nawait call('search_tools')\n```", &["line 2", "cannot call search_tools"]),
        ("\nawait call('a__denied')", &["line 2", "There is no tool"]),
        ("call('a__nothing'); return 1", &["line 1", "There is no tool"]),
        ("await call({name: 'read'})", &["line 1", "write call("]),
        ("await fetch('x')", &["fetch is not defined", "has only call"]),
        ("await import('fs')", &["fs"]),
        ("return [call('read')]", &["await it first"]),
        ("await new Promise(() => {})", &["nothing will settle"]),
        ("const f = () => f() + 1; f()", &["stack"]),
        ("const all = []; for (;;) all.push(new Uint8Array(1 << 24))", &["256 MiB of memory"]),
        ("for (let n = 0; n < 1001; n++) call('run')", &["limit of 1000 calls"]),
        ("return 'x'.repeat(2e6)", &["limit of 1 MiB"]),
        ("throw {a: 1}", &["it threw {\"a\":1}"]),
        (" ", &["needs \"code\""]),
    ] {
        assert_has(error_text(&run_script(&mut client, code)), expected);
    }
    assert_has(error_text(&client.reply(spinning)["result"]), &["10 s of processor time"]);
    assert_eq!((calls_of(&world, "run").len(), calls_of(&world, "denied").len()), (0, 0));
}

#[test]
fn call_read_only_tool_refuses_to_run_a_script() {
    let world = world_with_scripts(json!({}));
    let mut client = world.serve();
    assert_has(
        error_text(
            &client.tool("call_read_only_tool", json!({"name": "run_script", "arguments": {"code": "1"}})),
        ),
        &["may change"],
    );
}
