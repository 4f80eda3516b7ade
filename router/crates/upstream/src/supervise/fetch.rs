//! Fetches a server's tools, prompts, resources and skills, page by page and within limits.

use std::{collections::HashSet, sync::Arc, time::Duration};

use serde_json::{Value, json, value::RawValue};
use toolsift_protocol::{
    tool::Listing,
    wire::{self, ErrorCode, meta},
};
use toolsift_util::{limits, text};

use crate::{link::ServerLink, request::RequestError};

pub const LIST_SKILLS: &str = "skills/list";
/// The most bytes that are fetched for all the pages of one list.
const MAX_LIST_BYTES: usize = 4 * limits::MESSAGE_BYTES;
/// The most bytes of memory for one list of prompts or resources, which, unlike tools, are kept as parsed
/// JSON.
const MAX_PARSED_BYTES: usize = 2 * limits::MESSAGE_BYTES;
/// The most bytes that are kept of the name or the title that a server gives itself.
const MAX_NAME_BYTES: usize = 100;

/// One of the two halves of a listing. The halves are fetched separately, so that a tool call never waits for
/// resources.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum ListingPart {
    Tools,
    PromptsAndResources,
}

impl ListingPart {
    /// Returns `current` with this part replaced from `fetched`. The other part is kept, because another
    /// instance may have updated it meanwhile.
    pub(crate) fn merge(self, fetched: Listing, current: Listing) -> Listing {
        let (tools, rest) = if self == Self::Tools { (fetched, current) } else { (current, fetched) };
        let Listing { prompts, resources, templates, skills, malformed_skills, mut faults, .. } = rest;
        faults.remove("tools/list");
        faults.extend(tools.faults.into_iter().filter(|(method, _)| method == "tools/list"));
        Listing { prompts, resources, templates, skills, malformed_skills, faults, ..tools }
    }
}

/// Replaces one `part` of `listing` with what the server lists now, except for the skills.
pub async fn refresh(
    listing: &mut Listing,
    part: ListingPart,
    link: &Arc<ServerLink>,
    time_limit: Duration,
) -> Result<(), RequestError> {
    let mut fetcher = Fetcher { listing, link, time_limit };
    if part == ListingPart::Tools {
        return fetcher.tools().await;
    }
    let old = [&fetcher.listing.prompts, &fetcher.listing.resources, &fetcher.listing.templates];
    let [prompts, resources, templates] = old.map(Arc::clone);
    fetcher.listing.prompts = fetcher.items("prompts/list", "prompts", "name", prompts).await;
    fetcher.listing.resources = fetcher.items("resources/list", "resources", "uri", resources).await;
    fetcher.listing.templates =
        fetcher.items("resources/templates/list", "resourceTemplates", "uriTemplate", templates).await;
    Ok(())
}

/// Replaces the skills in `listing` with those that the server lists now.
pub async fn refresh_skills(listing: &mut Listing, link: &Arc<ServerLink>, time_limit: Duration) {
    let old = listing.skills.iter().map(|skill| skill.entry()).collect();
    let skills = Fetcher { listing, link, time_limit }.items(LIST_SKILLS, "skills", "uri", old).await;
    listing.set_skills(&skills);
}

struct Fetcher<'a> {
    listing: &'a mut Listing,
    link: &'a Arc<ServerLink>,
    time_limit: Duration,
}

impl Fetcher<'_> {
    async fn tools(&mut self) -> Result<(), RequestError> {
        let handshake = self.link.tap.handshake_result();
        let info = handshake.get("serverInfo").unwrap_or(&handshake["_meta"][meta::SERVER_INFO]);
        let names = ["title", "name"].into_iter().filter_map(|key| info[key].as_str());
        self.listing.names = names.map(|name| text::excerpt(name, MAX_NAME_BYTES)).collect();
        self.listing.description = info["description"].as_str().unwrap_or_default().to_owned();
        self.listing.instructions = handshake["instructions"].as_str().unwrap_or_default().to_owned();
        self.listing.capabilities = handshake["capabilities"].clone();
        // Tools are listed even if the server does not declare the capability, because small servers often
        // forget to.
        let tools = match self.all_pages("tools/list", "tools").await {
            Err(RequestError::Rpc(_)) if !self.listing.has("tools") => Vec::new(),
            other => other?,
        };
        self.listing.set_tools(tools);
        Ok(())
    }

    /// Fetches a list of prompts, resources or skills, and keeps the items that have the `id` field. Returns `old` if
    /// the request fails.
    async fn items(
        &mut self,
        method: &'static str,
        field: &str,
        id: &str,
        old: Arc<[Value]>,
    ) -> Arc<[Value]> {
        let is_offered = match method.split('/').next().unwrap_or_default() {
            "skills" => self.listing.skills_extension().is_some(),
            capability => self.listing.has(capability),
        };
        if !is_offered {
            return Arc::default();
        }
        match self.all_pages(method, field).await {
            Ok(items) => {
                let items = items.iter().filter_map(|item| wire::parse_json::<Value>(item.get()).ok());
                let mut bytes = 0;
                let fits = |item: &Value| {
                    bytes += wire::memory_size(item);
                    bytes <= MAX_PARSED_BYTES
                };
                let items = items.filter(|item| item[id].is_string()).take_while(fits).collect();
                if bytes > MAX_PARSED_BYTES {
                    let fault =
                        format!("{method} is past the limit of a million values; what came before is used");
                    self.listing.faults.insert(method.into(), fault);
                }
                items
            }
            Err(RequestError::Rpc(error)) if error.code == ErrorCode::METHOD_NOT_FOUND => Arc::default(),
            Err(_) if self.link.tap.retired.is_cancelled() => old,
            Err(_) => {
                self.listing.faults.insert(method.into(), format!("it failed to answer {method}"));
                old
            }
        }
    }

    /// Fetches every page of a list. If a limit is reached, records a fault in the listing and returns the
    /// items so far.
    async fn all_pages(
        &mut self,
        method: &'static str,
        field: &str,
    ) -> Result<Vec<Box<RawValue>>, RequestError> {
        self.listing.faults.remove(method);
        let mut items = Vec::new();
        let mut cursors = HashSet::new();
        let mut params = json!({});
        let mut bytes = 0;
        let fault = loop {
            let page = self.link.request(method, params, self.time_limit).await?;
            let page_items = page.raw(field).unwrap_or_default();
            match wire::parse_top_level::<Vec<Box<RawValue>>>(page_items, 10 * limits::ITEMS_PER_LIST) {
                Err(too_many @ wire::JsonError::TooMany(_)) => {
                    break format!("has a page that is unusable: {too_many}");
                }
                listed => items.extend(listed.unwrap_or_default()),
            }
            bytes += page.bytes();
            if items.len() > limits::ITEMS_PER_LIST {
                items.truncate(limits::ITEMS_PER_LIST);
                break format!("is past the limit of {} items", limits::ITEMS_PER_LIST);
            }
            let Some(cursor) = page.get::<String>("nextCursor") else { return Ok(items) };
            params = json!({"cursor": cursor});
            if !cursors.insert(cursor) {
                break "gave the same cursor twice".to_owned();
            }
            if cursors.len() >= limits::PAGES_PER_LIST || bytes > MAX_LIST_BYTES {
                let mebibytes = MAX_LIST_BYTES >> 20;
                break format!("is past the limit of {} pages or {mebibytes} MiB", limits::PAGES_PER_LIST);
            }
        };
        self.listing.faults.insert(method.into(), format!("{method} {fault}; what came before is used"));
        Ok(items)
    }
}
