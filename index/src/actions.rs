//! Recognises the operation that a query asks for, such as deleting or creating.
//!
//! An embedding model puts "delete a message" near "post a message", so only the verb can show that a server
//! has no tool for the operation.

use std::{collections::HashMap, sync::LazyLock};

use crate::terms::stem;

/// The table of operations. Each line has the verbs that ask for an operation, a tab, and other words that a
/// tool for the operation may use.
const ACTIONS: &str = include_str!("../data/actions.tsv");
/// Words that mark a general-purpose tool, which may be able to do any operation.
const GENERAL_WORDS: &str = "command execute manage script sql";
/// How many of a query's first keywords are searched for a verb. A request usually starts with its verb.
const LEADING_WORDS: usize = 4;

static TERMS_BY_VERB: LazyLock<HashMap<&str, Vec<String>>> = LazyLock::new(|| {
    let parse_row = |row: &'static str| {
        let terms: Vec<_> = row.split_whitespace().chain(GENERAL_WORDS.split(' ')).map(stem).collect();
        let verbs = row.split_once('\t').map_or(row, |(verbs, _)| verbs);
        verbs.split(' ').map(move |verb| (verb, terms.clone()))
    };
    ACTIONS.lines().flat_map(parse_row).collect()
});

/// Returns the stemmed terms of the operation that a query's `keywords` ask for, or `None` if the operation
/// is unknown. A tool for the operation should contain at least one of the terms.
pub(crate) fn required_terms<'a>(keywords: impl Iterator<Item = &'a str>) -> Option<&'static [String]> {
    keywords.take(LEADING_WORDS).find_map(|word| TERMS_BY_VERB.get(word)).map(Vec::as_slice)
}
