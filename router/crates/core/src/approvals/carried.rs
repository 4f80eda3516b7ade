//! Standing approvals that `install` carries over from a host's own settings.
//!
//! A host's approval applies in every project, or only in the project whose settings contain it. So unlike
//! other approvals, a carried-over approval is not tied to the folder that its server starts in. It is tied
//! to one config file instead, so that a tool approved in one host still needs approval in another.

use std::path::Path;

use anyhow::Result;
use serde_json::json;
use toolsift_protocol::client::Caller;
use toolsift_store::{Grant, NEVER_EXPIRES, Origin, Store};
use toolsift_util::fingerprint;

use super::{Approvals, real_path, request::grant_for};
use crate::catalog::Tool;

/// The value of `Origin::folder` for an approval that applies in every project.
pub(super) const ANY_FOLDER: &str = "";

/// Converts `ordinary`, a standing approval of `tool`, into a carried-over approval for calls made in
/// `folder`.
pub(super) fn carried_form(ordinary: &Grant, caller: &Caller, tool: &Tool, folder: &str) -> Grant {
    let origin = Origin { folder: folder.to_owned(), ..ordinary.origin.clone().unwrap_or_default() };
    let identity = tool.server.entry.as_ref().map_or("", |entry| &entry.identity_in_any_folder);
    let terms = json!([caller.client.token, caller.name(), identity, tool.id(), origin.config, folder]);
    Grant {
        id: fingerprint(terms),
        identity: identity.to_owned(),
        origin: Some(origin),
        is_carried_over: true,
        ..ordinary.clone()
    }
}

impl Approvals {
    /// Approves `tool` permanently because the settings of `host` already did, in the `project` folder only
    /// if one is given. Returns false and grants nothing if the tool needs no approval, or needs it for a
    /// reason other than `confirmWrites`. Blocks on the store.
    pub fn carry_over(
        &self,
        caller: &Caller,
        tool: &Tool,
        host: &str,
        project: Option<&Path>,
    ) -> Result<bool> {
        let view = self.servers.view(caller);
        let has_own_rule = view.settings.confirm.matches(&tool.spellings()) || tool.host_would_ask();
        if !tool.confirm || has_own_rule || tool.definition.needs_user {
            return Ok(false);
        }
        let origin = Origin { host: host.to_owned(), ..self.origin.clone() };
        let ordinary = grant_for(&view, caller, &origin, tool, None);
        let folder = project.map_or(ANY_FOLDER.into(), real_path);
        let carried = carried_form(&ordinary, caller, tool, &folder);
        let grant = Grant { granted_at: toolsift_store::now(), expires: NEVER_EXPIRES, ..carried };
        self.shared.store.grant(&grant, &format!("carried over from {host}"))?;
        Ok(true)
    }

    /// Revokes the carried-over approvals of an earlier config file that had the same path as this one.
    /// Blocks on the store.
    pub fn revoke_leftovers(&self) -> Result<()> {
        revoke_carried_over(&self.shared.store, self.origin.config.as_ref())
    }
}

/// Revokes the approvals that were carried over for the config file at `path`. Blocks on the store.
pub fn revoke_carried_over(store: &Store, path: &Path) -> Result<()> {
    let config = real_path(path);
    for grant in store.grants()? {
        if grant.is_carried_over && grant.origin.as_ref().is_some_and(|origin| origin.config == config) {
            store.revoke(&grant, "toolsift was uninstalled")?;
        }
    }
    Ok(())
}
