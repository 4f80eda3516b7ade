//! The results of an evaluation. `toolsift eval --json` prints these types, so their field names are a
//! format.

use indexmap::IndexMap;
use serde::Serialize;

use super::{
    baseline::Comparison,
    choice::ChoiceReport,
    learning::Gains,
    metrics::{Latency, Quality},
    record::CaseRecord,
    styles::Style,
    table::Table,
};

/// The most labels that match no tool which a summary lists.
const SHOWN_LABELS: usize = 10;

/// The results of all sets of cases.
#[derive(Serialize)]
pub struct EvalReport {
    pub k: usize,
    /// The options of the run that affect its figures, as they would be typed.
    pub options: String,
    pub sets: Vec<SetReport>,
    /// The mean of the sets' metrics, with equal weight for each set.
    pub mean: Rankings,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub baseline: Option<Comparison>,
}

/// The quality of the ranking that clients get (`fused`), of keyword search alone (`words`), and of embedding
/// search alone (`meaning`).
#[derive(Serialize)]
pub struct Rankings {
    pub fused: Quality,
    pub words: Quality,
    pub meaning: Quality,
}

/// The results of one set of cases.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct SetReport {
    pub name: String,
    pub tools: usize,
    /// The number of tools that have phrasings from `toolsift enrich`, which another machine may lack.
    pub enriched_tools: usize,
    /// The number of cases that some tool answers. The ranking metrics cover only these cases.
    pub answerable: usize,
    /// The number of cases that are still marked as labelled by a language model.
    pub model_labelled: usize,
    pub rankings: Rankings,
    /// The share of the answerable cases for which the default reply of `search_tools` names a relevant tool.
    pub named_in_reply: Option<f64>,
    pub styles: IndexMap<String, Style>,
    pub no_fit: NoFit,
    pub latency_ms: Latency,
    pub tokens: TokenCosts,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub calls: Option<CallCounts>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub learning: Option<Gains>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub choice: Option<ChoiceReport>,
    pub misses: Vec<Miss>,
    pub confused: Vec<Confusion>,
    /// A message for each label that matches no tool, or several tools. Such labels are not scored.
    pub unknown_labels: Vec<String>,
    pub cases: Vec<CaseRecord>,
}

/// How well toolsift recognises the queries that no tool fits.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct NoFit {
    /// The number of cases that no tool answers.
    pub cases: usize,
    /// The share of the unanswerable cases for which toolsift rightly says that nothing fits.
    pub caught: Option<f64>,
    /// The share of the answerable cases for which toolsift wrongly says that nothing fits.
    pub wrongly_flagged: Option<f64>,
}

/// How many prompt tokens each way of offering the tools takes.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct TokenCosts {
    /// The tokens of all tools' definitions together.
    pub all_tools: usize,
    /// The tokens of the meta-tools' definitions, plus the mean tokens of one search reply.
    pub search_mode: f64,
    /// The mean tokens of the definitions of a search's best tool, its best two tools, and so on.
    pub top_k: Vec<f64>,
}

/// The results of the real tool calls that `toolsift eval --call` makes.
#[derive(Serialize, Default)]
pub struct CallCounts {
    pub made: usize,
    pub succeeded: usize,
    pub failures: Vec<String>,
}

/// A case whose first hit is wrong.
#[derive(Serialize)]
pub struct Miss {
    /// The case's file and line number.
    pub at: String,
    pub query: String,
    pub expected: Vec<String>,
    /// The rank of each expected tool, starting at 1. `None` if the tool is not among the hits that were
    /// scored.
    pub ranks: Vec<Option<usize>>,
    /// The name of the best-ranked tool that is not an expected tool.
    pub won: Option<String>,
}

/// How many `times` the wrong tool `won` ranked first in cases that `expected` answers.
#[derive(Serialize)]
pub struct Confusion {
    pub expected: String,
    pub won: String,
    pub times: usize,
}

