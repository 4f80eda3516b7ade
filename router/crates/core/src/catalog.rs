//! Every permitted tool of every server, named for clients. Immutable: a change builds a new one.

mod app_calls;
mod apps;
mod names;
mod overrides;
mod readable;
mod resolve;
mod resources;
pub mod saved;
mod tool;
mod view;

use std::{
    collections::{HashMap, HashSet},
    ops::Range,
    sync::{Arc, OnceLock},
};

pub use names::{labelled, may_come_from};
use overrides::Overrides;
pub use readable::PROMPT_PREFIX;
pub use resources::{Item, Offerings};
pub use tool::{Kind, Tool};
use toolsift_config::{ServerConfig, ServerSettings, Settings};
use toolsift_index::{Boilerplate, Document};
use toolsift_protocol::tool::{Definition, Listing, meta_names};
use toolsift_secrets::Secrets;
pub use view::Scope;

/// One server, as a catalog is built from it.
#[derive(Clone)]
pub struct Source {
    pub name: String,
    /// None in a saved catalog.
    pub entry: Option<Arc<ServerConfig>>,
    /// None until the server has answered once.
    pub listing: Option<Arc<Listing>>,
}

pub struct Server {
    pub name: String,
    pub description: Arc<str>,
    pub settings: ServerSettings,
    pub entry: Option<Arc<ServerConfig>>,
    /// Empty unless it `is_listed`.
    pub listing: Arc<Listing>,
    pub is_listed: bool,
    /// A few words on what it does. Kept from one catalog to the next, so that the description of
    /// `search_tools`, and with it the host's prompt cache, does not change with use.
    pub blurb: Arc<OnceLock<String>>,
    /// Its place among the servers, which is also the order of their tools.
    number: usize,
    boilerplate: OnceLock<Boilerplate>,
    clashing_apps: HashSet<String>,
}

impl Server {
    pub fn prefix(&self) -> &str {
        self.settings.prefix.as_deref().unwrap_or(&self.name)
    }

    fn boilerplate(&self) -> &Boilerplate {
        let descriptions = self.listing.tools.iter().map(|tool| &*tool.description);
        self.boilerplate.get_or_init(|| Boilerplate::of(descriptions))
    }
}

/// Why a tool is kept out.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Withheld {
    Denied,
    /// It may change things, and only reading is allowed.
    ReadOnly,
    /// Its definition has changed, and nobody has accepted that yet.
    Changed,
}

#[derive(Default)]
pub struct Catalog {
    /// Counts up with each change.
    pub generation: u64,
    pub settings: Arc<Settings>,
    pub servers: Vec<Arc<Server>>,
    /// What a model may find and call. The index has the same order.
    pub tools: Vec<Arc<Tool>>,
    pub app_tools: Vec<Arc<Tool>>,
    by_name: HashMap<String, usize>,
    /// The positions of the tools, in the order of their original names.
    by_original_name: OnceLock<Vec<usize>>,
    /// Every spelling of the tools that the rules keep out.
    withheld: HashMap<String, (Withheld, Arc<Tool>)>,
    pub scope: Scope,
    views: parking_lot::Mutex<HashMap<Scope, Arc<Self>>>,
    secrets: Arc<Secrets>,
    /// Rules and overrides that match no tool, which are probably typos.
    pub unmatched_rules: Vec<String>,
    offerings: OnceLock<Offerings>,
    readables: OnceLock<Vec<Arc<Tool>>>,
}

