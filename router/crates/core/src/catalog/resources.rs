//! Merges the prompts, resources and resource templates of all servers, and gives each a unique name or URI.

use std::{collections::HashSet, sync::Arc};

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;
use toolsift_protocol::tool::Listing;

use super::{PROMPT_PREFIX, Server, ToolKind, names::Namer};

/// The start of the alias for a resource URI that an earlier server also uses. Unique URIs get no alias,
/// because tool results and MCP Apps refer to resources by their original URIs.
const ALIAS_PREFIX: &str = "toolsift://";

/// One prompt, resource or resource template of a server.
pub struct Offering {
    /// The definition that clients receive in a list, with the exposed name or URI filled in.
    pub listed: Value,
    /// The name or URI that clients use.
    pub exposed: String,
    /// The name or URI that the server uses.
    pub original: String,
    pub server: Arc<Server>,
    pub(super) kind: ToolKind,
}

impl Offering {
    /// Returns the prefix that a model writes before the item's name. Only prompts have a prefix.
    pub(super) fn name_prefix(&self) -> &'static str {
        if self.kind == ToolKind::Prompt { PROMPT_PREFIX } else { "" }
    }

    fn spellings(&self) -> Vec<String> {
        self.server.spellings_of(self.name_prefix(), &self.exposed, &self.original)
    }

    /// Converts a client's `uri` for this resource or template to the server's form, by removing any alias
    /// prefix.
    pub(super) fn original_uri<'a>(&self, uri: &'a str) -> Option<&'a str> {
        uri.get(self.exposed.len() - self.original.len()..)
    }

    /// Returns true if `uri` contains the literal parts of this URI template, in order. Checking the variable
    /// parts is left to the server.
    pub(super) fn is_template_of(&self, uri: &str) -> bool {
        let mut literals =
            self.exposed.split('{').map(|part| part.split_once('}').map_or(part, |(_, end)| end));
        let Some(rest) = literals.next().and_then(|start| uri.strip_prefix(start)) else { return false };
        literals.try_fold(rest, |rest, literal| Some(rest.split_once(literal)?.1)).is_some()
    }
}

/// The prompts, resources and resource templates of all servers, in the servers' order.
#[derive(Default)]
pub struct Offerings {
    pub prompts: Vec<Offering>,
    pub resources: Vec<Offering>,
    pub templates: Vec<Offering>,
}

impl Offerings {
    pub(super) fn new(servers: &[Arc<Server>]) -> Self {
        let mut all = Self::default();
        let mut namer = Namer::default();
        let mut uris = HashSet::new();
        for server in servers {
            let mut to_item = |definition: &Value, kind, field: &str| {
                let original = definition[field].as_str().unwrap_or_default().to_owned();
                let exposed = match server.app_alias(&original) {
                    _ if kind == ToolKind::Prompt => namer.name(&server.name, server.prefix(), &original),
                    Some(alias) => alias,
                    None if uris.insert(original.clone()) => original.clone(),
                    None => alias(server, &original),
                };
                let mut listed = definition.clone();
                listed[field] = exposed.as_str().into();
                Offering { listed, exposed, original, server: server.clone(), kind }
            };
            let Listing { prompts, resources, templates, .. } = &*server.listing;
            all.prompts.extend(prompts.iter().map(|json| to_item(json, ToolKind::Prompt, "name")));
            all.resources.extend(resources.iter().map(|json| to_item(json, ToolKind::Resource, "uri")));
            all.templates
                .extend(templates.iter().map(|json| to_item(json, ToolKind::Template, "uriTemplate")));
        }
        all
    }

    /// Returns every name by which a rule can refer to any of the prompts, resources and templates.
    pub(super) fn spellings(&self) -> impl Iterator<Item = String> {
        self.prompts.iter().chain(&self.resources).chain(&self.templates).flat_map(Offering::spellings)
    }

    /// Removes each prompt, resource and template for whose names `is_hidden` returns true.
    pub(super) fn without(mut self, is_hidden: impl Fn(&[String]) -> bool) -> Self {
        for items in [&mut self.prompts, &mut self.resources, &mut self.templates] {
            items.retain(|item| !is_hidden(&item.spellings()));
        }
        self
    }

    /// Returns each server that lists `uri` or a template that matches `uri`, with that server's original
    /// form of the URI.
    pub fn owners<'a>(&'a self, uri: &'a str) -> impl Iterator<Item = (&'a Arc<Server>, &'a str)> {
        let listed = self.resources.iter().chain(&self.templates).filter(move |item| item.exposed == uri);
        let templated = self.templates.iter().filter(move |template| template.is_template_of(uri));
        listed.chain(templated).filter_map(move |item| Some((&item.server, item.original_uri(uri)?)))
    }
}

/// Returns the URI that clients use for a resource of `server` whose `uri` an earlier server also uses.
fn alias(server: &Server, uri: &str) -> String {
    format!("{ALIAS_PREFIX}{}/{uri}", utf8_percent_encode(&server.name, NON_ALPHANUMERIC))
}
