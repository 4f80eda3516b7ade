//! Reads a file of cases, in JSON Lines or CSV. A case is a query with labels that name the tools that answer
//! the query.

use std::{collections::HashMap, path::Path};

use anyhow::{Result, anyhow, bail, ensure};
use serde::Deserialize;
use serde_json::Value;
use toolsift_core::catalog::Catalog;
use toolsift_protocol::tool::ToolId;
use toolsift_util::text;

use super::spreadsheet;

/// The `source` of a case whose labels a language model chose.
pub const MODEL_LABELLED: &str = "model-labelled";

/// A query, and the tools in the catalog that answer the query.
pub struct Case {
    /// The case's file and line number, for messages.
    pub location: String,
    pub query: String,
    /// The exposed names of the tools that answer the query. Empty if no tool should fit the query.
    pub relevant: Vec<String>,
    /// The labels as the file has them, sorted. With the query, they identify the case in another run.
    pub labels: Vec<String>,
    /// How many labels match no tool, or several tools.
    pub unknown_labels: usize,
    pub is_model_labelled: bool,
    /// The user's name for the kind of query, by which the report groups cases. May be empty.
    pub style: String,
    /// The arguments with which `toolsift eval --call` calls the first relevant tool.
    pub arguments: Option<Value>,
}

/// The number of a line that cannot be parsed, and a description of the problem.
pub(crate) struct BadLine(pub usize, pub String);

/// The contents of a file of cases.
#[derive(Default)]
pub struct Cases {
    pub cases: Vec<Case>,
    /// The cases that have labels, of which none matches a tool.
    pub unscored: Vec<Case>,
    /// A message for each label that matches no tool, or several tools.
    pub unknown_labels: Vec<String>,
}

/// A case as the file has it, before its labels are matched to tools.
#[derive(Deserialize)]
pub(crate) struct RawCase {
    #[serde(skip)]
    pub line: usize,
    pub query: String,
    pub relevant: ToolLabels,
    #[serde(default)]
    pub style: Value,
    #[serde(default)]
    pub source: Value,
    pub arguments: Option<Value>,
}

#[derive(Deserialize)]
#[serde(
    untagged,
    expecting = "\"relevant\" must be a list of tool names, or of {\"server\", \"tool\"} objects"
)]
pub(crate) enum ToolLabels {
    Many(Vec<ToolLabel>),
    One(ToolLabel),
}

/// A case's reference to a tool: a name, which may be loosely written, or the exact server and tool.
#[derive(Deserialize)]
#[serde(untagged)]
pub(crate) enum ToolLabel {
    Name(String),
    Exact(ToolId),
}

/// Reads the cases in a file, and matches their labels to the tools in `catalog`. Fails if no case can be
/// scored.
pub fn read(path: &Path, catalog: &Catalog) -> Result<Cases> {
    let extension = path.extension().unwrap_or_default().to_string_lossy().to_lowercase();
    if ["xlsx", "xls", "ods", "numbers"].contains(&extension.as_str()) {
        bail!("{} is a workbook; save its sheet as CSV UTF-8", path.display());
    }
    let file = path.display();
    let content = text::read_file(path)?.replace("\r\n", "\n").replace('\r', "\n");
    let is_json = extension.contains("json") || content.trim_start().starts_with('{');
    let raw_cases = if is_json { json_lines(&content) } else { spreadsheet::rows(&content, catalog) };
    let raw_cases = raw_cases.map_err(|BadLine(line, problem)| anyhow!("{file}:{line}: {problem}"))?;
    let by_id: HashMap<_, _> = catalog.tools.iter().map(|tool| (tool.id(), tool)).collect();
    let mut all = Cases::default();
    for RawCase { line, query, relevant, style, source, arguments } in raw_cases {
        let location = format!("{file}:{line}");
        let query = query.trim().to_owned();
        ensure!(!query.is_empty(), "{location}: the query is empty");
        let style = match style {
            Value::Null => String::new(),
            Value::String(style) => style.trim().to_owned(),
            other => other.to_string(),
        };
        let labels = match relevant {
            ToolLabels::Many(labels) => labels,
            ToolLabels::One(label) => vec![label],
        };
        let mut relevant = Vec::new();
        let mut written = Vec::new();
        let unknown_before = all.unknown_labels.len();
        for label in &labels {
            let (name, matches) = match label {
                ToolLabel::Name(name) => (
                    name.clone(),
                    catalog.at_location(name).map_or_else(|| catalog.matching(name), |skill| vec![skill]),
                ),
                ToolLabel::Exact(id) => (id.to_string(), by_id.get(id).copied().into_iter().collect()),
            };
            written.push(name.clone());
            match matches[..] {
                [tool] if relevant.contains(&tool.name) => {}
                [tool] => relevant.push(tool.name.clone()),
                [] => {
                    let hint = text::did_you_mean(&name, catalog.tools.iter().map(|tool| tool.name.as_str()));
                    let name = text::excerpt(&name, 100);
                    all.unknown_labels.push(format!("{location}: no tool is called \"{name}\"{hint}"));
                }
                [first, ..] => {
                    let problem = format!("several tools are called \"{name}\"; write it as {}", first.name);
                    all.unknown_labels.push(format!("{location}: {problem}"));
                }
            }
        }
        written.sort();
        // A case whose labels all failed to match is set aside. Otherwise it would be scored as a query that no
        // tool should fit.
        let list = if labels.is_empty() || !relevant.is_empty() { &mut all.cases } else { &mut all.unscored };
        list.push(Case {
            location,
            query,
            relevant,
            labels: written,
            unknown_labels: all.unknown_labels.len() - unknown_before,
            is_model_labelled: source == MODEL_LABELLED,
            style,
            arguments,
        });
    }
    if all.cases.is_empty() {
        let unknown: String = all.unknown_labels.iter().take(10).map(|label| format!("\n{label}")).collect();
        bail!("{file} has no case that can be scored{unknown}");
    }
    Ok(all)
}

fn json_lines(content: &str) -> Result<Vec<RawCase>, BadLine> {
    if content.trim_start().starts_with('[') {
        let problem = "this is a JSON array; write one case on each line, with no brackets or commas between";
        return Err(BadLine(1, problem.into()));
    }
    let parse = |(line, text): (usize, &str)| match serde_json::from_str(text) {
        Ok(written) => Ok(RawCase { line, ..written }),
        Err(error) => {
            let problem = error.to_string().replace(" at line 1 column", " at column");
            let example = r#"{"query": "…", "relevant": ["server__tool"]}"#;
            Err(BadLine(line, format!("{problem}; each line must be like {example}")))
        }
    };
    (1..).zip(content.lines()).filter(|(_, text)| !text.trim().is_empty()).map(parse).collect()
}