impl Catalog {
    pub fn build(
        sources: &[Source],
        settings: Arc<Settings>,
        secrets: Arc<Secrets>,
        previous: &Self,
        is_held: impl Fn(&Arc<Definition>) -> bool,
    ) -> Self {
        let mut catalog = Self {
            generation: previous.generation + 1,
            settings: settings.clone(),
            secrets,
            ..Self::default()
        };
        let reader = settings.leaves_results().then_some(meta_names::READ_RESULT);
        let runner = settings.scripts.then_some(meta_names::RUN_SCRIPT);
        let mut namer =
            names::Namer::reserving(&[&meta_names::ALL[..], reader.as_slice(), runner.as_slice()].concat());
        let (mut all_spellings, mut app_uris) = (Vec::new(), HashSet::new());
        let overrides = Overrides::new(&settings);
        for (number, source) in sources.iter().enumerate() {
            let server = Arc::new(previous.next_server(number, source, &settings, &mut app_uris));
            for definition in server.listing.tools.iter() {
                // Tools that are kept out get a name too, so that no rule changes another tool's name.
                let name = namer.name(&server.name, server.prefix(), &definition.name);
                let mut tool = Tool {
                    name,
                    kind: Kind::Tool,
                    server: server.clone(),
                    definition: definition.clone(),
                    pinned: false,
                    confirm: false,
                    settings: None,
                };
                let spellings = tool.spellings();
                tool.settings = overrides.of(&spellings).map(Box::new);
                tool.pinned = settings.pin.matches(&spellings);
                tool.confirm = settings.confirm.matches(&spellings)
                    || (settings.confirm_writes && !tool.is_read_only())
                    || definition.needs_user
                    || server
                        .entry
                        .as_ref()
                        .is_some_and(|entry| entry.filters.asks(&definition.name, tool.is_read_only()));
                let permitted =
                    server.entry.as_ref().is_none_or(|entry| entry.filters.offers(&definition.name))
                        && settings.allow.as_ref().is_none_or(|allow| allow.matches(&spellings))
                        && !settings.deny.matches(&spellings);
                match Arc::new(tool) {
                    tool if !permitted => catalog.withhold(&tool, Withheld::Denied),
                    tool if is_held(definition) => catalog.withhold(&tool, Withheld::Changed),
                    tool if (settings.read_only || server.settings.read_only) && !tool.is_read_only() => {
                        catalog.withhold(&tool, Withheld::ReadOnly)
                    }
                    tool => catalog.add(tool),
                }
                all_spellings.extend(spellings);
            }
            catalog.servers.push(server);
        }
        if !unmatched_rules(&settings, &overrides, &all_spellings).is_empty() {
            all_spellings.extend(Offerings::new(&catalog.servers).spellings());
            catalog.unmatched_rules = unmatched_rules(&settings, &overrides, &all_spellings);
        }
        catalog
    }

