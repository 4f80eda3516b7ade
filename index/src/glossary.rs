//! Reading Chinese as the English of its terms, so that the English model can judge it.

use std::{borrow::Cow, collections::HashMap, sync::LazyLock};

use unicode_normalization::UnicodeNormalization;

/// Rows of a term in Simplified characters and its English.
const FILES: &[&str] = include!(concat!(env!("OUT_DIR"), "/glossary.rs"));
/// Pairs of a Traditional character and its Simplified form.
const TRADITIONAL: &str = include_str!("../data/glossary/traditional.txt");
const LONGEST_TERM: usize = 8;
/// The English of politeness and filler, which is listed so that it is not misread as other terms.
const NOTHING: &str = "-";

static TERMS: LazyLock<HashMap<&str, &str>> = LazyLock::new(|| {
    FILES.iter().flat_map(|file| file.lines()).filter_map(|row| row.split_once('\t')).collect()
});

static SIMPLIFIED: LazyLock<HashMap<char, char>> = LazyLock::new(|| {
    let pair = |pair: &str| pair.chars().next().zip(pair.chars().nth(1));
    TRADITIONAL.split_whitespace().filter_map(pair).collect()
});

pub(crate) fn is_han(c: char) -> bool {
    ('\u{3400}'..='\u{9fff}').contains(&c)
}

pub(crate) fn simplified(c: char) -> char {
    if is_han(c) { SIMPLIFIED.get(&c).copied().unwrap_or(c) } else { c }
}

pub(crate) fn has(term: &str) -> bool {
    TERMS.contains_key(term)
}

/// The English of each term of `run`, in order. It is cut into as few terms as cover it best, since
/// taking the longest match first misreads 修改文件名 and its like.
pub(crate) fn english(run: &str) -> Vec<&'static str> {
    const UNKNOWN: usize = 4;
    const CHARACTER: usize = 3;
    const WORD: usize = 2;
    let run: String = run.chars().map(simplified).collect();
    let bounds: Vec<_> = run.char_indices().map(|(at, _)| at).chain([run.len()]).collect();
    let last = bounds.len() - 1;
    // For each tail of the run: what its cheapest reading costs, where its first term ends, and that term.
    let mut best = vec![(0, last, NOTHING); last + 1];
    for start in (0..last).rev() {
        best[start] = (best[start + 1].0 + UNKNOWN, start + 1, NOTHING);
        for end in start + 1..=last.min(start + LONGEST_TERM) {
            let cost = best[end].0 + if end == start + 1 { CHARACTER } else { WORD };
            if let Some(english) =
                TERMS.get(&run[bounds[start]..bounds[end]]).filter(|_| cost <= best[start].0)
            {
                best[start] = (cost, end, english);
            }
        }
    }
    let starts = std::iter::successors(Some(0), |&start| (start < last).then_some(best[start].1));
    starts.map(|start| best[start].2).filter(|english| *english != NOTHING).collect()
}

/// `text` with English in place of its Chinese. What the glossary lacks is left out.
pub(crate) fn gloss(text: &str) -> Cow<'_, str> {
    if !text.contains(is_han) {
        return text.into();
    }
    let stop = |c| match c {
        '。' => '.',
        '、' => ',',
        other => other,
    };
    let chars: Vec<_> = text.nfkc().map(stop).collect();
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
        let is_sound = |term: &str, english: &str| {
            term.chars().all(|c| is_han(c) && simplified(c) == c)
                && term.chars().count() <= LONGEST_TERM
                && english.is_ascii()
                && !english.is_empty()
        };
        assert_eq!(Vec::from_iter(TERMS.iter().filter(|(term, english)| !is_sound(term, english))), []);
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
