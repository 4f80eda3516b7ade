//! Starts toolsift's entry as a host would, to test which servers work behind toolsift before any file
//! changes.

use std::{
    collections::HashMap,
    path::Path,
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use toolsift_hosts::{EnvInheritance, Host};
use toolsift_protocol::wire;
use toolsift_util::text;

use super::entry::listed_variables;

/// The environment variables that the official MCP SDKs pass to a server. Every host passes at least these.
#[rustfmt::skip]
const SDK_VARIABLES: [&str; 17] = [
    "HOME", "LOGNAME", "SHELL", "TERM", "USER", "TMPDIR", "APPDATA", "HOMEDRIVE", "HOMEPATH", "LOCALAPPDATA",
    "PROCESSOR_ARCHITECTURE", "SYSTEMDRIVE", "SYSTEMROOT", "TEMP", "USERNAME", "USERPROFILE", "PROGRAMFILES",
];

/// Builds the command of toolsift's entry, without arguments, in the environment that the host would give it.
fn command(host: Host, entry: &Value, folder: &Path) -> Command {
    let mut command = Command::new(entry["command"].as_str().unwrap_or_default());
    if host.env_inheritance != EnvInheritance::All {
        let passed = SDK_VARIABLES.into_iter().chain(listed_variables(entry));
        command.env_clear().envs(passed.filter_map(|name| Some((name, std::env::var_os(name)?))));
    }
    for (name, value) in wire::fields(&entry["env"]) {
        let written = value.as_str().unwrap_or_default();
        let filled =
            toolsift_config::expand(written, None, |name| Some(std::env::var(name).unwrap_or_default()));
        command.env(name, filled.as_deref().unwrap_or(written));
    }
    command.current_dir(folder).stdin(Stdio::null());
    command
}

/// Fails unless toolsift can reach the keychain when the host starts it with `entry`.
pub fn check_keychain(host: Host, entry: &Value) -> Result<()> {
    let output = command(host, entry, &std::env::current_dir()?).args(["secret", "list"]).output()?;
    ensure!(output.status.success(), "toolsift cannot reach the keychain when {host} starts it");
    Ok(())
}

/// What the trial has shown about one server.
pub enum Finding {
    /// The server does not start, for this reason.
    Failed(String),
    /// The server starts, and the phrasebook knows that it keeps no state.
    Stateless,
}

/// Starts the `servers` behind toolsift, and returns the findings by the servers' names. Fails if toolsift
/// itself does not answer a handshake. `entry` is toolsift's entry for `config`, in the common form.
pub fn run(
    host: Host,
    entry: &Value,
    config: &Path,
    servers: &[String],
    folder: &Path,
) -> Result<HashMap<String, Finding>> {
    let cannot_start = || format!("toolsift does not start as {host} would start it");
    let mut status = command(host, entry, folder);
    status.args(["status", "--json", "--config"]).arg(config).arg("--").args(servers);
    let output = status.output().with_context(cannot_start)?;
    let report: Value = serde_json::from_slice(&output.stdout)
        .with_context(|| format!("{}: {}", cannot_start(), text::from_bytes(output.stderr)))?;
    let finding = |server: &Value| {
        let failed = server["error"].as_str().map(|error| Finding::Failed(error.to_owned()));
        let finding = failed.or((server["stateless"] == true).then_some(Finding::Stateless))?;
        Some((server["name"].as_str()?.to_owned(), finding))
    };
    let findings = wire::items(&report["servers"]).filter_map(finding).collect();

    let params = json!({"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": wire::identity()});
    let request = json!({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": params});
    let mut input = tempfile::tempfile()?;
    serde_json::to_writer(&mut input, &request)?;
    std::io::Seek::rewind(&mut input)?;
    let args = toolsift_config::dialect::strings(&entry["args"]);
    let mut serve = command(host, entry, folder);
    let output = serve.args(args).arg("--no-daemon").stdin(input).output().with_context(cannot_start)?;
    let has_answered = text::from_bytes(output.stdout).contains("\"serverInfo\"");
    ensure!(has_answered, "{}: {}", cannot_start(), text::from_bytes(output.stderr));
    Ok(findings)
}
