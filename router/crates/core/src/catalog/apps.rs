//! Gives each server's MCP Apps a distinct URI.
//!
//! Servers that were made from the same template often use the same App URI. A host sees toolsift as a single
//! server, so without aliases the host would show the first server's App for all those servers.

use std::{collections::HashSet, sync::Arc};

use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde_json::Value;
use toolsift_protocol::{tool::Listing, wire::Object};

use super::{Catalog, Server};

/// The only URI scheme that hosts accept for an MCP App.
const SCHEME: &str = "ui://";
/// The start of an App's alias URI. The server's name, a slash and the App's original URI follow.
const ALIAS_PREFIX: &str = "ui://toolsift/";

/// Returns the MCP App URIs of `listing` that need an alias because they are already in `taken`, and adds the
/// listing's other App URIs to `taken`.
pub fn clashing_uris(listing: &Listing, taken: &mut HashSet<String>) -> HashSet<String> {
    let listed = listing.resources.iter().filter_map(|resource| resource["uri"].as_str());
    let named = listing.tools.iter().filter_map(|tool| tool.app.as_deref());
    let mut uris: HashSet<_> =
        named.chain(listed.filter(|uri| uri.starts_with(SCHEME))).map(str::to_owned).collect();
    // A URI that looks like an alias gets an alias too, so that a server cannot impersonate another server.
    uris.retain(|uri| uri.starts_with(ALIAS_PREFIX) || !taken.insert(uri.clone()));
    uris
}

impl Server {
    /// Returns the alias by which clients know this server's MCP App at `uri`, or None if the App needs no
    /// alias.
    pub(super) fn app_alias(&self, uri: &str) -> Option<String> {
        let server = utf8_percent_encode(&self.name, NON_ALPHANUMERIC);
        self.clashing_apps.contains(uri).then(|| format!("{ALIAS_PREFIX}{server}/{uri}"))
    }

    /// Replaces the MCP App URI in a tool's `definition` by the App's alias, if the App has an alias.
    pub(super) fn apply_app_alias(&self, definition: &mut Object) {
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
    /// Returns the server of the MCP App that clients know as `uri`, and the server's original URI for the
    /// App.
    pub fn app<'a>(&self, uri: &'a str) -> Option<(&Arc<Server>, &'a str)> {
        if let Some((name, original)) = uri.strip_prefix(ALIAS_PREFIX).and_then(|rest| rest.split_once('/')) {
            return Some((self.server(&percent_decode_str(name).decode_utf8_lossy())?, original));
        }
        let has_app = |server: &&Arc<Server>| {
            !server.clashing_apps.contains(uri)
                && server.listing.tools.iter().any(|tool| tool.app.as_deref() == Some(uri))
        };
        Some((self.servers.iter().find(has_app)?, uri))
    }
}
