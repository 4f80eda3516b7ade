//! All that differs from one operating system to another.

mod environment;
mod process_group;

use std::fs::OpenOptions;

pub use environment::{data_folder, environment, inherited_variables};
pub use process_group::ProcessGroup;

/// Options that create a file for its owner alone. On Windows the profile folder is that already.
pub fn private_file() -> OpenOptions {
    #[allow(unused_mut)]
    let mut options = OpenOptions::new();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options
}

/// Resolves when the process is asked to stop.
pub async fn termination() {
    #[cfg(unix)]
    {
        use tokio::signal::unix::{SignalKind, signal};
        let kinds = [SignalKind::terminate(), SignalKind::interrupt(), SignalKind::hangup()];
        let mut signals: Vec<_> = kinds.into_iter().filter_map(|kind| signal(kind).ok()).collect();
        std::future::poll_fn(|cx| {
            if signals.iter_mut().any(|signal| signal.poll_recv(cx).is_ready()) {
                ().into()
            } else {
                std::task::Poll::Pending
            }
        })
        .await
    }
    #[cfg(not(unix))]
    let _ = tokio::signal::ctrl_c().await;
}

/// Lets calls and searches run before this thread. Only Linux can lower one thread's priority.
pub fn lower_thread_priority() {
    #[cfg(target_os = "linux")]
    let _ = rustix::process::nice(10);
}
