//! `toolsift daemon`, which shows and stops the background process, and the entry point of that process.

use std::{path::PathBuf, process::ExitCode};

use anyhow::{Result, bail, ensure};
use clap::Subcommand;
use futures::FutureExt;
use serde_json::json;
use toolsift_relay::{Address, ClientStatus, DaemonReport};
use toolsift_server::daemon::{self, Hooks};
use toolsift_util::text::{count, timestamp};

use super::{
    GlobalOptions,
    output::{exit_code, finish, say, say_json, table},
    shell,
};

#[derive(Subcommand)]
pub enum DaemonCommand {
    /// Show the daemon's windows and shell sessions, and the servers that run for each
    Status {
        /// Show the daemons of all configs
        #[arg(long)]
        all: bool,
        /// Print the report as JSON
        #[arg(long)]
        json: bool,
    },
    /// Stop the daemon and its servers; it starts again when a window or a command needs it
    Stop {
        /// Stop the daemons of all configs
        #[arg(long)]
        all: bool,
        /// End only the shell session of this name; . is the working folder's session
        #[arg(long, value_name = "NAME", conflicts_with = "all")]
        session: Option<String>,
    },
}

impl DaemonCommand {
    pub async fn run(self, options: &GlobalOptions) -> Result<ExitCode> {
        // The config is not parsed, so that a daemon can be stopped even if its config is broken.
        let path = options.config_path();
        let (Self::Status { all, .. } | Self::Stop { all, .. }) = self;
        let config = (!all).then_some(path.as_path());
        match self {
            Self::Status { json, .. } => {
                let reports = toolsift_relay::reports(config).await;
                if json {
                    say_json(&json!({"running": !reports.is_empty(), "daemons": reports}))?;
                } else if reports.is_empty() {
                    say(not_running(config.map(Into::into)))?;
                } else {
                    say(reports.iter().map(in_full).collect::<Vec<_>>().join("\n\n"))?;
                }
                Ok(exit_code(reports.iter().all(|report| report.answers)))
            }
            Self::Stop { session: Some(name), .. } => {
                let name = if name == "." { std::env::current_dir()?.display().to_string() } else { name };
                ensure!(toolsift_relay::end_session(&path, &name).await, "there is no session called {name}");
                finish(format!("Ended the session {name}."))
            }
            Self::Stop { .. } => match &toolsift_relay::stop(config).await[..] {
                [] => finish(not_running(config.map(Into::into))),
                stopped if stopped.contains(&false) => {
                    bail!("a daemon did not stop; `toolsift daemon status` shows it")
                }
                stopped => finish(format!("Stopped {}.", count(stopped.len(), "daemon"))),
            },
        }
    }
}

fn not_running(config: Option<PathBuf>) -> String {
    let scope = config.map(|path| format!(" for {}", path.display())).unwrap_or_default();
    format!("The daemon is not running{scope}.")
}

/// Describes a daemon in one line.
pub fn summary(DaemonReport { pid, answers, status, .. }: &DaemonReport) -> String {
    let process = pid.map(|pid| format!(" (pid {pid})")).unwrap_or_default();
    if !answers {
        return format!("The daemon{process} does not answer. `toolsift daemon stop` ends it.");
    }
    let (windows, sessions) =
        (count(status.windows.len(), "window"), count(status.sessions.len(), "shell session"));
    format!("The daemon{process} is running, with {windows} and {sessions}.")
}

fn in_full(report: &DaemonReport) -> String {
    let status = &report.status;
    let mut lines = vec![summary(report)];
    if report.answers {
        lines.push(format!(
            "Version {}, since {}, for {}",
            status.version,
            timestamp(status.started),
            status.config
        ));
    }
    lines.push(format!("Log: {}", report.log));
    let row = |label: String, client: &ClientStatus| {
        [label, client.folder.clone(), client.own.join(", "), client.shared.join(", ")]
    };
    let window = |client: &ClientStatus| row(format!("window {}", client.pid.unwrap_or_default()), client);
    let session = |client: &ClientStatus| {
        row(format!("session {}", client.name.as_deref().unwrap_or("of the folder")), client)
    };
    let rows: Vec<_> = status.windows.iter().map(window).chain(status.sessions.iter().map(session)).collect();
    if !rows.is_empty() {
        lines.push(format!("\n{}", table(["client", "folder", "its own servers", "shared servers"], rows)));
    }
    lines.join("\n")
}

/// Runs this process as the daemon at `address`.
pub async fn serve(address: Address) -> Result<ExitCode> {
    let hooks = Hooks {
        beside_window: |router| toolsift_page::open_when_needed(router).boxed(),
        answer_command: shell::answer_in_daemon,
    };
    daemon::serve(address, hooks).await.map(|()| ExitCode::SUCCESS)
}
