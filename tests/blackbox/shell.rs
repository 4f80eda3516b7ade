//! The commands through which a shell uses tools: `search`, `describe`, `call` and `run`. Each test runs with the
//! daemon and without it.

use std::process::Stdio;

use base64::{Engine, engine::general_purpose::STANDARD};

use crate::support::*;

fn worlds() -> [World; 2] {
    let schema = json!({
        "type": "object",
        "properties": {"loud": {"type": "boolean"}, "room": {"type": "string", "description": "Where it stands"}},
        "required": ["room"],
    });
    let tune = with(tool("tune", "Tunes a harpsichord.\nIt takes an hour."), json!({"inputSchema": schema}));
    let spec = json!({"tools": [tool("run", "Runs a script"), read_only(tune)], "instructions": "Tune before you play."});
    [false, true].map(|daemon| World::new().with_upstream(spec.clone(), json!({"daemon": daemon})))
}

fn replying(result: Value) -> String {
    json!({"do": reply_step(result)}).to_string()
}

#[test]
fn search_and_describe_show_the_arguments() {
    for world in worlds() {
        assert_has(&world.run(&["search", "harpsichord"]).stdout, &["a__tune", "room, loud?"]);
        let found = world.run(&["search", "--json", "harpsichord"]).json();
        assert_eq!(found["tools"][0]["arguments"], json!(["room", "loud?"]));

        let described = world.run(&["describe", "tune", "a__run"]);
        let parts = [
            "a__tune (read-only)",
            "| It takes an hour.",
            "room: string",
            "Where it stands",
            "a__run (may write)",
            "Tune before",
        ];
        assert_has(&described.stdout, &parts);
        assert_eq!(
            world.run(&["describe", "--json", "tune"]).json()["inputSchema"]["required"],
            json!(["room"])
        );
        let partly = world.run(&["describe", "a__tun", "a__run"]);
        assert!(partly.code == 1 && partly.stdout.starts_with("a__run"), "{}", partly.stdout);
        assert_has(&partly.stderr, &["Nearest names: a__tune"]);
    }
}

#[test]
fn call_takes_arguments_from_stdin_and_changes_nothing_in_transit() {
    for world in worlds() {
        let raw = r#"{"content":[],"structuredContent":{"z":1.10,"a":123456789012345678901234567890}}"#;
        let input = world.write("input", format!("\u{feff}{:#}\r\n", json!({"do": {"raw": raw}})));
        let stdin = std::fs::File::open(input).unwrap();
        assert_eq!(
            CommandOutput::capture(world.command(&["call", "a__run", "-"]).stdin(stdin)).stdout.trim(),
            raw
        );
    }
}

#[test]
fn text_prints_only_text_and_accounts_for_the_rest() {
    let image = json!({"type": "image", "mimeType": "image/png", "data": STANDARD.encode("pixels")});
    let link = json!({"type": "resource_link", "uri": "note://1", "name": "note"});
    let content =
        json!([{"type": "text", "text": "一\ttwo"}, image, link, {"type": "text", "text": "three\n"}]);
    for world in worlds() {
        let output = world.run(&["call", "a__run", "--text", &replying(json!({"content": content}))]);
        assert_eq!(output.stdout, "一\ttwo\nthree\n");
        let path = output.stderr.lines().find_map(|line| line.strip_prefix("Saved ")).unwrap();
        assert!(path.ends_with(".png") && std::fs::read(path).unwrap() == b"pixels");
        assert_has(&output.stderr, &["note://1"]);

        let structured = replying(json!({"content": [], "structuredContent": {"n": 1}, "isError": true}));
        let output = world.run(&["call", "a__run", "--text", &structured]);
        assert_eq!((output.code, output.stdout.as_str()), (1, "{\"n\":1}\n"));
    }
}

#[test]
fn save_puts_paths_in_place_of_data_and_loses_nothing() {
    let data = STANDARD.encode("a document");
    let file =
        json!({"type": "resource", "resource": {"uri": "../../x.sh", "mimeType": "../sh", "blob": data}});
    let broken = json!({"type": "image", "mimeType": "image/png", "data": "not base64!"});
    let result = json!({"content": [file, broken], "structuredContent": {"copy": data}});
    for world in worlds() {
        assert_eq!(world.run(&["call", "a__run", &replying(result.clone())]).json(), result);
        let saved = world.run(&["call", "a__run", "--save", "out/files", &replying(result.clone())]).json();
        let path = saved["content"][0]["resource"]["path"].as_str().unwrap();
        assert!(
            std::path::Path::new(path).with_file_name("").ends_with("out/files") && path.ends_with(".bin")
        );
        assert_eq!(std::fs::read(path).unwrap(), b"a document");
        assert!(saved["content"][0]["resource"]["blob"].is_null());
        assert_eq!((&saved["content"][1], &saved["structuredContent"]["copy"]), (&broken, &json!(path)));

        assert_eq!(world.run(&["call", "a__run", "--save", "toolsift.json/x"]).code, 2);
        assert_eq!(world.received("a", "tools/call").len(), 2);
    }
}

#[test]
fn run_prints_the_return_value_and_resumes_only_with_its_key() {
    for world in worlds() {
        let stops = world
            .write("stops.js", "\u{feff}await call('a__run', {n: 1});\r\nthrow new Error('halfway');\r\n");
        let stopped = world.run(&["run", &stops]);
        assert_eq!((stopped.code, stopped.stdout.as_str()), (1, ""));
        assert_has(&stopped.stderr, &["line 2", "halfway", "Writes that completed (1)"]);
        let key = stopped.stderr.split("--idempotency-key \"").nth(1).unwrap().split('"').next().unwrap();

        let mended = world.write("mended.js", "return (await call('a__run', {n: 1})).arguments");
        let resumed = world.run(&["run", &mended, "--idempotency-key", key]);
        assert_eq!((resumed.code, resumed.json()), (0, json!({"n": 1})));
        assert_eq!(world.received("a", "tools/call").len(), 1);
        let silent = world.run(&["run", &world.write("silent.js", "1 + 1")]);
        assert_eq!((silent.code, silent.stdout.as_str()), (0, ""));
        assert_eq!(world.run(&["run", "missing.js"]).code, 2);
    }
}

#[test]
fn a_reader_that_leaves_early_costs_neither_the_files_nor_the_exit_status() {
    let image = json!({"type": "image", "mimeType": "image/png", "data": STANDARD.encode("pixels")});
    let result =
        json!({"content": [{"type": "text", "text": "line\n".repeat(100_000)}, image], "isError": true});
    for world in worlds() {
        let arguments = std::fs::File::open(world.write("arguments", replying(result.clone()))).unwrap();
        let mut command = world.command(&["call", "a__run", "-", "--text", "--save", "out"]);
        let mut child =
            command.stdin(arguments).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        drop(child.stdout.take());
        assert_eq!(child.wait().unwrap().code(), Some(1));
        assert_eq!(std::fs::read_dir(world.path("out")).unwrap().count(), 1);
    }
}
