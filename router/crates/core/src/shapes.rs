//! What a tool's result looks like to a script: from its `outputSchema`, or learnt from earlier results.
//!
//! A field's name can be data, so what is learnt belongs to the token that saw it.

use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::Semaphore;
use toolsift_protocol::{
    client::Caller,
    tool::{ToolId, schema},
    wire,
    wire::{Payload, Sample},
};
use toolsift_store::{Store, log_failure};

use crate::{catalog::Tool, shared::Shared};

/// Of each tool, in each run of toolsift.
const RESULTS_TO_LEARN_FROM: usize = 4;
const ITEMS: usize = 32;
const SHAPE_BYTES: usize = 32 << 10;
/// A search does not wait for a store that is slow.
const STORE_TIMEOUT: Duration = Duration::from_millis(250);

pub struct Shapes {
    seen: Mutex<HashMap<(String, ToolId), usize>>,
    /// Lessons take turns, in order, and a look-up waits for those before it.
    turn: Arc<Semaphore>,
    shared: Shared,
}

impl Shapes {
    pub fn new(shared: Shared) -> Self {
        Self { seen: Mutex::default(), turn: Semaphore::new(1).into(), shared }
    }

    pub fn learn_from(&self, caller: &Caller, tool: &Tool, result: &Payload) {
        let (token, id) = (caller.owner(), tool.id());
        let seen =
            *self.seen.lock().entry((token.clone(), id.clone())).and_modify(|seen| *seen += 1).or_insert(1);
        if tool.definition.has_output_schema || seen > RESULTS_TO_LEARN_FROM {
            return;
        }
        let (result, store, turn) = (result.clone(), self.shared.store.clone(), self.turn.clone());
        let learn = move |store: &Store| {
            let value = result.value();
            let Some(new) = Sample::of(value.text(), ITEMS).map(|sample| schema::infer(&sample, false))
            else {
                return Ok(());
            };
            let shape = schema::merge(stored(store, &token, &id).unwrap_or_default(), new).to_string();
            if shape.len() <= SHAPE_BYTES { store.save_shape(&token, &id, &shape) } else { Ok(()) }
        };
        self.shared.tasks.tracker.spawn(async move {
            let _turn = turn.acquire().await;
            log_failure("store a result's shape", store.run(learn).await);
        });
    }

    /// A schema for each of `tools` whose results are known, by its name.
    pub async fn of(&self, caller: &Caller, tools: &[&Tool]) -> HashMap<String, Value> {
        let (token, ids): (_, Vec<_>) =
            (caller.owner(), tools.iter().map(|tool| (tool.name.clone(), tool.id())).collect());
        let read = move |store: &Store| {
            Ok(ids.into_iter().filter_map(|(name, id)| Some((name, stored(store, &token, &id)?))).collect())
        };
        let learnt = tokio::time::timeout(STORE_TIMEOUT, async {
            drop(self.turn.acquire().await);
            self.shared.store.run(read).await
        });
        let mut shapes: HashMap<_, _> = learnt.await.ok().and_then(Result::ok).unwrap_or_default();
        shapes.extend(
            tools.iter().filter_map(|tool| Some((tool.name.clone(), tool.definition.output_schema()?))),
        );
        shapes
    }
}

fn stored(store: &Store, token: &str, id: &ToolId) -> Option<Value> {
    wire::tree(&store.shape(token, id).ok()??).ok()
}
