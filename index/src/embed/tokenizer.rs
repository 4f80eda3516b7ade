//! Splits text into a model's tokens, using a memory-mapped vocabulary.
//!
//! The `tokenizers` library needs 250 MiB in each process for a multilingual vocabulary. So the library is
//! given a `tokenizer.json` without the vocabulary and does every other step, while words are split into
//! tokens by a finite-state automaton in a cache file.

mod byte_pairs;
mod vocabulary;

use std::{collections::BTreeMap, sync::Arc};

use serde::Deserialize;
use serde_json::{json, value::RawValue};
use tokenizers::{OffsetType, PreTokenizer, Result, TruncationParams};
use vocabulary::{Scheme, Vocabulary};

use crate::cache::MappedCache;

/// The number of cache sections that the tokenizer uses: the JSON for the library, the [`Scheme`], the
/// automaton, and each token's score.
pub(super) const SECTIONS: usize = 4;

pub(super) struct Tokenizer {
    library: tokenizers::Tokenizer,
    /// The algorithm that splits words, or `None` if the algorithm is unsupported here and the library does
    /// all the work.
    scheme: Option<Scheme>,
    cache: Arc<MappedCache>,
}

#[derive(Deserialize)]
struct AddedToken {
    content: String,
}

/// Converts the contents of a `tokenizer.json` into the first sections of a model's cache file.
pub(super) fn pack(file: &[u8]) -> [Vec<u8>; SECTIONS] {
    split(file).unwrap_or_else(|| [file.to_vec(), b"null".to_vec(), Vec::new(), Vec::new()])
}

/// Separates the vocabulary from the rest of a `tokenizer.json`. Returns `None` for an unsupported or invalid
/// file, which is then passed whole to the library, since the library reports errors best.
fn split(file: &[u8]) -> Option<[Vec<u8>; SECTIONS]> {
    let mut fields: BTreeMap<String, &RawValue> = serde_json::from_slice(file).ok()?;
    let (scheme, automaton, scores) = vocabulary::pack(fields.get("model")?.get())?;
    // The library finds the ids of added tokens, such as [CLS], in its vocabulary, so it gets a small
    // vocabulary of only those tokens.
    let added: Vec<AddedToken> = serde_json::from_str(fields.get("added_tokens")?.get()).ok()?;
    // Like the library, this code numbers the added tokens that the vocabulary lacks from the vocabulary's end.
    let mut new_ids = automaton.len() as u64..;
    let mut id_of = |text| automaton.get(text).map(|id| id.value()).or_else(|| new_ids.next());
    let ids: BTreeMap<_, _> = added.iter().map(|token| (&token.content, id_of(&token.content))).collect();
    let model = json!({"type": "WordLevel", "vocab": ids, "unk_token": ""});
    let model = serde_json::value::to_raw_value(&model).ok()?;
    fields.insert("model".into(), &model);
    let (rest, scheme) = (serde_json::to_vec(&fields).ok()?, serde_json::to_vec(&scheme).ok()?);
    Some([rest, scheme, automaton.into_inner(), bytemuck::cast_slice(&scores).to_vec()])
}

impl Tokenizer {
    pub fn new(cache: Arc<MappedCache>, max_length: usize) -> Result<Self> {
        let mut library = tokenizers::Tokenizer::from_bytes(cache.section::<u8>(0))?;
        let truncation = TruncationParams { max_length, ..Default::default() };
        library.with_padding(None).with_truncation(Some(truncation))?;
        Ok(Self { library, scheme: serde_json::from_slice(cache.section(1))?, cache })
    }

    /// Returns the token ids of `text`, including special tokens, truncated to the maximum length.
    pub fn encode(&self, text: &str) -> Result<Vec<u32>> {
        let Self { library, scheme, cache } = self;
        let Some(scheme) = scheme else { return Ok(library.encode_fast(text, true)?.get_ids().to_vec()) };
        let automaton = fst::raw::Fst::new(cache.section(2))?;
        let vocabulary = Vocabulary { automaton, scores: cache.section(3) };
        let mut words = library.get_added_vocabulary().extract_and_normalize(library.get_normalizer(), text);
        if let Some(splitter) = library.get_pre_tokenizer() {
            splitter.pre_tokenize(&mut words)?;
        }
        let token = |id| tokenizers::Token::new(id, String::new(), (0, 0));
        words
            .tokenize(|word| Ok(vocabulary.tokenize(scheme, word.get()).into_iter().map(token).collect()))?;
        let encoding = words.into_encoding(None, 0, OffsetType::None)?;
        Ok(library.post_process(encoding, None, true)?.get_ids().to_vec())
    }
}

#[cfg(test)]
pub(super) mod tests;
