//! Starting toolsift's entry as its host would, to see which servers work behind it.

use std::{
    collections::HashMap,
    path::Path,
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use toolsift_hosts::{Host, Passes};
use toolsift_protocol::wire;
use toolsift_util::text;

use super::entry::listed_variables;

/// What the official SDKs pass on, and so the least that a host gives.
#[rustfmt::skip]
const BARE: [&str; 17] = [
    "HOME", "LOGNAME", "SHELL", "TERM", "USER", "TMPDIR", "APPDATA", "HOMEDRIVE", "HOMEPATH", "LOCALAPPDATA",
    "PROCESSOR_ARCHITECTURE", "SYSTEMDRIVE", "SYSTEMROOT", "TEMP", "USERNAME", "USERPROFILE", "PROGRAMFILES",
];

fn command(host: Host, entry: &Value, folder: &Path) -> Command {
    let mut command = Command::new(entry["command"].as_str().unwrap_or_default());
    if host.passes != Passes::All {
        let passed = BARE.into_iter().chain(listed_variables(entry));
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

/// Fails unless toolsift can reach the keychain when `host` starts it with `entry`.
pub fn reach_keychain(host: Host, entry: &Value) -> Result<()> {
    let output = command(host, entry, &std::env::current_dir()?).args(["secret", "list"]).output()?;
    ensure!(output.status.success(), "toolsift cannot reach the keychain when {host} starts it");
    Ok(())
}

/// Why each of `servers` that does not start fails. `entry`, in the common form, names `config`.
pub fn failures(
    host: Host,
    entry: &Value,
    config: &Path,
    servers: &[String],
    folder: &Path,
) -> Result<HashMap<String, String>> {
    let cannot_start = || format!("toolsift does not start as {host} would start it");
    let mut status = command(host, entry, folder);
    let output = status.args(["status", "--json", "--config"]).arg(config).arg("--").args(servers).output();
    let output = output.with_context(cannot_start)?;
    let report: Value = serde_json::from_slice(&output.stdout)
        .with_context(|| format!("{}: {}", cannot_start(), text::from_bytes(output.stderr)))?;
    let failure =
        |server: &Value| Some((server["name"].as_str()?.to_owned(), server["error"].as_str()?.to_owned()));
    let failures: HashMap<_, _> = wire::items(&report["servers"]).filter_map(failure).collect();

    let mut request = tempfile::tempfile()?;
    let params = json!({"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": wire::identity()});
    serde_json::to_writer(
        &mut request,
        &json!({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": params}),
    )?;
    std::io::Seek::rewind(&mut request)?;
    let args = wire::items(&entry["args"]).filter_map(Value::as_str);
    let output =
        command(host, entry, folder).args(args).stdin(request).output().with_context(cannot_start)?;
    let is_greeted = text::from_bytes(output.stdout).contains("\"serverInfo\"");
    ensure!(is_greeted, "{}: {}", cannot_start(), text::from_bytes(output.stderr));
    Ok(failures)
}
