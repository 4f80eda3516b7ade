//! Companions, which are the tools that a selection adds because a selected tool needs them.

use super::selected_tools;
use crate::{search::world_with_zoo, support::*};

/// Returns a tool whose `parameters` are all required strings.
fn tool_with_parameters(name: &str, description: &str, parameters: &[&str]) -> Value {
    let properties: Value = parameters.iter().map(|name| (*name, json!({"type": "string"}))).collect();
    with(
        tool(name, description),
        json!({"inputSchema": {"type": "object", "properties": properties, "required": parameters}}),
    )
}

#[test]
fn a_tool_is_selected_with_the_tools_that_its_definition_shows_it_needs() {
    let mut sql = tool_with_parameters("run_statement", "Executes a statement", &["statement"]);
    sql["inputSchema"]["properties"]["statement"]["description"] = "In SQL".into();
    let mut nested = tool_with_parameters("pin_chat", "Pins a conversation", &["route"]);
    nested["inputSchema"]["properties"]["route"] = json!({"type": "object", "required": ["chat_id"]});
    let tools = [
        tool_with_parameters("move_file", "Renames something", &["source", "destination"]),
        tool_with_parameters("read_file", "Deprecated.", &["filename"]),
        tool_with_parameters("read_text_file", "", &["filename"]),
        tool_with_parameters("list_directory", "", &["filename"]),
        tool_with_parameters("close_ticket", "Resolves a complaint", &["ticket_id"]),
        tool("search_tickets", ""),
        tool("find_secrets", ""),
        tool_with_parameters("burn_secret", "Incinerates", &["secret_id"]),
        tool_with_parameters("create_branch", "Forks history", &["branch_name"]),
        tool_with_parameters("checkout", "Switches", &["branch_name"]),
        tool("branch", "Lists the branches."),
        tool("pay", "Settles a bill. Call open_wallet first. For gifts, use read_file."),
        tool("open_wallet", ""),
        tool_with_parameters("route", "Plans a hike", &["latitude", "date"]),
        tool("geocode", ""),
        tool("get_current_date", ""),
        sql,
        tool("list_tables", ""),
        nested,
        tool("chat_list", ""),
    ];
    let world = World::new().with_upstream(json!({"tools": tools}), json!({"deny": ["a__find_secrets"]}));
    let (_proxy, url) = world.serve_http(&[]);
    for (query, needed) in [
        ("renames", &["read_text_file", "list_directory"][..]),
        ("complaint", &["search_tickets"]),
        ("incinerates", &[]),
        ("forks", &[]),
        ("switches", &["branch"]),
        ("bill", &["open_wallet"]),
        ("hike", &["geocode", "get_current_date"]),
        ("executes", &["list_tables"]),
        ("conversation", &["chat_list"]),
        ("incinerates ~/Documents/old", &["read_text_file", "list_directory"]),
    ] {
        let (mut with, without) = (
            selected_tools(&url, json!({"query": query})),
            selected_tools(&url, json!({"query": query, "companions": false})),
        );
        with.retain(|name| !without.contains(name));
        assert_eq!(with, needed.iter().map(|name| format!("a__{name}")).collect::<Vec<_>>(), "{query}");
    }
    assert_eq!(selected_tools(&url, json!({"query": "renames", "limit": 1})), ["a__move_file"]);
}

#[test]
fn tools_that_are_often_called_together_are_selected_together() {
    let world = world_with_zoo(json!({}));
    let ((_one, calls_url), (_other, url)) = (world.serve_http(&[]), world.serve_http(&[]));
    let select = || selected_tools(&url, json!({"query": "send mail"}));
    assert_eq!(select(), ["b__mail"]);
    // `a__camels` is called near `b__mail` only twice, which is too rare to count as a pattern.
    for name in "a__camels a__otters b__mail a__camels a__otters b__mail a__otters b__mail b__mail".split(' ')
    {
        post(&calls_url, "/v1/call", None, &json!({"calls": [{"name": name}]}));
    }
    eventually("the other process knows", || select().len() > 1);
    assert_eq!(select(), ["a__otters", "b__mail"]);
    assert_has(&world.run(&["learned", "b__mail"]).stdout, &["used with", "a__otters"]);
    world.run(&["learned", "--reset"]);
    eventually("it is forgotten", || select() == ["b__mail"]);
}

#[test]
fn a_finder_is_recognised_whatever_the_order_of_its_words() {
    let wrapped = json!({"inputSchema": {
        "properties": {"params": {"$ref": "#/$defs/Params"}},
        "required": ["params"],
        "$defs": {"Params": {"type": "object", "required": ["job_id"]}},
    }});
    let tools = [
        tool_with_parameters("crm_history", "Plots a graph", &["itemids"]),
        tool("crm_item_get", ""),
        tool("crm_lead_convert", "Promotes"),
        tool("crm_lead_archive", ""),
        tool("crm_search_leads", ""),
        with(tool("crm_stop", "Halts"), wrapped),
        tool("crm_list_jobs", ""),
    ];
    let world = World::new().with_upstream(json!({"tools": tools}), json!({}));
    let (_proxy, url) = world.serve_http(&[]);
    for (query, finder) in [("plots", "item_get"), ("promotes", "search_leads"), ("halts", "list_jobs")] {
        let selected = selected_tools(&url, json!({"query": query}));
        assert_eq!(selected[1..], [format!("a__crm_{finder}")], "{query}");
    }
}
