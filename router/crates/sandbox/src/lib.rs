//! Running a server confined. The system does the confining: bubblewrap on Linux, Seatbelt on macOS.
//! toolsift says which paths are let in, and is the proxy that is the server's only way out.

// Windows only ever refuses, and macOS needs no aliases.
#![cfg_attr(not(target_os = "linux"), allow(dead_code))]

#[cfg(target_os = "linux")]
mod bubblewrap;
#[cfg(unix)]
mod command_line;
#[cfg(unix)]
mod directory;
mod filter;
#[cfg(unix)]
mod home;
#[cfg(target_os = "linux")]
pub mod inside;
#[cfg(unix)]
mod launcher;
#[cfg(unix)]
mod migration;
mod own_ports;
#[cfg(unix)]
mod paths;
#[cfg(unix)]
mod program;
mod proxy;
#[cfg(unix)]
mod script;
#[cfg(any(target_os = "macos", all(unix, test)))]
mod seatbelt;
#[cfg(any(target_os = "linux", target_os = "macos"))]
mod start;
#[cfg(unix)]
mod storage;
#[cfg(not(any(target_os = "linux", target_os = "macos")))]
mod unsupported;

use std::{collections::BTreeMap, ffi::OsString, path::PathBuf};

pub use filter::{Filter, Report, advice, is_allowed};
pub use own_ports::OwnPort;
#[cfg(any(target_os = "linux", target_os = "macos"))]
pub use start::{check, prepare};
use tokio::process::Command;
use tokio_util::task::AbortOnDropHandle;
#[cfg(not(any(target_os = "linux", target_os = "macos")))]
pub use unsupported::{check, prepare};

pub type Variables = BTreeMap<OsString, OsString>;

/// A program to start, confined or not.
#[derive(Clone)]
pub struct Launch {
    pub program: PathBuf,
    pub args: Vec<String>,
    /// The program's whole environment.
    pub env: Variables,
    pub cwd: Option<PathBuf>,
}

impl Launch {
    pub fn command(&self) -> Command {
        let mut command = Command::new(&self.program);
        command.args(&self.args).env_clear().envs(&self.env);
        if let Some(cwd) = &self.cwd {
            command.current_dir(cwd);
        }
        command
    }
}

/// The server has no network once this is dropped.
pub struct Confined {
    _proxy: AbortOnDropHandle<()>,
    /// The hidden files that keep new files out of a folder in `write`.
    closed: Vec<PathBuf>,
    #[cfg(target_os = "linux")]
    inodes: bubblewrap::Inodes,
}

impl Confined {
    /// True if something that is mounted in the sandbox has been replaced outside. Only a restart shows the new one.
    pub fn is_stale(&self) -> bool {
        #[cfg(target_os = "linux")]
        return self.inodes.have_changed();
        // Seatbelt's rules name paths, so they follow a replacement.
        #[cfg(not(target_os = "linux"))]
        false
    }

    /// For a failure that may come from a path that is not listed. The system's own words do not tell.
    pub fn advice_on_paths(&self, server: &str) -> String {
        let general = format!(
            "toolsift: it runs in a sandbox, where a path is missing or read-only unless it is in \"read\" or \"write\" of \
            toolsift.servers.{server}.sandbox. A listed path cannot itself be replaced or removed; for that, list its folder."
        );
        let causes = self.closed.iter().map(|file| {
            format!(
                "\nNo file can be made, replaced or removed directly in {}, because toolsift hides {} there, even while that is missing. \
                It is the config, or leads to an entry's envFile or ${{file:…}}. Keep that in another folder.",
                file.parent().unwrap_or(file).display(),
                file.display()
            )
        });
        [general].into_iter().chain(causes).collect()
    }
}

/// Explains a complaint of bubblewrap's in `stderr`. None if there is no such complaint.
pub fn advice_on_set_up(stderr: &str) -> Option<&'static str> {
    const APPARMOR: &str = "AppArmor keeps bubblewrap from using user namespaces, as it does by default on Ubuntu 24.04. \
        To allow that, run:\n  sudo apt install apparmor-profiles\n  \
        sudo cp /usr/share/apparmor/extra-profiles/bwrap-userns-restrict /etc/apparmor.d/\n  \
        sudo apparmor_parser -r /etc/apparmor.d/bwrap-userns-restrict";
    const GENERAL: &str = "bubblewrap could not set up the sandbox. That takes unprivileged user namespaces, \
        which most containers and some systems do not allow.";
    let (_, complaint) = stderr.split_once("bwrap: ")?;
    // AppArmor lets the namespace be made, and then refuses the first thing that is done in it.
    let is_apparmor =
        ["RTM_NEWADDR", "uid map: Permission denied"].iter().any(|sign| complaint.contains(sign));
    Some(if is_apparmor { APPARMOR } else { GENERAL })
}
