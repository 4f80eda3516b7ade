//! Recording calls. One thread writes all that has queued up in one transaction.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering},
        mpsc,
    },
    time::{Duration, Instant},
};

use serde_json::Value;
use tokio::sync::oneshot;

use super::{Call, CallError, Router};
use crate::{
    base::{Secrets, text},
    catalog::{Catalog, Tool},
    client::{Caller, ClientKind},
    store::{self, AuditEntry, Outcome, Store},
    tool::ToolId,
    wire::Payload,
};

/// Longer strings in arguments are recorded by their start and their length.
const STRING_BYTES: usize = 16 << 10;
/// How long an entry that nobody waits for may wait for company.
const GATHER: Duration = Duration::from_millis(5);
const RETRY: Duration = Duration::from_millis(500);
/// Entries that may wait for a database that is down. Past this, the newest are dropped.
const BACKLOG: usize = 50_000;

pub struct Journal(mpsc::Sender<Write>);

struct Write {
    /// With whether the call failed, if it ran and has ended.
    entry: Option<(AuditEntry, Option<bool>)>,
    done: Option<oneshot::Sender<Result<(), String>>>,
}

impl Journal {
    pub fn start(store: Arc<Store>) -> Self {
        let (writes, queue) = mpsc::channel();
        std::thread::spawn(move || {
            let mut batch = Vec::new();
            while gather(&queue, &mut batch) {
                write(&store, &mut batch);
            }
        });
        Self(writes)
    }

    async fn write_now(&self, entry: Option<AuditEntry>) -> Result<(), String> {
        let (done, written) = oneshot::channel();
        let _ = self.0.send(Write { entry: entry.map(|entry| (entry, None)), done: Some(done) });
        written.await.unwrap_or_else(|_| Err("its writer has stopped".into()))
    }

    pub async fn flush(&self) {
        if let Err(error) = self.write_now(None).await {
            tracing::warn!(error, "audit entries are lost");
        }
    }
}

/// Adds to `batch` until it is due to be written. False once nothing more can come.
fn gather(queue: &mpsc::Receiver<Write>, batch: &mut Vec<Write>) -> bool {
    match queue.recv_timeout(if batch.is_empty() { Duration::MAX } else { RETRY }) {
        Ok(first) => batch.push(first),
        Err(error) => return error == mpsc::RecvTimeoutError::Timeout,
    }
    let until = Instant::now() + GATHER;
    while batch.last().is_some_and(|write| write.done.is_none()) {
        let Ok(next) = queue.recv_timeout(until.saturating_duration_since(Instant::now())) else { break };
        batch.push(next);
    }
    batch.extend(queue.try_iter());
    true
}

/// Leaves in `batch` what is to be tried again.
fn write(store: &Store, batch: &mut Vec<Write>) {
    let entries = batch.iter().filter_map(|write| write.entry.as_ref());
    let outcome = store.record(entries.map(|(entry, _)| entry)).map_err(|error| format!("{error:#}"));
    let answer = |write: &mut Write| write.done.take().map(|done| done.send(outcome.clone())).is_some();
    // A call need not wait for the counts. A flush must, since the process ends after it.
    batch.retain_mut(|write| write.entry.is_none() || !answer(write));
    if outcome.is_ok() {
        let ended = batch.iter().filter_map(|write| write.entry.as_ref());
        store::log_failure(
            "count calls",
            store.count_calls(ended.filter_map(|(entry, failed)| Some((entry, (*failed)?)))),
        );
    }
    batch.retain_mut(|write| !answer(write));
    batch.truncate(if outcome.is_ok() { 0 } else { BACKLOG });
}

/// One call's entry. However the call ends, dropping this records it.
pub struct Record<'a> {
    router: &'a Router,
    entry: AuditEntry,
    began: Instant,
    forwarded: bool,
}

