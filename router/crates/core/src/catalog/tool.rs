//! A permitted tool, as clients and the index see it.

use std::sync::Arc;

use serde_json::{Value, json};
use toolsift_config::{Span, ToolSettings};
use toolsift_index::Document;
use toolsift_protocol::{
    tool::{Definition, ToolId, schema},
    wire,
    wire::{Era, Json, Object},
};
use toolsift_util::{fingerprint, hash_of, text};

use super::Server;

/// A model reads resources and prompts as if they were tools.
#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Tool,
    Resource,
    /// Not readable until its URI is filled in.
    Template,
    Prompt,
}

#[derive(Clone)]
pub struct Tool {
    /// The name that clients use.
    pub name: String,
    pub kind: Kind,
    pub server: Arc<Server>,
    pub definition: Arc<Definition>,
    pub pinned: bool,
    /// A person must agree to each call.
    pub confirm: bool,
    pub(super) settings: Option<Box<ToolSettings>>,
}

impl Tool {
    pub fn id(&self) -> ToolId {
        ToolId { server: self.server.name.clone(), tool: self.definition.name.clone() }
    }

    /// The identity of its server. It is empty in a saved catalog, where nothing runs.
    pub fn server_identity(&self) -> &str {
        self.server.entry.as_ref().map_or("", |entry| &entry.identity)
    }

    /// A hash of the tool's names and these arguments, whichever server has the name.
    pub fn fingerprint_of(&self, arguments: &Json) -> String {
        let arguments = arguments.tree().unwrap_or_else(|_| hash_of(arguments.text()).into());
        // Stored keys were hashed with a null in front.
        fingerprint(Value::Array(vec![Value::Null, json!(self.id()), arguments]))
    }

    /// Its server's name and its own, if the name that clients use has lost a part of them.
    pub fn real_name(&self) -> Option<String> {
        let (server, tool) = (&self.server.name, &self.definition.name);
        let is_lost =
            self.kind == Kind::Tool && !super::names::is_recognizable(&self.name, self.server.prefix(), tool);
        is_lost.then(|| super::names::real_name(server, tool))
    }

    /// The name that clients use, followed by [`Self::real_name`] in brackets if there is one.
    pub fn label(&self) -> String {
        self.real_name().map_or_else(|| self.name.clone(), |real| format!("{} ({real})", self.name))
    }

    fn description_override(&self) -> Option<&str> {
        self.settings.as_ref()?.description.as_deref()
    }

    pub fn description(&self) -> &str {
        self.description_override().unwrap_or(&self.definition.description)
    }

    /// Its first sentence, leaving out text that all of its server's tools share.
    pub fn summary(&self, bytes: usize) -> String {
        text::summary(&self.server.boilerplate().strip(self.description()), bytes)
    }

    pub fn examples(&self) -> &[String] {
        self.settings.as_ref().map_or(&[], |settings| &settings.examples)
    }

    pub fn is_read_only(&self) -> bool {
        let corrected = self.settings.as_ref().map(|settings| &settings.annotations);
        let claimed = self.definition.read_only && self.server.settings.trust_annotations;
        corrected.and_then(|hints| hints.read_only_hint).unwrap_or(claimed || self.kind != Kind::Tool)
            && corrected.is_none_or(|hints| hints.destructive_hint != Some(true))
    }

    /// Whether its server or the config says if it changes things.
    pub fn is_annotated(&self) -> bool {
        let corrected = self.settings.as_ref().map(|settings| &settings.annotations);
        self.definition.is_annotated
            || corrected.is_some_and(|hints| hints.read_only_hint.or(hints.destructive_hint).is_some())
    }

    /// The names that a rule may know it by.
    pub fn spellings(&self) -> [String; 3] {
        let original = |prefix| super::names::join(prefix, &self.definition.name);
        [self.name.clone(), original(&self.server.name), original(self.server.prefix())]
    }

    pub fn timeout(&self) -> Span {
        self.settings.as_ref().and_then(|settings| settings.timeout).unwrap_or(self.server.settings.timeout)
    }

    pub(super) fn apply_overrides(&self, definition: &mut Object) {
        if let Some(description) = self.description_override() {
            definition.insert("description".into(), description.into());
        }
        if let (false, Some(Value::Object(annotations))) =
            (self.server.settings.trust_annotations, definition.get_mut("annotations"))
        {
            annotations.retain(|key, _| key == "title");
        }
        let corrections = wire::object(json!(self.settings.as_ref().map(|settings| &settings.annotations)));
        for (hint, value) in corrections.into_iter().filter(|(_, value)| !value.is_null()) {
            let mut annotations = wire::object(definition.get("annotations").cloned().unwrap_or_default());
            annotations.insert(hint, value);
            definition.insert("annotations".into(), annotations.into());
        }
    }

    /// Its entry in `tools/list`.
    pub fn listed(&self, era: Era) -> Object {
        let mut definition = self.definition.listable(era);
        definition.insert("name".into(), self.name.as_str().into());
        self.apply_overrides(&mut definition);
        if let Some(real) = self.real_name() {
            let description = format!("({real}) {}", self.description());
            definition.insert("description".into(), description.trim_end().into());
        }
        self.server.point_to_own_app(&mut definition);
        definition
    }

    pub fn document(&self) -> Document {
        Document {
            name: self.definition.name.clone(),
            description: self.description().to_owned(),
            parameters: schema::parameter_text(&self.definition.schema()),
            examples: self.examples().to_vec(),
            group: self.server.name.as_str().into(),
            group_description: self.server.description.clone(),
        }
    }
}
