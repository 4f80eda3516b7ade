//! The portable matrix kernel, for Arm and for any processor without a kernel of its own.
//!
//! Stable Rust has no intrinsic for Arm's `sdot` instruction, but the compiler generates `sdot` from these
//! loops. It does so only for signed bytes, and only if each sum is a separate variable. With more than six
//! sums, the compiler uses half-width registers.

#[cfg(target_arch = "aarch64")]
use multiversion::{multiversion, target::match_target};

use super::{Kernel, Operands};

pub(super) const KERNELS: &[Kernel] = &[
    #[cfg(target_arch = "aarch64")]
    Kernel { block: 1, run: dot_product },
    Kernel { block: 1, run: multiply },
];

#[cfg(target_arch = "aarch64")]
#[multiversion(targets("aarch64+dotprod"))]
fn dot_product(_operands: Operands) -> bool {
    match_target! {
        "aarch64+dotprod" => multiply(_operands),
        _ => false,
    }
}

#[inline(always)]
fn multiply(operands: Operands) -> bool {
    const SHIFT: i32 = 128;
    let Operands { weights, tokens, inputs, sums, outputs } = operands;
    let signed: Vec<i8> = tokens.iter().map(|&input| (i32::from(input) - SHIFT) as i8).collect();
    // The inputs were shifted to make them signed. An extra row of ones yields each output's sum of weights,
    // which undoes the shift.
    let ones = vec![1; inputs];
    let mut rows: Vec<&[i8]> = signed.chunks_exact(inputs).collect();
    rows.resize((rows.len() + 1).next_multiple_of(3), &ones);
    let mut found = vec![[0; 2]; rows.len()];
    for (pair, weights) in weights.chunks_exact(2 * inputs).enumerate() {
        for (rows, found) in rows.as_chunks().0.iter().zip(found.as_chunks_mut().0) {
            *found = tile(weights.split_at(inputs), rows);
        }
        let totals = found[rows.len() - 1];
        for (sums, found) in sums.chunks_exact_mut(outputs).zip(&found) {
            sums[2 * pair] = found[0] + SHIFT * totals[0];
            sums[2 * pair + 1] = found[1] + SHIFT * totals[1];
        }
    }
    true
}

/// Returns the dot products of two weight rows with three token rows.
#[inline(always)]
fn tile((x, y): (&[i8], &[i8]), [a, b, c]: &[&[i8]; 3]) -> [[i32; 2]; 3] {
    let len = x.len();
    let (y, a, b, c) = (&y[..len], &a[..len], &b[..len], &c[..len]);
    let (mut ax, mut ay, mut bx, mut by, mut cx, mut cy) = (0, 0, 0, 0, 0, 0);
    for i in 0..len {
        let (x, y) = (i32::from(x[i]), i32::from(y[i]));
        let (a, b, c) = (i32::from(a[i]), i32::from(b[i]), i32::from(c[i]));
        (ax, ay, bx, by, cx, cy) = (ax + a * x, ay + a * y, bx + b * x, by + b * y, cx + c * x, cy + c * y);
    }
    [[ax, ay], [bx, by], [cx, cy]]
}
