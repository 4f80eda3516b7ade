//! Expands abbreviations such as "k8s", and labels identifiers whose shape implies a kind of thing, such as
//! the issue key "PAY-7".

use std::{collections::HashMap, sync::LazyLock};

use regex::{Captures, Regex};

use crate::query::pattern;

static SHORT_FORMS: LazyLock<HashMap<&str, &str>> = LazyLock::new(|| {
    include_str!("../data/short-forms.tsv").lines().filter_map(|row| row.split_once('\t')).collect()
});

/// Words that look like the plural of an abbreviation but are not.
const NOT_PLURALS: [&str; 1] = ["lbs"];
/// Nouns that are often followed by a number or code. An identifier after such a noun needs no label, since
/// the noun already gives its kind.
const NUMBERED_NOUNS: [&str; 13] = [
    "build", "flight", "invoice", "job", "model", "mr", "order", "pipeline", "pr", "request", "row", "run",
    "sku",
];

/// Patterns for identifiers, each with the kind of thing that such an identifier refers to.
static ID_SHAPES: LazyLock<Vec<(Regex, &str)>> = LazyLock::new(|| {
    let shapes = [
        (r"[A-Z][A-Z0-9]{1,9}-[0-9]{1,6}", "issue"),
        (r"#[0-9]{1,6}", "issue"),
        (r"![0-9]{1,6}", "merge request"),
        (r"#[a-z][a-z0-9_-]*[g-z][a-z0-9_-]*", "channel"),
        (r"[A-Z]{1,2}[0-9]{1,6}:[A-Z]{1,2}[0-9]{1,6}", "cell range"),
        (r"[0-9a-f]{7,12}|[0-9a-f]{40}", "commit"),
    ];
    shapes.into_iter().map(|(shape, kind)| (pattern(&format!("^(?:{shape})$")), kind)).collect()
});

/// Matches tokens that only look like identifiers: names of standards (UTF-8) resemble issue keys, and plain
/// numbers and words ("defaced") resemble commit hashes.
static NOT_IDS: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"^(?:(?:AES|COVID|CVE|GPT|ICD|IEEE|ISO|PEP|RFC|RSA|SHA|UTC|UTF|GMT)-|[0-9]+$|[a-f]+$)")
});

static TOKEN: LazyLock<Regex> = LazyLock::new(|| pattern(r"[#!]?[0-9A-Za-z_]+(?:[-:./@][0-9A-Za-z_]+)*"));

/// Returns the expansion of a lower-case `word` that is an abbreviation, or the plural of an abbreviation.
pub(crate) fn long_form(word: &str) -> Option<&'static str> {
    let singular = || SHORT_FORMS.get(word.strip_suffix('s').filter(|_| !NOT_PLURALS.contains(&word))?);
    SHORT_FORMS.get(word).or_else(singular).copied()
}

/// Returns `text` with each abbreviation's expansion, and each identifier's kind, inserted before it. Words
/// that the text already contains are not inserted again.
pub(crate) fn expand(text: &str) -> String {
    let mut seen = text.to_lowercase();
    let mut after_noun = false;
    let explain = |found: &Captures| {
        let token = &found[0];
        let is_id = |shape: &Regex| shape.is_match(token) && !NOT_IDS.is_match(token);
        let kind = || ID_SHAPES.iter().find(|(shape, _)| !after_noun && is_id(shape)).map(|(_, kind)| *kind);
        let lower = token.to_lowercase();
        // "MR" means a merge request, but "Mr" is a person's title.
        let is_title = ["Mr", "Mrs"].contains(&token);
        let meaning =
            long_form(&lower).filter(|_| !is_title).or_else(kind).filter(|meaning| !seen.contains(meaning));
        after_noun = NUMBERED_NOUNS.contains(&lower.as_str());
        seen.extend(meaning);
        meaning.map_or_else(|| token.to_owned(), |meaning| format!("{meaning} {token}"))
    };
    TOKEN.replace_all(text, explain).into_owned()
}

#[cfg(test)]
mod tests {
    #[test]
    fn short_forms_and_ids_are_explained_once() {
        for (text, expected) in [
            ("restart k8s", "restart kubernetes k8s"),
            ("my repos", "my repository repos"),
            ("close PAY-2231 and PAY-7", "close issue PAY-2231 and PAY-7"),
            ("tell #incidents", "tell channel #incidents"),
            ("合并!42", "合并merge request !42"),
            ("Mr Li has 5 lbs on flight UA-123", "Mr Li has 5 lbs on flight UA-123"),
            ("revert 3f9a2c1", "revert commit 3f9a2c1"),
            ("8ae9305", "commit 8ae9305"),
            ("defaced 12345678", "defaced 12345678"),
            ("refund order #12 in UTF-8, colour #ff00aa", "refund order #12 in UTF-8, colour #ff00aa"),
        ] {
            assert_eq!(super::expand(text), expected);
        }
    }
}
