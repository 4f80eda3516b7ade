//! The errors that end a call without a result. A model reads the messages, so each says what to do next.

use std::{fmt, sync::Arc};

use toolsift_protocol::{
    tool::meta_names::{CALL, CALL_READ_ONLY, DESCRIBE, SEARCH},
    wire::RpcError,
};
use toolsift_store::AuditOutcome;
use toolsift_upstream::RequestError;
use toolsift_util::text::{excerpt, printable_json};

use crate::{
    approvals::WHERE_TO_ANSWER,
    catalog::{Catalog, Server, Tool, WithheldReason},
    signature,
};

/// Completes "this idempotency_key was used …" when the key was first used with a server of a different
/// identity.
pub const OTHER_SERVER: &str = "with another tool or server, in another project's folder, or before the server's entry changed or toolsift was upgraded";

/// The reason that a call has no result. A variant's lone `String` is the tool's name.
pub enum CallError {
    /// No tool that the caller may use has this name. `withheld` is set if a rule hides a tool of that name.
    Unknown { name: String, nearest: Vec<String>, withheld: Option<(WithheldReason, Arc<Tool>)> },
    /// An inexact name matches several tools.
    Ambiguous { name: String, candidates: Vec<String> },
    /// The tool is one of the client's own tools, which toolsift cannot run.
    OwnTool(String),
    /// The idempotency key is too long, or contains a NUL.
    BadKey,
    /// The idempotency key was first used with another tool or other arguments.
    KeyReused,
    /// The idempotency key was first used with another server, or before the server's entry changed.
    KeyOfOtherServer,
    /// The first call with this idempotency key may have run, but left no result.
    KeyOutcomeUnknown,
    /// `call_read_only_tool` was asked to run a tool that may write.
    NotReadOnly(Arc<Tool>),
    /// The arguments do not fit the tool's schema.
    Invalid { tool: Arc<Tool>, problems: Vec<String> },
    /// The call cannot wait for approval, so the caller must send it again once the user has approved it.
    NeedsApproval(String),
    /// The user declined the call.
    Declined { name: String, reason: String },
    /// The approval request timed out.
    Unanswered(String),
    /// The call was cancelled before it was sent.
    Withdrawn(String),
    /// The tool or its server's entry changed while the call waited for approval.
    ChangedMeanwhile(String),
    /// The call was not sent, because toolsift could not reach its store.
    Store { needed_for: &'static str, reason: String },
    /// The server never received the call.
    Unavailable { server: String, reason: String },
    /// The server failed after the call may have reached it, so the call may have run.
    Lost { server: String, reason: String },
    /// The server answered with a JSON-RPC error.
    Rpc { server: String, error: RpcError },
}

/// Returns the error's message for a model. If the arguments were invalid, the tool's signature follows.
pub fn explain(error: &CallError) -> String {
    let CallError::Invalid { tool, .. } = error else { return error.to_string() };
    format!("{error}\n{}", signature::after_invalid_arguments(tool)).trim_end().to_owned()
}

impl CallError {
    /// Returns the outcome that the audit log records for this error.
    pub(super) fn outcome(&self) -> AuditOutcome {
        match self {
            Self::Unknown { withheld: Some(_), .. } => AuditOutcome::Denied,
            Self::Unknown { .. } | Self::Ambiguous { .. } | Self::Invalid { .. } => AuditOutcome::Invalid,
            Self::OwnTool(_) => AuditOutcome::Invalid,
            Self::BadKey | Self::KeyReused | Self::KeyOfOtherServer => AuditOutcome::Refused,
            Self::KeyOutcomeUnknown | Self::NotReadOnly(_) | Self::Store { .. } => AuditOutcome::Refused,
            Self::NeedsApproval(_) | Self::Declined { .. } => AuditOutcome::Unconfirmed,
            Self::Unanswered(_) | Self::Withdrawn(_) | Self::ChangedMeanwhile(_) => AuditOutcome::Unconfirmed,
            Self::Unavailable { .. } => AuditOutcome::Failed,
            Self::Lost { .. } => AuditOutcome::Unknown,
            Self::Rpc { .. } => AuditOutcome::Error,
        }
    }

    /// Returns the error for a name that matches no tool, or several tools.
    pub fn unresolved(catalog: &Catalog, name: &str, matches: &[&Arc<Tool>]) -> Self {
        if !matches.is_empty() {
            let candidates = matches.iter().take(20).map(|tool| tool.label()).collect();
            return Self::Ambiguous { name: name.to_owned(), candidates };
        }
        let nearest = catalog.nearest_names(name).into_iter().map(str::to_owned).collect();
        Self::Unknown { name: name.to_owned(), nearest, withheld: catalog.withheld(name).cloned() }
    }

