//! Runs a model's JavaScript in a child process. The script's steps are stored, so that a script that is sent
//! again repeats none of its writes.
//!
//! A *step* is one thing that a script awaits: a tool call, a stored result or a timer. An *attempt* is one
//! execution of a script under its idempotency key.

mod clock;
mod details;
pub mod engine;
mod execution;
mod journal;
mod process;
mod protocol;
pub(crate) mod reply;

use std::{collections::HashMap, sync::Arc, time::Duration};

use details::{ScriptDetails, is_known};
use execution::Execution;
pub(crate) use execution::ScriptBackend;
use journal::ScriptJournal;
use parking_lot::Mutex;
use protocol::End;
pub(crate) use protocol::StepOutcome;
use serde_json::json;
use tokio::sync::Semaphore;
use toolsift_protocol::wire::Json;
use toolsift_store::{Run, RunKind, RunState, Store};
use toolsift_util::{fingerprint, limits, sha256_hex};

use crate::{catalog::Catalog, runs::Runs};

const POLL: Duration = Duration::from_millis(100);

/// Runs scripts, and limits how many run at once.
pub(crate) struct Scripts {
    /// The permits for running scripts, by the name of the access token.
    permits: Mutex<HashMap<String, Arc<Semaphore>>>,
    runs: Arc<Runs>,
}

/// A request to run a script.
pub(crate) struct Script {
    /// The name of the caller's access token.
    pub owner: String,
    /// The id of the job that runs the script.
    pub job: String,
    pub code: String,
    pub key: Option<String>,
    /// The most bytes that the script may return.
    pub output_bytes: usize,
}

/// The reason that a script did not start.
pub(crate) enum NotStarted {
    /// The access token already runs as many scripts as it may.
    TooMany,
    /// The idempotency key belongs to a finished script with different code.
    KeyReused,
    /// An earlier attempt under the idempotency key called a server that this config does not have.
    OtherServer,
    Store(anyhow::Error),
}

/// The reason that toolsift stopped a script at a write. The script cannot catch this error. The first
/// `String` of each variant is the write's summary.
#[derive(Debug, thiserror::Error)]
enum Stop {
    /// The write may have run, but has no result.
    #[error("the outcome of {0} is unknown")]
    UnknownOutcome(String),
    /// Another unfinished script made the same write, or is about to. The second `String` says which, and
    /// when.
    #[error("{1}, so this did not run: {0}")]
    Repeat(String, String),
    /// The write resembles an earlier one, and toolsift cannot tell whether it is a repeat.
    #[error("{0} may repeat an earlier write, so it did not run.")]
    Unclear(String),
}

/// A script's idempotency key, and the summary and state of each write made under that key.
pub(crate) struct ScriptProgress {
    key: String,
    writes: Vec<(String, RunState)>,
}

impl ScriptProgress {
    pub fn new(script: &Run, steps: &[Run]) -> Self {
        let writes = steps.iter().filter(|step| step.is_call());
        Self {
            key: script.key.clone().unwrap_or_default(),
            writes: writes.map(|write| (write.summary.clone(), write.state)).collect(),
        }
    }
}

/// Everything that the reply to a script reports.
pub(crate) struct Ended {
    end: End,
    stop: Option<Stop>,
    /// The steps whose results came from an earlier attempt.
    reused: Vec<Run>,
    /// The last value other than null that a step returned to the script.
    last: Option<Json>,
    /// How many timers had not fired when the script returned.
    timers: usize,
    progress: ScriptProgress,
}

impl Ended {
    pub fn has_returned_nothing(&self) -> bool {
        matches!(self.end, End::Returned(None))
    }
}

/// The outcome of trying to claim a script's idempotency key.
enum Claim {
    /// This attempt may run the script.
    Won(Box<ScriptJournal>),
    /// Another attempt is running, so the claim must be tried again.
    Running,
    /// The script does not run: it has already finished, or the key cannot be used for it.
    Ended(Box<Result<Ended, NotStarted>>),
}

impl Scripts {
    pub fn new(runs: Arc<Runs>) -> Self {
        Self { permits: Mutex::default(), runs }
    }

    /// Runs `script`, first waiting for any attempt that is running under the same idempotency key.
    pub async fn run(
        &self,
        backend: &impl ScriptBackend,
        catalog: Arc<Catalog>,
        script: Script,
    ) -> Result<Ended, NotStarted> {
        let new = || Semaphore::new(limits::SCRIPTS_PER_TOKEN).into();
        let permits = self.permits.lock().entry(script.owner.clone()).or_insert_with(new).clone();
        let _permit = permits.try_acquire().map_err(|_| NotStarted::TooMany)?;
        let script = Arc::new(script);
        loop {
            let runs = self.runs.clone();
            let catalog = catalog.clone();
            let wanted = script.clone();
            let claim = self.runs.store().run(move |store| claim(store, runs, catalog, &wanted));
            match claim.await.map_err(NotStarted::Store)? {
                Claim::Won(journal) => return Ok(Execution::new(backend, *journal, &script).finish().await),
                Claim::Running => tokio::time::sleep(POLL).await,
                Claim::Ended(outcome) => return *outcome,
            }
        }
    }
}

fn claim(store: &Store, runs: Arc<Runs>, catalog: Arc<Catalog>, script: &Script) -> anyhow::Result<Claim> {
    let mut run = Run {
        key: script.key.clone().or_else(|| Some(format!("script-{}", &script.job[..12]))),
        request: sha256_hex(&script.code),
        state: RunState::Running,
        ..Run::new(RunKind::Script, toolsift_store::new_id(), script.owner.clone(), script.job.clone())
    };
    let earlier = store.run_with_key(&run)?;
    let mut details = ScriptDetails::new(script.key.as_deref());
    let mut steps = Vec::new();
    if let Some(earlier) = &earlier {
        details = serde_json::from_str(&earlier.details).unwrap_or(details);
        if earlier.state == RunState::Running || !details.take_over_writes(store, earlier, &catalog)? {
            return Ok(Claim::Running);
        }
        steps = store.steps(&earlier.id)?;
        if !steps.iter().all(|step| is_known(step, &catalog)) {
            return Ok(Claim::Ended(Err(NotStarted::OtherServer).into()));
        }
        store.withdraw(&mut steps)?;
        if earlier.state == RunState::Done {
            steps.retain(|step| step.state != RunState::Cancelled);
            let progress = ScriptProgress::new(earlier, &steps);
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
        fingerprint(json!([run.owner, run.request, script.key.as_ref().filter(|_| !details.is_keyless)]));
    run.details = json!(details).to_string();
    if !store.claim(&run, earlier.as_ref())? {
        return Ok(Claim::Running);
    }
    Ok(Claim::Won(ScriptJournal::new(runs.hold(run), details, steps, catalog).into()))
}
