//! Finding the servers' entries in a config file, and deciding which entries toolsift can use.

use std::{collections::HashSet, path::Path};

use serde_json::Value;
use toolsift_util::text;

use super::{
    ConfigDocument, ConfigError, Environment, Member, ServerConfig, ToolFilters, dialect, document, expand,
    filters, recursion,
    server::RawEntry,
    settings_check::{MISPLACED, RULE_KEYS},
};

/// The reason that toolsift does not start a valid entry.
#[derive(Debug, Clone, Copy)]
pub enum Skipped {
    Disabled,
    /// The entry would start toolsift itself on the same config.
    IsThisProxy,
    /// The host itself provides the server, so the entry has no command or URL.
    ProvidedByHost,
}

/// A server's entry as the file has it, before conversion to the common form.
pub struct ListedEntry<'a> {
    /// The keys that lead to the object that lists the entry, such as `["mcpServers"]`.
    pub root: &'static [&'static str],
    pub name: &'a str,
    pub value: &'a Value,
}

/// Returns all the entries of a config file. Fails if the file lists no servers, or repeats a server's name.
pub fn list(document: &ConfigDocument) -> Result<Vec<ListedEntry<'_>>, ConfigError> {
    let roots = dialect::roots(&document.value);
    if roots.is_empty() {
        let similar = text::nearest("mcpServers", document.keys(), 1);
        return Err(ConfigError::at(&similar, "there is no \"mcpServers\" object"));
    }
    let mut entries = Vec::new();
    let mut names = HashSet::new();
    for root in roots {
        let servers = dialect::value_at(&document.value, root).as_object();
        for (name, value) in servers.ok_or_else(|| ConfigError::at(root, "expected an object"))? {
            // The top level and the "mcp" object hold settings as well as entries.
            if matches!(root, [] | ["mcp"]) && !dialect::is_entry(value) {
                continue;
            }
            if !names.insert(name) {
                return Err(ConfigError::at(&[name], "another server has this name").inside(root));
            }
            entries.push(ListedEntry { root, name, value });
        }
    }
    Ok(entries)
}

/// Checks and expands an entry that is in the common form. `file` is the whole value of the config at `path`.
pub fn read_entry(
    name: &str,
    entry: &Value,
    file: &Value,
    path: &Path,
    environment: &Environment,
) -> Result<Result<ServerConfig, Skipped>, ConfigError> {
    let raw: RawEntry = document::deserialize(entry)?;
    if raw.is_disabled() || filters::is_turned_off(file, name) {
        return Ok(Err(Skipped::Disabled));
    }
    if dialect::is_provided_by_host(entry) {
        return Ok(Err(Skipped::ProvidedByHost));
    }
    // Some hosts have their own "sandbox" key in an entry, so only toolsift's form of it counts as misplaced.
    if let Some(rules) = entry["sandbox"].as_object()
        && (rules.is_empty() || ["read", "write", "network"].iter().any(|key| rules.contains_key(*key)))
    {
        return Err(ConfigError::at(&["sandbox"], format!("this belongs in toolsift.servers.{name}")));
    }
    if let Some(key) = RULE_KEYS.into_iter().find(|key| !entry[key].is_null()) {
        return Err(ConfigError::at(&[key], MISPLACED));
    }
    let filters = ToolFilters::read(file, name, entry)?;
    let server = ServerConfig { filters, ..raw.resolve(name, entry, path, environment)? };
    Ok(if recursion::is_this_proxy(&server, path) { Err(Skipped::IsThisProxy) } else { Ok(server) })
}

/// Returns the reason that a host's server would not work behind toolsift as it does in the host, if there
/// is a reason. `file` is the whole value of the host's config at `path`.
pub fn why_unusable(server: &Member, file: &Value, path: &Path, environment: &Environment) -> Option<String> {
    if filters::is_turned_off(file, &server.key) {
        return Some("the host has it turned off".into());
    }
    let entry = dialect::common_form(&server.value);
    if let Some(variable) = expand::host_variable_in(&entry.to_string()) {
        return Some(format!("only the host can fill in ${{{variable}}}"));
    }
    if let Some(key) = RULE_KEYS.into_iter().find(|key| !server.value[key].is_null()) {
        return Some(format!("only the host can apply its \"{key}\""));
    }
    Some(match read_entry(&server.key, &entry, file, path, environment) {
        Ok(Ok(_) | Err(Skipped::Disabled)) => return None,
        Ok(Err(Skipped::IsThisProxy)) => "it is toolsift itself".into(),
        Ok(Err(Skipped::ProvidedByHost)) => "the host itself provides it, so it has no command or URL".into(),
        Err(error) => format!("toolsift cannot run it: {}", error.message),
    })
}
