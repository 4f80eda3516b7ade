//! What MCP Apps add to a client's list. A host shows an App, and lets it call a tool, only if that is listed.

use std::{collections::HashSet, sync::Arc};

use serde_json::{Value, json};
use toolsift_core::{
    catalog::{Catalog, Tool},
    search::Found,
};
use toolsift_protocol::{
    client::Caller,
    wire::{Era, Object, Payload},
};

use super::{lists::List, session::Session};

/// Of each search, and of one client's list.
const FROM_BEST: usize = 3;
const MOST_LISTED: usize = 10;

impl Session {
    /// The entries that let the Apps of the `listed` tools call their servers' tools. `entries` is the list so far.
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
        // A host lets any App call any of these. So beside another server's App, a tool must be meant for Apps,
        // or be within their reach already.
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

    /// Lists the best hits that have an App, where the host allows, and tells the model in `reply`.
    pub async fn offer_apps(&self, caller: &Caller, found: &Found, reply: &mut Payload) {
        let best = found
            .hits
            .iter()
            .take(FROM_BEST)
            .map(|hit| &hit.tool)
            .filter(|tool| tool.definition.app.is_some());
        // From 2026-07-28 on, a list may not change because of a request.
        let (listed, others): (Vec<_>, Vec<_>) =
            best.partition(|tool| tool.pinned || caller.era() == Era::Legacy);
        if !caller.shows_apps() || !found.confident {
            return;
        }
        let mut is_changed = false;
        for tool in listed.iter().filter(|tool| !tool.pinned) {
            let mut apps = self.apps.lock();
            is_changed |= apps.insert_before(0, tool.name.clone()).1;
            apps.truncate(MOST_LISTED);
        }
        if is_changed {
            caller.notify(&List::Tools.notification(), Object::new()).await;
        }
        let mut blocks = reply.blocks();
        for (tools, advice) in [
            (
                listed,
                "call it directly if it is among your own tools. Through a call tool it runs without that",
            ),
            (others, "the user must add it to \"pin\" in toolsift's config. Until then it runs without that"),
        ] {
            let note = |name: &String| json!({"type": "text", "text": format!("{name} has an interface for the user. To show it, {advice}.")});
            blocks.extend(tools.iter().map(|tool| note(&tool.name)));
        }
        reply.set("content", &blocks);
    }
}
