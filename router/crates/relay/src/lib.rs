//! The clients' side of the daemon: finding it, starting it, and talking to it. The daemon itself is in the
//! server crate.
//!
//! - The *daemon* is one background process that serves all windows and commands of one config.
//! - A *window* is one `toolsift serve` on stdio. Under the daemon, that process is only a *relay*, which passes
//!   lines between its host and the daemon.
//! - A *shell session* holds the servers that commands such as `toolsift call` keep using.
//! - A window goes on *alone* if it cannot use the daemon: it then runs the servers in its own process.
//!
//! Start reading at `messages.rs`, which defines what is sent, and then at [`relay`].

mod address;
mod connection;
mod control;
mod launch;
mod ledger;
mod messages;
mod window;

pub use address::{Address, build_id};
pub use connection::{Connection, Lost, RETRY_PAUSE};
pub use control::{DaemonReport, end_session, reports, stop};
pub use launch::{DAEMON_ARGUMENT, LAUNCHER_ARGUMENT, announce_ready, run_launcher};
pub use ledger::UNKNOWN_OUTCOME;
pub use messages::*;
pub use window::relay;
