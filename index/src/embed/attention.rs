//! Self-attention over one sequence, in full precision.

use crate::simd::{COLUMNS, ROWS, exp_negative, fold, greater, product, vectorized};

/// `tokens` has a row of query, key and value for each token. Appends a row of `width` for each to `output`.
pub(super) fn attend(tokens: &[f32], width: usize, heads: usize, output: &mut Vec<f32>) {
    let (len, depth, start) = (tokens.len() / (3 * width), width / heads, output.len());
    output.resize(start + len * width, 0.0);
    // Rounded up to whole tiles. What the padding gives is never read.
    let (rows, columns) = (len.next_multiple_of(ROWS), len.next_multiple_of(COLUMNS));
    let value_columns = depth.next_multiple_of(COLUMNS);
    let (mut queries, mut keys) = (vec![0.0; rows * depth], vec![0.0; depth * columns]);
    let (mut values, mut mixed) = (vec![0.0; len * value_columns], vec![0.0; rows * value_columns]);
    let mut shares = vec![0.0; rows * columns];
    for head in (0..width).step_by(depth) {
        for (token, row) in tokens.chunks_exact(3 * width).enumerate() {
            let [query, key, value] = [0, 1, 2].map(|part| &row[part * width + head..][..depth]);
            queries[token * depth..][..depth].copy_from_slice(query);
            keys.chunks_exact_mut(columns).zip(key).for_each(|(feature, key)| feature[token] = *key);
            values[token * value_columns..][..depth].copy_from_slice(value);
        }
        product(&queries, &keys, columns, &mut shares);
        for scores in shares.chunks_exact_mut(columns).take(len) {
            scores[len..].fill(f32::MIN);
            softmax(&mut scores[..len.next_multiple_of(COLUMNS / 2)], (depth as f32).sqrt().recip());
        }
        product(&shares, &values, value_columns, &mut mixed);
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
        fn equals_the_plain_formula(len in 1..40usize, heads in 1..4usize, depth in 1..40usize) {
            let (width, mut output) = (heads * depth, Vec::new());
            let tokens: Vec<_> = (0..3 * width * len).map(|i| (i as f32 * 0.7).sin()).collect();
            attend(&tokens, width, heads, &mut output);
            prop_assert_eq!(output.len(), len * width);
            let part = |token: usize, part: usize, head: usize| &tokens[(3 * token + part) * width + head * depth..][..depth];
            for (at, found) in output.chunks(depth).enumerate() {
                let (token, head) = (at / heads, at % heads);
                let score = |other| part(token, 0, head).iter().zip(part(other, 1, head)).map(|(q, k)| q * k).sum::<f32>();
                let shares: Vec<_> = (0..len).map(|other| (score(other) / (depth as f32).sqrt()).exp()).collect();
                for (feature, found) in found.iter().enumerate() {
                    let sum: f32 = (0..len).map(|other| shares[other] * part(other, 2, head)[feature]).sum();
                    prop_assert!((found - sum / shares.iter().sum::<f32>()).abs() < 1e-4);
                }
            }
        }
    }
}
