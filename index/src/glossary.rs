//! Translates Chinese into English term by term, so that keyword search can match the two languages.

use std::{borrow::Cow, collections::HashMap, sync::LazyLock};

use unicode_normalization::UnicodeNormalization;

/// The contents of the glossary files. Each row has a term in Simplified Chinese, a tab, and the term's
/// English.
const FILES: &[&str] = include!(concat!(env!("OUT_DIR"), "/glossary.rs"));
/// A whitespace-separated list of character pairs: a Traditional Chinese character, then its Simplified form.
const TRADITIONAL: &str = include_str!("../data/glossary/traditional.txt");
const MAX_TERM_CHARS: usize = 8;
/// The glossary's translation for polite and filler words. Such words are listed only so that their
/// characters are not misread as parts of other terms.
const NO_TRANSLATION: &str = "-";

static TERMS: LazyLock<HashMap<&str, &str>> = LazyLock::new(|| {
    FILES.iter().flat_map(|file| file.lines()).filter_map(|row| row.split_once('\t')).collect()
});

static SIMPLIFIED: LazyLock<HashMap<char, char>> = LazyLock::new(|| {
    let pair = |pair: &str| pair.chars().next().zip(pair.chars().nth(1));
    TRADITIONAL.split_whitespace().filter_map(pair).collect()
});

/// Returns true if `c` is a Chinese character.
pub(crate) fn is_han(c: char) -> bool {
    ('\u{3400}'..='\u{9fff}').contains(&c)
}

/// Returns the Simplified form of a Traditional Chinese character, and any other character unchanged.
pub(crate) fn simplified(c: char) -> char {
    if is_han(c) { SIMPLIFIED.get(&c).copied().unwrap_or(c) } else { c }
}

pub(crate) fn contains(term: &str) -> bool {
    TERMS.contains_key(term)
}

/// Splits a `run` of Chinese characters into glossary terms, and returns the English of each term in order.
/// The split covers the most characters with the fewest terms, because greedy longest matching misreads
/// phrases such as 修改文件名.
pub(crate) fn english(run: &str) -> Vec<&'static str> {
    const UNKNOWN_COST: usize = 4;
    const CHARACTER_COST: usize = 3;
    const WORD_COST: usize = 2;
    let run: String = run.chars().map(simplified).collect();
    let bounds: Vec<_> = run.char_indices().map(|(offset, _)| offset).chain([run.len()]).collect();
    let last = bounds.len() - 1;
    // `best[i]` describes the cheapest split of the characters from `i` on: its cost, the end of its first
    // term, and the English of that term.
    let mut best = vec![(0, last, NO_TRANSLATION); last + 1];
    for start in (0..last).rev() {
        best[start] = (best[start + 1].0 + UNKNOWN_COST, start + 1, NO_TRANSLATION);
        for end in start + 1..=last.min(start + MAX_TERM_CHARS) {
            let cost = best[end].0 + if end == start + 1 { CHARACTER_COST } else { WORD_COST };
            let term = &run[bounds[start]..bounds[end]];
            if let Some(english) = TERMS.get(term)
                && cost <= best[start].0
            {
                best[start] = (cost, end, english);
            }
        }
    }
    let starts = std::iter::successors(Some(0), |&start| (start < last).then_some(best[start].1));
    starts.map(|start| best[start].2).filter(|english| *english != NO_TRANSLATION).collect()
}

/// Returns `text` with its Chinese replaced by English. Chinese terms that the glossary lacks are dropped.
pub(crate) fn gloss(text: &str) -> Cow<'_, str> {
    if !text.contains(is_han) {
        return text.into();
    }
    let to_ascii_punctuation = |c| match c {
        '。' => '.',
        '、' => ',',
        other => other,
    };
    let chars: Vec<_> = text.nfkc().map(to_ascii_punctuation).collect();
    let pieces = chars.chunk_by(|a, b| is_han(*a) == is_han(*b)).map(|piece| {
        let text = String::from_iter(piece);
        if is_han(piece[0]) { english(&text).join(" ") } else { text.trim().to_owned() }
    });
    pieces.filter(|piece| !piece.is_empty()).collect::<Vec<_>>().join(" ").into()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn reads_simplified_and_traditional_alike() {
        assert_eq!(gloss("请帮我删除 Redis 的缓存。"), "delete remove Redis cache .");
        assert_eq!(gloss("請幫我刪除 Redis 的緩存。"), gloss("请帮我删除 Redis 的缓存。"));
        assert_eq!(gloss("plain  text"), "plain  text");
    }

    #[test]
    fn every_row_can_be_found() {
        let rows: Vec<_> = FILES.iter().flat_map(|file| file.lines()).collect();
        assert_eq!(TERMS.len(), rows.len(), "a term is there twice, or a row has no tab");
        let is_valid = |term: &str, english: &str| {
            term.chars().all(|c| is_han(c) && simplified(c) == c)
                && term.chars().count() <= MAX_TERM_CHARS
                && english.is_ascii()
                && !english.is_empty()
        };
        assert_eq!(Vec::from_iter(TERMS.iter().filter(|(term, english)| !is_valid(term, english))), []);
        assert!(TRADITIONAL.split_whitespace().all(|pair| pair.chars().count() == 2));
    }

    proptest! {
        #[test]
        fn no_chinese_is_left_and_no_other_word_is_lost(before in "[一-龥]{0,12}", word in "[a-z]{1,8}", after in "[一-龥]{0,12}") {
            let text = format!("{before}{word}{after}");
            let read = gloss(&text);
            prop_assert!(read.is_ascii() && read.split(' ').any(|found| found == word));
        }
    }
}
