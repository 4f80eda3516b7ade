//! The path of one tool call: its name, arguments, idempotency key, delivery, errors and audit record.

mod arguments;
mod at_most_once;
mod audit_log;
mod failures;
mod generated_arguments;
mod idempotency_keys;
mod tool_names;

use crate::support::*;

/// Returns a tool whose input schema is an object schema with the keywords in `schema`.
fn tool_with_schema(name: &str, schema: Value) -> Value {
    with(tool(name, ""), json!({"inputSchema": with(json!({"type": "object"}), schema)}))
}
