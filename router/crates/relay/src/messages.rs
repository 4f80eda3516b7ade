//! What the daemon and its clients send each other. Every message is one line of JSON.
//!
//! A client sends a [`Hello`], and the daemon answers with a `Result`, whose error is the reason for a refusal.
//! A window then exchanges MCP's frames, and a command exchanges its own requests and replies.
//!
//! A blank line from the daemon is a heartbeat. A blank line from a window ends the window's input, because a
//! named pipe cannot be closed in one direction only.

use std::{ffi::OsString, time::Duration};

use serde::{Deserialize, Serialize};
use toolsift_config::{Config, Environment, Mode};

/// How often the daemon shows each client that it still runs.
pub const HEARTBEAT: Duration = Duration::from_secs(1);

/// A client's first message. `Status`, `Stop` and `EndSession` also go to the daemons of other builds, so their
/// form must not change.
#[derive(Serialize, Deserialize)]
pub enum Hello {
    Window(Origin, WindowOptions),
    /// A command wants to use the shell session with this name, or else its working folder's session.
    Shell(Origin, Option<String>),
    /// The daemon is to answer with its [`DaemonStatus`].
    Status,
    Stop,
    /// The daemon is to end the shell session with this name or of this folder, and to answer whether there was one.
    EndSession(String),
}

/// Everything about a client's process that decides what its config means.
#[derive(Clone, Serialize, Deserialize)]
pub struct Origin {
    /// The client's [`build_id`](crate::build_id). The daemon refuses any other build.
    pub build: String,
    pub config: OsString,
    pub profile: Option<String>,
    /// The value of `--store`.
    pub store: Option<String>,
    pub folder: Option<OsString>,
    variables: Vec<(OsString, OsString)>,
}

impl Origin {
    /// Describes this process, which has loaded `config`.
    pub fn new(config: &Config, store: Option<String>) -> Self {
        Self {
            build: crate::build_id(),
            config: config.path.clone().unwrap_or_default().into(),
            profile: config.profile.clone(),
            store,
            folder: config.environment.working_folder.clone().map(Into::into),
            variables: config.environment.variables.clone().into_iter().collect(),
        }
    }

    /// Reads the config as the client itself would. Blocks on files and on the keychain.
    pub fn read_config(&self) -> anyhow::Result<Config> {
        let environment = Environment {
            variables: self.variables.iter().cloned().collect(),
            working_folder: self.folder.clone().map(Into::into),
            ..toolsift_platform::environment()
        };
        Ok(Config { profile: self.profile.clone(), ..Config::read(self.config.as_ref(), &environment)? })
    }
}

/// The options of `toolsift serve` that apply to one window.
#[derive(Clone, Serialize, Deserialize)]
pub struct WindowOptions {
    /// The value of `--mode`.
    pub mode: Option<Mode>,
    /// The mode that overrides even a profile's mode.
    pub forced_mode: Option<Mode>,
    pub query: Option<String>,
    pub limit: Option<usize>,
}

/// What a daemon is doing. Other builds read this too, so a new field needs a default.
#[derive(Clone, Default, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct DaemonStatus {
    pub version: String,
    pub config: String,
    /// The time at which the daemon started, in milliseconds since 1970.
    pub started: i64,
    pub windows: Vec<ClientStatus>,
    pub sessions: Vec<ClientStatus>,
}

/// One window or shell session of a daemon.
#[derive(Clone, Default, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct ClientStatus {
    /// The process id of a window's relay.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pid: Option<u32>,
    /// The name of a shell session, unless it is its folder's default session.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    pub folder: String,
    /// The names of the servers that are running for this client alone.
    pub own: Vec<String>,
    /// The names of the running servers that other clients may use too.
    pub shared: Vec<String>,
}

/// Serializes a message as one line.
pub fn to_line(message: &impl Serialize) -> Vec<u8> {
    // Serializing these messages into memory cannot fail.
    let mut line = serde_json::to_vec(message).unwrap_or_default();
    // A tool's JSON is embedded as it was written, and may be indented.
    for byte in line.iter_mut().filter(|byte| matches!(byte, b'\n' | b'\r')) {
        *byte = b' ';
    }
    line.push(b'\n');
    line
}
