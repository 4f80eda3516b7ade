//! Fuzz checks for the files that users write: JSON and TOML configs, variable references, and env files.

use std::path::Path;

use serde_json::{Value, json};
use toolsift_config::{Config, Environment, JsoncFile, Member};
use toolsift_install::HostFile;
use toolsift_util::limits;

use super::input::Input;

/// Checks that removing or inserting a server in a JSON config preserves every other server, and that
/// inserting preserves every comment.
pub fn config_edits(bytes: &[u8]) {
    #[rustfmt::skip]
    const WORDS: &[&str] = &[
        "a", "b", "command", "args", "env", "url", "http://h/", "headers", "tools", "disabled", "servers", "timeout", "1s", "deny", "*", "${A}",
        "/*#*/", "//#\n", "//#\r\n", ",", " ", "\t", "\n", "\r\n", "\r", "\"", "'", "{", "}",
    ];
    let mut input = Input::new(bytes, WORDS);
    let whole = json!({"mcpServers": input.object(), "toolsift": input.object()});
    // Comments are counted by their `#` marker below, so `#` is removed from the JSON itself.
    let plain = format!("{whole:#}").replace('#', "");
    let mut text = input.pick(&["", "\u{feff}"]).to_owned();
    for line in plain.lines().take(5000) {
        text += line;
        text += input.pick(&["\n", "", "\r\n", " //#,}\n", "/*#,\n*/", "\n\n\t"]);
    }
    let text = input.damage(text);
    // A config that refers to other files is not loaded, because loading would open arbitrary paths.
    if !text.contains("envFile") && !text.contains("file:") {
        let _ = Config::parse(Path::new("toolsift.json"), text.clone(), &Environment::empty());
    }

    let path = ["mcpServers"];
    let mut file = JsoncFile(text);
    let Ok(mut members) = file.members(&path) else { return };
    JsoncFile::mask_secrets(&file.0, &members);
    let values = |members: &[Member]| -> Vec<(String, Value)> {
        members.iter().map(|member| (member.key.clone(), member.value.clone())).collect()
    };
    if let Some(key) = members.get(input.below(4)).map(|member| member.key.clone()) {
        members.remove(members.iter().position(|member| member.key == key).unwrap());
        assert!(file.remove(&path, &key).unwrap());
        assert_eq!(values(&file.members(&path).unwrap()), values(&members));
    }
    let comments = file.0.matches('#').count();
    let new = Member::new(&input.word(), json!({"command": "x"}));
    file.insert(&path, &new).unwrap();
    assert_eq!(file.0.matches('#').count(), comments + new.key.matches('#').count());
    members.push(new);
    assert_eq!(values(&file.members(&path).unwrap()), values(&members));
}

/// Checks that removing or inserting a server in a TOML file either fails, or changes that server and
/// nothing else.
pub fn toml_edits(bytes: &[u8]) {
    #[rustfmt::skip]
    const LINES: &[&str] = &[
        "[s]\n", "[s.a]\n", "[s.b] # why\n", "[s.a.env]\r\n", "[ s . \"a\" ]\n", "[other]\n", "[[s.a.list]]\n", "a = { x = 1 }\n", "b.x = 1\n", "a.y = 'v'\n",
        "s.a.z = 2\n", "s = { a = {}, b = {} }\n", "k = [\n1, # one\n]\n", "t = \"\"\"\n[s.a]\n\"\"\"\n", "# note\n", "\n", "  ",
    ];
    let mut input = Input::new(bytes, LINES);
    let text: String = (0..input.below(7)).map(|_| input.pick(LINES)).collect();
    let mut file = HostFile { text: input.damage(text), is_toml: true };
    let Ok(mut expected) = file.value() else { return };
    // Empty tables are ignored in the comparison, since removing a table's last key may remove the table.
    let tidy = |mut whole: Value| {
        whole.as_object_mut().unwrap().retain(|_, value| *value != json!({}));
        whole
    };
    if file.remove(&["s"], "a").is_err() {
        return;
    }
    expected.get_mut("s").and_then(Value::as_object_mut).map(|servers| servers.remove("a"));
    assert_eq!(tidy(file.value().unwrap()), tidy(expected.clone()));
    let new = Member::new(&input.word(), json!({"args": [input.word()], "env": {input.word(): "x"}}));
    let is_free = !expected["s"].is_array() && expected["s"].get(&new.key).is_none();
    if is_free && file.insert(&["s"], &new).is_ok() {
        expected["s"][&new.key] = new.value;
        assert_eq!(file.value().unwrap(), expected);
    }
}

/// Checks that expanding `${NAME}` references honours escapes, is not recursive, and stays within the size
/// limit.
pub fn variables(bytes: &[u8]) {
    const WORDS: &[&str] =
        &["${", "}", "$", "{", "A", "B", "${A}", "env:", ":-", "userHome", "input:", "/", " "];
    let mut input = Input::new(bytes, WORDS);
    let value = input.text(3);
    let text = input.text(40);
    let expand =
        |text: &str| toolsift_config::expand(text, None, |name| (name == "A").then(|| value.clone()));
    assert_eq!(expand(&text.replace("${", "$${")), Ok(text.clone()));
    // A reference inside a variable's value must not be expanded.
    assert_eq!(expand("${A}"), Ok(value.clone()));
    if let Ok(expanded) = expand(&text) {
        assert!(expanded.len() <= limits::EXPANDED_BYTES + text.len());
        assert!(text.contains("${") || expanded == text);
    }
    assert!(toolsift_config::variables_in(&text).iter().all(|name| text.contains(name)));
}

/// Checks that the env file parser returns a one-line value unchanged, whether the value is bare,
/// single-quoted or double-quoted.
pub fn env_files(bytes: &[u8]) {
    const WORDS: &[&str] = &[
        "V=", "V", "=", ":", "export ", "\"", "'", "`", "\\", "n", "#", " ", "\t", "$", "${A}", "\n", "\r\n",
        "\r",
    ];
    let mut input = Input::new(bytes, WORDS);
    let typed = input.text(8).replace(['\r', '\n'], "");
    let text = input.text(60);
    if let Err(line) = toolsift_config::parse_env_file(&text) {
        assert!((1..=text.split('\n').count()).contains(&line));
    }
    let read = |written: String| {
        let file = format!("V={written}\nW=last");
        let assignments = toolsift_config::parse_env_file(&file).unwrap();
        assert_eq!(assignments[1].value, "last");
        assignments[0].value.clone()
    };
    if !typed.trim().starts_with(['"', '\'', '`']) && !typed.contains(" #") && !typed.contains("\t#") {
        assert_eq!(read(typed.clone()), typed.trim());
    }
    if !typed.contains('\'') {
        assert_eq!(read(format!("'{typed}' # why")), typed);
    }
    assert_eq!(read(format!("\"{}\"", typed.replace('\\', r"\\").replace('"', "\\\""))), typed);
}
