//! Finds the tools that a query asks for by name.

use std::sync::Arc;

use crate::catalog::{Catalog, Tool};

/// Returns the tools whose names occur in `query`, in the query's order. An ordinary word such as "search"
/// counts as a tool name only if the query is nothing but a list of tool names.
pub fn named_tools<'a>(catalog: &'a Catalog, query: &str) -> Vec<&'a Arc<Tool>> {
    const MAX_NAMES: usize = 64;
    let words = query.split(|c: char| c.is_whitespace() || ",;，、`\"'()[]".contains(c));
    let words = words.map(|word| word.trim_end_matches(['.', '?', '!', ':']));
    let words: Vec<_> = words.filter(|word| !word.is_empty()).collect();
    let is_camel_case = |pair: &[u8]| pair[0].is_ascii_lowercase() && pair[1].is_ascii_uppercase();
    let is_identifier =
        |word: &str| word.contains(['_', '-']) || word.as_bytes().windows(2).any(is_camel_case);
    let only_names = words.len() <= MAX_NAMES && words.iter().all(|word| !catalog.matching(word).is_empty());
    // "search memory" is a request, even if both words are tool names. So two or three plain words count as a
    // list of names only if they are separated by commas.
    let looks_like_list = words.len() == 1 || words.len() > 3 || query.contains(',');
    let is_list = only_names && (looks_like_list || words.iter().any(|word| is_identifier(word)));
    let names = words.iter().filter(|word| is_list || is_identifier(word)).take(MAX_NAMES);
    let mut named: Vec<&Arc<Tool>> = Vec::new();
    for tool in names.flat_map(|name| catalog.matching(name)) {
        if named.len() < MAX_NAMES && !named.iter().any(|known| Arc::ptr_eq(known, tool)) {
            named.push(tool);
        }
    }
    named
}
