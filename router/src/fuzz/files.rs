//! The files that users write: configs, the variables in them, and env files.

use std::path::Path;

use serde_json::{Value, json};
use toolsift_config::{Config, Editable, Environment, Member};
use toolsift_install::HostFile;
use toolsift_util::limits;

use super::input::Input;

/// An edit changes one member, and keeps every other member and comment.
pub fn config_edits(bytes: &[u8]) {
    #[rustfmt::skip]
    const WORDS: &[&str] = &[
        "a", "b", "command", "args", "env", "url", "http://h/", "headers", "tools", "disabled", "servers", "timeout", "1s", "deny", "*", "${A}",
        "/*#*/", "//#\n", "//#\r\n", ",", " ", "\t", "\n", "\r\n", "\r", "\"", "'", "{", "}",
    ];
    let mut input = Input::new(bytes, WORDS);
    let whole = json!({"mcpServers": input.object(), "toolsift": input.object()});
    // `#` marks a comment.
    let plain = format!("{whole:#}").replace('#', "");
    let mut text = input.pick(&["", "\u{feff}"]).to_owned();
    for line in plain.lines().take(5000) {
        text += line;
        text += input.pick(&["\n", "", "\r\n", " //#,}\n", "/*#,\n*/", "\n\n\t"]);
    }
    let text = input.damage(text);
    // Loading would open the files that these name.
    if !text.contains("envFile") && !text.contains("file:") {
        let _ = Config::parse(Path::new("toolsift.json"), text.clone(), &Environment::bare());
    }

    let (mut file, path) = (Editable(text), ["mcpServers"]);
    let Ok(mut members) = file.members(&path) else { return };
    Editable::masked(&file.0, &members);
    let values = |members: &[Member]| -> Vec<(String, Value)> {
        members.iter().map(|member| (member.key.clone(), member.value.clone())).collect()
    };
    if let Some(key) = members.get(input.below(4)).map(|member| member.key.clone()) {
        members.remove(members.iter().position(|member| member.key == key).unwrap());
        assert!(file.remove(&path, &key).unwrap());
        assert_eq!(values(&file.members(&path).unwrap()), values(&members));
    }
    let (comments, new) = (file.0.matches('#').count(), Member::new(&input.word(), json!({"command": "x"})));
    file.insert(&path, &new).unwrap();
    assert_eq!(file.0.matches('#').count(), comments + new.key.matches('#').count());
    members.push(new);
    assert_eq!(values(&file.members(&path).unwrap()), values(&members));
}

/// An edit of a TOML file is refused, or changes that one server and nothing else.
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
    // A table that has lost its last key may be gone.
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
    if !expected["s"].is_array() && expected["s"].get(&new.key).is_none() && file.insert(&["s"], &new).is_ok()
    {
        expected["s"][&new.key] = new.value;
        assert_eq!(file.value().unwrap(), expected);
    }
}

pub fn variables(bytes: &[u8]) {
    const WORDS: &[&str] =
        &["${", "}", "$", "{", "A", "B", "${A}", "env:", ":-", "userHome", "input:", "/", " "];
    let mut input = Input::new(bytes, WORDS);
    let (value, text) = (input.text(3), input.text(40));
    let expand =
        |text: &str| toolsift_config::expand(text, None, |name| (name == "A").then(|| value.clone()));
    assert_eq!(expand(&text.replace("${", "$${")), Ok(text.clone()));
    // What a variable holds is never expanded in turn.
    assert_eq!(expand("${A}"), Ok(value.clone()));
    if let Ok(expanded) = expand(&text) {
        assert!(expanded.len() <= limits::EXPANDED_BYTES + text.len());
        assert!(text.contains("${") || expanded == text);
    }
    assert!(toolsift_config::variables_in(&text).iter().all(|name| text.contains(name)));
}

/// A value that is typed on one line arrives as it is.
pub fn env_files(bytes: &[u8]) {
    const WORDS: &[&str] = &[
        "V=", "V", "=", ":", "export ", "\"", "'", "`", "\\", "n", "#", " ", "\t", "$", "${A}", "\n", "\r\n",
        "\r",
    ];
    let mut input = Input::new(bytes, WORDS);
    let (typed, text) = (input.text(8).replace(['\r', '\n'], ""), input.text(60));
    if let Err(line) = toolsift_config::parse_env_file(&text) {
        assert!((1..=text.split('\n').count()).contains(&line));
    }
    let read = |written: String| {
        let file = format!("V={written}\nW=last");
        let mut values =
            toolsift_config::parse_env_file(&file).unwrap().into_iter().map(|assignment| assignment.value);
        let (first, second) = (values.next().unwrap(), values.next());
        assert_eq!(second.as_deref(), Some("last"));
        first
    };
    if !typed.trim().starts_with(['"', '\'', '`']) && !typed.contains(" #") && !typed.contains("\t#") {
        assert_eq!(read(typed.clone()), typed.trim());
    }
    if !typed.contains('\'') {
        assert_eq!(read(format!("'{typed}' # why")), typed);
    }
    assert_eq!(read(format!("\"{}\"", typed.replace('\\', r"\\").replace('"', "\\\""))), typed);
}
