//! Guesses which tools without annotations are read-only, from their names and descriptions. A guess has no
//! effect until the user accepts the guess.

use std::{path::Path, sync::Arc};

use anyhow::Result;
use indexmap::IndexMap;
use serde_json::{Value, json};
use toolsift_config::JsoncFile;
use toolsift_core::catalog::{Catalog, Tool, WithheldReason};
use toolsift_util::files;

use super::Finding;

/// The words that suggest a read-only tool. "query" and "check" are left out, because a query may run any
/// SQL, and a check may be a checkout.
#[rustfmt::skip]
const READING: [&str; 17] = [
    "get", "list", "read", "search", "find", "describe", "show", "view", "lookup", "count", "retrieve", "inspect",
    "fetch", "status", "diff", "info", "explain",
];
/// The verbs that suggest a tool changes something, and that are seldom used as nouns. A tool with one of
/// these verbs anywhere in its name is never proposed as read-only.
#[rustfmt::skip]
const CHANGING: [&str; 38] = [
    "add", "append", "apply", "approve", "archive", "cancel", "clear", "close", "copy", "create", "delete", "disable",
    "download", "drop", "edit", "enable", "execute", "export", "generate", "import", "insert", "install", "manage",
    "mark", "modify", "move", "publish", "remove", "rename", "replace", "reset", "save", "send", "set", "submit",
    "update", "upload", "write",
];
const CHINESE_READING: [&str; 4] = ["获取", "列出", "查询", "读取"];

/// The unannotated tools of one server that the user could mark as read-only.
pub struct Proposal {
    pub server: String,
    /// How many of the server's tools have no annotation that says whether they are read-only.
    unannotated: usize,
    /// The unannotated tools that appear to be read-only.
    pub readers: Vec<Arc<Tool>>,
}

/// Returns a proposal for each server that annotates none of its tools, or that has unannotated tools that
/// appear to be read-only.
pub fn proposals(catalog: &Catalog) -> Vec<Proposal> {
    let mut servers = IndexMap::<_, Vec<_>>::new();
    // Withheld tools are included, because the `readOnly` setting hides every unannotated tool from the
    // catalog.
    let withheld = catalog.withheld_tools().filter(|(why, _)| *why == WithheldReason::ReadOnly);
    let mut withheld: Vec<_> = withheld.map(|(_, tool)| tool).collect();
    withheld.sort_by_key(|tool| &tool.name);
    for tool in catalog.tools.iter().chain(withheld) {
        servers.entry(&tool.server.name).or_default().push(tool);
    }
    let propose = |(server, tools): (&String, Vec<&Arc<Tool>>)| {
        let names: Vec<_> = tools.iter().map(|tool| toolsift_index::words(&tool.definition.name)).collect();
        let has_prefix = names.len() > 1 && names.iter().all(|name| name.first() == names[0].first());
        let mut proposal = Proposal { server: server.clone(), unannotated: 0, readers: Vec::new() };
        for (&tool, name) in tools.iter().zip(&names).filter(|(tool, _)| !tool.is_annotated()) {
            proposal.unannotated += 1;
            if seems_to_read(name, usize::from(has_prefix), tool.description()) {
                proposal.readers.push(tool.clone());
            }
        }
        (proposal.unannotated == tools.len() || !proposal.readers.is_empty()).then_some(proposal)
    };
    servers.into_iter().filter_map(propose).collect()
}

/// Guesses whether a tool is read-only. `name` is the words of the tool's name. `prefix_words` is how many
/// leading words all of the server's tool names share: 1 for `git_status` among other `git_` tools, and
/// otherwise 0.
fn seems_to_read(name: &[String], prefix_words: usize, description: &str) -> bool {
    let is_among = |list: &[&str], word: &String| list.contains(&word.as_str());
    let start = &description[..description.floor_char_boundary(150)];
    let opening = toolsift_index::words(start).first().map(|word| word.trim_end_matches('s').to_owned());
    let says_so = opening.iter().any(|word| is_among(&READING, word) || word == "return")
        || CHINESE_READING.iter().any(|verb| start.contains(verb));
    // A reading word later in the name counts only if the description agrees, because the word may be the
    // object of another verb, as in `purge_search_index`.
    let is_verb = |(index, word)| is_among(&READING, word) && (index <= prefix_words || says_so);
    name.iter().enumerate().any(is_verb)
        && !name.iter().any(|word| is_among(&["and", "or"], word))
        // A description that starts with "Execute" does not rule a tool out, because "Execute a SELECT query"
        // only reads.
        && !name.iter().chain(opening.iter().filter(|verb| *verb != "execute")).any(|word| is_among(&CHANGING, word))
}

