//! Every limit that toolsift documents. When you change a limit here, change `docs/limits.md` too.

use std::time::Duration;

/// The most bytes of one JSON-RPC message or HTTP body.
pub const MESSAGE_BYTES: usize = 64 << 20;
/// The most bytes of the config file.
pub const CONFIG_BYTES: u64 = 64 << 20;
/// The most bytes of one config value, after its variables are expanded.
pub const EXPANDED_BYTES: usize = 1 << 20;
/// The most characters in the name under which a secret is stored in the system's keychain.
pub const KEY_NAME_CHARS: usize = 128;
/// The deepest nesting of JSON that is parsed. serde_json has the same limit.
pub const NESTING: usize = 127;
/// The most values in a JSON text that is parsed, since each parsed value takes 100 bytes or more.
pub const JSON_VALUES: usize = 200_000;
/// The most memory that parsing may add to all the messages of one JSON-RPC batch together. This is about
/// the memory of `JSON_VALUES` parsed values.
pub const BATCH_GROWTH_BYTES: usize = 160 * JSON_VALUES;
/// The most steps of work for one walk over a JSON Schema. A step is a look at one JSON value.
pub const SCHEMA_STEPS: usize = 500_000;
/// The default capacity of a queue of messages, in bytes.
pub const QUEUE_BYTES: usize = 16 << 20;
/// The most bytes of unanswered requests from one stdio client or one access token. The same limit applies
/// to the requests that one server has not read yet.
pub const IN_FLIGHT_BYTES: usize = 4 * MESSAGE_BYTES;
/// An HTTP body of up to this size is read even when its access token is over a limit, because the body may
/// be an answer to a server's question, or a cancellation.
pub const SMALL_BODY_BYTES: usize = 64 << 10;
/// The most bytes of a call's arguments that the audit log stores.
pub const AUDIT_ARGUMENT_BYTES: usize = 256 << 10;
pub const MESSAGES_PER_BATCH: usize = 1_024;
/// How long a new HTTP connection may stay silent before its first request.
pub const FIRST_REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
/// How long an HTTP connection may stay silent between requests, or within a body. This is longer than the
/// idle timeout of load balancers, so that the load balancer closes the connection first.
pub const NEXT_REQUEST_TIMEOUT: Duration = Duration::from_secs(120);
/// The most pages that are fetched of a server's paginated list, or of an MCP Registry's list.
pub const PAGES_PER_LIST: usize = 2_000;
/// The most items that are kept from one list of a server, such as its tool list.
pub const ITEMS_PER_LIST: usize = 100_000;
pub const QUERY_CHARS: usize = 100_000;
/// The most tools that one `search_tools` call returns.
pub const SEARCH_HITS: usize = 50;
/// The most bytes of a language model's answer to `toolsift enrich`.
pub const CHAT_ANSWER_BYTES: usize = 1 << 20;
pub const REGISTRY_PAGE_BYTES: usize = 16 << 20;
/// The most tools in a `top-k` tool list or in a sidecar selection.
pub const TOP_K: usize = 128;
/// The most tools that a sidecar selection keeps from the conversation's earlier searches.
pub const FOUND_TOOLS: usize = 100;
/// The most own tools in one sidecar request.
pub const OWN_TOOLS: usize = 5_000;
/// The most lists of own tools that stay indexed in memory.
pub const OWN_TOOL_LISTS: u32 = 64;
/// The most tools in the indexes of all cached lists of own tools. Each index also holds the catalog's tools.
pub const OWN_TOOLS_INDEXED: u32 = 40_000;
/// The most vectors of own tools that the store keeps.
pub const OWN_TOOL_VECTORS: i64 = 20_000;
/// The most pairs of a search and a call that the store keeps for `toolsift eval --export`.
pub const OBSERVED_CALLS: i64 = 10_000;
/// How many of a conversation's latest searches contribute tools to a sidecar selection.
pub const PAST_SEARCHES: usize = 16;
/// The most bytes of one file of a skill, which is the Skills extension's limit for a whole skill.
pub const SKILL_FILE_BYTES: u64 = 16 << 20;
/// The most files that a served skill may have, and that are listed of a local skill.
pub const SKILL_FILES: usize = 4_096;
/// The most bytes of a skill's frontmatter.
pub const FRONTMATTER_BYTES: usize = 64 << 10;
/// The most skills that are loaded from the config's folders.
pub const LOCAL_SKILLS: usize = 10_000;
/// The most folders that are searched for skills below each of the config's folders.
pub const SKILL_FOLDERS: usize = 50_000;
/// The most tool calls in one sidecar request.
pub const CALLS_PER_BATCH: usize = 256;
/// The most bytes of the `grep` pattern in a `read_result` call.
pub const GREP_BYTES: usize = 500;
/// The most matching lines that `grep` in `read_result` shows.
pub const GREP_LINES: usize = 5_000;
/// The most lines of context that `grep` in `read_result` shows around a match.
pub const GREP_CONTEXT: usize = 100;
pub const GREP_TIME: Duration = Duration::from_secs(5);
/// The most bytes of the reason that a user gives for declining a call.
pub const REASON_BYTES: usize = 2_000;
/// How long a writing call may take before it is recorded as a run in the store. The run lets the local
/// page tell a slow call from a call whose process has died.
pub const UNTRACKED_WRITE_TIME: Duration = Duration::from_secs(1);
pub const IDEMPOTENCY_KEY_BYTES: usize = 256;
pub const SESSIONS_PER_TOKEN: usize = 4_096;
pub const SESSION_IDLE_TIMEOUT: Duration = Duration::from_secs(60 * 60);
/// The most shell sessions that one daemon keeps.
pub const SHELL_SESSIONS: usize = 256;
/// How long the daemon keeps a shell session's running servers after the session's last command.
pub const SHELL_SESSION_IDLE_TIMEOUT: Duration = Duration::from_secs(30 * 60);
/// The most calls that may be in flight to one server at once.
pub const CALLS_PER_SERVER: usize = 1_024;
/// The most requests that one client may have in flight at once.
pub const REQUESTS_PER_CLIENT: usize = 4_096;
pub const SUBSCRIPTIONS_PER_CLIENT: usize = 1_024;
/// The longest that a call may run while progress notifications keep restarting its timeout. If the call's
/// own timeout is longer, that timeout is the limit.
pub const CALL_DURATION: Duration = Duration::from_secs(6 * 60 * 60);
/// How many times a server may ask the client for more input during one call.
pub const INPUT_ROUNDS: usize = 32;
/// The most questions that a server may ask the client during one MCP task.
pub const TASK_QUESTIONS: usize = 256;
/// The most jobs (calls that continue after their request was answered) that one access token may have. The
/// jobs' arguments together are limited to [`IN_FLIGHT_BYTES`].
pub const JOBS_PER_TOKEN: usize = 256;
/// How long a user has to answer a question from a server.
pub const ANSWER_TIMEOUT: Duration = Duration::from_secs(10 * 60);

