//! The differences between hosts' config formats, and the conversion of their entries to one form.
//!
//! The *common form* of an entry is Claude Desktop's: `command`, `args` and `env`, or `url` and `headers`.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;
use toolsift_protocol::wire;
use toolsift_util::text;

/// The roots that hosts use. A *root* is the path of keys from the top of a file to its servers.
const ROOTS: [&[&str]; 6] =
    [&["mcpServers"], &["servers"], &["context_servers"], &["mcp_servers"], &["mcp", "servers"], &["mcp"]];

/// An entry's fields that map names to strings. These strings may hold variables and secrets.
pub const MAP_FIELDS: [&str; 4] = ["env", "environment", "headers", "http_headers"];
/// An entry's fields that hold the words of a command line, which may hold variables and secrets.
pub const COMMAND_FIELDS: [&str; 2] = ["command", "args"];
/// An entry's fields that hold a URL or a token, which may hold variables and secrets.
pub const STRING_FIELDS: [&str; 5] = ["url", "serverUrl", "httpUrl", "bearer_token", "bearerToken"];

/// Matches OpenCode's `{env:NAME}` and `{file:PATH}`, with any `$` before the brace.
static BARE_VARIABLE: LazyLock<Regex> = LazyLock::new(|| text::regex(r"(\$?)\{(env|file):([^}]+)\}"));

/// Returns the value that a path of object keys leads to, or null if a key is missing.
pub fn value_at<'a>(value: &'a Value, keys: &[&str]) -> &'a Value {
    keys.iter().fold(value, |value, key| &value[key])
}

/// Returns the strings in a JSON array. Any other value has no strings.
pub fn strings(list: &Value) -> impl Iterator<Item = &str> {
    wire::items(list).filter_map(Value::as_str)
}

/// Returns a server's or a tool's name as hosts write it in rules, with `_` for each special character.
pub fn name_in_rules(name: &str) -> String {
    name.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_")
}

/// Returns true if a value has a command or a URL, and so is a server's entry.
pub fn is_entry(value: &Value) -> bool {
    ["command", "url", "serverUrl", "httpUrl", "transport"].iter().any(|key| value.get(key).is_some())
}

/// Returns each path of keys that leads to servers in a config file. A plugin's file has its servers at
/// the top level, so its one path is empty.
pub fn roots(file: &Value) -> Vec<&'static [&'static str]> {
    let has_entries = |object: &Value| wire::fields(object).any(|(_, value)| is_entry(value));
    let holds_servers = |root: &&[&str]| match root[0] {
        // Some hosts keep settings under "mcp", and their servers elsewhere.
        "mcp" => has_entries(value_at(file, root)),
        _ => !value_at(file, root).is_null(),
    };
    let roots: Vec<_> = ROOTS.into_iter().filter(holds_servers).collect();
    if roots.is_empty() && has_entries(file) { vec![&[]] } else { roots }
}

/// Returns true if the host itself provides an entry's server, as Zed does for its extensions.
pub(crate) fn is_provided_by_host(entry: &Value) -> bool {
    !is_entry(entry) && (entry["settings"].is_object() || entry["source"] == "extension")
}

/// Converts an entry from Cline's or OpenCode's format to the form that most hosts use.
pub fn common_form(entry: &Value) -> Value {
    let Value::Object(mut fields) = entry.clone() else { return entry.clone() };
    // Cline nests the command or the URL in a "transport" object.
    if let Some(Value::Object(transport)) = fields.shift_remove("transport") {
        fields.extend(transport);
    }
    // OpenCode lists the program with its arguments, and has its own spellings of `env` and of variables.
    if let Some([program @ Value::String(_), args @ ..]) = entry["command"].as_array().map(Vec::as_slice) {
        fields.insert("command".into(), program.clone());
        fields.insert("args".into(), args.iter().chain(wire::items(&entry["args"])).cloned().collect());
    }
    if entry["environment"].is_object() && entry["env"].is_null() {
        fields.insert("env".into(), entry["environment"].clone());
    }
    let mut common = Value::Object(fields);
    if entry["type"] == "local" || entry["type"] == "remote" {
        let rewrite = |found: &regex::Captures| match (&found[1], &found[2], &found[3]) {
            ("", "env", name) => format!("${{{name}:-}}"),
            ("", _, path) => format!("${{file:{path}}}"),
            _ => found[0].to_owned(),
        };
        for_each_string(&mut common, &mut |text| *text = BARE_VARIABLE.replace_all(text, rewrite).into());
    }
    common
}

/// Calls `visit` on every string in a JSON value, at any depth. Object keys are not visited.
pub fn for_each_string(value: &mut Value, visit: &mut dyn FnMut(&mut String)) {
    match value {
        Value::String(text) => visit(text),
        Value::Array(items) => items.iter_mut().for_each(|item| for_each_string(item, visit)),
        Value::Object(fields) => fields.values_mut().for_each(|field| for_each_string(field, visit)),
        _ => {}
    }
}

/// Puts `${PATH}` in front of an entry's own `PATH`. VS Code appends an entry's `PATH` to the inherited
/// one, whereas other hosts replace the inherited one.
pub fn append_path(entry: &mut Value) {
    let separator = if cfg!(windows) { ';' } else { ':' };
    if let Some(Value::String(path)) = entry.pointer_mut("/env/PATH") {
        *path = format!("${{PATH}}{separator}{path}");
    }
}
