//! Every stated limit. `docs/limits.md` gives them to users; keep the two alike.

use std::time::Duration;

pub const MESSAGE_BYTES: usize = 64 << 20;
pub const CONFIG_BYTES: u64 = 64 << 20;
/// Of a value in the config, once its variables are filled in.
pub const EXPANDED_BYTES: usize = 1 << 20;
pub const KEY_NAME_CHARS: usize = 128;
/// serde_json's own limit.
pub const NESTING: usize = 127;
/// A parsed JSON value takes a hundred bytes or more, so no text with more values is parsed.
pub const TREE_VALUES: usize = 200_000;
/// What that many values take. All the messages of a batch share it.
pub const BATCH_GROWTH_BYTES: usize = 160 * TREE_VALUES;
pub const SCHEMA_STEPS: usize = 500_000;
pub const QUEUE_BYTES: usize = 16 << 20;
/// Of one stdio client's or one token's requests in flight, and of what one server has yet to read.
pub const IN_FLIGHT_BYTES: usize = 4 * MESSAGE_BYTES;
/// A body this short may be an answer or a cancellation, so it is read whatever its token has used up.
pub const SMALL_BODY: usize = 64 << 10;
pub const AUDIT_ARGUMENT_BYTES: usize = 256 << 10;
pub const MESSAGES_PER_BATCH: usize = 1_024;
/// How long a new connection has to send a request's headers, and a used one to send the next's.
pub const FIRST_REQUEST: Duration = Duration::from_secs(10);
/// Longer than load balancers keep an idle connection, so that they are the ones to close it.
pub const NEXT_REQUEST: Duration = Duration::from_secs(120);
pub const PAGES_PER_LIST: usize = 2_000;
pub const ITEMS_PER_LIST: usize = 100_000;
pub const QUERY_CHARS: usize = 100_000;
pub const SEARCH_HITS: usize = 50;
pub const CHAT_ANSWER_BYTES: usize = 1 << 20;
pub const REGISTRY_PAGE_BYTES: usize = 16 << 20;
pub const TOP_K: usize = 128;
/// Of the tools that a conversation's searches found, and of those searches.
pub const FOUND_TOOLS: usize = 100;
pub const PAST_SEARCHES: usize = 16;
pub const CALLS_PER_BATCH: usize = 256;
pub const GREP_BYTES: usize = 500;
pub const GREP_LINES: usize = 5_000;
pub const GREP_CONTEXT: usize = 100;
pub const GREP_TIME: Duration = Duration::from_secs(5);
/// Of the reason for a no.
pub const REASON_BYTES: usize = 2_000;
/// A write that takes longer gets a run, so that the page can tell it from one whose process has died.
pub const UNTRACKED_WRITE: Duration = Duration::from_secs(1);
pub const KEY_BYTES: usize = 256;
pub const SESSIONS_PER_TOKEN: usize = 4_096;
pub const SESSION_IDLE: Duration = Duration::from_secs(60 * 60);
pub const CALLS_PER_SERVER: usize = 1_024;
pub const REQUESTS_PER_CLIENT: usize = 4_096;
pub const SUBSCRIPTIONS_PER_CLIENT: usize = 1_024;
/// Progress restarts a call's timeout, but no call runs longer than this or than that timeout.
pub const CALL_DURATION: Duration = Duration::from_secs(6 * 60 * 60);
/// How often a server may come back for more input in one call.
pub const INPUT_ROUNDS: usize = 32;
pub const TASK_QUESTIONS: usize = 256;
/// Calls of one token that go on after their request. They share [`IN_FLIGHT_BYTES`].
pub const JOBS_PER_TOKEN: usize = 256;
/// How long a user has to answer a server's question.
pub const ANSWER_TIME: Duration = Duration::from_secs(10 * 60);

pub const SCRIPT_BYTES: usize = 1 << 20;
pub const SCRIPT_TIME: Duration = Duration::from_secs(10);
pub const SCRIPT_MEMORY: usize = 256 << 20;
/// Timers and stored results count too.
pub const SCRIPT_CALLS: usize = 1_000;
/// The others wait their turn.
pub const SCRIPT_CALLS_AT_ONCE: usize = 16;
/// Of the arguments and results of all of one script's calls.
pub const SCRIPT_TRAFFIC: usize = 128 << 20;
/// Of what a script returns, without paging and with it.
pub const SCRIPT_OUTPUT: [usize; 2] = [1 << 20, 16 << 20];
pub const SCRIPTS_PER_TOKEN: usize = 16;

pub fn message_too_large() -> String {
    format!("the message is larger than the limit of {} MiB", MESSAGE_BYTES >> 20)
}

pub fn too_much_in_flight() -> String {
    format!("past the limit of {} MiB of requests in flight", IN_FLIGHT_BYTES >> 20)
}
