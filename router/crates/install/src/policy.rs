//! Claude Code's lists of allowed and denied servers, which know a server by its name, command or URL.

use serde_json::Value;
use toolsift_protocol::wire;
use toolsift_util::wildcard_matches;

#[derive(Default)]
pub struct Policy {
    /// A server must be in each. The host may join some of them, so this can only narrow.
    allowed: Vec<Vec<Value>>,
    denied: Vec<Value>,
}

/// An entry as the lists see it, with its variables filled in or as written.
struct Launch {
    words: Vec<String>,
    url: Option<String>,
}

impl Launch {
    fn of(entry: &Value, expanded: bool) -> Self {
        let environment = toolsift_platform::environment();
        let text = |value: &Value| {
            let written = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
            let filled = toolsift_config::expand(&written, environment.home.as_deref(), |name| {
                std::env::var(name).ok()
            });
            filled.ok().filter(|_| expanded).unwrap_or(written)
        };
        let words = entry.get("command").into_iter().chain(wire::items(&entry["args"]));
        Self { words: words.map(text).collect(), url: entry.get("url").map(text) }
    }

    fn fits(&self, rule: &Value) -> bool {
        let Some((url, pattern)) = self.url.as_deref().zip(rule["serverUrl"].as_str()) else {
            return !self.words.is_empty() && rule["serverCommand"] == Value::from(self.words.as_slice());
        };
        // Hosts' names have no case, and "https://host" is "https://host/".
        let normalized = url::Url::parse(url).map_or_else(|_| url.to_owned(), String::from);
        let pattern = pattern.to_lowercase();
        let has_path = pattern.rsplit("://").next().is_some_and(|rest| rest.contains('/'));
        let is_match = |url: &str| {
            wildcard_matches(&pattern, url) || (!has_path && wildcard_matches(&format!("{pattern}/*"), url))
        };
        is_match(&url.to_lowercase()) || is_match(&normalized.to_lowercase())
    }
}

impl Policy {
    pub fn add(&mut self, settings: &Value) {
        self.allowed.extend(settings["allowedMcpServers"].as_array().cloned());
        self.denied.extend(wire::items(&settings["deniedMcpServers"]).cloned());
    }

    /// The list that keeps the host from starting this server, if one does.
    pub fn blocked_by(&self, name: &str, entry: &Value) -> Option<&'static str> {
        let (written, filled) = (Launch::of(entry, false), Launch::of(entry, true));
        let is_named = |rule: &Value| rule["serverName"] == name;
        if self.denied.iter().any(|rule| is_named(rule) || written.fits(rule) || filled.fits(rule)) {
            return Some("deniedMcpServers");
        }
        // Once a list has rules of a server's own kind, its name is not enough.
        let kind = if filled.url.is_some() { "serverUrl" } else { "serverCommand" };
        let allows = |list: &Vec<Value>| match list.iter().any(|rule| rule.get(kind).is_some()) {
            true => list.iter().any(|rule| filled.fits(rule)),
            false => list.iter().any(is_named),
        };
        (!self.allowed.iter().all(allows)).then_some("allowedMcpServers")
    }
}
