//! Reads whether a host asks its user before tool calls, and which tools the user has approved in advance.

use anyhow::Result;
use serde_json::Value;
use toolsift_config::{
    Member,
    dialect::{name_in_rules, strings},
};
use toolsift_hosts::{ApprovalSource, Host, Prompting, Setting};
use toolsift_protocol::wire;
use toolsift_util::wildcard_matches;

use super::rule_files::{AppliesTo, RuleFiles, RuleSection};

/// The keys that a Gemini CLI policy may have and still approve every call of a tool. Any other key, such as
/// `argsPattern`, is a condition.
const UNCONDITIONAL_POLICY_KEYS: [&str; 5] = ["decision", "priority", "toolName", "mcpName", "modes"];

/// The approval settings that were found in a host's files.
pub struct HostApprovals {
    /// True if the host, as it is configured, asks its user before it runs each tool.
    pub asks_per_tool: bool,
    /// Each way in which the host approves tools in advance, with the matching parts of the host's rule
    /// files.
    sources: Vec<(ApprovalSource, Vec<RuleSection>)>,
}

impl HostApprovals {
    pub(super) fn read(host: Host, files: &RuleFiles) -> Result<Self> {
        let asks_per_tool = match host.approvals.prompting {
            Prompting::With(settings) => has_any(files, settings)?,
            Prompting::Unless(groups) => {
                let are_set = groups.iter().map(|group| has_all(files, group));
                !are_set.collect::<Result<Vec<_>>>()?.contains(&true)
            }
        };
        let mut sources = Vec::new();
        if !has_any(files, host.approvals.ignored_with)? {
            for &source in host.approvals.sources {
                let sections = match source {
                    ApprovalSource::RuleList(place, _) | ApprovalSource::PolicyFiles(place) => {
                        files.read(place)?
                    }
                    _ => Vec::new(),
                };
                sources.push((source, sections));
            }
        }
        Ok(Self { asks_per_tool, sources })
    }

    /// Returns the projects in which the host runs a tool without asking. `server` is the host's own entry.
    pub(super) fn where_approved(&self, server: &Member, tool: &str) -> Vec<AppliesTo> {
        let mut found = Vec::new();
        for (source, sections) in &self.sources {
            if entry_approves(*source, server, tool) {
                found.push(AppliesTo::Everywhere);
            }
            let approves =
                |section: &&RuleSection| section_approves(*source, &section.value, &server.key, tool);
            found.extend(sections.iter().filter(approves).map(|section| section.applies_to.clone()));
        }
        if found.contains(&AppliesTo::Everywhere) { vec![AppliesTo::Everywhere] } else { found }
    }
}

/// Returns true if at least one of `settings` has its expected value in one of the host's rule files.
fn has_any(files: &RuleFiles, settings: &[Setting]) -> Result<bool> {
    settings.iter().try_fold(false, |found, setting| Ok(found || files.has_anywhere(*setting)?))
}

/// Returns true if all the `settings` hold in every project.
fn has_all(files: &RuleFiles, settings: &[Setting]) -> Result<bool> {
    settings.iter().try_fold(true, |so_far, setting| Ok(so_far && files.has_throughout(*setting)?))
}

/// Returns true if the server's own entry approves a tool in advance.
fn entry_approves(source: ApprovalSource, server: &Member, tool: &str) -> bool {
    let entry = &server.value;
    match source {
        ApprovalSource::EntryFlag(key) => entry[key] == true,
        ApprovalSource::EntryList(key, forms) => list_approves(&entry[key], forms, &server.key, tool),
        ApprovalSource::ApprovalModes => {
            let own_mode = entry["tools"][tool].get("approval_mode");
            own_mode.unwrap_or(&entry["default_tools_approval_mode"]) == "approve"
        }
        ApprovalSource::RuleList(..) | ApprovalSource::PolicyFiles(_) => false,
    }
}

