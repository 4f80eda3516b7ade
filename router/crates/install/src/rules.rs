//! What a host forbids or asks about, which must still hold once its servers have moved.

use std::path::Path;

use anyhow::{Result, ensure};
use serde_json::Value;
use toolsift_config::Member;
use toolsift_hosts::Host;
use toolsift_protocol::wire;

use super::{mentions::Mentions, policy::Policy, rule_files::RuleFiles};

/// An entry's keys that only its host can honour.
const HOST_ONLY_KEYS: [&str; 9] = [
    "headersHelper",
    "http_headers_helper",
    "oauth",
    "auth",
    "authProviderType",
    "sandboxEnabled",
    "dev",
    "environment_id",
    "remote",
];

/// The host's file and its rules.
#[derive(Default)]
pub struct Rules {
    deny: Vec<String>,
    ask: Vec<String>,
    hook_matchers: Vec<String>,
    turned_off: Vec<String>,
    policy: Policy,
    /// A file of rules that toolsift cannot read.
    unreadable: Option<&'static str>,
    file: Value,
    mentions: Mentions,
}

pub fn strings(list: &Value) -> impl Iterator<Item = String> {
    list.as_array().into_iter().flatten().filter_map(|item| Some(item.as_str()?.to_owned()))
}

impl Rules {
    /// `servers` are the names of all the host's servers.
    pub fn of(host: Host, files: &RuleFiles, servers: &[String]) -> Result<Self> {
        let mut rules = Self {
            mentions: Mentions::of(host, files, servers)?,
            unreadable: host.rules.unreadable.iter().copied().find(|file| Path::new(file).exists()),
            file: files.whole.clone(),
            ..Self::default()
        };
        for section in files.read_all(host.rules.translated)? {
            ensure!(
                section.value.is_object(),
                "cannot read the rules in {}: it is not a JSON object",
                section.name
            );
            rules.add_settings(&section.value);
        }
        if host.lists_projects {
            rules.add_settings(&files.whole);
            for (_, project) in wire::fields(&files.whole["projects"]) {
                rules.add_settings(project);
            }
        }
        Ok(rules)
    }

    /// Takes in settings in Claude Code's format.
    fn add_settings(&mut self, settings: &Value) {
        self.deny.extend(strings(&settings["permissions"]["deny"]));
        self.ask.extend(strings(&settings["permissions"]["ask"]));
        self.turned_off.extend(strings(&settings["disabledMcpServers"]));
        self.turned_off.extend(strings(&settings["disabledMcpjsonServers"]));
        self.policy.add(settings);
        let hooks = wire::fields(&settings["hooks"]).flat_map(|(_, hooks)| wire::items(hooks));
        self.hook_matchers.extend(hooks.filter_map(|hook| Some(hook["matcher"].as_str()?.to_owned())));
    }

    /// Why no server can move, if the host would not start toolsift's own entry.
    pub fn obstacle_to_toolsift(&self, name: &str, entry: &Value) -> Option<String> {
        if let Some(file) = self.unreadable {
            return Some(format!("the host has rules in {file}, which toolsift cannot read"));
        }
        if let Some(file) = &self.mentions.managed {
            return Some(format!("an administrator has rules for servers in {file}"));
        }
        if toolsift_config::is_turned_off(&self.file, name) {
            return Some("the host's list of allowed servers would not let toolsift start".into());
        }
        self.policy
            .blocked_by(name, entry)
            .map(|list| format!("the host's {list} would not let toolsift start"))
    }

    /// Why this server cannot move, if it cannot.
    pub fn obstacle(&self, server: &Member, file: &Path) -> Option<String> {
        let (entry, prefix) = (&server.value, format!("mcp__{}", as_in_rules(&server.key)));
        if let Some(key) =
            HOST_ONLY_KEYS.iter().find(|key| entry.get(key).is_some_and(|value| *value != false))
        {
            return Some(format!("only the host can honour its \"{key}\""));
        }
        if self.turned_off.contains(&server.key) {
            return Some("the host has it turned off".into());
        }
        if let Some(list) = self.policy.blocked_by(&server.key, entry) {
            return Some(format!("the host's {list} does not let it run"));
        }
        if let Some(place) = self.mentions.place_of(&server.key) {
            return Some(format!("rules in {place} may know it by its name"));
        }
        if self.hook_matchers.iter().any(|matcher| matcher.contains(&prefix) || matcher.contains("mcp__.")) {
            return Some("a hook of the host's watches its tools by name".into());
        }
        if let Some(rule) =
            self.deny.iter().chain(&self.ask).find(|rule| rule.starts_with(&prefix) && rule.contains('('))
        {
            return Some(format!("the host's rule {rule} cannot be translated"));
        }
        if entry["envFile"]
            .as_str()
            .is_some_and(|path| !path.starts_with(['$', '~']) && Path::new(path).is_relative())
        {
            return Some("its \"envFile\" is relative to the host's folder".into());
        }
        toolsift_config::why_unusable(server, &self.file, file, &toolsift_platform::environment())
    }

    /// The `deny` and `confirm` globs that do for `server` what the host's rules did.
    pub fn translate(&self, server: &str) -> [Vec<String>; 2] {
        let glob = |rule: &String| {
            let rest = if rule == "*" { "*" } else { rule.strip_prefix("mcp__")? };
            let name = as_in_rules(server);
            let (servers, tools) = rest
                .strip_prefix(&format!("{name}__"))
                .map_or_else(|| rest.split_once("__").unwrap_or((rest, "*")), |tools| (&name, tools));
            // The host writes any odd character of a name as an underscore.
            let tools = tools.replace('_', "?");
            let applies = globset::Glob::new(servers).ok()?.compile_matcher().is_match(&name);
            applies.then(|| format!("{}__{tools}", globset::escape(server)))
        };
        [&self.deny, &self.ask].map(|rules| rules.iter().filter_map(glob).collect())
    }
}

/// A server's or a tool's name as hosts write it in a rule.
pub fn as_in_rules(name: &str) -> String {
    name.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_")
}
