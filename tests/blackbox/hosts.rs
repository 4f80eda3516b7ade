//! How toolsift adapts to each host. A host is the user's app, such as Cursor or Codex.

mod app_buttons;
mod carried_approvals;
mod config_files;
mod permission_rules;
mod result_limits;

use std::process::{Command, Stdio};

use crate::support::*;

/// Starts toolsift from the `entry` that `install` wrote into a host's config, as the host would, and returns
/// a connected client. The process gets only the entry's own variables and `variables`.
pub fn start_installed_entry(entry: &Value, variables: &[(&str, &str)]) -> Client {
    start_installed_entry_in(".", entry, variables)
}

/// Starts toolsift from an installed `entry` with `folder` as its working folder, and returns a connected
/// client.
pub fn start_installed_entry_in(folder: &str, entry: &Value, variables: &[(&str, &str)]) -> Client {
    let words = entry["command"].as_array().cloned().unwrap_or(vec![entry["command"].clone()]);
    let mut words =
        words.iter().chain(entry["args"].as_array().into_iter().flatten()).map(|word| word.as_str().unwrap());
    let mut command = Command::new(words.next().unwrap());
    let env = entry.get("env").unwrap_or(&entry["environment"]).as_object().unwrap();
    command.current_dir(folder);
    command.args(words).env_clear().envs(env.iter().map(|(name, value)| (name, value.as_str().unwrap())));
    command
        .envs(variables.iter().copied())
        .env("HF_HUB_OFFLINE", "1")
        // With `CI` set, toolsift never opens a browser on the developer's desktop.
        .env("CI", "1")
        .envs(std::env::var("SYSTEMROOT").map(|root| ("SYSTEMROOT", root)));
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
    Client::over_stdio(command.spawn().unwrap(), LEGACY).handshake(json!({}))
}
