//! The commands, flags, meta-tools and routes that `README.md` and `docs/` show all exist. `config/schema.rs`
//! does the same for the config's keys.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
};

use crate::{install::keys, support::*};

/// The flags that the manual shows for other programs: hosts, launchers, servers and the benchmark.
const FOREIGN_FLAGS: [&str; 8] = [
    "--allowedTools",
    "--beside",
    "--burst",
    "--from",
    "--no-default-features",
    "--package",
    "--quiet",
    "--stdio",
];

fn read(path: &str) -> String {
    fs::read_to_string(repository(path)).unwrap()
}

/// Returns every line of a code block and every inline code span in the manual.
fn code_in_manual() -> Vec<String> {
    let mut manual = read("README.md");
    for entry in fs::read_dir(repository("docs")).unwrap() {
        let path = entry.unwrap().path();
        if path.extension().is_some_and(|extension| extension == "md") {
            manual += &fs::read_to_string(path).unwrap();
        }
    }
    let mut code = Vec::new();
    let mut is_in_block = false;
    for line in manual.lines().map(str::trim) {
        if line.starts_with("```") {
            is_in_block = !is_in_block;
        } else if is_in_block {
            code.push(line.to_owned());
        } else {
            code.extend(code_spans(line).map(str::to_owned));
        }
    }
    code
}

fn code_spans(line: &str) -> impl Iterator<Item = &str> {
    line.split('`').skip(1).step_by(2)
}

/// Returns the cells of each table row in the section of `docs/usage.md` that has this `heading`.
fn usage_table(heading: &str) -> Vec<Vec<String>> {
    let usage = read("docs/usage.md");
    let (_, rest) = usage.split_once(&format!("## {heading}")).unwrap();
    let rows = rest.lines().take_while(|line| !line.starts_with('#')).filter(|line| line.starts_with("| `"));
    rows.map(|row| row.split('|').skip(1).map(str::to_owned).collect()).collect()
}

/// Returns the words of a text that are long flags. The words after `--` belong to another program.
fn flags(text: &str) -> impl Iterator<Item = &str> {
    let words = text.split(|letter: char| !letter.is_ascii_alphanumeric() && letter != '-');
    words.take_while(|word| *word != "--").filter(|word| word.starts_with("--"))
}

#[test]
fn every_command_and_flag_in_the_manual_is_in_the_help() {
    let world = World::new();
    let mut helps = BTreeMap::new();
    for row in usage_table("Commands") {
        for usage in code_spans(&row[0]) {
            let words: Vec<_> = usage.split(' ').take_while(|word| *word == word.to_lowercase()).collect();
            let help = world.run(&[&words[..], &["--help"]].concat());
            assert_eq!(help.code, 0, "{usage}: {}", help.stderr);
            helps.insert(words[0].to_owned(), help.stdout);
        }
    }
    let any_help: String = helps.values().cloned().chain([world.run(&["--help"]).stdout]).collect();

    for code in code_in_manual() {
        let mut words = code.split_whitespace();
        let help = match (words.next().unwrap_or_default(), words.next()) {
            ("toolsift", Some(word)) if word == "COMMAND" || word.starts_with('-') => &any_help,
            ("toolsift", Some(command)) => helps.get(command).unwrap_or_else(|| panic!("no command: {code}")),
            (flag, _) if flag.starts_with("--") && !FOREIGN_FLAGS.contains(&flag) => &any_help,
            (command, _) if helps.contains_key(command) => &helps[command],
            _ => continue,
        };
        for flag in flags(&code) {
            let is_in_help = help.split([' ', ',', '\n', '[']).any(|word| word == flag);
            assert!(is_in_help, "{flag} is not in the help: {code}");
        }
    }
}

#[test]
fn the_manual_shows_exactly_the_meta_tools_and_their_arguments() {
    let settings = json!({"scripts": true, "maxResultBytes": 9000, "callWait": "1m"});
    let world = World::new().with_upstream(runner(json!({})), settings);
    let list = world.serve().result("tools/list", json!({}));
    let mut listed = BTreeMap::new();
    for tool in list["tools"].as_array().unwrap() {
        let arguments = BTreeSet::from_iter(keys(&tool["inputSchema"]["properties"]));
        listed.insert(tool["name"].as_str().unwrap(), arguments);
    }
    let table = usage_table("Meta-tools");
    let mut shown = BTreeMap::new();
    for row in &table {
        let arguments: BTreeSet<_> = code_spans(&row[1]).map(|name| name.trim_end_matches('?')).collect();
        shown.insert(code_spans(&row[0]).next().unwrap(), arguments);
    }
    assert_eq!(shown, listed);
}

#[test]
fn every_route_in_the_manual_is_served() {
    let world = World::new().with_upstream(runner(json!({})), json!({}));
    let (_proxy, url) = world.serve_http(&[]);
    let page = read("docs/sidecar.md");
    let spans = page.lines().flat_map(code_spans).map(|span| span.trim_start_matches("POST "));
    // The manual uses `/v1` for the prefix of several routes.
    let routes: BTreeSet<_> = spans.filter(|span| span.starts_with('/') && *span != "/v1").collect();
    assert!(routes.contains("/v1/select"), "{routes:?}");
    // A route that takes only POST answers a GET with 405, and only an unknown route answers with 404.
    let status = |route| http().get(url.replace("/mcp", route)).send().unwrap().status();
    assert_eq!(status("/v1/unknown"), 404);
    for route in routes {
        assert_ne!(status(route), 404, "{route}");
    }
}
