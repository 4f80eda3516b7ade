//! Giving each server's MCP Apps a URI of their own. Servers made from one template often share one,
//! and a host, which sees a single server, would show the first's page for all.

use std::{collections::HashSet, sync::Arc};

use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde_json::Value;
use toolsift_protocol::{tool::Listing, wire::Object};

use super::{Catalog, Server};

/// Hosts take only this scheme for an App.
const SCHEME: &str = "ui://";
/// Followed by the server's name, a slash, and the server's own URI.
const ALIAS: &str = "ui://toolsift/";

/// The URIs of `listing`'s Apps that an earlier server has `taken`. The others are taken now.
pub fn clashes(listing: &Listing, taken: &mut HashSet<String>) -> HashSet<String> {
    let listed = listing.resources.iter().filter_map(|resource| resource["uri"].as_str());
    let named = listing.tools.iter().filter_map(|tool| tool.app.as_deref());
    let own: HashSet<_> = named.chain(listed.filter(|uri| uri.starts_with(SCHEME))).collect();
    // A server must not pass for another by using the form of an alias.
    own.into_iter()
        .map(str::to_owned)
        .filter(|uri| uri.starts_with(ALIAS) || !taken.insert(uri.clone()))
        .collect()
}

impl Server {
    /// What clients call this server's `uri`, if that is an App's and another server has it too.
    pub(super) fn app_alias(&self, uri: &str) -> Option<String> {
        self.clashing_apps
            .contains(uri)
            .then(|| format!("{ALIAS}{}/{uri}", utf8_percent_encode(&self.name, NON_ALPHANUMERIC)))
    }

    pub(super) fn point_to_own_app(&self, definition: &mut Object) {
        let Some(meta) = definition.get_mut("_meta") else { return };
        for pointer in ["/ui/resourceUri", "/ui~1resourceUri"] {
            if let Some(Value::String(uri)) = meta.pointer_mut(pointer)
                && let Some(alias) = self.app_alias(uri)
            {
                *uri = alias;
            }
        }
    }
}

impl Catalog {
    /// The server of the App that clients know as `uri`, with its own URI for it.
    pub fn app<'a>(&self, uri: &'a str) -> Option<(&Arc<Server>, &'a str)> {
        if let Some((name, own)) = uri.strip_prefix(ALIAS).and_then(|rest| rest.split_once('/')) {
            return Some((self.server(&percent_decode_str(name).decode_utf8_lossy())?, own));
        }
        let has_it = |server: &&Arc<Server>| {
            !server.clashing_apps.contains(uri)
                && server.listing.tools.iter().any(|tool| tool.app.as_deref() == Some(uri))
        };
        Some((self.servers.iter().find(has_it)?, uri))
    }
}
