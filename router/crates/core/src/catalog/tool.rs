//! One tool of the catalog, and the forms in which clients and the search index receive the tool.

use std::sync::Arc;

use serde_json::{Value, json};
use toolsift_config::{TimeSpan, ToolSettings};
use toolsift_index::Document;
use toolsift_protocol::{
    tool::{Definition, ToolId, schema},
    wire::{self, Era, Json, Object},
};
use toolsift_util::{fingerprint, sha256_hex, text};

use super::{Server, Skill, names};

/// The most bytes of a skill's description in the definition that offers the skill as a tool.
const SKILL_DESCRIPTION_BYTES: usize = 600;

/// What a [`Tool`] stands for. Resources, prompts and skills are presented to a model as read-only tools.
#[derive(Clone, Copy, PartialEq)]
pub enum ToolKind {
    Tool,
    Resource,
    /// A resource template, which cannot be read until the variables in its URI are filled in.
    Template,
    Prompt,
    Skill,
}

/// A server's tool, or a resource or prompt presented as a tool, with the config's rules and overrides
/// applied.
#[derive(Clone)]
pub struct Tool {
    /// The exposed name, which clients use to call the tool.
    pub name: String,
    pub kind: ToolKind,
    pub server: Arc<Server>,
    pub definition: Arc<Definition>,
    /// True if a `pin` rule matches the tool, so that `tools/list` always includes the tool.
    pub pinned: bool,
    /// True if the user must approve each call of the tool.
    pub confirm: bool,
    /// The skill that this tool reads, if its kind is [`ToolKind::Skill`].
    pub skill: Option<Arc<Skill>>,
    /// The overrides for this tool from the config's `tools` object, if any match.
    pub(super) settings: Option<Box<ToolSettings>>,
}

impl Tool {
    pub(super) fn new(
        name: String,
        kind: ToolKind,
        server: Arc<Server>,
        definition: Arc<Definition>,
    ) -> Self {
        Self { name, kind, server, definition, pinned: false, confirm: false, skill: None, settings: None }
    }

    /// Returns the server's name and the tool's original name, which together identify the tool in the store.
    pub fn id(&self) -> ToolId {
        ToolId { server: self.server.name.clone(), tool: self.definition.name.clone() }
    }

    /// Returns the identity hash of the server's config entry. The hash is empty for a tool of a saved
    /// catalog, which cannot be called.
    pub fn server_identity(&self) -> &str {
        self.server.entry.as_ref().map_or("", |entry| &entry.identity)
    }

    /// Returns a hash of the server's name, the tool's original name and `arguments`. The hash does not
    /// depend on how the server is configured.
    pub fn fingerprint_of(&self, arguments: &Json) -> String {
        let arguments = arguments.to_value().unwrap_or_else(|_| sha256_hex(arguments.text()).into());
        // The leading null keeps the hash equal to the hashes that are already in the store.
        fingerprint(Value::Array(vec![Value::Null, json!(self.id()), arguments]))
    }

    /// Returns "TOOL on SERVER", with the original names, if a reader cannot recognize those names in the
    /// exposed name.
    pub fn real_name(&self) -> Option<String> {
        let Self { name, server, definition, kind: ToolKind::Tool, .. } = self else { return None };
        names::real_name(name, &server.name, server.prefix(), &definition.name)
    }

    /// Returns the name that clients see, followed by "(TOOL on SERVER)" if a reader could not recognise the
    /// original names of the tool and its server in that name.
    pub fn label(&self) -> String {
        names::label(&self.name, self.real_name())
    }

    fn description_override(&self) -> Option<&str> {
        self.settings.as_ref()?.description.as_deref()
    }

    /// Returns the description that the config sets for the tool, or else the server's description of the
    /// tool.
    pub fn description(&self) -> &str {
        self.description_override().unwrap_or(&self.definition.description)
    }

