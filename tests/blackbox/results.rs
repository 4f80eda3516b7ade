//! Long results: pages, searches, and structured content that must fit its schema.

use crate::support::*;

fn paging(tool: Value) -> World {
    World::new()
        .one(json!({"tools": [tool]}), with(two_tokens(), json!({"maxResultBytes": 8000, "pin": ["*"]})))
}

fn footer(page: &Value) -> &str {
    page["content"][1]["text"].as_str().unwrap()
}

fn read_on(client: &mut Client, mut page: Value) -> String {
    let mut read = String::new();
    loop {
        assert!(text(&page).len() + footer(&page).len() <= 8000);
        read.push_str(text(&page));
        let Some((_, next)) = footer(&page).split_once("read_result with ") else { return read };
        page = client.tool("read_result", serde_json::from_str(next.trim_end_matches(".]")).unwrap());
    }
}

#[test]
fn s6_a_large_result_is_paged_whole() {
    let world = paging(tool("run", ""));
    let mut client = world.serve();
    assert_eq!(client.listed()[4], "read_result");
    let first = client.perform(json!({"bytes": 100_000, "structured": true}));
    assert_has(text(&client.tool("read_result", json!({"id": handle(&first)}))), &["0123"]);
    assert_eq!(read_on(&mut client, first), "0123456789".repeat(10_000));
}

#[test]
fn a_log_is_searched_by_its_own_token_alone() {
    let world = paging(tool("run", ""));
    let (_proxy, url) = world.serve_http(&[]);
    let [mut ann, mut bob] =
        ["anns", "bobs"].map(|token| Client::over_http(&url, MODERN).bearing(token).greet(json!({})));
    let line = |n| format!("{} {n}\r\n", if n % 4000 == 0 { "ERROR 磁盘" } else { "info all is well" });
    let log: String = (1..=12_000).map(line).collect();
    let first = ann.perform(answering(text_result(&log)));
    assert!(text(&first).len() < 2000 && text(&first).ends_with('\n'));
    assert_has(footer(&first), &[&format!("{} bytes in 12000 lines", log.len()), "\"grep\""]);

    let ask = |arguments| with(json!({"id": handle(&first)}), arguments);
    for (arguments, expected) in [
        (
            json!({"grep": "(?i)error \\w+"}),
            "Matches: 3 in 12000 lines.\n4000: ERROR 磁盘 4000\n8000: ERROR 磁盘 8000\n12000: ERROR 磁盘 12000",
        ),
        (
            json!({"grep": "磁盘", "tail": "1", "page": 0}),
            "Matches: 3 in 12000 lines. The last 1 follow.\n12000: ERROR 磁盘 12000",
        ),
        (json!({"tail": 2, "grep": ""}), "info all is well 11999\r\nERROR 磁盘 12000\r\n"),
        (
            json!({"grep": "absent"}),
            "Matches: 0 in 12000 lines. A pattern sees one line at a time, and heeds case unless it starts with (?i).",
        ),
        (
            json!({"grep": " [245]$", "context": 1}),
            "Matches: 3 in 12000 lines.\n1- info all is well 1\n2: info all is well 2\n3- info all is well 3\n4: info all is well 4\n5: info all is well 5\n6- info all is well 6",
        ),
    ] {
        assert_eq!(text(&ann.tool("read_result", ask(arguments))), expected);
    }
    let many = ann.tool("read_result", ask(json!({"grep": "0$"})));
    assert_eq!(read_on(&mut ann, many).lines().count(), 1 + 1200);
    assert_has(
        refusal(&ann.tool("read_result", ask(json!({"grep": "("})))),
        &["regular expression", "unclosed"],
    );
    assert_has(refusal(&ann.tool("read_result", ask(json!({"tail": -1})))), &["whole number"]);
    for arguments in [json!({"grep": "E"}), json!({"page": 1})] {
        assert_has(refusal(&bob.tool("read_result", ask(arguments))), &["no such"]);
    }
}

#[test]
fn json_tells_its_shape_and_is_searched_within_its_one_line() {
    let world = paging(tool("run", ""));
    let mut client = world.serve();
    let rows: Vec<_> = (0..3000).map(|n| json!({"id": n, "name": format!("row-{n}-")})).collect();
    let first = client.perform(answering(text_result(&json!({"rows": rows}).to_string())));
    assert_has(footer(&first), &["1 line of JSON: {rows: {id: number, name: string}[] (length 3000)}"]);
    let found = client.tool("read_result", json!({"id": handle(&first), "grep": "row-(7|2000)-"}));
    assert_has(text(&found), &["Matches: 2", "row-7-", "\n1: …", "row-2000-"]);
    assert!(text(&found).len() < 1000);
}

