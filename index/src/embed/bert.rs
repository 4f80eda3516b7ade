//! The forward pass of a BERT encoder.
//!
//! The sequences of a batch are laid end to end, so there is no padding to compute or to mask.

mod packed;

use std::sync::Arc;

use packed::EncoderLayer;
pub(super) use packed::pack;
use serde::Deserialize;

use super::{
    Error,
    attention::attend,
    kernel::Kernel,
    linear::TOKENS_PER_CHUNK,
    weights::{Tensor, TensorFile},
};
use crate::{
    cache::MappedCache,
    simd::{add_scaled, dot, fold, gelu, vectorized},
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
            "the built-in engine runs BERT and RoBERTa encoders, not a model {unsupported}; use its ONNX form or an embedding endpoint"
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
    /// The model's file, from which rows of the word table are read as needed. The table is not loaded whole,
    /// because it is most of a multilingual model's size.
    weights: TensorFile,
    words: Tensor,
    cache: Arc<MappedCache>,
}

/// Buffers that are reused from one forward pass to the next.
#[derive(Default)]
pub(super) struct Scratch {
    states: Vec<f32>,
    wide: Vec<f32>,
    attended: Vec<f32>,
    change: Vec<f32>,
}

impl Bert {
    /// Creates an encoder from a `cache` that holds the sections which [`pack`] made for this `kernel`.
    pub fn new(
        config: Config,
        kernel: Kernel,
        weights: TensorFile,
        cache: Arc<MappedCache>,
    ) -> Result<Self, Error> {
        let words = weights.tensor("embeddings.word_embeddings.weight", None, config.hidden_size)?;
        Ok(Self { config, kernel, weights, words, cache })
    }

    pub fn width(&self) -> usize {
        self.config.hidden_size
    }

    pub fn max_tokens(&self) -> usize {
        self.positions().len() / self.width()
    }

    /// Runs the encoder, and returns the final hidden state of every token of every sequence, in order.
    pub fn forward<'a>(&self, sequences: &[Vec<u32>], scratch: &'a mut Scratch) -> Result<&'a [f32], Error> {
        scratch.states.clear();
        for tokens in sequences {
            let start = scratch.states.len();
            for &token in tokens {
                self.weights.append_row(&self.words, token, &mut scratch.states)?;
            }
            add_scaled(&mut scratch.states[start..], self.positions(), 1.0);
        }
        self.layer_norm(&mut scratch.states, self.cache.section(packed::FIRST_NORM));
        for layer in self.layers() {
            self.run_layer(&layer, sequences, scratch);
        }
        Ok(&scratch.states)
    }

    fn run_layer(&self, layer: &EncoderLayer, sequences: &[Vec<u32>], scratch: &mut Scratch) {
        let Scratch { states, wide, attended, change } = scratch;
        let width = self.width();
        let chunk = TOKENS_PER_CHUNK * width;
        wide.clear();
        for states in states.chunks(chunk) {
            layer.query_key_value.apply(states, width, wide);
        }
        attended.clear();
        for len in sequences.iter().map(Vec::len) {
            let own = &wide[3 * attended.len()..][..3 * len * width];
            attend(own, width, self.config.num_attention_heads, attended);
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
        let (scale, shift) = norm.split_at(self.width());
        vectorized(
            #[inline(always)]
            || {
                for row in states.chunks_mut(self.width()) {
                    let mean = fold(row, 0.0, |a, b| a + b) / row.len() as f32;
                    for x in row.iter_mut() {
                        *x -= mean;
                    }
                    let variance = dot(row, row) / row.len() as f32;
                    let inverse_deviation = (variance + self.config.layer_norm_eps).sqrt().recip();
                    for ((x, scale), shift) in row.iter_mut().zip(scale).zip(shift) {
                        *x = *x * inverse_deviation * scale + shift;
                    }
                }
            },
        );
    }
}
