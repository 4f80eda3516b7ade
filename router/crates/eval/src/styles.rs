//! How each style of request fares.

use indexmap::IndexMap;
use serde::Serialize;

use super::{
    CaseResult,
    metrics::{Sample, mean},
};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Style {
    pub cases: usize,
    /// hit@1 and hit@k. Like the next, they are null if no tool answers any of the cases.
    #[serde(flatten)]
    pub hits: IndexMap<String, Option<f64>>,
    pub named_in_reply: Option<f64>,
    /// The share for which toolsift says that nothing fits.
    pub flagged: Option<f64>,
}

/// The share of answerable cases whose reply names a right tool.
pub fn named_in_reply<'a>(outcomes: impl Iterator<Item = &'a CaseResult<'a>>) -> Option<f64> {
    let names_one = |outcome: &CaseResult| {
        let mut words = outcome.reply.split([' ', '\n', '(', ',']);
        f64::from(words.any(|word| outcome.case.relevant.iter().any(|name| name == word)))
    };
    mean(outcomes.filter(|outcome| outcome.is_answerable()).map(names_one))
}

/// In the order that the styles first occur. Cases without one are left out.
pub fn by_style(outcomes: &[CaseResult], k: usize) -> IndexMap<String, Style> {
    let mut styles = IndexMap::<_, Vec<_>>::new();
    for outcome in outcomes.iter().filter(|outcome| !outcome.case.style.is_empty()) {
        styles.entry(outcome.case.style.clone()).or_default().push(outcome);
    }
    let summary = |outcomes: Vec<&CaseResult>| {
        let answerable = || outcomes.iter().filter(|outcome| outcome.is_answerable());
        let hit = |k| mean(answerable().map(|outcome| Sample::new(outcome.case, &outcome.found).hit(k)));
        Style {
            cases: outcomes.len(),
            hits: [1, k].into_iter().map(|k| (format!("hit@{k}"), hit(k))).collect(),
            named_in_reply: named_in_reply(outcomes.iter().copied()),
            flagged: mean(outcomes.iter().map(|outcome| f64::from(!outcome.found.confident))),
        }
    };
    styles.into_iter().map(|(style, outcomes)| (style, summary(outcomes))).collect()
}

/// The heading and the rows of a table, unless there are no styles.
pub fn table(styles: &IndexMap<String, Style>) -> Option<(Vec<String>, Vec<Vec<String>>)> {
    let hits = styles.first()?.1.hits.keys().map(String::as_str);
    let heading = ["style", "cases"].into_iter().chain(hits).chain(["named in reply", "nothing fits"]);
    let row = |(name, style): (&String, &Style)| {
        let shares = style.hits.values().chain([&style.named_in_reply, &style.flagged]);
        let shares = shares.map(|share| share.map_or(String::new(), |share| format!("{share:.3}")));
        [name.clone(), style.cases.to_string()].into_iter().chain(shares).collect()
    };
    Some((heading.map(str::to_owned).collect(), styles.iter().map(row).collect()))
}
