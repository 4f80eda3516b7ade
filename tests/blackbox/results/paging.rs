//! A long result is split into pages that each fit the limit.

use super::{
    all_pages, footer, long_json, long_log, read_to_end, two_embedded_files, world_with_pinned_tool,
    world_with_scripts,
};
use crate::support::*;

#[test]
fn the_pages_of_a_long_result_add_up_to_the_whole_result() {
    let world = world_with_pinned_tool(tool("run", ""));
    let mut client = world.serve();
    assert_eq!(client.listed_tools()[4], "read_result");
    let first = client.perform(json!({"bytes": 100_000, "structured": true}));
    assert_has(text(&client.tool("read_result", json!({"id": result_id(&first)}))), &["0123"]);
    assert_eq!(read_to_end(&mut client, first), "0123456789".repeat(10_000));
}

#[test]
fn the_first_page_of_a_log_is_short_and_says_how_to_search_it() {
    let world = world_with_pinned_tool(tool("run", ""));
    let log = long_log();
    let first = world.serve().perform(reply_step(text_result(&log)));
    assert!(text(&first).len() < 2000 && text(&first).ends_with('\n'));
    assert_has(footer(&first), &[&format!("{} bytes in 12000 lines", log.len()), "\"grep\""]);
}

#[test]
fn the_first_page_of_json_describes_its_shape() {
    let world = world_with_pinned_tool(tool("run", ""));
    let mut client = world.serve();
    let first = client.perform(reply_step(text_result(&long_json())));
    assert_has(footer(&first), &["1 line of JSON: {rows: {id: number, name: string}[] (length 3000)}"]);
}

#[test]
fn a_page_past_the_end_is_refused() {
    let world = world_with_scripts();
    let mut client = world.serve();
    let log = json!({"padding": "y".repeat(9000), "log": "line one\nERROR x\tb"}).to_string();
    let id = result_id(&client.perform(reply_step(text_result(&log))));
    assert_has(error_text(&client.tool("read_result", json!({"id": id, "page": 99}))), &["has 2 pages"]);
}

#[test]
fn only_the_token_that_made_the_call_can_read_its_result() {
    let world = world_with_pinned_tool(tool("run", ""));
    let (_proxy, url) = world.serve_http(&[]);
    let [mut ann, mut bob] =
        ["anns", "bobs"].map(|token| Client::over_http(&url, MODERN).with_token(token).handshake(json!({})));
    let first = ann.perform(reply_step(text_result(&long_log())));
    let ask = |arguments| with(json!({"id": result_id(&first)}), arguments);
    for arguments in [json!({"grep": "E"}), json!({"page": 1})] {
        assert_has(error_text(&bob.tool("read_result", ask(arguments))), &["no such"]);
    }
}

#[test]
fn shortened_structured_content_still_fits_the_tools_output_schema() {
    let rows = json!({"rows": vec![json!({"n": 1, "text": "some words"}); 50_000]});
    let closed =
        |properties| json!({"type": "object", "properties": properties, "additionalProperties": false});
    for (schema, whole, can_fit) in [
        (json!({"type": "object", "required": ["rows"]}), rows.clone(), true),
        (closed(json!({"rows": {"type": "array", "minItems": 2}})), rows.clone(), true),
        (closed(json!({"text": {"type": "string"}})), json!({"text": "长".repeat(400_000)}), true),
        (closed(json!({"rows": {"type": "array", "minItems": 50_000}})), rows, false),
    ] {
        let world = world_with_pinned_tool(with(tool("run", ""), json!({"outputSchema": schema})));
        let mut client = world.serve();
        let answer = reply_step(json!({"content": [], "structuredContent": whole}));
        let result = client.tool("a__run", json!({"do": answer}));
        assert!(result.to_string().len() <= 8000);
        if can_fit {
            assert!(
                result["isError"].is_null() && jsonschema::is_valid(&schema, &result["structuredContent"]),
                "{result}"
            );
            assert_has(&result["structuredContent"].to_string(), &["Shortened", &result_id(&result)]);
        } else {
            assert_has(error_text(&result), &["The call succeeded"]);
        }
        let first = client.tool("read_result", json!({"id": result_id(&result), "page": 1}));
        assert_eq!(read_to_end(&mut client, first), whole.to_string());
    }
}

