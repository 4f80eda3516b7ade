//! Running a model's JavaScript in a process of its own, so that no write of it runs twice.

pub mod engine;
mod journal;
mod process;
mod protocol;
mod run;

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Result;
use journal::{Journal, Stopped};
use parking_lot::Mutex;
pub use protocol::{End, Outcome};
pub use run::Host;
use run::Run;
use tokio::sync::Semaphore;

use crate::{
    base::{hash_of, limits},
    client::Caller,
    shared::Shared,
    store::{ScriptClaim, Store, WriteState},
    wire::Json,
};

const POLL: Duration = Duration::from_millis(100);
/// How long a cancelled script has to stop, before its writes are told as they stand.
const STOP_WAIT: Duration = Duration::from_secs(3);

pub struct Scripts {
    places: Mutex<HashMap<String, Arc<Semaphore>>>,
    shared: Shared,
}

/// Why a script did not start.
#[derive(Debug, thiserror::Error)]
pub enum NotStarted {
    #[error(
        "The script did not run: {} are running, which is the limit. Wait for one to end.",
        limits::SCRIPTS_PER_TOKEN
    )]
    TooMany,
    #[error(
        "This idempotency_key is that of another script, which has finished, so this one did not run. Use a new key."
    )]
    KeyReused,
    #[error("The script did not run: toolsift cannot reach its store ({0:#}). Try again later.")]
    Store(anyhow::Error),
}

/// The writes of all of a script's runs, each as its tool and arguments.
pub struct Progress {
    pub key: String,
    pub writes: Vec<(String, WriteState)>,
}

pub struct Ended {
    pub end: End,
    /// How many answers came from an earlier run.
    pub reused: usize,
    /// The last value that a call gave.
    pub last: Option<Json>,
    pub progress: Progress,
}

impl Scripts {
    pub fn new(shared: Shared) -> Self {
        Self { places: Mutex::default(), shared }
    }

    /// Runs `code` as `job`, after any run that has the same key. It may return `most_bytes`.
    pub async fn run(
        &self,
        host: &impl Host,
        caller: &Caller,
        job: &str,
        code: String,
        key: Option<String>,
        most_bytes: usize,
    ) -> Result<Ended, NotStarted> {
        let new = || Semaphore::new(limits::SCRIPTS_PER_TOKEN).into();
        let places = self.places.lock().entry(caller.owner()).or_insert_with(new).clone();
        let _place = places.try_acquire().map_err(|_| NotStarted::TooMany)?;
        let (token, has_key) = (caller.owner(), key.is_some());
        let mut journal = self.claim(caller, job, hash_of(&code), key).await?;
        let stopped = match !has_key && journal.script.id == job {
            true => self
                .shared
                .store
                .run(move |store| Stopped::last(&token, store))
                .await
                .map_err(NotStarted::Store)?,
            false => None,
        };
        let mut run = Run::new(host, &mut journal, &code, stopped);
        let (end, reused, last) = (run.finish(code, most_bytes).await, run.reused, run.last.take());
        drop(run);
        let (key, has_returned) = (journal.script.key.clone(), matches!(end, End::Returned(_)));
        Ok(Ended { end, reused, last, progress: Progress { key, writes: journal.close(has_returned).await } })
    }

    async fn claim(
        &self,
        caller: &Caller,
        job: &str,
        code: String,
        mut key: Option<String>,
    ) -> Result<Journal, NotStarted> {
        loop {
            let (token, job, code, asked, shared) =
                (caller.owner(), job.to_owned(), code.clone(), key.clone(), self.shared.clone());
            // The journal is made on the store's thread. If this has been cancelled by then, it lets go there.
            let claim = move |store: &Store| {
                Ok(match store.claim_script(&token, asked.as_deref(), &code, &job)? {
                    ScriptClaim::Won(script) => Ok(Journal::open(script, shared, store)?),
                    ScriptClaim::Running(key) => Err(Some(key)),
                    ScriptClaim::OtherScript => Err(None),
                })
            };
            match self.shared.store.run(claim).await.map_err(NotStarted::Store)? {
                Ok(journal) => return Ok(journal),
                Err(running) => key = Some(running.ok_or(NotStarted::KeyReused)?),
            }
            tokio::time::sleep(POLL).await;
        }
    }

    /// Of the script that `job` was running when it was cancelled or lost.
    pub async fn progress(&self, caller: &Caller, job: &str) -> Result<Option<Progress>> {
        let deadline = Instant::now() + STOP_WAIT;
        loop {
            let (token, job) = (caller.owner(), job.to_owned());
            let read = move |store: &Store| {
                let Some((key, id, is_running)) = store.script_of(&token, &job)? else { return Ok(None) };
                let writes = store.steps(&token, &id)?.into_iter().filter_map(|step| step.write).collect();
                Ok(Some((Progress { key, writes }, is_running)))
            };
            match self.shared.store.run(read).await? {
                Some((_, true)) if Instant::now() < deadline => tokio::time::sleep(POLL).await,
                found => return Ok(found.map(|(progress, _)| progress)),
            }
        }
    }
}
