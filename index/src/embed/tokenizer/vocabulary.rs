//! Splits one word into tokens, with BERT's WordPiece, SentencePiece's Unigram, or byte-pair encoding.

use std::collections::{BTreeMap, HashMap};

use fst::raw::{Fst, Output};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::byte_pairs;

/// How far below the rarest token's log probability SentencePiece scores an unknown character.
const UNKNOWN_PENALTY: f64 = 10.0;

/// The algorithm that splits words into tokens, with its settings. `unknown` is the id of the token for
/// unknown text.
#[derive(Serialize, Deserialize)]
pub(super) enum Scheme {
    WordPiece { unknown: u32, prefix: String, longest_word: usize },
    Unigram { unknown: u32 },
    BytePairs,
}

/// The `model` object of a `tokenizer.json`.
#[derive(Deserialize)]
struct ModelJson<'a> {
    #[serde(borrow)]
    vocab: &'a RawValue,
    unk_token: Option<String>,
    continuing_subword_prefix: Option<String>,
    max_input_chars_per_word: Option<usize>,
    unk_id: Option<u32>,
    #[serde(default)]
    byte_fallback: bool,
    #[serde(borrow)]
    merges: Option<&'a RawValue>,
    #[serde(default)]
    ignore_merges: bool,
}

/// Parses the `model` object of a `tokenizer.json` into its algorithm, an automaton from token text to id,
/// and the tokens' scores. Returns `None` for a model that no [`Scheme`] fits. The algorithm is inferred
/// from the fields, because older files do not name it.
pub(super) fn pack(model: &str) -> Option<(Scheme, Fst<Vec<u8>>, Vec<f64>)> {
    let model: ModelJson =
        serde_json::from_str(model).ok().filter(|model: &ModelJson| !model.byte_fallback)?;
    let (scheme, ids, scores) = match (model.merges, model.unk_id) {
        (Some(merges), _) => {
            let ids: HashMap<String, u32> = serde_json::from_str(model.vocab.get()).ok()?;
            let is_plain = model.ignore_merges && model.unk_token.is_none();
            if !is_plain || !byte_pairs::merges_are_implied(merges.get(), &ids) {
                return None;
            }
            (Scheme::BytePairs, ids.into_iter().collect(), Vec::new())
        }
        (None, Some(unknown)) => {
            let tokens: Vec<(String, f64)> = serde_json::from_str(model.vocab.get()).ok()?;
            let mut scores: Vec<_> = tokens.iter().map(|(_, score)| *score).collect();
            // The last score is the score of an unknown character.
            scores.push(scores.iter().copied().reduce(f64::min)? - UNKNOWN_PENALTY);
            (Scheme::Unigram { unknown }, tokens.into_iter().map(|(text, _)| text).zip(0..).collect(), scores)
        }
        (None, None) => {
            let (prefix, longest_word) = (model.continuing_subword_prefix?, model.max_input_chars_per_word?);
            let ids: BTreeMap<String, u32> = serde_json::from_str(model.vocab.get()).ok()?;
            let unknown = *ids.get(&model.unk_token?)?;
            (Scheme::WordPiece { unknown, prefix, longest_word }, ids, Vec::new())
        }
    };
    Some((scheme, Fst::from_iter_map(ids.iter().map(|(text, id)| (text, u64::from(*id)))).ok()?, scores))
}

pub(super) struct Vocabulary<'a> {
    pub automaton: Fst<&'a [u8]>,
    pub scores: &'a [f64],
}

impl Vocabulary<'_> {
    pub fn tokenize(&self, scheme: &Scheme, word: &str) -> Vec<u32> {
        match scheme {
            Scheme::WordPiece { unknown, prefix, longest_word } => {
                let is_too_long = word.chars().count() > *longest_word;
                let ids = if is_too_long { None } else { self.longest_first(word, prefix) };
                ids.unwrap_or_else(|| vec![*unknown])
            }
            Scheme::Unigram { unknown } => self.likeliest(word, *unknown),
            Scheme::BytePairs => {
                byte_pairs::tokenize(word, |text| Some(self.automaton.get(text)?.value() as u32))
            }
        }
    }

    /// Returns the tokens that consist of `prefix` followed by the first bytes of `text`, shortest first.
    /// Each item is the number of bytes taken from `text`, and the token's id.
    fn prefix_tokens<'a>(&'a self, prefix: &'a str, text: &'a str) -> impl Iterator<Item = (usize, u32)> {
        let root = (self.automaton.root(), Output::zero());
        let walk = prefix.bytes().chain(text.bytes()).scan(root, |(node, output), byte| {
            let step = node.transition(node.find_input(byte)?);
            *node = self.automaton.node(step.addr);
            *output = output.cat(step.out);
            Some(node.is_final().then(|| output.cat(node.final_output()).value() as u32))
        });
        (1..).zip(walk.skip(prefix.len())).filter_map(|(length, id)| Some((length, id?)))
    }

    /// Splits `word` as WordPiece does, by always taking the longest token. Returns `None` if some part of
    /// the word matches no token.
    fn longest_first(&self, mut word: &str, prefix: &str) -> Option<Vec<u32>> {
        let mut ids = Vec::new();
        while !word.is_empty() {
            let (length, id) = self.prefix_tokens(if ids.is_empty() { "" } else { prefix }, word).last()?;
            ids.push(id);
            word = &word[length..];
        }
        Some(ids)
    }

    /// Splits `word` as Unigram does, into the tokens with the highest total score.
    fn likeliest(&self, word: &str, unknown: u32) -> Vec<u32> {
        // `best[n]` describes the best split of the first `n` bytes: its score, the start of its last token,
        // and that token's id.
        let mut best = vec![(f64::NEG_INFINITY, 0, unknown); word.len() + 1];
        best[0].0 = 0.0;
        for (start, c) in word.char_indices() {
            let before = best[start].0;
            let mut is_known = false;
            let mut consider = |length: usize, score: f64, id| {
                if before + score > best[start + length].0 {
                    best[start + length] = (before + score, start, id);
                }
            };
            for (length, id) in self.prefix_tokens("", &word[start..]) {
                is_known |= length == c.len_utf8();
                consider(length, self.scores[id as usize], id);
            }
            if !is_known {
                consider(c.len_utf8(), self.scores[self.scores.len() - 1], unknown);
            }
        }
        let ends = std::iter::successors(Some(word.len()), |&end| Some(best[end].1));
        let mut ids: Vec<_> = ends.take_while(|&end| end > 0).map(|end| best[end].2).collect();
        ids.dedup_by(|a, b| *a == unknown && *b == unknown);
        ids.reverse();
        ids
    }
}
