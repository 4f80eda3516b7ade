//! The OAuth settings in a remote server's entry, as any host spells them.

use serde::Serialize;
use serde_json::Value;
use toolsift_protocol::wire;

use super::expander::Expander;

/// The default values of the options of `toolsift login` for one server.
#[derive(Clone, Default, PartialEq, Serialize)]
pub struct OAuthSettings {
    pub client_id: Option<String>,
    pub client_secret: Option<String>,
    pub scopes: Vec<String>,
    pub callback_port: Option<u16>,
    pub redirect_uri: Option<String>,
    /// The reason that an OAuth setting could not be expanded, such as an unset variable. Only a login needs
    /// these settings, so the server still starts.
    pub missing: Option<String>,
}

impl OAuthSettings {
    /// Reads an entry's OAuth settings. Most hosts keep them under `oauth`, Cursor keeps them under `auth`,
    /// and Codex keeps `scopes` in the entry itself.
    pub(super) fn read(entry: &Value, expander: &mut Expander) -> Self {
        let find = |names: &[&str]| {
            let mut fields = wire::fields(&entry["oauth"]).chain(wire::fields(&entry["auth"]));
            let is_named = |key: &str| names.contains(&key.replace('_', "").to_lowercase().as_str());
            fields.find(|(key, _)| is_named(key)).map(|(_, value)| value)
        };
        // An error in these settings must not fail the server, so it is kept apart from the entry's error.
        let entry_error = expander.error.take();
        let mut text = |name: &str| {
            let written = match find(&[name])? {
                Value::Number(number) => number.to_string(),
                other => other.as_str()?.to_owned(),
            };
            Some(expander.expand_named(name, &written)).filter(|text| !text.is_empty())
        };
        let scopes = find(&["scopes", "scope"]).unwrap_or(&entry["scopes"]);
        let scopes = wire::items(scopes).chain([scopes]).filter_map(Value::as_str);
        Self {
            client_id: text("clientid"),
            client_secret: text("clientsecret"),
            scopes: scopes.flat_map(str::split_whitespace).map(str::to_owned).collect(),
            callback_port: text("callbackport").and_then(|port| port.parse().ok()),
            redirect_uri: text("redirecturi"),
            missing: std::mem::replace(&mut expander.error, entry_error).map(|error| error.to_string()),
        }
    }
}
