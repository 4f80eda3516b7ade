//! A linear layer that computes in 8 bits. Each output's weights, and each token's inputs, are quantised with
//! a scale of their own.

use super::kernel::{GROUP, Kernel, MAX_WEIGHT, OUTPUTS, Operands};
use crate::simd::{ROUND, fold, greater, lesser, vectorized};

/// The most tokens in one matrix multiplication: a multiple of every kernel's tile size, and few enough to
/// stay in the CPU cache.
pub(super) const TOKENS_PER_CHUNK: usize = 48;

pub(super) struct Linear<'a> {
    kernel: Kernel,
    weights: &'a [i8],
    /// For each output, the value of one step of its quantised weights.
    scales: &'a [f32],
    /// For each output, the sum of its dequantised weights.
    totals: &'a [f32],
    bias: &'a [f32],
}

impl<'a> Linear<'a> {
    /// Quantises a layer whose `weights` have one row for each output. Returns the two cache sections that
    /// [`Linear::new`] takes.
    pub fn pack(kernel: Kernel, weights: &[f32], bias: &[f32]) -> [Vec<u8>; 2] {
        let inputs = weights.len() / bias.len();
        let padded = inputs.next_multiple_of(GROUP);
        let mut steps = vec![0i8; padded * bias.len().next_multiple_of(OUTPUTS)];
        let (mut scales, mut totals) = (Vec::new(), Vec::new());
        for (weights, steps) in weights.chunks(inputs).zip(steps.chunks_mut(padded)) {
            let scale = fold(weights, 0.0, |a, b| greater(a.abs(), b.abs())) / f32::from(MAX_WEIGHT);
            let per_unit = 1.0 / scale.max(f32::MIN_POSITIVE);
            for (step, weight) in steps.iter_mut().zip(weights) {
                *step = (weight * per_unit + ROUND).to_bits() as i8;
            }
            scales.push(scale);
            totals.push(scale * steps.iter().map(|&step| i32::from(step)).sum::<i32>() as f32);
        }
        let numbers = [&scales, &totals, bias].concat();
        [bytemuck::cast_vec(kernel.arrange(&steps, padded)), bytemuck::cast_slice(&numbers).to_vec()]
    }

    pub fn new(kernel: Kernel, weights: &'a [i8], numbers: &'a [f32]) -> Self {
        let (scales, rest) = numbers.split_at(numbers.len() / 3);
        let (totals, bias) = rest.split_at(scales.len());
        Self { kernel, weights, scales, totals, bias }
    }

    /// Applies the layer to `input`, which has a row of `width` values for each token, and appends each
    /// token's outputs to `output`.
    pub fn apply(&self, input: &[f32], width: usize, output: &mut Vec<f32>) {
        let (inputs, outputs) = (width.next_multiple_of(GROUP), self.bias.len().next_multiple_of(OUTPUTS));
        let mut tokens = vec![0; input.len() / width * inputs];
        let rows = input.chunks_exact(width).zip(tokens.chunks_exact_mut(inputs));
        let ranges: Vec<_> = rows.map(|(row, steps)| quantize(row, steps)).collect();

        let start = output.len();
        output.resize(start + ranges.len() * outputs, 0.0);
        let rows = &mut output[start..];
        let sums = bytemuck::cast_slice_mut(rows);
        self.kernel.multiply(Operands { weights: self.weights, tokens: &tokens, inputs, sums, outputs });
        for (row, range) in rows.chunks_exact_mut(outputs).zip(&ranges) {
            self.dequantize(row, *range);
        }

        let unpadded = self.bias.len();
        if unpadded < outputs {
            for row in 0..ranges.len() {
                rows.copy_within(row * outputs..row * outputs + unpadded, row * unpadded);
            }
            output.truncate(start + ranges.len() * unpadded);
        }
    }

    /// Converts one token's `row` in place from the kernel's integer sums, stored as bits, to the layer's
    /// outputs.
    fn dequantize(&self, row: &mut [f32], (min, step): (f32, f32)) {
        vectorized(
            #[inline(always)]
            || {
                let factors = row.iter_mut().zip(self.scales).zip(self.totals).zip(self.bias);
                for (((value, scale), total), bias) in factors {
                    *value = value.to_bits() as i32 as f32 * step * scale + min * total + bias;
                }
            },
        );
    }
}

/// Quantises `row` to 8 bits, and writes to `steps` how many steps each value is above the row's minimum.
/// Returns the minimum and the size of a step.
fn quantize(row: &[f32], steps: &mut [u8]) -> (f32, f32) {
    vectorized(
        #[inline(always)]
        || {
            let min = fold(row, f32::MAX, lesser);
            let step = (fold(row, f32::MIN, greater) - min) / f32::from(u8::MAX);
            let per_unit = 1.0 / step.max(f32::MIN_POSITIVE);
            for (steps, value) in steps.iter_mut().zip(row) {
                *steps = ((value - min) * per_unit + ROUND).to_bits() as u8;
            }
            (min, step)
        },
    )
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::cache::MappedCache;

    fn layer(weights: &[f32], bias: &[f32], rows: &[f32]) -> Vec<f32> {
        let kernel = Kernel::fastest();
        let cache = MappedCache::in_memory(&Linear::pack(kernel, weights, bias));
        let layer = Linear::new(kernel, cache.section(0), cache.section(1));
        let mut output = Vec::new();
        layer.apply(rows, weights.len() / bias.len(), &mut output);
        output
    }

    proptest! {
        #[test]
        fn a_layer_is_within_rounding_of_the_plain_sums_in_any_batch(tokens in 1..20usize, inputs in 1..70usize, outputs in 1..70usize) {
            let wave = |len: usize, step: f32| (0..len).map(|i| (i as f32 * step).sin()).collect::<Vec<_>>();
            let (rows, weights, bias) = (wave(tokens * inputs, 0.7), wave(outputs * inputs, 1.3), wave(outputs, 2.1));
            let results = layer(&weights, &bias, &rows);
            prop_assert_eq!(results.len(), tokens * outputs);
            for (row, result) in rows.chunks(inputs).zip(results.chunks(outputs)) {
                prop_assert_eq!(layer(&weights, &bias, row), result);
                for ((weights, bias), value) in weights.chunks(inputs).zip(&bias).zip(result) {
                    let plain = bias + row.iter().zip(weights).map(|(a, b)| a * b).sum::<f32>();
                    // Rounding can change each product by half a step of each of its two factors.
                    prop_assert!((value - plain).abs() <= inputs as f32 * (1.0 / 128.0 + 1.0 / 255.0));
                }
            }
        }
    }

    #[test]
    fn a_row_of_zeros_and_a_constant_token_need_no_scale() {
        assert_eq!(layer(&[0.0, 0.0, 1.0, 1.0], &[0.5, 0.5], &[2.0, 2.0]), [0.5, 4.5]);
    }
}