#[test]
fn a_listed_tools_structured_content_is_capped_and_still_fits() {
    let rows = json!({"rows": vec![json!({"n": 1, "text": "some words"}); 50_000]});
    let closed =
        |properties| json!({"type": "object", "properties": properties, "additionalProperties": false});
    for (schema, whole, can_fit) in [
        (json!({"type": "object", "required": ["rows"]}), rows.clone(), true),
        (closed(json!({"rows": {"type": "array", "minItems": 2}})), rows.clone(), true),
        (closed(json!({"text": {"type": "string"}})), json!({"text": "长".repeat(400_000)}), true),
        (closed(json!({"rows": {"type": "array", "minItems": 50_000}})), rows, false),
    ] {
        let world = paging(with(tool("run", ""), json!({"outputSchema": schema})));
        let mut client = world.serve();
        let answer = answering(json!({"content": [], "structuredContent": whole}));
        let result = client.tool("a__run", json!({"do": answer}));
        assert!(result.to_string().len() <= 8000);
        if can_fit {
            assert!(
                result["isError"].is_null() && jsonschema::is_valid(&schema, &result["structuredContent"]),
                "{result}"
            );
            assert_has(&result["structuredContent"].to_string(), &["Shortened", &handle(&result)]);
        } else {
            assert_has(refusal(&result), &["The call succeeded"]);
        }
        let first = client.tool("read_result", json!({"id": handle(&result), "page": 1}));
        assert_eq!(read_on(&mut client, first), whole.to_string());
    }
}

fn scripting() -> World {
    World::new().one(runner(json!({})), json!({"maxResultBytes": 8000, "scripts": true}))
}

/// Every page of a result that begins with `first`.
pub fn all_pages(client: &mut Client, first: Value) -> Vec<Value> {
    let id = handle(&first);
    let mut pages = vec![first];
    while !texts(pages.last().unwrap()).ends_with("the end.]") {
        pages.push(client.tool("read_result", json!({"id": id, "page": pages.len() + 1})));
    }
    pages
}

fn embedded(uri: &str, text: &str) -> Value {
    json!({"type": "resource", "resource": {"uri": uri, "mimeType": "text/plain", "text": text}})
}

