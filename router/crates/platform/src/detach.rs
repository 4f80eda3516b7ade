//! Starts a process that outlives the one that starts it.

use std::{
    io,
    process::{Child, Command},
};

/// Starts `command` in a session of its own, so that nothing which ends this process's terminal or process
/// group ends the child. The child holds none of this process's files open, apart from the standard streams
/// that `command` passes on, because whoever reads this process's output waits until every holder has closed it.
#[cfg(unix)]
#[allow(unsafe_code)]
pub fn spawn_detached(command: &mut Command) -> io::Result<Child> {
    use std::os::unix::process::CommandExt;

    let open_files = std::fs::read_dir("/dev/fd").into_iter().flatten().flatten();
    let descriptors = open_files.filter_map(|file| file.file_name().to_str()?.parse().ok());
    let others: Vec<i32> = descriptors.filter(|descriptor| *descriptor > libc::STDERR_FILENO).collect();
    // SAFETY: the closure allocates nothing, and calls only functions that are async-signal-safe. `fcntl` fails
    // harmlessly for a descriptor that has been closed.
    unsafe {
        command.pre_exec(move || {
            for descriptor in &others {
                libc::fcntl(*descriptor, libc::F_SETFD, libc::FD_CLOEXEC);
            }
            libc::setsid();
            Ok(())
        });
    }
    command.spawn()
}

/// Starts `command` without a console and, if this process's job allows that, outside the job. The child holds
/// none of this process's standard streams open unless `command` passes them on, because whoever reads this
/// process's output waits until every holder has closed it.
#[cfg(windows)]
#[allow(unsafe_code)]
pub fn spawn_detached(command: &mut Command) -> io::Result<Child> {
    use std::os::windows::{io::AsRawHandle, process::CommandExt};

    use windows_sys::Win32::{
        Foundation::{HANDLE_FLAG_INHERIT, SetHandleInformation},
        System::Threading::{CREATE_BREAKAWAY_FROM_JOB, CREATE_NEW_PROCESS_GROUP, DETACHED_PROCESS},
    };

    for stream in [io::stdin().as_raw_handle(), io::stdout().as_raw_handle(), io::stderr().as_raw_handle()] {
        // SAFETY: the call changes only a flag of the handle, and fails harmlessly for a missing stream.
        unsafe { SetHandleInformation(stream, HANDLE_FLAG_INHERIT, 0) };
    }
    let detached = DETACHED_PROCESS | CREATE_NEW_PROCESS_GROUP;
    let outside_job = command.creation_flags(detached | CREATE_BREAKAWAY_FROM_JOB).spawn();
    outside_job.or_else(|_| command.creation_flags(detached).spawn())
}
