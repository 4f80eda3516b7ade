//! Guessing which tools without annotations only read. A guess counts for nothing until a person accepts it.

use std::{path::Path, sync::Arc};

use anyhow::Result;
use indexmap::IndexMap;
use serde_json::{Value, json};
use toolsift_config::Editable;
use toolsift_core::catalog::{Catalog, Tool, Withheld};
use toolsift_util::files;

use super::Finding;

/// "Query" and "check" are left out: a query may be any SQL, and a check may be a checkout.
#[rustfmt::skip]
const READING: [&str; 17] = [
    "get", "list", "read", "search", "find", "describe", "show", "view", "lookup", "count", "retrieve", "inspect",
    "fetch", "status", "diff", "info", "explain",
];
/// Verbs that are seldom nouns. One of them anywhere in a name rules it out.
#[rustfmt::skip]
const CHANGING: [&str; 38] = [
    "add", "append", "apply", "approve", "archive", "cancel", "clear", "close", "copy", "create", "delete", "disable",
    "download", "drop", "edit", "enable", "execute", "export", "generate", "import", "insert", "install", "manage",
    "mark", "modify", "move", "publish", "remove", "rename", "replace", "reset", "save", "send", "set", "submit",
    "update", "upload", "write",
];
const CHINESE_READING: [&str; 4] = ["获取", "列出", "查询", "读取"];

pub struct Proposal {
    pub server: String,
    /// How many of its tools do not say whether they change things.
    pub silent: usize,
    /// Those of them that seem only to read.
    pub readers: Vec<Arc<Tool>>,
}

/// For each server that annotates nothing, or leaves out tools that seem only to read.
pub fn proposals(catalog: &Catalog) -> Vec<Proposal> {
    let mut servers = IndexMap::<_, Vec<_>>::new();
    // Under `readOnly`, the tools that do not say so are not offered at all.
    let withheld = catalog.withheld_tools().filter(|(why, _)| *why == Withheld::ReadOnly);
    let mut withheld: Vec<_> = withheld.map(|(_, tool)| tool).collect();
    withheld.sort_by_key(|tool| &tool.name);
    for tool in catalog.tools.iter().chain(withheld) {
        servers.entry(&tool.server.name).or_default().push(tool);
    }
    let propose = |(server, tools): (&String, Vec<&Arc<Tool>>)| {
        let names: Vec<_> = tools.iter().map(|tool| toolsift_index::words(&tool.definition.name)).collect();
        let silent: Vec<_> = tools.iter().zip(&names).filter(|(tool, _)| !tool.is_annotated()).collect();
        let have_prefix = names.len() > 1 && names.iter().all(|name| name.first() == names[0].first());
        let readers =
            silent.iter().filter(|(tool, name)| seems_to_read(name, have_prefix, tool.description()));
        let readers: Vec<_> = readers.map(|(tool, _)| Arc::clone(tool)).collect();
        let is_worth_saying = silent.len() == tools.len() || !readers.is_empty();
        is_worth_saying.then(|| Proposal { server: server.clone(), silent: silent.len(), readers })
    };
    servers.into_iter().filter_map(propose).collect()
}

/// It `has_prefix` if all its server's names start with the same word.
fn seems_to_read(name: &[String], has_prefix: bool, description: &str) -> bool {
    let is_among = |list: &[&str], word: &String| list.contains(&word.as_str());
    let start = &description[..description.floor_char_boundary(150)];
    let opening = toolsift_index::words(start).first().map(|word| word.trim_end_matches('s').to_owned());
    let says_so = opening.iter().any(|word| is_among(&READING, word) || word == "return")
        || CHINESE_READING.iter().any(|verb| start.contains(verb));
    let is_verb = |(place, word): (usize, &String)| {
        let is_first = place == 0 || (place == 1 && has_prefix);
        // Later in a name it may be what another verb acts on, as in `purge_search_index`.
        is_among(&READING, word) && (is_first || says_so)
    };
    name.iter().enumerate().any(is_verb)
        && !name.iter().any(|word| is_among(&["and", "or"], word))
        // "Execute a SELECT query" may do anything, so its name decides.
        && !name.iter().chain(opening.iter().filter(|verb| *verb != "execute")).any(|word| is_among(&CHANGING, word))
}

impl Proposal {
    pub fn problem(&self) -> String {
        format!(
            "{} of its tools do not say whether they change things, so they count as writes, which `confirmWrites` would ask about.",
            self.silent
        )
    }

    pub(super) fn finding(&self) -> Finding {
        let tools: Vec<_> = self.readers.iter().map(|tool| tool.name.clone()).collect();
        let hints: Value =
            tools.iter().map(|name| (name, json!({"annotations": {"readOnlyHint": true}}))).collect();
        let (advice, fix) = match tools.len() {
            0 => (String::new(), json!({})),
            count => (
                format!(" {count} seem only to read; `toolsift lint --accept` asks you about those."),
                json!({"tools": hints}),
            ),
        };
        Finding {
            kind: "no-annotations",
            server: Some(self.server.clone()),
            tools,
            problem: self.problem() + &advice,
            fix,
        }
    }
}

/// The tools that their server says write, and that only a glob says do not.
pub(super) fn overruled(catalog: &Catalog) -> Option<Finding> {
    let is_named =
        |tool: &Tool| tool.spellings().iter().any(|name| catalog.settings.tools.contains_key(name));
    let is_overruled = |tool: &&Arc<Tool>| {
        tool.is_read_only() && tool.definition.is_annotated && !tool.definition.read_only && !is_named(tool)
    };
    let tools: Vec<_> = catalog.tools.iter().filter(is_overruled).map(|tool| tool.name.clone()).collect();
    let hints: Value =
        tools.iter().map(|name| (name, json!({"annotations": {"readOnlyHint": false}}))).collect();
    let problem = "A glob in `tools` makes these read-only, so they run unasked, though their server says that they write.";
    (!tools.is_empty()).then(|| Finding {
        kind: "overruled-writer",
        server: None,
        tools,
        problem: problem.into(),
        fix: json!({"tools": hints}),
    })
}

/// By their exact names: a glob would also cover tools that nobody has seen yet.
pub fn mark_read_only(config: &Path, tools: &[&Arc<Tool>]) -> Result<()> {
    let mark =
        |file: &mut Editable| tools.iter().try_for_each(|tool| file.mark_read_only(&tool.id().to_string()));
    files::replace(config, Editable::changed(config, &toolsift_platform::environment(), mark)?.0)
}

#[cfg(test)]
mod tests {
    use toolsift_index::words;

    use super::seems_to_read;

    #[test]
    fn only_plain_readers_are_proposed() {
        let guess = |name: &str, description| {
            seems_to_read(&words(name), name.starts_with("git") || name.starts_with("API"), description)
        };
        for name in ["read_query", "listTables", "git_status", "API-retrieve-a-page"] {
            assert!(guess(name, ""), "{name}");
        }
        for name in [
            "query",
            "write_query",
            "get_or_create_user",
            "find_replace",
            "purge_search_index",
            "toggle_read",
            "change_status",
            "git_checkout",
        ] {
            assert!(!guess(name, ""), "{name}");
        }
        assert!(guess("read_query", "Execute a SELECT query"));
        assert!(guess("jira_get_issue", "Returns an issue."));
        assert!(guess("app_table_list", "列出数据表") && !guess("app_table_list", "整理数据表"));
        assert!(!guess("get_token", "Creates a token."));
    }
}