#[test]
fn the_command_line_prints_a_whole_result() {
    let printed = scripting().run(&["call", "a__run", r#"{"do": {"bytes": 3000000}}"#]);
    assert_eq!((printed.code, printed.json()), (0, text_result(&"0123456789".repeat(300_000))));
}

#[test]
fn each_page_says_which_embedded_file_it_is_from() {
    let world = scripting();
    let mut client = world.serve();
    let for_user = json!({"annotations": {"audience": ["user"]}});
    let files = [
        embedded("file:///x.txt", &"xxxx\n".repeat(4000)),
        with(embedded("file:///z.txt", &"zzzz\n".repeat(4000)), for_user.clone()),
    ];
    let first = client.perform(answering(json!({"content": files})));
    let (id, pages) = (handle(&first), all_pages(&mut client, first));
    for page in &pages {
        assert!(texts(page).len() <= 8000);
        for (content, uri) in [("xxxx", "file:///x.txt"), ("zzzz", "file:///z.txt")] {
            assert_eq!(texts(page).contains(content), texts(page).contains(uri), "{page}");
        }
        for block in page["content"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|block| block["text"].as_str().unwrap().contains("zzzz"))
        {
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
    let code = format!(
        "return (await result('{id}')).map((block) => [block.resource.uri, block.resource.text.length])"
    );
    assert_eq!(
        text(&client.tool("run_script", json!({"code": code}))),
        r#"[["file:///x.txt",20000],["file:///z.txt",20000]]"#
    );
}

#[test]
fn the_limit_holds_for_all_that_ends_up_as_text() {
    use base64::Engine;
    let world = scripting();
    let mut client = world.serve();
    let numbers: String = (0..5000).map(|n| format!("item-{n} ")).collect();
    let links: Vec<_> = (0..5000)
        .map(|n| json!({"type": "resource_link", "uri": format!("file:///{n}"), "name": format!("item-{n}")}))
        .collect();
    let blob = json!({"uri": "file:///a.csv", "mimeType": "text/csv", "blob": base64::prelude::BASE64_STANDARD.encode(&numbers)});
    for script in [
        answering(json!({"content": links})),
        answering(json!({"content": [{"type": "resource", "resource": blob}]})),
        answering(json!({"content": [{"type": "future", "rows": numbers}]})),
        json!({"error": {"code": -32000, "message": "failed", "data": numbers}}),
    ] {
        let first = client.perform(script);
        assert!(first.to_string().len() < 9000, "{first:.300}");
        let found = client.tool("read_result", json!({"id": handle(&first), "grep": "item-4999"}));
        assert_has(text(&found), &["Matches: 1 "]);
    }
    let image = json!({"content": [{"type": "image", "mimeType": "image/png", "data": "A".repeat(40_000)}]});
    assert_eq!(client.perform(answering(image.clone())), image);
}

#[test]
fn grep_matches_the_text_that_escapes_mean() {
    let world = scripting();
    let mut client = world.serve();
    let rows = r#"{"city": "\u5317\u4eac"}, "#.repeat(1000);
    let json = format!(
        r#"[{rows}{{"city": "\u676d\u5dde \ud83d\ude00", "url": "a\/b", "inner": "\"\\u82cf\\u5dde\""}}]"#
    );
    let id = handle(&client.perform(answering(text_result(&json))));
    for (pattern, shown) in [("杭州", "杭州 😀"), ("a/b", "a/b"), ("苏州", "苏州"), (r"\\u676d", r"\u676d")]
    {
        assert_has(
            text(&client.tool("read_result", json!({"id": id, "grep": pattern}))),
            &["Matches: 1 ", shown],
        );
    }
}

#[test]
fn head_gives_the_first_lines_or_matches() {
    let world = scripting();
    let mut client = world.serve();
    let id = handle(
        &client.perform(answering(text_result(&(1..=5000).map(|n| format!("{n}\n")).collect::<String>()))),
    );
    for (selection, expected) in [
        (json!({"head": 2}), "1\n2\n"),
        (json!({"head": 100, "tail": 2}), "99\n100\n"),
        (json!({"head": 1, "grep": "000$"}), "Matches: 5 in 5000 lines. The first 1 follow.\n1000: 1000"),
    ] {
        assert_eq!(text(&client.tool("read_result", with(json!({"id": id}), selection))), expected);
    }
}

#[test]
fn a_script_gets_every_block_of_a_result() {
    let world = scripting();
    let mut client = world.serve();
    let block = |text: &str| json!({"type": "text", "text": text});
    let image = json!({"type": "image", "mimeType": "image/png", "data": "AAAA"});
    for (result, expected) in [
        (json!({"content": [block(r#"{"id": 1}"#), block(r#"{"id": 2}"#)]}), json!([{"id": 1}, {"id": 2}])),
        (json!({"content": [block("A cat"), image]}), json!(["A cat", image])),
        (json!({"content": [block(r#"{ "n": 1 }"#)], "structuredContent": {"n": 1}}), json!({"n": 1})),
        (json!({"content": [image], "structuredContent": {"data": "AAAA"}}), json!({"data": "AAAA"})),
    ] {
        let code = format!("return await call('a__run', {})", json!({"do": answering(result)}));
        let reply = client.tool("run_script", json!({"code": code}));
        assert_eq!((report(&reply), reply["content"].as_array().unwrap().len()), (expected, 1));
    }
    let warned = json!({"content": [block(r#"{"n":1}"#), block("Only 1 of 900"), image], "structuredContent": {"n": 1}});
    let code = format!("return (await call('a__run', {})).n", json!({"do": answering(warned)}));
    let reply = client.tool("run_script", json!({"code": code}));
    assert_eq!(text(&reply), "1");
    assert_has(&texts(&reply), &["a__run. Beside it was: Only 1 of 900 | ", "image/png"]);
}

#[test]
fn a_listed_tools_long_protocol_error_is_paged() {
    let error = |bytes| json!({"do": {"error": {"code": -32000, "message": "x".repeat(bytes)}}});
    let world = scripting();
    let mut client = world.serve();
    let paged = client.tool("a__run", error(100_000));
    assert!(refusal(&paged).len() < 8000 && texts(&paged).contains("Page 1 of"));
}

#[test]
fn grep_reads_escaped_line_breaks_and_tabs() {
    let world = scripting();
    let mut client = world.serve();
    let log = json!({"padding": "y".repeat(9000), "log": "line one\nERROR x\tb"}).to_string();
    let id = handle(&client.perform(answering(text_result(&log))));
    for pattern in [r"\bERROR", r"x\tb"] {
        let found = client.tool("read_result", json!({"id": id, "grep": pattern}));
        assert_has(text(&found), &["Matches: 1 ", r"one\nERROR"]);
    }
    assert_has(refusal(&client.tool("read_result", json!({"id": id, "page": 99}))), &["has 2 pages"]);
}

#[test]
#[cfg(unix)]
fn on_a_full_disk_a_long_result_gives_its_first_page_and_the_reason() {
    for (limit, sleep) in [(json!(8000), 0), (json!(8000), 1500), (Value::Null, 1500)] {
        let mut world =
            World::new().one(runner(json!({})), json!({"maxResultBytes": limit, "callWait": "1s"}));
        world.limits = "trap '' XFSZ; ulimit -f 4096;".into();
        let mut client = world.serve();
        let mut result = client.perform(json!({"bytes": 12_000_000, "sleep": sleep}));
        if texts(&result).contains("has not failed") {
            result = client.outcome(&handle(&result));
        }
        if limit.is_null() {
            assert_eq!(text(&result).len(), 12_000_000);
        } else {
            assert!(result.to_string().len() < 8000);
            assert_has(&texts(&result), &["0123456789", "Page 1 of", "no more to read", "is the disk full?"]);
        }
    }
}
