//! Writes a tool's signature for a model, in search replies and after a call with wrong arguments.

use toolsift_protocol::tool::{
    meta_names::{CALL, CALL_READ_ONLY, DESCRIBE},
    schema::{self, SignatureDetail},
};
use toolsift_util::text::excerpt;

use crate::catalog::Tool;

/// The most bytes that a signature may add to an error.
const MAX_BYTES_IN_ERROR: usize = 6_000;

/// Returns the text that follows a tool's name in a reply: the meta-tool to call it with, and its real names
/// if the name obscures them.
pub fn how_to_call(tool: &Tool) -> String {
    let call_tool = if tool.is_read_only() { CALL_READ_ONLY } else { CALL };
    match tool.real_name() {
        Some(real) => format!("[{call_tool}] ({real})"),
        None => format!("[{call_tool}]"),
    }
}

/// Returns a tool's name, description and all its arguments at this level of `detail`, with a note if
/// anything was shortened.
pub fn in_full(tool: &Tool, detail: SignatureDetail) -> String {
    let schema = tool.definition.schema();
    let write = |detail: SignatureDetail| {
        let description = excerpt(tool.description(), detail.description_bytes.saturating_mul(4).max(200));
        let description = if description.is_empty() { description } else { format!("  {description}\n") };
        let signature = schema::signature(&schema, detail).replace('\n', "\n  ");
        format!("\n{} {}\n{description}  arguments: {signature}\n", tool.name, how_to_call(tool))
    };
    let text = write(detail);
    let is_whole = text == write(SignatureDetail::LEVELS[0]);
    if is_whole { text } else { format!("{text}  (shortened; {DESCRIBE} gives all)\n") }
}

/// Returns the text to append when toolsift itself has rejected a call's arguments. It is empty if the
/// signature is too long.
pub fn after_invalid_arguments(tool: &Tool) -> String {
    most_detailed(|detail| in_full(tool, detail)).unwrap_or_default()
}

/// Returns the text to append to a server's error that wrong arguments may have caused.
pub fn after_server_error(tool: &Tool) -> String {
    let signature = most_detailed(|detail| schema::signature(&tool.definition.checker().schema, detail));
    let signature = signature.unwrap_or_else(|| "too long to show here".into());
    format!("The signature of {} is {}", tool.name, signature.replace('\n', "\n  "))
}

/// Returns the most detailed text from `write` that is short enough to add to an error.
fn most_detailed(write: impl Fn(SignatureDetail) -> String) -> Option<String> {
    SignatureDetail::LEVELS.into_iter().map(write).find(|text| text.len() <= MAX_BYTES_IN_ERROR)
}
