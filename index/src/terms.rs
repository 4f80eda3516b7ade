//! Turns text into the terms that keyword search matches: stemmed words, and character pairs for scripts
//! without spaces.

use rust_stemmers::{Algorithm, Stemmer};
pub use toolsift_words::{is_unspaced, words};
use unicode_script::{Script, UnicodeScript};

use crate::glossary;

/// The words that keyword search ignores: grammar and polite filler, sorted for binary search. Words such as
/// "not", "all" and "up" are left out of this list, because they tell tools apart.
#[rustfmt::skip]
const STOP_WORDS: &[&str] = &[
    "a", "about", "also", "am", "an", "and", "any", "are", "as", "at", "be", "been", "being", "but", "by", "can",
    "could", "d", "did", "do", "does", "for", "from", "had", "has", "have", "he", "her", "him", "his", "how", "i",
    "if", "in", "into", "is", "it", "its", "just", "like", "ll", "m", "me", "might", "must", "my", "need", "of",
    "on", "or", "our", "please", "re", "s", "shall", "she", "should", "so", "some", "such", "t", "than", "that",
    "the", "their", "them", "then", "there", "these", "they", "this", "those", "to", "us", "ve", "want", "was",
    "we", "were", "what", "when", "where", "which", "while", "who", "whom", "why", "will", "with", "would", "you",
    "your",
];

pub(crate) fn is_stop_word(word: &str) -> bool {
    STOP_WORDS.binary_search(&word).is_ok()
}

/// A keyword of a query or of a document's name, with its stem.
#[derive(Debug, Clone)]
pub(crate) struct Keyword {
    pub word: String,
    pub stem: String,
}

/// Returns the words of `text` that consist of ASCII letters and are not stop words, in order. Identifiers
/// are split into their words.
pub fn keywords(text: &str) -> Vec<String> {
    let mut words = words(text);
    words.retain(|word| word.bytes().all(|byte| byte.is_ascii_alphabetic()) && !is_stop_word(word));
    words
}

pub(crate) fn stem(word: &str) -> String {
    let language = match word.chars().next() {
        Some(c) if c.is_ascii_alphabetic() => Algorithm::English,
        Some(c) if c.script() == Script::Cyrillic => Algorithm::Russian,
        _ => return word.to_owned(),
    };
    Stemmer::create(language).stem(word).into_owned()
}

/// Whether a text is being indexed or searched for.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Side {
    /// A document's text. In scripts without spaces, single characters become terms too, so that a
    /// one-character query can match.
    Document,
    Query,
}

/// Returns the terms of one word. An ordinary word yields its stem. A run of a script without spaces yields
/// its overlapping character pairs, and for Chinese also the terms of its English translation.
pub(crate) fn terms_of_word(word: &str, side: Side) -> Vec<String> {
    if !word.starts_with(is_unspaced) {
        return if is_stop_word(word) { Vec::new() } else { vec![stem(word)] };
    }
    let chars: Vec<char> = word.chars().map(glossary::simplified).collect();
    let singles = chars.chunks(1).filter(|_| side == Side::Document || chars.len() == 1);
    let english = if word.contains(glossary::is_han) { glossary::english(word) } else { Vec::new() };
    let english = english.into_iter().flat_map(|english| terms(english, side));
    chars.windows(2).chain(singles).map(String::from_iter).chain(english).collect()
}

pub(crate) fn terms(text: &str, side: Side) -> Vec<String> {
    words(text).iter().flat_map(|word| terms_of_word(word, side)).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn cuts_text_into_terms() {
        assert!(STOP_WORDS.is_sorted());
        for (text, expected) in [
            ("addPerson get_HTTPServer-logs", "add person get http server log"),
            ("Please list the URLs", "list url"),
            ("刪除天气ＡＰＩ，猫", "删除 除天 天气 delet remov weather api 猫 cat"),
            ("файлы", "файл"),
        ] {
            assert_eq!(terms(text, Side::Query).join(" "), expected);
        }
    }

    proptest! {
        #[test]
        fn any_stretch_of_chinese_matches_its_sentence(text in "[一-龥]{1,12}", start in 0..12usize, len in 1..4usize) {
            let part: String = text.chars().skip(start).take(len).collect();
            let indexed = terms(&text, Side::Document);
            prop_assert!(terms(&part, Side::Query).iter().all(|term| term.is_ascii() || indexed.contains(term)));
        }

        #[test]
        fn no_term_is_empty_or_spaced(text in "\\PC{0,40}") {
            prop_assert!(terms(&text, Side::Document).iter().all(|term| !term.is_empty() && !term.contains(' ')));
        }
    }
}
