//! The forward pass of a BERT encoder.

mod packed;

use std::sync::Arc;

use packed::EncoderLayer;
pub(super) use packed::pack;
use serde::Deserialize;

use super::{
    Error,
    attention::{GLOBAL, attend},
    encoder::{Encoder, Scratch, WordTable, layer_norm, pool},
    folder::Pooling,
    kernel::Kernel,
    linear::TOKENS_PER_CHUNK,
    weights::TensorFile,
};
use crate::{
    cache::MappedCache,
    simd::{add_scaled, gelu, vectorized},
};

/// The fields of a model's `config.json` that the built-in engine uses.
#[derive(Deserialize)]
pub(super) struct Config {
    hidden_size: usize,
    intermediate_size: usize,
    num_attention_heads: usize,
    num_hidden_layers: usize,
    hidden_act: String,
    layer_norm_eps: f32,
    model_type: String,
    #[serde(default)]
    pad_token_id: usize,
    position_embedding_type: Option<String>,
}

impl Config {
    /// Returns an error if the built-in engine cannot run a model with this configuration.
    pub fn check(&self) -> Result<(), Error> {
        let unsupported = if !["bert", "roberta", "xlm-roberta"].contains(&self.model_type.as_str()) {
            format!("of type {}", self.model_type)
        } else if self.hidden_act != "gelu" {
            format!("with the activation {}", self.hidden_act)
        } else if self.position_embedding_type.as_deref().is_some_and(|kind| kind != "absolute") {
            "with relative positions".into()
        } else if self.hidden_size.checked_rem(self.num_attention_heads) != Some(0) {
            "whose heads do not divide its width".into()
        } else {
            return Ok(());
        };
        bail!(
            "the built-in engine runs BERT, RoBERTa and ModernBERT encoders, not a model {unsupported}; use its ONNX form or an embedding endpoint"
        )
    }

    /// Returns the row of the position table that belongs to a sequence's first token. RoBERTa starts after
    /// the padding token's id.
    fn first_position(&self) -> usize {
        if self.model_type == "bert" { 0 } else { self.pad_token_id.saturating_add(1) }
    }
}

pub(super) struct Bert {
    config: Config,
    kernel: Kernel,
    words: WordTable,
    cache: Arc<MappedCache>,
}

impl Bert {
    /// Creates an encoder from a `cache` that holds the sections which [`pack`] made for this `kernel`.
    pub fn new(
        config: Config,
        kernel: Kernel,
        weights: TensorFile,
        cache: Arc<MappedCache>,
    ) -> Result<Self, Error> {
        let words = WordTable::new(weights, "embeddings.word_embeddings.weight", config.hidden_size)?;
        Ok(Self { config, kernel, words, cache })
    }

    fn run_layer(&self, layer: &EncoderLayer, lengths: &[usize], scratch: &mut Scratch) {
        let Scratch { states, wide, attended, change, .. } = scratch;
        let width = self.config.hidden_size;
        let chunk = TOKENS_PER_CHUNK * width;
        wide.clear();
        for states in states.chunks(chunk) {
            layer.query_key_value.apply(states, width, wide);
        }
        attended.clear();
        for len in lengths {
            let own = &wide[3 * attended.len()..][..3 * len * width];
            attend(own, width, self.config.num_attention_heads, GLOBAL, attended);
        }
        for (states, attended) in states.chunks_mut(chunk).zip(attended.chunks(chunk)) {
            change.clear();
            layer.attention_out.apply(attended, width, change);
            add_scaled(states, change, 1.0);
            self.layer_norm(states, layer.attention_norm);

            wide.clear();
            layer.expand.apply(states, width, wide);
            vectorized(
                #[inline(always)]
                || {
                    for x in wide.iter_mut() {
                        *x = gelu(*x);
                    }
                },
            );
            change.clear();
            layer.contract.apply(wide, self.config.intermediate_size, change);
            add_scaled(states, change, 1.0);
            self.layer_norm(states, layer.output_norm);
        }
    }

    /// Applies layer normalisation to each token's state. `norm` holds the scales followed by the shifts.
    fn layer_norm(&self, states: &mut [f32], norm: &[f32]) {
        let (scale, shift) = norm.split_at(self.config.hidden_size);
        layer_norm(states, scale, self.config.layer_norm_eps);
        for state in states.chunks_mut(shift.len()) {
            add_scaled(state, shift, 1.0);
        }
    }
}

impl Encoder for Bert {
    fn max_tokens(&self) -> usize {
        self.positions().len() / self.config.hidden_size
    }

    fn encode(
        &self,
        sequences: &[Vec<u32>],
        pooling: Pooling,
        scratch: &mut Scratch,
    ) -> Result<Vec<Vec<f32>>, Error> {
        let lengths: Vec<_> = sequences.iter().map(Vec::len).collect();
        scratch.states.clear();
        for tokens in sequences {
            let start = scratch.states.len();
            self.words.append(tokens, &mut scratch.states)?;
            add_scaled(&mut scratch.states[start..], self.positions(), 1.0);
        }
        self.layer_norm(&mut scratch.states, self.cache.section(packed::FIRST_NORM));
        for layer in self.layers() {
            self.run_layer(&layer, &lengths, scratch);
        }
        Ok(pool(&scratch.states, self.config.hidden_size, &lengths, pooling))
    }
}