impl EvalReport {
    pub fn new(k: usize, options: String, sets: Vec<SetReport>) -> Self {
        let scored = sets.iter().filter(|set| set.answerable > 0).map(|set| set.rankings.named());
        let mean = |index: usize| Quality::mean(&scored.clone().map(|all| all[index].1).collect::<Vec<_>>());
        let [fused, words, meaning] = std::array::from_fn(mean);
        Self { k, options, sets, mean: Rankings { fused, words, meaning }, baseline: None }
    }
}

impl Rankings {
    /// Returns the three rankings, each with the name that reports show.
    pub fn named(&self) -> [(&'static str, &Quality); 3] {
        [("fused", &self.fused), ("words", &self.words), ("meaning", &self.meaning)]
    }
}

impl SetReport {
    pub fn style_table(&self) -> Option<Table> {
        super::styles::table(&self.styles)
    }

    /// Returns each case for which the language model chose wrongly from the selection, with what it did.
    pub fn wrong_choices(&self) -> impl Iterator<Item = (&CaseRecord, String)> {
        self.cases.iter().filter_map(|case| {
            let choice = &case.choices.as_ref()?.selection;
            let excuse = if choice.was_possible { "" } else { ", and the selection had no right tool" };
            (choice.score() == Some(0.0)).then(|| (case, format!("the model {}{excuse}", choice.describe())))
        })
    }

    /// Returns the sentences that summarise the set, for both the terminal and the HTML report.
    pub fn facts(&self, k: usize) -> Vec<String> {
        let Self { tools, answerable, no_fit, latency_ms, tokens, .. } = self;
        let percent = |share: Option<f64>| format!("{:.1}%", 100.0 * share.unwrap_or(0.0));
        let top_k = tokens.top_k.get(k - 1).copied().unwrap_or(0.0);
        let unanswerable = no_fit.cases;
        let flagged = percent(no_fit.wrongly_flagged);
        let mut facts = vec![
            format!(
                "{tools} tools; {answerable} queries that a tool answers, and {unanswerable} that none does."
            ),
            match no_fit.caught.map(|_| percent(no_fit.caught)) {
                Some(caught) => format!(
                    "\"Nothing fits\" catches {caught} of the latter, and flags {flagged} of the former."
                ),
                None => format!("\"Nothing fits\" wrongly flags {flagged}."),
            },
            format!("A default reply names a right tool for {}.", percent(self.named_in_reply)),
            format!("Latency: p50 {:.1} ms, p95 {:.1} ms.", latency_ms.p50, latency_ms.p95),
            format!(
                "Tokens: {} for every tool; {top_k:.0} for the best {k}; {:.0} for the meta-tools and one search.",
                tokens.all_tools, tokens.search_mode
            ),
        ];
        if self.model_labelled > 0 {
            facts.push(format!("{} of the cases are model-labelled.", self.model_labelled));
        }
        if self.enriched_tools > 0 {
            facts
                .push(format!("{} of the tools have phrasings from `toolsift enrich`.", self.enriched_tools));
        }
        if let Some(calls) = &self.calls {
            facts.push(format!("Calls: {} of {} succeeded.", calls.succeeded, calls.made));
            facts.extend(calls.failures.iter().map(|failure| format!("Failed: {failure}")));
        }
        if let Some(Gains { all, used_tools, unused_tools }) = self.learning {
            let parts = format!("{used_tools:+.1} for used tools, {unused_tools:+.1} for the others");
            facts.push(format!("Learning moves hit@1 by {all:+.1} points: {parts}."));
        }
        facts.extend(
            self.unknown_labels.iter().take(SHOWN_LABELS).map(|label| format!("Not scored: {label}")),
        );
        if self.unknown_labels.len() > SHOWN_LABELS {
            facts.push(format!(
                "Not scored: {} more labels; --json lists all.",
                self.unknown_labels.len() - SHOWN_LABELS
            ));
        }
        facts
    }
}

impl Miss {
    /// Returns the name of each expected tool, followed by the tool's rank in parentheses.
    pub fn expectations(&self) -> impl Iterator<Item = String> {
        self.expected.iter().zip(&self.ranks).map(|(name, rank)| {
            rank.map_or_else(|| format!("{name} (not found)"), |rank| format!("{name} ({rank})"))
        })
    }
}
