//! Removes text that nearly all of a server's tools share, because shared text cannot tell the tools apart.

use std::collections::{HashMap, HashSet};

use crate::Document;

/// The fewest tools that must share a sentence for it to be boilerplate. Fewer tools may share a sentence by
/// chance.
const MIN_TOOLS: usize = 3;
/// The fraction of a server's tools that must share a sentence for it to be boilerplate.
const MIN_SHARE: f32 = 0.8;

/// The sentences and labels that nearly all texts in a set share.
#[derive(Debug, Clone)]
pub struct Boilerplate(HashSet<String>);

impl Boilerplate {
    /// Finds the boilerplate in `texts`, such as the descriptions of one server's tools.
    pub fn find_in<'a>(mut texts: impl ExactSizeIterator<Item = &'a str>) -> Self {
        let min_count = MIN_TOOLS.max((MIN_SHARE * texts.len() as f32).ceil() as usize);
        let distinct = |text| HashSet::<_>::from_iter(pieces(text).map(trimmed).filter(|p| !p.is_empty()));
        // A piece that `min_count` texts share must occur in one of the first few texts, so only those texts
        // supply candidates. For most servers no candidate survives long, and the loop ends early.
        let first = (texts.len() + 1).saturating_sub(min_count);
        let mut counts = HashMap::<_, usize>::new();
        for piece in texts.by_ref().take(first).flat_map(distinct) {
            *counts.entry(piece).or_default() += 1;
        }
        let mut candidates = Vec::from_iter(counts);
        while !candidates.is_empty()
            && let Some(text) = texts.next()
        {
            let own = distinct(text);
            candidates.retain_mut(|(piece, count)| {
                *count += usize::from(own.contains(piece));
                *count + texts.len() >= min_count
            });
        }
        Self(candidates.into_iter().map(|(piece, _)| piece.to_owned()).collect())
    }

    /// Returns `description` without the boilerplate. A description that is entirely boilerplate is returned
    /// unchanged, since nothing else says what its tool does.
    pub fn strip(&self, description: &str) -> String {
        let own = self.remove_from(description);
        if trimmed(&own).is_empty() { description.to_owned() } else { own }
    }

    fn remove_from(&self, text: &str) -> String {
        pieces(text).filter(|piece| !self.0.contains(trimmed(piece))).collect()
    }
}

/// Removes boilerplate from the descriptions and parameters of one group's documents, whose positions are
/// `members`.
pub(crate) fn strip(documents: &mut [Document], members: &[usize]) {
    let in_descriptions = Boilerplate::find_in(members.iter().map(|&member| &*documents[member].description));
    let in_parameters = Boilerplate::find_in(members.iter().map(|&member| &*documents[member].parameters));
    for &member in members {
        let document = &mut documents[member];
        document.description = in_descriptions.strip(&document.description);
        document.parameters = in_parameters.remove_from(&document.parameters);
    }
}

/// Splits `text` into sentences, lines, parameters, and labels such as `[Acme]` or "Acme | ". The pieces
/// concatenate to exactly `text`.
fn pieces(text: &str) -> impl Iterator<Item = &str> {
    let mut previous = ' ';
    text.split_inclusive(move |c| {
        let after_stop = ".!?;|".contains(std::mem::replace(&mut previous, c));
        "\n]。；】".contains(c) || (c == ' ' && after_stop)
    })
}

/// Returns `piece` without the punctuation and whitespace around it.
fn trimmed(piece: &str) -> &str {
    piece.trim_matches(|c: char| !c.is_alphanumeric())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn stripped(descriptions: &[&str]) -> Vec<String> {
        let mut documents: Vec<_> = descriptions.iter().map(|text| Document::example("", text)).collect();
        strip(&mut documents, &Vec::from_iter(0..descriptions.len()));
        documents.into_iter().map(|document| document.description.trim().to_owned()).collect()
    }

    #[test]
    fn only_what_nearly_all_share_is_dropped() {
        let shared =
            ["[Acme] Reads. Needs a key.", "[Acme] Writes.\nNeeds a key", "[Acme] Needs a key. Reads."];
        assert_eq!(stripped(&shared), ["Reads.", "Writes.", "Reads."]);
        assert_eq!(stripped(&["Reads."; 3]), ["Reads."; 3]);
        assert_eq!(stripped(&shared[..2]), shared[..2]);
    }

    proptest! {
        #[test]
        fn ending_early_finds_what_counting_everything_does(texts in prop::collection::vec("([abc]\\. ){0,9}", 0..16)) {
            let is_shared = |piece: &&str| {
                let count = texts.iter().filter(|text| text.contains(piece)).count();
                count >= MIN_TOOLS && 5 * count >= 4 * texts.len()
            };
            let expected: HashSet<_> = ["a", "b", "c"].into_iter().filter(is_shared).map(str::to_owned).collect();
            prop_assert_eq!(Boilerplate::find_in(texts.iter().map(String::as_str)).0, expected);
        }
    }
}
