//! Presents resources and prompts to a model as read-only tools, which the rules for tools also govern.

use std::sync::Arc;

use percent_encoding::percent_decode_str;
use serde_json::{Value, json, value::to_raw_value};
use toolsift_protocol::{tool::Definition, wire};

use super::{Catalog, Offering, Server, Tool, ToolKind, names};

/// The prefix that marks a name as a prompt's name. The prefix is unambiguous because a tool's name never
/// contains a colon, and a resource is named by its URI.
pub const PROMPT_PREFIX: &str = "prompt:";

impl Catalog {
    /// Returns the resources, templates and prompts that a model may read, each as a read-only tool.
    pub fn readables(&self) -> &[Arc<Tool>] {
        self.readables.get_or_init(|| {
            let all = self.offerings();
            let items = all.resources.iter().chain(&all.templates).chain(&all.prompts);
            items.filter_map(|item| self.as_tool(item, item.kind, &item.exposed)).collect()
        })
    }

    /// Returns the skill, resource or prompt that a model means by `name`, as a read-only tool. `name` may also be a
    /// URI that fills in a resource template.
    pub fn readable(&self, name: &str) -> Option<Arc<Tool>> {
        if let Some(skill) = self.skill(name.trim()) {
            return Some(skill.clone());
        }
        let name = Some(name.trim()).filter(|name| name.contains(':'))?;
        let all = self.offerings();
        let prompt = all.prompts.iter().find(|item| name.strip_prefix(PROMPT_PREFIX) == Some(&item.exposed));
        if let Some(item) = prompt.or_else(|| all.resources.iter().find(|item| item.exposed == name)) {
            return self.as_tool(item, item.kind, &item.exposed);
        }
        // A server would resolve `.` and `..` in the URI, and so could serve a resource that a rule denies
        // under another URI.
        if decoded_path(name).split(['/', '\\']).any(|segment| segment == "." || segment == "..") {
            return None;
        }
        let template = all.templates.iter().find(|item| item.exposed == name || item.is_template_of(name))?;
        let is_unfilled = template.exposed == name && name.contains('{');
        self.as_tool(template, if is_unfilled { ToolKind::Template } else { ToolKind::Resource }, name)
    }

    /// Returns `item` as a read-only tool named `exposed`, or None if a model may not read the item.
    fn as_tool(&self, item: &Offering, kind: ToolKind, exposed: &str) -> Option<Arc<Tool>> {
        let Offering { listed, server, .. } = item;
        let prefix = item.name_prefix();
        let original = if kind == ToolKind::Prompt { &item.original } else { item.original_uri(exposed)? };
        let spellings = server.spellings_of(prefix, exposed, original);
        let is_for_user =
            listed["annotations"]["audience"] == json!(["user"]) || original.starts_with("ui://");
        // A skill's files are read through the skill, so that they are checked and the skill's rules apply.
        if is_for_user
            || server.skill_root_of(original).is_some()
            || !self.permits_reading(server, original, &spellings)
        {
            return None;
        }
        let definition = tool_definition(item, &format!("{prefix}{original}"))?;
        let tool = Tool::new(format!("{prefix}{exposed}"), kind, server.clone(), definition.into());
        Some(Arc::new(Tool { confirm: self.confirms_reading(&spellings), ..tool }))
    }
}

/// Builds a tool definition called `name` from a resource or prompt. A prompt's arguments become the tool's
/// parameters.
fn tool_definition(Offering { listed, kind, .. }: &Offering, name: &str) -> Option<Definition> {
    let is_prompt = *kind == ToolKind::Prompt;
    let arguments = || wire::items(&listed["arguments"]).filter_map(|arg| Some((arg["name"].as_str()?, arg)));
    let property = |argument: &Value| {
        let description = argument["description"].as_str().unwrap_or_default();
        json!({"type": ["string", "number", "boolean"], "description": description})
    };
    let properties: Value = arguments().map(|(name, argument)| (name, property(argument))).collect();
    let required: Vec<_> =
        arguments().filter(|(_, arg)| arg["required"] == true).map(|(name, _)| name).collect();
    let title = listed["title"].as_str().or(listed["name"].as_str().filter(|_| !is_prompt));
    let description = Vec::from_iter(title.into_iter().chain(listed["description"].as_str())).join(": ");
    // A resource takes no arguments, so its schema refuses arguments instead of silently dropping them.
    let schema = json!({"properties": properties, "required": required, "additionalProperties": is_prompt});
    let definition = json!({"name": name, "description": description, "inputSchema": schema});
    Definition::parse(&to_raw_value(&definition).ok()?).ok()
}

/// Returns `uri` with its query and fragment removed and its percent escapes decoded.
fn decoded_path(uri: &str) -> String {
    percent_decode_str(uri.split(['?', '#']).next().unwrap_or(uri)).decode_utf8_lossy().into()
}

impl Server {
    /// Returns every name by which a rule can refer to one of this server's resources or prompts. `prefix` is
    /// empty for a resource, and [`PROMPT_PREFIX`] for a prompt.
    pub fn spellings_of(&self, prefix: &str, exposed: &str, original: &str) -> Vec<String> {
        let decoded = decoded_path(original);
        let qualify = |server| [original, &decoded].map(|name| names::join(server, name));
        let qualified = [&self.name, self.prefix()].into_iter().flat_map(qualify).chain([exposed.to_owned()]);
        let unqualified = [format!("{prefix}{original}"), format!("{prefix}{decoded}")];
        qualified.flat_map(|name| [format!("{prefix}{name}"), name]).chain(unqualified).collect()
    }
}
