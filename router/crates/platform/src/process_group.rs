//! Ensures that a child process, and every process that it starts, never outlives toolsift.

pub use imp::ProcessGroup;
use tokio::process::{Child, Command};

/// The lock that lets only one child be spawned at a time. macOS marks a new pipe close-on-exec in a second
/// step. A child spawned between the steps would inherit another child's pipe, and keep it open after
/// toolsift has exited.
static SPAWNING: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());

impl ProcessGroup {
    /// Blocks until no child is being spawned. Call this before exiting, because a child that is not in its
    /// group yet would be left running.
    pub fn wait_for_spawn() {
        drop(SPAWNING.blocking_lock());
    }

    /// Spawns `child` in a new process group, on a blocking thread because spawning is slow on Windows.
    /// Cancelling the future kills the child.
    pub async fn spawn(mut child: Command) -> std::io::Result<(Self, Child)> {
        let turn = SPAWNING.lock().await;
        let spawn = move || {
            let _turn = turn;
            Self::spawn_now(&mut child)
        };
        tokio::task::spawn_blocking(spawn).await?
    }
}

#[cfg(unix)]
mod imp {
    use std::{io, process::Stdio};

    use rustix::process::{Pid, Signal, kill_process_group};
    use tokio::process::{Child, Command};

    /// A shell script that waits for its stdin to close, and then kills its own process group. Only toolsift
    /// holds the other end of that pipe.
    const SCRIPT: &str = "trap '' TERM HUP INT; read _; kill -TERM 0; sleep 1; kill -KILL 0";

    /// A child's process group, which is led by a small watchdog shell.
    ///
    /// The kernel closes the shell's stdin however toolsift exits, even on SIGKILL. A parent-death signal
    /// would reach only the direct child, and only on Linux. While the shell lives, the group's id cannot be
    /// reused, so a signal never reaches an unrelated process.
    pub struct ProcessGroup {
        shell: Child,
        group: Pid,
    }

    impl ProcessGroup {
        pub(super) fn spawn_now(child: &mut Command) -> io::Result<(Self, Child)> {
            let mut shell = Command::new("/bin/sh");
            shell.args(["-c", SCRIPT]).env_clear().env("PATH", "/usr/bin:/bin").process_group(0);
            let shell = shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
            let group = shell.id().and_then(|id| Pid::from_raw(id.try_into().ok()?));
            let group = group.ok_or(io::ErrorKind::NotFound)?;
            child.process_group(group.as_raw_nonzero().get());
            Ok((Self { shell, group }, child.spawn()?))
        }

        /// Sends SIGTERM to every process in the group.
        pub fn terminate(&self) {
            let _ = kill_process_group(self.group, Signal::TERM);
        }

        /// Kills every process in the group, and waits for the watchdog shell to exit.
        pub async fn kill(mut self) {
            let _ = kill_process_group(self.group, Signal::KILL);
            let _ = self.shell.wait().await;
        }
    }
}

#[cfg(windows)]
mod imp {
    use std::{io, sync::LazyLock};

    use tokio::process::{Child, Command};
    use win32job::{ExtendedLimitInfo, Job};
    use windows_sys::Win32::{
        Foundation::{CloseHandle, INVALID_HANDLE_VALUE},
        System::{
            Diagnostics::ToolHelp::{
                CreateToolhelp32Snapshot, TH32CS_SNAPTHREAD, THREADENTRY32, Thread32First, Thread32Next,
            },
            Threading::{
                CREATE_NO_WINDOW, CREATE_SUSPENDED, OpenThread, ResumeThread, THREAD_SUSPEND_RESUME,
            },
        },
    };

    /// A Windows job object. Windows kills the job's processes when the last handle to the job closes.
    pub struct ProcessGroup(Job);

    /// A job that holds this process, and that is never closed before this process exits. It is `None` if Windows
    /// refuses the job.
    static OWN_JOB: LazyLock<Option<Job>> = LazyLock::new(|| {
        let job = Job::create_with_limit_info(&own_limits()).ok()?;
        job.assign_current_process().ok()?;
        Some(job)
    });

