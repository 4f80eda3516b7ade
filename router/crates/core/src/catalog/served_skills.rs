//! Gives the servers' skills URIs that do not overlap, and finds the skill that a URI belongs to.

use std::{collections::BTreeSet, ops::Bound, sync::Arc};

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;
use toolsift_config::LOCAL_SKILLS;
use toolsift_protocol::tool::ServedSkill;

use super::{Catalog, Server, Skill, Tool, names};

const ALIAS_START: &str = "toolsift://";

/// The URIs of earlier servers' resources and of their skills' folders.
#[derive(Default)]
pub struct Roots(BTreeSet<String>);

impl Roots {
    /// Returns the URI under which clients see the folder `root` of `server`: `root` itself, or an alias if the folder
    /// overlaps with something of an earlier server. An alias keeps the folder's name, and has no empty segment, as the
    /// extension demands.
    pub fn expose(&self, server: &Server, root: &str) -> String {
        let mut later = self.0.range::<str, _>((Bound::Included(root), Bound::Unbounded));
        let holds_another = later.next().is_some_and(|uri| uri.starts_with(root));
        // A server's own URI must not take the place of another server's alias.
        if !holds_another
            && !root.starts_with(ALIAS_START)
            && folders_above(root).all(|folder| !self.0.contains(folder))
        {
            return root.to_owned();
        }
        let (scheme, path) = root.split_once(':').unwrap_or_default();
        let server = utf8_percent_encode(&server.name, NON_ALPHANUMERIC);
        format!("{ALIAS_START}{server}/{scheme}/{}", path.trim_start_matches('/'))
    }

    pub fn reserve(&mut self, server: &Server) {
        let resources = server.listing.resources.iter().filter_map(|resource| resource["uri"].as_str());
        let files = resources.filter(|uri| !uri.ends_with('/'));
        self.0.extend(
            files.chain(server.listing.skills.iter().map(|skill| skill.root.as_str())).map(str::to_owned),
        );
    }
}

/// Returns `uri` decoded and in lower case, because a server may take all such spellings for the same URI.
fn normalized(uri: &str) -> String {
    percent_encoding::percent_decode_str(uri).decode_utf8_lossy().to_lowercase()
}

/// Returns each start of `uri` that ends in a slash, longest first.
fn folders_above(uri: &str) -> impl Iterator<Item = &str> {
    uri.rmatch_indices('/').map(|(slash, _)| &uri[..=slash])
}

/// A served skill, as one client's view has it.
#[derive(Clone)]
pub struct SkillRoute {
    pub server: Arc<Server>,
    pub skill: Arc<ServedSkill>,
    /// The URI of the skill's folder as the client sees it.
    pub root: String,
    /// False if a rule or a held change keeps the skill from the client.
    pub is_permitted: bool,
}

impl SkillRoute {
    /// Converts a URI in the skill's folder, or that of the folder itself, from the client's form to the server's.
    pub fn to_server(&self, uri: &str) -> String {
        move_between(uri, &self.root, &self.skill.root)
    }

    pub fn to_client(&self, uri: &str) -> String {
        move_between(uri, &self.skill.root, &self.root)
    }

    /// Converts the URIs in a skill's `entry` to the client's form. No file changes, so the digests still hold.
    pub fn expose(&self, mut entry: Value) -> Value {
        self.expose_uri(&mut entry);
        for file in entry["resources"].as_array_mut().into_iter().flatten() {
            self.expose_uri(file);
        }
        entry
    }

    /// Converts the field `uri` of `item` to the client's form.
    pub fn expose_uri(&self, item: &mut Value) {
        if let Some(Value::String(uri)) = item.get_mut("uri") {
            *uri = self.to_client(uri);
        }
    }
}

fn move_between(uri: &str, from: &str, to: &str) -> String {
    let rest =
        uri.strip_prefix(from.trim_end_matches('/')).filter(|rest| rest.is_empty() || rest.starts_with('/'));
    rest.map_or_else(|| uri.to_owned(), |rest| format!("{}{rest}", to.trim_end_matches('/')))
}

