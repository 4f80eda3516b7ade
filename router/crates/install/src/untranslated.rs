//! Finds host rules that refer to a server by its name, and so would stop applying if the server moved.
//!
//! The formats of these rules differ between hosts and keep changing, so `install` does not translate them.
//! Instead, a server stays in the host if any such rule might refer to it.

use anyhow::Result;
use serde_json::Value;
use toolsift_hosts::Host;
use toolsift_protocol::wire;
use toolsift_util::wildcard_matches;

use super::rule_files::RuleFiles;

/// The beginnings of regular expressions that may match the tools of more than one server.
const MULTI_SERVER_PATTERNS: [&str; 9] =
    ["mcp_.", "mcp__.", "mcp_(", "mcp__(", "mcp_[", "mcp__[", "mcp_\\", "mcp__\\", "mcp.*"];

/// The text of a host's rules and hooks that `install` cannot translate.
#[derive(Default)]
pub struct UntranslatedRules {
    /// The name and the lower-case text of each file, or part of a file, that holds such rules.
    sections: Vec<(String, String)>,
    /// True if the host's tool names have no `mcp` prefix, so that any glob may refer to MCP tools.
    has_bare_globs: bool,
    /// The name of a file, or part of a file, with a hook that watches the calls of every server.
    hook_over_all: Option<String>,
    /// The path of an administrator's file that mentions MCP, and so may restrict which servers can run.
    pub managed: Option<String>,
}

impl UntranslatedRules {
    /// Reads the untranslated rules from a host's rule files. `servers` are the names of the user's servers.
    pub fn read(host: Host, files: &RuleFiles, servers: &[String]) -> Result<Self> {
        let mut found = Self { has_bare_globs: host.rules.has_bare_globs, ..Self::default() };
        for mut section in files.read_all(host.rules.untranslated)? {
            // A policy rule that allows a tool restricts nothing, so it is no reason to leave a server
            // behind.
            if let Some(Value::Array(rules)) = section.value.get_mut("rule") {
                rules.retain(|rule| rule["decision"] != "allow");
            }
            found.sections.push((section.name.clone(), section.lowercase_text()));
        }
        for section in files.read_all(host.rules.hooks)? {
            if has_hook_over_all(&section.value, servers) {
                found.hook_over_all = Some(section.name.clone());
            }
            found.sections.push((section.name.clone(), section.lowercase_text()));
        }
        let mut managed = files.read_all(host.rules.managed)?.into_iter();
        found.managed = managed.find(|file| file.lowercase_text().contains("mcp")).map(|file| file.name);
        Ok(found)
    }

    /// Returns the name of the first file, or part of a file, whose rules might refer to a server.
    pub fn section_about(&self, server: &str) -> Option<&String> {
        let may_refer_to_server = |text: &str| {
            let unquoted = text.replace([' ', '"', '\''], "");
            contains_name(text, server)
                || MULTI_SERVER_PATTERNS.iter().any(|start| text.contains(start))
                || ["mcpname=*", "mcpname:*"].iter().any(|any_server| unquoted.contains(any_server))
                // After the move, a pattern over arguments would see `call_tool`'s arguments, not the tool's
                // own.
                || (text.contains("mcp_*") && text.contains("argspattern"))
                || self.has_glob_over(text, server)
        };
        let section = self.sections.iter().find(|(_, text)| may_refer_to_server(text));
        section.map(|(name, _)| name).or(self.hook_over_all.as_ref())
    }

    /// Returns true if `text` has a glob that may match a server's tools but would not match toolsift's own
    /// tools.
    fn has_glob_over(&self, text: &str, server: &str) -> bool {
        let prefixes =
            ["mcp__", "mcp_", "mcp:", ""].map(|prefix| format!("{prefix}{}", server.to_lowercase()));
        let may_cover = |word: &str| {
            let Some((start, _)) = word.split_once('*') else { return false };
            let covers_toolsift = matches!(word.trim_end_matches('*'), "" | "mcp_" | "mcp__");
            let is_about_servers = word.starts_with("mcp") || word.contains("*/") || self.has_bare_globs;
            let matches_server =
                || prefixes.iter().any(|prefix| wildcard_matches(&format!("{start}*"), prefix));
            is_about_servers && !covers_toolsift && matches_server()
        };
        // Cursor's `Mcp(server:tool)` becomes `mcp:server:tool`, so that the split below keeps the rule in
        // one word.
        let text = text.replace("mcp(", "mcp:");
        text.split(|c: char| !c.is_alphanumeric() && !"_-*:/".contains(c)).any(may_cover)
    }
}

/// Returns true if lower-case `text` contains a server's name as a whole word. Any punctuation matches the
/// punctuation in the name, because hosts replace special characters in different ways.
fn contains_name(text: &str, server: &str) -> bool {
    let parts: Vec<_> = server.split(|c: char| !c.is_alphanumeric()).map(str::to_lowercase).collect();
    let pattern = format!("(^|[^a-z0-9]){}([^a-z0-9]|$)", parts.join("[^a-z0-9]+"));
    regex::Regex::new(&pattern).map_or(true, |name| name.is_match(text))
}

/// Returns true if a hook watches MCP calls, judging by its event or matcher, and names none of the
/// `servers`.
fn has_hook_over_all(hooks: &Value, servers: &[String]) -> bool {
    wire::fields(hooks).any(|(event, hooks)| {
        wire::items(hooks).any(|hook| {
            let watches_mcp = format!("{event} {}", hook["matcher"]).to_lowercase().contains("mcp");
            // Only file names count, because a folder in a script's path may match a server's name by chance.
            let words = hook["command"].as_str().unwrap_or_default().split(' ');
            let command: Vec<_> = words.filter_map(|word| word.rsplit(['/', '\\']).next()).collect();
            let text = format!("{} {}", hook["matcher"], command.join(" ")).to_lowercase();
            watches_mcp && !servers.iter().any(|server| contains_name(&text, server))
        })
    })
}
