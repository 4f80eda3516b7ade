//! Reads the tools that a sidecar's client runs itself, in the format of any model API, and caches each list.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use moka::{policy::EvictionPolicy, sync::Cache};
use serde::Deserialize;
use serde_json::{json, value::to_raw_value};
use toolsift_core::catalog::Tool;
use toolsift_protocol::{
    client::{Client, OwnTools},
    tool::{Definition, meta_names::SEARCH},
    wire::{self, Json, JsonError, Payload},
};
use toolsift_util::{limits, text::excerpt};

use crate::http::HttpError;

/// The fields in which the APIs put a tool's input schema.
const SCHEMA_FIELDS: [&str; 5] =
    ["parameters", "input_schema", "inputSchema", "parametersJsonSchema", "parameters_json_schema"];
/// The fields in which Gemini nests a list of functions.
const DECLARATION_FIELDS: [&str; 2] = ["functionDeclarations", "function_declarations"];
/// The values of `type` for a tool that its author describes. Chat Completions nests the tool in a field of the same
/// name.
const DESCRIBED_TYPES: [&str; 2] = ["function", "custom"];
/// How long a list stays cached after its last use.
const IDLE_TIMEOUT: Duration = Duration::from_secs(60 * 60);
/// How many lists fit in the cache, however large the catalog is.
const MIN_LISTS: u32 = 4;
/// The bytes of a list's text that count as much against the cache's limit as one indexed tool.
const BYTES_PER_TOOL: usize = 2 << 10;

/// The `tools` of a request.
#[derive(Default)]
pub struct GivenTools {
    /// False if the request has no `tools`.
    pub is_listed: bool,
    /// The tools that are ranked. None if there are none.
    ranked: Option<Arc<OwnTools>>,
    /// Each ranked tool exactly as it was given, by name.
    definitions: HashMap<String, Json>,
    /// The tools that a vendor defines, such as its web search. They have no text to rank, so every selection has them.
    pub built_in: Vec<Json>,
    /// The names of all tools, including those in `built_in`.
    names: HashSet<String>,
    /// How much the list counts against the cache's limit.
    weight: u32,
}

impl GivenTools {
    pub fn has(&self, name: &str) -> bool {
        self.names.contains(name)
    }

    /// Returns the definition of `tool` as it was given, if `tool` is one of these tools.
    pub fn definition(&self, tool: &Tool) -> Option<&Json> {
        self.definitions.get(&tool.name).filter(|_| tool.is_own())
    }
}

/// The lists that clients have sent lately, by the access token's name and the list's text. Dropping a list from this
/// cache also frees the list's index.
pub struct OwnToolCache(Cache<(Option<String>, String), Arc<GivenTools>>);

impl Default for OwnToolCache {
    fn default() -> Self {
        let cache = Cache::builder()
            .max_capacity(limits::OWN_TOOLS_INDEXED.into())
            .weigher(|_, given: &Arc<GivenTools>| given.weight)
            .eviction_policy(EvictionPolicy::lru())
            .time_to_idle(IDLE_TIMEOUT);
        Self(cache.build())
    }
}

impl OwnToolCache {
    /// Reads a request's `tools`, and adds them to the view of its `client`. `catalog_size` is the number of tools
    /// that are indexed with them.
    pub async fn attach(
        &self,
        client: &Client,
        tools: Option<Json>,
        catalog_size: usize,
    ) -> Result<Arc<GivenTools>, HttpError> {
        let Some(tools) = tools else { return Ok(Arc::default()) };
        let key = (client.token.clone(), tools.text().to_owned());
        let given = match self.0.get(&key) {
            Some(given) => given,
            None => {
                let cache = self.0.clone();
                let load = move || {
                    let given =
                        cache.try_get_with_by_ref(&key, || read(&key.1, &key.0, catalog_size).map(Arc::new));
                    cache.run_pending_tasks();
                    given
                };
                let loaded = tokio::task::spawn_blocking(load).await.map_err(HttpError::bad_request)?;
                loaded.map_err(HttpError::bad_request)?
            }
        };
        if let Some(ranked) = &given.ranked {
            client.own_tools.get_or_init(|| ranked.clone());
        }
        Ok(given)
    }

    /// Drops the lists that have gone unused for too long.
    pub fn expire(&self) {
        self.0.run_pending_tasks();
    }

    /// Returns true if a cached list of the client's access token has a tool with this name.
    pub fn has_seen(&self, client: &Client, name: &str) -> bool {
        self.0.iter().any(|(key, given)| key.0 == client.token && given.has(name))
    }
}

