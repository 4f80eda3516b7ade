//! The settings with which hosts restrict servers and tools, such as `excludeTools`. toolsift obeys them all,
//! because ignoring one would give a model more access than the host did.

use serde_json::Value;
use toolsift_protocol::wire;
use toolsift_util::wildcard_matches;

use super::{
    ConfigError,
    dialect::{name_in_rules, strings},
};

/// The keys of an entry that list the only tools to offer.
const TOOL_ALLOW_LISTS: [&str; 6] =
    ["includeTools", "enabled_tools", "enabledTools", "allowedTools", "allowed_tools", "tools"];
/// The keys of an entry that list tools never to offer.
const TOOL_DENY_LISTS: [&str; 4] = ["excludeTools", "disabled_tools", "disabledTools", "blockedTools"];
/// JSON pointers to the lists of the only servers to start, in Gemini CLI's and Qwen Code's files.
const SERVER_ALLOW_LISTS: [&str; 2] = ["/mcp/allowed", "/allowMCPServers"];
/// JSON pointers to the lists of servers never to start, in Gemini CLI's, Qwen Code's and Claude Code's
/// files.
const SERVER_DENY_LISTS: [&str; 4] =
    ["/mcp/excluded", "/excludeMCPServers", "/disabledMcpServers", "/disabledMcpjsonServers"];
/// JSON pointers to a host file's lists of tools never to offer, which apply to every server.
const GLOBAL_TOOL_DENY_LISTS: [&str; 2] = ["/tools/exclude", "/excludeTools"];

/// A host's restrictions on one server's tools. The lists hold the server's own, unprefixed tool names, in
/// which `*` is a wildcard.
#[derive(Clone, Default, PartialEq)]
pub struct ToolFilters {
    /// The lists of allowed tools. A tool is offered only if every list matches it.
    allow_lists: Vec<Vec<String>>,
    denied: Vec<String>,
    /// The name and Codex's `approval_mode` of each tool that has its own mode.
    approval_modes: Vec<(String, String)>,
    /// Codex's approval mode for the tools that have no mode of their own.
    default_approval_mode: String,
    /// OpenCode's rule lists. A rule is a glob over `server_tool` with a verdict, and a list's last match
    /// wins.
    rule_lists: Vec<Vec<(String, Value)>>,
    server: String,
}

/// Returns the arrays that JSON `pointers` lead to in a file.
fn lists<'a>(file: &'a Value, pointers: &'a [&str]) -> impl Iterator<Item = &'a Value> {
    pointers.iter().filter_map(|pointer| file.pointer(pointer)).filter(|list| list.is_array())
}

/// Returns true if a key of an entry restricts the server's tools.
pub fn is_filter(key: &str) -> bool {
    TOOL_ALLOW_LISTS.contains(&key) || TOOL_DENY_LISTS.contains(&key) || key == "default_tools_approval_mode"
}

/// Returns true if a host file's lists of allowed and denied servers keep a server from starting.
pub fn is_turned_off(file: &Value, server: &str) -> bool {
    let has_server = |list| strings(list).any(|pattern| wildcard_matches(pattern, server));
    !lists(file, &SERVER_ALLOW_LISTS).all(has_server) || lists(file, &SERVER_DENY_LISTS).any(has_server)
}

/// Returns the tools that a host's file excludes outside its entries, with the prefix of `server` removed.
pub fn excluded_tools(file: &Value, server: &str) -> Vec<String> {
    let prefixes = [format!("mcp__{server}__"), format!("mcp_{server}_"), format!("{server}__")];
    let names = lists(file, &GLOBAL_TOOL_DENY_LISTS).flat_map(strings);
    let names =
        names.map(|name| prefixes.iter().find_map(|prefix| name.strip_prefix(prefix)).unwrap_or(name));
    names.map(str::to_owned).collect()
}

/// Returns the lists of tool names that an entry has under any of the `keys`.
fn tool_lists(entry: &Value, keys: &[&str]) -> Result<Vec<Vec<String>>, ConfigError> {
    let mut lists = Vec::new();
    for &key in keys {
        lists.push(match &entry[key] {
            Value::String(names) if key == "tools" => {
                names.split(',').map(|name| name.trim().into()).collect()
            }
            list @ Value::Array(names) if names.iter().all(Value::is_string) => {
                strings(list).map(Into::into).collect()
            }
            // Some hosts keep descriptions or settings under "tools", so another type is no error there.
            other if other.is_null() || key == "tools" => continue,
            _ => return Err(ConfigError::at(&[key], "expected a list of tool names")),
        });
    }
    Ok(lists)
}

impl ToolFilters {
    /// Reads the restrictions on a server from its entry, and from the rest of the file that holds the entry.
    pub(super) fn read(file: &Value, server: &str, entry: &Value) -> Result<Self, ConfigError> {
        let mut filters = Self {
            allow_lists: tool_lists(entry, &TOOL_ALLOW_LISTS)?,
            denied: tool_lists(entry, &TOOL_DENY_LISTS)?.concat(),
            default_approval_mode: entry["default_tools_approval_mode"].as_str().unwrap_or_default().into(),
            server: server.to_owned(),
            ..Self::default()
        };
        for (tool, settings) in wire::fields(&entry["tools"]) {
            if *settings == false || settings["enabled"] == false {
                filters.denied.push(tool.clone());
            }
            if let Some(mode) = settings["approval_mode"].as_str() {
                filters.approval_modes.push((tool.clone(), mode.to_owned()));
            }
        }
        filters.denied.extend(excluded_tools(file, server));
        if file["mcp"].is_object() {
            let rules = |key| match &file[key] {
                Value::Object(rules) => rules.clone().into_iter().collect(),
                verdict => vec![("*".to_owned(), verdict.clone())],
            };
            filters.rule_lists = vec![rules("tools"), rules("permission")];
        }
        Ok(filters)
    }

    /// Returns the verdict on a tool from each of OpenCode's rule lists that has a matching rule.
    fn verdicts(&self, tool: &str) -> impl Iterator<Item = &Value> {
        let name = format!("{}_{}", name_in_rules(&self.server), name_in_rules(tool));
        self.rule_lists.iter().filter_map(move |rules| {
            let (_, verdict) = rules.iter().rfind(|(glob, _)| wildcard_matches(glob, &name))?;
            Some(verdict.get("*").unwrap_or(verdict))
        })
    }

    /// Returns true if the host would offer a tool to its model.
    pub fn offers(&self, tool: &str) -> bool {
        let has_tool = |list: &Vec<String>| list.iter().any(|pattern| wildcard_matches(pattern, tool));
        self.allow_lists.iter().all(has_tool)
            && !has_tool(&self.denied)
            && !self.verdicts(tool).any(|verdict| *verdict == false || verdict == "deny")
    }

    /// Returns true if the host would ask its user before each call of a tool.
    pub fn asks_always(&self, tool: &str) -> bool {
        self.approval_mode(tool) == "prompt" || self.verdicts(tool).any(|verdict| verdict == "ask")
    }

    /// Returns true if the host would ask its user before each call of a tool, unless the tool is read-only.
    pub fn asks_before_writes(&self, tool: &str) -> bool {
        self.approval_mode(tool) == "writes"
    }

    fn approval_mode(&self, tool: &str) -> &str {
        let own_mode = self.approval_modes.iter().find(|(name, _)| name == tool);
        own_mode.map_or(&self.default_approval_mode, |(_, mode)| mode)
    }
}
