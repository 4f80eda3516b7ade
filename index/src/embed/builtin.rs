//! The engine that needs nothing installed.

use tokenizers::{Tokenizer, TruncationParams};

use super::{
    Context, Embedder, Error,
    adapter::Adapter,
    bert::Bert,
    folder::{Folder, Pooling},
    weights::Weights,
};
use crate::simd::{add_scaled, normalize};

/// Enough tokens to fill most panels, and few enough for the states to stay in cache.
const TOKENS_PER_PASS: usize = 256;

pub(super) struct BuiltIn {
    id: String,
    tokenizer: Tokenizer,
    bert: Bert,
    pooling: Pooling,
}

impl BuiltIn {
    pub fn load(
        id: String,
        folder: &Folder,
        weights: &str,
        adapter: Option<&Adapter>,
    ) -> Result<Self, Error> {
        let kind: serde_json::Value = folder.json("config.json")?;
        let config = serde_json::from_value(kind.clone())
            .context(format_args!("the built-in engine cannot run a model of type {}", kind["model_type"]))?;
        let bert = Bert::new(Weights::open(&folder.path(weights))?, config, adapter)?;
        let max_length = folder.max_tokens()?.min(bert.max_tokens());
        let mut tokenizer = Tokenizer::from_bytes(folder.read("tokenizer.json")?).map_err(tokenizing)?;
        tokenizer
            .with_padding(None)
            .with_truncation(Some(TruncationParams { max_length, ..Default::default() }))
            .map_err(tokenizing)?;
        Ok(Self { id, tokenizer, bert, pooling: folder.pooling()? })
    }

    fn pool(&self, states: &[f32]) -> Vec<f32> {
        let mut vector = vec![0.0; self.bert.width()];
        let tokens = match self.pooling {
            Pooling::Mean => usize::MAX,
            Pooling::FirstToken => 1,
        };
        states.chunks(vector.len()).take(tokens).for_each(|state| add_scaled(&mut vector, state, 1.0));
        normalize(&mut vector);
        vector
    }
}

impl Embedder for BuiltIn {
    fn id(&self) -> &str {
        &self.id
    }

    fn embed(&self, texts: &[&str]) -> Result<Vec<Vec<f32>>, Error> {
        let encode = |text: &&str| self.tokenizer.encode_fast(*text, true).map_err(tokenizing);
        let encodings = texts.iter().map(encode).collect::<Result<Vec<_>, _>>()?;
        let sequences: Vec<&[u32]> = encodings.iter().map(|encoding| encoding.get_ids()).collect();
        if sequences.iter().any(|tokens| tokens.is_empty()) {
            return Err(Error("the tokenizer gave no tokens".into()));
        }
        let mut tokens_in_pass = 0;
        let passes = sequences.split_inclusive(|tokens| {
            tokens_in_pass += tokens.len();
            let full = tokens_in_pass >= TOKENS_PER_PASS;
            if full {
                tokens_in_pass = 0;
            }
            full
        });
        let mut vectors = Vec::with_capacity(texts.len());
        for pass in passes {
            let states = self.bert.forward(pass)?;
            let mut rest = states.as_slice();
            for tokens in pass {
                let (own, later) = rest.split_at(tokens.len() * self.bert.width());
                vectors.push(self.pool(own));
                rest = later;
            }
        }
        Ok(vectors)
    }
}

fn tokenizing(error: tokenizers::Error) -> Error {
    Error(format!("tokenizer.json: {error}"))
}
