//! Runs a model's JavaScript in a child process. The script's steps are stored, so that a script that is sent
//! again repeats none of its writes.
//!
//! A *step* is one thing that a script awaits: a tool call, a stored result or a timer. An *attempt* is one
//! execution of a script under its idempotency key.

mod clock;
pub mod engine;
mod execution;
mod journal;
mod memory;
mod process;
mod protocol;

use std::{collections::HashMap, sync::Arc, time::Duration};

use execution::Execution;
pub use execution::Host;
use journal::Journal;
use memory::{Memory, is_known};
use parking_lot::Mutex;
pub use protocol::{End, Outcome};
use serde_json::json;
use tokio::sync::Semaphore;
use toolsift_protocol::wire::Json;
use toolsift_store::{Run, RunKind, State, Store};
use toolsift_util::{fingerprint, hash_of, limits};

use crate::{catalog::Catalog, runs::Runs};

const POLL: Duration = Duration::from_millis(100);

pub struct Scripts {
    places: Mutex<HashMap<String, Arc<Semaphore>>>,
    runs: Arc<Runs>,
}

pub struct Script {
    pub owner: String,
    /// The id of the job that runs the script.
    pub job: String,
    pub code: String,
    pub key: Option<String>,
    /// The most bytes that the script may return.
    pub output_bytes: usize,
}

/// Why a script did not start.
pub enum NotStarted {
    TooMany,
    /// The idempotency key belongs to a finished script with different code.
    KeyReused,
    /// An earlier attempt under the idempotency key called a server that this config does not have.
    OtherServer,
    Store(anyhow::Error),
}

/// Why toolsift stopped a script at a write, with that write's summary. The script cannot catch this.
#[derive(Debug, thiserror::Error)]
pub enum Stop {
    #[error("the outcome of {0} is unknown")]
    UnknownOutcome(String),
    /// The second text says when the other script made it.
    #[error("{1}, so this did not run: {0}")]
    Repeat(String, String),
    #[error("{0} may repeat an earlier write, so it did not run.")]
    Unclear(String),
}

/// A script's key, and the summary and the state of each write made under it.
pub struct Progress {
    pub key: String,
    pub writes: Vec<(String, State)>,
}

impl Progress {
    pub fn of(script: &Run, steps: &[Run]) -> Self {
        let writes = steps.iter().filter(|step| step.is_call());
        Self {
            key: script.key.clone().unwrap_or_default(),
            writes: writes.map(|write| (write.summary.clone(), write.state)).collect(),
        }
    }
}

pub struct Ended {
    pub end: End,
    pub stop: Option<Stop>,
    /// The steps that an earlier attempt answered for this one.
    pub reused: Vec<Run>,
    /// The last value that a call gave.
    pub last: Option<Json>,
    /// How many timers had not fired when the script returned.
    pub timers: usize,
    pub progress: Progress,
}

enum Claim {
    Won(Box<Journal>),
    Running,
    Ended(Box<Result<Ended, NotStarted>>),
}

impl Scripts {
    pub fn new(runs: Arc<Runs>) -> Self {
        Self { places: Mutex::default(), runs }
    }

    /// Runs `script`, first waiting for any attempt that is running under the same idempotency key.
    pub async fn run(
        &self,
        host: &impl Host,
        catalog: Arc<Catalog>,
        script: Script,
    ) -> Result<Ended, NotStarted> {
        let new = || Semaphore::new(limits::SCRIPTS_PER_TOKEN).into();
        let places = self.places.lock().entry(script.owner.clone()).or_insert_with(new).clone();
        let _place = places.try_acquire().map_err(|_| NotStarted::TooMany)?;
        let script = Arc::new(script);
        loop {
            let (runs, catalog, wanted) = (self.runs.clone(), catalog.clone(), script.clone());
            let claim = self.runs.store().run(move |store| claim(store, runs, catalog, &wanted));
            match claim.await.map_err(NotStarted::Store)? {
                Claim::Won(journal) => return Ok(Execution::new(host, *journal, &script).finish().await),
                Claim::Running => tokio::time::sleep(POLL).await,
                Claim::Ended(outcome) => return *outcome,
            }
        }
    }
}

fn claim(store: &Store, runs: Arc<Runs>, catalog: Arc<Catalog>, script: &Script) -> anyhow::Result<Claim> {
    let mut run = Run {
        key: script.key.clone().or_else(|| Some(format!("script-{}", &script.job[..12]))),
        request: hash_of(&script.code),
        state: State::Running,
        ..Run::new(RunKind::Script, toolsift_store::new_id(), script.owner.clone(), script.job.clone())
    };
    let earlier = store.run_with_key(&run)?;
    let mut memory = Memory::new(script.key.is_none());
    let mut steps = Vec::new();
    if let Some(earlier) = &earlier {
        memory = serde_json::from_str(&earlier.details).unwrap_or(memory);
        if earlier.state == State::Running || !memory.take_over_writes(store, earlier, &catalog)? {
            return Ok(Claim::Running);
        }
        steps = store.steps(&earlier.id)?;
        if !steps.iter().all(|step| is_known(step, &catalog)) {
            return Ok(Claim::Ended(Err(NotStarted::OtherServer).into()));
        }
        store.withdraw(&mut steps)?;
        if earlier.state == State::Done {
            steps.retain(|step| step.state != State::Cancelled);
            let progress = Progress::of(earlier, &steps);
            let end = serde_json::from_str(&earlier.result).ok().filter(|_| earlier.request == run.request);
            let ended =
                end.map(|end| Ended { end, stop: None, reused: steps, last: None, timers: 0, progress });
            return Ok(Claim::Ended(ended.ok_or(NotStarted::KeyReused).into()));
        }
        run = Run { id: earlier.id.clone(), created_at: earlier.created_at, ..run };
    }
    // Approvals "for this script" belong to this identity. It includes the hash of the code, or a model could
    // send any code under the key of an approved script.
    run.identity =
        fingerprint(json!([run.owner, run.request, script.key.as_ref().filter(|_| !memory.is_keyless)]));
    run.details = json!(memory).to_string();
    Ok(match store.claim(&run, earlier.as_ref())? {
        true => Claim::Won(Journal::new(runs.hold(run), memory, steps, runs, catalog).into()),
        false => Claim::Running,
    })
}
