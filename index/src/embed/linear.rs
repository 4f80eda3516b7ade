//! A linear layer in 8 bits. Each output's weights have a scale of their own, and so has each token.

use super::kernel::{GROUP, Kernel, MAX_WEIGHT, OUTPUTS, Product};
use crate::simd::{ROUND, fold, greater, lesser, vectorized};

/// Tokens in one product. A multiple of what each kernel takes at once, and few enough to stay in cache.
pub(super) const TOKENS: usize = 48;

pub(super) struct Linear<'a> {
    kernel: Kernel,
    weights: &'a [i8],
    /// For each output: what a step of its weights is worth, their sum, and the bias.
    scales: &'a [f32],
    totals: &'a [f32],
    bias: &'a [f32],
}

/// The two sections that [`Linear::new`] takes, from a row of weights for each output.
pub(super) fn pack(kernel: Kernel, weights: &[f32], bias: &[f32]) -> [Vec<u8>; 2] {
    let inputs = weights.len() / bias.len();
    let padded = inputs.next_multiple_of(GROUP);
    let mut steps = vec![0i8; padded * bias.len().next_multiple_of(OUTPUTS)];
    let (mut scales, mut totals) = (Vec::new(), Vec::new());
    for (weights, steps) in weights.chunks(inputs).zip(steps.chunks_mut(padded)) {
        let scale = fold(weights, 0.0, |a, b| greater(a.abs(), b.abs())) / f32::from(MAX_WEIGHT);
        let per_unit = 1.0 / scale.max(f32::MIN_POSITIVE);
        steps
            .iter_mut()
            .zip(weights)
            .for_each(|(step, weight)| *step = (weight * per_unit + ROUND).to_bits() as i8);
        scales.push(scale);
        totals.push(scale * steps.iter().map(|&step| i32::from(step)).sum::<i32>() as f32);
    }
    let numbers = [&scales, &totals, bias].concat();
    [bytemuck::cast_vec(kernel.arrange(&steps, padded)), bytemuck::cast_slice(&numbers).to_vec()]
}

impl<'a> Linear<'a> {
    pub fn new(kernel: Kernel, weights: &'a [i8], numbers: &'a [f32]) -> Self {
        let (scales, rest) = numbers.split_at(numbers.len() / 3);
        let (totals, bias) = rest.split_at(scales.len());
        Self { kernel, weights, scales, totals, bias }
    }

    /// Appends to `output` a row for each row of `width` in `input`.
    pub fn apply(&self, input: &[f32], width: usize, output: &mut Vec<f32>) {
        let (inputs, outputs) = (width.next_multiple_of(GROUP), self.bias.len().next_multiple_of(OUTPUTS));
        let mut tokens = vec![0; input.len() / width * inputs];
        let rows = input.chunks_exact(width).zip(tokens.chunks_exact_mut(inputs));
        let ranges: Vec<_> = rows.map(|(row, steps)| quantize(row, steps)).collect();

        let start = output.len();
        output.resize(start + ranges.len() * outputs, 0.0);
        let (rows, weights) = (&mut output[start..], self.weights);
        let sums = bytemuck::cast_slice_mut(rows);
        self.kernel.multiply(Product { weights, tokens: &tokens, inputs, sums, outputs });
        rows.chunks_exact_mut(outputs).zip(&ranges).for_each(|(row, range)| self.dequantize(row, *range));

        let kept = self.bias.len();
        if kept < outputs {
            (0..ranges.len())
                .for_each(|row| rows.copy_within(row * outputs..row * outputs + kept, row * kept));
            output.truncate(start + ranges.len() * kept);
        }
    }

    /// Turns the whole sums that `row` holds into the layer's outputs.
    fn dequantize(&self, row: &mut [f32], (least, step): (f32, f32)) {
        vectorized(
            #[inline(always)]
            || {
                for (((value, scale), total), bias) in
                    row.iter_mut().zip(self.scales).zip(self.totals).zip(self.bias)
                {
                    *value = value.to_bits() as i32 as f32 * step * scale + least * total + bias;
                }
            },
        );
    }
}

/// Writes each value as steps above the least. Returns that, and what a step is worth.
fn quantize(row: &[f32], steps: &mut [u8]) -> (f32, f32) {
    vectorized(
        #[inline(always)]
        || {
            let least = fold(row, f32::MAX, lesser);
            let step = (fold(row, f32::MIN, greater) - least) / f32::from(u8::MAX);
            let per_unit = 1.0 / step.max(f32::MIN_POSITIVE);
            for (steps, value) in steps.iter_mut().zip(row) {
                *steps = ((value - least) * per_unit + ROUND).to_bits() as u8;
            }
            (least, step)
        },
    )
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::kept::Kept;

    fn layer(weights: &[f32], bias: &[f32], rows: &[f32]) -> Vec<f32> {
        let (kernel, mut output) = (Kernel::fastest(), Vec::new());
        let kept = Kept::in_memory(&pack(kernel, weights, bias));
        Linear::new(kernel, kept.section(0), kept.section(1)).apply(
            rows,
            weights.len() / bias.len(),
            &mut output,
        );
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
                    // Half a step of each factor, in each term.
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
