//! Every permitted tool of every server, named for clients. Immutable: a change builds a new one.

mod definition;
mod names;
mod resolve;
mod resources;
pub mod saved;
mod tool;

use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, OnceLock},
};

pub use definition::Definition;
pub use names::may_come_from;
pub use resources::{Item, Offerings};
pub use tool::Tool;

use crate::{
    config::{ServerSettings, Settings},
    meta,
    upstream::{Listing, Upstream},
};

pub const APPS_EXTENSION: &str = "io.modelcontextprotocol/ui";

/// Where a server's listing comes from.
#[derive(Clone)]
pub enum Source {
    Live(Arc<Upstream>),
    Saved(String, Arc<Listing>),
}

pub struct Server {
    pub name: String,
    pub description: Arc<str>,
    pub settings: ServerSettings,
    /// Empty until the server has answered once.
    pub listing: Arc<Listing>,
    pub upstream: Option<Arc<Upstream>>,
    /// A few words on what it does. Kept from one catalog to the next, so that the description of
    /// `search_tools`, and with it the host's prompt cache, does not change with use.
    pub blurb: Arc<OnceLock<String>>,
}

impl Server {
    pub fn prefix(&self) -> &str {
        self.settings.prefix.as_deref().unwrap_or(&self.name)
    }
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
    /// Every spelling of the tools that the rules keep out.
    withheld: HashSet<String>,
    /// Rules and overrides that match no tool, which are probably typos.
    pub idle_rules: Vec<String>,
    offerings: OnceLock<Offerings>,
}

impl Catalog {
    pub fn build(sources: &[Source], settings: Arc<Settings>, previous: &Self) -> Self {
        let mut catalog =
            Self { generation: previous.generation + 1, settings: settings.clone(), ..Self::default() };
        let mut namer = names::Namer::reserving(&meta::NAMES);
        let mut all_spellings = Vec::new();
        for source in sources {
            let server = Arc::new(previous.next_server(source, &settings));
            for definition in server.listing.tools.iter() {
                // Named before it is judged, so that no rule changes another tool's name.
                let name = namer.name(&server.name, server.prefix(), &definition.name);
                let spellings = [
                    name.clone(),
                    names::join(&server.name, &definition.name),
                    names::join(server.prefix(), &definition.name),
                ];
                let permitted =
                    server.upstream.as_ref().is_none_or(|upstream| upstream.config.offers(&definition.name))
                        && settings.allow.as_ref().is_none_or(|allow| allow.matches(&spellings))
                        && !settings.deny.matches(&spellings);
                if permitted {
                    let overrides = spellings
                        .iter()
                        .find_map(|spelling| settings.tools.get(spelling))
                        .cloned()
                        .map(Box::new);
                    let pinned = settings.pin.matches(&spellings);
                    catalog.add(Arc::new(Tool {
                        name,
                        server: server.clone(),
                        definition: definition.clone(),
                        pinned,
                        settings: overrides,
                    }));
                } else {
                    catalog.withheld.extend(spellings.iter().cloned());
                }
                all_spellings.extend(spellings);
            }
            catalog.servers.push(server);
        }
        catalog.idle_rules = idle_rules(&settings, &all_spellings);
        catalog
    }

    fn next_server(&self, source: &Source, settings: &Arc<Settings>) -> Server {
        let (name, listing, upstream) = match source {
            Source::Live(upstream) => {
                (upstream.name(), upstream.status().listing.unwrap_or_default(), Some(upstream.clone()))
            }
            Source::Saved(name, listing) => (name.as_str(), listing.clone(), None),
        };
        let own = settings.server(name);
        let before = self
            .server(name)
            .filter(|before| Arc::ptr_eq(&self.settings, settings) && !before.listing.tools.is_empty());
        Server {
            name: name.to_owned(),
            description: own.description.as_deref().unwrap_or(&listing.description).into(),
            blurb: before.map(|before| before.blurb.clone()).unwrap_or_default(),
            settings: own,
            listing,
            upstream,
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

    pub fn withholds(&self, name: &str) -> bool {
        self.withheld.contains(name)
    }

    pub fn server(&self, name: &str) -> Option<&Arc<Server>> {
        self.servers.iter().find(|server| server.name == name)
    }

    pub fn tools_of<'a>(&'a self, server: &'a Server) -> impl Iterator<Item = &'a Arc<Tool>> + Clone {
        self.tools.iter().filter(move |tool| std::ptr::eq(&*tool.server, server))
    }

    pub fn upstreams(&self) -> impl Iterator<Item = &Arc<Upstream>> {
        self.servers.iter().filter_map(|server| server.upstream.as_ref())
    }

    /// The pins, and the tools that their MCP Apps interfaces need.
    pub fn pins(&self) -> Vec<&Arc<Tool>> {
        let pins: Vec<_> = self.tools.iter().filter(|tool| tool.pinned).collect();
        let has_pinned_app = |tool: &Tool| {
            pins.iter().any(|pin| pin.definition.has_app && Arc::ptr_eq(&pin.server, &tool.server))
        };
        let helpers: Vec<_> =
            self.app_tools.iter().filter(|tool| tool.pinned || has_pinned_app(tool)).collect();
        [pins, helpers].concat()
    }

    pub fn offerings(&self) -> &Offerings {
        self.offerings.get_or_init(|| Offerings::new(&self.servers))
    }
}

fn idle_rules(settings: &Settings, spellings: &[String]) -> Vec<String> {
    let mut idle = Vec::new();
    let mut note = |key: &str, rule: &str| {
        let hint = crate::text::did_you_mean(rule, spellings.iter().map(String::as_str));
        idle.push(format!("\"{rule}\" in {key} matches no tool{hint}"));
    };
    for (key, patterns) in
        [("pin", Some(&settings.pin)), ("allow", settings.allow.as_ref()), ("deny", Some(&settings.deny))]
    {
        patterns
            .iter()
            .flat_map(|patterns| patterns.unmatched(spellings.iter()))
            .for_each(|rule| note(key, rule));
    }
    settings.tools.keys().filter(|name| !spellings.contains(name)).for_each(|name| note("tools", name));
    idle
}
