//! Claude Code's `allowedMcpServers` and `deniedMcpServers`, which match a server by its name, command or
//! URL.

use serde_json::Value;
use toolsift_protocol::wire;
use toolsift_util::wildcard_matches;

/// The lists of allowed and denied servers from all of Claude Code's settings files.
#[derive(Default)]
pub struct ServerPolicy {
    /// Each file's list of allowed servers. A server must be in every list. Claude Code may merge some of the
    /// lists instead, so this check can only be stricter than the host's.
    allowed: Vec<Vec<Value>>,
    denied: Vec<Value>,
}

/// The command line and the URL of an entry, which a policy's rules are matched against.
struct CommandOrUrl {
    words: Vec<String>,
    url: Option<String>,
}

/// Expands the variables in a text, or returns the text as it is if a variable is unset.
fn expand_if_possible(text: String) -> String {
    let home = toolsift_platform::environment().home;
    toolsift_config::expand(&text, home.as_deref(), |name| std::env::var(name).ok()).unwrap_or(text)
}

impl CommandOrUrl {
    /// Reads an entry's command line and URL, and passes each string through `convert`.
    fn new(entry: &Value, convert: fn(String) -> String) -> Self {
        let text = |value: &Value| convert(value.as_str().map_or_else(|| value.to_string(), str::to_owned));
        let words = entry.get("command").into_iter().chain(wire::items(&entry["args"]));
        Self { words: words.map(text).collect(), url: entry.get("url").map(text) }
    }

    /// Returns true if a rule's `serverUrl` pattern or its exact `serverCommand` matches this server.
    fn matches(&self, rule: &Value) -> bool {
        let Some((url, pattern)) = self.url.as_deref().zip(rule["serverUrl"].as_str()) else {
            return !self.words.is_empty() && rule["serverCommand"] == Value::from(self.words.as_slice());
        };
        // Domain names ignore case, and "https://host" is the same URL as "https://host/".
        let normalized = url::Url::parse(url).map_or_else(|_| url.to_owned(), String::from);
        let pattern = pattern.to_lowercase();
        let has_path = pattern.rsplit("://").next().is_some_and(|rest| rest.contains('/'));
        let is_match = |url: &str| {
            wildcard_matches(&pattern, url) || (!has_path && wildcard_matches(&format!("{pattern}/*"), url))
        };
        is_match(&url.to_lowercase()) || is_match(&normalized.to_lowercase())
    }
}

impl ServerPolicy {
    /// Adds the lists from one of Claude Code's settings objects.
    pub fn add(&mut self, settings: &Value) {
        self.allowed.extend(settings["allowedMcpServers"].as_array().cloned());
        self.denied.extend(wire::items(&settings["deniedMcpServers"]).cloned());
    }

    /// Returns the name of the setting that keeps the host from starting a server, if a setting does.
    pub fn blocked_by(&self, name: &str, entry: &Value) -> Option<&'static str> {
        let written = CommandOrUrl::new(entry, std::convert::identity);
        let expanded = CommandOrUrl::new(entry, expand_if_possible);
        let is_named = |rule: &Value| rule["serverName"] == name;
        if self.denied.iter().any(|rule| is_named(rule) || written.matches(rule) || expanded.matches(rule)) {
            return Some("deniedMcpServers");
        }
        // If a list has URL rules, a remote server must match one, and its name is not enough. The same holds
        // for command rules and a local server.
        let kind = if expanded.url.is_some() { "serverUrl" } else { "serverCommand" };
        let allows = |list: &Vec<Value>| match list.iter().any(|rule| rule.get(kind).is_some()) {
            true => list.iter().any(|rule| expanded.matches(rule)),
            false => list.iter().any(is_named),
        };
        (!self.allowed.iter().all(allows)).then_some("allowedMcpServers")
    }
}