impl<'a> Record<'a> {
    pub fn begin(router: &'a Router, caller: &Caller, call: &Call) -> Self {
        static NEXT: AtomicU32 = AtomicU32::new(0);
        let (at, client) = (store::now(), &caller.client);
        let who = client.token.as_deref().unwrap_or(if client.kind == ClientKind::Sole {
            "local"
        } else {
            "anonymous"
        });
        let mut record =
            Self { router, entry: AuditEntry::default(), began: Instant::now(), forwarded: false };
        record.entry = AuditEntry {
            id: format!(
                "{}{:08x}{:08x}",
                store::id_prefix(at),
                NEXT.fetch_add(1, Ordering::Relaxed),
                fastrand::u32(..)
            ),
            at,
            who: who.to_owned(),
            name: text::excerpt(&call.name, 200),
            outcome: Outcome::Cancelled,
            ..AuditEntry::default()
        };
        record.set_arguments(&call.arguments);
        record
    }

    pub fn set_tool(&mut self, name: &str, id: ToolId) {
        (self.entry.name, self.entry.server, self.entry.tool) = (name.to_owned(), id.server, id.tool);
    }

    pub fn set_arguments(&mut self, arguments: &Value) {
        self.entry.arguments = masked("", arguments, &self.router.catalog.load()).to_string();
    }

    /// A call that may change things is on disk before it leaves, or does not leave.
    pub async fn before_forwarding(&mut self, tool: &Tool) -> Result<(), CallError> {
        if !tool.is_read_only() {
            let entry = AuditEntry { outcome: Outcome::Unknown, ..self.entry.clone() };
            self.router
                .journal
                .write_now(Some(entry))
                .await
                .map_err(|reason| CallError::Store { needed_for: "audit record", reason })?;
        }
        self.forwarded = true;
        Ok(())
    }

    pub fn replayed(&mut self) {
        self.entry.outcome = Outcome::Replayed;
    }

    pub fn finish(mut self, outcome: &Result<Payload, CallError>) {
        let name = match outcome {
            Ok(result) if result.needs_input() => Outcome::InputRequired,
            _ if self.entry.outcome == Outcome::Replayed => Outcome::Replayed,
            Ok(result) if result.is_error() => Outcome::Error,
            Ok(_) => Outcome::Ok,
            Err(error) => error.outcome(),
        };
        if let Err(error) = outcome {
            let detail = crate::meta::explain(error);
            // A complaint about an argument quotes it, and it may be a secret.
            let detail = if matches!(error, CallError::Invalid { .. }) {
                "its arguments do not fit its schema"
            } else {
                &detail
            };
            self.entry.detail = text::excerpt(&mask_text(detail, &self.router.catalog.load()), 300);
        }
        self.entry.outcome = name;
    }
}

impl Drop for Record<'_> {
    fn drop(&mut self) {
        let (mut entry, time) = (std::mem::take(&mut self.entry), self.began.elapsed());
        entry.micros = time.as_micros() as i64;
        self.router.metrics.called(&entry.server, &entry.outcome.to_string(), time);
        let failed =
            (self.forwarded && entry.outcome != Outcome::InputRequired).then(|| entry.outcome != Outcome::Ok);
        let _ = self.router.journal.0.send(Write { entry: Some((entry, failed)), done: None });
    }
}

fn mask_text(text: &str, catalog: &Catalog) -> String {
    catalog.secrets().mask_certain(Secrets::mask_credentials(text))
}

fn masked(name: &str, value: &Value, catalog: &Catalog) -> Value {
    match value {
        Value::Object(_) | Value::Array(_) | Value::String(_) | Value::Number(_)
            if Secrets::is_secret_argument(name) =>
        {
            "***".into()
        }
        Value::Object(fields) => {
            fields.iter().map(|(name, value)| (name.clone(), masked(name, value, catalog))).collect()
        }
        Value::Array(items) => items.iter().map(|item| masked("", item, catalog)).collect(),
        Value::String(text) if text.len() > STRING_BYTES => {
            let start = mask_text(&text[..text.floor_char_boundary(STRING_BYTES + 1024)], catalog);
            format!("{}… ({} bytes in all)", &start[..start.floor_char_boundary(STRING_BYTES)], text.len())
                .into()
        }
        // Arguments, or a request's body, may come as a string of JSON.
        Value::String(text) => {
            match text.trim_start().starts_with(['{', '[']).then(|| serde_json::from_str::<Value>(text)) {
                Some(Ok(inner)) if masked("", &inner, catalog) != inner => {
                    masked("", &inner, catalog).to_string().into()
                }
                _ => mask_text(text, catalog).into(),
            }
        }
        plain => plain.clone(),
    }
}
