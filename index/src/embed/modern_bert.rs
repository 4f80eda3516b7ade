//! The forward pass of a ModernBERT encoder, which is the default model's architecture.
//!
//! Unlike BERT, ModernBERT normalises before each block, rotates queries and keys by their position, gates its
//! feed-forward block, has no biases, and lets most layers attend only to nearby tokens.

mod hadamard;
mod packed;
mod rotary;

use std::sync::Arc;

use packed::EncoderLayer;
pub(super) use packed::pack;
use rotary::Rotary;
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
    simd::{add_scaled, gelu, silu, vectorized},
};

/// The fields of a model's `config.json` that the forward pass uses.
#[derive(Deserialize)]
pub(super) struct Config {
    hidden_size: usize,
    intermediate_size: usize,
    num_attention_heads: usize,
    num_hidden_layers: usize,
    hidden_activation: Activation,
    norm_eps: f32,
    max_position_embeddings: usize,
    global_attn_every_n_layers: usize,
    /// The width of a local layer's window, which is centred on the attending token.
    local_attention: usize,
    global_rope_theta: f32,
    local_rope_theta: f32,
    attention_bias: bool,
    mlp_bias: bool,
    norm_bias: bool,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Activation {
    Gelu,
    Silu,
}

impl Config {
    /// Returns an error if the built-in engine cannot run a model with this configuration.
    pub fn check(&self) -> Result<(), Error> {
        if self.attention_bias || self.mlp_bias || self.norm_bias {
            bail!("the built-in engine cannot run a ModernBERT that has biases");
        }
        // Rotary positions turn pairs of a head's features.
        if self.hidden_size.checked_rem(self.num_attention_heads.saturating_mul(2)) != Some(0) {
            bail!("the built-in engine cannot run a model whose heads do not divide its width");
        }
        Ok(())
    }
}

pub(super) struct ModernBert {
    config: Config,
    kernel: Kernel,
    words: WordTable,
    cache: Arc<MappedCache>,
    global_rotary: Rotary,
    local_rotary: Rotary,
}

impl ModernBert {
    /// Creates an encoder from a `cache` that holds the sections which [`pack`] made for this `kernel`.
    pub fn new(
        config: Config,
        kernel: Kernel,
        weights: TensorFile,
        cache: Arc<MappedCache>,
    ) -> Result<Self, Error> {
        let words = WordTable::new(weights, "embeddings.tok_embeddings.weight", config.hidden_size)?;
        let depth = config.hidden_size / config.num_attention_heads;
        let global_rotary = Rotary::new(config.global_rope_theta, depth);
        let local_rotary = Rotary::new(config.local_rope_theta, depth);
        Ok(Self { config, kernel, words, cache, global_rotary, local_rotary })
    }

    /// Writes the self-attention of every token to `scratch.attended`.
    fn attend(&self, layer: &EncoderLayer, lengths: &[usize], scratch: &mut Scratch) {
        let Scratch { states, input, wide, attended, .. } = scratch;
        let width = self.config.hidden_size;
        wide.clear();
        for states in states.chunks(TOKENS_PER_CHUNK * width) {
            self.prepare_input(states, layer.attention_norm, input);
            layer.query_key_value.apply(input, width, wide);
        }
        let (rotary, reach) = match layer.is_global {
            true => (&self.global_rotary, GLOBAL),
            false => (&self.local_rotary, self.config.local_attention / 2),
        };
        attended.clear();
        for length in lengths {
            let tokens = &mut wide[3 * attended.len()..][..3 * length * width];
            for (position, token) in tokens.chunks_exact_mut(3 * width).enumerate() {
                rotary.rotate(&mut token[..2 * width], position);
            }
            attend(tokens, width, self.config.num_attention_heads, reach, attended);
        }
    }

    /// Adds the projected attention, and then the feed-forward block, to each token's state.
    fn update_states(&self, layer: &EncoderLayer, scratch: &mut Scratch) {
        let Scratch { states, input, wide, attended, change } = scratch;
        let width = self.config.hidden_size;
        let inner = self.config.intermediate_size;
        let chunk = TOKENS_PER_CHUNK * width;
        for (states, attended) in states.chunks_mut(chunk).zip(attended.chunks_mut(chunk)) {
            hadamard::transform(attended, width);
            change.clear();
            layer.attention_out.apply(attended, width, change);
            add_scaled(states, change, 1.0);

            self.prepare_input(states, Some(layer.feed_forward_norm), input);
            wide.clear();
            layer.expand.apply(input, width, wide);
            input.resize(wide.len() / 2, 0.0);
            match self.config.hidden_activation {
                Activation::Gelu => gate(wide, inner, gelu, input),
                Activation::Silu => gate(wide, inner, silu, input),
            }
            hadamard::transform(input, inner);
            change.clear();
            layer.contract.apply(input, inner, change);
            add_scaled(states, change, 1.0);
        }
    }

    /// Writes `states` to `input` in the form that a block's first linear layer takes.
    fn prepare_input(&self, states: &[f32], norm: Option<&[f32]>, input: &mut Vec<f32>) {
        input.clear();
        input.extend_from_slice(states);
        if let Some(scale) = norm {
            layer_norm(input, scale, self.config.norm_eps);
        }
        hadamard::transform(input, self.config.hidden_size);
    }
}

impl Encoder for ModernBert {
    fn max_tokens(&self) -> usize {
        self.config.max_position_embeddings
    }

    fn encode(
        &self,
        sequences: &[Vec<u32>],
        pooling: Pooling,
        scratch: &mut Scratch,
    ) -> Result<Vec<Vec<f32>>, Error> {
        let width = self.config.hidden_size;
        let mut lengths: Vec<_> = sequences.iter().map(Vec::len).collect();
        scratch.states.clear();
        self.words.append(&sequences.concat(), &mut scratch.states)?;
        layer_norm(&mut scratch.states, self.cache.section(packed::FIRST_NORM), self.config.norm_eps);
        for number in 0..self.config.num_hidden_layers {
            let layer = self.layer(number);
            self.attend(&layer, &lengths, scratch);
            // After the last attention, tokens no longer affect each other, so only pooled tokens are needed.
            if number + 1 == self.config.num_hidden_layers && pooling == Pooling::FirstToken {
                keep_first_tokens(&mut scratch.states, width, &lengths);
                keep_first_tokens(&mut scratch.attended, width, &lengths);
                lengths.fill(1);
            }
            self.update_states(&layer, scratch);
        }
        layer_norm(&mut scratch.states, self.cache.section(packed::LAST_NORM), self.config.norm_eps);
        Ok(pool(&scratch.states, width, &lengths, pooling))
    }
}

/// Computes a gated activation. `wide` has, for each token, `inner` values and then their `inner` gates.
#[inline(always)]
fn gate(wide: &[f32], inner: usize, activation: impl Fn(f32) -> f32, output: &mut [f32]) {
    vectorized(
        #[inline(always)]
        || {
            for (token, output) in wide.chunks_exact(2 * inner).zip(output.chunks_exact_mut(inner)) {
                let (values, gates) = token.split_at(inner);
                for ((output, value), gate) in output.iter_mut().zip(values).zip(gates) {
                    *output = activation(*value) * gate;
                }
            }
        },
    );
}

/// Removes from `rows`, which has `width` values for each token, all but the first token of each sequence.
fn keep_first_tokens(rows: &mut Vec<f32>, width: usize, lengths: &[usize]) {
    let mut start = 0;
    for (sequence, length) in lengths.iter().enumerate() {
        rows.copy_within(start..start + width, sequence * width);
        start += length * width;
    }
    rows.truncate(lengths.len() * width);
}
