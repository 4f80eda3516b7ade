//! The ways in which hosts lay out the same things, brought to one.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;
use toolsift_protocol::wire;

/// The keys that lead to the servers, in the hosts that have them.
const ROOTS: [&[&str]; 6] =
    [&["mcpServers"], &["servers"], &["context_servers"], &["mcp_servers"], &["mcp", "servers"], &["mcp"]];

/// OpenCode's `{env:NAME}` and `{file:PATH}`.
static BARE_VARIABLE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(\$?)\{(env|file):([^}]+)\}").expect("this pattern is valid"));

/// Returns the value that a path of object keys leads to, or null if a key is missing.
pub fn value_at<'a>(value: &'a Value, keys: &[&str]) -> &'a Value {
    keys.iter().fold(value, |value, key| &value[key])
}

pub fn is_entry(value: &Value) -> bool {
    ["command", "url", "serverUrl", "httpUrl", "transport"].iter().any(|key| value.get(key).is_some())
}

/// The keys that lead to `file`'s servers. A plugin's file has them at the top, under no key.
pub fn roots(file: &Value) -> Vec<&'static [&'static str]> {
    let has_entries = |object: &Value| wire::fields(object).any(|(_, value)| is_entry(value));
    let holds_servers = |root: &&[&str]| match root.iter().try_fold(file, |value, key| value.get(key)) {
        // Other hosts keep settings under "mcp".
        Some(object) if root[0] == "mcp" => has_entries(object),
        object => object.is_some_and(|object| !object.is_null()),
    };
    let roots: Vec<_> = ROOTS.into_iter().filter(holds_servers).collect();
    if roots.is_empty() && has_entries(file) { vec![&[]] } else { roots }
}

/// Whether only the host knows how to start it, as with Zed's extensions.
pub fn is_hosts_own(entry: &Value) -> bool {
    !is_entry(entry) && (entry["settings"].is_object() || entry["source"] == "extension")
}

/// `entry` in the common form.
pub fn common_form(entry: &Value) -> Value {
    let Value::Object(mut fields) = entry.clone() else { return entry.clone() };
    // Cline's.
    if let Some(Value::Object(transport)) = fields.shift_remove("transport") {
        fields.extend(transport);
    }
    // The rest are OpenCode's.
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
        rewrite_strings(&mut common, &|text| BARE_VARIABLE.replace_all(text, rewrite).into_owned());
    }
    common
}

pub fn rewrite_strings(value: &mut Value, rewrite: &dyn Fn(&str) -> String) {
    match value {
        Value::String(text) => *text = rewrite(text),
        Value::Array(items) => items.iter_mut().for_each(|item| rewrite_strings(item, rewrite)),
        Value::Object(fields) => fields.values_mut().for_each(|field| rewrite_strings(field, rewrite)),
        _ => {}
    }
}

/// VS Code adds an entry's `PATH` to its own, where other hosts replace it.
pub fn append_path(entry: &mut Value) {
    let separator = if cfg!(windows) { ';' } else { ':' };
    if let Some(Value::String(path)) = entry.pointer_mut("/env/PATH") {
        *path = format!("${{PATH}}{separator}{path}");
    }
}
