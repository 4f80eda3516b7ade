//! The floating-point arithmetic of the embedding model and of the vector scan.
//!
//! SIMD instructions are chosen at run time, so one binary is fast on every processor of its architecture.

use pulp::{Arch, Simd, WithSimd};

/// Runs `work`, compiled for this processor's widest SIMD instructions. Only code that is inlined into `work`
/// uses those instructions.
#[inline(always)]
pub(crate) fn vectorized<T>(work: impl FnOnce() -> T) -> T {
    Arch::new().dispatch(work)
}

/// Returns the dot product, which for two unit vectors is their cosine.
pub(crate) fn dot(a: &[f32], b: &[f32]) -> f32 {
    struct Dot<'a>(&'a [f32], &'a [f32]);
    impl WithSimd for Dot<'_> {
        type Output = f32;
        // This method uses plain loops, because a closure here would be compiled without the SIMD
        // instructions.
        #[inline(always)]
        fn with_simd<S: Simd>(self, simd: S) -> f32 {
            let (wide_a, rest_a) = S::as_simd_f32s(self.0);
            let (wide_b, rest_b) = S::as_simd_f32s(self.1);
            let mut wide_sum = simd.splat_f32s(0.0);
            for (a, b) in wide_a.iter().zip(wide_b) {
                wide_sum = simd.mul_add_e_f32s(*a, *b, wide_sum);
            }
            let mut sum = simd.reduce_sum_f32s(wide_sum);
            for (a, b) in rest_a.iter().zip(rest_b) {
                sum += a * b;
            }
            sum
        }
    }
    let len = a.len().min(b.len());
    Arch::new().dispatch(Dot(&a[..len], &b[..len]))
}

/// Scales `vector` to length one. A zero vector is left unchanged.
pub(crate) fn normalize(vector: &mut [f32]) {
    let length = dot(vector, vector).sqrt();
    if length > 0.0 {
        for x in vector {
            *x /= length;
        }
    }
}

/// Adds `weight` times `addend` to `sum`.
pub(crate) fn add_scaled(sum: &mut [f32], addend: &[f32], weight: f32) {
    for (sum, addend) in sum.iter_mut().zip(addend) {
        *sum += weight * addend;
    }
}

/// Folds `values` in 16 independent lanes so that the loop vectorises. The result of `combine` must not
/// depend on the order of the values.
#[inline(always)]
pub(crate) fn fold(values: &[f32], start: f32, combine: impl Fn(f32, f32) -> f32) -> f32 {
    let (chunks, rest) = values.as_chunks::<16>();
    let mut lanes = [start; 16];
    for chunk in chunks {
        for (lane, value) in lanes.iter_mut().zip(chunk) {
            *lane = combine(*lane, *value);
        }
    }
    for half in [8, 4, 2, 1] {
        for lane in 0..half {
            lanes[lane] = combine(lanes[lane], lanes[lane + half]);
        }
    }
    rest.iter().copied().fold(lanes[0], combine)
}

/// Returns the greater value. This compiles to one instruction, unlike `f32::max`, which must handle NaN.
#[inline(always)]
pub(crate) fn greater(a: f32, b: f32) -> f32 {
    if a > b { a } else { b }
}

#[inline(always)]
pub(crate) fn lesser(a: f32, b: f32) -> f32 {
    if a < b { a } else { b }
}

/// Hints the processor to load the cache line at `address`. The address need not be valid.
#[inline(always)]
pub(crate) fn prefetch<T>(_address: *const T) {
    #[cfg(target_arch = "x86_64")]
    if let Some(sse) = pulp::core_arch::x86::Sse::try_new() {
        sse._mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(_address.cast());
    }
}

/// The number of rows in the output of [`matmul`] must be a multiple of this value.
pub(crate) const ROWS: usize = 4;
/// The number of columns in the output of [`matmul`] must be a multiple of this value.
pub(crate) const COLUMNS: usize = 32;

/// Writes the matrix product `left` × `right` to `out`. The matrices are row-major, and `right` and `out`
/// have `columns` columns. If `left` has more columns than `right` has rows, the extra columns are ignored.
pub(crate) fn matmul(left: &[f32], right: &[f32], columns: usize, out: &mut [f32]) {
    Arch::new().dispatch(MatMul { left, right, columns, out });
}

struct MatMul<'a> {
    left: &'a [f32],
    right: &'a [f32],
    columns: usize,
    out: &'a mut [f32],
}

