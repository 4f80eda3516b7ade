//! What a call knows of the script that makes it.

use indexmap::IndexSet;
use tokio_util::sync::CancellationToken;
use toolsift_util::text;

const SHOWN_BYTES: usize = 4_000;
/// How many of the quoted words in a script are tried as the names of tools.
const QUOTED_NAMES: usize = 200;

#[derive(Default)]
pub struct ScriptRun {
    pub key: String,
    /// A hash of the token, the code, and the key if the caller chose it. Approvals "for this script" belong to it.
    pub identity: String,
    pub code: String,
    /// Cancelled when the script no longer waits for its calls.
    pub ended: CancellationToken,
    /// Held while the user is asked about one of its calls.
    pub asking: tokio::sync::Mutex<()>,
}

impl ScriptRun {
    /// The start of the code, for whoever is asked to approve.
    pub fn shown(&self) -> String {
        let start = &self.code[..self.code.floor_char_boundary(SHOWN_BYTES)];
        let mut shown = text::escape_unprintable(start.replace('\t', "  ").replace("\r\n", "\n").trim());
        shown.extend(
            (start.len() < self.code.len()).then(|| format!("\n… ({} bytes in all)", self.code.len())),
        );
        shown
    }

    /// The quoted words that may name a tool: the first argument of a `call`, and any that has a server's prefix.
    pub fn quoted_names(&self) -> impl Iterator<Item = &str> {
        let pieces = || self.code.split(['"', '\'', '`']);
        let names = pieces()
            .zip(pieces().skip(1))
            .filter(|(before, word)| before.trim_end().ends_with("call(") || word.contains("__"));
        names.map(|(_, word)| word).collect::<IndexSet<_>>().into_iter().take(QUOTED_NAMES)
    }
}
