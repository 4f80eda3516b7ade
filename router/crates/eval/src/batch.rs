//! Groups tools into batches. A *batch* is the tools that one request describes to the language model.

mod parts;
mod sending;

use std::sync::Arc;

pub(crate) use parts::parts;
pub use sending::{Pace, Progress};
pub(crate) use sending::{Task, send};
use serde_json::{Value, json};
use toolsift_core::catalog::{Catalog, Server};
use toolsift_protocol::tool::schema;
use toolsift_secrets::Secrets;
use toolsift_util::text::excerpt;

/// The most bytes of a tool's description that the model is sent.
const DESCRIPTION_BYTES: usize = 1_500;
/// The most bytes of text about a tool's parameters that the model is sent.
const PARAMETER_BYTES: usize = 1_000;
const NAME_BYTES: usize = 200;
/// How many tools on each side of a batch are named as its siblings.
const SIBLINGS_EACH_SIDE: usize = 10;

/// Some tools of one server. Servers never share a batch, so that a description cannot steer what is
/// written for another server's tools.
pub struct Batch {
    server: String,
    pub(crate) tools: Vec<BatchTool>,
    /// The names of nearby tools of the same server, which the written requests should not fit.
    siblings: Vec<String>,
}

pub(crate) struct BatchTool {
    /// The tool's name in the catalog, for messages to the user.
    pub full_name: String,
    /// The key under which the tool's phrasings are stored.
    pub key: String,
    /// The name by which the request and the answer refer to the tool.
    pub name: String,
    description: String,
    parameters: String,
}

/// Groups the tools at the ascending catalog `positions` into batches of up to `size` tools.
pub fn batches(catalog: &Catalog, positions: &[usize], size: usize) -> Vec<Batch> {
    let has_same_server =
        |&a: &usize, &b: &usize| Arc::ptr_eq(&catalog.tools[a].server, &catalog.tools[b].server);
    let chunks = positions.chunk_by(has_same_server).flat_map(|of_server| of_server.chunks(size));
    chunks.map(|chunk| Batch::new(catalog, chunk)).collect()
}

/// Returns the secrets that are masked in whatever a language model is told about `server`'s tools.
pub(crate) fn secrets_to_mask(catalog: &Catalog, server: &Server) -> Secrets {
    // The server's own secrets include values that only look like tokens, which the config's secrets leave out.
    let mut secrets = server.entry.as_ref().map(|entry| entry.secrets.clone()).unwrap_or_default();
    secrets.extend(catalog.secrets());
    secrets
}

impl Batch {
    fn new(catalog: &Catalog, positions: &[usize]) -> Self {
        let server = &catalog.tools[positions[0]].server;
        let secrets = secrets_to_mask(catalog, server);
        let safe = |text: &str, bytes| excerpt(&secrets.mask_record(text), bytes);

        let mut tools = Vec::<BatchTool>::new();
        for tool in positions.iter().map(|&position| &catalog.tools[position]) {
            let mut name = safe(&tool.definition.name, NAME_BYTES);
            // Masking or shortening can make two names equal.
            while tools.iter().any(|earlier| earlier.name == name) {
                name.push('_');
            }
            tools.push(BatchTool {
                full_name: tool.name.clone(),
                key: catalog.phrasings_key(tool),
                name,
                description: safe(tool.description(), DESCRIPTION_BYTES),
                parameters: safe(&schema::parameter_text(&tool.definition.schema()), PARAMETER_BYTES),
            });
        }

        let of_server = catalog.positions_of(server);
        let is_sibling = |position: &usize| !positions.contains(position);
        let before = (of_server.start..positions[0]).rev().take(SIBLINGS_EACH_SIDE).rev();
        let after = (positions[0]..of_server.end).filter(is_sibling).take(SIBLINGS_EACH_SIDE);
        let siblings =
            before.chain(after).map(|position| safe(&catalog.tools[position].definition.name, NAME_BYTES));
        Self { server: safe(&server.name, NAME_BYTES), tools, siblings: siblings.collect() }
    }

    /// Returns the names by which the request and the answer refer to the tools.
    pub(crate) fn names(&self) -> Vec<&str> {
        self.tools.iter().map(|tool| tool.name.as_str()).collect()
    }

    /// Returns all that the model is told about the batch, with secrets masked.
    pub fn data(&self) -> Value {
        let describe = |tool: &BatchTool| json!({"name": tool.name, "description": tool.description, "parameters": tool.parameters});
        let tools: Vec<_> = self.tools.iter().map(describe).collect();
        json!({"server": self.server, "tools": tools, "siblings": self.siblings})
    }

    /// Splits the batch in two. The tools of each half become siblings of the other half.
    fn halves(mut self) -> [Self; 2] {
        let tools = self.tools.split_off(self.tools.len() / 2);
        let mut second = Self { server: self.server.clone(), tools, siblings: self.siblings.clone() };
        second.siblings.extend(self.tools.iter().map(|tool| tool.name.clone()));
        self.siblings.extend(second.tools.iter().map(|tool| tool.name.clone()));
        [self, second]
    }
}