    pub(crate) fn from_failure(server: &Server, failure: impl Into<RequestError>) -> Self {
        let server = server.name.clone();
        match failure.into() {
            RequestError::Rpc(error) => Self::Rpc { server, error },
            RequestError::NotSent(reason) => Self::Unavailable { server, reason },
            RequestError::Lost(reason) => Self::Lost { server, reason },
        }
    }

    /// Returns a function for `map_err` that wraps a failure of the store. `needed_for` names what the call
    /// had to read or write.
    pub(super) fn store<E: fmt::Display>(needed_for: &'static str) -> impl FnOnce(E) -> Self {
        move |error| Self::Store { needed_for, reason: format!("{error:#}") }
    }
}

impl fmt::Display for CallError {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let short = |name: &str| excerpt(name, 100);
        match self {
            Self::Unknown { withheld: Some((WithheldReason::ReadOnly, tool)), .. } => write!(f, "{} did not run: it may change things, and access here is read-only. Only the user can change that.", tool.name),
            Self::Unknown { withheld: Some((WithheldReason::Changed, tool)), .. } => write!(f, "{} did not run: its definition has changed, or the accepted one cannot be read from the store. Ask the user to review that with `toolsift approve` in a terminal; `toolsift status` checks the store.", tool.name),
            // A tool that a rule denies is reported as unknown, so that the caller cannot learn that it
            // exists.
            Self::Unknown { name, nearest, .. } if nearest.is_empty() => write!(f, "There is no tool \"{}\". Find one with {SEARCH}.", short(name)),
            Self::Unknown { name, nearest, .. } => write!(f, "There is no tool \"{}\". Nearest names: {}. Or find one with {SEARCH}.", short(name), nearest.join(", ")),
            Self::Ambiguous { name, candidates } => write!(f, "Several tools are called \"{}\". Use one of: {}.", short(name), candidates.join(", ")),
            Self::OwnTool(name) => write!(f, "{} did not run: it is the application's own tool. Call it directly, by exactly that name.", short(name)),
            Self::BadKey => f.write_str("The idempotency_key is past the limit of 256 bytes, or is not text."),
            Self::KeyReused => f.write_str("This idempotency_key was used with another tool or other arguments, so this call did not run. \
                 The first one may have. Use a new key only for a new action."),
            Self::KeyOfOtherServer => write!(f, "This idempotency_key was used {OTHER_SERVER}, so this call did not run. \
                 The first one may have. Check whether it did before you use a new key."),
            Self::KeyOutcomeUnknown => f.write_str(
                "The outcome of the first call with this idempotency_key is unknown: it may have taken effect, so it was not run again. \
                 Check whether it did before you retry with a new key.",
            ),
            Self::NotReadOnly(tool) => write!(f, "{} is not marked read-only, so {CALL_READ_ONLY} did not run it. Send the same name and arguments to {CALL}.", tool.name),
            Self::Invalid { tool, problems } => {
                let problems = problems.join("\n- ");
                write!(f, "{} did not run. Fix its arguments and call again:\n- {problems}", tool.name)
            }
            Self::NeedsApproval(name) => write!(f, "{name} did not run: it needs the user's approval. Ask the user to answer {WHERE_TO_ANSWER}. Then send exactly the same call again. You cannot approve it yourself."),
            Self::Declined { name, reason } => {
                write!(f, "{name} did not run: the user declined. Do not try it again unless they ask.")?;
                if reason.is_empty() { Ok(()) } else { write!(f, " Their reason: {reason}") }
            }
            Self::Unanswered(name) => write!(f, "{name} did not run: nobody approved it in time. Send it again only if the user still wants it."),
            Self::Withdrawn(name) => write!(f, "{name} did not run: it was withdrawn before it could be sent."),
            Self::ChangedMeanwhile(name) => write!(f, "{name} did not run: it, or its server's entry in the config, changed while the user was deciding. Look at it again with {DESCRIBE}, then send the call again."),
            Self::Store { needed_for, reason } => write!(f, "Nothing ran: toolsift cannot reach its store for this call's {needed_for} ({reason}). Try again once it can."),
            Self::Unavailable { server, reason } => write!(f, "Nothing ran. Server {} is unavailable: {reason}", short(server)),
            Self::Lost { server, reason } => write!(f, "The call may or may not have taken effect, and was not repeated. Server {} failed: {reason}", short(server)),
            Self::Rpc { server, error } => {
                write!(f, "Server {} answered with error {}: {}", short(server), error.code.0, error.message)?;
                error.data.as_ref().map_or(Ok(()), |data| write!(f, "\n{}", printable_json(data)))
            }
        }
    }
}
