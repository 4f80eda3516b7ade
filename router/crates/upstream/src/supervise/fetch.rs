//! Fetching what a server offers.

use std::{collections::HashSet, sync::Arc, time::Duration};

use serde_json::{Value, json, value::RawValue};
use toolsift_protocol::{
    tool::Listing,
    wire,
    wire::{ErrorCode, meta},
};
use toolsift_util::limits;

use crate::{link::Link, request::Failure};

const LIST_BYTES: usize = 4 * limits::MESSAGE_BYTES;
/// Of a list of prompts or resources, which unlike tools are kept parsed.
const PARSED_BYTES: usize = 2 * limits::MESSAGE_BYTES;

/// The lists are fetched in two parts, so that a call never waits for resources.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Part {
    Tools,
    Rest,
}

impl Part {
    /// `current`, with this part taken from `fetched`. Another instance may have replaced the other part meanwhile.
    pub fn merge(self, fetched: Listing, current: Listing) -> Listing {
        let (tools, rest) = if self == Self::Tools { (fetched, current) } else { (current, fetched) };
        let Listing { prompts, resources, templates, mut faults, .. } = rest;
        faults.remove("tools/list");
        faults.extend(tools.faults.into_iter().filter(|(method, _)| method == "tools/list"));
        Listing { prompts, resources, templates, faults, ..tools }
    }
}

/// Replaces one part of `listing` with what the server says now.
pub async fn refresh(
    listing: &mut Listing,
    part: Part,
    link: &Arc<Link>,
    time_limit: Duration,
) -> Result<(), Failure> {
    let mut fetcher = Fetcher { listing, link, time_limit };
    if part == Part::Tools {
        return fetcher.tools().await;
    }
    let Listing { prompts, resources, templates, .. } = &*fetcher.listing;
    let [prompts, resources, templates] = [prompts, resources, templates].map(Arc::clone);
    fetcher.listing.prompts = fetcher.items("prompts/list", "prompts", "name", prompts).await;
    fetcher.listing.resources = fetcher.items("resources/list", "resources", "uri", resources).await;
    fetcher.listing.templates =
        fetcher.items("resources/templates/list", "resourceTemplates", "uriTemplate", templates).await;
    Ok(())
}

struct Fetcher<'a> {
    listing: &'a mut Listing,
    link: &'a Arc<Link>,
    time_limit: Duration,
}

impl Fetcher<'_> {
    async fn tools(&mut self) -> Result<(), Failure> {
        let greeting = self.link.tap.greeting();
        let info = greeting.get("serverInfo").unwrap_or(&greeting["_meta"][meta::SERVER_INFO]);
        self.listing.description = info["description"].as_str().unwrap_or_default().to_owned();
        self.listing.instructions = greeting["instructions"].as_str().unwrap_or_default().to_owned();
        self.listing.capabilities = greeting["capabilities"].clone();
        // Asked even if not declared: small servers often forget to.
        let tools = match self.all_pages("tools/list", "tools").await {
            Err(Failure::Rpc(_)) if !self.listing.has("tools") => Vec::new(),
            other => other?,
        };
        self.listing.set_tools(tools);
        Ok(())
    }

    /// The items that have their `id` field, or the `old` ones if the server fails to list them.
    async fn items(
        &mut self,
        method: &'static str,
        field: &str,
        id: &str,
        old: Arc<[Value]>,
    ) -> Arc<[Value]> {
        if !self.listing.has(method.split('/').next().unwrap_or_default()) {
            return Arc::default();
        }
        match self.all_pages(method, field).await {
            Ok(items) => {
                let items = items.iter().filter_map(|item| wire::tree::<Value>(item.get()).ok());
                let mut bytes = 0;
                let fits = |item: &Value| {
                    bytes += wire::weight(item);
                    bytes <= PARSED_BYTES
                };
                let items = items.filter(|item| item[id].is_string()).take_while(fits).collect();
                if bytes > PARSED_BYTES {
                    let fault =
                        format!("{method} is past the limit of a million values; what came before is used");
                    self.listing.faults.insert(method.into(), fault);
                }
                items
            }
            Err(Failure::Rpc(error)) if error.code == ErrorCode::METHOD_NOT_FOUND => Arc::default(),
            Err(_) if self.link.tap.retired.is_cancelled() => old,
            Err(_) => {
                self.listing.faults.insert(method.into(), format!("it failed to answer {method}"));
                old
            }
        }
    }

    async fn all_pages(&mut self, method: &'static str, field: &str) -> Result<Vec<Box<RawValue>>, Failure> {
        self.listing.faults.remove(method);
        let (mut items, mut cursors, mut params, mut bytes) = (Vec::new(), HashSet::new(), json!({}), 0);
        let fault = loop {
            let page = self.link.request(method, params, self.time_limit).await?;
            match wire::top_level::<Vec<Box<RawValue>>>(
                page.raw(field).unwrap_or_default(),
                10 * limits::ITEMS_PER_LIST,
            ) {
                Err(too_many @ wire::Unparsed::TooMany(_)) => {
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
            if cursors.len() >= limits::PAGES_PER_LIST || bytes > LIST_BYTES {
                let (pages, size) = (limits::PAGES_PER_LIST, LIST_BYTES >> 20);
                break format!("is past the limit of {pages} pages or {size} MiB");
            }
        };
        self.listing.faults.insert(method.into(), format!("{method} {fault}; what came before is used"));
        Ok(items)
    }
}
