//! The matrix kernels for x86. Each lane of a register accumulates one output, and each group of a token's
//! inputs is broadcast to all lanes.

use std::arch::x86_64::{
    _mm256_add_epi32, _mm256_dpbusd_avx_epi32, _mm256_madd_epi16, _mm256_maddubs_epi16, _mm256_set1_epi16,
    _mm256_set1_epi32, _mm512_dpbusd_epi32, _mm512_set1_epi32,
};

use bytemuck::Pod;
use multiversion::{multiversion, target::match_target};

use super::{GROUP, Kernel, Operands};
use crate::simd::prefetch;

/// The x86 kernels, fastest first. Each kernel's block is as many outputs as fit in two registers.
pub(super) const KERNELS: [Kernel; 4] = [
    Kernel { block: 32, run: avx512_vnni },
    Kernel { block: 16, run: avx_vnni },
    Kernel { block: 32, run: avx512 },
    Kernel { block: 16, run: avx2 },
];

#[multiversion(targets("x86_64+avx512f+avx512vnni"))]
fn avx512_vnni(_operands: Operands) -> bool {
    match_target! {
        "x86_64+avx512f+avx512vnni" => {
            let dot = |sums, token, weights| _mm512_dpbusd_epi32(sums, token, weights);
            multiply::<_, 8>(_operands, |group| _mm512_set1_epi32(group), dot);
            true
        },
        _ => false,
    }
}

#[multiversion(targets("x86_64+avx2+avxvnni"))]
fn avx_vnni(_operands: Operands) -> bool {
    match_target! {
        "x86_64+avx2+avxvnni" => {
            let dot = |sums, token, weights| _mm256_dpbusd_avx_epi32(sums, token, weights);
            multiply::<_, 6>(_operands, |group| _mm256_set1_epi32(group), dot);
            true
        },
        _ => false,
    }
}

/// Runs the AVX-512 kernel without VNNI. It dispatches through `pulp`, because `multiversion` rejects AVX-512
/// on processors older than Ice Lake.
fn avx512(operands: Operands) -> bool {
    let Some(simd) = pulp::x86::V4::try_new() else { return false };
    let (words, bytes) = (simd.avx512f, simd.avx512bw);
    simd.vectorize(
        #[inline(always)]
        || {
            multiply::<_, 8>(
                operands,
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
fn avx2(_operands: Operands) -> bool {
    match_target! {
        "x86_64+avx2" => {
            let dot = |sums, token, weights| {
                _mm256_add_epi32(sums, _mm256_madd_epi16(_mm256_maddubs_epi16(token, weights), _mm256_set1_epi16(1)))
            };
            multiply::<_, 4>(_operands, |group| _mm256_set1_epi32(group), dot);
            true
        },
        _ => false,
    }
}

/// Multiplies with registers of type `R`, for `TOKENS` tokens at a time, which is as many as the processor
/// has registers for. Each block of weights stays in the L1 cache while all tokens are multiplied by it.
#[inline(always)]
fn multiply<R: Pod, const TOKENS: usize>(
    operands: Operands,
    broadcast: impl Fn(i32) -> R + Copy,
    dot: impl Fn(R, R, R) -> R + Copy,
) {
    let Operands { weights, tokens, inputs, sums, outputs } = operands;
    let block = size_of::<[R; 2]>() / GROUP;
    let count = tokens.len() / inputs;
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

/// Multiplies one block of weights by the first `N` tokens, and returns `N`.
// This function uses plain loops, because a closure written here would be compiled without the SIMD
// instructions.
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
    let step = size_of::<[R; 2]>();
    let tokens = tokens.as_chunks::<GROUP>().0;
    let groups = weights.len() / step;
    let mut rows = [&tokens[..groups]; N];
    let mut totals = [[R::zeroed(); 2]; N];
    for token in 0..N {
        rows[token] = &tokens[token * groups..][..groups];
    }
    for (group, pair) in (0..groups).zip(weights.chunks_exact(step)) {
        // The next block of weights is prefetched, since a short text would otherwise wait for memory.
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

/// A kernel that runs the AVX-512 kernels' loops with emulated instructions, so that those loops are tested
/// on any processor.
#[cfg(test)]
pub(super) const EMULATED: Kernel = Kernel {
    block: 32,
    run: |operands| {
        let dot = |sums: [i32; 16], token: [i32; 16], weights: [i32; 16]| {
            std::array::from_fn(|lane| {
                let weights = weights[lane].to_ne_bytes().map(|weight| i32::from(weight as i8));
                let pairs = token[lane].to_ne_bytes().into_iter().zip(weights);
                pairs.fold(sums[lane], |sum, (input, weight)| sum + i32::from(input) * weight)
            })
        };
        multiply::<_, 8>(operands, |group| [group; 16], dot);
        true
    },
};
