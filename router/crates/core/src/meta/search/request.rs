//! Parses the arguments of `search_tools`, and runs the search.

use std::sync::Arc;

use serde_json::Value;
use toolsift_protocol::{client::Caller, tool::meta_names::SEARCH, wire::Object};
use toolsift_util::{limits, text::excerpt};

use super::super::{UsageError, directory, whole_number};
use crate::{
    catalog::{Catalog, Server},
    router::Router,
    search::{Degraded, SearchRequest, SearchResults, Wait},
    servers::ListingNeed,
};

/// A search's arguments and hits, before the reply is written.
pub struct CompletedSearch {
    pub catalog: Arc<Catalog>,
    pub query: String,
    pub limit: Option<usize>,
    pub server: Option<Arc<Server>>,
    /// The hits, or `None` for an empty query, which asks for a list of servers or tools instead.
    pub found: Option<SearchResults>,
    /// Warnings for the end of the reply, such as which servers are unavailable.
    pub notes: Vec<String>,
}

/// Runs the search that `arguments` describe. If they have no `limit`, `depth` tools are ranked.
pub async fn search(
    router: &Router,
    caller: &Caller,
    arguments: &Object,
    depth: usize,
) -> Result<CompletedSearch, UsageError> {
    let has_only_known_keys =
        arguments.keys().all(|key| ["query", "server", "limit"].contains(&key.as_str()));
    let query = match arguments.get("query") {
        Some(Value::String(query)) => query.clone(),
        Some(Value::Array(parts)) if parts.iter().all(Value::is_string) => {
            parts.iter().filter_map(Value::as_str).collect::<Vec<_>>().join("\n")
        }
        Some(number @ Value::Number(_)) => number.to_string(),
        None | Some(Value::Null) if has_only_known_keys => String::new(),
        _ => {
            let example = r#"{"query": "what the tool must do"}"#;
            return Err(format!("{SEARCH} needs \"query\", a string. Send {example}.").into());
        }
    };
    let limit = read_limit(arguments.get("limit").unwrap_or(&Value::Null))?;
    let mut catalog = router.servers.settled(caller, ListingNeed::Search).await;
    let server = read_server(&catalog, arguments.get("server").unwrap_or(&Value::Null))?.cloned();
    let mut notes = directory::failure_notes(&router.servers.health(&catalog));
    if let Some(error) = router.servers.reload_error() {
        // The error may quote the config, which names other access tokens and servers, so a caller with an
        // access token does not see it.
        let error = if caller.client.token.is_some() { "toolsift's log says why".into() } else { error };
        notes.push(format!("The last edit of toolsift's config is not in force: {}", excerpt(&error, 300)));
    }

    if query.trim().is_empty() {
        return Ok(CompletedSearch { catalog, query, limit, server, found: None, notes });
    }
    let depth = limit.unwrap_or(depth).min(limits::SEARCH_HITS);
    let search = || SearchRequest {
        server: server.as_ref().map(|server| server.name.as_str()),
        ..SearchRequest::new(&query, depth, Wait::Briefly)
    };
    let mut found = router.searcher.search(&catalog, search()).await?;
    if !found.confident && router.servers.recheck(caller, &catalog).await {
        catalog = router.servers.view(caller);
        found = router.searcher.search(&catalog, search()).await?;
    }
    if let Some(reason) = &found.degraded {
        notes.insert(0, degraded_note(reason));
    }
    if limit > Some(depth) && found.hits.len() == depth {
        notes.push(format!("At most {depth} tools are shown."));
    }
    Ok(CompletedSearch { catalog, query, limit, server, found: Some(found), notes })
}

pub fn degraded_note(reason: &Degraded) -> String {
    format!("Ranking is degraded, and leans on exact words: {}.", excerpt(&reason.to_string(), 250))
}

fn read_limit(limit: &Value) -> Result<Option<usize>, UsageError> {
    if limit.is_null() {
        return Ok(None);
    }
    let invalid =
        || format!("\"limit\" must be a whole number from 1 to {}, or left out.", limits::SEARCH_HITS);
    Ok(Some(whole_number(limit).filter(|limit| *limit >= 1).ok_or_else(invalid)?))
}

fn read_server<'a>(catalog: &'a Catalog, server: &Value) -> Result<Option<&'a Arc<Server>>, UsageError> {
    let wanted = match server {
        Value::Null => return Ok(None),
        Value::String(name) if name.trim().is_empty() => return Ok(None),
        Value::String(name) => name.trim().to_owned(),
        other => other.to_string(),
    };
    let is_meant =
        |server: &&Arc<Server>| server.name.eq_ignore_ascii_case(&wanted) || server.prefix() == wanted;
    let loosely = || catalog.servers.iter().find(is_meant);
    catalog.server(&wanted).or_else(loosely).map(Some).ok_or_else(|| {
        let wanted = excerpt(&wanted, 60);
        let known = directory::brief(catalog, 800);
        format!("There is no server \"{wanted}\". Leave \"server\" out, or use one of: {known}").into()
    })
}
