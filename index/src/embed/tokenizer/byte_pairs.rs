//! Splits one word into tokens with byte-pair encoding (BPE), for vocabularies in the style of `tiktoken`.
//!
//! In such a vocabulary, two neighbouring tokens may merge whenever their concatenation is a token, and the
//! merge that gives the lowest id comes first. The list of merges, which is most of a `tokenizer.json`, is then
//! not needed.

use std::{borrow::Cow, collections::HashMap};

use serde::Deserialize;

/// One of the two tokens of a merge. The struct lets serde borrow the text from the file.
#[derive(Deserialize)]
struct Piece<'a>(#[serde(borrow)] Cow<'a, str>);

/// Returns true if `merges`, the JSON list of a BPE model, follows from the vocabulary `ids` alone.
pub(super) fn merges_are_implied(merges: &str, ids: &HashMap<String, u32>) -> bool {
    let Ok(merges) = serde_json::from_str::<Vec<(Piece, Piece)>>(merges) else { return false };
    let merged: Option<Vec<_>> =
        merges.iter().map(|(left, right)| ids.get(&format!("{}{}", left.0, right.0))).collect();
    let count_splits = |token: &String| {
        let halves = token.char_indices().skip(1).map(|(middle, _)| token.split_at(middle));
        halves.filter(|(left, right)| ids.contains_key(*left) && ids.contains_key(*right)).count()
    };
    merged.is_some_and(|merged| merged.is_sorted())
        && ids.keys().map(count_splits).sum::<usize>() == merges.len()
}

/// Returns the token ids of `word`. `id_of` looks a text up in the vocabulary.
pub(super) fn tokenize(word: &str, id_of: impl Fn(&str) -> Option<u32>) -> Vec<u32> {
    if let Some(id) = id_of(word) {
        return vec![id];
    }
    // The `tokenizers` library drops characters that the vocabulary lacks.
    let word: String = word.chars().filter(|c| id_of(c.encode_utf8(&mut [0; 4])).is_some()).collect();
    // Token `i` is the text from `bounds[i]` to `bounds[i + 1]`, and `merged[i]` is the id that merging token
    // `i` with the next token would give.
    let mut bounds: Vec<_> = word.char_indices().map(|(start, _)| start).chain([word.len()]).collect();
    let merged_id = |bounds: &[usize], i: usize| id_of(&word[bounds[i]..*bounds.get(i + 2)?]);
    let mut merged: Vec<_> = (0..bounds.len() - 1).map(|i| merged_id(&bounds, i)).collect();
    while let Some((_, i)) = merged.iter().enumerate().filter_map(|(i, id)| Some(((*id)?, i))).min() {
        bounds.remove(i + 1);
        merged.remove(i + 1);
        for (neighbour, pair) in merged.iter_mut().enumerate().take(i + 1).skip(i.saturating_sub(1)) {
            *pair = merged_id(&bounds, neighbour);
        }
    }
    bounds.windows(2).filter_map(|token| id_of(&word[token[0]..token[1]])).collect()
}
