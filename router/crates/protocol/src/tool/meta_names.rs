//! The names of the meta-tools, which no server's tool may take.

pub const SEARCH: &str = "search_tools";
pub const DESCRIBE: &str = "describe_tools";
pub const CALL: &str = "call_tool";
pub const CALL_READ_ONLY: &str = "call_read_only_tool";
pub const ALL: [&str; 4] = [SEARCH, DESCRIBE, CALL, CALL_READ_ONLY];
/// A fifth, which exists only where a call may be too long or too slow for one reply.
pub const READ_RESULT: &str = "read_result";
/// A sixth, which exists only where scripts are on.
pub const RUN_SCRIPT: &str = "run_script";
