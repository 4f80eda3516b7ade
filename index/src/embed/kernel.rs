//! Kernels that multiply 8-bit matrices, where the built-in engine spends nearly all its time.
//!
//! The sums are exact integers, so every kernel returns the same results, whatever the batch.

mod rows;
#[cfg(target_arch = "x86_64")]
mod x86;

/// How many consecutive inputs one lane of a dot-product instruction multiplies and sums. The number of
/// inputs must be a multiple of this value.
pub(super) const GROUP: usize = 4;
/// The number of a weight matrix's outputs must be a multiple of this value, which every kernel's block size
/// divides.
pub(super) const OUTPUTS: usize = 32;
/// The largest magnitude of a quantised weight. AVX2 adds two products in 16 bits, which larger weights would
/// overflow.
pub(super) const MAX_WEIGHT: i8 = 64;

/// The inputs and the output buffer of one matrix multiplication.
#[derive(Default)]
pub(super) struct Operands<'a> {
    /// The weight matrix, in the order that [`Kernel::arrange`] returns.
    pub weights: &'a [i8],
    /// The input matrix, with a row of `inputs` values for each token.
    pub tokens: &'a [u8],
    pub inputs: usize,
    /// The output matrix, with a row of `outputs` values for each token.
    pub sums: &'a mut [i32],
    pub outputs: usize,
}

/// An implementation of the matrix multiplication for one instruction set.
#[derive(Clone, Copy)]
pub(super) struct Kernel {
    /// How many outputs have their weights interleaved in the layout that this kernel reads.
    pub block: usize,
    /// Runs the multiplication. On a processor that lacks the kernel's instructions, the function does
    /// nothing and returns false.
    run: fn(Operands) -> bool,
}

impl Kernel {
    /// Returns the kernels that this processor can run, fastest first.
    fn available() -> impl Iterator<Item = Self> {
        let all = [
            #[cfg(target_arch = "x86_64")]
            &x86::KERNELS[..],
            rows::KERNELS,
        ];
        let empty = || Operands { inputs: GROUP, outputs: OUTPUTS, ..Operands::default() };
        all.into_iter().flatten().copied().filter(move |kernel| (kernel.run)(empty()))
    }

    pub fn fastest() -> Self {
        Self::available().next().expect("the last kernel runs anywhere")
    }

    /// Reorders `weights`, which has a row of `inputs` values for each output, into the layout that this
    /// kernel reads.
    pub fn arrange(self, weights: &[i8], inputs: usize) -> Vec<i8> {
        let mut arranged = Vec::with_capacity(weights.len());
        for block in weights.chunks(self.block * inputs) {
            for group in (0..inputs).step_by(GROUP) {
                for row in block.chunks(inputs) {
                    arranged.extend_from_slice(&row[group..][..GROUP]);
                }
            }
        }
        arranged
    }

    pub fn multiply(self, operands: Operands) {
        (self.run)(operands);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn check(weights: &[i8], tokens: &[u8], inputs: usize) {
        let dot = |token: &[u8], row: &[i8]| token.iter().zip(row).map(|(a, b)| *a as i32 * *b as i32).sum();
        let rows = |token| weights.chunks(inputs).map(move |row| dot(token, row));
        let plain: Vec<i32> = tokens.chunks(inputs).flat_map(rows).collect();
        let kernels = Kernel::available();
        #[cfg(target_arch = "x86_64")]
        let kernels = kernels.chain([x86::EMULATED]);
        for (number, kernel) in kernels.enumerate() {
            let outputs = weights.len() / inputs;
            let mut sums = vec![-1; plain.len()];
            let weights = &kernel.arrange(weights, inputs);
            kernel.multiply(Operands { weights, tokens, inputs, sums: &mut sums, outputs });
            assert!(sums == plain, "kernel {number}, with blocks of {}", kernel.block);
        }
    }

    proptest! {
        #[test]
        fn every_kernel_gives_the_plain_sums(
            (inputs, weights, tokens) in (1..40usize, 1..3usize, 1..20usize).prop_flat_map(|(groups, blocks, tokens)| (
                Just(GROUP * groups),
                prop::collection::vec(-MAX_WEIGHT..=MAX_WEIGHT, GROUP * groups * OUTPUTS * blocks),
                prop::collection::vec(any::<u8>(), GROUP * groups * tokens),
            )),
        ) {
            check(&weights, &tokens, inputs);
        }
    }

    #[test]
    fn no_kernel_overflows() {
        for weight in [MAX_WEIGHT, -MAX_WEIGHT] {
            check(&vec![weight; 4096 * OUTPUTS], &[u8::MAX; 4096], 4096);
        }
    }

    #[test]
    fn every_kernel_that_the_processor_supports_is_available() {
        #[cfg(target_arch = "x86_64")]
        let has = [
            is_x86_feature_detected!("avx512vnni") && is_x86_feature_detected!("avx512vbmi2"),
            is_x86_feature_detected!("avxvnni"),
            is_x86_feature_detected!("avx512bw"),
            is_x86_feature_detected!("avx2"),
        ];
        #[cfg(target_arch = "aarch64")]
        let has = [std::arch::is_aarch64_feature_detected!("dotprod")];
        assert_eq!(Kernel::available().count(), 1 + has.into_iter().filter(|has| *has).count(), "{has:?}");
    }
}
