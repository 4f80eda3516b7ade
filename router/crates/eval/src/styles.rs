//! Breaks a set's results down by style, which is the user's name for a kind of query.

use indexmap::IndexMap;
use serde::Serialize;

use super::{evaluation::CaseResult, metrics::mean, table::Table};

/// The results of the cases that have one style.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Style {
    pub cases: usize,
    /// The metrics hit@1 and hit@k by name. Each is `None` if no case of this style is answerable.
    #[serde(flatten)]
    pub hits: IndexMap<String, Option<f64>>,
    /// The share of the answerable cases whose search reply names a relevant tool.
    pub named_in_reply: Option<f64>,
    /// The share of all cases of this style for which toolsift says that nothing fits.
    pub flagged: Option<f64>,
}

/// Returns the share of the `answerable` cases whose search reply names a relevant tool.
pub(crate) fn named_in_reply(answerable: &[&CaseResult]) -> Option<f64> {
    mean(answerable.iter().map(|result| {
        let mut words = result.reply.split([' ', '\n', '(', ',']);
        f64::from(words.any(|word| result.case.relevant.iter().any(|name| name == word)))
    }))
}

/// Returns the share of `results` for which toolsift says that nothing fits.
pub(crate) fn flagged(results: &[&CaseResult]) -> Option<f64> {
    mean(results.iter().map(|result| f64::from(!result.found.confident)))
}

/// Summarises the results of each style, in the order in which the styles first occur. Cases without a style
/// are left out.
pub(crate) fn by_style(results: &[CaseResult], k: usize) -> IndexMap<String, Style> {
    let mut styles = IndexMap::<_, Vec<_>>::new();
    for result in results.iter().filter(|result| !result.case.style.is_empty()) {
        styles.entry(result.case.style.clone()).or_default().push(result);
    }
    let summary = |results: Vec<&CaseResult>| {
        let answerable: Vec<_> = results.iter().copied().filter(|result| result.is_answerable()).collect();
        let hit = |k| mean(answerable.iter().map(|result| result.ranks().hit(k)));
        let hits = [1, k].into_iter().map(|k| (format!("hit@{k}"), hit(k))).collect();
        let named_in_reply = named_in_reply(&answerable);
        Style { cases: results.len(), hits, named_in_reply, flagged: flagged(&results) }
    };
    styles.into_iter().map(|(style, results)| (style, summary(results))).collect()
}

/// Returns the table of styles, or `None` if no case has a style.
pub fn table(styles: &IndexMap<String, Style>) -> Option<Table> {
    let hits = styles.first()?.1.hits.keys().map(String::as_str);
    let heading = ["style", "cases"].into_iter().chain(hits).chain(["named in reply", "nothing fits"]);
    let row = |(name, style): (&String, &Style)| {
        let shares = style.hits.values().chain([&style.named_in_reply, &style.flagged]);
        let shares = shares.map(|share| share.map_or(String::new(), |share| format!("{share:.3}")));
        [name.clone(), style.cases.to_string()].into_iter().chain(shares).collect()
    };
    Some(Table::new(heading, styles.iter().map(row)))
}
