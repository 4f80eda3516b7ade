//! The definitions of the meta-tools, as `tools/list` returns them. Including the list of servers, the four
//! basic meta-tools take under 4 KB, and all six under 5 KB.

use serde_json::{Value, json};
use toolsift_protocol::tool::meta_names::{CALL, CALL_READ_ONLY, DESCRIBE, READ_RESULT, RUN_SCRIPT, SEARCH};

use super::directory;
use crate::catalog::Catalog;

/// The most bytes for the list of servers in the description of `search_tools`. Some hosts cut a description
/// at 2 KB.
const DIRECTORY_BYTES: usize = 1_400;
/// How many bytes shorter the list of servers is when `run_script` is offered, to pay for that tool's
/// definition.
const SCRIPT_BYTES: usize = 470;

/// Returns the definitions of `search_tools`, `describe_tools`, `call_tool` and `call_read_only_tool`.
pub fn definitions(catalog: &Catalog) -> [Value; 4] {
    let reads = json!({"readOnlyHint": true, "openWorldHint": false});
    let call_schema = json!({
        "type": "object",
        "properties": {
            "name": {"type": "string", "description": "The tool's name, exactly as search_tools gave it."},
            "arguments": {"type": "object", "additionalProperties": true, "description": "The tool's own arguments, as its signature shows them."},
        },
        "required": ["name"],
    });
    let mut keyed_schema = call_schema.clone();
    keyed_schema["properties"]["idempotency_key"] = json!({"type": "string", "description": "Optional. A unique string for an action that must not happen twice; send the same one if you retry."});
    let definitions = [
        json!({
            "name": SEARCH,
            "description": format!(
                "Finds the right tool among the many that the servers below provide. Search before you say that \
                 something cannot be done, or do it a harder way. The reply has each tool's name and arguments; \
                 then run it with the call tool shown beside it. Tools found earlier need no new search.{}\n\nServers: {}",
                about_skills(catalog),
                directory::brief(catalog, DIRECTORY_BYTES - if catalog.settings.scripts { SCRIPT_BYTES } else { 0 }),
            ),
            "inputSchema": {
                "type": "object",
                "properties": {
                    "query": {"type": "string", "description": format!(
                        "What the tool must do, in a short phrase{}: an action and its object, such as \"list open pull \
                         requests\", without the values to pass. Tool names work too. Empty lists the servers, or the tools of `server`.",
                        directory::language(catalog),
                    )},
                    "server": {"type": "string", "description": "Search this server only."},
                    "limit": {"type": "integer", "description": "How many tools. Default 10, and 30 more by name."},
                },
                "required": ["query"],
            },
            "annotations": reads,
        }),
        json!({
            "name": DESCRIBE,
            "description": "Gives tools' full descriptions and JSON Schemas. Use it for a tool that search_tools showed on one line, or shortened.",
            "inputSchema": {
                "type": "object",
                "properties": {"names": {"type": "array", "items": {"type": "string"}, "description": "Tool names from search_tools."}},
                "required": ["names"],
            },
            "annotations": reads,
        }),
        json!({
            "name": CALL,
            "description": "Runs a tool found with search_tools and returns its result. The tool may change things. Where the search shows call_read_only_tool, use that instead.",
            "inputSchema": keyed_schema,
            "annotations": {"readOnlyHint": false, "destructiveHint": true, "openWorldHint": true},
        }),
        json!({
            "name": CALL_READ_ONLY,
            "description": "Runs a tool that only reads, found with search_tools, and returns its result. Refuses every other tool.",
            "inputSchema": call_schema,
            "annotations": {"readOnlyHint": true, "openWorldHint": true},
        }),
    ];
    definitions.map(|definition| hidden_from_apps(with_tasks(definition, catalog), catalog))
}

/// Returns the sentence that tells a model of the skills, if there are any. It has no count, which would often change.
fn about_skills(catalog: &Catalog) -> &'static str {
    match catalog.skills.as_ref().is_some_and(|skills| !skills.tools.is_empty()) {
        true => {
            " It also finds skills, which are instructions for tasks, so search before a task that may have one."
        }
        false => "",
    }
}

