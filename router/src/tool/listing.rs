//! All that one server offers.

use std::{collections::HashSet, sync::Arc};

use serde::{Deserialize, Serialize};
use serde_json::{Value, value::RawValue};

use super::Definition;

/// This is also the stored form: add fields with defaults, and rename none.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Listing {
    pub description: String,
    pub instructions: String,
    pub capabilities: Value,
    pub tools: Arc<[Arc<Definition>]>,
    pub prompts: Arc<[Value]>,
    pub resources: Arc<[Value]>,
    pub templates: Arc<[Value]>,
    /// What was wrong with each list, by its method.
    pub faults: std::collections::BTreeMap<String, String>,
}

impl Listing {
    pub fn has(&self, capability: &str) -> bool {
        self.capabilities[capability].is_object()
    }

    pub fn set_tools(&mut self, tools: Vec<Box<RawValue>>) {
        let mut names = HashSet::new();
        let listed = tools.len();
        let tools = tools.into_iter().filter_map(|raw| Definition::parse(&raw));
        self.tools = tools.filter(|tool| names.insert(tool.name.clone())).map(Arc::new).collect();
        if let left_out @ 1.. = listed - self.tools.len() {
            let fault = format!("{left_out} of its tools have no name, or repeat one, and are left out");
            self.faults.entry("tools/list".into()).or_insert(fault);
        }
    }
}
