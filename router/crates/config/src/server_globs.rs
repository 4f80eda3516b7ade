//! Resolves the keys of `toolsift.servers`, which are names or globs, into the settings of each server.

use std::cmp::Reverse;

use indexmap::IndexMap;
use serde_json::Value;
use toolsift_protocol::wire;
use toolsift_util::Globs;

use super::{ConfigError, ServerSettings, dialect, document, entries::ListedEntry};

/// Returns the settings of each entry that a key of `written` matches. Each setting comes from the entry's own
/// key, or else from the glob with the most literal characters, or else from the first of such globs.
pub fn resolve(
    written: &Value,
    entries: &[ListedEntry],
) -> Result<IndexMap<String, ServerSettings>, ConfigError> {
    let is_name = |key: &str| Globs::is_literal(key) || entries.iter().any(|entry| entry.name == key);
    let mut globs = Vec::new();
    for (key, settings) in wire::fields(written).filter(|(key, _)| !is_name(key)) {
        let glob = Globs::try_from(vec![key.clone()]);
        let glob = glob.map_err(|error| ConfigError::at(&["toolsift", "servers", key], error.to_string()))?;
        let literal_characters = key.chars().filter(|c| !"*?".contains(*c)).count();
        globs.push((literal_characters, glob, settings));
    }
    globs.sort_by_key(|(literal_characters, ..)| Reverse(*literal_characters));

    let mut resolved = IndexMap::new();
    for entry in entries {
        let name = [entry.name.to_owned()];
        let mut merged = wire::object(written[entry.name].clone());
        let matching = globs.iter().filter(|(_, glob, _)| glob.matches(&name));
        for (key, value) in matching.flat_map(|(.., settings)| wire::fields(settings)) {
            // Only a local server can be confined, so a glob's sandbox passes over the others.
            if key != "sandbox" || dialect::common_form(entry.value).get("command").is_some() {
                merged.entry(key).or_insert_with(|| value.clone());
            }
        }
        if !merged.is_empty() {
            resolved.insert(entry.name.to_owned(), document::deserialize(&merged.into())?);
        }
    }
    Ok(resolved)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use serde_json::json;

    use crate::{Config, Environment, Instances};

    #[test]
    fn each_setting_comes_from_the_most_specific_key() {
        let text = json!({
            "mcpServers": {"github": {"command": "x"}, "git": {"command": "x"}, "web": {"url": "http://x"}},
            "toolsift": {"servers": {
                "github": {"instances": "shared", "timeout": "1s"},
                "git*": {"timeout": "2s", "readOnly": true},
                "*": {"timeout": "3s", "idleTimeout": "15m", "sandbox": {}},
            }},
        });
        let config = Config::parse("c.json".as_ref(), text.to_string(), &Environment::empty()).unwrap();
        let [github, git, web] = ["github", "git", "web"].map(|name| config.settings.server(name));
        assert_eq!([&github, &git, &web].map(|server| server.timeout.0.as_secs()), [1, 2, 3]);
        assert_eq!([&github, &git, &web].map(|server| server.read_only), [true, true, false]);
        assert_eq!([&github, &git, &web].map(|server| server.sandbox.is_some()), [true, true, false]);
        assert_eq!((github.instances, git.instances), (Some(Instances::Shared), None));
        assert_eq!(github.idle_timeout.unwrap().0, Duration::from_secs(900));
    }
}
