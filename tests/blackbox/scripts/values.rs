//! The values that a script receives and returns.

use super::{calls_of, run_script, world_with_scripts};
use crate::support::*;

#[test]
fn run_script_is_listed_when_scripts_are_on() {
    let world = world_with_scripts(json!({"maxResultBytes": 2000}));
    let mut client = world.serve();
    assert_eq!(client.listed_tools()[4..], ["read_result", "run_script"]);
}

#[test]
fn a_script_gets_plain_values_and_only_its_return_value_is_shown() {
    let world = world_with_scripts(json!({"maxResultBytes": 2000}));
    let mut client = world.serve();
    let long = result_id(&client.perform(json!({"bytes": 9000, "structured": true})));
    let give = "const give = result => call('read', {do: {raw: JSON.stringify(result)}}), texts = text => ({content: [{type: 'text', text}]});";
    for (code, expected) in [
        ("return (await give({content: [], structuredContent: {a: '天'}})).a", "天"),
        ("return [await give(texts('[1,\\n2]')), await give(texts('[1,'))]", r#"[[1,2],"[1,"]"#),
        (
            "const {id} = await give(texts('{\"id\": 12345678901234567891}')); return (await call('a__read', {id})).arguments",
            r#"{"id":12345678901234567891}"#,
        ),
        ("try { await give({...texts('no'), isError: true}) } catch (e) { return e.message }", "no"),
        (
            "console.log(1); await new Promise(go => setTimeout(go, 30)); return performance.now() >= 30",
            "true",
        ),
        (
            "return [new Set([1]), new Map([['a', 1]]), new Date() instanceof Date, new Date(0)]",
            r#"[[1],{"a":1},true,"1970-01-01T00:00:00.000Z"]"#,
        ),
        (
            "return [typeof require, typeof process, typeof fetch, typeof std, typeof os].join()",
            "undefined,undefined,undefined,undefined,undefined",
        ),
        (&format!("return (await result('{long}')).text.length"), "9000"),
        ("[1, 2].forEach(async n => { await call('read'); await call('run', {n}) }); return 'sent'", "sent"),
    ] {
        assert_eq!(run_script(&mut client, &format!("{give}{code}")), text_result(expected), "{code}");
    }
    assert_eq!(calls_of(&world, "run"), ["1", "2", "null"]);
}

#[test]
fn a_long_return_value_is_paged() {
    let world = world_with_scripts(json!({"maxResultBytes": 2000}));
    let mut client = world.serve();
    assert_has(&run_script(&mut client, "return 'x'.repeat(5000)").to_string(), &["Page 1 of", "5000 bytes"]);
}
