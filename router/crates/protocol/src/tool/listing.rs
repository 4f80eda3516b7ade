//! A server's listing: its tools, prompts, resources, instructions and capabilities.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    sync::Arc,
};

use serde::{Deserialize, Serialize};
use serde_json::{Value, value::RawValue};

use super::{Definition, ServedSkill, definition::DefinitionError, skill::MAIN_FILE};
use crate::wire::{APPS_EXTENSION, SKILLS_EXTENSION};

/// Everything that one server offers. This struct is also saved in the store as JSON, so a new field needs
/// a default, and no field may be renamed.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Listing {
    /// The title and the name that the server gives itself in its `serverInfo`.
    pub names: Vec<String>,
    pub description: String,
    pub instructions: String,
    pub capabilities: Value,
    pub tools: Arc<[Arc<Definition>]>,
    pub prompts: Arc<[Value]>,
    pub resources: Arc<[Value]>,
    pub templates: Arc<[Value]>,
    pub skills: Arc<[Arc<ServedSkill>]>,
    /// The folders of the skills whose entries are malformed. Their files cannot be checked, so no model reads them.
    pub malformed_skills: Vec<String>,
    /// The client capabilities that were declared when the tools were listed. The server may list fewer
    /// tools to a client that lacks any of these capabilities.
    pub listed_for: BTreeSet<String>,
    /// A message for each list that the server failed to return in full, by method, such as `tools/list`.
    pub faults: BTreeMap<String, String>,
}

impl Listing {
    /// Returns true if the server declares `capability`, such as `prompts`.
    pub fn has(&self, capability: &str) -> bool {
        self.capabilities[capability].is_object()
    }

    /// Returns the server's settings for the Skills extension, if it has the extension.
    pub fn skills_extension(&self) -> Option<&Value> {
        self.capabilities["extensions"].get(SKILLS_EXTENSION)
    }

    /// Returns the definitions whose changes a user reviews: those of the tools, and those that stand for skills.
    pub fn reviewed(&self) -> impl Iterator<Item = &Arc<Definition>> {
        self.tools.iter().chain(self.skills.iter().map(|skill| &skill.definition))
    }

    /// Sets the server's skills. An invalid or duplicate entry is left out, and the first reason is recorded in `faults`.
    pub fn set_skills(&mut self, entries: &[Value]) {
        let mut roots = HashSet::new();
        let mut skills = Vec::new();
        let mut problems = Vec::new();
        self.malformed_skills.clear();
        for entry in entries {
            match ServedSkill::try_from(entry.clone()) {
                Ok(skill) if roots.insert(skill.root.clone()) => skills.push(Arc::new(skill)),
                Ok(_) => {}
                Err(why) => {
                    let root = entry["uri"].as_str().and_then(|uri| uri.strip_suffix(MAIN_FILE));
                    self.malformed_skills.extend(root.filter(|root| root.ends_with('/')).map(str::to_owned));
                    problems.push(format!("{}: {why}", toolsift_util::text::json_excerpt(&entry["uri"], 200)))
                }
            }
        }
        self.skills = skills.into();
        if !problems.is_empty() {
            let count = problems.len();
            problems.truncate(5);
            let fault = format!("{count} of its skills are left out: {}", problems.join("; "));
            self.faults.entry("skills/list".into()).or_insert(fault);
        }
    }

    /// Records that the tools were listed to a client with these `capabilities`. If an `earlier` listing
    /// had the same tools, only the capabilities that both clients declared are recorded, since the others
    /// had no effect.
    pub fn note_capabilities(&mut self, capabilities: &Value, earlier: Option<&Self>) {
        self.listed_for = capability_names(capabilities);
        if let Some(earlier) = earlier.filter(|earlier| earlier.tools == self.tools) {
            self.listed_for.retain(|name| earlier.listed_for.contains(name));
        }
    }

    /// Returns true if the server can be expected to offer all of the listed tools to a client with these
    /// `capabilities`.
    pub fn is_valid_for(&self, capabilities: &Value) -> bool {
        self.listed_for.is_subset(&capability_names(capabilities))
    }

    /// Parses and sets the server's tools. An invalid or duplicate tool is left out, and the reason is
    /// recorded in `faults`.
    pub fn set_tools(&mut self, tools: Vec<Box<RawValue>>) {
        let mut names = HashSet::new();
        let mut usable = Vec::new();
        let mut left_out = BTreeMap::<_, usize>::new();
        for raw in tools {
            match Definition::parse(&raw) {
                Ok(tool) if names.insert(tool.name.clone()) => usable.push(Arc::new(tool)),
                Ok(_) => *left_out.entry(DefinitionError::Repeated.to_string()).or_default() += 1,
                Err(why) => *left_out.entry(why.to_string()).or_default() += 1,
            }
        }
        self.tools = usable.into();
        if !left_out.is_empty() {
            let total: usize = left_out.values().sum();
            let reasons: Vec<_> =
                left_out.iter().take(5).map(|(why, count)| format!("{count} because {why}")).collect();
            let fault = format!("{total} of its tools are left out: {}", reasons.join("; "));
            self.faults.entry("tools/list".into()).or_insert(fault);
        }
    }
}

/// Returns the names of the declared client capabilities that may change which tools a server lists.
fn capability_names(capabilities: &Value) -> BTreeSet<String> {
    let own = ["roots", "sampling", "elicitation"].into_iter().filter(|name| capabilities[name].is_object());
    let apps = capabilities["extensions"].get(APPS_EXTENSION).map(|_| APPS_EXTENSION);
    own.chain(apps).map(str::to_owned).collect()
}
