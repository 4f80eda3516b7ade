//! What lets a script go on from where it stopped.
//!
//! A script is not resumed but run again. A step is known by what it asks and how often that was
//! asked before, so edited code keeps its steps. Before a write leaves, every answer that the script
//! has had is stored, in order. Given those again, the script asks for the same writes, and their
//! keys keep them from running twice. Answers after the last write steered none, and are fetched afresh.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use anyhow::Result;
use indexmap::IndexMap;
use tokio_util::task::AbortOnDropHandle;

use crate::{
    base::{hash_of, text},
    shared::Shared,
    store::{self, Step, StoredScript, WriteState, log_failure},
    wire::Json,
};

const HEARTBEAT: Duration = Duration::from_secs(1);

const SUMMARY_BYTES: usize = 120;

const MENDING_MILLIS: i64 = 10 * 60 * 1000;

pub struct Journal {
    pub script: Arc<StoredScript>,
    /// The steps of earlier runs that this one has not reached.
    earlier: HashMap<String, Step>,
    /// The identity of the server that each step of an earlier run called.
    identities: HashMap<String, String>,
    unsaved: IndexMap<String, Step>,
    /// Every write of every run.
    writes: IndexMap<String, (String, WriteState)>,
    /// The writes that this run was told did not run, each with that answer.
    refused: HashMap<String, Step>,
    asked: HashMap<String, usize>,
    position: i64,
    pub clock: i64,
    is_released: bool,
    shared: Shared,
    _heartbeat: AbortOnDropHandle<()>,
}

impl Journal {
    /// Takes charge of a script that has been claimed. Blocks.
    pub fn open(script: StoredScript, shared: Shared, store: &store::Store) -> Result<Self> {
        let (script, steps) = (Arc::new(script.clone()), store.steps(&script.token, &script.id));
        let (beating, own) = (script.clone(), shared.store.clone());
        let heartbeat = tokio::spawn(async move {
            loop {
                tokio::time::sleep(HEARTBEAT).await;
                let script = beating.clone();
                let _ = own.run(move |store| store.save_steps(&script, &[])).await;
            }
        });
        let (earlier, unsaved, writes, refused, asked) = Default::default();
        let (clock, _heartbeat) = (script.created_at, AbortOnDropHandle::new(heartbeat));
        let mut journal = Self {
            script,
            earlier,
            identities: HashMap::new(),
            unsaved,
            writes,
            refused,
            asked,
            position: 0,
            clock,
            is_released: false,
            shared,
            _heartbeat,
        };
        for step in steps? {
            journal.writes.extend(step.write.clone().map(|write| (step.id.clone(), write)));
            journal.identities.insert(step.id.clone(), step.identity.clone());
            journal.position = journal.position.max(step.position);
            journal.earlier.extend((step.position > 0).then(|| (step.id.clone(), step)));
        }
        Ok(journal)
    }

    /// The id of the next step that asks for `what`, and that step as an earlier run had it.
    pub fn identify(&mut self, what: String) -> (String, Option<Step>) {
        let times = *self.asked.entry(what.clone()).and_modify(|times| *times += 1).or_insert(1);
        let [before, id] = [times - 1, times].map(|times| step_id(&self.script.id, times, &what));
        // The script is itself trying a write again, so only this attempt may ever run.
        if let Some(refused) = self.refused.remove(&before) {
            self.writes.shift_remove(&before);
            self.unsaved.insert(before, Step { write: None, ..refused });
        }
        let earlier = self.earlier.remove(&id);
        (id, earlier)
    }

    /// Whether an earlier run took the step `id` on a server with another identity.
    pub fn was_taken_elsewhere(&self, id: &str, identity: &str) -> bool {
        self.identities.get(id).is_some_and(|earlier| earlier != identity)
    }

    /// The arguments of a write, as its step is stored and shown.
    pub fn summarize(&self, arguments: &Json) -> String {
        text::excerpt(&self.shared.store.secrets().mask_arguments(arguments), SUMMARY_BYTES)
    }

