//! Storing a text without its secrets, so that it can still be read back whole.
//!
//! Each secret gives way to a seal, which names it by a hash. A process whose config has the
//! secret puts it back. Any other process shows the seal, which says what is missing.

use std::{borrow::Cow, collections::HashMap};

use toolsift_util::hash_of;

use super::{Secrets, is_distinctive, replace};

const OPENING: &str = "[a secret of toolsift's config, ";
const HASH_CHARS: usize = 16;
const SEAL_BYTES: usize = OPENING.len() + HASH_CHARS + "]".len();

fn seal_of(secret: &str) -> String {
    format!("{OPENING}{}]", &hash_of(format!("{OPENING}{secret}"))[..HASH_CHARS])
}

/// Whether a text that has been unsealed still lacks a secret.
pub fn has_seal(text: &str) -> bool {
    memchr::memmem::find_iter(text.as_bytes(), OPENING).any(|at| {
        let hash = text.get(at + OPENING.len()..at + SEAL_BYTES).and_then(|rest| rest.strip_suffix(']'));
        hash.is_some_and(|hash| hash.chars().all(|c| c.is_ascii_hexdigit()))
    })
}

impl Secrets {
    /// A secret that could be an ordinary word stays, since its hash would give it away as well.
    pub fn seal<'a>(&self, text: &'a str) -> Cow<'a, str> {
        let mut spans = self.distinctive_spans(text);
        // Text that looks like a seal is sealed too, so that nobody can have a secret put into it.
        spans.extend(memchr::memmem::find_iter(text.as_bytes(), OPENING).map(|at| at..at + OPENING.len()));
        spans.sort_by_key(|span| (span.start, std::cmp::Reverse(span.end)));
        spans.dedup_by(|later, earlier| later.start < earlier.end);
        if spans.is_empty() { text.into() } else { replace(text, &spans, seal_of).into() }
    }

    pub fn unseal(&self, text: String) -> String {
        if !has_seal(&text) {
            return text;
        }
        let known = self.values.iter().filter(|(secret, evidence)| is_distinctive(secret, **evidence));
        let known = known.map(|(secret, _)| secret.as_str()).chain([OPENING]);
        let by_seal: HashMap<_, _> = known.map(|secret| (seal_of(secret), secret)).collect();
        let seals = text.match_indices(OPENING).map(|(at, _)| at..at + SEAL_BYTES);
        let is_known = |span: &std::ops::Range<usize>| {
            text.get(span.clone()).is_some_and(|seal| by_seal.contains_key(seal))
        };
        let spans: Vec<_> = seals.filter(is_known).collect();
        replace(&text, &spans, |seal| by_seal[seal].to_owned())
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, sample::select};

    use super::*;

    const SECRET: &str = "Xk29!pQz";

    proptest! {
        #[test]
        fn a_sealed_text_holds_no_secret_and_comes_back_whole(
            parts in prop::collection::vec(
                select([SECRET, "Xk29", "Xk29!pQz-2", OPENING, &seal_of(SECRET), "]", "天"].map(str::to_owned).to_vec()),
                0..8,
            ),
        ) {
            let mut secrets = Secrets::default();
            secrets.add(SECRET);
            secrets.add("Xk29!pQz-2");
            let text = parts.concat();
            let sealed = secrets.seal(&text).into_owned();
            prop_assert!(!sealed.contains(SECRET));
            prop_assert_eq!(secrets.unseal(sealed), text);
        }
    }
}
