//! Randomized tests that mix calls, scripts and crashes, and then check the upstreams' logs.
//!
//! A seed fixes the steps of a simulation, but not their timing. Two seeds run by default, and
//! `SIMULATION_SEEDS=100` runs a hundred.

mod calls;
mod scripts;

use std::sync::atomic::{AtomicU64, Ordering};

/// Runs `simulate` for each seed, and fails with the list of seeds that panicked. Four seeds run at a time,
/// because a simulation mostly waits.
fn for_each_seed(simulate: fn(u64)) {
    let count = std::env::var("SIMULATION_SEEDS").map_or(2, |count| count.parse().unwrap());
    let next = AtomicU64::new(0);
    let work = || {
        let seeds =
            std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed)).take_while(|seed| *seed < count);
        seeds.filter(|seed| std::panic::catch_unwind(|| simulate(*seed)).is_err()).collect::<Vec<_>>()
    };
    let failed: Vec<_> = std::thread::scope(|scope| {
        [(); 4].map(|()| scope.spawn(work)).into_iter().flat_map(|worker| worker.join().unwrap()).collect()
    });
    assert!(failed.is_empty(), "{} of {count} seeds failed: {failed:?}", failed.len());
}
