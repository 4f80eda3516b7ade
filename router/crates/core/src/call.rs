//! The path that every call of an upstream tool takes. [`Calls::run`] goes through the stages in order, and
//! each stage has its own file.

mod audit_log;
mod confirm;
mod error;
mod forward;
mod permit;
mod readable;
mod record;
mod resolve;
mod skill;
mod tracking;
mod validate;

use std::sync::Arc;

use audit_log::AuditLog;
use confirm::{Confirmation, Consent};
pub(crate) use error::OTHER_SERVER;
pub use error::{CallError, explain};
pub(crate) use forward::Forwarder;
use permit::permit;
use record::Record;
use resolve::resolve;
use toolsift_protocol::{
    client::Caller,
    wire::{Era, Json, Object, Payload},
};
use tracing::Instrument;
use tracking::Tracking;
pub(crate) use tracking::check_key;
pub(crate) use validate::as_forwarded;

use crate::{
    approvals::Approvals,
    catalog::{Tool, ToolKind},
    runs::{RunLease, Runs},
    script_context::ScriptContext,
    search::Searcher,
    servers::Servers,
    shapes::Shapes,
    shared::Shared,
};

/// A request to call a tool.
pub struct Call {
    pub name: String,
    /// The tool's arguments, or null if the caller sent none. They stay as JSON text to save memory, and each
    /// stage parses them only while it needs them.
    pub arguments: Json,
    /// The request's other params, including `_meta`, which are passed on to the server.
    pub rest: Object,
    pub via: Via,
    /// The idempotency key, if the caller sent one.
    pub key: Option<String>,
    /// The script that makes this call, if any.
    pub script: Option<Arc<ScriptContext>>,
    /// The lease on this call's run, if the call is a script's write.
    pub step: Option<Arc<RunLease>>,
}

/// How the caller named a tool, which decides how the name is resolved and how errors are reported.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Via {
    /// A host calls a tool from `tools/list` by its exact name.
    List,
    /// A model or a person typed the tool's name, which may be inexact.
    Name,
    /// A model passed a possibly inexact name to `call_read_only_tool`, so the tool must be read-only.
    ReadOnlyName,
    /// A person runs a script with `toolsift run`, which works even if the config offers no `run_script`.
    ScriptFile,
}

impl Call {
    pub fn new(name: String, arguments: Json, via: Via) -> Self {
        Self { name, arguments, rest: Object::new(), via, key: None, script: None, step: None }
    }
}

/// Runs calls of upstream tools.
pub struct Calls {
    servers: Arc<Servers>,
    approvals: Arc<Approvals>,
    searcher: Arc<Searcher>,
    shapes: Arc<Shapes>,
    runs: Arc<Runs>,
    audit_log: AuditLog,
    forwarder: Forwarder,
    shared: Shared,
}

impl Calls {
    pub(crate) fn new(
        servers: Arc<Servers>,
        approvals: Arc<Approvals>,
        searcher: Arc<Searcher>,
        shapes: Arc<Shapes>,
        runs: Arc<Runs>,
        shared: Shared,
    ) -> Self {
        let forwarder = Forwarder::new(servers.clone());
        let audit_log = AuditLog::start(shared.store.clone());
        Self { servers, approvals, searcher, shapes, runs, audit_log, forwarder, shared }
    }

    /// Runs a call, and returns the tool that was called and its whole result. The call goes into the audit
    /// log however it ends.
    pub async fn call(&self, caller: &Caller, call: Call) -> Result<(Arc<Tool>, Payload), CallError> {
        let mut record = Record::begin(self, caller, &call);
        let mut tracking = Tracking::new(self, caller, record.id(), call.step.clone());
        let span = record.span.clone();
        let outcome = {
            // The future is large, so it is pinned in place instead of being moved into the span's wrapper.
            let running = std::pin::pin!(self.run(caller, call, &mut record, &mut tracking));
            running.instrument(span).await
        };
        tracking.finish(outcome.as_ref().map(|(_, result)| result)).await;
        record.finish(outcome.as_ref().map(|(_, result)| result));
        outcome
    }

    /// Returns the tool that a call with this possibly inexact `name` would go to.
    pub(crate) async fn resolve(&self, caller: &Caller, name: &str) -> Option<Arc<Tool>> {
        resolve(&self.servers, caller, name, Via::Name).await.ok()
    }

