//! A permitted tool, as clients and the index see it.

use std::sync::Arc;

use toolsift_index::Document;

use super::{Definition, Server};
use crate::{
    config::{Span, ToolSettings},
    schema,
    store::ToolId,
    wire::{Era, Object},
};

pub struct Tool {
    /// The name that clients use.
    pub name: String,
    pub server: Arc<Server>,
    pub definition: Arc<Definition>,
    pub pinned: bool,
    pub(super) settings: Option<Box<ToolSettings>>,
}

impl Tool {
    pub fn id(&self) -> ToolId {
        ToolId { server: self.server.name.clone(), tool: self.definition.name.clone() }
    }

    fn description_override(&self) -> Option<&str> {
        self.settings.as_ref()?.description.as_deref()
    }

    pub fn description(&self) -> &str {
        self.description_override().unwrap_or(&self.definition.description)
    }

    pub fn examples(&self) -> &[String] {
        self.settings.as_ref().map_or(&[], |settings| &settings.examples)
    }

    pub fn is_read_only(&self) -> bool {
        self.definition.read_only
    }

    pub fn timeout(&self) -> Span {
        self.settings.as_ref().and_then(|settings| settings.timeout).unwrap_or(self.server.settings.timeout)
    }

    pub(super) fn apply_overrides(&self, definition: &mut Object) {
        if let Some(description) = self.description_override() {
            definition.insert("description".into(), description.into());
        }
    }

    /// Its entry in `tools/list`.
    pub fn listed(&self, era: Era) -> Object {
        let mut definition = self.definition.listable(era);
        definition.insert("name".into(), self.name.as_str().into());
        self.apply_overrides(&mut definition);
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
