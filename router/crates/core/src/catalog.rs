//! The catalog: every permitted tool of every server, under the name that clients use.
//!
//! A catalog is immutable, and any change builds a new catalog. Start reading at [`Catalog::build`].
//!
//! - A tool's *original name* is the name that its server gave it. Its *exposed name* is what clients use.
//! - A tool's *spellings* are all the names by which a rule in the config can refer to the tool.
//! - A *withheld* tool is listed by its server, but the rules keep it from clients.
//! - A *view* is a catalog narrowed to what one client's profile and access token permit.
//! - An *own tool* is a tool that a client runs itself. It is only in that client's view.
//! - A *skill* is instructions for one kind of task. The skills are a second catalog, with the same rules and search.
//! - A *readable* is a resource or a prompt that is presented to a model as a read-only tool.

mod about;
mod app_calls;
mod apps;
mod names;
mod overrides;
mod own_tools;
mod readable;
mod resolve;
mod resources;
mod rules;
pub mod saved;
mod served_skills;
mod skill;
mod skills;
mod tool;
mod view;

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    ops::Range,
    sync::{
        Arc, OnceLock, Weak,
        atomic::{AtomicU64, Ordering},
    },
};

use indexmap::IndexMap;
pub use names::{may_come_from, record_label};
use overrides::Overrides;
pub use readable::PROMPT_PREFIX;
pub use resources::{Offering, Offerings};
pub use served_skills::SkillRoute;
pub use skill::Skill;
pub use tool::{Tool, ToolKind};
use toolsift_config::{Profile, ServerConfig, ServerSettings, Settings};
use toolsift_index::{Boilerplate, Document};
use toolsift_protocol::{
    client::{OwnTools, PerOwnTools},
    tool::{Definition, Listing, meta_names},
};
use toolsift_secrets::Secrets;
use toolsift_skills::Library;
pub use view::ViewScope;

/// The data about one server from which a catalog is built.
#[derive(Clone)]
pub struct ServerSource {
    pub name: String,
    /// The server's entry in the config. None if the server comes from a saved catalog file.
    pub entry: Option<Arc<ServerConfig>>,
    /// The tools, prompts and resources that the server has listed. None until the server has answered once.
    pub listing: Option<Arc<Listing>>,
}

/// One server of a catalog, with its settings and its listing.
pub struct Server {
    pub name: String,
    pub description: Arc<str>,
    /// The names that the server gives itself, followed by `description`.
    indexed_description: Arc<str>,
    pub settings: ServerSettings,
    /// The server's entry in the config. None if the server comes from a saved catalog file.
    pub entry: Option<Arc<ServerConfig>>,
    /// The tools, prompts and resources that the server has listed. Empty while `is_listed` is false.
    pub listing: Arc<Listing>,
    /// True if the server has ever listed its tools, to this process or to an earlier one.
    pub is_listed: bool,
    /// A few words on what the server does. Each catalog inherits the text from the previous catalog, so that
    /// the description of `search_tools` stays the same and the host's prompt cache stays valid.
    pub short_description: Arc<OnceLock<String>>,
    /// The server's position in the full catalog. Tools are sorted by the position of their server.
    position: usize,
    /// The text that the descriptions of this server's tools have in common, computed on first use.
    boilerplate: OnceLock<Boilerplate>,
    /// The URIs of this server's MCP Apps that need an alias, usually because an earlier server uses them.
    clashing_apps: HashSet<String>,
    /// The URIs of the folders of this server's skills, decoded and in lower case, computed on first use.
    skill_roots: OnceLock<HashSet<String>>,
}

impl Server {
    /// Creates a server that stands for something other than an entry of the config.
    fn stand_in(name: &str, position: usize, listing: Arc<Listing>) -> Arc<Self> {
        Arc::new(Self {
            name: name.to_owned(),
            description: Arc::default(),
            indexed_description: Arc::default(),
            settings: ServerSettings::default(),
            entry: None,
            listing,
            is_listed: true,
            short_description: Arc::default(),
            position,
            boilerplate: OnceLock::new(),
            skill_roots: OnceLock::new(),
            clashing_apps: HashSet::new(),
        })
    }

    /// Returns the prefix of the exposed names of this server's tools. It defaults to the server's name.
    pub fn prefix(&self) -> &str {
        self.settings.prefix.as_deref().unwrap_or(&self.name)
    }

    fn boilerplate(&self) -> &Boilerplate {
        let descriptions = self.listing.tools.iter().map(|tool| &*tool.description);
        self.boilerplate.get_or_init(|| Boilerplate::find_in(descriptions))
    }
}

