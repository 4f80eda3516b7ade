//! The outcome of one case, which a report lists so that a later run can use the report as its baseline.

use serde::{Deserialize, Serialize};
use toolsift_core::search::SearchResults;

use crate::{cases::Case, choice::Choices, metrics::CaseRanks};

#[derive(Serialize, Deserialize)]
pub struct CaseRecord {
    /// The case's file and line number.
    pub at: String,
    pub query: String,
    /// The labels as the file has them. Empty if no tool should fit.
    pub labels: Vec<String>,
    /// The rank of each labelled tool, starting at 1. `None` if the tool was not found, or does not exist.
    pub ranks: Vec<Option<usize>>,
    /// The tool that ranked first.
    pub first: Option<String>,
    /// False if toolsift said that nothing fits. `None` if the case was not run, because none of its tools exists.
    pub confident: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub choices: Option<Choices>,
}

impl CaseRecord {
    /// Returns the labels as a phrase.
    pub fn expected(&self) -> String {
        if self.labels.is_empty() { "no tool".into() } else { self.labels.join(", ") }
    }

    pub(crate) fn new(case: &Case, found: Option<&SearchResults>, choices: Option<Choices>) -> Self {
        let mut ranks = found.map(|found| CaseRanks::new(case, found).ranks).unwrap_or_default();
        ranks.extend(std::iter::repeat_n(None, case.unknown_labels));
        Self {
            at: case.location.clone(),
            query: case.query.clone(),
            labels: case.labels.clone(),
            ranks,
            first: found.and_then(|found| found.hits.first()).map(|hit| hit.tool.name.clone()),
            confident: found.map(|found| found.confident),
            choices,
        }
    }
}
