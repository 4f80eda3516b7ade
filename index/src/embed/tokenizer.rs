//! Cutting text into a model's tokens, with the vocabulary mapped and not parsed.
//!
//! The `tokenizers` library holds a multilingual vocabulary in 250 MiB of each process. So it gets a
//! `tokenizer.json` without one and does all other steps, and words are cut by a kept automaton.

mod vocabulary;

use std::{collections::BTreeMap, sync::Arc};

use serde::Deserialize;
use serde_json::{json, value::RawValue};
use tokenizers::{OffsetType, PreTokenizer, Result, TruncationParams};
use vocabulary::{Scheme, Vocabulary};

use crate::kept::Kept;

/// What the library reads, the [`Scheme`], the automaton, and each token's score.
pub(super) const SECTIONS: usize = 4;

pub(super) struct Tokenizer {
    library: tokenizers::Tokenizer,
    /// None for a kind of model that is left to the library.
    scheme: Option<Scheme>,
    kept: Arc<Kept>,
}

#[derive(Deserialize)]
struct Added {
    content: String,
}

/// The first sections of a kept file, from a `tokenizer.json`.
pub(super) fn pack(file: &[u8]) -> [Vec<u8>; SECTIONS] {
    split(file).unwrap_or_else(|| [file.to_vec(), b"null".to_vec(), Vec::new(), Vec::new()])
}

/// None leaves the whole file to the library, which also says best what is wrong with one.
fn split(file: &[u8]) -> Option<[Vec<u8>; SECTIONS]> {
    let mut fields: BTreeMap<String, &RawValue> = serde_json::from_slice(file).ok()?;
    let (scheme, automaton, scores) = vocabulary::pack(fields.get("model")?.get())?;
    // The library numbers added tokens, such as [CLS], by looking them up in its model.
    let added: Vec<Added> = serde_json::from_str(fields.get("added_tokens")?.get()).ok()?;
    let ids = added.iter().map(|token| Some((&token.content, automaton.get(&token.content)?.value())));
    let model =
        json!({"type": "WordLevel", "vocab": ids.collect::<Option<BTreeMap<_, _>>>()?, "unk_token": ""});
    let model = serde_json::value::to_raw_value(&model).ok()?;
    fields.insert("model".into(), &model);
    let (rest, scheme) = (serde_json::to_vec(&fields).ok()?, serde_json::to_vec(&scheme).ok()?);
    Some([rest, scheme, automaton.into_inner(), bytemuck::cast_slice(&scores).to_vec()])
}

impl Tokenizer {
    pub fn new(kept: Arc<Kept>, max_length: usize) -> Result<Self> {
        let mut library = tokenizers::Tokenizer::from_bytes(kept.section::<u8>(0))?;
        library
            .with_padding(None)
            .with_truncation(Some(TruncationParams { max_length, ..Default::default() }))?;
        Ok(Self { library, scheme: serde_json::from_slice(kept.section(1))?, kept })
    }

    pub fn encode(&self, text: &str) -> Result<Vec<u32>> {
        let (library, kept) = (&self.library, &self.kept);
        let Some(scheme) = &self.scheme else {
            return Ok(library.encode_fast(text, true)?.get_ids().to_vec());
        };
        let vocabulary =
            Vocabulary { automaton: fst::raw::Fst::new(kept.section(2))?, scores: kept.section(3) };
        let mut words = library.get_added_vocabulary().extract_and_normalize(library.get_normalizer(), text);
        library.get_pre_tokenizer().map_or(Ok(()), |splitter| splitter.pre_tokenize(&mut words))?;
        let token = |id| tokenizers::Token::new(id, String::new(), (0, 0));
        words.tokenize(|word| Ok(vocabulary.cut(scheme, word.get()).into_iter().map(token).collect()))?;
        let encoding = words.into_encoding(None, 0, OffsetType::None)?;
        Ok(library.post_process(encoding, None, true)?.get_ids().to_vec())
    }
}

#[cfg(test)]
pub(super) mod tests;
