//! Selecting lines of a long result with the `grep`, `head` and `tail` arguments of `read_result`.

use super::{long_json, long_log, read_to_end, world_with_pinned_tool, world_with_scripts};
use crate::support::*;

#[test]
fn grep_and_tail_select_lines_of_a_log() {
    let world = world_with_pinned_tool(tool("run", ""));
    let (_proxy, url) = world.serve_http(&[]);
    let mut ann = Client::over_http(&url, MODERN).with_token("anns").handshake(json!({}));
    let first = ann.perform(reply_step(text_result(&long_log())));
    let ask = |arguments| with(json!({"id": result_id(&first)}), arguments);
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
    assert_eq!(read_to_end(&mut ann, many).lines().count(), 1 + 1200);
}

#[test]
fn an_invalid_pattern_or_line_count_is_refused() {
    let world = world_with_pinned_tool(tool("run", ""));
    let (_proxy, url) = world.serve_http(&[]);
    let mut ann = Client::over_http(&url, MODERN).with_token("anns").handshake(json!({}));
    let first = ann.perform(reply_step(text_result(&long_log())));
    let ask = |arguments| with(json!({"id": result_id(&first)}), arguments);
    assert_has(
        error_text(&ann.tool("read_result", ask(json!({"grep": "("})))),
        &["regular expression", "unclosed"],
    );
    assert_has(error_text(&ann.tool("read_result", ask(json!({"tail": -1})))), &["whole number"]);
}

#[test]
fn head_selects_the_first_lines_or_matches() {
    let world = world_with_scripts();
    let mut client = world.serve();
    let id = result_id(
        &client.perform(reply_step(text_result(&(1..=5000).map(|n| format!("{n}\n")).collect::<String>()))),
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
fn grep_shows_only_the_text_around_each_match_in_a_long_line() {
    let world = world_with_pinned_tool(tool("run", ""));
    let mut client = world.serve();
    let first = client.perform(reply_step(text_result(&long_json())));
    let found = client.tool("read_result", json!({"id": result_id(&first), "grep": "row-(7|2000)-"}));
    assert_has(text(&found), &["Matches: 2", "row-7-", "\n1: …", "row-2000-"]);
    assert!(text(&found).len() < 1000);
}

#[test]
fn grep_matches_the_characters_that_json_escapes_stand_for() {
    let world = world_with_scripts();
    let mut client = world.serve();
    let rows = r#"{"city": "\u5317\u4eac"}, "#.repeat(1000);
    let json = format!(
        r#"[{rows}{{"city": "\u676d\u5dde \ud83d\ude00", "url": "a\/b", "inner": "\"\\u82cf\\u5dde\""}}]"#
    );
    let id = result_id(&client.perform(reply_step(text_result(&json))));
    for (pattern, shown) in [("杭州", "杭州 😀"), ("a/b", "a/b"), ("苏州", "苏州"), (r"\\u676d", r"\u676d")]
    {
        assert_has(
            text(&client.tool("read_result", json!({"id": id, "grep": pattern}))),
            &["Matches: 1 ", shown],
        );
    }
}

#[test]
fn grep_matches_escaped_line_breaks_and_tabs() {
    let world = world_with_scripts();
    let mut client = world.serve();
    let log = json!({"padding": "y".repeat(9000), "log": "line one\nERROR x\tb"}).to_string();
    let id = result_id(&client.perform(reply_step(text_result(&log))));
    for pattern in [r"\bERROR", r"x\tb"] {
        let found = client.tool("read_result", json!({"id": id, "grep": pattern}));
        assert_has(text(&found), &["Matches: 1 ", r"one\nERROR"]);
    }
}
