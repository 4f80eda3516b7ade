//! Reading labelled queries.

use std::{collections::HashMap, path::Path};

use anyhow::{Result, anyhow, bail};
use serde::Deserialize;
use serde_json::Value;
use toolsift_core::catalog::Catalog;
use toolsift_protocol::tool::ToolId;
use toolsift_util::text;

use super::sheet;

pub struct Case {
    /// Its file and line.
    pub at: String,
    pub query: String,
    /// Exposed names. None means that no tool fits.
    pub relevant: Vec<String>,
    /// What kind of request it is, or nothing.
    pub style: String,
    pub arguments: Option<Value>,
}

/// A line's number, and what is wrong with it.
pub struct BadLine(pub usize, pub String);

pub struct Cases {
    pub cases: Vec<Case>,
    pub unknown_labels: Vec<String>,
}

#[derive(Deserialize)]
pub struct RawCase {
    #[serde(skip)]
    pub line: usize,
    pub query: String,
    pub relevant: Labels,
    #[serde(default)]
    pub style: Value,
    pub arguments: Option<Value>,
}

#[derive(Deserialize)]
#[serde(
    untagged,
    expecting = "\"relevant\" must be a list of tool names, or of {\"server\", \"tool\"} objects"
)]
pub enum Labels {
    Many(Vec<Label>),
    One(Label),
}

#[derive(Deserialize)]
#[serde(untagged)]
pub enum Label {
    Name(String),
    Exact(ToolId),
}

pub fn read(path: &Path, catalog: &Catalog) -> Result<Cases> {
    let extension = path.extension().unwrap_or_default().to_string_lossy().to_lowercase();
    if ["xlsx", "xls", "ods", "numbers"].contains(&extension.as_str()) {
        bail!("{} is a workbook; save its sheet as CSV UTF-8", path.display());
    }
    let (content, file) = (text::read_file(path)?.replace("\r\n", "\n").replace('\r', "\n"), path.display());
    let is_json = extension.contains("json") || content.trim_start().starts_with('{');
    let written = if is_json { json_lines(&content) } else { sheet::rows(&content, catalog) };
    let by_id: HashMap<_, _> = catalog.tools.iter().map(|tool| (tool.id(), tool)).collect();
    let mut all = Cases { cases: Vec::new(), unknown_labels: Vec::new() };
    for RawCase { line, query, relevant, style, arguments } in
        written.map_err(|BadLine(line, problem)| anyhow!("{file}:{line}: {problem}"))?
    {
        let mut case = Case {
            at: format!("{file}:{line}"),
            query: query.trim().to_owned(),
            relevant: Vec::new(),
            style: match style {
                Value::Null => String::new(),
                Value::String(style) => style.trim().to_owned(),
                other => other.to_string(),
            },
            arguments,
        };
        if case.query.is_empty() {
            bail!("{}: the query is empty", case.at);
        }
        let labels = match relevant {
            Labels::Many(labels) => labels,
            Labels::One(label) => vec![label],
        };
        for label in &labels {
            let (name, matches) = match label {
                Label::Name(name) => (name.clone(), catalog.matching(name)),
                Label::Exact(id) => (id.to_string(), by_id.get(id).copied().into_iter().collect()),
            };
            match matches[..] {
                [tool] if case.relevant.contains(&tool.name) => {}
                [tool] => case.relevant.push(tool.name.clone()),
                [] => {
                    let hint = text::did_you_mean(&name, catalog.tools.iter().map(|tool| tool.name.as_str()));
                    let name = text::excerpt(&name, 100);
                    all.unknown_labels.push(format!("{}: no tool is called \"{name}\"{hint}", case.at));
                }
                _ => all.unknown_labels.push(format!(
                    "{}: several tools are called \"{name}\"; write it as {}",
                    case.at, matches[0].name
                )),
            }
        }
        // With no usable label it would count as a query that nothing should fit.
        if labels.is_empty() || !case.relevant.is_empty() {
            all.cases.push(case);
        }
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
