//! The code that differs between operating systems: folders, environment variables, the keychain, child
//! processes, local sockets, signals, thread priorities and resource limits.
//!
//! The modules are independent of each other. [`environment()`] gathers what the config needs, and
//! [`ProcessGroup`] starts every child process but the daemon.

mod detach;
mod environment;
pub mod keychain;
pub mod local_socket;
mod network;
mod peer;
mod priority;
mod process_group;
mod program;

use std::{fs::File, path::Path};

pub use detach::spawn_detached;
pub use environment::{data_folder, environment, search_path};
pub use network::is_on_network;
pub use peer::is_from_another_user;
pub use priority::{Priority, lower_thread_priority};
pub use process_group::ProcessGroup;
pub use program::{find_program, shell_command, toolsift_program, use_own_program};

/// Opens a file for appending. A new file can be read only by its owner. On Windows, the user's profile
/// folder is already private.
pub fn open_private(path: &Path) -> std::io::Result<File> {
    let mut options = File::options();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    // Read access is requested because Windows cannot lock a file that is open only for appending.
    options.create(true).read(true).append(true).open(path)
}

/// Waits for a signal that asks this process to stop, such as SIGTERM or Ctrl-C.
pub async fn termination() {
    #[cfg(unix)]
    {
        use tokio::signal::unix::{SignalKind, signal};
        let kinds = [SignalKind::terminate(), SignalKind::interrupt(), SignalKind::hangup()];
        let mut signals: Vec<_> = kinds.into_iter().filter_map(|kind| signal(kind).ok()).collect();
        let mut is_asked =
            |cx: &mut std::task::Context| signals.iter_mut().any(|signal| signal.poll_recv(cx).is_ready());
        std::future::poll_fn(|cx| if is_asked(cx) { ().into() } else { std::task::Poll::Pending }).await
    }
    #[cfg(windows)]
    {
        use tokio::signal::windows::{ctrl_break, ctrl_c, ctrl_close};
        // If a handler cannot be installed, its branch is disabled, so that the error does not look like a
        // signal.
        tokio::select! {
            Some(()) = async { ctrl_c().ok()?.recv().await } => {}
            Some(()) = async { ctrl_break().ok()?.recv().await } => {}
            Some(()) = async { ctrl_close().ok()?.recv().await } => {}
            else => std::future::pending().await,
        }
    }
}

/// Returns true if a person is likely to see a browser that is opened in `environment`.
pub fn has_desktop(environment: &toolsift_config::Environment) -> bool {
    let is_set = |name: &&str| environment.variable(name).is_some_and(|value| !value.is_empty());
    match cfg!(any(windows, target_os = "macos")) {
        true => !["SSH_CONNECTION", "CI"].iter().any(is_set),
        false => ["DISPLAY", "WAYLAND_DISPLAY"].iter().any(is_set),
    }
}

/// Returns freed heap memory to the operating system. By itself, glibc does that only for memory at the end
/// of a heap.
pub fn release_memory() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    #[allow(unsafe_code)]
    // SAFETY: `malloc_trim` takes no pointers, and locks each heap that it trims.
    unsafe {
        libc::malloc_trim(0);
    }
}

/// Prevents this process from opening any new file or socket, and from dumping core. Has an effect only on
/// Unix.
pub fn forbid_opening_files() {
    #[cfg(unix)]
    {
        use rustix::process::{Resource, Rlimit, setrlimit};
        for resource in [Resource::Nofile, Resource::Core] {
            let _ = setrlimit(resource, Rlimit { current: Some(0), maximum: Some(0) });
        }
    }
}

/// Raises this process's limit on open files. The limit may start at 256, while each server needs six files
/// and each connection one.
pub fn raise_file_limit() {
    #[cfg(unix)]
    {
        use rustix::process::{Resource::Nofile, Rlimit, getrlimit, setrlimit};
        let Rlimit { current, maximum } = getrlimit(Nofile);
        // The limit stays moderate, because children inherit it and some close every descriptor below it.
        // macOS may refuse a limit above 10,240.
        let wanted = [65_536, 10_240].map(|files: u64| files.min(maximum.unwrap_or(files)));
        let mut higher = wanted.into_iter().filter(|files| current.is_some_and(|current| current < *files));
        higher.any(|files| setrlimit(Nofile, Rlimit { current: Some(files), maximum }).is_ok());
    }
}
