//! Builds the audit entry of one call, with secrets masked.

use std::time::Instant;

use toolsift_protocol::{
    client::Caller,
    wire::{Json, Payload},
};
use toolsift_store::{AuditEntry, AuditOutcome};
use toolsift_util::text;
use tracing::{Span, field::Empty, info_span};

use super::{Call, CallError, Calls};
use crate::{
    approvals::audit_note,
    catalog::{Tool, ToolKind},
};

/// A call's audit entry while the call is in progress. Dropping the record queues the entry, so even a
/// cancelled call is logged.
pub struct Record<'a> {
    calls: &'a Calls,
    entry: AuditEntry,
    /// The call's `tracing` span, which has the same id, tool and outcome as the audit entry.
    pub span: Span,
    began: Instant,
    /// True if the call was forwarded to a tool, and so counts toward that tool's usage statistics.
    is_counted: bool,
    row: RowState,
}

#[derive(PartialEq)]
enum RowState {
    New,
    /// The audit entry was stored before the call was forwarded.
    Stored,
    Discarded,
}

impl<'a> Record<'a> {
    pub fn begin(calls: &'a Calls, caller: &Caller, call: &Call) -> Self {
        let mut entry = AuditEntry {
            who: caller.name().to_owned(),
            name: text::excerpt(&calls.servers.catalog().secrets().mask_record(&call.name), 200),
            script: call.script.as_ref().map(|script| script.key.clone()).unwrap_or_default(),
            ..AuditEntry::now()
        };
        if let Some(step) = &call.step {
            entry.id.clone_from(&step.run.id);
        }
        let span = info_span!("call", id = entry.id, tool = Empty, outcome = Empty);
        let mut record =
            Self { calls, entry, span, began: Instant::now(), is_counted: false, row: RowState::New };
        record.set_arguments(&call.arguments);
        record
    }

    pub fn id(&self) -> &str {
        &self.entry.id
    }

    pub fn set_tool(&mut self, tool: &Tool) {
        let catalog = self.calls.servers.catalog();
        self.entry.name = catalog.name_for_records(tool, &tool.name);
        // The name of a resource is its URI, into which a model may have filled any values.
        if tool.kind == ToolKind::Tool {
            self.span.record("tool", &self.entry.name);
        }
        self.entry.server.clone_from(&tool.server.name);
        self.entry.tool = catalog.name_for_records(tool, &tool.definition.name);
    }

    pub fn set_arguments(&mut self, arguments: &Json) {
        self.entry.arguments = self.calls.servers.catalog().secrets().mask_arguments(arguments);
    }

    pub fn set_approval(&mut self, how: &str) {
        self.entry.detail = format!("approved {how}");
    }

    pub fn set_replayed(&mut self) {
        self.entry.outcome = AuditOutcome::Replayed;
    }

    /// Leaves the call out of the audit log. This is for a request that only asks the client for its roots,
    /// which the client then sends again.
    pub fn discard(&mut self) {
        self.row = RowState::Discarded;
    }

    /// Stores the audit entry of a write, which must not be forwarded unless this succeeds. A read-only call
    /// is logged later.
    pub async fn before_forwarding(&mut self, tool: &Tool) -> Result<(), CallError> {
        if !tool.is_read_only() {
            let entry = AuditEntry { outcome: AuditOutcome::Unknown, ..self.entry.clone() };
            self.calls.audit_log.write_now(Some(entry)).await.map_err(CallError::store("audit record"))?;
            self.row = RowState::Stored;
        }
        self.is_counted = tool.kind == ToolKind::Tool;
        Ok(())
    }

    pub fn finish(mut self, outcome: Result<&Payload, &CallError>) {
        self.entry.outcome = match outcome {
            Ok(result) if result.needs_input() => AuditOutcome::InputRequired,
            _ if self.entry.outcome == AuditOutcome::Replayed => AuditOutcome::Replayed,
            Ok(result) if result.is_error() => AuditOutcome::Error,
            Ok(_) => AuditOutcome::Ok,
            Err(error) => error.outcome(),
        };
        if let Err(CallError::Unknown { withheld: Some((_, tool)), .. }) = outcome {
            self.set_tool(tool);
        }
        let detail = match outcome {
            Ok(_) => return,
            // A validation message quotes the argument, which may be a secret, so the log gets a fixed text.
            Err(CallError::Invalid { .. }) => "its arguments do not fit its schema".into(),
            Err(CallError::NeedsApproval(_)) => "it needs the user's approval".into(),
            Err(CallError::Declined { reason, .. }) => AuditEntry::declined(reason),
            Err(error) => error.to_string(),
        };
        self.entry.detail = audit_note(self.calls.servers.catalog().secrets(), &detail);
    }
}

impl Drop for Record<'_> {
    fn drop(&mut self) {
        if self.row == RowState::Discarded {
            return;
        }
        let time = self.began.elapsed();
        let mut entry = std::mem::take(&mut self.entry);
        entry.micros = time.as_micros() as i64;
        self.span.record("outcome", entry.outcome.as_str());
        self.span.in_scope(|| tracing::debug!(micros = entry.micros, "the call ended"));
        self.calls.shared.metrics.record_call(&entry.server, entry.outcome.as_str(), time);
        let has_ended = self.is_counted && entry.outcome != AuditOutcome::InputRequired;
        let failed = has_ended.then(|| entry.outcome != AuditOutcome::Ok);
        if self.row == RowState::Stored {
            self.calls.audit_log.complete_soon(entry, failed);
        } else {
            self.calls.audit_log.add_soon(entry, failed);
        }
    }
}
