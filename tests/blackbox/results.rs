//! Results that are longer than `maxResultBytes`, and how `read_result` and scripts read them.

mod in_scripts;
mod paging;
mod searching;

use crate::support::*;

/// Returns a world with one pinned tool, two access tokens and a limit of 8000 bytes on results.
fn world_with_pinned_tool(tool: Value) -> World {
    World::new().with_upstream(
        json!({"tools": [tool]}),
        with(two_tokens(), json!({"maxResultBytes": 8000, "pin": ["*"]})),
    )
}

/// Returns a world with the tool `a__run`, scripts, and a limit of 8000 bytes on results.
fn world_with_scripts() -> World {
    World::new().with_upstream(runner(json!({})), json!({"maxResultBytes": 8000, "scripts": true}))
}

/// Returns the note after a page's text, which says how to read more.
fn footer(page: &Value) -> &str {
    page["content"][1]["text"].as_str().unwrap()
}

/// Follows the footers from `page` to the last page, and returns the joined text. Asserts that each page fits
/// the limit.
fn read_to_end(client: &mut Client, mut page: Value) -> String {
    let mut read = String::new();
    loop {
        assert!(text(&page).len() + footer(&page).len() <= 8000);
        read.push_str(text(&page));
        let Some((_, next)) = footer(&page).split_once("read_result with ") else { return read };
        page = client.tool("read_result", serde_json::from_str(next.trim_end_matches(".]")).unwrap());
    }
}

/// Returns all pages of the result whose first page is `first`.
pub fn all_pages(client: &mut Client, first: Value) -> Vec<Value> {
    let id = result_id(&first);
    let mut pages = vec![first];
    while !texts(pages.last().unwrap()).ends_with("the end.]") {
        pages.push(client.tool("read_result", json!({"id": id, "page": pages.len() + 1})));
    }
    pages
}

/// Returns a log of 12,000 lines, in which every 4,000th line is an error.
fn long_log() -> String {
    let line = |n| format!("{} {n}\r\n", if n % 4000 == 0 { "ERROR 磁盘" } else { "info all is well" });
    (1..=12_000).map(line).collect()
}

/// Returns one line of JSON that holds 3,000 rows.
fn long_json() -> String {
    let rows: Vec<_> = (0..3000).map(|n| json!({"id": n, "name": format!("row-{n}-")})).collect();
    json!({"rows": rows}).to_string()
}

/// Returns a result with two embedded files of 20,000 bytes each. The second file is annotated for the user
/// only.
fn two_embedded_files() -> Value {
    let embedded = |uri: &str, text: &str| json!({"type": "resource", "resource": {"uri": uri, "mimeType": "text/plain", "text": text}});
    let for_user = json!({"annotations": {"audience": ["user"]}});
    let files = [
        embedded("file:///x.txt", &"xxxx\n".repeat(4000)),
        with(embedded("file:///z.txt", &"zzzz\n".repeat(4000)), for_user),
    ];
    json!({"content": files})
}
