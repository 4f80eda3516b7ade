//! Spelling out what people abbreviate: short forms, and ids that imply a kind of thing.

use std::{collections::HashMap, sync::LazyLock};

use regex::{Captures, Regex};

use crate::query::pattern;

static SHORT_FORMS: LazyLock<HashMap<&str, &str>> = LazyLock::new(|| {
    include_str!("../data/short-forms.tsv").lines().filter_map(|row| row.split_once('\t')).collect()
});

const NOT_PLURALS: [&str; 1] = ["lbs"];
/// What people number. After one of these, an id's kind is given already.
const NUMBERED: [&str; 13] = [
    "build", "flight", "invoice", "job", "model", "mr", "order", "pipeline", "pr", "request", "row", "run",
    "sku",
];

/// Each shape, and the kind of thing that has it.
static IDS: LazyLock<Vec<(Regex, &str)>> = LazyLock::new(|| {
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

/// Standards, which look like the key of an issue, and plain numbers and words, which look like a commit.
static NOT_IDS: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"^(?:(?:AES|COVID|CVE|GPT|ICD|IEEE|ISO|PEP|RFC|RSA|SHA|UTC|UTF|GMT)-|[0-9]+$|[a-f]+$)")
});

static TOKEN: LazyLock<Regex> = LazyLock::new(|| pattern(r"[#!]?[0-9A-Za-z_]+(?:[-:./@][0-9A-Za-z_]+)*"));

/// What a lower-case `word`, or its singular, is short for.
pub(crate) fn long_form(word: &str) -> Option<&'static str> {
    let singular = || SHORT_FORMS.get(word.strip_suffix('s').filter(|_| !NOT_PLURALS.contains(&word))?);
    SHORT_FORMS.get(word).or_else(singular).copied()
}

/// `text`, with what each short form and id stands for put before it.
pub(crate) fn spell_out(text: &str) -> String {
    let mut said = text.to_lowercase();
    let mut after_noun = false;
    let explain = |found: &Captures| {
        let token = &found[0];
        let is_id = |shape: &Regex| shape.is_match(token) && !NOT_IDS.is_match(token);
        let kind = || IDS.iter().find(|(shape, _)| !after_noun && is_id(shape)).map(|(_, kind)| *kind);
        let lower = token.to_lowercase();
        // "MR" is a merge request, and "Mr" is a man.
        let is_title = ["Mr", "Mrs"].contains(&token);
        let meaning =
            long_form(&lower).filter(|_| !is_title).or_else(kind).filter(|meaning| !said.contains(meaning));
        after_noun = NUMBERED.contains(&lower.as_str());
        said.extend(meaning);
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
            assert_eq!(super::spell_out(text), expected);
        }
    }
}
