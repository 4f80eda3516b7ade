//! Rules that know a server by its name, and so would stop holding if it moved.
//!
//! Their forms differ from host to host and keep changing, so none is translated. A server that one
//! may be about stays in the host.

use anyhow::Result;
use serde_json::Value;
use toolsift_hosts::Host;
use toolsift_protocol::wire;
use toolsift_util::wildcard_matches;

use super::rule_files::{RuleFiles, Section};

/// How a regular expression over the tools of several servers begins.
const OVER_MANY_SERVERS: [&str; 9] =
    ["mcp_.", "mcp__.", "mcp_(", "mcp__(", "mcp_[", "mcp__[", "mcp_\\", "mcp__\\", "mcp.*"];

#[derive(Default)]
pub struct Mentions {
    /// Each place's name, and its text in lower case.
    places: Vec<(String, String)>,
    has_bare_globs: bool,
    /// The place of a hook that watches the calls of every server.
    watching_all: Option<String>,
    /// An administrator's file that speaks of MCP.
    pub managed: Option<String>,
}

impl Mentions {
    /// `servers` are the names of all the host's servers.
    pub fn of(host: Host, files: &RuleFiles, servers: &[String]) -> Result<Self> {
        let mut mentions = Self { has_bare_globs: host.rules.has_bare_globs, ..Self::default() };
        for mut section in files.read_all(host.rules.untranslated)? {
            // A policy that allows something restricts nothing.
            if let Some(Value::Array(rules)) = section.value.get_mut("rule") {
                rules.retain(|rule| rule["decision"] != "allow");
            }
            mentions.add(section);
        }
        for section in files.read_all(host.rules.hooks)? {
            if has_hook_over_all(&section.value, servers) {
                mentions.watching_all = Some(section.name.clone());
            }
            mentions.add(section);
        }
        let mut managed = files.read_all(host.rules.managed)?.into_iter();
        mentions.managed = managed.find(|file| file.lowercase_text().contains("mcp")).map(|file| file.name);
        Ok(mentions)
    }

    fn add(&mut self, section: Section) {
        let text = section.lowercase_text();
        self.places.push((section.name, text));
    }

    /// The first place whose rules may be about `server`.
    pub fn place_of(&self, server: &str) -> Option<&str> {
        let is_about_it = |text: &str| {
            let unquoted = text.replace([' ', '"', '\''], "");
            names(text, server)
                || OVER_MANY_SERVERS.iter().any(|start| text.contains(start))
                || ["mcpname=*", "mcpname:*"].iter().any(|any_server| unquoted.contains(any_server))
                // A pattern over arguments would meet `call_tool`'s, and no longer the tool's own.
                || (text.contains("mcp_*") && text.contains("argspattern"))
                || self.has_glob_over(text, server)
        };
        let place = self.places.iter().find(|(_, text)| is_about_it(text));
        place.map(|(name, _)| name).or(self.watching_all.as_ref()).map(String::as_str)
    }

    /// Whether `text` has a glob that may cover some of `server`'s tools, and not toolsift's own.
    fn has_glob_over(&self, text: &str, server: &str) -> bool {
        let prefixes =
            ["mcp__", "mcp_", "mcp:", ""].map(|prefix| format!("{prefix}{}", server.to_lowercase()));
        let may_cover = |word: &str| {
            let Some((start, _)) = word.split_once('*') else { return false };
            let covers_toolsift = matches!(word.trim_end_matches('*'), "" | "mcp_" | "mcp__");
            let is_about_servers = word.starts_with("mcp") || word.contains("*/") || self.has_bare_globs;
            let glob = format!("{start}*");
            is_about_servers
                && !covers_toolsift
                && prefixes.iter().any(|prefix| wildcard_matches(&glob, prefix))
        };
        // `Mcp(server:tool)` is read as `mcp:server:tool`.
        let text = text.replace("mcp(", "mcp:");
        text.split(|c: char| !c.is_alphanumeric() && !"_-*:/".contains(c)).any(may_cover)
    }
}

/// Whether `text`, in lower case, has the name of `server`. Hosts write its odd characters in different ways.
fn names(text: &str, server: &str) -> bool {
    let parts: Vec<_> = server.split(|c: char| !c.is_alphanumeric()).map(str::to_lowercase).collect();
    let pattern = format!("(^|[^a-z0-9]){}([^a-z0-9]|$)", parts.join("[^a-z0-9]+"));
    regex::Regex::new(&pattern).map_or(true, |name| name.is_match(text))
}

/// Whether one of the `hooks`, by its event or its matcher, watches MCP calls without naming a server.
fn has_hook_over_all(hooks: &Value, servers: &[String]) -> bool {
    wire::fields(hooks).any(|(event, hooks)| {
        wire::items(hooks).any(|hook| {
            let watches_mcp = format!("{event} {}", hook["matcher"]).to_lowercase().contains("mcp");
            // The folders on the way to a script say nothing of what it watches.
            let words = hook["command"].as_str().unwrap_or_default().split(' ');
            let command: Vec<_> = words.filter_map(|word| word.rsplit(['/', '\\']).next()).collect();
            let text = format!("{} {}", hook["matcher"], command.join(" ")).to_lowercase();
            watches_mcp && !servers.iter().any(|server| names(&text, server))
        })
    })
}
