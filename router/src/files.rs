//! Writing files that hold private things.

use std::fs::OpenOptions;

/// Options that create a file for its owner alone. On Windows the profile folder is that already.
pub fn private() -> OpenOptions {
    #[allow(unused_mut)]
    let mut options = OpenOptions::new();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options
}
