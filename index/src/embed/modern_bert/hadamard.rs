//! A Walsh-Hadamard transform, which makes ModernBERT's values fit in 8 bits.
//!
//! A few of a token's features are far larger than the rest, which quantisation would then round to almost
//! nothing. The transform spreads each feature over many. It is applied to both a linear layer's inputs and
//! its weights, and so changes their product only by the constant factor [`gain`].

use crate::simd::vectorized;

/// Features are mixed only with features that are a multiple of this distance away, so that the transform
/// works on whole SIMD registers and needs no shuffles.
const LANES: usize = 8;

/// Returns the number of features that each feature of a row is spread over. This is also the factor by which
/// transforming two rows multiplies their dot product.
pub(super) fn gain(width: usize) -> usize {
    ((1 << width.trailing_zeros()) / LANES).max(1)
}

/// Transforms each row of `width` values in place.
pub(super) fn transform(rows: &mut [f32], width: usize) {
    let registers = rows.as_chunks_mut::<LANES>().0;
    let gain = gain(width);
    vectorized(
        #[inline(always)]
        || {
            for block in registers.chunks_exact_mut(gain) {
                for stage in 0..gain.ilog2() {
                    for group in block.chunks_exact_mut(2 << stage) {
                        let (first, second) = group.split_at_mut(1 << stage);
                        for (x, y) in first.iter_mut().zip(second) {
                            // The results are stored whole, or else the compiler uses scalar instructions.
                            let (mut sums, mut differences) = (*x, *x);
                            for lane in 0..LANES {
                                sums[lane] += y[lane];
                                differences[lane] -= y[lane];
                            }
                            (*x, *y) = (sums, differences);
                        }
                    }
                }
            }
        },
    );
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::simd::dot;

    proptest! {
        #[test]
        fn the_transform_multiplies_dot_products_by_the_gain(width in prop_oneof![1..70usize, Just(384), Just(1536)]) {
            let mut rows: Vec<_> = (0..2 * width).map(|i| (i as f32 * 0.7).sin()).collect();
            let before = dot(&rows[..width], &rows[width..]);
            transform(&mut rows, width);
            let after = dot(&rows[..width], &rows[width..]) / gain(width) as f32;
            prop_assert!((before - after).abs() < 1e-2, "{} is not {}", after, before);
        }
    }

    #[test]
    fn an_outlier_is_spread_over_many_features() {
        let mut row = [0.0; 384];
        row[5] = 1.0;
        transform(&mut row, 384);
        assert_eq!(row.iter().filter(|value| value.abs() == 1.0).count(), 16);
    }
}
