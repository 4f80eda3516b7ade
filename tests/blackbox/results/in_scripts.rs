//! The value that a script gets for a tool's result.

use super::{two_embedded_files, world_with_scripts};
use crate::support::*;

fn block(text: &str) -> Value {
    json!({"type": "text", "text": text})
}

#[test]
fn a_script_gets_every_block_of_a_result() {
    let world = world_with_scripts();
    let mut client = world.serve();
    let image = json!({"type": "image", "mimeType": "image/png", "data": "AAAA"});
    for (result, expected) in [
        (json!({"content": [block(r#"{"id": 1}"#), block(r#"{"id": 2}"#)]}), json!([{"id": 1}, {"id": 2}])),
        (json!({"content": [block("A cat"), image]}), json!(["A cat", image])),
        (json!({"content": [block(r#"{ "n": 1 }"#)], "structuredContent": {"n": 1}}), json!({"n": 1})),
        (json!({"content": [image], "structuredContent": {"data": "AAAA"}}), json!({"data": "AAAA"})),
    ] {
        let code = format!("return await call('a__run', {})", json!({"do": reply_step(result)}));
        let reply = client.tool("run_script", json!({"code": code}));
        assert_eq!((report(&reply), reply["content"].as_array().unwrap().len()), (expected, 1));
    }
}

#[test]
fn blocks_beside_structured_content_are_shown_in_the_scripts_reply() {
    let world = world_with_scripts();
    let mut client = world.serve();
    let image = json!({"type": "image", "mimeType": "image/png", "data": "AAAA"});
    let warned = json!({"content": [block(r#"{"n":1}"#), block("Only 1 of 900"), image], "structuredContent": {"n": 1}});
    let code = format!("return (await call('a__run', {})).n", json!({"do": reply_step(warned)}));
    let reply = client.tool("run_script", json!({"code": code}));
    assert_eq!(text(&reply), "1");
    assert_has(&texts(&reply), &["a__run. Beside it was: Only 1 of 900 | ", "image/png"]);
}

#[test]
fn a_script_reads_the_embedded_files_of_a_stored_result_whole() {
    let world = world_with_scripts();
    let mut client = world.serve();
    let id = result_id(&client.perform(reply_step(two_embedded_files())));
    let code = format!(
        "return (await result('{id}')).map((block) => [block.resource.uri, block.resource.text.length])"
    );
    assert_eq!(
        text(&client.tool("run_script", json!({"code": code}))),
        r#"[["file:///x.txt",20000],["file:///z.txt",20000]]"#
    );
}
