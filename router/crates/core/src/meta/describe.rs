//! The meta-tool `describe_tools`, which returns tools' full descriptions and schemas.

use serde_json::Value;
use toolsift_protocol::{client::Caller, tool::meta_names::DESCRIBE, wire, wire::Object};
use toolsift_upstream::ListingPart;
use toolsift_util::{
    limits,
    text::{one_line, printable_json},
};

use super::{UsageError, instructions::instructions, search::returns};
use crate::{
    call::CallError,
    catalog::{Server, Tool},
    router::Router,
    servers::ListingNeed,
    signature::how_to_call,
};

const SHAPE_BYTES: usize = 4_000;

pub async fn run(router: &Router, caller: &Caller, arguments: &Object) -> Result<String, UsageError> {
    let names = arguments.get("names").or(arguments.get("name"));
    let names = names.and_then(read_names).filter(|names| !names.is_empty());
    let names = names.ok_or_else(|| {
        format!("{DESCRIBE} needs \"names\", a list of tool names. Send {{\"names\": [\"server__tool\"]}}.")
    })?;
    if names.len() > limits::SEARCH_HITS {
        return Err(format!("{DESCRIBE} has a limit of {} names at a time.", limits::SEARCH_HITS).into());
    }
    let catalog = router.servers.settled(caller, ListingNeed::List(ListingPart::Tools)).await;
    let mut text = String::new();
    let mut servers = Vec::<&Server>::new();
    for name in names {
        let matches = catalog.matching_tools_or_skills(&name);
        if let [tool] = matches[..] {
            text.push_str(&describe(tool));
            if catalog.settings.scripts && !tool.definition.has_output_schema {
                text.push_str(&returns(
                    router.shapes.for_tools(caller, &[tool]).await.get(&tool.name),
                    SHAPE_BYTES,
                ));
            }
            text.push('\n');
            if servers.iter().all(|known| known.name != tool.server.name) {
                servers.push(&tool.server);
            }
        } else if let Some(item) = catalog.readable(&name) {
            text.push_str(&(describe(&item) + "\n"));
            if servers.is_empty() {
                servers.extend(catalog.server(&item.server.name).map(|server| &**server));
            }
        } else {
            text.push_str(&format!("{}\n\n", CallError::unresolved(&catalog, &name, &matches)));
        }
    }
    text.extend(servers.iter().map(|server| instructions(server, usize::MAX).trim_start().to_owned()));
    let text = text.trim_end().to_owned();
    if servers.is_empty() { Err(text.into()) } else { Ok(text) }
}

/// Reads tool names from a JSON list, a string that holds such a list, or a string of separated names.
fn read_names(names: &Value) -> Option<Vec<String>> {
    match names {
        Value::Array(names) => names.iter().map(|name| name.as_str().map(str::to_owned)).collect(),
        Value::String(text) => wire::parse_json(text).ok().or_else(|| {
            let names = text.split([',', ' ', '\n']).filter(|name| !name.is_empty());
            Some(names.take(limits::SEARCH_HITS + 1).map(str::to_owned).collect())
        }),
        _ => None,
    }
}

fn describe(tool: &Tool) -> String {
    let mut text = format!("{} {}\n", one_line(&tool.name), how_to_call(tool));
    // Each line of the description starts with a bar, so that a server's text cannot pass for toolsift's own.
    let lines = tool.description().lines().map(one_line).filter(|line| !line.is_empty());
    text.extend(lines.map(|line| format!("  | {line}\n")));
    text.push_str(&format!("  inputSchema: {}\n", printable_json(&tool.definition.schema())));
    let definition = tool.listed(wire::Era::Modern);
    for key in ["outputSchema", "annotations"] {
        text.extend(definition.get(key).map(|value| format!("  {key}: {}\n", printable_json(value))));
    }
    text
}
