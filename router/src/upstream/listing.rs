//! What a server offers, and how it is fetched.

use std::{collections::HashSet, sync::Arc, time::Duration};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json, value::RawValue};

use super::{call::Failure, link::Link};
use crate::{
    catalog::Definition,
    limits,
    wire::{ErrorCode, meta},
};

/// This is also the stored form: add fields with defaults, and rename none.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Listing {
    pub description: String,
    pub instructions: String,
    pub capabilities: Value,
    pub tools: Arc<[Arc<Definition>]>,
    pub prompts: Arc<[Value]>,
    pub resources: Arc<[Value]>,
    pub templates: Arc<[Value]>,
    /// What was wrong with each list, by its method.
    pub faults: std::collections::BTreeMap<String, String>,
}

/// The lists are fetched in two parts, so that a call never waits for resources.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Part {
    Tools,
    Rest,
}

impl Listing {
    pub fn has(&self, capability: &str) -> bool {
        self.capabilities[capability].is_object()
    }

    pub fn set_tools(&mut self, tools: Vec<Box<RawValue>>) {
        let mut names = HashSet::new();
        let listed = tools.len();
        self.tools = tools
            .into_iter()
            .filter_map(|raw| Definition::parse(&raw))
            .filter(|tool| names.insert(tool.name.clone()))
            .map(Arc::new)
            .collect();
        if self.tools.len() < listed {
            let fault = format!(
                "{} of its tools have no name, or repeat one, and are left out",
                listed - self.tools.len()
            );
            self.faults.entry("tools/list".into()).or_insert(fault);
        }
    }

    /// Replaces one part with what the server says now.
    pub async fn refresh(&mut self, part: Part, link: &Arc<Link>, patience: Duration) -> Result<(), Failure> {
        if part == Part::Tools {
            let greeting = link.tap.greeting();
            let info = greeting.get("serverInfo").unwrap_or(&greeting["_meta"][meta::SERVER_INFO]);
            self.description = info["description"].as_str().unwrap_or_default().to_owned();
            self.instructions = greeting["instructions"].as_str().unwrap_or_default().to_owned();
            self.capabilities = greeting["capabilities"].clone();
            // Asked even if not declared: small servers often forget to.
            let tools = match self.fetch(link, "tools/list", "tools", patience).await {
                Err(Failure::Rpc(_)) if !self.has("tools") => Vec::new(),
                other => other?,
            };
            self.set_tools(tools);
            return Ok(());
        }
        self.prompts =
            self.fetch_or_keep(link, "prompts/list", "prompts", "name", self.prompts.clone(), patience).await;
        self.resources = self
            .fetch_or_keep(link, "resources/list", "resources", "uri", self.resources.clone(), patience)
            .await;
        self.templates = self
            .fetch_or_keep(
                link,
                "resources/templates/list",
                "resourceTemplates",
                "uriTemplate",
                self.templates.clone(),
                patience,
            )
            .await;
        Ok(())
    }

    /// The items that have their `id` field, or the `old` ones if the server fails to list them.
    async fn fetch_or_keep(
        &mut self,
        link: &Arc<Link>,
        method: &'static str,
        field: &str,
        id: &str,
        old: Arc<[Value]>,
        patience: Duration,
    ) -> Arc<[Value]> {
        if !self.has(method.split('/').next().unwrap_or_default()) {
            return Arc::default();
        }
        match self.fetch(link, method, field, patience).await {
            Ok(items) => items
                .iter()
                .filter_map(|item| serde_json::from_str::<Value>(item.get()).ok())
                .filter(|item| item[id].is_string())
                .collect(),
            Err(Failure::Rpc(error)) if error.code == ErrorCode::METHOD_NOT_FOUND => Arc::default(),
            Err(_) if link.tap.retired.is_cancelled() => old,
            Err(_) => {
                self.faults.insert(method.into(), format!("it failed to answer {method}"));
                old
            }
        }
    }

    async fn fetch(
        &mut self,
        link: &Arc<Link>,
        method: &'static str,
        field: &str,
        patience: Duration,
    ) -> Result<Vec<Box<RawValue>>, Failure> {
        self.faults.remove(method);
        let (mut items, mut cursors, mut params, mut bytes) = (Vec::new(), HashSet::new(), json!({}), 0);
        let fault = loop {
            let page = link.request(method, params, patience).await?;
            items.extend(page.get::<Vec<Box<RawValue>>>(field).unwrap_or_default());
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
            if cursors.len() >= limits::PAGES_PER_LIST || bytes > 4 * limits::MESSAGE_BYTES {
                break format!(
                    "is past the limit of {} pages or {} MiB",
                    limits::PAGES_PER_LIST,
                    limits::MESSAGE_BYTES >> 18
                );
            }
        };
        self.faults.insert(method.into(), format!("{method} {fault}; what came before is used"));
        Ok(items)
    }
}
