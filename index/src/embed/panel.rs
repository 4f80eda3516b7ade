//! Linear layers, where a model spends nearly all its time.
//!
//! Tokens lie across the lanes of a vector register and each weight is broadcast. So the weights
//! are read once, in order, straight from their memory map, and no sum crosses lanes. Each sum is
//! taken in the same order wherever its token falls, so a text's vector does not depend on its batch.

use pulp::{Arch, Simd, WithSimd};

/// The floats in a cache line, and in the widest register.
const LINE: usize = 16;
/// The most tokens in a panel, which keeps it in the L2 cache.
pub(super) const TOKENS: usize = 4 * LINE;
/// Outputs that are summed at once. By two registers of tokens, they fill 12 of AVX2's 16.
const OUTPUTS: usize = 6;

/// The states of a few tokens, feature by feature.
pub(super) struct Panel {
    buffer: Vec<f32>,
    /// Where the first whole cache line of the buffer begins.
    start: usize,
    features: usize,
    /// The number of tokens, rounded up to whole lines.
    stride: usize,
}

impl Panel {
    fn zeroed(features: usize, stride: usize) -> Self {
        let buffer = vec![0.0; features * stride + LINE];
        let start = buffer.as_ptr().align_offset(LINE * size_of::<f32>()).min(LINE);
        Self { buffer, start, features, stride }
    }

    /// From one row of `features` for each token.
    pub fn pack(rows: &[f32], features: usize) -> Self {
        let stride = (rows.len() / features).next_multiple_of(LINE);
        let mut panel = Self::zeroed(features, stride);
        for (feature, tokens) in panel.values_mut().chunks_exact_mut(stride).enumerate() {
            tokens.iter_mut().zip(rows.chunks_exact(features)).for_each(|(value, row)| *value = row[feature]);
        }
        panel
    }

    /// Adds each token's features to its row.
    pub fn add_to(&self, rows: &mut [f32]) {
        for (feature, tokens) in self.values().chunks_exact(self.stride).enumerate() {
            rows.chunks_exact_mut(self.features).zip(tokens).for_each(|(row, value)| row[feature] += value);
        }
    }

    fn values(&self) -> &[f32] {
        &self.buffer[self.start..][..self.features * self.stride]
    }

    pub fn values_mut(&mut self) -> &mut [f32] {
        &mut self.buffer[self.start..][..self.features * self.stride]
    }

    /// `weight` has one row for each output.
    pub fn linear(&self, weight: &[f32], bias: &[f32]) -> Self {
        let mut output = Self::zeroed(bias.len(), self.stride);
        Arch::new().dispatch(Linear { input: self, weight, bias, output: output.values_mut() });
        output
    }

    /// Adds a layer without bias to `output`. It suits few features, whose tokens stay in the L1 cache.
    pub fn add_product(&self, weight: &[f32], output: &mut Self) {
        Arch::new().dispatch(AddProduct { input: self, weight, output: output.values_mut() });
    }
}

struct AddProduct<'a> {
    input: &'a Panel,
    weight: &'a [f32],
    output: &'a mut [f32],
}

impl WithSimd for AddProduct<'_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        let (input, registers) = (S::as_simd_f32s(self.input.values()).0, self.input.stride / S::F32_LANES);
        let outputs = S::as_mut_simd_f32s(self.output).0.chunks_exact_mut(registers);
        for (sums, weights) in outputs.zip(self.weight.chunks_exact(self.input.features)) {
            for (register, sum) in sums.iter_mut().enumerate() {
                let mut total = *sum;
                for (feature, weight) in weights.iter().enumerate() {
                    total = simd.mul_add_e_f32s(
                        simd.splat_f32s(*weight),
                        input[feature * registers + register],
                        total,
                    );
                }
                *sum = total;
            }
        }
    }
}

struct Linear<'a> {
    input: &'a Panel,
    weight: &'a [f32],
    bias: &'a [f32],
    output: &'a mut [f32],
}

