//! What the built-in engine's two architectures, BERT and ModernBERT, have in common.
//!
//! The sequences of a batch are laid end to end, so there is no padding to compute or to mask.

use super::{
    Error,
    folder::Pooling,
    weights::{Tensor, TensorFile},
};
use crate::simd::{add_scaled, dot, fold, normalize, vectorized};

/// The forward pass of a transformer encoder.
pub(super) trait Encoder: Send + Sync {
    /// Returns the length of the longest sequence that the encoder accepts.
    fn max_tokens(&self) -> usize;

    /// Returns a unit vector for each sequence of token ids.
    fn encode(
        &self,
        sequences: &[Vec<u32>],
        pooling: Pooling,
        scratch: &mut Scratch,
    ) -> Result<Vec<Vec<f32>>, Error>;
}

/// Buffers that are reused from one forward pass to the next.
#[derive(Default)]
pub(super) struct Scratch {
    /// The hidden state of every token.
    pub states: Vec<f32>,
    /// The input of a linear layer, if that input is not `states` itself.
    pub input: Vec<f32>,
    /// The output of a linear layer that has more outputs than inputs.
    pub wide: Vec<f32>,
    pub attended: Vec<f32>,
    /// What an attention or feed-forward block adds to `states`.
    pub change: Vec<f32>,
}

/// The table of word embeddings, whose rows are read from the model's file as needed. The table is not loaded
/// whole, because it is most of a multilingual model's size.
pub(super) struct WordTable {
    file: TensorFile,
    tensor: Tensor,
}

impl WordTable {
    pub fn new(file: TensorFile, name: &str, width: usize) -> Result<Self, Error> {
        let tensor = file.tensor(name, None, width)?;
        Ok(Self { file, tensor })
    }

    /// Appends the embedding of each of `tokens` to `states`.
    pub fn append(&self, tokens: &[u32], states: &mut Vec<f32>) -> Result<(), Error> {
        tokens.iter().try_for_each(|&token| self.file.append_row(&self.tensor, token, states))
    }
}

/// Applies layer normalisation, without a shift, to each token's state.
pub(super) fn layer_norm(states: &mut [f32], scale: &[f32], epsilon: f32) {
    vectorized(
        #[inline(always)]
        || {
            for row in states.chunks_mut(scale.len()) {
                let mean = fold(row, 0.0, |a, b| a + b) / row.len() as f32;
                for x in row.iter_mut() {
                    *x -= mean;
                }
                let variance = dot(row, row) / row.len() as f32;
                let inverse_deviation = (variance + epsilon).sqrt().recip();
                for (x, scale) in row.iter_mut().zip(scale) {
                    *x = *x * inverse_deviation * scale;
                }
            }
        },
    );
}

/// Pools `states`, which has `width` values for each token, into a unit vector for each sequence. `lengths`
/// gives each sequence's number of tokens.
pub(super) fn pool(mut states: &[f32], width: usize, lengths: &[usize], pooling: Pooling) -> Vec<Vec<f32>> {
    let mut vectors = Vec::with_capacity(lengths.len());
    for &length in lengths {
        let pooled_tokens = match pooling {
            Pooling::Mean => length,
            Pooling::FirstToken => 1,
        };
        let mut vector = vec![0.0; width];
        for state in states.chunks(width).take(pooled_tokens) {
            add_scaled(&mut vector, state, 1.0);
        }
        normalize(&mut vector);
        vectors.push(vector);
        states = &states[length * width..];
    }
    vectors
}
