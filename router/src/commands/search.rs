//! `toolsift search`, which ranks the tools for a query and prints them.

use std::{num::NonZeroUsize, process::ExitCode};

use anyhow::Result;
use clap::{Args, ValueEnum};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use toolsift_core::{
    catalog::{Catalog, Skill, Tool},
    router::Router,
    search::{SearchRequest, SearchResults, ToolHit, Wait},
    servers::Health,
};
use toolsift_protocol::{
    tool::schema,
    wire::{self, Line, LineReader, Payload},
};
use toolsift_util::{limits, text};

use super::{
    GlobalOptions,
    output::{grid, say, table},
    shell::{Reply, Request, SessionOption, Shell},
};

/// The most bytes that the table shows of one tool's arguments.
const ARGUMENT_BYTES: usize = 120;

#[derive(Args)]
pub struct SearchCommand {
    /// What the tool must do; - reads one query per line from stdin
    #[arg(required = true)]
    query: Vec<String>,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    session: SessionOption,
}

#[derive(Args, Clone, Copy, Serialize, Deserialize)]
struct Format {
    /// How many tools to show
    #[arg(long, default_value = "10", value_name = "K")]
    limit: NonZeroUsize,
    /// Print a line of JSON for each query
    #[arg(long)]
    json: bool,
    /// Show what each signal added to each score
    #[arg(long)]
    explain: bool,
    /// Rank only tools, or only skills [default: tools, and the few skills that fit]
    #[arg(long)]
    kind: Option<Kind>,
}

#[derive(ValueEnum, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Kind {
    Tool,
    Skill,
}

/// One query, and how its results are to be shown.
#[derive(Clone, Serialize, Deserialize)]
pub struct Search {
    query: String,
    format: Format,
}

impl SearchCommand {
    pub async fn run(self, options: &GlobalOptions) -> Result<ExitCode> {
        let Self { query, format, session } = self;
        let search = async |shell: &mut Shell| {
            if query != ["-"] {
                return format.print(shell, &query.join(" ")).await;
            }
            let mut lines = LineReader::new(tokio::io::stdin(), 8 * limits::QUERY_CHARS);
            while let Some(line) = lines.next().await {
                let Line::Text(line) = line else {
                    bail_usage!("a query is longer than the limit of {} characters", limits::QUERY_CHARS);
                };
                let query = line.trim_start_matches('\u{feff}').trim_end_matches('\r');
                if query.trim().is_empty() {
                    continue;
                }
                if !format.json {
                    say(format!("> {}", text::one_line(query)))?;
                }
                format.print(shell, query).await?;
            }
            Ok(())
        };
        session.with_shell(options, search).await.map(|()| ExitCode::SUCCESS)
    }
}

impl Search {
    /// Searches, and returns the results as a table or as a line of JSON.
    pub async fn answer(self, router: &Router) -> Result<Reply, String> {
        let Self { query, format } = self;
        let catalog = router.fully_listed().await;
        let ranked =
            if format.kind == Some(Kind::Skill) { catalog.skills_or_none() } else { catalog.clone() };
        let request = || SearchRequest::new(&query, format.limit.get(), Wait::ForFullIndex);
        let mut found =
            router.searcher.search(&ranked, request()).await.map_err(|mistake| mistake.to_string())?;
        let skills = match format.kind {
            Some(Kind::Skill) => Some(std::mem::take(&mut found.hits)),
            None if catalog.skills.is_some() => {
                Some(router.searcher.fitting_skills(&catalog, request(), &found).await)
            }
            _ => None,
        };

        let mut warnings = Vec::new();
        for Health { server, failure, .. } in router.servers.health(&catalog) {
            if !server.is_listed {
                let problem = failure.map_or("it has not answered".into(), |reason| text::one_line(&reason));
                warnings
                    .push(format!("the tools of {} are missing: {problem}", text::one_line(&server.name)));
            }
        }
        warnings.extend(found.degraded.iter().map(|reason| format!("ranking is degraded: {reason}")));
        let text = if format.json {
            format.json_line(&query, &found, skills.as_deref())
        } else {
            format.text(&catalog, &found, &skills.unwrap_or_default())
        };
        Ok(Reply { result: Payload::text(text), warnings })
    }
}

impl Format {
    async fn print(self, shell: &mut Shell<'_>, query: &str) -> Result<()> {
        if query.trim().is_empty() {
            bail_usage!("the query is empty; say what the tool must do");
        }
        let result = shell.ask(Request::Search(Search { query: query.to_owned(), format: self })).await?;
        Ok(say(result.joined_text())?)
    }

    fn json_line(self, query: &str, found: &SearchResults, skills: Option<&[ToolHit]>) -> String {
        let tools: Vec<_> = found.hits.iter().map(|hit| self.hit_json(hit)).collect();
        let mut line = json!({"query": query, "confident": found.confident, "tools": tools});
        if let Some(skills) = skills {
            line["skills"] = skills.iter().filter_map(skill_json).collect();
        }
        if found.is_unsure {
            line["unsure"] = true.into();
        }
        if let Some(reason) = &found.degraded {
            line["degraded"] = reason.to_string().into();
        }
        if let Some(doubt) = &found.no_match_reason {
            line["doubt"] = doubt.to_string().into();
        }
        if self.explain {
            line["fit"] = json!(found.fit.map(rounded));
        }
        text::printable_json(&line)
    }

