//! Sums up a language model's choices.

use serde::Serialize;

use super::{Choice, Choices};
use crate::{
    metrics::{Estimate, Latency, mean},
    paired::Difference,
    table::Table,
};

/// How well the model chose from toolsift's selection, and from all tools.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ChoiceReport {
    pub selection: ListReport,
    pub all: ListReport,
    /// How the share of right and valid choices changes from all tools to the selection, on the cases that the model
    /// answered with both.
    pub selection_against_all: Option<Difference>,
}

/// The model's choices from one kind of list. The figures cover the answered cases, and are absent if there is none.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ListReport {
    pub answered: usize,
    pub unanswered: usize,
    /// Why the last unanswered case got no answer.
    pub error: Option<String>,
    #[serde(flatten)]
    pub figures: Option<Figures>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Figures {
    /// The share of cases whose list had a right tool, or that need none. No model could be right more often.
    pub possible: f64,
    pub right_tool: f64,
    pub right_and_valid: Estimate,
    /// The mean tokens of a request.
    pub prompt_tokens: f64,
    pub latency_ms: Latency,
}

impl ChoiceReport {
    pub(crate) fn new(choices: &[Choices]) -> Self {
        Self {
            selection: ListReport::new(choices.iter().map(|both| &both.selection)),
            all: ListReport::new(choices.iter().map(|both| &both.all)),
            selection_against_all: Difference::new(
                choices.iter().filter_map(|both| both.all.score().zip(both.selection.score())),
            ),
        }
    }

    fn named(&self) -> [(&'static str, &ListReport); 2] {
        [("the selection", &self.selection), ("all tools", &self.all)]
    }

    pub fn facts(&self) -> Vec<String> {
        let compared = self.selection_against_all.iter().map(|difference| {
            format!(
                "Against all tools, the model's choice from the selection is {}.",
                difference.conclusion()
            )
        });
        let failures = self.named().into_iter().filter_map(|(name, list)| {
            Some(format!("With {name}, {} cases got no answer: {}", list.unanswered, list.error.as_ref()?))
        });
        compared.chain(failures).collect()
    }

    pub fn table(&self) -> Table {
        let row = |(name, list): (&str, &ListReport)| {
            let figures = list.figures.iter().flat_map(|figures| {
                [
                    format!("{:.3}", figures.possible),
                    format!("{:.3}", figures.right_tool),
                    figures.right_and_valid.to_string(),
                    format!("{:.0}", figures.prompt_tokens),
                    format!("{:.0}", figures.latency_ms.p50),
                    format!("{:.0}", figures.latency_ms.p95),
                ]
            });
            [name.to_owned(), list.answered.to_string()].into_iter().chain(figures).collect()
        };
        let heading = [
            "chosen from",
            "answered",
            "possible",
            "right tool",
            "with valid arguments",
            "tokens",
            "p50 ms",
            "p95 ms",
        ];
        Table::new(heading, self.named().into_iter().map(row))
    }
}

impl ListReport {
    fn new<'a>(choices: impl Iterator<Item = &'a Choice>) -> Self {
        let (answered, unanswered): (Vec<_>, Vec<_>) = choices.partition(|choice| choice.error.is_none());
        Self {
            answered: answered.len(),
            unanswered: unanswered.len(),
            error: unanswered.last().and_then(|choice| choice.error.clone()),
            figures: Figures::new(&answered),
        }
    }
}

impl Figures {
    fn new(answered: &[&Choice]) -> Option<Self> {
        let average = |value: fn(&Choice) -> f64| mean(answered.iter().map(|choice| value(choice)));
        let scores: Vec<_> = answered.iter().filter_map(|choice| choice.score()).collect();
        let mut millis: Vec<_> = answered.iter().map(|choice| choice.millis).collect();
        Some(Self {
            possible: average(|choice| choice.was_possible.into())?,
            right_tool: average(|choice| choice.is_right.into())?,
            right_and_valid: Estimate::bootstrap(&scores),
            prompt_tokens: average(|choice| choice.prompt_tokens as f64)?,
            latency_ms: Latency::new(&mut millis),
        })
    }
}
