//! Reading a config's `toolsift` object, with the checks that go beyond its types.

use serde_json::Value;
use toolsift_protocol::wire;
use toolsift_util::{Globs, text};

use super::{
    ConfigDocument, ConfigError, Environment, Instances, LOCAL_SKILLS, ServerSettings, Settings, document,
    expand,
};

/// The settings that restrict or guard tools. They are refused outside the `toolsift` object, where they
/// would otherwise be taken for a host's keys and silently ignored.
pub const RULE_KEYS: [&str; 8] =
    ["allow", "deny", "confirm", "confirmWrites", "readOnly", "pin", "holdChangedTools", "trustAnnotations"];
/// The error message for a setting that is outside the `toolsift` object.
pub const MISPLACED: &str = "this belongs inside the \"toolsift\" object";

/// Reads the `toolsift` object, after expanding the variables in the settings that may hold a secret.
pub fn read(document: &mut ConfigDocument, environment: &Environment) -> Result<Settings, ConfigError> {
    // Unknown top-level keys belong to the host and are ignored, so a misspelt "toolsift" would drop its
    // rules unseen.
    let is_misspelt = |key: &str| strsim::damerau_levenshtein(&key.to_lowercase(), "toolsift") <= 2;
    if let Some(key) = document.keys().find(|key| *key != "toolsift" && is_misspelt(key)) {
        return Err(ConfigError::at(&[key], "unknown key; did you mean \"toolsift\"?"));
    }
    let is_setting = |key: &&str| match *key {
        "http" => !document.value[key]["tokens"].is_null(),
        "store" => document.value[key].is_string(),
        _ => RULE_KEYS.contains(key),
    };
    if let Some(key) = document.keys().find(is_setting) {
        return Err(ConfigError::at(&[key], MISPLACED));
    }
    let Some(settings) = document.value.get_mut("toolsift") else { return Ok(Settings::default()) };
    let is_blank = |folder: &Value| folder.as_str().is_some_and(|path| path.trim().is_empty());
    let blank = wire::items(&settings["skills"]).position(is_blank);
    if let Some(index) = blank {
        return Err(ConfigError::at(
            &["toolsift", "skills", &index.to_string()],
            "the folder's path is empty",
        ));
    }
    let settings = expand_secrets(settings, environment).and_then(|()| document::deserialize(settings));
    settings.map_err(|error| error.inside(&["toolsift"]))
}

/// Expands the variables in the settings that may hold a secret. Other settings are always literal.
fn expand_secrets(settings: &mut Value, environment: &Environment) -> Result<(), ConfigError> {
    let tokens = wire::object(settings["http"]["tokens"].clone());
    let mut paths =
        vec![vec!["store"], vec!["registry"], vec!["embedding", "url"], vec!["embedding", "apiKey"]];
    paths.extend(tokens.keys().map(|name| vec!["http", "tokens", name, "token"]));
    for keys in paths {
        if let Some(Value::String(text)) =
            keys.iter().try_fold(&mut *settings, |value, key| value.get_mut(key))
        {
            let expanded =
                expand::try_expand(text, environment.home.as_deref(), |name| environment.look_up(name));
            *text = expanded.map_err(|error| ConfigError::at(&keys, error.to_string()))?;
        }
    }
    Ok(())
}

/// Checks that the servers and profiles which the settings name exist, that access tokens are distinct, and
/// that an embedding endpoint has a model.
pub fn check_references(settings: &Settings, servers: &[&str]) -> Result<(), ConfigError> {
    let fail = |keys: &[&str], message: &str| Err(ConfigError::at(keys, message).inside(&["toolsift"]));
    let check_name = |kind: &str, name: &str, known: &[&str], keys: &[&str]| {
        if known.contains(&name) {
            return Ok(());
        }
        fail(keys, &format!("no {kind} has this name{}", text::did_you_mean(name, known.iter().copied())))
    };
    for (name, given) in settings.servers.iter().filter(|(key, _)| Globs::is_literal(key)) {
        // `install` writes these two settings, and a user who deletes the server need not know of them. They
        // guard nothing, so ignoring them is safe.
        let (instances, idle_timeout) = (Some(Instances::Shared), given.idle_timeout);
        if *given != (ServerSettings { instances, idle_timeout, ..ServerSettings::default() }) {
            check_name("server", name, servers, &["servers", name])?;
        }
    }
    for (profile, rules) in &settings.profiles {
        for (index, name) in
            rules.servers.iter().flatten().enumerate().filter(|(_, name)| *name != LOCAL_SKILLS)
        {
            check_name("server", name, servers, &["profiles", profile, "servers", &index.to_string()])?;
        }
    }
    let profiles: Vec<_> = settings.profiles.keys().map(String::as_str).collect();
    let tokens = &settings.http.tokens;
    for (index, (name, token)) in tokens.iter().enumerate() {
        if let Some(profile) = &token.profile {
            check_name("profile", profile, &profiles, &["http", "tokens", name, "profile"])?;
        }
        if name.is_empty() || tokens.values().take(index).any(|earlier| earlier.token == token.token) {
            return fail(&["http", "tokens", name], "each token needs a name and a value of its own");
        }
    }
    if settings.embedding.url.is_some() && settings.embedding.model.is_none() {
        return fail(&["embedding", "url"], "an endpoint needs a \"model\" too");
    }
    Ok(())
}
