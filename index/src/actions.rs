//! The operation that a request asks for. A model finds "delete a message" near "post a message",
//! so only the verb can tell that a server lacks it.

use std::{collections::HashMap, sync::LazyLock};

use crate::terms::stem;

/// A line for each operation: the verbs that ask for it, then other words that a tool for it may use.
const ACTIONS: &str = include_str!("../data/actions.tsv");
/// A tool that says one of these may do anything.
const GENERAL: &str = "command execute manage script sql";
/// A request's verb comes early.
const LEADING_WORDS: usize = 4;

static TERMS: LazyLock<HashMap<&str, Vec<String>>> = LazyLock::new(|| {
    let of_row = |row: &'static str| {
        let terms: Vec<_> = row.split_whitespace().chain(GENERAL.split(' ')).map(stem).collect();
        let verbs = row.split_once('\t').map_or(row, |(verbs, _)| verbs);
        verbs.split(' ').map(move |verb| (verb, terms.clone()))
    };
    ACTIONS.lines().flat_map(of_row).collect()
});

/// If a request with these keywords asks for a known operation: terms of which a tool for it has one.
pub(crate) fn asked_for<'a>(keywords: impl Iterator<Item = &'a str>) -> Option<&'static [String]> {
    keywords.take(LEADING_WORDS).find_map(|word| TERMS.get(word)).map(Vec::as_slice)
}
