//! What a host asks about, and what its user has approved in advance.

use anyhow::Result;
use serde_json::Value;
use toolsift_config::Member;
use toolsift_hosts::{ApprovalSource, Asks, Host, Setting};
use toolsift_protocol::wire;
use toolsift_util::wildcard_matches;

use super::{
    rule_files::{Reach, RuleFiles, Section},
    rules::{as_in_rules, strings},
};

/// A policy with any other key allows only some of a tool's calls.
const UNCONDITIONAL_POLICY_KEYS: [&str; 5] = ["decision", "priority", "toolName", "mcpName", "modes"];

pub struct Approved {
    /// Whether the host, as it is set up, asks its user about each tool.
    pub asks_per_tool: bool,
    /// Each of the host's sources of approvals, with what its files hold of them.
    sources: Vec<(ApprovalSource, Vec<Section>)>,
}

impl Approved {
    pub fn read(host: Host, files: &RuleFiles) -> Result<Self> {
        let asks_per_tool = match host.approvals.asks {
            Asks::With(settings) => has_any(files, settings)?,
            Asks::Unless(groups) => {
                let are_set = groups.iter().map(|group| has_all(files, group));
                !are_set.collect::<Result<Vec<_>>>()?.contains(&true)
            }
        };
        let mut sources = Vec::new();
        if !has_any(files, host.approvals.ignored_with)? {
            for source in host.approvals.sources {
                let sections = match source {
                    ApprovalSource::RuleList(place, _) | ApprovalSource::PolicyFiles(place) => {
                        files.read(place)?
                    }
                    _ => Vec::new(),
                };
                sources.push((*source, sections));
            }
        }
        Ok(Self { asks_per_tool, sources })
    }

    /// Where the host runs `tool` of `server` without asking. `server` is the host's own entry.
    pub fn reach(&self, server: &Member, tool: &str) -> Vec<Reach> {
        let mut reaches = Vec::new();
        for (source, sections) in &self.sources {
            if entry_approves(*source, server, tool) {
                reaches.push(Reach::Everywhere);
            }
            let approves = |section: &&Section| section_approves(*source, &section.value, &server.key, tool);
            reaches.extend(sections.iter().filter(approves).map(|section| section.reach.clone()));
        }
        if reaches.contains(&Reach::Everywhere) { vec![Reach::Everywhere] } else { reaches }
    }
}

fn has_any(files: &RuleFiles, settings: &[Setting]) -> Result<bool> {
    settings.iter().try_fold(false, |found, setting| Ok(found || files.has_anywhere(*setting)?))
}

fn has_all(files: &RuleFiles, settings: &[Setting]) -> Result<bool> {
    settings.iter().try_fold(true, |so_far, setting| Ok(so_far && files.has_throughout(*setting)?))
}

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

fn section_approves(source: ApprovalSource, section: &Value, server: &str, tool: &str) -> bool {
    match source {
        ApprovalSource::RuleList(_, forms) => list_approves(section, forms, server, tool),
        ApprovalSource::PolicyFiles(_) => {
            wire::items(&section["rule"]).any(|rule| policy_approves(rule, server, tool))
        }
        _ => false,
    }
}

fn list_approves(rules: &Value, forms: &[&str], server: &str, tool: &str) -> bool {
    let fits = |rule: &str, form: &str| {
        // A rule in this form has the name that the model sees, in which odd characters are replaced.
        let is_models_name = form.starts_with("mcp_");
        rule_fits(rule, form, server, tool)
            || (is_models_name && rule_fits(rule, form, &as_in_rules(server), &as_in_rules(tool)))
    };
    strings(rules).any(|rule| forms.iter().any(|form| fits(&rule, form)))
}

/// Whether `rule` is of this `form`, and about this tool.
fn rule_fits(rule: &str, form: &str, server: &str, tool: &str) -> bool {
    let fill = |part: &str| part.replace("{server}", server).replace("{tool}", tool);
    let Some((before, after)) = form.split_once("{glob}") else { return rule == fill(form) };
    let glob = rule.strip_prefix(&fill(before)).and_then(|rest| rest.strip_suffix(after));
    glob.is_some_and(|glob| wildcard_matches(glob, tool))
}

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
    let names = &rule["toolName"];
    rule["decision"] == "allow"
        && is_unconditional
        && holds_by_default
        && (covers_tool(names) || wire::items(names).any(covers_tool))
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
            assert_eq!(rule_fits(rule, form, "db", "add_row"), approves, "{rule}");
        }
    }

    #[test]
    fn a_policy_with_a_condition_approves_nothing() {
        let approves = |extra: Value| {
            let mut rule = json!({"decision": "allow", "mcpName": "db", "toolName": ["add_row"]});
            wire::fields(&extra).for_each(|(key, value)| rule[key] = value.clone());
            policy_approves(&rule, "db", "add_row")
        };
        assert!(approves(json!({"modes": ["default", "yolo"]})));
        for narrower in [json!({"argsPattern": "x"}), json!({"modes": ["yolo"]}), json!({"mcpName": "other"})]
        {
            assert!(!approves(narrower.clone()), "{narrower}");
        }
    }
}