/// The reason why a tool is kept from clients.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum WithheldReason {
    /// An `allow` or `deny` rule, a profile's server list or a filter in the server's entry excludes the
    /// tool.
    Denied,
    /// The tool may write, and access is read-only.
    ReadOnly,
    /// The tool's definition has changed, and the user has not accepted the change yet.
    Changed,
}

/// An immutable snapshot of the servers and their permitted tools, or one client's view of that snapshot.
#[derive(Default)]
pub struct Catalog {
    /// The catalog's version number. A catalog that is built later has a higher number, even in another
    /// router of the same process.
    pub generation: u64,
    pub settings: Arc<Settings>,
    /// The config's top-level rules, in the form of a profile so that the same code can apply both.
    top_level_rules: Arc<Profile>,
    pub servers: Vec<Arc<Server>>,
    /// The tools that a model may find and call. The search index of this catalog has the same order.
    pub tools: Vec<Arc<Tool>>,
    /// The skills that a model may find and read, as the tools of another catalog. None if there is no skill at all.
    pub skills: Option<Arc<Self>>,
    /// True if this catalog is the `skills` of another.
    pub(crate) is_of_skills: bool,
    /// Every skill of every server, whatever the rules say, by the URI of its folder as clients see it.
    served_skills: Arc<BTreeMap<String, Arc<Tool>>>,
    /// The tools that only MCP Apps may call.
    pub app_tools: Vec<Arc<Tool>>,
    /// The position in `tools` of each exposed name.
    by_name: HashMap<String, usize>,
    /// The positions in `tools`, sorted by each tool's original name. They are computed on first use.
    by_original_name: OnceLock<Vec<usize>>,
    /// The tools that the rules keep from clients, under each name that a rule can use for them.
    withheld: HashMap<String, (WithheldReason, Arc<Tool>)>,
    /// The restrictions that this view was narrowed by. The full catalog has the default value.
    pub scope: ViewScope,
    /// The cached views of this catalog, one for each combination of client restrictions.
    views: parking_lot::Mutex<HashMap<ViewScope, Arc<Self>>>,
    /// The list of own tools that `tools` ends with, if any. The reference is weak, so that the list's cache
    /// decides how long the list and this view live.
    own_tools: Weak<OwnTools>,
    /// The cached views that add a list of own tools to this view.
    with_own_tools: PerOwnTools<Arc<Self>>,
    secrets: Arc<Secrets>,
    /// A warning for each rule or override in the config that matches no tool and so is probably a typo.
    pub unmatched_rules: Vec<String>,
    offerings: OnceLock<Offerings>,
    readables: OnceLock<Vec<Arc<Tool>>>,
    /// The tools that MCP Apps may call, by original name. The table is built on first use.
    app_callables: OnceLock<IndexMap<String, Arc<Tool>>>,
}

impl Catalog {
    /// Builds the catalog that replaces `previous`: names every tool of `sources` and applies the top-level
    /// rules. `is_held` returns true for a changed definition that the user has not accepted yet.
    pub fn build(
        sources: &[ServerSource],
        library: &Library,
        settings: Arc<Settings>,
        secrets: Arc<Secrets>,
        previous: &Self,
        is_held: impl Fn(&Arc<Definition>) -> bool,
    ) -> Self {
        static NEXT_GENERATION: AtomicU64 = AtomicU64::new(1);
        let mut catalog = Self {
            generation: NEXT_GENERATION.fetch_add(1, Ordering::Relaxed),
            settings: settings.clone(),
            top_level_rules: Arc::new(rules::top_level(&settings)),
            secrets,
            ..Self::default()
        };
        let reader = settings.needs_read_result().then_some(meta_names::READ_RESULT);
        let runner = settings.scripts.then_some(meta_names::RUN_SCRIPT);
        let mut namer = names::Namer::reserving(meta_names::ALL.into_iter().chain(reader).chain(runner));
        let mut all_spellings = Vec::new();
        let mut app_uris = HashSet::new();
        let overrides = Overrides::new(&settings);
        for (position, source) in sources.iter().enumerate() {
            let server = Arc::new(previous.next_server(position, source, &settings, &mut app_uris));
            for definition in server.listing.tools.iter() {
                // Withheld tools get a name too, so that editing a rule never renames another tool.
                let name = namer.name(&server.name, server.prefix(), &definition.name);
                let mut tool = Tool::new(name, ToolKind::Tool, server.clone(), definition.clone());
                let spellings = tool.spellings();
                tool.settings = overrides.for_tool(&spellings).map(Box::new);
                let mut withheld = tool.apply_rules(&catalog.top_level_rules, &spellings);
                if withheld != Some(WithheldReason::Denied) && is_held(definition) {
                    withheld = Some(WithheldReason::Changed);
                }
                match withheld {
                    Some(reason) => catalog.withhold(&Arc::new(tool), reason),
                    None => catalog.add(Arc::new(tool)),
                }
                all_spellings.extend(spellings);
            }
            catalog.servers.push(server);
        }
        all_spellings.extend(catalog.add_skills(library, &mut namer, &overrides, is_held));
        // Resources and prompts can be numerous, so their names are collected only if a rule matches no tool.
        if !catalog.find_unmatched_rules(&overrides, &all_spellings).is_empty() {
            all_spellings.extend(Offerings::new(&catalog.servers).spellings());
            catalog.unmatched_rules = catalog.find_unmatched_rules(&overrides, &all_spellings);
        }
        catalog
    }