/// Returns true if a part of a rule file approves a tool in advance.
fn section_approves(source: ApprovalSource, section: &Value, server: &str, tool: &str) -> bool {
    match source {
        ApprovalSource::RuleList(_, forms) => list_approves(section, forms, server, tool),
        ApprovalSource::PolicyFiles(_) => {
            wire::items(&section["rule"]).any(|rule| policy_approves(rule, server, tool))
        }
        _ => false,
    }
}

/// Returns true if a list has a rule that names the tool in one of the `forms`, such as
/// `mcp__{server}__{tool}`.
fn list_approves(rules: &Value, forms: &[&str], server: &str, tool: &str) -> bool {
    let matches = |rule: &str, form: &str| {
        // A rule that starts with `mcp_` uses the name that the model sees, which has `_` for special
        // characters.
        let uses_model_name = form.starts_with("mcp_");
        rule_matches(rule, form, server, tool)
            || (uses_model_name && rule_matches(rule, form, &name_in_rules(server), &name_in_rules(tool)))
    };
    strings(rules).any(|rule| forms.iter().any(|form| matches(rule, form)))
}

/// Returns true if `rule` equals the template `form` with this server and tool filled in. `{glob}` in the
/// template stands for any pattern that matches the tool.
fn rule_matches(rule: &str, form: &str, server: &str, tool: &str) -> bool {
    let fill = |part: &str| part.replace("{server}", server).replace("{tool}", tool);
    let Some((before, after)) = form.split_once("{glob}") else { return rule == fill(form) };
    let glob = rule.strip_prefix(&fill(before)).and_then(|rest| rest.strip_suffix(after));
    glob.is_some_and(|glob| wildcard_matches(glob, tool))
}

/// Returns true if a `[[rule]]` of a Gemini CLI policy file allows every call of a tool in the default mode.
fn policy_approves(rule: &Value, server: &str, tool: &str) -> bool {
    let is_unconditional =
        wire::fields(rule).all(|(key, _)| UNCONDITIONAL_POLICY_KEYS.contains(&key.as_str()));
    let holds_by_default = rule["modes"].is_null() || strings(&rule["modes"]).any(|mode| mode == "default");
    let names_server = rule["mcpName"] == server || rule["mcpName"] == "*";
    let covers_tool = |name: &Value| {
        let is_full_name = *name == format!("mcp_{server}_{tool}") || *name == format!("mcp_{server}_*");
        (names_server && (name.is_null() || name == "*" || name == tool))
            || (is_full_name && (names_server || rule["mcpName"].is_null()))
    };
    let names_tool = covers_tool(&rule["toolName"]) || wire::items(&rule["toolName"]).any(covers_tool);
    rule["decision"] == "allow" && is_unconditional && holds_by_default && names_tool
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_rule_approves_only_the_server_and_the_tools_that_it_names() {
        for (rule, form, approves) in [
            ("mcp__db", "mcp__{server}", true),
            ("mcp__db2", "mcp__{server}", false),
            ("mcp__db__add_*", "mcp__{server}__{glob}", true),
            ("mcp__db__add", "mcp__{server}__{glob}", false),
            ("mcp__*__add_row", "mcp__{server}__{glob}", false),
            ("mcp__db__add_row(table:x)", "mcp__{server}__{glob}", false),
            ("mcp_db_add_*", "mcp_{server}_{tool}", false),
            ("Mcp(db:*)", "Mcp({server}:{glob})", true),
        ] {
            assert_eq!(rule_matches(rule, form, "db", "add_row"), approves, "{rule}");
        }
    }

    #[test]
    fn a_policy_with_a_condition_approves_nothing() {
        let approves_with = |key: &str, value: Value| {
            let mut rule = json!({"decision": "allow", "mcpName": "db", "toolName": ["add_row"]});
            rule[key] = value;
            policy_approves(&rule, "db", "add_row")
        };
        assert!(approves_with("modes", json!(["default", "yolo"])));
        assert!(!approves_with("argsPattern", json!("x")));
        assert!(!approves_with("modes", json!(["yolo"])));
        assert!(!approves_with("mcpName", json!("other")));
    }
}
