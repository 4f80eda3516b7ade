//! What a call knows of the script that makes it.

use tokio_util::sync::CancellationToken;

use crate::base::{hash_of, text};

const SHOWN_BYTES: usize = 4_000;

pub struct ScriptRun {
    /// The model may choose this, and use it again.
    pub key: String,
    pub id: String,
    /// A hash of the code, which may differ from one run to the next.
    pub code: String,
    /// The start of the code, for whoever is asked to approve.
    pub shown: String,
    /// Cancelled when the script no longer waits for its calls.
    pub ended: CancellationToken,
    /// Held while the user is asked, since one answer may settle the calls that run beside it.
    pub asking: tokio::sync::Mutex<()>,
}

impl ScriptRun {
    pub fn new(key: String, id: String, code: &str) -> Self {
        let start = &code[..code.floor_char_boundary(SHOWN_BYTES)];
        let mut shown = text::escape_unprintable(start.replace('\t', "  ").replace("\r\n", "\n").trim());
        shown.extend((start.len() < code.len()).then(|| format!("\n… ({} bytes in all)", code.len())));
        Self { key, id, code: hash_of(code), shown, ended: Default::default(), asking: Default::default() }
    }
}