/// The most bytes of a script's source code.
pub const SCRIPT_BYTES: usize = 1 << 20;
/// The most processor time that a script may use. Waiting for calls does not count.
pub const SCRIPT_TIME: Duration = Duration::from_secs(10);
pub const SCRIPT_MEMORY: usize = 256 << 20;
/// The most tool calls that one script may make. Timers and reads of stored results count as calls.
pub const SCRIPT_CALLS: usize = 1_000;
/// The most calls of one script that run concurrently. Further calls wait in a queue.
pub const SCRIPT_CALLS_AT_ONCE: usize = 16;
/// The most bytes of arguments and results, summed over all of one script's calls.
pub const SCRIPT_TRAFFIC: usize = 128 << 20;
/// The most bytes that a script may return if long results are not split into pages.
pub const SCRIPT_OUTPUT_BYTES: usize = 1 << 20;
/// The most bytes that a script may return if long results are split into pages.
pub const PAGED_SCRIPT_OUTPUT_BYTES: usize = 16 << 20;
/// The most scripts that one access token may have running at once.
pub const SCRIPTS_PER_TOKEN: usize = 16;

pub fn message_too_large() -> String {
    format!("the message is larger than the limit of {} MiB", MESSAGE_BYTES >> 20)
}

pub fn too_much_in_flight() -> String {
    format!("past the limit of {} MiB of requests in flight", IN_FLIGHT_BYTES >> 20)
}
