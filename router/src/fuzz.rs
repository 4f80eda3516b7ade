//! Fuzz checks for toolsift's parsers and schema walkers. Each check takes arbitrary bytes, and panics if a
//! property that must hold for every input is broken.
//!
//! The targets in `fuzz/` run the checks under libFuzzer, and `cargo test` runs them on seeded random
//! bytes.

#![allow(clippy::unwrap_used, missing_docs)]

mod files;
mod input;
mod messages;
mod schemas;

pub use files::{config_edits, env_files, toml_edits, variables};
pub use messages::{frames, masking, model_answers, sse};
pub use schemas::{schema_checks, signatures, vendor_schemas};

#[cfg(test)]
mod tests {
    macro_rules! seeded {
        ($($check:ident),*) => {$(
            #[test]
            fn $check() {
                for seed in 0..400 {
                    let mut random = fastrand::Rng::with_seed(seed);
                    // The test runner shows this output only on failure, where the last line names the
                    // failing seed.
                    eprintln!("seed {seed}");
                    super::$check(&(0..random.usize(..160)).map(|_| random.u8(..)).collect::<Vec<_>>());
                }
            }
        )*};
    }

    seeded!(
        frames,
        sse,
        masking,
        model_answers,
        config_edits,
        toml_edits,
        variables,
        env_files,
        signatures,
        vendor_schemas,
        schema_checks
    );
}
