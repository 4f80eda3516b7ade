//! Saying why a call did not go through, and what to do next.

use toolsift_protocol::{
    client::Answer,
    tool::schema::Detail,
    wire,
    wire::{ErrorCode, Payload, RpcError},
};
use toolsift_util::text::excerpt;

use super::search::in_full;
use crate::{
    call::{CallError, Via},
    catalog::Withheld,
};

const SIGNATURE_BYTES: usize = 6_000;
/// The errors that a host acts on itself.
const FOR_THE_HOST: [ErrorCode; 2] =
    [wire::URL_ELICITATION_REQUIRED, ErrorCode::MISSING_REQUIRED_CLIENT_CAPABILITY];

/// The error's message and, for wrong arguments, the right ones.
pub fn explain(error: &CallError) -> String {
    let CallError::Invalid { tool, .. } = error else { return error.to_string() };
    let mut signatures = Detail::LEVELS.into_iter().map(|detail| in_full(tool, detail));
    let signature = signatures.find(|text| text.len() <= SIGNATURE_BYTES).unwrap_or_default();
    format!("{error}\n{signature}").trim_end().to_owned()
}

/// Only a result reaches the model, so most errors become one.
pub fn to_answer(error: CallError, via: Via) -> Answer {
    match error {
        CallError::Rpc { error, .. } if via == Via::List || FOR_THE_HOST.contains(&error.code) => Err(error),
        CallError::Unknown { name, nearest, withheld: None | Some((Withheld::Denied, _)) }
            if via == Via::List =>
        {
            let hint =
                nearest.first().map(|nearest| format!(". Did you mean {nearest}?")).unwrap_or_default();
            Err(wire::invalid_params(format!("Unknown tool: {}{hint}", excerpt(&name, 100))))
        }
        error => Ok(Payload::error(explain(&error))),
    }
}

/// Whether `error` would put more than `limit` bytes before a model.
pub fn is_past(error: &RpcError, limit: usize) -> bool {
    !FOR_THE_HOST.contains(&error.code) && error.to_string().len() > limit
}