    fn next_server(
        &self,
        number: usize,
        source: &Source,
        settings: &Arc<Settings>,
        app_uris: &mut HashSet<String>,
    ) -> Server {
        let (name, listing) = (&source.name, source.listing.clone().unwrap_or_default());
        let own = settings.server(name);
        let before = self
            .server(name)
            .filter(|before| Arc::ptr_eq(&self.settings, settings) && !before.listing.tools.is_empty());
        Server {
            name: name.to_owned(),
            description: own.description.as_deref().unwrap_or(&listing.description).into(),
            blurb: before.map(|before| before.blurb.clone()).unwrap_or_default(),
            number,
            boilerplate: OnceLock::new(),
            clashing_apps: apps::clashes(&listing, app_uris),
            settings: own,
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

    /// With those that only MCP Apps may call.
    pub fn all_tools(&self) -> impl Iterator<Item = &Arc<Tool>> {
        self.tools.iter().chain(&self.app_tools)
    }

    pub fn position(&self, name: &str) -> Option<usize> {
        self.by_name.get(name).copied()
    }

    /// The tool that a model may use under exactly this name.
    pub fn visible(&self, name: &str) -> Option<&Arc<Tool>> {
        self.tools.get(self.position(name)?)
    }

    /// The tool that a host may call under exactly this name.
    pub fn get(&self, name: &str) -> Option<&Arc<Tool>> {
        self.visible(name).or_else(|| self.app_tools.iter().find(|tool| tool.name == name))
    }

    fn withhold(&mut self, tool: &Arc<Tool>, reason: Withheld) {
        self.withheld.extend(tool.spellings().map(|spelling| (spelling, (reason, tool.clone()))));
    }

    pub fn withholds(&self, name: &str) -> bool {
        self.withheld.contains_key(name)
    }

    /// The tools that the rules keep out, in no order.
    pub fn withheld_tools(&self) -> impl Iterator<Item = &(Withheld, Arc<Tool>)> {
        self.withheld
            .iter()
            .filter(|(spelling, (_, tool))| **spelling == tool.name)
            .map(|(_, withheld)| withheld)
    }

    /// The tool that `name` would mean if the rules let it, and why they do not.
    pub fn withheld(&self, name: &str) -> Option<&(Withheld, Arc<Tool>)> {
        self.withheld.get(name).or_else(|| self.withheld.values().find(|(_, tool)| tool.answers_to(name)))
    }

    /// All that the config holds secret.
    pub fn secrets(&self) -> &Secrets {
        &self.secrets
    }

    /// One of `tool`'s names, as a record may hold it. A resource's name is its URI, which may have a password in it.
    pub fn name_for_records(&self, tool: &Tool, name: &str) -> String {
        if tool.kind == Kind::Tool { name.to_owned() } else { self.secrets.mask_record(name) }
    }

    /// What a tool's phrasings are stored under. It outlives a new name or token for the server.
    pub fn phrasings_key(&self, tool: &Tool) -> String {
        let Document { name, description, parameters, .. } = tool.document();
        let texts = [name, description, parameters].map(|text| self.secrets.mask_distinctive(&text));
        toolsift_util::fingerprint(serde_json::json!(texts))
    }

    /// Whether one of its servers has this identity.
    pub fn has_identity(&self, identity: &str) -> bool {
        self.servers.iter().flat_map(|server| &server.entry).any(|entry| entry.identity == identity)
    }

    pub fn server(&self, name: &str) -> Option<&Arc<Server>> {
        self.servers.iter().find(|server| server.name == name)
    }

    pub fn tools_of<'a>(&'a self, server: &'a Server) -> impl Iterator<Item = &'a Arc<Tool>> + Clone {
        self.tools[self.positions_of(server)].iter()
    }

    /// Where its tools are. Nowhere, if the `server` is another catalog's.
    pub fn positions_of(&self, server: &Server) -> Range<usize> {
        let start = self.tools.partition_point(|tool| tool.server.number < server.number);
        start..start + self.tools[start..].partition_point(|tool| std::ptr::eq(&*tool.server, server))
    }

    pub fn has_every_listing(&self) -> bool {
        self.servers.iter().all(|server| server.is_listed)
    }

    /// The pins, and the tools that their MCP Apps interfaces need.
    pub fn pins(&self) -> Vec<&Arc<Tool>> {
        self.pins_and(&[])
    }

    /// The same, if the tools with these `names` were pinned too.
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

    /// The pins, and then `names` in the catalog's order.
    pub fn with_pins(&self, names: &[String]) -> Vec<Arc<Tool>> {
        let mut positions: Vec<_> = names.iter().filter_map(|name| self.position(name)).collect();
        positions.sort_unstable();
        let chosen = positions.into_iter().map(|position| &self.tools[position]).filter(|tool| !tool.pinned);
        self.pins().into_iter().chain(chosen).cloned().collect()
    }

    pub fn offerings(&self) -> &Offerings {
        self.offerings
            .get_or_init(|| Offerings::new(&self.servers).without(|spellings| self.hides(spellings)))
    }
}

fn unmatched_rules(settings: &Settings, overrides: &Overrides, spellings: &[String]) -> Vec<String> {
    let mut unmatched = Vec::new();
    let mut note = |key: &str, rule: &str| {
        let hint = toolsift_util::text::did_you_mean(rule, spellings.iter().map(String::as_str));
        unmatched.push(format!("\"{rule}\" in {key} matches no tool{hint}"));
    };
    let top = [
        Some(&settings.pin),
        settings.allow.as_ref(),
        Some(&settings.deny),
        Some(&settings.confirm),
        Some(&settings.hide),
    ];
    let profiles = settings.profiles.iter().map(|(name, own)| {
        let lists =
            [own.pin.as_ref(), own.allow.as_ref(), Some(&own.deny), Some(&own.confirm), Some(&own.hide)];
        (format!("profiles.{name}."), lists)
    });
    for (place, lists) in std::iter::once((String::new(), top)).chain(profiles) {
        for (key, globs) in ["pin", "allow", "deny", "confirm", "hide"].into_iter().zip(lists) {
            let rules = globs.iter().flat_map(|globs| globs.unmatched(spellings.iter()));
            rules.for_each(|rule| note(&format!("{place}{key}"), rule));
        }
    }
    overrides.unmatched(spellings).for_each(|name| note("tools", name));
    unmatched
}
