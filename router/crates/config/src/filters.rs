//! What a host's own keys take away from a server. Ignoring one would give a model more than the host did.

use serde_json::Value;
use toolsift_protocol::wire;
use toolsift_util::wildcard_matches;

use super::Problem;

/// An entry's keys that list the only tools to offer, and those never to offer.
const ONLY: [&str; 6] =
    ["includeTools", "enabled_tools", "enabledTools", "allowedTools", "allowed_tools", "tools"];
const NEVER: [&str; 4] = ["excludeTools", "disabled_tools", "disabledTools", "blockedTools"];
/// The same for servers, from the top of the file: Gemini CLI's, Qwen Code's and Claude Code's.
const ONLY_SERVERS: [&str; 2] = ["/mcp/allowed", "/allowMCPServers"];
const NEVER_SERVERS: [&str; 4] =
    ["/mcp/excluded", "/excludeMCPServers", "/disabledMcpServers", "/disabledMcpjsonServers"];
/// Tools of any server, from the top of the file.
const NEVER_TOOLS: [&str; 2] = ["/tools/exclude", "/excludeTools"];

/// By the server's own names for its tools, in which `*` stands for anything.
#[derive(Clone, Default, PartialEq)]
pub struct Filters {
    /// A tool must be in each of these.
    only: Vec<Vec<String>>,
    never: Vec<String>,
    /// Codex's approval modes: of each tool that has its own, and of the rest.
    modes: Vec<(String, String)>,
    default_mode: String,
    /// OpenCode's rules, over `server_tool`. In each list, the last that fits counts.
    rules: Vec<Vec<(String, Value)>>,
    server: String,
}

fn strings(list: &Value) -> impl Iterator<Item = &str> {
    wire::items(list).filter_map(Value::as_str)
}

fn lists<'a>(file: &'a Value, pointers: &'a [&str]) -> impl Iterator<Item = &'a Value> {
    pointers.iter().filter_map(|pointer| file.pointer(pointer)).filter(|list| list.is_array())
}

/// Whether this key of an entry restricts its server.
pub fn is_filter(key: &str) -> bool {
    ONLY.contains(&key) || NEVER.contains(&key) || key == "default_tools_approval_mode"
}

/// Whether the top of the host's `file` turns the server off.
pub fn is_turned_off(file: &Value, server: &str) -> bool {
    let names = |list| strings(list).any(|pattern| wildcard_matches(pattern, server));
    !lists(file, &ONLY_SERVERS).all(names) || lists(file, &NEVER_SERVERS).any(names)
}

/// The tools that the top of the host's `file` excludes, without the prefix that hosts give this server's.
pub fn excluded_tools(file: &Value, server: &str) -> Vec<String> {
    let prefixes = [format!("mcp__{server}__"), format!("mcp_{server}_"), format!("{server}__")];
    let own =
        |name: &str| prefixes.iter().find_map(|prefix| name.strip_prefix(prefix)).unwrap_or(name).to_owned();
    lists(file, &NEVER_TOOLS).flat_map(strings).map(own).collect()
}

impl Filters {
    pub fn read(file: &Value, server: &str, entry: &Value) -> Result<Self, Problem> {
        let list = |key: &str| match &entry[key] {
            Value::Null => Ok(None),
            Value::String(names) if key == "tools" => {
                Ok(Some(names.split(',').map(|name| name.trim().to_owned()).collect()))
            }
            Value::Array(names) if names.iter().all(Value::is_string) => {
                Ok(Some(strings(&entry[key]).map(str::to_owned).collect::<Vec<_>>()))
            }
            // Other hosts keep their tools' descriptions or settings here.
            _ if key == "tools" => Ok(None),
            _ => Err(Problem::at([key], "expected a list of tool names")),
        };
        let all = |keys: &[&str]| {
            keys.iter().filter_map(|key| list(key).transpose()).collect::<Result<Vec<_>, _>>()
        };
        let settings = || wire::fields(&entry["tools"]);
        let turned_off = settings()
            .filter(|(_, own)| **own == false || own["enabled"] == false)
            .map(|(name, _)| name.clone());
        let mode =
            |(name, own): (&String, &Value)| Some((name.clone(), own["approval_mode"].as_str()?.to_owned()));
        let rules = |key| match &file[key] {
            Value::Object(rules) => rules.clone().into_iter().collect(),
            for_all => vec![("*".to_owned(), for_all.clone())],
        };
        Ok(Self {
            only: all(&ONLY)?,
            never: all(&NEVER)?
                .into_iter()
                .flatten()
                .chain(turned_off)
                .chain(excluded_tools(file, server))
                .collect(),
            modes: settings().filter_map(mode).collect(),
            default_mode: entry["default_tools_approval_mode"].as_str().unwrap_or_default().to_owned(),
            rules: ["tools", "permission"]
                .into_iter()
                .filter(|_| file["mcp"].is_object())
                .map(rules)
                .collect(),
            server: server.to_owned(),
        })
    }

    fn verdicts(&self, tool: &str) -> impl Iterator<Item = &Value> {
        let plain = |text: &str| text.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_");
        let name = format!("{}_{}", plain(&self.server), plain(tool));
        let last = self
            .rules
            .iter()
            .filter_map(move |rules| rules.iter().rfind(|(glob, _)| wildcard_matches(glob, &name)));
        last.map(|(_, verdict)| verdict.get("*").unwrap_or(verdict))
    }

    pub fn offers(&self, tool: &str) -> bool {
        let names = |list: &Vec<String>| list.iter().any(|pattern| wildcard_matches(pattern, tool));
        self.only.iter().all(names)
            && !names(&self.never)
            && !self.verdicts(tool).any(|verdict| *verdict == false || verdict == "deny")
    }

    /// Whether the host would ask its user before each call.
    pub fn asks(&self, tool: &str, is_read_only: bool) -> bool {
        let mode =
            self.modes.iter().find(|(name, _)| name == tool).map_or(&self.default_mode, |(_, mode)| mode);
        mode == "prompt"
            || (mode == "writes" && !is_read_only)
            || self.verdicts(tool).any(|verdict| verdict == "ask")
    }
}