    /// Returns the first sentence of the tool's description in at most `bytes` bytes, ignoring text that all
    /// tools of the server share.
    pub fn summary(&self, bytes: usize) -> String {
        text::first_sentence(&self.server.boilerplate().strip(self.description()), bytes)
    }

    /// Returns the example queries that the config gives for the tool.
    pub fn examples(&self) -> &[String] {
        self.settings.as_ref().map_or(&[], |settings| &settings.examples)
    }

    /// Returns true if the tool does not write. Annotations in the config override the server's annotations,
    /// which count only if the server is trusted.
    pub fn is_read_only(&self) -> bool {
        let corrected = self.settings.as_ref().map(|settings| &settings.annotations);
        let claimed = self.definition.read_only && self.server.settings.trust_annotations;
        corrected.and_then(|hints| hints.read_only_hint).unwrap_or(claimed || self.kind != ToolKind::Tool)
            && corrected.is_none_or(|hints| hints.destructive_hint != Some(true))
    }

    /// Returns true if the server or the config declares whether the tool writes.
    pub fn is_annotated(&self) -> bool {
        let corrected = self.settings.as_ref().map(|settings| &settings.annotations);
        self.definition.is_annotated
            || corrected.is_some_and(|hints| hints.read_only_hint.or(hints.destructive_hint).is_some())
    }

    /// Returns the names by which a rule can refer to the tool: the exposed name, `SERVER__ORIGINAL` and
    /// `PREFIX__ORIGINAL`. A served skill also has `skill__SERVER__ORIGINAL`, even if its exposed name is shortened.
    pub fn spellings(&self) -> Vec<String> {
        let original = |prefix| names::join(prefix, &self.definition.name);
        let mut spellings =
            vec![self.name.clone(), original(&self.server.name), original(self.server.prefix())];
        if let Some(Skill::Served { .. }) = self.skill.as_deref() {
            spellings.push(names::join(toolsift_config::LOCAL_SKILLS, &spellings[1]));
        }
        spellings
    }

    pub fn timeout(&self) -> TimeSpan {
        self.settings.as_ref().and_then(|settings| settings.timeout).unwrap_or(self.server.settings.timeout)
    }

    /// Writes the config's description and annotations into `definition`, and removes the hints of a server
    /// whose annotations are not trusted.
    pub(super) fn apply_overrides(&self, definition: &mut Object) {
        if let Some(description) = self.description_override() {
            definition.insert("description".into(), description.into());
        }
        if !self.server.settings.trust_annotations
            && let Some(Value::Object(annotations)) = definition.get_mut("annotations")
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

    /// Returns the tool's entry in `tools/list` for a client of this protocol era.
    pub fn listed(&self, era: Era) -> Object {
        let mut definition = self.definition.listable(era);
        definition.insert("name".into(), self.name.as_str().into());
        self.apply_overrides(&mut definition);
        if let Some(real) = self.real_name() {
            let description = format!("({real}) {}", self.description());
            definition.insert("description".into(), description.trim_end().into());
        }
        if let Some(source) = self.skill_source() {
            let description = text::excerpt(self.description(), SKILL_DESCRIPTION_BYTES);
            let description =
                format!("Reads a skill from {source}, which has instructions for this: {description}");
            definition.insert("description".into(), description.into());
        }
        self.server.apply_app_alias(&mut definition);
        definition
    }

    /// Returns the tool's text in the form that the search index takes.
    pub fn document(&self) -> Document {
        if let Some(skill) = &self.skill {
            return Document {
                name: self.definition.name.clone(),
                description: self.description().to_owned(),
                parameters: skill.body().to_owned(),
                examples: self.examples().to_vec(),
                ..Document::default()
            };
        }
        Document {
            name: self.definition.name.clone(),
            description: self.description().to_owned(),
            parameters: schema::parameter_text(&self.definition.schema()),
            examples: self.examples().to_vec(),
            group: self.server.name.as_str().into(),
            group_description: self.server.indexed_description.clone(),
        }
    }
}