/// Returns the sidecar's definition of `search_tools`. The sidecar's agents receive found tools as real
/// tools, so the description mentions no call tool.
pub fn sidecar_search_definition(catalog: &Catalog) -> Value {
    // The description is sent in every request to the model, and the Chat Completions API allows it 1,024
    // characters.
    let directory_bytes = (50 * catalog.servers.len()).clamp(200, 800);
    json!({
        "name": SEARCH,
        "description": format!(
            "Finds more tools to call. You see only a few, so search whenever you lack one, and before you say \
             that something cannot be done.{} Servers: {}",
            about_skills(catalog),
            directory::brief(catalog, directory_bytes),
        ),
        "inputSchema": {
            "type": "object",
            "properties": {
                "query": {"type": "string", "description": format!(
                    "What the tool must do, in a short phrase{}.",
                    directory::language(catalog),
                )},
                "server": {"type": "string", "description": "Search this server only."},
                "limit": {"type": "integer"},
            },
            "required": ["query"],
        },
        "annotations": {"readOnlyHint": true, "openWorldHint": false},
    })
}

/// Marks a meta-tool that may be slow as supporting tasks, because a client on protocol 2025-11-25 only asks
/// such a tool for a task.
fn with_tasks(mut definition: Value, catalog: &Catalog) -> Value {
    let is_quick = definition["name"] == SEARCH || definition["name"] == DESCRIBE;
    if catalog.settings.call_wait.is_some() && !is_quick {
        definition["execution"] = json!({"taskSupport": "optional"});
    }
    definition
}

/// Hides a meta-tool from MCP Apps. A host lets an App call any tool of the App's own server, and through a
/// meta-tool the App could reach every upstream server.
fn hidden_from_apps(mut definition: Value, catalog: &Catalog) -> Value {
    if catalog.all_tools().any(|tool| tool.definition.app.is_some()) {
        definition["_meta"] = json!({"ui": {"visibility": ["model"]}});
    }
    definition
}

/// Returns the definition of `read_result`, or `None` if the settings never leave a result to be read later.
pub fn read_result_definition(catalog: &Catalog) -> Option<Value> {
    let mut description =
        "Reads a long result: a page, the lines that match grep (a regex) with context lines, or so many lines of its head or tail."
            .to_owned();
    let mut properties = json!({"id": {"type": "string"}, "page": {"type": "integer"}, "grep": {"type": "string"}, "context": {"type": "integer"}, "head": {"type": "integer"}, "tail": {"type": "integer"}});
    if catalog.settings.call_wait.is_some() {
        description += " Waits for a call that is still running, or cancels it.";
        properties["cancel"] = json!({"type": "boolean"});
    }
    let definition = json!({
        "name": READ_RESULT,
        "description": description,
        "inputSchema": {"type": "object", "properties": properties, "required": ["id"]},
        "annotations": {"readOnlyHint": true, "openWorldHint": false},
    });
    catalog.settings.needs_read_result().then(|| hidden_from_apps(definition, catalog))
}

/// Returns the definition of `run_script`, or `None` if scripts are turned off.
pub fn run_script_definition(catalog: &Catalog) -> Option<Value> {
    let definition = json!({
        "name": RUN_SCRIPT,
        "description": "Runs JavaScript that calls tools; you see only what it returns. Use it for many calls, or to filter or move data. \
            code is an async function's body. await call(name, args) gives a tool's structuredContent, else its text as JSON, else its text (a list if there are several blocks), \
            and throws on errors. await result(id) gives a long or slow result. Promise.all works; files, network and imports do not. \
            If it stops, send it again with the same idempotency_key: no completed write runs twice.",
        "inputSchema": {"type": "object", "properties": {"code": {"type": "string"}, "idempotency_key": {"type": "string"}}, "required": ["code"]},
        "annotations": {"readOnlyHint": false, "destructiveHint": true, "openWorldHint": true},
    });
    catalog.settings.scripts.then(|| hidden_from_apps(with_tasks(definition, catalog), catalog))
}
