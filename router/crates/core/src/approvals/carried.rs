//! Standing approvals that `install` carries over from a host's own settings.
//!
//! A host's approval holds in every project, or in the one whose settings have it. So these are not
//! tied to the folder that a server starts in, as other approvals are. They are tied to one config,
//! so that what one host had approved still asks in another.

use std::path::Path;

use anyhow::Result;
use serde_json::json;
use toolsift_protocol::client::Caller;
use toolsift_store::{Grant, NEVER, Origin, Store};
use toolsift_util::fingerprint;

use super::{Approvals, real_path, request::grant_for};
use crate::catalog::Tool;

/// The folder of an approval that holds in every project.
pub(super) const ANY_FOLDER: &str = "";

/// The carried-over form of `ordinary`, an approval of `tool`, for calls that are made in `folder`.
pub(super) fn carried_form(ordinary: &Grant, caller: &Caller, tool: &Tool, folder: &str) -> Grant {
    let origin = Origin { folder: folder.to_owned(), ..ordinary.origin.clone().unwrap_or_default() };
    let identity = tool.server.entry.as_ref().map_or("", |entry| &entry.identity_in_any_folder);
    Grant {
        id: fingerprint(json!([
            caller.client.token,
            caller.name(),
            identity,
            tool.id(),
            origin.config,
            folder
        ])),
        identity: identity.to_owned(),
        origin: Some(origin),
        is_carried_over: true,
        ..ordinary.clone()
    }
}

impl Approvals {
    /// Approves `tool` for good, because `host` had. With a `project`, it holds in that folder alone.
    /// False if the tool never asks, or if a rule other than `confirmWrites` makes it ask. Blocks.
    pub fn carry_over(
        &self,
        caller: &Caller,
        tool: &Tool,
        host: &str,
        project: Option<&Path>,
    ) -> Result<bool> {
        let view = self.servers.view(caller);
        let entry = tool.server.entry.as_ref();
        let has_own_rule = view.settings.confirm.matches(&tool.spellings())
            || entry.is_some_and(|entry| entry.filters.asks(&tool.definition.name, tool.is_read_only()));
        if !tool.confirm || has_own_rule || tool.definition.needs_user {
            return Ok(false);
        }
        let origin = Origin { host: host.to_owned(), ..self.origin.clone() };
        let ordinary = grant_for(&view, caller, &origin, tool, None);
        let folder = project.map_or(ANY_FOLDER.into(), real_path);
        let grant = Grant {
            granted_at: toolsift_store::now(),
            expires: NEVER,
            ..carried_form(&ordinary, caller, tool, &folder)
        };
        self.shared.store.grant(&grant, &format!("carried over from {host}"))?;
        Ok(true)
    }

    /// Ends the approvals that were carried over for an earlier config at this one's path. Blocks.
    pub fn revoke_leftovers(&self) -> Result<()> {
        revoke_carried_over(&self.shared.store, self.origin.config.as_ref())
    }
}

/// Ends the approvals that were carried over for the config at `path`. Blocks.
pub fn revoke_carried_over(store: &Store, path: &Path) -> Result<()> {
    let config = real_path(path);
    for grant in store.grants()? {
        if grant.is_carried_over && grant.origin.as_ref().is_some_and(|origin| origin.config == config) {
            store.revoke(&grant, "toolsift was uninstalled")?;
        }
    }
    Ok(())
}