    /// Stores that these writes are about to leave, with all that led to them.
    pub async fn before_writes(&mut self, writes: Vec<Step>) -> Result<()> {
        self.unsaved.extend(writes.into_iter().map(|step| (step.id.clone(), step)));
        self.save().await
    }

    /// Gives a step that has just been answered its place. It keeps its time if it has been answered before.
    pub fn place(&mut self, step: &mut Step) {
        if step.position == 0 {
            // A step that edited code has added must not change the times that later steps were made with.
            step.at = if self.earlier.is_empty() { store::now() } else { self.clock };
        }
        self.position += 1;
        (step.position, self.clock) = (self.position, step.at);
    }

    pub fn note(&mut self, mut step: Step) {
        if let Some((_, state @ WriteState::NotRun)) = &mut step.write {
            match self.writes.get(&step.id) {
                // This attempt did not reach its key, which says nothing of the first.
                Some((_, earlier @ (WriteState::Completed | WriteState::Unknown))) => *state = *earlier,
                _ => drop(self.refused.insert(step.id.clone(), step.clone())),
            }
            step.outcome.clear();
        }
        self.writes.extend(step.write.clone().map(|write| (step.id.clone(), write)));
        self.unsaved.insert(step.id.clone(), step);
    }

    async fn save(&mut self) -> Result<()> {
        let (script, steps): (_, Vec<_>) =
            (self.script.clone(), std::mem::take(&mut self.unsaved).into_values().collect());
        self.shared.store.run(move |store| store.save_steps(&script, &steps)).await
    }

    /// Gives every write. If the script has failed, so that it will be sent again, the writes that
    /// failed after its last one began are tried again then.
    pub async fn close(mut self, has_returned: bool) -> Vec<(String, WriteState)> {
        let is_finished = has_returned && !self.writes.values().any(|(_, state)| state.is_open());
        // One that has finished must answer its key as it did now.
        self.unsaved.retain(|_, step| step.write.is_some() || (is_finished && !self.writes.is_empty()));
        let mut retry = Vec::new();
        for step in self.unsaved.values_mut() {
            if !has_returned && matches!(step.write, Some((_, WriteState::Failed))) {
                retry.push(step.id.clone());
                step.outcome.clear();
            }
        }
        let saved = if self.unsaved.is_empty() { Ok(()) } else { self.save().await };
        let script = self.script.clone();
        let release = move |store: &store::Store| {
            store.release_script(&script, is_finished, if saved.is_ok() { &retry } else { &[] })
        };
        log_failure("let go of a script", self.shared.store.run(release).await);
        self.is_released = true;
        std::mem::take(&mut self.writes).into_values().collect()
    }
}

fn step_id(script: &str, times: usize, what: &str) -> String {
    format!("step-{}", hash_of(format!("{script} {times} {what}")))
}

/// A script that has just stopped. A new one with no key may be the same, mended.
pub struct Stopped {
    pub key: String,
    id: String,
    /// The ids of its writes that may have taken effect.
    writes: HashSet<String>,
}

impl Stopped {
    /// Blocks.
    pub fn last(token: &str, store: &store::Store) -> Result<Option<Self>> {
        let Some((key, id)) = store.last_stopped_script(token, store::now() - MENDING_MILLIS)? else {
            return Ok(None);
        };
        let has_run =
            |step: &Step| matches!(step.write, Some((_, WriteState::Completed | WriteState::Unknown)));
        let writes = store.steps(token, &id)?.into_iter().filter(has_run).map(|step| step.id).collect();
        Ok(Some(Self { key, id, writes }))
    }

    pub fn has_written(&self, what: &str) -> bool {
        self.writes.contains(&step_id(&self.id, 1, what))
    }
}

/// A script that is cancelled can be sent again at once.
impl Drop for Journal {
    fn drop(&mut self) {
        if let (false, Ok(runtime)) = (self.is_released, tokio::runtime::Handle::try_current()) {
            let (store, script) = (self.shared.store.clone(), self.script.clone());
            let release =
                async move { store.run(move |store| store.release_script(&script, false, &[])).await };
            self.shared.tasks.tracker.spawn_on(release, &runtime);
        }
    }
}
