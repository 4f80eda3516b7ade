//! Which regular expressions every vendor can compile.
//!
//! Servers write JavaScript's dialect or their own language's. OpenAI compiles a pattern with Python's `re`
//! and also refuses lookaround, and Vertex has a third dialect. So only the syntax that they share is sent.

use std::sync::LazyLock;

use regex::{Regex, RegexBuilder};

const MOST_BYTES: usize = 2_000;
/// RE2 multiplies the counts of nested repeats, and refuses a product above this.
const MOST_REPEATS: usize = 1_000;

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
        && repeats(pattern) <= MOST_REPEATS
}

/// The largest product of nested counts in a well-formed `pattern` of the shared syntax.
fn repeats(pattern: &str) -> usize {
    static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?s)\\.|\[(?:\\.|[^\]])*\]|\{[0-9,]+\}|.").expect("this pattern is valid")
    });
    // These are the products of the last item, of the group that is open, and of the groups around that.
    let (mut last, mut largest, mut outer) = (1_usize, 1, Vec::new());
    for token in TOKEN.find_iter(pattern).map(|token| token.as_str()) {
        match token {
            "(" => outer.push(std::mem::replace(&mut largest, 1)),
            ")" => last = std::mem::replace(&mut largest, outer.pop().unwrap_or(1)),
            counts if counts.starts_with('{') => {
                let count = counts.split(['{', ',', '}']).filter_map(|count| count.parse().ok()).max();
                last = last.saturating_mul(count.unwrap_or(1));
            }
            _ => last = 1,
        }
        if token != "(" {
            largest = largest.max(last);
        }
    }
    largest
}

/// Whether the groups are closed and the ranges are in order. The size limit stops the build after parsing.
fn is_well_formed(pattern: &str) -> bool {
    !matches!(RegexBuilder::new(pattern).size_limit(0).build(), Err(regex::Error::Syntax(_)))
}
