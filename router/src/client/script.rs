//! What a call knows of the script that makes it.

use tokio_util::sync::CancellationToken;

pub struct ScriptRun {
    /// The model may choose this, and use it again.
    pub key: String,
    pub id: String,
    /// A hash of the code, which may differ from one run to the next.
    pub code: String,
    /// Cancelled when the script no longer waits for its calls.
    pub ended: CancellationToken,
    /// Held while the user is asked, since one answer may settle the calls that run beside it.
    pub asking: tokio::sync::Mutex<()>,
}