impl Proposal {
    /// Returns the sentence that tells the user why the missing annotations matter.
    pub fn problem(&self) -> String {
        format!(
            "{} of its tools do not say whether they change things, so they count as writes, which `confirmWrites` would ask about.",
            self.unannotated
        )
    }

    pub(super) fn finding(&self) -> Finding {
        let tools: Vec<_> = self.readers.iter().map(|tool| tool.name.clone()).collect();
        let (advice, fix) = match tools.len() {
            0 => (String::new(), json!({})),
            count => (
                format!(" {count} seem only to read; `toolsift lint --accept` asks you about those."),
                annotate(&tools, &json!({"readOnlyHint": true})),
            ),
        };
        let server = Some(self.server.clone());
        Finding { server, ..Finding::new("no-annotations", tools, self.problem() + &advice, fix) }
    }
}

/// Returns the config override that gives each of `tools` these `annotations`.
fn annotate(tools: &[String], annotations: &Value) -> Value {
    let overrides: Value = tools.iter().map(|name| (name, json!({"annotations": annotations}))).collect();
    json!({"tools": overrides})
}

/// Reports the tools that their server annotates as writing, but that a glob in the config marks as
/// read-only.
pub(super) fn overruled(catalog: &Catalog) -> Option<Finding> {
    let is_named =
        |tool: &Tool| tool.spellings().iter().any(|name| catalog.settings.tools.contains_key(name));
    let is_overruled = |tool: &&Arc<Tool>| {
        tool.is_read_only() && tool.definition.is_annotated && !tool.definition.read_only && !is_named(tool)
    };
    let tools: Vec<_> = catalog.tools.iter().filter(is_overruled).map(|tool| tool.name.clone()).collect();
    let fix = annotate(&tools, &json!({"readOnlyHint": false}));
    let problem = "A glob in `tools` makes these read-only, so they run unasked, though their server says that they write.";
    (!tools.is_empty()).then(|| Finding::new("overruled-writer", tools, problem, fix))
}

/// Marks `tools` as read-only in the config file. Each tool is marked by its exact name, because a glob would
/// also cover future tools that nobody has reviewed.
pub fn mark_read_only(config: &Path, tools: &[&Arc<Tool>]) -> Result<()> {
    let mark =
        |file: &mut JsoncFile| tools.iter().try_for_each(|tool| file.mark_read_only(&tool.id().to_string()));
    files::replace(config, JsoncFile::read_and_edit(config, &toolsift_platform::environment(), mark)?.0)
}

#[cfg(test)]
mod tests {
    use toolsift_index::words;

    use super::seems_to_read;

    fn guess(name: &str, description: &str) -> bool {
        let has_prefix = name.starts_with("git") || name.starts_with("API");
        seems_to_read(&words(name), usize::from(has_prefix), description)
    }

    #[test]
    fn a_name_alone_suggests_reading_only_if_it_starts_with_a_reading_verb_and_has_no_other() {
        for name in ["read_query", "listTables", "git_status", "API-retrieve-a-page"] {
            assert!(guess(name, ""), "{name}");
        }
        let without_leading_verb =
            ["query", "purge_search_index", "toggle_read", "change_status", "git_checkout"];
        let with_changing_verb = ["write_query", "get_or_create_user", "find_replace"];
        for name in without_leading_verb.into_iter().chain(with_changing_verb) {
            assert!(!guess(name, ""), "{name}");
        }
    }

    #[test]
    fn the_start_of_a_description_confirms_or_rules_out_a_reader() {
        assert!(guess("read_query", "Execute a SELECT query"));
        assert!(guess("jira_get_issue", "Returns an issue."));
        assert!(guess("app_table_list", "列出数据表") && !guess("app_table_list", "整理数据表"));
        assert!(!guess("get_token", "Creates a token."));
    }
}
