//! Cutting one word into tokens, as BERT's WordPiece and SentencePiece's Unigram do.

use std::collections::BTreeMap;

use fst::raw::{Fst, Output};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

/// How much less likely than its rarest token SentencePiece holds an unknown character to be.
const UNKNOWN_PENALTY: f64 = 10.0;

#[derive(Serialize, Deserialize)]
pub(super) enum Scheme {
    WordPiece { unknown: u32, prefix: String, longest_word: usize },
    Unigram { unknown: u32 },
}

/// The `model` of a `tokenizer.json`.
#[derive(Deserialize)]
struct Model<'a> {
    #[serde(borrow)]
    vocab: &'a RawValue,
    unk_token: Option<String>,
    continuing_subword_prefix: Option<String>,
    max_input_chars_per_word: Option<usize>,
    unk_id: Option<u32>,
    #[serde(default)]
    byte_fallback: bool,
}

/// The scheme, the automaton from text to id, and the scores. None for any other kind of model.
/// Older files name no kind, so their fields tell it.
pub(super) fn pack(model: &str) -> Option<(Scheme, Fst<Vec<u8>>, Vec<f64>)> {
    let model: Model = serde_json::from_str(model).ok().filter(|model: &Model| !model.byte_fallback)?;
    let (scheme, ids, scores) = match model.unk_id {
        Some(unknown) => {
            let tokens: Vec<(String, f64)> = serde_json::from_str(model.vocab.get()).ok()?;
            let mut scores: Vec<_> = tokens.iter().map(|(_, score)| *score).collect();
            // The last is an unknown character's.
            scores.push(scores.iter().copied().reduce(f64::min)? - UNKNOWN_PENALTY);
            (Scheme::Unigram { unknown }, tokens.into_iter().map(|(text, _)| text).zip(0..).collect(), scores)
        }
        None => {
            let (prefix, longest_word) = (model.continuing_subword_prefix?, model.max_input_chars_per_word?);
            let ids: BTreeMap<String, u32> = serde_json::from_str(model.vocab.get()).ok()?;
            (
                Scheme::WordPiece { unknown: *ids.get(&model.unk_token?)?, prefix, longest_word },
                ids,
                Vec::new(),
            )
        }
    };
    Some((scheme, Fst::from_iter_map(ids.iter().map(|(text, id)| (text, u64::from(*id)))).ok()?, scores))
}

pub(super) struct Vocabulary<'a> {
    pub automaton: Fst<&'a [u8]>,
    pub scores: &'a [f64],
}

impl Vocabulary<'_> {
    pub fn cut(&self, scheme: &Scheme, word: &str) -> Vec<u32> {
        match scheme {
            Scheme::WordPiece { unknown, longest_word, .. } if word.chars().count() > *longest_word => {
                vec![*unknown]
            }
            Scheme::WordPiece { unknown, prefix, .. } => {
                self.longest_first(word, prefix).unwrap_or(vec![*unknown])
            }
            Scheme::Unigram { unknown } => self.likeliest(word, *unknown),
        }
    }

    /// The tokens that are `prefix` and then a start of `text`, shortest first, each with that start's length.
    fn starts<'a>(&'a self, prefix: &'a str, text: &'a str) -> impl Iterator<Item = (usize, u32)> {
        let walk =
            prefix.bytes().chain(text.bytes()).scan((self.automaton.root(), Output::zero()), |at, byte| {
                let step = at.0.transition(at.0.find_input(byte)?);
                *at = (self.automaton.node(step.addr), at.1.cat(step.out));
                Some(at.0.is_final().then(|| at.1.cat(at.0.final_output()).value() as u32))
            });
        (1..).zip(walk.skip(prefix.len())).filter_map(|(length, id)| Some((length, id?)))
    }

    fn longest_first(&self, mut word: &str, prefix: &str) -> Option<Vec<u32>> {
        let mut ids = Vec::new();
        while !word.is_empty() {
            let (length, id) = self.starts(if ids.is_empty() { "" } else { prefix }, word).last()?;
            ids.push(id);
            word = &word[length..];
        }
        Some(ids)
    }

    fn likeliest(&self, word: &str, unknown: u32) -> Vec<u32> {
        // For each length of the word's start: its best score, and where its last token starts, and which that is.
        let mut best = vec![(f64::NEG_INFINITY, 0, unknown); word.len() + 1];
        best[0].0 = 0.0;
        for (start, c) in word.char_indices() {
            let (before, mut is_known) = (best[start].0, false);
            let mut offer = |length: usize, score: f64, id| {
                if before + score > best[start + length].0 {
                    best[start + length] = (before + score, start, id);
                }
            };
            for (length, id) in self.starts("", &word[start..]) {
                is_known |= length == c.len_utf8();
                offer(length, self.scores[id as usize], id);
            }
            if !is_known {
                offer(c.len_utf8(), self.scores[self.scores.len() - 1], unknown);
            }
        }
        let ends = std::iter::successors(Some(word.len()), |&end| Some(best[end].1));
        let mut ids: Vec<_> = ends.take_while(|&end| end > 0).map(|end| best[end].2).collect();
        ids.dedup_by(|a, b| *a == unknown && *b == unknown);
        ids.reverse();
        ids
    }
}
