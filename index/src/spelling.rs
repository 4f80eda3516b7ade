//! Mending typos, toward the words that the catalog uses.

use std::sync::LazyLock;

use crate::{
    bm25::Bm25,
    products::mentions,
    terms::{is_stop_word, stem},
};

/// Shorter words are too near each other, and longer ones are not typed by hand.
const LENGTHS: std::ops::RangeInclusive<usize> = 4..=20;
/// A shorter word with one letter changed is usually another real word.
const SHORTEST_WITH_WRONG_LETTER: usize = 7;
const MOST_TRIED: usize = 16;

/// Real words, in order, which are never taken for typos.
static LEXICON: LazyLock<Vec<&str>> =
    LazyLock::new(|| include_str!(concat!(env!("OUT_DIR"), "/lexicon.txt")).lines().collect());

/// `text` with its typos mended, if it has any.
pub(crate) fn mend(text: &str, catalog: &Bm25) -> Option<String> {
    let (mut mended, mut tried) = (String::new(), 0);
    for (position, piece) in text.split_inclusive(char::is_whitespace).enumerate() {
        let written = piece.trim_end_matches(|c: char| c.is_whitespace() || ",.?!".contains(c));
        // Names and identifiers are left as they are.
        let is_plain = LENGTHS.contains(&written.len())
            && written.bytes().enumerate().all(|(at, byte)| {
                byte.is_ascii_lowercase() || (position + at == 0 && byte.is_ascii_uppercase())
            });
        let word = written.to_ascii_lowercase();
        let is_suspect = is_plain && tried < MOST_TRIED && !is_known(&word, catalog);
        tried += usize::from(is_suspect);
        let meant = is_suspect.then(|| likeliest(&word, catalog)).flatten();
        match meant {
            Some(meant) if is_sure(&word, &meant) => mended.extend([&meant, &piece[written.len()..]]),
            Some(meant) => mended.extend([&meant, " ", piece]),
            None => mended.push_str(piece),
        }
    }
    (mended != text).then_some(mended)
}

/// A short word that lacks a letter may be a rare word or a name, as "sable" is, and so it is kept too.
fn is_sure(word: &str, meant: &str) -> bool {
    word.len() > 5 || meant.chars().all(|letter| word.contains(letter))
}

pub(crate) fn is_known(word: &str, catalog: &Bm25) -> bool {
    catalog.uses_of(word) > 0
        || is_stop_word(word)
        || catalog.knows(&stem(word))
        || LEXICON.binary_search(&word).is_ok()
        || !mentions(word).is_empty()
}

/// The catalog's commonest word that is one slip from `word`.
fn likeliest(word: &str, catalog: &Bm25) -> Option<String> {
    let mut slips = Vec::new();
    // People rarely get the first letter wrong.
    for (head, tail) in (1..=word.len()).map(|at| word.split_at(at)) {
        slips.extend(('a'..='z').map(|left_out| format!("{head}{left_out}{tail}")));
        let Some((letter, rest)) = tail.split_at_checked(1) else { continue };
        slips.extend(rest.split_at_checked(1).map(|(next, rest)| format!("{head}{next}{letter}{rest}")));
        if word.len() >= SHORTEST_WITH_WRONG_LETTER {
            slips.extend(('a'..='z').map(|right| format!("{head}{right}{rest}")));
        }
        if word.len() >= SHORTEST_WITH_WRONG_LETTER || head.ends_with(letter) {
            slips.push(format!("{head}{rest}"));
        }
    }
    slips
        .into_iter()
        .map(|slip| (catalog.uses_of(&slip), slip))
        .filter(|(uses, _)| *uses > 0)
        .max()
        .map(|(_, word)| word)
}

#[cfg(test)]
mod tests {
    use crate::{Document, Index, Query};

    #[test]
    fn typos_are_mended_and_real_words_are_not() {
        let description = "Create an issue, list commits, or make a calendar branch".into();
        let index = Index::new(vec![Document { description, ..Document::default() }]);
        for (typed, meant) in [
            ("Craete isue", "create issue"),
            ("lsit the committs, on my calender?", "list the commits, on my calendar?"),
            ("a brach", "a branch brach"),
            ("bake brunch for Isue in isue_7", "bake brunch for Isue in isue_7"),
        ] {
            assert_eq!(index.mend(Query::new(typed)).text(), meant);
        }
    }
}
