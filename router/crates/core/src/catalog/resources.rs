//! The prompts and resources of every server, merged.

use std::{collections::HashSet, sync::Arc};

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;

use super::{PROMPT_PREFIX, Server, names::Namer};

/// Put before a URI that an earlier server has too. All other URIs pass unchanged, because tool
/// results and MCP Apps refer to them.
const ALIAS: &str = "toolsift://";

pub struct Item {
    /// The definition as it is listed.
    pub listed: Value,
    /// The name or URI that clients use, and the one that the server does.
    pub exposed: String,
    pub original: String,
    pub server: Arc<Server>,
}

impl Item {
    fn spellings(&self, prefix: &str) -> Vec<String> {
        self.server.spellings_of(prefix, &self.exposed, &self.original)
    }

    pub(super) fn is_template_of(&self, uri: &str) -> bool {
        fits(uri, &self.exposed)
    }
}

#[derive(Default)]
pub struct Offerings {
    pub prompts: Vec<Item>,
    pub resources: Vec<Item>,
    pub templates: Vec<Item>,
}

impl Offerings {
    pub fn new(servers: &[Arc<Server>]) -> Self {
        let (mut all, mut namer, mut uris) = (Self::default(), Namer::default(), HashSet::new());
        for server in servers {
            let items = |list: &[Value], field: &str, expose: &mut dyn FnMut(&str) -> String| -> Vec<Item> {
                let item = |definition: &Value| {
                    let original = definition[field].as_str().unwrap_or_default().to_owned();
                    let (mut listed, exposed) = (definition.clone(), expose(&original));
                    listed[field] = exposed.as_str().into();
                    Item { listed, exposed, original, server: server.clone() }
                };
                list.iter().map(item).collect()
            };
            let mut unique = |uri: &str| {
                if let Some(alias) = server.app_alias(uri) {
                    alias
                } else if uris.insert(uri.to_owned()) {
                    uri.to_owned()
                } else {
                    format!("{}{uri}", alias_of(server))
                }
            };
            all.prompts.extend(items(&server.listing.prompts, "name", &mut |name| {
                namer.name(&server.name, server.prefix(), name)
            }));
            all.resources.extend(items(&server.listing.resources, "uri", &mut unique));
            all.templates.extend(items(&server.listing.templates, "uriTemplate", &mut unique));
        }
        all
    }

    /// Every name that a rule may know an item by.
    pub(super) fn spellings(&self) -> impl Iterator<Item = String> {
        let lists = [(&self.prompts, PROMPT_PREFIX), (&self.resources, ""), (&self.templates, "")];
        lists
            .into_iter()
            .flat_map(|(items, prefix)| items.iter().flat_map(move |item| item.spellings(prefix)))
    }

    pub(super) fn without(mut self, is_hidden: impl Fn(&[String]) -> bool) -> Self {
        for (items, prefix) in
            [(&mut self.prompts, PROMPT_PREFIX), (&mut self.resources, ""), (&mut self.templates, "")]
        {
            items.retain(|item| !is_hidden(&item.spellings(prefix)));
        }
        self
    }

    /// The servers that list `uri` or a template for it, each with its own form of the URI.
    pub fn owners<'a>(&'a self, uri: &'a str) -> impl Iterator<Item = (&'a Arc<Server>, &'a str)> {
        let listed = self.resources.iter().chain(&self.templates).filter(move |item| item.exposed == uri);
        let templated = self.templates.iter().filter(move |template| template.is_template_of(uri));
        listed
            .chain(templated)
            .map(move |item| (&item.server, &uri[item.exposed.len() - item.original.len()..]))
    }
}

fn alias_of(server: &Server) -> String {
    format!("{ALIAS}{}/", utf8_percent_encode(&server.name, NON_ALPHANUMERIC))
}

/// Whether `uri` has a URI template's literal parts, in order. The server judges the rest.
fn fits(uri: &str, template: &str) -> bool {
    let mut literals =
        template.split('{').map(|part| part.split_once('}').map_or(part, |(_, literal)| literal));
    let rest = literals.next().and_then(|start| uri.strip_prefix(start));
    rest.is_some_and(|rest| {
        literals.try_fold(rest, |rest, literal| Some(rest.split_once(literal)?.1)).is_some()
    })
}