impl WithSimd for Linear<'_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(mut self, simd: S) {
        let registers = self.input.stride / S::F32_LANES;
        let most = if S::REGISTER_COUNT >= 32 { 4 } else { 2 };
        for output in (0..self.bias.len()).step_by(OUTPUTS) {
            for register in (0..registers).step_by(most) {
                match most.min(registers - register) {
                    1 => self.tile::<S, 1>(simd, output, register),
                    2 => self.tile::<S, 2>(simd, output, register),
                    3 => self.tile::<S, 3>(simd, output, register),
                    _ => self.tile::<S, 4>(simd, output, register),
                }
            }
        }
    }
}

impl Linear<'_> {
    // Plain indexed loops: closures here would be compiled without the vector instructions.
    #[allow(clippy::needless_range_loop)]
    #[inline(always)]
    fn tile<S: Simd, const N: usize>(&mut self, simd: S, first_output: usize, first_register: usize) {
        let (features, registers) = (self.input.features, self.input.stride / S::F32_LANES);
        let (mut weights, mut sums) = ([&self.weight[..0]; OUTPUTS], [[simd.splat_f32s(0.0); N]; OUTPUTS]);
        // Past the end the last output repeats, which spares edge kernels.
        let outputs: [_; OUTPUTS] = std::array::from_fn(|i| (first_output + i).min(self.bias.len() - 1));
        for i in 0..OUTPUTS {
            weights[i] = &self.weight[outputs[i] * features..][..features];
            sums[i] = [simd.splat_f32s(self.bias[outputs[i]]); N];
        }
        let input = S::as_simd_f32s(self.input.values()).0;
        let next_weights = weights[0].as_ptr().wrapping_add(OUTPUTS * features);
        for feature in 0..features {
            prefetch(next_weights.wrapping_add(OUTPUTS * feature));
            let tokens = &input[feature * registers + first_register..][..N];
            for i in 0..OUTPUTS {
                let weight = simd.splat_f32s(weights[i][feature]);
                for j in 0..N {
                    sums[i][j] = simd.mul_add_e_f32s(weight, tokens[j], sums[i][j]);
                }
            }
        }
        let output = S::as_mut_simd_f32s(self.output).0;
        for i in 0..OUTPUTS {
            output[outputs[i] * registers + first_register..][..N].copy_from_slice(&sums[i]);
        }
    }
}

/// A short text waits on memory, and the processor does not foresee rows that are read side by side.
#[inline(always)]
fn prefetch(_address: *const f32) {
    #[cfg(target_arch = "x86_64")]
    if let Some(sse) = pulp::core_arch::x86::Sse::try_new() {
        sse._mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(_address.cast());
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_layer_equals_the_plain_sums_in_any_batch(tokens in 1..=TOKENS, inputs in 1..40usize, outputs in 1..20usize) {
            let wave = |len: usize, step: f32| (0..len).map(|i| (i as f32 * step).sin()).collect::<Vec<_>>();
            let (rows, weight, bias) = (wave(tokens * inputs, 0.7), wave(outputs * inputs, 1.3), wave(outputs, 2.1));
            let layer = |rows: &[f32]| {
                let mut result = vec![0.0; rows.len() / inputs * outputs];
                Panel::pack(rows, inputs).linear(&weight, &bias).add_to(&mut result);
                result
            };
            let (input, mut added) = (Panel::pack(&rows, inputs), vec![0.0; tokens * outputs]);
            let mut output = input.linear(&vec![0.0; weight.len()], &bias);
            input.add_product(&weight, &mut output);
            output.add_to(&mut added);
            prop_assert_eq!(added, layer(&rows));
            for (row, result) in rows.chunks(inputs).zip(layer(&rows).chunks(outputs)) {
                prop_assert_eq!(layer(row), result);
                for ((weights, bias), value) in weight.chunks(inputs).zip(&bias).zip(result) {
                    let plain = bias + row.iter().zip(weights).map(|(a, b)| a * b).sum::<f32>();
                    prop_assert!((value - plain).abs() < 1e-4);
                }
            }
        }
    }
}
