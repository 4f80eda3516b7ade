//! Removes the secrets from a text before it is stored, in a way that can be undone.
//!
//! Each secret is replaced with a *seal*: a placeholder that contains a hash of the secret. A process whose
//! config has the same secret restores the original text. Any other process shows the placeholder, which
//! tells the reader that a secret is missing.

use std::{borrow::Cow, collections::HashMap};

use toolsift_util::sha256_hex;

use super::{Secrets, is_distinctive, occurrences, replace, without_overlaps};

const OPENING: &str = "[a secret of toolsift's config, ";
const HASH_CHARS: usize = 16;
const SEAL_BYTES: usize = OPENING.len() + HASH_CHARS + "]".len();

fn seal_of(secret: &str) -> String {
    format!("{OPENING}{}]", &sha256_hex(format!("{OPENING}{secret}"))[..HASH_CHARS])
}

/// Returns true if `text` contains a seal, the placeholder for a secret. After `unseal`, a remaining seal
/// means that this process does not know the secret.
pub fn has_seal(text: &str) -> bool {
    occurrences(text, OPENING).any(|opening| {
        let hash = text.get(opening.end..opening.start + SEAL_BYTES).and_then(|rest| rest.strip_suffix(']'));
        hash.is_some_and(|hash| hash.chars().all(|c| c.is_ascii_hexdigit()))
    })
}

impl Secrets {
    /// Replaces each secret in `text` with a placeholder that contains the secret's hash. A secret that
    /// could be an ordinary word is left in place, since its hash could be reversed by guessing.
    pub fn seal<'a>(&self, text: &'a str) -> Cow<'a, str> {
        let mut spans = self.distinctive_spans(text);
        // Text that looks like a seal is sealed too. Otherwise an outsider could write a seal, and
        // unsealing would replace it with the real secret.
        spans.extend(occurrences(text, OPENING));
        let spans = without_overlaps(spans);
        if spans.is_empty() { text.into() } else { replace(text, &spans, seal_of).into() }
    }

    /// Reverses [`Self::seal`] for the secrets in this set. The seals of other secrets stay in the text.
    pub fn unseal(&self, text: String) -> String {
        if !has_seal(&text) {
            return text;
        }
        let known = self.values.iter().filter(|(secret, evidence)| is_distinctive(secret, **evidence));
        let known = known.map(|(secret, _)| secret.as_str()).chain([OPENING]);
        let by_seal: HashMap<_, _> = known.map(|secret| (seal_of(secret), secret)).collect();
        let mut spans: Vec<_> =
            occurrences(&text, OPENING).map(|opening| opening.start..opening.start + SEAL_BYTES).collect();
        spans.retain(|span| text.get(span.clone()).is_some_and(|seal| by_seal.contains_key(seal)));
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