fn read(text: &str, token: &Option<String>, catalog_size: usize) -> Result<GivenTools, String> {
    let mut reader = Reader::default();
    for (position, item) in items(text).map_err(|why| format!("tools: {why}"))?.into_iter().enumerate() {
        reader.add_item(item).map_err(|why| format!("tools[{position}]: {why}"))?;
    }
    let Reader { given, ranked } = reader;
    let size = u32::try_from(catalog_size + ranked.len() + text.len() / BYTES_PER_TOOL).unwrap_or(u32::MAX);
    let all = limits::OWN_TOOLS_INDEXED;
    if given.has(SEARCH) {
        return Err(format!("tools: {SEARCH} is toolsift's name; leave it out, and send \"search\": true"));
    }
    Ok(GivenTools {
        is_listed: true,
        weight: size.clamp(all / limits::OWN_TOOL_LISTS, all / MIN_LISTS),
        ranked: (!ranked.is_empty()).then(|| OwnTools::new(token.clone(), ranked)),
        ..given
    })
}

fn too_many() -> String {
    format!("past the limit of {} tools", limits::OWN_TOOLS)
}

fn items(list: &str) -> Result<Vec<Json>, String> {
    match wire::parse_top_level(list, limits::OWN_TOOLS) {
        Ok(items) => Ok(items),
        Err(JsonError::TooMany(_)) => Err(too_many()),
        Err(_) => Err("expected a list of tool definitions".into()),
    }
}

#[derive(Default)]
struct Reader {
    given: GivenTools,
    ranked: Vec<Arc<Definition>>,
}

#[derive(Deserialize)]
struct Named {
    name: String,
}

impl Reader {
    /// Adds one item of `tools`, which is a tool or one of Gemini's groups of tools.
    fn add_item(&mut self, item: Json) -> Result<(), String> {
        let mut fields = item.fields().ok_or("expected a tool's definition, which is an object")?;
        let Some(declarations) = DECLARATION_FIELDS.iter().find_map(|field| fields.remove(field)) else {
            return self.add_tool(item, fields);
        };
        if !declarations.is_null() {
            for declaration in items(declarations.text())? {
                let fields = declaration.fields().unwrap_or_default();
                self.add_described(declaration, fields)?;
            }
        }
        if fields.keys().any(|key| fields.raw(key) != Some("null")) {
            self.given.built_in.push(Json::new(&fields));
        }
        Ok(())
    }

    fn add_tool(&mut self, tool: Json, mut fields: Payload) -> Result<(), String> {
        let kind = fields.get::<String>("type");
        // A built-in tool of Gemini has no type, and is like `{"googleSearch": {}}`.
        let holds_settings =
            |key| !SCHEMA_FIELDS.contains(&key) && fields.raw(key).is_some_and(|raw| raw.starts_with('{'));
        let is_built_in = match &kind {
            Some(kind) => !DESCRIBED_TYPES.contains(&kind.as_str()),
            None => {
                fields.keys().all(|key| key != "name" && key != "function")
                    && fields.keys().any(holds_settings)
            }
        };
        if !is_built_in {
            let nested = DESCRIBED_TYPES.iter().find_map(|field| fields.remove(field)?.fields());
            return self.add_described(tool, nested.unwrap_or(fields));
        }
        // The client runs some built-in tools, such as Anthropic's `bash` and the members of OpenAI's namespaces.
        let members =
            fields.get::<Vec<Named>>("tools").unwrap_or_default().into_iter().map(|member| member.name);
        self.given.names.extend(members.chain(fields.get("name")));
        self.given.built_in.push(tool);
        Ok(())
    }

    /// Adds a tool that is ranked by the name, the description and the schema in `fields`.
    fn add_described(&mut self, tool: Json, mut fields: Payload) -> Result<(), String> {
        let name =
            fields.get::<String>("name").filter(|name| !name.is_empty()).ok_or("the tool has no name")?;
        if !self.given.names.insert(name.clone()) {
            return Err(format!("two tools are called \"{}\"", excerpt(&name, 100)));
        }
        if self.ranked.len() == limits::OWN_TOOLS {
            return Err(too_many());
        }
        let schema = SCHEMA_FIELDS.iter().find_map(|field| fields.remove(field).filter(Json::is_object));
        let schema = schema.map(|schema| schema.to_value()).transpose().map_err(|why| why.to_string())?;
        let description = fields.get::<String>("description").or_else(|| fields.get("title"));
        let definition = json!({"name": name, "description": description, "inputSchema": schema});
        let definition = Definition::parse(&to_raw_value(&definition).unwrap_or_default());
        self.ranked.push(Arc::new(definition.map_err(|why| why.to_string())?));
        self.given.definitions.insert(name, tool);
        Ok(())
    }
}