    /// Builds a server of the catalog that replaces this catalog. `app_uris` holds the MCP App URIs that
    /// earlier servers use, and receives this server's URIs.
    fn next_server(
        &self,
        position: usize,
        source: &ServerSource,
        settings: &Arc<Settings>,
        app_uris: &mut HashSet<String>,
    ) -> Server {
        let listing = source.listing.clone().unwrap_or_default();
        let server_settings = settings.server(&source.name);
        let is_same_config = Arc::ptr_eq(&self.settings, settings);
        let previous =
            self.server(&source.name).filter(|old| is_same_config && !old.listing.tools.is_empty());
        let description = server_settings.description.as_deref().unwrap_or(&listing.description);
        Server {
            name: source.name.clone(),
            description: description.into(),
            indexed_description: about::indexed_description(&source.name, &listing, description).into(),
            short_description: previous
                .map(|previous| previous.short_description.clone())
                .unwrap_or_default(),
            position,
            boilerplate: OnceLock::new(),
            skill_roots: OnceLock::new(),
            clashing_apps: apps::clashing_uris(&listing, app_uris),
            settings: server_settings,
            listing,
            entry: source.entry.clone(),
            is_listed: source.listing.is_some(),
        }
    }

    fn add(&mut self, tool: Arc<Tool>) {
        if tool.definition.app_only {
            self.app_tools.push(tool);
        } else {
            self.by_name.insert(tool.name.clone(), self.tools.len());
            self.tools.push(tool);
        }
    }

    /// Returns every permitted tool, including the tools that only MCP Apps may call.
    pub fn all_tools(&self) -> impl Iterator<Item = &Arc<Tool>> {
        self.tools.iter().chain(&self.app_tools)
    }

    /// Returns the text of `tools`, in the form that the search index takes.
    pub fn documents(&self) -> Vec<Document> {
        self.tools.iter().map(|tool| tool.document()).collect()
    }

    /// Returns the position in `tools` of the tool with this exposed name.
    pub fn position(&self, name: &str) -> Option<usize> {
        self.by_name.get(name).copied()
    }

    /// Returns the tool with exactly this exposed name, if a model may use the tool.
    pub fn visible(&self, name: &str) -> Option<&Arc<Tool>> {
        self.tools.get(self.position(name)?)
    }

    /// Returns the permitted tool with exactly this exposed name, even if only MCP Apps may call the tool.
    pub fn get(&self, name: &str) -> Option<&Arc<Tool>> {
        self.visible(name).or_else(|| self.app_tools.iter().find(|tool| tool.name == name))
    }

    fn withhold(&mut self, tool: &Arc<Tool>, reason: WithheldReason) {
        self.withheld.extend(tool.spellings().into_iter().map(|spelling| (spelling, (reason, tool.clone()))));
    }

    /// Returns true if `name` is a name of a tool that the rules keep from clients.
    pub fn withholds(&self, name: &str) -> bool {
        self.withheld.contains_key(name)
    }

    /// Returns each tool that the rules keep from clients, with the reason, in no particular order.
    pub fn withheld_tools(&self) -> impl Iterator<Item = &(WithheldReason, Arc<Tool>)> {
        // Each tool is in the map under several names, so only its exposed name is counted.
        self.withheld.iter().filter_map(|(name, withheld)| (*name == withheld.1.name).then_some(withheld))
    }

    /// Returns the withheld tool that `name` refers to, and the reason why the tool is kept from clients.
    pub fn withheld(&self, name: &str) -> Option<&(WithheldReason, Arc<Tool>)> {
        let tool = self
            .withheld
            .get(name)
            .or_else(|| self.withheld.values().find(|(_, tool)| tool.answers_to(name)));
        tool.or_else(|| self.skills.as_ref()?.withheld(name))
    }

