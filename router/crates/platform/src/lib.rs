//! All that differs from one operating system to another.

mod environment;
pub mod keychain;
mod network;
mod peer;
mod priority;
mod process_group;
mod program;

use std::{
    fs::File,
    path::Path,
    sync::atomic::{AtomicBool, Ordering},
};

pub use environment::{data_folder, environment, inherited_variables, search_path};
pub use network::is_on_network;
pub use peer::is_of_another_user;
pub use priority::{Priority, lower_thread_priority};
pub use process_group::ProcessGroup;
pub use program::find_program;

/// Opens a file to append to, creating it for its owner alone. On Windows the profile folder is private already.
pub fn open_private(path: &Path) -> std::io::Result<File> {
    let mut options = File::options();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    // Windows locks only a file that is open to read or to write anywhere.
    options.create(true).read(true).append(true).open(path)
}

/// Resolves when the process is asked to stop.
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
        // A signal that cannot be listened for must not count as one that came.
        tokio::select! {
            Some(()) = async { ctrl_c().ok()?.recv().await } => {}
            Some(()) = async { ctrl_break().ok()?.recv().await } => {}
            Some(()) = async { ctrl_close().ok()?.recv().await } => {}
            else => std::future::pending().await,
        }
    }
}

/// Whether a person would see a browser that this process opened.
pub fn has_desktop() -> bool {
    let is_set = |name: &&str| std::env::var_os(name).is_some_and(|value| !value.is_empty());
    match cfg!(any(windows, target_os = "macos")) {
        true => !["SSH_CONNECTION", "CI"].iter().any(is_set),
        false => ["DISPLAY", "WAYLAND_DISPLAY"].iter().any(is_set),
    }
}

/// Hands freed memory back to the system, which glibc does unasked only for the end of a heap.
pub fn release_memory() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    #[allow(unsafe_code)]
    // SAFETY: it takes only a number, and locks the heaps that it trims.
    unsafe {
        libc::malloc_trim(0);
    }
}

/// Keeps this process from opening any file or socket, where the system can.
pub fn give_up_files() {
    #[cfg(unix)]
    {
        use rustix::process::{Resource, Rlimit, setrlimit};
        for resource in [Resource::Nofile, Resource::Core] {
            let _ = setrlimit(resource, Rlimit { current: Some(0), maximum: Some(0) });
        }
    }
}

/// This process's program. On Linux that holds even after an upgrade has replaced its file.
pub fn own_program() -> std::io::Result<std::path::PathBuf> {
    let link = Path::new("/proc/self/exe");
    if cfg!(target_os = "linux") && link.exists() { Ok(link.into()) } else { std::env::current_exe() }
}

static IS_TOOLSIFT: AtomicBool = AtomicBool::new(false);

/// Says that this program can be toolsift's helper process. One that embeds the library cannot.
pub fn use_own_program() {
    IS_TOOLSIFT.store(true, Ordering::Relaxed);
}

pub fn toolsift_program() -> Option<std::path::PathBuf> {
    let own = IS_TOOLSIFT.load(Ordering::Relaxed).then(own_program).and_then(Result::ok);
    own.or_else(|| find_program("toolsift", search_path().as_ref(), ".".as_ref()))
}

/// Each server takes six files and each connection one, and a process may start with a limit of 256.
pub fn raise_file_limit() {
    #[cfg(unix)]
    {
        use rustix::process::{Resource::Nofile, Rlimit, getrlimit, setrlimit};
        let Rlimit { current, maximum } = getrlimit(Nofile);
        // Children inherit it, and some close every number below it. macOS may refuse more than 10,240.
        let wanted = [65_536, 10_240].map(|files: u64| files.min(maximum.unwrap_or(files)));
        let mut higher = wanted.into_iter().filter(|files| current.is_some_and(|current| current < *files));
        higher.any(|files| setrlimit(Nofile, Rlimit { current: Some(files), maximum }).is_ok());
    }
}
