//! Rotary position embeddings (RoPE), which turn pairs of a head's features by angles that grow with the
//! token's position.

use crate::{embed::folder::MAX_TOKENS, simd::vectorized};

pub(super) struct Rotary {
    /// The number of features in one attention head.
    depth: usize,
    /// For each position, the cosine of each pair's angle, and then the sine of each pair's angle.
    table: Vec<f32>,
}

impl Rotary {
    /// Creates the table for the base wavelength `theta`.
    pub fn new(theta: f32, depth: usize) -> Self {
        let pairs = depth / 2;
        let frequencies: Vec<_> = (0..pairs).map(|pair| theta.powf(-(pair as f32) / pairs as f32)).collect();
        let mut table = Vec::with_capacity(MAX_TOKENS * depth);
        for position in 0..MAX_TOKENS {
            let angles = frequencies.iter().map(|frequency| position as f32 * frequency);
            table.extend(angles.clone().map(f32::cos));
            table.extend(angles.map(f32::sin));
        }
        Self { depth, table }
    }

    /// Rotates each of the `heads` of the token at `position`. A feature in the first half of a head is paired
    /// with the same feature in the second half.
    pub fn rotate(&self, heads: &mut [f32], position: usize) {
        let pairs = self.depth / 2;
        let (cosines, sines) = self.table[position * self.depth..][..self.depth].split_at(pairs);
        vectorized(
            #[inline(always)]
            || {
                for head in heads.chunks_exact_mut(self.depth) {
                    let (first, second) = head.split_at_mut(pairs);
                    for (((x, y), cos), sin) in first.iter_mut().zip(second).zip(cosines).zip(sines) {
                        (*x, *y) = (*x * cos - *y * sin, *y * cos + *x * sin);
                    }
                }
            },
        );
    }
}
