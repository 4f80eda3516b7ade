//! Adds tools to a client's tool list for MCP Apps, which are user interfaces that tools bring with them.
//!
//! A host shows a tool's App only if the tool is in the list, and lets an App call only listed tools.

use std::{collections::HashSet, sync::Arc};

use serde_json::{Value, json};
use toolsift_core::{
    catalog::{Catalog, Tool},
    search::SearchResults,
};
use toolsift_protocol::{
    client::Caller,
    wire::{Era, Object, Payload},
};

use super::{lists::ListKind, session::Session};

/// How many of a search's best hits are checked for an App.
const HITS_CHECKED: usize = 3;
/// The most tools with an App that searches may add to one client's list.
const MAX_LISTED: usize = 10;
const CALL_DIRECTLY: &str =
    "call it directly if it is among your own tools. Through a call tool it runs without that";
const ASK_TO_PIN: &str =
    "the user must add it to \"pin\" in toolsift's config. Until then it runs without that";

impl Session {
    /// Returns the extra definitions that let the Apps of the `listed` tools call their own servers' tools.
    /// `entries` is the tool list so far.
    pub fn entries_for_apps(
        &self,
        catalog: &Catalog,
        listed: &[Arc<Tool>],
        entries: &[Value],
        era: Era,
    ) -> Vec<Value> {
        let mut servers = self.app_servers.lock();
        let apps = listed.iter().filter(|tool| tool.definition.app.is_some());
        servers.extend(apps.map(|tool| tool.server.name.clone()));
        if servers.is_empty() {
            return Vec::new();
        }
        let taken: HashSet<_> = entries.iter().filter_map(|entry| entry["name"].as_str()).collect();
        // A host lets any App call any listed tool. So if several servers have Apps, a tool is exposed only
        // if the tool is marked for Apps, or is in the list already.
        let may_expose = |tool: &Tool| {
            servers.len() == 1 || tool.definition.visible_to_apps == Some(true) || taken.contains(&*tool.name)
        };
        catalog
            .app_callables()
            .filter(|tool| servers.contains(&tool.server.name) && may_expose(tool))
            .filter(|tool| !taken.contains(&*tool.definition.name))
            .map(|tool| tool.listed_for_apps(era).into())
            .collect()
    }

    /// Adds a search's best hits that have an App to the client's tool list, if the protocol allows that.
    /// Appends a note to `reply` that tells the model how to show each App.
    pub async fn offer_apps(&self, caller: &Caller, found: &SearchResults, reply: &mut Payload) {
        if !caller.shows_apps() || !found.confident {
            return;
        }
        let best = found.hits.iter().take(HITS_CHECKED).map(|hit| &hit.tool);
        let with_apps = best.filter(|tool| tool.definition.app.is_some());
        // From protocol 2026-07-28 on, a request may not change the tool list, so only pinned tools can be
        // listed.
        let (listed, unlisted): (Vec<_>, Vec<_>) =
            with_apps.partition(|tool| tool.pinned || caller.era() == Era::Legacy);
        let mut is_changed = false;
        for tool in listed.iter().filter(|tool| !tool.pinned) {
            let mut apps = self.app_tools.lock();
            is_changed |= apps.insert_before(0, tool.name.clone()).1;
            apps.truncate(MAX_LISTED);
        }
        if is_changed {
            caller.notify(&ListKind::Tools.notification(), Object::new()).await;
        }
        let mut blocks = reply.blocks();
        for (tools, advice) in [(listed, CALL_DIRECTLY), (unlisted, ASK_TO_PIN)] {
            for tool in tools {
                let note = format!("{} has an interface for the user. To show it, {advice}.", tool.name);
                blocks.push(json!({"type": "text", "text": note}));
            }
        }
        reply.set("content", &blocks);
    }
}