impl WithSimd for MatMul<'_> {
    type Output = ();

    #[allow(clippy::needless_range_loop)]
    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        let depth = self.right.len() / self.columns;
        let stride = self.left.len() / (self.out.len() / self.columns);
        let (right, out) = (S::as_simd_f32s(self.right).0, S::as_mut_simd_f32s(self.out).0);
        let registers = self.columns / S::F32_LANES;
        for (left, out) in self.left.chunks_exact(ROWS * stride).zip(out.chunks_exact_mut(ROWS * registers)) {
            let mut rows = [&left[..depth]; ROWS];
            for row in 0..ROWS {
                rows[row] = &left[row * stride..][..depth];
            }
            for first in (0..registers).step_by(2) {
                let mut sums = [[simd.splat_f32s(0.0); 2]; ROWS];
                for (step, line) in (0..depth).zip(right.chunks_exact(registers)) {
                    let pair = &line[first..][..2];
                    for row in 0..ROWS {
                        let factor = simd.splat_f32s(rows[row][step]);
                        sums[row][0] = simd.mul_add_e_f32s(factor, pair[0], sums[row][0]);
                        sums[row][1] = simd.mul_add_e_f32s(factor, pair[1], sums[row][1]);
                    }
                }
                for row in 0..ROWS {
                    out[row * registers + first..][..2].copy_from_slice(&sums[row]);
                }
            }
        }
    }
}

/// The constant 1.5 × 2²³. Adding it to a small `f32` rounds that number to an integer, which can then be
/// read from the low bits of the sum.
pub(crate) const ROUND: f32 = 12_582_912.0;

/// Returns e^x for x ≤ 0, accurate to about seven digits, in a form that the compiler can vectorise.
#[inline(always)]
pub(crate) fn exp_negative(x: f32) -> f32 {
    let x = if x < -80.0 { -80.0 } else { x };
    let shifted = x * std::f32::consts::LOG2_E + ROUND;
    let r = x - (shifted - ROUND) * std::f32::consts::LN_2;
    let series =
        1.0 + r * (1.0 + r * (0.5 + r * (1.0 / 6.0 + r * (1.0 / 24.0 + r * (1.0 / 120.0 + r / 720.0)))));
    series * f32::from_bits(shifted.to_bits().wrapping_add(127) << 23)
}

/// Returns the GELU activation in its exact form (not the tanh approximation), with erf from Abramowitz and
/// Stegun, formula 7.1.26.
#[inline(always)]
pub(crate) fn gelu(x: f32) -> f32 {
    let z = x.abs() * std::f32::consts::FRAC_1_SQRT_2;
    let t = 1.0 / (1.0 + 0.327_591_1 * z);
    let series =
        t * (0.254_829_6 + t * (-0.284_496_72 + t * (1.421_413_8 + t * (-1.453_152_1 + t * 1.061_405_4))));
    let erf = 1.0 - series * exp_negative(-z * z);
    0.5 * (x + x.abs() * erf)
}

/// Returns the SiLU activation, x / (1 + e^-x).
#[inline(always)]
pub(crate) fn silu(x: f32) -> f32 {
    let decay = exp_negative(-x.abs());
    x * (if x < 0.0 { decay } else { 1.0 }) / (1.0 + decay)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn dot_and_fold_equal_the_plain_loops(values in prop::collection::vec(-1.0..1.0f32, 1..70)) {
            prop_assert!((dot(&values, &values) - values.iter().map(|x| x * x).sum::<f32>()).abs() < 1e-4);
            prop_assert!((fold(&values, 0.0, |a, b| a + b) - values.iter().sum::<f32>()).abs() < 1e-4);
            prop_assert_eq!(fold(&values, f32::MAX, lesser), values.iter().copied().fold(f32::MAX, f32::min));
        }

        #[test]
        fn silu_equals_its_definition(x in -50.0..50.0f32) {
            prop_assert!((silu(x) - x / (1.0 + (-x).exp())).abs() < 1e-4);
        }

        #[test]
        fn exp_is_accurate(x in -60.0..0.0f32) {
            prop_assert!((exp_negative(x) / x.exp() - 1.0).abs() < 1e-5);
        }
    }

    #[test]
    fn gelu_matches_the_normal_distribution() {
        let cases = [(0.0, 0.0), (1.0, 0.841_344_7), (-1.0, -0.158_655_3), (3.0, 2.995_950_3), (-40.0, 0.0)];
        for (x, expected) in cases {
            assert!((gelu(x) - expected).abs() < 1e-6, "gelu({x})");
        }
    }
}
