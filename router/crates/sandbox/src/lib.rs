//! Runs a local server in a sandbox that limits its access to files and to the network.
//!
//! The operating system enforces the limits: bubblewrap on Linux, and Seatbelt on macOS. This crate decides which
//! paths the server may use, and runs the HTTP proxy that is the server's only route to the network. Start reading
//! at [`prepare`], in `start.rs`.
//!
//! - A *listed* path is a path in the `read` or `write` list of a server's sandbox settings.
//! - A *hidden* path is a file or folder of toolsift's own, such as its config, that no sandboxed server may see.
//! - A *real* path is an absolute path that contains no symbolic link.
//! - A *launcher* is `npx` or `uvx`: a program that downloads a package and then runs the package.
//! - A *host*, in this crate, is a network host.

// Some code is unused outside Linux: Windows has no sandbox, and the macOS sandbox needs no path aliases.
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

use std::{collections::BTreeMap, ffi::OsString, path::PathBuf, sync::Arc};

pub use filter::{NetworkFilter, OnBlocked, advice_on_blocked, is_allowed};
pub use own_ports::OwnPort;
#[cfg(any(target_os = "linux", target_os = "macos"))]
pub use start::{check, prepare};
use tokio::process::Command;
use tokio_util::task::AbortOnDropHandle;
#[cfg(not(any(target_os = "linux", target_os = "macos")))]
pub use unsupported::{check, prepare};

/// Environment variables, by name.
pub type EnvVars = BTreeMap<OsString, OsString>;

/// A program to start, with its arguments, environment and working folder. It may run with or without a sandbox.
#[derive(Clone, Default)]
pub struct LaunchSpec {
    pub program: PathBuf,
    pub args: Vec<String>,
    /// The program's complete environment. The program inherits no other variables from toolsift.
    pub env: EnvVars,
    /// The working folder that the server's entry names, as an absolute path.
    pub cwd: Option<PathBuf>,
    /// The folder that the program starts in if it has no `cwd`.
    pub default_cwd: PathBuf,
    /// The part of `env` that every child process inherits, before the server's entry has changed it.
    pub basic_env: Arc<EnvVars>,
}

impl LaunchSpec {
    /// Returns a command that starts the program without a sandbox.
    pub fn command(&self) -> Command {
        let mut command = Command::new(&self.program);
        command.args(&self.args).env_clear().envs(&self.env);
        command.current_dir(self.cwd.as_ref().unwrap_or(&self.default_cwd));
        command
    }
}

/// A handle on a running sandbox. Dropping the handle stops the sandbox's proxy, which cuts off the server's network.
pub struct SandboxHandle {
    _proxy: AbortOnDropHandle<()>,
    /// The hidden files that lie directly in a writable folder. Hiding such a file stops the server from creating
    /// files in that folder.
    hidden_in_writable: Vec<PathBuf>,
    #[cfg(target_os = "linux")]
    inodes: bubblewrap::Inodes,
}

impl SandboxHandle {
    /// Returns true if a file or folder that is mounted in the sandbox has been replaced outside the sandbox. The
    /// server sees the replacement only after a restart.
    pub fn is_stale(&self) -> bool {
        #[cfg(target_os = "linux")]
        return self.inodes.have_changed();
        // A macOS sandbox never goes stale, because Seatbelt's rules refer to paths and not to inodes.
        #[cfg(not(target_os = "linux"))]
        false
    }

    /// Returns a hint to append to a sandboxed server's error. The error may be caused by a path that the sandbox
    /// does not allow, and the operating system's message would not mention the sandbox.
    pub fn advice_on_paths(&self, server: &str) -> String {
        let mut advice = format!(
            "toolsift: it runs in a sandbox, where a path is missing or read-only unless it is in \"read\" or \"write\" of \
            toolsift.servers.{server}.sandbox. A listed path cannot itself be replaced or removed; for that, list its folder."
        );
        for file in &self.hidden_in_writable {
            advice += &format!(
                "\nNo file can be made, replaced or removed directly in {}, because toolsift hides {} there, even while that is missing. \
                It is the config, or leads to an entry's envFile or ${{file:…}}. Keep that in another folder.",
                file.parent().unwrap_or(file).display(),
                file.display()
            );
        }
        advice
    }
}

/// Returns advice on fixing the bubblewrap error in `stderr`, or `None` if `stderr` has no bubblewrap error.
pub fn advice_on_set_up(stderr: &str) -> Option<&'static str> {
    const APPARMOR: &str = "AppArmor keeps bubblewrap from using user namespaces, as it does by default on Ubuntu 24.04. \
        To allow that, run:\n  sudo apt install apparmor-profiles\n  \
        sudo cp /usr/share/apparmor/extra-profiles/bwrap-userns-restrict /etc/apparmor.d/\n  \
        sudo apparmor_parser -r /etc/apparmor.d/bwrap-userns-restrict";
    const GENERAL: &str = "bubblewrap could not set up the sandbox. That takes unprivileged user namespaces, \
        which most containers and some systems do not allow.";
    let (_, error) = stderr.split_once("bwrap: ")?;
    // AppArmor lets bubblewrap create a namespace, and then denies bubblewrap's first operation in the namespace.
    let is_apparmor = error.contains("RTM_NEWADDR") || error.contains("uid map: Permission denied");
    Some(if is_apparmor { APPARMOR } else { GENERAL })
}
