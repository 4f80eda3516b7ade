//! The facts about a script that its calls need, for approvals and the audit log.

use indexmap::IndexSet;
use tokio_util::sync::CancellationToken;
use toolsift_util::text;

/// The most bytes of a script's code that an approval request shows.
const MAX_SHOWN_BYTES: usize = 4_000;
/// How many of the quoted words in a script are tried as the names of tools.
const MAX_QUOTED_NAMES: usize = 200;

/// A running script, as seen by the calls that it makes.
#[derive(Default)]
pub struct ScriptContext {
    /// The script's idempotency key.
    pub key: String,
    /// A hash of the access token, the code, and the idempotency key if the caller chose one. Approvals "for
    /// this script" are tied to this hash.
    pub identity: String,
    pub code: String,
    /// A token that is cancelled when the script has ended, which withdraws its calls that wait for approval.
    pub ended: CancellationToken,
    /// A lock that is held while the host asks the user about one of the script's calls.
    pub asking: tokio::sync::Mutex<()>,
}

impl ScriptContext {
    /// Returns the start of the script's code, escaped for display in an approval request.
    pub fn shown(&self) -> String {
        let start = &self.code[..self.code.floor_char_boundary(MAX_SHOWN_BYTES)];
        let mut shown = text::escape_unprintable(start.replace('\t', "  ").replace("\r\n", "\n").trim());
        if start.len() < self.code.len() {
            shown += &format!("\n… ({} bytes in all)", self.code.len());
        }
        shown
    }

    /// Returns the quoted strings in the code that may name a tool: the first argument of each `call`, and
    /// any string that contains `__`.
    pub fn quoted_names(&self) -> impl Iterator<Item = &str> {
        let pieces = || self.code.split(['"', '\'', '`']);
        let names = pieces()
            .zip(pieces().skip(1))
            .filter(|(before, word)| before.trim_end().ends_with("call(") || word.contains("__"));
        names.map(|(_, word)| word).collect::<IndexSet<_>>().into_iter().take(MAX_QUOTED_NAMES)
    }
}
