//! What an entry says about logging in to its server, in any host's spelling.

use serde::Serialize;
use serde_json::Value;
use toolsift_protocol::wire;

use super::expander::Expander;

/// The defaults of `toolsift login` for one server.
#[derive(Clone, Default, PartialEq, Serialize)]
pub struct OAuthSettings {
    pub client_id: Option<String>,
    pub client_secret: Option<String>,
    pub scopes: Vec<String>,
    pub callback_port: Option<u16>,
    pub redirect_uri: Option<String>,
    /// Why a value could not be filled in. Only a login needs them, so the server still starts.
    pub missing: Option<String>,
}

impl OAuthSettings {
    /// Most hosts have these under `oauth`, and Cursor under `auth`. Codex has `scopes` in the entry itself.
    pub(super) fn read(entry: &Value, expander: &mut Expander) -> Self {
        let find = |names: &[&str]| {
            let mut fields = wire::fields(&entry["oauth"]).chain(wire::fields(&entry["auth"]));
            let is_named = |key: &str| names.contains(&key.replace('_', "").to_lowercase().as_str());
            fields.find(|(key, _)| is_named(key)).map(|(_, value)| value)
        };
        let missing_before = expander.missing.take();
        let mut text = |name: &str| {
            let written = match find(&[name])? {
                Value::Number(number) => number.to_string(),
                other => other.as_str()?.to_owned(),
            };
            Some(expander.fill(name, &written)).filter(|text| !text.is_empty())
        };
        let scopes = find(&["scopes", "scope"]).unwrap_or(&entry["scopes"]);
        let scopes = wire::items(scopes).chain([scopes]).filter_map(Value::as_str);
        Self {
            client_id: text("clientid"),
            client_secret: text("clientsecret"),
            scopes: scopes.flat_map(str::split_whitespace).map(str::to_owned).collect(),
            callback_port: text("callbackport").and_then(|port| port.parse().ok()),
            redirect_uri: text("redirecturi"),
            missing: std::mem::replace(&mut expander.missing, missing_before)
                .map(|reason| reason.to_string()),
        }
    }
}