    fn text(self, catalog: &Catalog, found: &SearchResults, skills: &[ToolHit]) -> String {
        if self.kind == Some(Kind::Skill) {
            return match (skills.is_empty(), found.confident) {
                (true, _) => {
                    "No skill was found. \"skills\" in the config names the folders that hold them.".into()
                }
                (_, true) => self.skill_table(skills),
                (_, false) => format!("No skill fits well. The nearest are:\n{}", self.skill_table(skills)),
            };
        }
        let mut lines: Vec<_> = found.no_match_reason.iter().map(ToString::to_string).collect();
        if found.is_unsure {
            lines.push("No sure match. The nearest tools are:".into());
        }
        if !found.confident {
            let servers: Vec<_> = catalog.servers.iter().map(|server| server.name.as_str()).collect();
            lines.push(format!(
                "{} fits well. Servers: {}",
                if skills.is_empty() { "Nothing" } else { "No tool" },
                text::excerpt(&servers.join(", "), 400)
            ));
        }
        lines.push(if self.explain { signal_table(&found.hits) } else { plain_table(found) });
        if !skills.is_empty() {
            lines.push(format!("\n{}", self.skill_table(skills)));
        }
        lines.join("\n")
    }

    fn skill_table(self, skills: &[ToolHit]) -> String {
        let row = |ToolHit { score, tool, .. }: &ToolHit| {
            [
                format!("{score:.2}"),
                tool.name.clone(),
                tool.skill_summary(70),
                tool.skill_source().unwrap_or_default(),
            ]
        };
        let table = if self.explain {
            signal_table(skills)
        } else {
            table(["score", "skill", "description", "from"], skills.iter().map(row))
        };
        table + "\nRead a skill with `toolsift call NAME --text`."
    }

    fn hit_json(self, hit: &ToolHit) -> Value {
        let tool = &hit.tool;
        let mut entry = json!({"name": tool.name, "server": tool.server.name, "tool": tool.definition.name, "score": rounded(hit.score)});
        entry["arguments"] = arguments(tool).into();
        if self.explain {
            let is_named = hit.evidence.is_none() && !hit.is_marked;
            entry["explain"] = json!({"marked": hit.is_marked, "named": is_named, "signals": hit.evidence, "matched": hit.matched});
        }
        entry
    }
}

fn skill_json(ToolHit { tool, score, .. }: &ToolHit) -> Option<Value> {
    let skill = tool.skill.as_deref()?;
    let (field, location) = skill.location();
    let mut entry = json!({"name": tool.definition.name, "call": tool.name, field: location, "description": tool.description(), "score": rounded(*score)});
    if let Skill::Served { .. } = skill {
        entry["server"] = tool.server.name.as_str().into();
    }
    Some(entry)
}

/// Rounds a score to four decimal places, for JSON output.
fn rounded(score: f32) -> f64 {
    (f64::from(score) * 1e4).round() / 1e4
}

/// Returns the names of a tool's arguments, with the required ones first and a `?` after each other one.
fn arguments(tool: &Tool) -> Vec<String> {
    let schema = tool.definition.schema();
    let has_no_default = |name: &&str| schema["properties"][name].get("default").is_none();
    let required: indexmap::IndexSet<_> = schema::required(&schema).filter(has_no_default).collect();
    let names = wire::fields(&schema["properties"]).map(|(name, _)| name.as_str());
    let optional = names.filter(|name| !required.contains(name)).map(|name| format!("{name}?"));
    required.iter().map(|name| (*name).to_owned()).chain(optional).collect()
}

fn plain_table(found: &SearchResults) -> String {
    let row = |ToolHit { score, tool, .. }: &ToolHit| {
        let arguments = text::excerpt(&arguments(tool).join(", "), ARGUMENT_BYTES);
        [format!("{score:.2}"), tool.label(), tool.summary(70), arguments]
    };
    table(["score", "tool", "description", "arguments"], found.hits.iter().map(row))
}

/// Formats the table for `--explain`, which shows what each ranking signal added to each tool's score.
fn signal_table(hits: &[ToolHit]) -> String {
    let row = |hit: &ToolHit| {
        let e = hit.evidence.unwrap_or_default();
        let parts = [e.meaning, e.words, e.name, e.learned, e.clause, e.product, e.deprecated];
        let numbers = [hit.score].into_iter().chain(parts).map(|x| format!("{x:.3}"));
        let matched = match hit.evidence {
            Some(_) => hit.matched.join(" "),
            None if hit.is_marked => "(marked on the page as right for this request)".into(),
            None => "(named in the query)".into(),
        };
        [hit.tool.label()].into_iter().chain(numbers).chain([matched]).collect()
    };
    let parts = ["meaning", "words", "name", "learned", "clause", "product", "deprecated"];
    let header = ["tool", "score ="].into_iter().chain(parts).chain(["matched terms"]);
    grid(header.map(str::to_owned).collect(), hits.iter().map(row))
}
