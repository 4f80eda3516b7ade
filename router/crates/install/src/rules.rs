//! The rules with which a host denies tools or asks about them. Each rule is either translated into
//! toolsift's settings or keeps its server in the host, so that moving a server never widens access.

use std::path::Path;

use anyhow::{Result, ensure};
use serde_json::Value;
use toolsift_config::{
    Member,
    dialect::{name_in_rules, strings},
};
use toolsift_hosts::Host;
use toolsift_protocol::wire;

use super::{
    policy::ServerPolicy,
    rule_files::{RuleFiles, RuleSection},
    untranslated::UntranslatedRules,
};

/// The keys of an entry that only the host can act on. A server with such a key stays in the host.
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

/// All of a host's rules that affect whether a server can move.
#[derive(Default)]
pub struct HostRules {
    /// The rules of Claude Code's `permissions.deny`.
    deny: Vec<String>,
    /// The rules of Claude Code's `permissions.ask`.
    ask: Vec<String>,
    /// The patterns that select the tools which Claude Code's hooks watch.
    hook_matchers: Vec<String>,
    /// The names of the servers that Claude Code's settings disable.
    turned_off: Vec<String>,
    policy: ServerPolicy,
    /// The path of an administrator's rule file that exists, in a format that toolsift cannot read.
    unreadable: Option<&'static str>,
    /// The whole value of the host's file that lists the servers.
    host_file: Value,
    untranslated: UntranslatedRules,
}

impl HostRules {
    /// Reads a host's rules from its rule files. `servers` are the names of the user's servers.
    pub fn read(host: Host, files: &RuleFiles, servers: &[String]) -> Result<Self> {
        let mut rules = Self {
            untranslated: UntranslatedRules::read(host, files, servers)?,
            unreadable: host.rules.unreadable.iter().copied().find(|file| Path::new(file).exists()),
            host_file: files.host_file.clone(),
            ..Self::default()
        };
        for RuleSection { name, value, .. } in files.read_all(host.rules.translated)? {
            ensure!(value.is_object(), "cannot read the rules in {name}: it is not a JSON object");
            rules.add_settings(&value);
        }
        if host.lists_projects {
            rules.add_settings(&files.host_file);
            for (_, project) in wire::fields(&files.host_file["projects"]) {
                rules.add_settings(project);
            }
        }
        Ok(rules)
    }

    /// Adds the rules from a settings object in Claude Code's format.
    fn add_settings(&mut self, settings: &Value) {
        let owned = |list| strings(list).map(str::to_owned);
        self.deny.extend(owned(&settings["permissions"]["deny"]));
        self.ask.extend(owned(&settings["permissions"]["ask"]));
        self.turned_off.extend(owned(&settings["disabledMcpServers"]));
        self.turned_off.extend(owned(&settings["disabledMcpjsonServers"]));
        self.policy.add(settings);
        let hooks = wire::fields(&settings["hooks"]).flat_map(|(_, hooks)| wire::items(hooks));
        self.hook_matchers.extend(hooks.filter_map(|hook| Some(hook["matcher"].as_str()?.to_owned())));
    }

    /// Returns the reason that the host might refuse to start toolsift's own entry, in which case no server
    /// can move.
    pub fn obstacle_to_toolsift(&self, name: &str, entry: &Value) -> Option<String> {
        if let Some(file) = self.unreadable {
            return Some(format!("the host has rules in {file}, which toolsift cannot read"));
        }
        if let Some(file) = &self.untranslated.managed {
            return Some(format!("an administrator has rules for servers in {file}"));
        }
        if toolsift_config::is_turned_off(&self.host_file, name) {
            return Some("the host's list of allowed servers would not let toolsift start".into());
        }
        let list = self.policy.blocked_by(name, entry)?;
        Some(format!("the host's {list} would not let toolsift start"))
    }

    /// Returns the reason that a server must stay in the host, if there is one. `path` is the host's file.
    pub fn obstacle(&self, server: &Member, path: &Path) -> Option<String> {
        let Member { key: name, value: entry, .. } = server;
        let is_set = |key: &&str| entry.get(key).is_some_and(|value| *value != false);
        if let Some(key) = HOST_ONLY_KEYS.into_iter().find(is_set) {
            return Some(format!("only the host can honour its \"{key}\""));
        }
        if self.turned_off.contains(name) {
            return Some("the host has it turned off".into());
        }
        if let Some(list) = self.policy.blocked_by(name, entry) {
            return Some(format!("the host's {list} does not let it run"));
        }
        if let Some(section) = self.untranslated.section_about(name) {
            return Some(format!("rules in {section} may know it by its name"));
        }
        let prefix = format!("mcp__{}", name_in_rules(name));
        if self.hook_matchers.iter().any(|matcher| matcher.contains(&prefix) || matcher.contains("mcp__.")) {
            return Some("a hook of the host's watches its tools by name".into());
        }
        let tests_arguments = |rule: &&String| rule.starts_with(&prefix) && rule.contains('(');
        if let Some(rule) = self.deny.iter().chain(&self.ask).find(tests_arguments) {
            return Some(format!("the host's rule {rule} cannot be translated"));
        }
        let is_relative = |file: &str| !file.starts_with(['$', '~']) && Path::new(file).is_relative();
        if entry["envFile"].as_str().is_some_and(is_relative) {
            return Some("its \"envFile\" is relative to the host's folder".into());
        }
        toolsift_config::why_unusable(server, &self.host_file, path, &toolsift_platform::environment())
    }

    /// Translates the host's deny and ask rules for a server into globs for toolsift's `deny` and `confirm`
    /// settings. Returns the name of each setting with its globs.
    pub fn translate(&self, server: &str) -> [(&'static str, Vec<String>); 2] {
        let name = name_in_rules(server);
        let to_glob = |rule: &String| {
            let rest = if rule == "*" { "*" } else { rule.strip_prefix("mcp__")? };
            let (servers, tools) = match rest.strip_prefix(&format!("{name}__")) {
                Some(tools) => (name.as_str(), tools),
                None => rest.split_once("__").unwrap_or((rest, "*")),
            };
            // An underscore in a rule may stand for any special character in the tool's real name.
            let tools = tools.replace('_', "?");
            let applies = globset::Glob::new(servers).ok()?.compile_matcher().is_match(&name);
            applies.then(|| format!("{}__{tools}", globset::escape(server)))
        };
        let globs = |rules: &[String]| rules.iter().filter_map(to_glob).collect();
        [("deny", globs(&self.deny)), ("confirm", globs(&self.ask))]
    }
}
