//! Saying why a call did not go through, and what to do next.

use super::search::in_full;
use crate::{
    base::text::{excerpt, printable_json},
    catalog::Withheld,
    client::Answer,
    router::{CallError, Via},
    tool::{
        meta_names::{CALL, CALL_READ_ONLY, SEARCH},
        schema::Detail,
    },
    wire::{ErrorCode, Payload, RpcError},
};

const SIGNATURE_BYTES: usize = 6_000;
/// The server wants the user to visit a URL. That is for the host to act on, not the model.
const URL_ELICITATION_REQUIRED: ErrorCode = ErrorCode(-32042);

pub fn explain(error: &CallError) -> String {
    let short = |name: &str| excerpt(name, 100);
    match error {
        // A denied tool is not even admitted to exist.
        CallError::Unknown { withheld: Some((Withheld::ReadOnly, tool)), .. } => {
            format!(
                "{} did not run: it may change things, and access here is read-only. Only the user can change that.",
                tool.name
            )
        }
        CallError::Unknown { withheld: Some((Withheld::Changed, tool)), .. } => {
            format!(
                "{} did not run: its definition has changed. Ask the user to review that with `toolsift approve` in a terminal.",
                tool.name
            )
        }
        CallError::NeedsApproval(name) => format!(
            "{name} did not run: it needs the user's approval. Ask the user to run `toolsift approve` in a terminal, then send exactly the same call again. You cannot approve it yourself."
        ),
        CallError::Declined(name) => {
            format!("{name} did not run: the user declined. Do not try it again unless they ask.")
        }
        CallError::Key(problem) => (*problem).to_owned(),
        CallError::Store { needed_for, reason } => format!(
            "Nothing ran: toolsift cannot reach its store for this call's {needed_for} ({reason}). Try again later."
        ),
        CallError::Unknown { name, nearest, .. } if nearest.is_empty() => {
            format!("There is no tool \"{}\". Find one with {SEARCH}.", short(name))
        }
        CallError::Unknown { name, nearest, .. } => {
            format!(
                "There is no tool \"{}\". Nearest names: {}. Or find one with {SEARCH}.",
                short(name),
                nearest.join(", ")
            )
        }
        CallError::Ambiguous { name, candidates } => {
            format!("Several tools are called \"{}\". Use one of: {}.", short(name), candidates.join(", "))
        }
        CallError::NotReadOnly(tool) => {
            format!(
                "{} is not marked read-only, so {CALL_READ_ONLY} did not run it. Send the same name and arguments to {CALL}.",
                tool.name
            )
        }
        CallError::Invalid { tool, problems } => {
            let mut signatures = Detail::LEVELS.into_iter().map(|detail| in_full(tool, detail));
            let signature = signatures.find(|text| text.len() <= SIGNATURE_BYTES).unwrap_or_default();
            format!(
                "{} did not run. Fix its arguments and call again:\n- {}\n{signature}",
                tool.name,
                problems.join("\n- ")
            )
            .trim_end()
            .to_owned()
        }
        CallError::Unavailable { server, reason } => {
            format!("Nothing ran. Server {} is unavailable: {reason}", short(server))
        }
        CallError::Lost { server, reason } => {
            format!(
                "The call may or may not have taken effect, and was not repeated. Server {} failed: {reason}",
                short(server)
            )
        }
        CallError::Rpc { server, error } => {
            let data =
                error.data.as_ref().map(|data| format!("\n{}", printable_json(data))).unwrap_or_default();
            format!("Server {} answered with error {}: {}{data}", short(server), error.code.0, error.message)
        }
    }
}

/// A call's outcome as MCP has it. Only a result reaches the model, so most errors become one.
pub fn to_reply(outcome: Result<Payload, CallError>, via: Via) -> Answer {
    match outcome {
        Ok(result) => Ok(result),
        Err(CallError::Rpc { error, .. })
            if via == Via::List
                || [URL_ELICITATION_REQUIRED, ErrorCode::MISSING_REQUIRED_CLIENT_CAPABILITY]
                    .contains(&error.code) =>
        {
            Err(error)
        }
        Err(CallError::Unknown { name, nearest, withheld: None | Some((Withheld::Denied, _)) })
            if via == Via::List =>
        {
            let hint =
                nearest.first().map(|nearest| format!(". Did you mean {nearest}?")).unwrap_or_default();
            Err(RpcError::invalid_params(format!("Unknown tool: {}{hint}", excerpt(&name, 100)), None))
        }
        Err(error) => Ok(Payload::error(explain(&error))),
    }
}
