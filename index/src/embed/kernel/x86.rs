//! The kernels for x86. Outputs lie across a register's lanes, and each token's group is broadcast.

use std::arch::x86_64::{
    _mm256_add_epi32, _mm256_dpbusd_avx_epi32, _mm256_madd_epi16, _mm256_maddubs_epi16, _mm256_set1_epi16,
    _mm256_set1_epi32, _mm512_dpbusd_epi32, _mm512_set1_epi32,
};

use bytemuck::Pod;
use multiversion::{multiversion, target::match_target};

use super::{GROUP, Kernel, Product};
use crate::simd::prefetch;

/// A block is two registers of outputs.
pub(super) const KERNELS: [Kernel; 4] = [
    Kernel { block: 32, run: avx512_vnni },
    Kernel { block: 16, run: avx_vnni },
    Kernel { block: 32, run: avx512 },
    Kernel { block: 16, run: avx2 },
];

#[multiversion(targets("x86_64+avx512f+avx512vnni"))]
fn avx512_vnni(_product: Product) -> bool {
    match_target! {
        "x86_64+avx512f+avx512vnni" => {
            let dot = |sums, token, weights| _mm512_dpbusd_epi32(sums, token, weights);
            multiply::<_, 8>(_product, |group| _mm512_set1_epi32(group), dot);
            true
        },
        _ => false,
    }
}

#[multiversion(targets("x86_64+avx2+avxvnni"))]
fn avx_vnni(_product: Product) -> bool {
    match_target! {
        "x86_64+avx2+avxvnni" => {
            let dot = |sums, token, weights| _mm256_dpbusd_avx_epi32(sums, token, weights);
            multiply::<_, 6>(_product, |group| _mm256_set1_epi32(group), dot);
            true
        },
        _ => false,
    }
}

/// Through `pulp`, since `multiversion` refuses AVX-512 on processors before Ice Lake.
fn avx512(product: Product) -> bool {
    let Some(simd) = pulp::x86::V4::try_new() else { return false };
    let (words, bytes) = (simd.avx512f, simd.avx512bw);
    simd.vectorize(
        #[inline(always)]
        || {
            multiply::<_, 8>(
                product,
                #[inline(always)]
                |group| words._mm512_set1_epi32(group),
                #[inline(always)]
                |sums, token, weights| {
                    let pairs = bytes._mm512_maddubs_epi16(token, weights);
                    words._mm512_add_epi32(sums, bytes._mm512_madd_epi16(pairs, words._mm512_set1_epi16(1)))
                },
            )
        },
    );
    true
}

#[multiversion(targets("x86_64+avx2"))]
fn avx2(_product: Product) -> bool {
    match_target! {
        "x86_64+avx2" => {
            let dot = |sums, token, weights| {
                _mm256_add_epi32(sums, _mm256_madd_epi16(_mm256_maddubs_epi16(token, weights), _mm256_set1_epi16(1)))
            };
            multiply::<_, 4>(_product, |group| _mm256_set1_epi32(group), dot);
            true
        },
        _ => false,
    }
}

/// Takes `TOKENS` at a time, which is as many as there are registers `R` for. A block of weights
/// stays in the nearest cache while all tokens pass it.
#[inline(always)]
fn multiply<R: Pod, const TOKENS: usize>(
    product: Product,
    broadcast: impl Fn(i32) -> R + Copy,
    dot: impl Fn(R, R, R) -> R + Copy,
) {
    let Product { weights, tokens, inputs, sums, outputs } = product;
    let (block, count) = (size_of::<[R; 2]>() / GROUP, tokens.len() / inputs);
    for (number, weights) in weights.chunks_exact(block * inputs).enumerate() {
        let mut done = 0;
        while done < count {
            let (tokens, sums) = (&tokens[done * inputs..], &mut sums[done * outputs + number * block..]);
            done += match count - done {
                left if left >= TOKENS => tile::<R, TOKENS>(weights, tokens, sums, outputs, broadcast, dot),
                4.. => tile::<R, 4>(weights, tokens, sums, outputs, broadcast, dot),
                2.. => tile::<R, 2>(weights, tokens, sums, outputs, broadcast, dot),
                _ => tile::<R, 1>(weights, tokens, sums, outputs, broadcast, dot),
            };
        }
    }
}

/// One block for the first `N` tokens. Returns `N`.
// Plain loops: a closure that is written here would be compiled without the vector instructions.
#[allow(clippy::needless_range_loop)]
#[inline(always)]
fn tile<R: Pod, const N: usize>(
    weights: &[i8],
    tokens: &[u8],
    sums: &mut [i32],
    outputs: usize,
    broadcast: impl Fn(i32) -> R,
    dot: impl Fn(R, R, R) -> R,
) -> usize {
    let (step, tokens) = (size_of::<[R; 2]>(), tokens.as_chunks::<GROUP>().0);
    let groups = weights.len() / step;
    let (mut rows, mut totals) = ([&tokens[..groups]; N], [[R::zeroed(); 2]; N]);
    for token in 0..N {
        rows[token] = &tokens[token * groups..][..groups];
    }
    for (group, pair) in (0..groups).zip(weights.chunks_exact(step)) {
        // The next block, since a short text would otherwise wait for memory.
        for line in 0..step / 64 {
            prefetch(pair.as_ptr().wrapping_add(weights.len() + 64 * line));
        }
        let [first, second]: [R; 2] = bytemuck::pod_read_unaligned(bytemuck::cast_slice(pair));
        for token in 0..N {
            let inputs = broadcast(i32::from_ne_bytes(rows[token][group]));
            totals[token] = [dot(totals[token][0], inputs, first), dot(totals[token][1], inputs, second)];
        }
    }
    for token in 0..N {
        sums[token * outputs..][..step / GROUP].copy_from_slice(bytemuck::cast_slice(&totals[token]));
    }
    N
}

/// The widest kernels' loops, with their instructions spelt out, so that they are tested on any processor.
#[cfg(test)]
pub(super) const SPELT_OUT: Kernel = Kernel {
    block: 32,
    run: |product| {
        let dot = |sums: [i32; 16], token: [i32; 16], weights: [i32; 16]| {
            std::array::from_fn(|lane| {
                let pairs = token[lane].to_ne_bytes().into_iter().zip(weights[lane].to_ne_bytes());
                sums[lane]
                    + pairs.map(|(input, weight)| i32::from(input) * i32::from(weight as i8)).sum::<i32>()
            })
        };
        multiply::<_, 8>(product, |group| [group; 16], dot);
        true
    },
};
