//! The names of the meta-tools, which are toolsift's own tools. No server's tool may be listed under these
//! names.

pub const SEARCH: &str = "search_tools";
pub const DESCRIBE: &str = "describe_tools";
pub const CALL: &str = "call_tool";
pub const CALL_READ_ONLY: &str = "call_read_only_tool";
/// The four basic meta-tools. `read_result` and `run_script` are not included, since they depend on the
/// config.
pub const ALL: [&str; 4] = [SEARCH, DESCRIBE, CALL, CALL_READ_ONLY];
/// The meta-tool that fetches a stored result. It is offered only if the config lets a result be too long,
/// or a call too slow, for one reply.
pub const READ_RESULT: &str = "read_result";
/// The meta-tool that runs a script. It is offered only if the config enables scripts.
pub const RUN_SCRIPT: &str = "run_script";
