//! The forward pass of a BERT encoder.
//!
//! A batch is its sequences laid end to end, so there is no padding to compute or to mask.

mod packed;

use std::sync::Arc;

use packed::Layer;
pub(super) use packed::pack;
use serde::Deserialize;

use super::{
    Error,
    attention::attend,
    kernel::Kernel,
    linear::TOKENS,
    weights::{Tensor, Weights},
};
use crate::{
    kept::Kept,
    simd::{add_scaled, dot, fold, gelu, vectorized},
};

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
        Err(Error(format!(
            "the built-in engine runs BERT and RoBERTa encoders, not a model {unsupported}; use its ONNX form or an embedding endpoint"
        )))
    }

    fn first_position(&self) -> usize {
        if self.model_type == "bert" { 0 } else { self.pad_token_id.saturating_add(1) }
    }
}

pub(super) struct Bert {
    config: Config,
    kernel: Kernel,
    /// The word table is most of a multilingual model, so only the rows in use are read.
    weights: Weights,
    words: Tensor,
    kept: Arc<Kept>,
}

/// Memory that one pass leaves to the next.
#[derive(Default)]
pub(super) struct Scratch {
    states: Vec<f32>,
    wide: Vec<f32>,
    attended: Vec<f32>,
    change: Vec<f32>,
}

impl Bert {
    /// `kept` has the sections that [`pack`] made for this `kernel`.
    pub fn new(config: Config, kernel: Kernel, weights: Weights, kept: Arc<Kept>) -> Result<Self, Error> {
        let words = weights.tensor("embeddings.word_embeddings.weight", None, config.hidden_size)?;
        Ok(Self { config, kernel, weights, words, kept })
    }

    pub fn width(&self) -> usize {
        self.config.hidden_size
    }

    pub fn max_tokens(&self) -> usize {
        self.positions().len() / self.width()
    }

    /// The final state of every token of every sequence, in order.
    pub fn forward<'a>(&self, sequences: &[Vec<u32>], scratch: &'a mut Scratch) -> Result<&'a [f32], Error> {
        scratch.states.clear();
        for tokens in sequences {
            let start = scratch.states.len();
            tokens.iter().try_for_each(|&token| self.weights.row(&self.words, token, &mut scratch.states))?;
            add_scaled(&mut scratch.states[start..], self.positions(), 1.0);
        }
        self.layer_norm(&mut scratch.states, self.first_norm());
        self.layers().for_each(|layer| self.run(&layer, sequences, scratch));
        Ok(&scratch.states)
    }

    fn run(&self, layer: &Layer, sequences: &[Vec<u32>], scratch: &mut Scratch) {
        let (Scratch { states, wide, attended, change }, width) = (scratch, self.width());
        wide.clear();
        states.chunks(TOKENS * width).for_each(|states| layer.query_key_value.apply(states, width, wide));
        attended.clear();
        for len in sequences.iter().map(Vec::len) {
            let own = &wide[3 * attended.len()..][..3 * len * width];
            attend(own, width, self.config.num_attention_heads, attended);
        }
        for (states, attended) in states.chunks_mut(TOKENS * width).zip(attended.chunks(TOKENS * width)) {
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

    /// `norm` is the scales, then the shifts.
    fn layer_norm(&self, states: &mut [f32], norm: &[f32]) {
        let (scale, shift) = norm.split_at(self.width());
        vectorized(
            #[inline(always)]
            || {
                for row in states.chunks_mut(self.width()) {
                    let mean = fold(row, 0.0, |a, b| a + b) / row.len() as f32;
                    row.iter_mut().for_each(|x| *x -= mean);
                    let variance = dot(row, row) / row.len() as f32;
                    let spread = (variance + self.config.layer_norm_eps).sqrt().recip();
                    for ((x, scale), shift) in row.iter_mut().zip(scale).zip(shift) {
                        *x = *x * spread * scale + shift;
                    }
                }
            },
        );
    }
}
