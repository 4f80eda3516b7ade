//! Products of 8-bit matrices, where a model spends nearly all its time.
//!
//! The sums are whole numbers, so every kernel gives the same ones, in any batch.

mod rows;
#[cfg(target_arch = "x86_64")]
mod x86;

/// Inputs are read in groups of this many, which is what a dot-product instruction takes.
pub(super) const GROUP: usize = 4;
/// A matrix has a multiple of this many outputs, which suits every kernel.
pub(super) const OUTPUTS: usize = 32;
/// AVX2 adds two products in 16 bits, which larger weights would overflow.
pub(super) const MAX_WEIGHT: i8 = 64;

#[derive(Default)]
pub(super) struct Product<'a> {
    /// As [`Kernel::arrange`] leaves them.
    pub weights: &'a [i8],
    /// A row of `inputs` for each token.
    pub tokens: &'a [u8],
    pub inputs: usize,
    /// A row of `outputs` for each token.
    pub sums: &'a mut [i32],
    pub outputs: usize,
}

#[derive(Clone, Copy)]
pub(super) struct Kernel {
    /// How many outputs have their groups side by side.
    pub block: usize,
    /// Does nothing, and returns false, on a processor that lacks its instructions.
    run: fn(Product) -> bool,
}

impl Kernel {
    /// Those that this processor has, fastest first.
    fn available() -> impl Iterator<Item = Self> {
        let all = [
            #[cfg(target_arch = "x86_64")]
            &x86::KERNELS[..],
            rows::KERNELS,
        ];
        let nothing = || Product { inputs: GROUP, outputs: OUTPUTS, ..Product::default() };
        all.into_iter().flatten().copied().filter(move |kernel| (kernel.run)(nothing()))
    }

    pub fn fastest() -> Self {
        Self::available().next().expect("the last kernel runs anywhere")
    }

    /// Puts a row of `inputs` for each output into the order in which this kernel reads them.
    pub fn arrange(self, weights: &[i8], inputs: usize) -> Vec<i8> {
        let mut arranged = Vec::with_capacity(weights.len());
        for block in weights.chunks(self.block * inputs) {
            for group in (0..inputs).step_by(GROUP) {
                block.chunks(inputs).for_each(|row| arranged.extend_from_slice(&row[group..][..GROUP]));
            }
        }
        arranged
    }

    pub fn multiply(self, product: Product) {
        (self.run)(product);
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
        let kernels = kernels.chain([x86::SPELT_OUT]);
        for (number, kernel) in kernels.enumerate() {
            let (mut sums, outputs) = (vec![-1; plain.len()], weights.len() / inputs);
            let weights = &kernel.arrange(weights, inputs);
            kernel.multiply(Product { weights, tokens, inputs, sums: &mut sums, outputs });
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
    fn the_processor_s_instructions_are_used() {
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