#[test]
fn each_page_says_which_embedded_file_it_is_from() {
    let world = world_with_scripts();
    let mut client = world.serve();
    let for_user = json!({"annotations": {"audience": ["user"]}});
    let first = client.perform(reply_step(two_embedded_files()));
    let id = result_id(&first);
    let pages = all_pages(&mut client, first);
    for page in &pages {
        assert!(texts(page).len() <= 8000);
        for (content, uri) in [("xxxx", "file:///x.txt"), ("zzzz", "file:///z.txt")] {
            assert_eq!(texts(page).contains(content), texts(page).contains(uri), "{page}");
        }
        let blocks = page["content"].as_array().unwrap();
        for block in blocks.iter().filter(|block| block["text"].as_str().unwrap().contains("zzzz")) {
            assert_eq!(block["annotations"], for_user["annotations"]);
        }
    }
    assert_eq!(
        pages.iter().map(texts).collect::<String>().matches('z').count(),
        16_000 + pages.iter().map(|page| texts(page).matches("z.txt").count()).sum::<usize>()
    );
    assert_has(
        text(&client.tool("read_result", json!({"id": id, "grep": "zzzz", "head": 1}))),
        &["[From file:///z.txt"],
    );
}

#[test]
fn the_limit_applies_to_every_kind_of_content_that_becomes_text() {
    use base64::Engine;
    let world = world_with_scripts();
    let mut client = world.serve();
    let numbers: String = (0..5000).map(|n| format!("item-{n} ")).collect();
    let links: Vec<_> = (0..5000)
        .map(|n| json!({"type": "resource_link", "uri": format!("file:///{n}"), "name": format!("item-{n}")}))
        .collect();
    let blob = json!({"uri": "file:///a.csv", "mimeType": "text/csv", "blob": base64::prelude::BASE64_STANDARD.encode(&numbers)});
    for script in [
        reply_step(json!({"content": links})),
        reply_step(json!({"content": [{"type": "resource", "resource": blob}]})),
        reply_step(json!({"content": [{"type": "future", "rows": numbers}]})),
        json!({"error": {"code": -32000, "message": "failed", "data": numbers}}),
    ] {
        let first = client.perform(script);
        assert!(first.to_string().len() < 9000, "{first:.300}");
        let found = client.tool("read_result", json!({"id": result_id(&first), "grep": "item-4999"}));
        assert_has(text(&found), &["Matches: 1 "]);
    }
}

#[test]
fn an_image_does_not_count_toward_the_limit() {
    let world = world_with_scripts();
    let mut client = world.serve();
    let image = json!({"content": [{"type": "image", "mimeType": "image/png", "data": "A".repeat(40_000)}]});
    assert_eq!(client.perform(reply_step(image.clone())), image);
}

#[test]
fn a_long_protocol_error_of_a_direct_call_is_paged() {
    let error = |bytes| json!({"do": {"error": {"code": -32000, "message": "x".repeat(bytes)}}});
    let world = world_with_scripts();
    let mut client = world.serve();
    let paged = client.tool("a__run", error(100_000));
    assert!(error_text(&paged).len() < 8000 && texts(&paged).contains("Page 1 of"));
}

#[test]
fn the_call_command_prints_the_whole_result() {
    let printed = world_with_scripts().run(&["call", "a__run", r#"{"do": {"bytes": 3000000}}"#]);
    assert_eq!((printed.code, printed.json()), (0, text_result(&"0123456789".repeat(300_000))));
}

#[test]
#[cfg(unix)]
fn on_a_full_disk_a_long_result_returns_its_first_page_and_the_reason() {
    for (limit, sleep) in [(json!(8000), 0), (json!(8000), 1500), (Value::Null, 1500)] {
        let mut world =
            World::new().with_upstream(runner(json!({})), json!({"maxResultBytes": limit, "callWait": "1s"}));
        world.limits = "trap '' XFSZ; ulimit -f 4096;".into();
        let mut client = world.serve();
        let mut result = client.perform(json!({"bytes": 12_000_000, "sleep": sleep}));
        if texts(&result).contains("has not failed") {
            result = client.wait_for_job(&result_id(&result));
        }
        if limit.is_null() {
            assert_eq!(text(&result).len(), 12_000_000);
        } else {
            assert!(result.to_string().len() < 8000);
            assert_has(&texts(&result), &["0123456789", "Page 1 of", "no more to read", "is the disk full?"]);
        }
    }
}