    /// Returns the usual limits of [`OWN_JOB`], which a new process does not join. A browser or the daemon can
    /// therefore outlive this process.
    fn own_limits() -> ExtendedLimitInfo {
        let mut limits = ExtendedLimitInfo::new();
        limits.limit_kill_on_job_close().limit_breakaway_ok().limit_silent_breakaway_ok();
        limits
    }

    /// Spawns `child` inside [`OWN_JOB`], so that it dies with this process even before it has a job of its own.
    /// The standard library cannot create a process directly in another job. A browser that another thread
    /// opens in the same instant joins the job too.
    fn spawn_in_own_job(child: &mut Command) -> io::Result<Child> {
        let Some(job) = &*OWN_JOB else { return child.spawn() };
        job.set_extended_limit_info(ExtendedLimitInfo::new().limit_kill_on_job_close().limit_breakaway_ok())?;
        let spawned = child.spawn();
        job.set_extended_limit_info(&own_limits())?;
        spawned
    }

    /// Resumes the threads of a suspended process. They are looked up, because the standard library does not
    /// expose the handle of a child's first thread.
    #[allow(unsafe_code)]
    fn resume(process: u32) -> io::Result<()> {
        let mut entry = THREADENTRY32 { dwSize: size_of::<THREADENTRY32>() as u32, ..Default::default() };
        // SAFETY: `entry` states its own size and outlives the calls. Each handle is checked, and closed
        // once.
        unsafe {
            let snapshot = CreateToolhelp32Snapshot(TH32CS_SNAPTHREAD, 0);
            if snapshot == INVALID_HANDLE_VALUE {
                return Err(io::Error::last_os_error());
            }
            let mut has_entry = Thread32First(snapshot, &mut entry) != 0;
            let mut resumed = false;
            while has_entry {
                if entry.th32OwnerProcessID == process
                    && let thread = OpenThread(THREAD_SUSPEND_RESUME, 0, entry.th32ThreadID)
                    && !thread.is_null()
                {
                    resumed |= ResumeThread(thread) != u32::MAX;
                    CloseHandle(thread);
                }
                has_entry = Thread32Next(snapshot, &mut entry) != 0;
            }
            CloseHandle(snapshot);
            if resumed { Ok(()) } else { Err(io::Error::other("its first thread cannot be resumed")) }
        }
    }

    impl ProcessGroup {
        /// Spawns the child suspended and resumes it once it is in the job, so that nothing it starts can
        /// escape the job.
        pub(super) fn spawn_now(child: &mut Command) -> io::Result<(Self, Child)> {
            let job = Job::create_with_limit_info(ExtendedLimitInfo::new().limit_kill_on_job_close())?;
            child.creation_flags(CREATE_NO_WINDOW | CREATE_SUSPENDED).kill_on_drop(true);
            let child = spawn_in_own_job(child)?;
            let (handle, id) = child.raw_handle().zip(child.id()).ok_or(io::ErrorKind::NotFound)?;
            job.assign_process(handle as isize)?;
            resume(id)?;
            Ok((Self(job), child))
        }

        /// Does nothing, because Windows has no equivalent of SIGTERM.
        pub fn terminate(&self) {}

        pub async fn kill(self) {
            drop(self.0);
        }
    }

    #[cfg(test)]
    mod tests {
        use super::*;

        #[tokio::test]
        async fn only_a_supervised_child_is_born_in_the_job_that_dies_with_this_process() {
            let mut command = Command::new("cmd");
            command.creation_flags(CREATE_SUSPENDED).kill_on_drop(true);
            let supervised = spawn_in_own_job(&mut command).unwrap();
            let other = command.spawn().unwrap();

            let members = OWN_JOB.as_ref().unwrap().query_process_id_list().unwrap();
            assert!(members.contains(&(supervised.id().unwrap() as usize)));
            assert!(!members.contains(&(other.id().unwrap() as usize)));
        }
    }
}
