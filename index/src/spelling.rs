//! Corrects typos in a query to words that occur in the catalog.

use std::sync::LazyLock;

use crate::{
    bm25::Bm25,
    products::mentions,
    terms::{is_stop_word, stem},
};

/// The lengths of the words that may be corrected. Shorter words are too similar to each other, and longer
/// words are rarely typed by hand.
const LENGTHS: std::ops::RangeInclusive<usize> = 4..=20;
/// The shortest word in which a wrong or extra letter is corrected. Changing one letter of a shorter word
/// usually makes another real word.
const MIN_LENGTH_FOR_WRONG_LETTER: usize = 7;
/// The most unknown words in one query for which a correction is searched.
const MAX_TRIED_WORDS: usize = 16;

/// A sorted list of real English words, which are never treated as typos.
static LEXICON: LazyLock<Vec<&str>> =
    LazyLock::new(|| include_str!(concat!(env!("OUT_DIR"), "/lexicon.txt")).lines().collect());

/// Returns `text` with its typos corrected, or `None` if nothing was corrected.
pub(crate) fn correct(text: &str, catalog: &Bm25) -> Option<String> {
    let mut corrected = String::new();
    let mut tried = 0;
    for (position, piece) in text.split_inclusive(char::is_whitespace).enumerate() {
        let written = piece.trim_end_matches(|c: char| c.is_whitespace() || ",.?!".contains(c));
        // Only plain lower-case words are corrected, so that names and identifiers stay. The first word may
        // be capitalised.
        let rest = written.strip_prefix(|c: char| position == 0 && c.is_ascii_uppercase()).unwrap_or(written);
        let is_plain = LENGTHS.contains(&written.len()) && rest.bytes().all(|byte| byte.is_ascii_lowercase());
        let word = written.to_ascii_lowercase();
        let is_suspect = is_plain && tried < MAX_TRIED_WORDS && !is_known(&word, catalog);
        tried += usize::from(is_suspect);
        let meant = if is_suspect { likeliest(&word, catalog) } else { None };
        match meant {
            Some(meant) if is_sure(&word, &meant) => corrected.extend([&meant, &piece[written.len()..]]),
            Some(meant) => corrected.extend([&meant, " ", piece]),
            None => corrected.push_str(piece),
        }
    }
    (corrected != text).then_some(corrected)
}

/// Returns true if the correction `meant` can replace `word`. A short word that lacks a letter may be a rare
/// word or a name ("sable" for "stable"), so the query then keeps both spellings.
fn is_sure(word: &str, meant: &str) -> bool {
    word.len() > 5 || meant.chars().all(|letter| word.contains(letter))
}

/// Returns true if `word` is a word of the catalog, a real English word or a product's name.
pub(crate) fn is_known(word: &str, catalog: &Bm25) -> bool {
    catalog.word_count(word) > 0
        || is_stop_word(word)
        || catalog.has_term(&stem(word))
        || LEXICON.binary_search(&word).is_ok()
        || !mentions(word).is_empty()
}

/// Returns the catalog's most frequent word that is one edit away from `word`.
fn likeliest(word: &str, catalog: &Bm25) -> Option<String> {
    let mut edits = Vec::new();
    // The first letter is never edited, because people rarely mistype it.
    for (head, tail) in (1..=word.len()).map(|offset| word.split_at(offset)) {
        edits.extend(('a'..='z').map(|left_out| format!("{head}{left_out}{tail}")));
        let Some((letter, rest)) = tail.split_at_checked(1) else { continue };
        edits.extend(rest.split_at_checked(1).map(|(next, rest)| format!("{head}{next}{letter}{rest}")));
        if word.len() >= MIN_LENGTH_FOR_WRONG_LETTER {
            edits.extend(('a'..='z').map(|right| format!("{head}{right}{rest}")));
        }
        if word.len() >= MIN_LENGTH_FOR_WRONG_LETTER || head.ends_with(letter) {
            edits.push(format!("{head}{rest}"));
        }
    }
    let counted = edits.into_iter().map(|edit| (catalog.word_count(&edit), edit));
    counted.filter(|(count, _)| *count > 0).max().map(|(_, word)| word)
}

#[cfg(test)]
mod tests {
    use crate::{Document, Index, Query};

    #[test]
    fn typos_are_corrected_and_real_words_are_not() {
        let description = "Create an issue, list commits, or make a calendar branch";
        let index = Index::new(vec![Document::example("", description)]);
        for (typed, meant) in [
            ("Craete isue", "create issue"),
            ("lsit the committs, on my calender?", "list the commits, on my calendar?"),
            ("a brach", "a branch brach"),
            ("bake brunch for Isue in isue_7", "bake brunch for Isue in isue_7"),
        ] {
            assert_eq!(index.correct_typos(Query::new(typed)).text(), meant);
        }
    }
}