impl Catalog {
    /// Returns every served skill, including those that the client may not have.
    pub fn skill_routes(&self) -> impl Iterator<Item = SkillRoute> {
        self.served_skills.values().filter_map(|tool| self.route_of(tool))
    }

    /// Returns the innermost served skill whose folder holds `uri`, or is `uri`, among the servers of this view.
    pub fn skill_route(&self, uri: &str) -> Option<SkillRoute> {
        let as_folder = format!("{uri}/");
        folders_above(&as_folder)
            .filter_map(|folder| self.served_skills.get(folder))
            .find(|tool| self.servers.iter().any(|server| server.name == tool.server.name))
            .and_then(|tool| self.route_of(tool))
    }

    /// Returns true if `uri`, in the form that `server` uses, may lead to a file of a skill that the client may not have.
    pub fn withholds_skill_at(&self, server: &Server, uri: &str) -> bool {
        if server.listing.skills_extension().is_none() {
            return false;
        }
        let as_folder = format!("{}/", normalized(uri));
        // A server would resolve `..`, which can lead from any URI to any skill.
        let may_leave = as_folder.split(['/', '\\']).any(|segment| segment == "." || segment == "..");
        let may_hold = |root: &String| may_leave || as_folder.starts_with(&normalized(root));
        // Nobody can have accepted a skill whose entry is malformed.
        if self.settings.hold_changed_tools && server.listing.malformed_skills.iter().any(may_hold) {
            return true;
        }
        let of_server = self.served_skills.values().filter(|tool| tool.server.name == server.name);
        let may_have_file = |tool: &&Arc<Tool>| match tool.skill.as_deref() {
            Some(Skill::Served { skill, .. }) => may_hold(&skill.root),
            _ => false,
        };
        of_server
            .filter(may_have_file)
            .filter_map(|tool| self.route_of(tool))
            .any(|route| !route.is_permitted)
    }

    /// Returns why a model may not read the file at `uri` through the `skill` of `server`, if it may not.
    pub fn why_unreadable(&self, server: &Server, skill: &ServedSkill, uri: &str) -> Option<&'static str> {
        // The inner skill has rules of its own, and may be denied or only for the user.
        if server.skill_root_of(uri) != Some(&normalized(&skill.root)) {
            return Some("it belongs to another skill inside this one");
        }
        self.hides_or_denies(&server.spellings_of("", uri, uri)).then_some("a rule keeps it from models")
    }

    /// Returns true if the rules permit a skill of `server` that is called `name`, whether or not the server lists it.
    pub fn permits_skill(&self, server: &Server, name: &str) -> bool {
        let prefixes = [&server.name, server.prefix(), &names::join(LOCAL_SKILLS, &server.name)];
        self.permits_reading(server, name, &prefixes.map(|prefix| names::join(prefix, name)))
    }

    fn route_of(&self, tool: &Tool) -> Option<SkillRoute> {
        let Skill::Served { skill, root, is_held } = tool.skill.as_deref()? else { return None };
        let is_permitted =
            !is_held && self.permits_reading(&tool.server, &tool.definition.name, &tool.spellings());
        Some(SkillRoute {
            server: tool.server.clone(),
            skill: skill.clone(),
            root: root.clone(),
            is_permitted,
        })
    }
}

impl Server {
    /// Returns the normalized folder of the innermost skill that holds `uri`, which is in the server's own form. A
    /// skill whose entry is malformed counts too.
    pub(super) fn skill_root_of(&self, uri: &str) -> Option<&String> {
        let roots = self.skill_roots.get_or_init(|| {
            let valid = self.listing.skills.iter().map(|skill| &skill.root);
            valid.chain(&self.listing.malformed_skills).map(|root| normalized(root)).collect()
        });
        if roots.is_empty() {
            return None;
        }
        folders_above(&format!("{}/", normalized(uri))).find_map(|folder| roots.get(folder))
    }
}
