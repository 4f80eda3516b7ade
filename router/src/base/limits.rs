//! Every stated limit. `docs/limits.md` gives them to users; keep the two alike.

use std::time::Duration;

pub const MESSAGE_BYTES: usize = 64 << 20;
pub const CONFIG_BYTES: u64 = 64 << 20;
pub const PAGES_PER_LIST: usize = 2_000;
pub const ITEMS_PER_LIST: usize = 100_000;
pub const QUERY_CHARS: usize = 100_000;
pub const SEARCH_HITS: usize = 50;
pub const CHAT_ANSWER_BYTES: usize = 1 << 20;
pub const TOP_K: usize = 128;
pub const CALLS_PER_BATCH: usize = 256;
pub const KEY_BYTES: usize = 256;
pub const SESSIONS: usize = 4_096;
pub const SESSION_IDLE: Duration = Duration::from_secs(60 * 60);
pub const CALLS_PER_SERVER: usize = 1_024;
pub const REQUESTS_PER_CLIENT: usize = 4_096;
pub const SUBSCRIPTIONS_PER_CLIENT: usize = 1_024;
/// Progress restarts a call's timeout, but no call runs longer than this or than that timeout.
pub const CALL_DURATION: Duration = Duration::from_secs(6 * 60 * 60);
/// How often a server may come back for more input in one call.
pub const INPUT_ROUNDS: usize = 32;
/// How long a user has to answer a server's question.
pub const ANSWER_TIME: Duration = Duration::from_secs(10 * 60);

pub fn message_too_large() -> String {
    format!("the message is larger than the limit of {} MiB", MESSAGE_BYTES >> 20)
}
