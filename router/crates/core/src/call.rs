//! The one call path. [`Calls::run`] has its stages in order, and each stage has a file.

mod audit_log;
mod confirm;
mod error;
mod forward;
mod permit;
mod readable;
mod record;
mod resolve;
mod tracking;
mod validate;

use std::sync::Arc;

use audit_log::AuditLog;
use confirm::{Confirmation, Consent};
pub use error::{CallError, OTHER_SERVER};
use permit::permit;
use record::Record;
use resolve::resolve;
use toolsift_protocol::{
    client::Caller,
    wire::{Era, Json, Object, Payload},
};
use toolsift_upstream::Parked;
use tracking::Tracking;
pub use tracking::check_key;

use crate::{
    approvals::Approvals,
    catalog::{Kind, Tool},
    runs::{Lease, Runs},
    script_run::ScriptRun,
    search::Searcher,
    servers::Servers,
    shapes::Shapes,
    shared::Shared,
};

pub struct Call {
    pub name: String,
    /// Null if left out. They stay as text, and each stage parses them only while it needs them.
    pub arguments: Json,
    /// The request's other params, `_meta` among them, to pass on.
    pub rest: Object,
    pub via: Via,
    pub key: Option<String>,
    pub script: Option<Arc<ScriptRun>>,
    /// The run of a script's write.
    pub step: Option<Arc<Lease>>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Via {
    /// A host calls a tool from its list, by its exact name.
    List,
    /// A model or a person gives a name, which may be loosely written.
    Name,
    /// The same, through the call tool that may only read.
    ReadOnlyName,
}

impl Call {
    pub fn new(name: String, arguments: Json, via: Via) -> Self {
        Self { name, arguments, rest: Object::new(), via, key: None, script: None, step: None }
    }
}

pub struct Calls {
    servers: Arc<Servers>,
    approvals: Arc<Approvals>,
    searcher: Arc<Searcher>,
    shapes: Arc<Shapes>,
    runs: Arc<Runs>,
    audit_log: AuditLog,
    parked: Parked,
    shared: Shared,
}

impl Calls {
    pub fn new(
        servers: Arc<Servers>,
        approvals: Arc<Approvals>,
        searcher: Arc<Searcher>,
        shapes: Arc<Shapes>,
        runs: Arc<Runs>,
        shared: Shared,
    ) -> Self {
        let audit_log = AuditLog::start(shared.store.clone());
        Self { servers, approvals, searcher, shapes, runs, audit_log, parked: Parked::default(), shared }
    }

    /// The tool that was called, and its whole result. However the call ends, it is recorded.
    pub async fn call(&self, caller: &Caller, call: Call) -> Result<(Arc<Tool>, Payload), CallError> {
        let mut record = Record::begin(self, caller, &call);
        let mut tracking = Tracking::new(self, caller, record.id(), call.step.clone());
        let outcome = self.run(caller, call, &mut record, &mut tracking).await;
        tracking.finish(outcome.as_ref().map(|(_, result)| result)).await;
        record.finish(outcome.as_ref().map(|(_, result)| result));
        outcome
    }

    /// The tool that a call by this `name` would go to.
    pub async fn resolve(&self, caller: &Caller, name: &str) -> Option<Arc<Tool>> {
        resolve(&self.servers, caller, name, Via::Name).await.ok()
    }

    /// The arguments as `tool` would be sent them, if it accepts them.
    pub fn as_forwarded(tool: &Arc<Tool>, given: &Json) -> Option<Json> {
        let arguments = validate::as_object(tool, given).ok()?.unwrap_or_else(|| given.clone()).normalized();
        Some(validate::against_schema(tool, &arguments).ok()?.parsed.unwrap_or(arguments))
    }

    async fn run(
        &self,
        caller: &Caller,
        call: Call,
        record: &mut Record<'_>,
        tracking: &mut Tracking<'_>,
    ) -> Result<(Arc<Tool>, Payload), CallError> {
        let Call { name, arguments, rest: mut params, via, key, script, .. } = call;

        // Resolve.
        let tool = resolve(&self.servers, caller, &name, via).await?;
        record.set_tool(&tool);
        let mut arguments = validate::as_object(&tool, &arguments)?
            .inspect(|parsed| record.set_arguments(parsed))
            .unwrap_or(arguments)
            .normalized();

        // Deduplicate. A repeat is answered before anything is started or anyone is asked.
        if let Some(key) = check_key(key)?
            && let Some(first) = Box::pin(tracking.claim(key, &tool, &arguments, &params)).await?
        {
            record.set_replayed();
            return Ok((tool, first?));
        }

        // Connect.
        if let Some(question) = forward::roots_question(&self.servers, caller, &tool.server, &params).await? {
            record.discard();
            return Ok((tool, question));
        }
        let mut lease = forward::connect(&self.servers, caller, &tool.server).await?;

        // Permit. Starting the server may have replaced its stored listing, so the rules are applied now.
        let tool = permit(&self.servers.view(caller), &tool, &name, via)?;

        // Validate.
        let mut accepted = validate::against_schema(&tool, &arguments)?;
        if let Some(parsed) = accepted.parsed.take() {
            record.set_arguments(&parsed);
            arguments = parsed;
        }

        // Confirm.
        let confirmation = tool
            .confirm
            .then(|| Box::new(Confirmation::new(self, caller, &tool, via, &arguments, script, record.id())));
        if let Some(confirmation) = &confirmation {
            // A person may take minutes, in which the server, its tools and the rules may all change.
            drop(lease);
            match Box::pin(confirmation.obtain(&mut params, tracking)).await? {
                Consent::Ask(question) => return Ok((tool, question)),
                Consent::Given(how) => record.set_approval(how),
            }
            confirmation.check_unchanged()?;
            lease = forward::connect(&self.servers, caller, &tool.server).await?;
            confirmation.check_unchanged()?;
        }

        // Record.
        let delivery = tracking.before_forwarding(&tool).await?;
        record.before_forwarding(&tool).await?;

        // Forward.
        let mut request = forward::request(&tool, arguments, params, delivery);
        // The extension has a modern client told when a tool that it lists needs tasks.
        request.may_add_tasks = tool.kind == Kind::Tool && (via != Via::List || caller.era() == Era::Legacy);
        let mut outcome = {
            let sending = std::pin::pin!(forward::send(lease, caller, &tool, request, &self.parked));
            tracking.while_running(&tool, sending).await
        };
        // A host that calls a listed tool has its schema already.
        if via != Via::List && tool.kind == Kind::Tool {
            validate::add_signature(&tool, &accepted, &mut outcome);
        }
        match (&outcome, confirmation) {
            (Ok(result), Some(confirmation)) if result.needs_input() => {
                confirmation.extend_to(result).await?
            }
            (Ok(result), _) if tool.kind == Kind::Tool && !result.needs_input() && !result.is_error() => {
                self.searcher.learn_from(caller, &tool);
                if self.servers.catalog().settings.scripts {
                    self.shapes.learn_from(caller, &tool, result);
                }
            }
            _ => {}
        }
        Ok((tool, outcome?))
    }

    /// Waits until all that has been recorded is in the store.
    pub async fn flush(&self) {
        if let Err(error) = self.audit_log.write_now(None).await {
            tracing::warn!(error = format!("{error:#}"), "audit entries are lost");
        }
    }
}
