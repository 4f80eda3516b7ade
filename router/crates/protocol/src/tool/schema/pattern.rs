//! Decides whether every model vendor's API can compile a regular expression from a tool's schema.
//!
//! Servers write patterns in JavaScript's dialect or in their own language's. OpenAI compiles a pattern
//! with Python's `re` and also refuses lookaround, and Vertex has a third dialect. So a pattern is sent to
//! a vendor only if it uses the syntax that all these dialects share.

use std::sync::LazyLock;

use regex::{Regex, RegexBuilder};
use toolsift_util::text;

const MAX_PATTERN_BYTES: usize = 2_000;
/// The largest product of nested repetition counts that the RE2 engine accepts. `(a{10}){20}` has a product
/// of 200.
const MAX_REPEATS: usize = 1_000;

/// Matches a regular expression that uses only the syntax which all model vendors support.
static SHARED_SYNTAX: LazyLock<Option<Regex>> = LazyLock::new(|| {
    let escape = r"\\[dDsSwWfnrtv[:punct:]]|\\x[[:xdigit:]]{2}";
    let class = format!(r"\[(?:-?(?:{escape}|[^\\\[\]-]))+-?\]");
    let literal = r"[^\\\[(){|*+?^$]";
    let count = "(?:[0-9]{1,3}|1000)";
    let quantifier = format!(r"(?:[*+?]|\{{{count}(?:,{count}?)?\}})\??");
    let repeatable = format!(r"(?:{escape}|{class}|{literal}|\))(?:{quantifier})?");
    Regex::new(&format!(r"^(?:{repeatable}|\((?:\?:)?|[|^$]|\\[bB])*$")).ok()
});

/// Returns true if every model vendor's API can compile the regular expression `pattern`.
pub fn is_portable(pattern: &str) -> bool {
    pattern.len() <= MAX_PATTERN_BYTES
        && SHARED_SYNTAX.as_ref().is_some_and(|syntax| syntax.is_match(pattern))
        && is_well_formed(pattern)
        && repeats(pattern) <= MAX_REPEATS
}

/// Returns the largest product of nested repetition counts in `pattern`, such as 200 for `(a{10}){20}`. The
/// pattern must be well formed, and use only the syntax that all vendors share.
fn repeats(pattern: &str) -> usize {
    static TOKEN: LazyLock<Regex> =
        LazyLock::new(|| text::regex(r"(?s)\\.|\[(?:\\.|[^\]])*\]|\{[0-9,]+\}|."));
    // `last` is the product of repetition counts for the latest item, `largest` is the maximum within the
    // open group, and `outer` saves that maximum for each enclosing group.
    let mut last = 1_usize;
    let mut largest = 1;
    let mut outer = Vec::new();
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

/// Returns true if `pattern` parses as a regular expression, so that its groups are closed and its ranges
/// are in order. A size limit of zero skips the costly compilation after parsing.
fn is_well_formed(pattern: &str) -> bool {
    !matches!(RegexBuilder::new(pattern).size_limit(0).build(), Err(regex::Error::Syntax(_)))
}