    async fn run(
        &self,
        caller: &Caller,
        call: Call,
        record: &mut Record<'_>,
        tracking: &mut Tracking<'_>,
    ) -> Result<(Arc<Tool>, Payload), CallError> {
        let Call { name, arguments, rest: mut params, via, key, script, .. } = call;

        // Resolve the name to a tool, and read the arguments as a JSON object.
        let tool = resolve(&self.servers, caller, &name, via).await?;
        record.set_tool(&tool);
        let mut arguments = validate::as_object(&tool, &arguments)?
            .inspect(|parsed| record.set_arguments(parsed))
            .unwrap_or(arguments)
            .normalized();

        // Deduplicate. A call that repeats an idempotency key gets the first result, before any server is
        // started or any user is asked.
        if let Some(key) = check_key(key)?
            && let Some(first) = Box::pin(tracking.claim(key, &tool, &arguments, &params)).await?
        {
            record.set_replayed();
            return Ok((tool, first?));
        }

        // Connect to the server, which may first need the client's roots.
        if let Some(question) = self.forwarder.ask_roots(caller, &tool.server, &params).await? {
            record.discard();
            return Ok((tool, question));
        }
        let mut lease = self.forwarder.connect_for(caller, &tool).await?;

        // Permit. Starting the server may have replaced its cached tool list, so the access rules are applied
        // to the current list.
        let tool = permit(&self.servers.view(caller), &tool, &name, via)?;

        // Validate the arguments against the tool's schema.
        let mut accepted = validate::against_schema(&tool, &arguments)?;
        if let Some(parsed) = accepted.parsed.take() {
            record.set_arguments(&parsed);
            arguments = parsed;
        }

        // Confirm with the user, if a rule requires approval for this tool.
        let confirmation = tool.confirm.then(|| {
            let request = self.approvals.request(caller, &tool, &arguments, script.clone(), record.id());
            Box::new(Confirmation { calls: self, caller, tool: tool.clone(), via, script, request })
        });
        if let Some(confirmation) = &confirmation {
            // The user may take minutes to answer, in which the server, its tools and the rules may all
            // change. So the connection is released, and the tool is checked again afterwards.
            drop(lease);
            match Box::pin(confirmation.obtain(&mut params, tracking)).await? {
                Consent::Ask(question) => return Ok((tool, question)),
                Consent::Given(how) => record.set_approval(how),
            }
            confirmation.check_unchanged()?;
            lease = self.forwarder.connect_for(caller, &tool).await?;
            confirmation.check_unchanged()?;
        }

        // Record the call in the store before sending it, so that a crash cannot hide a write.
        let delivery = tracking.before_forwarding(&tool).await?;
        record.before_forwarding(&tool).await?;

        // Forward the call to its server.
        let mut request = forward::request(&tool, arguments, params, delivery);
        // The tasks extension requires that a client on protocol 2026-07-28 be told when a tool in its list
        // needs tasks. For other callers, toolsift adds task support to the request itself.
        request.may_add_tasks =
            tool.kind == ToolKind::Tool && (via != Via::List || caller.era() == Era::Legacy);
        let mut outcome = {
            let sending = std::pin::pin!(self.forwarder.send(lease, caller, &tool, request));
            tracking.while_running(&tool, sending).await
        };
        // A host that calls a tool from its list already has the schema, so its errors need no signature.
        if via != Via::List && tool.kind == ToolKind::Tool {
            validate::add_signature(&tool, &accepted, &mut outcome);
        }
        match (&outcome, confirmation) {
            (Ok(result), Some(confirmation)) if result.needs_input() => {
                confirmation.extend_to(result).await?
            }
            (Ok(result), _) if tool.kind == ToolKind::Tool && !result.needs_input() && !result.is_error() => {
                self.searcher.learn_from(caller, &tool);
                if self.servers.catalog().settings.scripts {
                    self.shapes.learn_from(caller, &tool, result);
                }
            }
            _ => {}
        }
        Ok((tool, outcome?))
    }

    /// Waits until all queued audit entries are in the store.
    pub(crate) async fn flush(&self) {
        if let Err(error) = self.audit_log.write_now(None).await {
            tracing::warn!(error = format!("{error:#}"), "audit entries are lost");
        }
    }
}
