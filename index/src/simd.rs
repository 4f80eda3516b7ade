//! The arithmetic of attention and of the vector scan.
//!
//! Instructions are chosen at run time, so one binary is fast on every processor of its kind.

use pulp::{Arch, Simd, WithSimd};

/// Runs `work` compiled for this processor's widest vectors. Only inlined code benefits.
#[inline(always)]
pub(crate) fn vectorized<T>(work: impl FnOnce() -> T) -> T {
    Arch::new().dispatch(work)
}

/// The dot product, which is the cosine of two unit vectors.
pub(crate) fn dot(a: &[f32], b: &[f32]) -> f32 {
    struct Dot<'a>(&'a [f32], &'a [f32]);
    impl WithSimd for Dot<'_> {
        type Output = f32;
        #[inline(always)]
        fn with_simd<S: Simd>(self, simd: S) -> f32 {
            dot_with(simd, self.0, self.1)
        }
    }
    let len = a.len().min(b.len());
    Arch::new().dispatch(Dot(&a[..len], &b[..len]))
}

// Plain loops: closures here would be compiled without the vector instructions.
#[inline(always)]
fn dot_with<S: Simd>(simd: S, a: &[f32], b: &[f32]) -> f32 {
    let ((wide_a, rest_a), (wide_b, rest_b)) = (S::as_simd_f32s(a), S::as_simd_f32s(b));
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

/// Scales `vector` to length one, unless it is zero.
pub(crate) fn normalize(vector: &mut [f32]) {
    let length = dot(vector, vector).sqrt();
    if length > 0.0 {
        vector.iter_mut().for_each(|x| *x /= length);
    }
}

/// Adds `weight` times `addend` to `sum`.
pub(crate) fn add_scaled(sum: &mut [f32], addend: &[f32], weight: f32) {
    sum.iter_mut().zip(addend).for_each(|(s, a)| *s += weight * a);
}

/// Fills `out[i][j]` with the dot product of row `i` of `left` and row `j` of `right`.
pub(crate) fn cross(left: &[f32], right: &[f32], width: usize, out: &mut [f32]) {
    Arch::new().dispatch(Cross { left, right, width, out });
}

struct Cross<'a> {
    left: &'a [f32],
    right: &'a [f32],
    width: usize,
    out: &'a mut [f32],
}

impl WithSimd for Cross<'_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        let Cross { left, right, width, out } = self;
        for (a, out) in left.chunks_exact(width).zip(out.chunks_exact_mut(right.len() / width)) {
            for (b, out) in right.chunks_exact(width).zip(out) {
                *out = dot_with(simd, a, b);
            }
        }
    }
}

/// e^x for x ≤ 0, to about seven digits, in a form that the compiler vectorises.
#[inline(always)]
pub(crate) fn exp_negative(x: f32) -> f32 {
    // Adding this rounds to a whole number, which lands in the low bits of the mantissa.
    const ROUND: f32 = 12_582_912.0;
    let x = if x < -80.0 { -80.0 } else { x };
    let shifted = x * std::f32::consts::LOG2_E + ROUND;
    let r = x - (shifted - ROUND) * std::f32::consts::LN_2;
    let series =
        1.0 + r * (1.0 + r * (0.5 + r * (1.0 / 6.0 + r * (1.0 / 24.0 + r * (1.0 / 120.0 + r / 720.0)))));
    series * f32::from_bits(shifted.to_bits().wrapping_add(127) << 23)
}

/// The exact GELU, with erf from Abramowitz and Stegun 7.1.26.
#[inline(always)]
pub(crate) fn gelu(x: f32) -> f32 {
    let z = x.abs() * std::f32::consts::FRAC_1_SQRT_2;
    let t = 1.0 / (1.0 + 0.327_591_1 * z);
    let series =
        t * (0.254_829_6 + t * (-0.284_496_72 + t * (1.421_413_8 + t * (-1.453_152_1 + t * 1.061_405_4))));
    let erf = 1.0 - series * exp_negative(-z * z);
    0.5 * (x + x.abs() * erf)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn cross_equals_the_plain_sums(rows in 1..9usize, columns in 1..11usize, width in 1..70usize) {
            let matrix = |rows: usize, step: f32| (0..rows * width).map(|i| (i as f32 * step).sin()).collect::<Vec<_>>();
            let (left, right) = (matrix(rows, 0.7), matrix(columns, 1.3));
            let mut out = vec![f32::NAN; rows * columns];
            cross(&left, &right, width, &mut out);
            for (i, a) in left.chunks(width).enumerate() {
                for (j, b) in right.chunks(width).enumerate() {
                    let plain: f32 = a.iter().zip(b).map(|(a, b)| a * b).sum();
                    prop_assert!((out[i * columns + j] - plain).abs() < 1e-4);
                    prop_assert_eq!(out[i * columns + j], dot(a, b));
                }
            }
        }

        #[test]
        fn exp_is_accurate(x in -60.0..0.0f32) {
            prop_assert!((exp_negative(x) / x.exp() - 1.0).abs() < 1e-5);
        }
    }

    #[test]
    fn gelu_matches_the_normal_distribution() {
        for (x, expected) in
            [(0.0, 0.0), (1.0, 0.841_344_7), (-1.0, -0.158_655_3), (3.0, 2.995_950_3), (-40.0, 0.0)]
        {
            assert!((gelu(x) - expected).abs() < 1e-6, "gelu({x})");
        }
    }
}
