//! Works out the arguments that leave Codex without tools. Codex has no switch for that: its tools come from
//! its features, its MCP servers and its description of each model, so all three are listed and overridden.
//! `--ignore-user-config` would not do, because it also drops the provider that the user has chosen.

use std::{path::Path, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde_json::{Map, Value, json};
use tokio::process::Command;
use toolsift_util::limits;

use super::{ModelError, program};

/// The features that Codex needs to log in and to reach its provider. Every other feature is turned off.
const KEPT_FEATURES: [&str; 4] =
    ["respect_system_proxy", "secret_auth_storage", "system_proxy_fallback", "use_agent_identity"];

#[derive(Deserialize)]
struct Server {
    name: String,
}

#[derive(Deserialize)]
struct ModelCatalog {
    models: Vec<Map<String, Value>>,
}

/// Returns the arguments to add to `codex exec`. `codex` makes a command for the program, and `folder`
/// receives a file that the arguments name.
pub async fn tool_free_arguments(
    codex: impl Fn() -> Command,
    folder: &Path,
    timeout: Duration,
) -> Result<Vec<String>> {
    let features = features_off(&list(codex(), &["features", "list"], timeout).await?)?;
    // With the features off, the list leaves out the servers of plugins, which the config cannot override.
    let mut without_features = codex();
    without_features.args(&features);
    let servers = servers_off(&list(without_features, &["mcp", "list", "--json"], timeout).await?)?;
    let catalog = without_tools(&list(codex(), &["debug", "models"], timeout).await?)?;
    let catalog_file = folder.join("models.json");
    std::fs::write(&catalog_file, catalog)?;
    let models = format!("--config=model_catalog_json={}", catalog_file.display());
    Ok([features, vec![servers, models]].concat())
}

async fn list(mut codex: Command, arguments: &[&str], timeout: Duration) -> Result<String> {
    codex.args(arguments);
    match program::run(codex, "", limits::MESSAGE_BYTES, timeout).await {
        Ok(listing) => Ok(listing),
        Err(ModelError::Refused(problem) | ModelError::Failed(problem) | ModelError::Unusable(problem)) => {
            bail!("`codex {}`: {problem}", arguments.join(" "))
        }
    }
}

/// Returns the arguments that turn off the features in `listing`. Each line of the listing has a feature's
/// name, its stage, and whether it is on.
fn features_off(listing: &str) -> Result<Vec<String>> {
    let mut overrides = Vec::new();
    for line in listing.lines() {
        if let [name, stage, .., "true"] = line.split_whitespace().collect::<Vec<_>>()[..]
            && stage != "removed"
            && !KEPT_FEATURES.contains(&name)
        {
            overrides.push(format!("--disable={name}"));
        }
    }
    ensure!(!overrides.is_empty(), "its list of features has an unknown format");
    Ok(overrides)
}

/// Returns the argument that disables each server in `listing`. An empty table would disable none, because
/// Codex merges an override into the user's config.
fn servers_off(listing: &str) -> Result<String> {
    // The parser's error is dropped, because it could quote a server's credentials.
    let servers: Vec<Server> =
        serde_json::from_str(listing).ok().context("its list of servers has an unknown format")?;
    let overrides: Vec<_> =
        servers.iter().map(|server| format!("{}={{enabled=false}}", toml_key(&server.name))).collect();
    Ok(format!("--config=mcp_servers={{{}}}", overrides.join(",")))
}

/// Returns Codex's catalog of models, changed so that no model comes with a tool.
fn without_tools(listing: &str) -> Result<String> {
    let mut catalog: ModelCatalog =
        serde_json::from_str(listing).context("its list of models has an unknown format")?;
    let overrides = [
        ("apply_patch_tool_type", Value::Null),
        ("experimental_supported_tools", json!([])),
        ("multi_agent_version", Value::Null),
        ("shell_type", json!("disabled")),
        ("supports_search_tool", json!(false)),
        ("tool_mode", Value::Null),
    ];
    for model in &mut catalog.models {
        model.extend(overrides.iter().map(|(field, value)| ((*field).to_owned(), value.clone())));
    }
    Ok(json!({"models": catalog.models}).to_string())
}

/// Quotes a TOML key if it needs quotes. A JSON string is also a TOML string.
fn toml_key(name: &str) -> String {
    let is_bare = !name.is_empty()
        && name.chars().all(|letter| letter.is_ascii_alphanumeric() || "_-".contains(letter));
    if is_bare { name.to_owned() } else { json!(name).to_string() }
}
