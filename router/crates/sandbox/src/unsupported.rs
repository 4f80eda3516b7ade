//! Stands in for the sandbox on operating systems that toolsift has no sandbox for, by always returning an error.

use std::sync::Arc;

use anyhow::{Result, bail};
use toolsift_config::Sandbox;

use super::{Command, LaunchSpec, NetworkFilter, SandboxHandle};

const REASON: &str = "toolsift can enforce one only on Linux and macOS";

pub async fn check() -> Result<()> {
    bail!(REASON)
}

pub async fn prepare(
    _: LaunchSpec,
    _: &Arc<Sandbox>,
    _: Arc<NetworkFilter>,
) -> Result<(Command, SandboxHandle)> {
    bail!("{REASON}. Remove \"sandbox\" to run it unconfined")
}
