//! Which regular expressions every vendor can compile.
//!
//! Servers write JavaScript's dialect or their own language's. OpenAI compiles a pattern with Python's `re`
//! and also refuses lookaround, and Vertex has a third dialect. So only the syntax that they share is sent.

use std::sync::LazyLock;

use regex::{Regex, RegexBuilder};

const MOST_BYTES: usize = 2_000;

/// Matches a pattern that consists only of the shared syntax.
static SHARED_SYNTAX: LazyLock<Option<Regex>> = LazyLock::new(|| {
    let escape = r"\\[dDsSwWfnrtv[:punct:]]|\\x[[:xdigit:]]{2}";
    let class = format!(r"\[(?:-?(?:{escape}|[^\\\[\]-]))+-?\]");
    let literal = r"[^\\\[(){|*+?^$]";
    let count = "(?:[0-9]{1,3}|1000)";
    let quantifier = format!(r"(?:[*+?]|\{{{count}(?:,{count}?)?\}})\??");
    let repeatable = format!(r"(?:{escape}|{class}|{literal}|\))(?:{quantifier})?");
    Regex::new(&format!(r"^(?:{repeatable}|\((?:\?:)?|[|^$]|\\[bB])*$")).ok()
});

pub fn is_portable(pattern: &str) -> bool {
    pattern.len() <= MOST_BYTES
        && SHARED_SYNTAX.as_ref().is_some_and(|syntax| syntax.is_match(pattern))
        && is_well_formed(pattern)
}

/// Whether the groups are closed and the ranges are in order. The size limit stops the build after parsing.
fn is_well_formed(pattern: &str) -> bool {
    !matches!(RegexBuilder::new(pattern).size_limit(0).build(), Err(regex::Error::Syntax(_)))
}
