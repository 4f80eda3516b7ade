//! All that one server offers.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    sync::Arc,
};

use serde::{Deserialize, Serialize};
use serde_json::{Value, value::RawValue};

use super::{Definition, definition::Unusable};
use crate::wire::APPS_EXTENSION;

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
    /// The client capabilities without which the server may list fewer tools.
    pub listed_for: BTreeSet<String>,
    /// What was wrong with each list, by its method.
    pub faults: BTreeMap<String, String>,
}

impl Listing {
    pub fn has(&self, capability: &str) -> bool {
        self.capabilities[capability].is_object()
    }

    /// Notes that the tools were listed for a client with these `capabilities`. If the `earlier` listing had the
    /// same tools, only the capabilities that both clients had can matter.
    pub fn note_capabilities(&mut self, capabilities: &Value, earlier: Option<&Self>) {
        self.listed_for = capability_names(capabilities);
        if let Some(earlier) = earlier.filter(|earlier| earlier.tools == self.tools) {
            self.listed_for.retain(|name| earlier.listed_for.contains(name));
        }
    }

    /// Whether a client with these `capabilities` can be expected to get all of its tools.
    pub fn holds_for(&self, capabilities: &Value) -> bool {
        self.listed_for.is_subset(&capability_names(capabilities))
    }

    pub fn set_tools(&mut self, tools: Vec<Box<RawValue>>) {
        let (mut names, mut left_out) = (HashSet::new(), BTreeMap::<_, usize>::new());
        let mut keep = |tool: Definition| {
            if names.insert(tool.name.clone()) { Ok(tool) } else { Err(Unusable::Repeated) }
        };
        let tools = tools.into_iter().map(|raw| Definition::parse(&raw).and_then(&mut keep));
        let usable = tools
            .filter_map(|tool| tool.map_err(|why| *left_out.entry(why.to_string()).or_default() += 1).ok());
        self.tools = usable.map(Arc::new).collect();
        if !left_out.is_empty() {
            let reasons = left_out.iter().map(|(why, count)| format!("{count} because {why}"));
            let (count, reasons) =
                (left_out.values().sum::<usize>(), reasons.take(5).collect::<Vec<_>>().join("; "));
            self.faults
                .entry("tools/list".into())
                .or_insert(format!("{count} of its tools are left out: {reasons}"));
        }
    }
}

fn capability_names(capabilities: &Value) -> BTreeSet<String> {
    let own = ["roots", "sampling", "elicitation"].into_iter().filter(|name| capabilities[name].is_object());
    let apps = capabilities["extensions"].get(APPS_EXTENSION).map(|_| APPS_EXTENSION);
    own.chain(apps).map(str::to_owned).collect()
}
