//! Builds the catalog of skills, in which each skill is a read-only tool that returns the skill's text.

use std::{collections::BTreeMap, sync::Arc};

use serde_json::{json, value::to_raw_value};
use toolsift_config::LOCAL_SKILLS;
use toolsift_protocol::{tool::Definition, wire};
use toolsift_skills::Library;

use super::{
    Catalog, Overrides, Server, Skill, Tool, ToolKind, WithheldReason,
    names::{self, Namer},
    served_skills::Roots,
};

impl Catalog {
    /// Adds the skills of the servers and of `library`. Returns every name by which a rule can refer to one.
    pub(super) fn add_skills(
        &mut self,
        library: &Library,
        namer: &mut Namer,
        overrides: &Overrides,
        is_held: impl Fn(&Arc<Definition>) -> bool,
    ) -> Vec<String> {
        let mut tools = self.served_tools(namer, is_held);
        let local = Server::stand_in(LOCAL_SKILLS, self.servers.len(), Arc::default());
        for skill in &library.skills {
            // Two skills with one name differ in their place, so that makes the hash in the second one's name.
            let name = namer.name(&skill.place, LOCAL_SKILLS, &skill.name);
            tools.extend(as_tool(name, &local, &skill.name, &skill.description, Skill::Local(skill.clone())));
        }
        if tools.is_empty() {
            return Vec::new();
        }

        let servers = [&self.servers[..], &[local]].concat();
        let mut skills = Self { is_of_skills: true, servers, ..self.empty_view(&self.scope) };
        let mut served = BTreeMap::new();
        let mut all_spellings = Vec::new();
        for mut tool in tools {
            let spellings = tool.spellings();
            tool.settings = overrides.for_tool(&spellings).map(Box::new);
            let withheld =
                tool.apply_rules(&self.top_level_rules, &spellings).or_else(|| why_withheld(&tool));
            let tool = Arc::new(tool);
            if let Some(Skill::Served { root, .. }) = tool.skill.as_deref() {
                served.insert(root.clone(), tool.clone());
            }
            match withheld {
                Some(reason) => skills.withhold(&tool, reason),
                None => skills.add(tool),
            }
            all_spellings.extend(spellings);
        }
        self.skills = Some(Arc::new(skills));
        self.served_skills = Arc::new(served);
        all_spellings
    }

    fn served_tools(&self, namer: &mut Namer, is_held: impl Fn(&Arc<Definition>) -> bool) -> Vec<Tool> {
        let mut tools = Vec::new();
        if self.servers.iter().all(|server| server.listing.skills.is_empty()) {
            return tools;
        }
        let mut roots = Roots::default();
        for server in &self.servers {
            for skill in server.listing.skills.iter() {
                let prefix = names::join(LOCAL_SKILLS, &server.name);
                let name = namer.name(&format!("{} {}", server.name, skill.root), &prefix, &skill.name);
                // No approval can cover a dynamic skill, because nothing shows when it changes.
                let is_held =
                    is_held(&skill.definition) || (self.settings.hold_changed_tools && skill.files.is_none());
                let served =
                    Skill::Served { skill: skill.clone(), root: roots.expose(server, &skill.root), is_held };
                tools.extend(as_tool(name, server, &skill.name, &skill.description, served));
            }
            roots.reserve(server);
        }
        tools
    }

    /// Returns the catalog of skills, which is empty if there is no skill.
    pub fn skills_or_none(&self) -> Arc<Self> {
        self.skills
            .clone()
            .unwrap_or_else(|| Arc::new(Self { is_of_skills: true, ..self.empty_view(&self.scope) }))
    }

    /// Returns the skill with exactly this exposed name, if a model may read the skill.
    pub fn skill(&self, name: &str) -> Option<&Arc<Tool>> {
        self.skills.as_ref()?.visible(name)
    }

    /// Returns the tool or the skill with exactly this exposed name, if a model may use it.
    pub fn tool_or_skill(&self, name: &str) -> Option<&Arc<Tool>> {
        self.visible(name).or_else(|| self.skill(name))
    }

    /// Returns the skills that `name` may refer to, by their own name, their path or their URI.
    pub fn matching_skills(&self, name: &str) -> Vec<&Arc<Tool>> {
        let Some(skills) = &self.skills else { return Vec::new() };
        skills.at_location(name).map_or_else(|| skills.matching(name), |skill| vec![skill])
    }

    /// Returns the tools that `name` may refer to or, if there are none, the skills.
    pub fn matching_tools_or_skills(&self, name: &str) -> Vec<&Arc<Tool>> {
        let tools = self.matching(name);
        if tools.is_empty() && !self.withholds(name) { self.matching_skills(name) } else { tools }
    }

    /// Returns the skill among this catalog's `tools` whose `SKILL.md` has the path or URI `location`.
    pub fn at_location(&self, location: &str) -> Option<&Arc<Tool>> {
        let is_there =
            |tool: &&Arc<Tool>| tool.skill.as_ref().is_some_and(|skill| skill.location().1 == location);
        self.tools.iter().take_while(|_| self.is_of_skills && location.contains(['/', '\\'])).find(is_there)
    }
}

/// Returns why a skill is kept from models, whatever the rules say.
fn why_withheld(tool: &Tool) -> Option<WithheldReason> {
    match tool.skill.as_deref()? {
        Skill::Local(skill) => skill.is_only_for_user.then_some(WithheldReason::Denied),
        Skill::Served { skill, .. }
            if toolsift_skills::is_only_for_user(&wire::object(skill.entry()["frontmatter"].take())) =>
        {
            Some(WithheldReason::Denied)
        }
        Skill::Served { skill, is_held: true, .. } if skill.files.is_none() => Some(WithheldReason::Denied),
        Skill::Served { is_held, .. } => is_held.then_some(WithheldReason::Changed),
    }
}

fn as_tool(
    exposed: String,
    server: &Arc<Server>,
    name: &str,
    description: &str,
    skill: Skill,
) -> Option<Tool> {
    let file = json!({"type": "string", "description": "The path of one of the skill's other files. Leave it out at first."});
    let schema = json!({"type": "object", "properties": {"file": file}, "additionalProperties": false});
    let definition = json!({"name": name, "description": description, "inputSchema": schema, "annotations": {"readOnlyHint": true}});
    let definition = Definition::parse(&to_raw_value(&definition).ok()?).ok()?;
    Some(Tool {
        skill: Some(skill.into()),
        ..Tool::new(exposed, ToolKind::Skill, server.clone(), definition.into())
    })
}
