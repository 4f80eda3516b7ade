//! Splits a user's request into the steps that the request may consist of.
//!
//! The search index splits a query only where a new request certainly starts. A tool selection has spare
//! slots and can afford wrong guesses, so this module also splits at every comma and every "and".

use std::sync::LazyLock;

use regex::Regex;
use toolsift_util::text;

const MAX_STEPS: usize = 6;

/// The punctuation and the English and Chinese conjunctions that can separate two steps of a request.
static SEPARATOR: LazyLock<Regex> =
    LazyLock::new(|| text::regex(r"[.!?;,]\s+|[。！？；，\n]| (?:and then|and|then) |然后|并且"));

/// Returns the steps of `request`, or nothing if the request has only one step. Fragments of a word or two
/// are not steps.
pub fn steps(request: &str) -> Vec<&str> {
    let is_long_enough = |part: &&str| {
        part.split_whitespace().count() >= 3 || part.chars().filter(|c| !c.is_ascii()).count() >= 4
    };
    let parts = SEPARATOR.split(request).map(str::trim);
    let steps: Vec<_> = parts.filter(is_long_enough).take(MAX_STEPS).collect();
    if steps.len() > 1 { steps } else { Vec::new() }
}

#[cfg(test)]
mod tests {
    use super::steps;

    #[test]
    fn a_request_is_split_at_commas_and_conjunctions() {
        let request = "Read the file a.md and mail it to Wei, please";
        assert_eq!(steps(request), ["Read the file a.md", "mail it to Wei"]);
        assert_eq!(steps("查一下天气，然后发邮件给我"), ["查一下天气", "发邮件给我"]);
    }

    #[test]
    fn a_list_of_nouns_is_not_split_into_steps() {
        assert!(steps("Compare the prices of tea, rice and salt").is_empty());
    }
}
