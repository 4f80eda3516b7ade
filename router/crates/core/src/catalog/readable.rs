//! Resources and prompts as a model sees them: read-only tools, under the rules of tools.

use std::sync::Arc;

use serde_json::{Value, json};
use toolsift_protocol::{tool::Definition, wire};

use super::{Catalog, Item, Tool, tool::Kind};

/// Before a prompt's name. A tool's name has no colon, and a resource's is its URI.
pub const PROMPT_PREFIX: &str = "prompt:";

impl Catalog {
    pub fn readables(&self) -> &[Arc<Tool>] {
        self.readables.get_or_init(|| {
            let all = self.offerings();
            let kinds = [
                (&all.resources, Kind::Resource),
                (&all.templates, Kind::Template),
                (&all.prompts, Kind::Prompt),
            ];
            let items =
                kinds.into_iter().flat_map(|(items, kind)| items.iter().map(move |item| (item, kind)));
            items.filter_map(|(item, kind)| self.as_tool(item, kind, &item.exposed)).collect()
        })
    }

    /// The resource or prompt that a model means by `name`, which may fill in a template.
    pub fn readable(&self, name: &str) -> Option<Arc<Tool>> {
        let (name, all) = (Some(name.trim()).filter(|name| name.contains(':'))?, self.offerings());
        let prompt = || {
            Some((
                all.prompts.iter().find(|item| name.strip_prefix(PROMPT_PREFIX) == Some(&item.exposed))?,
                Kind::Prompt,
            ))
        };
        let listed = || Some((all.resources.iter().find(|item| item.exposed == name)?, Kind::Resource));
        let filled = || {
            // A server would resolve these, and so serve what a rule has under another name.
            let has_dots = plain(name).split(['/', '\\']).any(|segment| segment == "." || segment == "..");
            let item = all.templates.iter().find(|item| item.exposed == name || item.is_template_of(name))?;
            (!has_dots).then_some((
                item,
                if item.exposed == name && name.contains('{') { Kind::Template } else { Kind::Resource },
            ))
        };
        let (item, kind) = prompt().or_else(listed).or_else(filled)?;
        self.as_tool(item, kind, if kind == Kind::Prompt { &item.exposed } else { name })
    }

    /// None unless the rules let a model read `item` as `exposed`.
    fn as_tool(&self, item: &Item, kind: Kind, exposed: &str) -> Option<Arc<Tool>> {
        let Item { listed, server, .. } = item;
        let (prefix, original) = match kind {
            Kind::Prompt => (PROMPT_PREFIX, item.original.as_str()),
            _ => ("", exposed.get(item.exposed.len() - item.original.len()..)?),
        };
        let spellings = server.spellings_of(prefix, exposed, original);
        let (settings, profile) = (&self.settings, self.profile().cloned().unwrap_or_default());
        let allowed =
            [&settings.allow, &profile.allow].into_iter().flatten().all(|allow| allow.matches(&spellings));
        let is_for_user =
            listed["annotations"]["audience"] == json!(["user"]) || original.starts_with("ui://");
        let is_filtered = server.entry.as_ref().is_some_and(|entry| !entry.filters.offers(original));
        if !allowed
            || is_for_user
            || is_filtered
            || self.hides(&spellings)
            || settings.deny.matches(&spellings)
            || profile.deny.matches(&spellings)
        {
            return None;
        }
        let arguments = || {
            wire::items(&listed["arguments"])
                .filter_map(|argument| Some((argument["name"].as_str()?, argument)))
        };
        let properties: Value = arguments().map(|(name, argument)| (name, json!({"type": ["string", "number", "boolean"], "description": argument["description"].as_str().unwrap_or_default()}))).collect();
        let required: Vec<_> =
            arguments().filter(|(_, argument)| argument["required"] == true).map(|(name, _)| name).collect();
        let title = listed["title"].as_str().or(listed["name"].as_str().filter(|_| kind != Kind::Prompt));
        let description: Vec<_> = title.into_iter().chain(listed["description"].as_str()).collect();
        let definition = json!({
            "name": format!("{prefix}{original}"),
            "description": description.join(": "),
            // A resource takes no arguments, so any that are sent would be lost.
            "inputSchema": {"properties": properties, "required": required, "additionalProperties": kind == Kind::Prompt},
        });
        Some(Arc::new(Tool {
            name: format!("{prefix}{exposed}"),
            kind,
            server: server.clone(),
            definition: Definition::parse(&serde_json::value::to_raw_value(&definition).ok()?).ok()?.into(),
            pinned: false,
            confirm: settings.confirm.matches(&spellings) || profile.confirm.matches(&spellings),
            settings: None,
        }))
    }

    /// Whether a resource or prompt is kept from hosts too.
    pub fn hides(&self, spellings: &[String]) -> bool {
        self.settings.hide.matches(spellings)
            || self.profile().is_some_and(|profile| profile.hide.matches(spellings))
    }
}

/// `uri` without its escapes, query and fragment.
fn plain(uri: &str) -> String {
    percent_encoding::percent_decode_str(uri.split(['?', '#']).next().unwrap_or(uri))
        .decode_utf8_lossy()
        .into()
}

impl super::Server {
    /// The names that a rule may know one of its resources by or, with [`PROMPT_PREFIX`], one of its prompts.
    pub fn spellings_of(&self, prefix: &str, exposed: &str, original: &str) -> Vec<String> {
        let plain = plain(original);
        let own = [&self.name, self.prefix()]
            .into_iter()
            .flat_map(|server| [original, &plain].map(|name| super::names::join(server, name)));
        let names = own.chain([exposed.to_owned()]);
        names
            .flat_map(|name| [format!("{prefix}{name}"), name])
            .chain([format!("{prefix}{original}"), format!("{prefix}{plain}")])
            .collect()
    }
}
