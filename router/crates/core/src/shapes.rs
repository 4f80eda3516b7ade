//! Tells script authors the shape of a tool's result, as a JSON Schema. The shape is the tool's
//! `outputSchema`, or is inferred from the tool's earlier results.
//!
//! A field name in a result can be private data, so an inferred shape is shown only to the access token whose
//! calls produced it.

use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use serde_json::Value;
use toolsift_protocol::{
    client::Caller,
    tool::{ToolId, schema},
    wire::{self, JsonSample, Payload},
};
use toolsift_store::{Store, log_failure};

use crate::{catalog::Tool, shared::Shared};

/// How many results of each tool one process infers the tool's result shape from, for each access token.
const RESULTS_TO_LEARN_FROM: usize = 4;
/// How many items of a list in a result are sampled to infer the shape of the items.
const SAMPLED_ITEMS: usize = 32;
/// The largest inferred result shape that is stored, in bytes of JSON.
const MAX_SHAPE_BYTES: usize = 32 << 10;
/// How long a search waits to read result shapes from the store before it replies without them.
const STORE_TIMEOUT: Duration = Duration::from_millis(250);

/// Infers, stores and looks up the shapes of tools' results.
pub struct Shapes {
    /// The number of results that this process has seen, by access token and tool.
    seen: Mutex<HashMap<(String, ToolId), usize>>,
    /// A fair lock that makes shape updates run one at a time, and makes a look-up wait for earlier updates.
    updating: Arc<tokio::sync::Mutex<()>>,
    shared: Shared,
}

impl Shapes {
    pub fn new(shared: Shared) -> Self {
        Self { seen: Mutex::default(), updating: Arc::default(), shared }
    }

    /// Merges the shape of `result` into the tool's stored shape, in the background. Does nothing if the tool
    /// has an `outputSchema` or enough results have been seen.
    pub fn learn_from(&self, caller: &Caller, tool: &Tool, result: &Payload) {
        let key = (caller.owner(), tool.id());
        let seen = *self.seen.lock().entry(key.clone()).and_modify(|seen| *seen += 1).or_insert(1);
        if tool.definition.has_output_schema || seen > RESULTS_TO_LEARN_FROM {
            return;
        }
        let (owner, id) = key;
        let result = result.clone();
        let learn = move |store: &Store| {
            let value = result.script_value();
            let Some(sample) = JsonSample::parse(value.text(), SAMPLED_ITEMS) else { return Ok(()) };
            let known = stored_shape(store, &owner, &id).unwrap_or_default();
            let shape =
                schema::merge(known, schema::infer(&sample, schema::ArrayLengths::Hidden)).to_string();
            if shape.len() <= MAX_SHAPE_BYTES { store.save_shape(&owner, &id, &shape) } else { Ok(()) }
        };
        let store = self.shared.store.clone();
        let updating = self.updating.clone();
        self.shared.tasks.tracker.spawn(async move {
            let _guard = updating.lock().await;
            log_failure("store a result's shape", store.run(learn).await);
        });
    }

    /// Returns the result schema of each of `tools` that has a declared or an inferred schema, by exposed
    /// tool name.
    pub async fn for_tools(&self, caller: &Caller, tools: &[&Tool]) -> HashMap<String, Value> {
        let owner = caller.owner();
        let ids: Vec<_> = tools.iter().map(|tool| (tool.name.clone(), tool.id())).collect();
        let read = move |store: &Store| {
            let with_shape = |(name, id)| Some((name, stored_shape(store, &owner, &id)?));
            Ok(ids.into_iter().filter_map(with_shape).collect())
        };
        let inferred = tokio::time::timeout(STORE_TIMEOUT, async {
            drop(self.updating.lock().await);
            self.shared.store.run(read).await
        });
        let mut shapes: HashMap<_, _> = inferred.await.ok().and_then(Result::ok).unwrap_or_default();
        let declared = |tool: &&Tool| Some((tool.name.clone(), tool.definition.output_schema()?));
        shapes.extend(tools.iter().filter_map(declared));
        shapes
    }
}

fn stored_shape(store: &Store, owner: &str, id: &ToolId) -> Option<Value> {
    wire::parse_json(&store.shape(owner, id).ok()??).ok()
}
