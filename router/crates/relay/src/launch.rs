//! Starts the daemon.
//!
//! A client starts a *launcher*, which starts the daemon and exits once the daemon listens. The daemon is then no
//! descendant of the client, so it survives a host that kills the whole process tree of a closed window.

use std::{
    io::{self, Read, Write},
    process::{Command, ExitCode, Stdio},
};

use anyhow::{Context, Result, ensure};
use toolsift_config::Variables;
use toolsift_platform::{open_private, spawn_detached};

use super::Address;

/// The first argument of the launcher. The second argument is the daemon's address.
pub const LAUNCHER_ARGUMENT: &str = "--launch-daemon";
/// The first argument of the daemon. The second argument is its address.
pub const DAEMON_ARGUMENT: &str = "--daemon";

fn own_command(argument: &str, address: &Address) -> io::Result<Command> {
    // The file's own path gives the process its name, but an upgrade may have replaced that file.
    let program = std::env::current_exe()
        .ok()
        .filter(|path| path.exists())
        .or_else(toolsift_platform::toolsift_program);
    let mut command = Command::new(program.ok_or(io::ErrorKind::NotFound)?);
    command.arg(argument).arg(address.path()).stdin(Stdio::null());
    Ok(command)
}

/// Starts a daemon with the environment `variables`, and blocks until it listens at `address`.
pub(crate) fn launch(address: &Address, variables: &Variables) -> Result<()> {
    let mut launcher = own_command(LAUNCHER_ARGUMENT, address)?;
    // The daemon must not keep a project's folder in use.
    launcher.env_clear().envs(variables).current_dir(address.path().with_file_name(""));
    launcher.stdout(Stdio::null()).stderr(open_private(&address.log())?);
    let status = spawn_detached(&mut launcher).context("it cannot be started")?.wait()?;
    ensure!(status.success(), "it did not start; {} says why", address.log().display());
    Ok(())
}

/// Does the launcher's work. The exit status is a success if the daemon has reported that it listens.
pub fn run_launcher(address: &Address) -> ExitCode {
    let wait_for_daemon = || {
        let mut daemon = own_command(DAEMON_ARGUMENT, address)?;
        let mut daemon = spawn_detached(daemon.stdout(Stdio::piped()))?;
        daemon.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?.read_exact(&mut [0])
    };
    if wait_for_daemon().is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

/// Tells the launcher that this daemon listens.
pub fn announce_ready() {
    let _ = writeln!(io::stdout());
}
