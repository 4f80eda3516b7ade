//! Computes multi-head self-attention over one token sequence, in 32-bit floats.

use crate::simd::{COLUMNS, ROWS, exp_negative, fold, greater, matmul, vectorized};

/// The reach of a layer in which every token attends to every other token.
pub(super) const GLOBAL: usize = usize::MAX;

/// Appends the attention output, `width` values for each token, to `output`. `tokens` holds each token's
/// query, key and value in turn, each of `width` values. A token attends to `reach` tokens on either side.
pub(super) fn attend(tokens: &[f32], width: usize, heads: usize, reach: usize, output: &mut Vec<f32>) {
    let len = tokens.len() / (3 * width);
    let depth = width / heads;
    let start = output.len();
    output.resize(start + len * width, 0.0);
    // The matrices are padded to the tile size that `matmul` needs. Results for the padding are never read.
    let (rows, columns) = (len.next_multiple_of(ROWS), len.next_multiple_of(COLUMNS));
    let value_columns = depth.next_multiple_of(COLUMNS);
    let mut queries = vec![0.0; rows * depth];
    let mut keys = vec![0.0; depth * columns];
    let mut values = vec![0.0; len * value_columns];
    let mut weights = vec![0.0; rows * columns];
    let mut mixed = vec![0.0; rows * value_columns];
    for head in (0..width).step_by(depth) {
        for (token, row) in tokens.chunks_exact(3 * width).enumerate() {
            let [query, key, value] = [0, 1, 2].map(|part| &row[part * width + head..][..depth]);
            queries[token * depth..][..depth].copy_from_slice(query);
            for (feature, key) in keys.chunks_exact_mut(columns).zip(key) {
                feature[token] = *key;
            }
            values[token * value_columns..][..depth].copy_from_slice(value);
        }
        matmul(&queries, &keys, columns, &mut weights);
        for (token, scores) in weights.chunks_exact_mut(columns).take(len).enumerate() {
            scores[..token.saturating_sub(reach)].fill(f32::MIN);
            scores[len.min((token + 1).saturating_add(reach))..].fill(f32::MIN);
            softmax(&mut scores[..len.next_multiple_of(COLUMNS / 2)], (depth as f32).sqrt().recip());
        }
        matmul(&weights, &values, value_columns, &mut mixed);
        for (row, mixed) in output[start..].chunks_exact_mut(width).zip(mixed.chunks_exact(value_columns)) {
            row[head..][..depth].copy_from_slice(&mixed[..depth]);
        }
    }
}

fn softmax(scores: &mut [f32], scale: f32) {
    vectorized(
        #[inline(always)]
        || {
            let max = fold(scores, f32::MIN, greater);
            for score in scores.iter_mut() {
                *score = exp_negative((*score - max) * scale);
            }
            let scale = fold(scores, 0.0, |a, b| a + b).recip();
            for score in scores {
                *score *= scale;
            }
        },
    );
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn equals_the_plain_formula(len in 1..40usize, heads in 1..4usize, depth in 1..40usize, reach in prop_oneof![0..9usize, Just(GLOBAL)]) {
            let width = heads * depth;
            let mut output = Vec::new();
            let tokens: Vec<_> = (0..3 * width * len).map(|i| (i as f32 * 0.7).sin()).collect();
            attend(&tokens, width, heads, reach, &mut output);
            prop_assert_eq!(output.len(), len * width);
            let part = |token: usize, part: usize, head: usize| &tokens[(3 * token + part) * width + head * depth..][..depth];
            for (at, found) in output.chunks(depth).enumerate() {
                let (token, head) = (at / heads, at % heads);
                let score = |other| part(token, 0, head).iter().zip(part(other, 1, head)).map(|(q, k)| q * k).sum::<f32>();
                let weight = |other| if token.abs_diff(other) > reach { 0.0 } else { (score(other) / (depth as f32).sqrt()).exp() };
                let weights: Vec<_> = (0..len).map(weight).collect();
                for (feature, found) in found.iter().enumerate() {
                    let sum: f32 = (0..len).map(|other| weights[other] * part(other, 2, head)[feature]).sum();
                    prop_assert!((found - sum / weights.iter().sum::<f32>()).abs() < 1e-4);
                }
            }
        }
    }
}