    /// Returns all the secret values of the config.
    pub fn secrets(&self) -> &Secrets {
        &self.secrets
    }

    /// Returns `name`, which is a name of `tool`, in a form that is safe to store in a record. A resource's
    /// name is its URI, which may contain a password, so secrets in it are masked.
    pub fn name_for_records(&self, tool: &Tool, name: &str) -> String {
        if tool.kind == ToolKind::Tool { name.to_owned() } else { self.secrets.mask_record(name) }
    }

    /// Returns the key under which a tool's phrasings are stored. The key is a hash of the tool's text with
    /// secrets masked, so it survives renaming the server or rotating the server's token.
    pub fn phrasings_key(&self, tool: &Tool) -> String {
        let Document { name, description, parameters, .. } = tool.document();
        let texts = [name, description, parameters].map(|text| self.secrets.mask_distinctive(&text));
        toolsift_util::fingerprint(serde_json::json!(texts))
    }

    /// Returns true if a server in this catalog has an entry with this identity hash.
    pub fn has_identity(&self, identity: &str) -> bool {
        self.servers.iter().flat_map(|server| &server.entry).any(|entry| entry.identity == identity)
    }

    pub fn server(&self, name: &str) -> Option<&Arc<Server>> {
        self.servers.iter().find(|server| server.name == name)
    }

    pub fn tools_of<'a>(&'a self, server: &'a Server) -> impl Iterator<Item = &'a Arc<Tool>> + Clone {
        self.tools[self.positions_of(server)].iter()
    }

    /// Returns the range of `tools` that belongs to `server`. The range is empty if `server` is from another
    /// catalog.
    pub fn positions_of(&self, server: &Server) -> Range<usize> {
        let start = self.tools.partition_point(|tool| tool.server.position < server.position);
        start..start + self.tools[start..].partition_point(|tool| std::ptr::eq(&*tool.server, server))
    }

    /// Returns true if a search index of `other` also serves this catalog, because the two agree in all that is
    /// indexed, and in the order of their tools.
    pub(crate) fn is_indexed_like(&self, other: &Self) -> bool {
        let is_alike = |(own, other): (&Arc<Tool>, &Arc<Tool>)| {
            own.name == other.name
                && (Arc::ptr_eq(&own.definition, &other.definition) || own.definition == other.definition)
                && own.settings == other.settings
                && own.skill.as_ref().map(|skill| skill.body())
                    == other.skill.as_ref().map(|skill| skill.body())
                && own.server.name == other.server.name
                && own.server.indexed_description == other.server.indexed_description
        };
        self.settings.embedding == other.settings.embedding
            && self.settings.index == other.settings.index
            && self.settings.learn == other.settings.learn
            && self.tools.len() == other.tools.len()
            && self.tools.iter().zip(&other.tools).all(is_alike)
    }

    /// Returns true if the tool list of every server is known.
    pub fn has_every_listing(&self) -> bool {
        self.servers.iter().all(|server| server.is_listed)
    }

    /// Returns the pinned tools, followed by the app-only tools that the pinned tools' MCP Apps need.
    pub fn pins(&self) -> Vec<&Arc<Tool>> {
        self.pins_and(&[])
    }

    /// Returns what [`Self::pins`] would return if the tools with these `names` were pinned too.
    pub fn pins_and(&self, names: &[String]) -> Vec<&Arc<Tool>> {
        let pins: Vec<_> =
            self.tools.iter().filter(|tool| tool.pinned || names.contains(&tool.name)).collect();
        let has_pinned_app = |tool: &Tool| {
            pins.iter().any(|pin| pin.definition.app.is_some() && Arc::ptr_eq(&pin.server, &tool.server))
        };
        let helpers: Vec<_> =
            self.app_tools.iter().filter(|tool| tool.pinned || has_pinned_app(tool)).collect();
        [pins, helpers].concat()
    }

    /// Returns the pinned tools, followed by the tools with these `names` in the catalog's order.
    pub fn with_pins(&self, names: &[String]) -> Vec<Arc<Tool>> {
        let mut positions: Vec<_> = names.iter().filter_map(|name| self.position(name)).collect();
        positions.sort_unstable();
        let chosen = positions.into_iter().map(|position| &self.tools[position]).filter(|tool| !tool.pinned);
        self.pins().into_iter().chain(chosen).cloned().collect()
    }

    /// Returns the prompts, resources and templates of all servers, except those that a `hide` rule matches.
    pub fn offerings(&self) -> &Offerings {
        self.offerings.get_or_init(|| Offerings::new(&self.servers).without(|names| self.hides(names)))
    }
}
