//! Making sure that a child, and whatever it starts, never outlives the proxy.

pub use imp::ProcessGroup;

#[cfg(unix)]
mod imp {
    use std::{io, process::Stdio};

    use rustix::process::{Pid, Signal, kill_process_group};
    use tokio::process::{Child, Command};

    /// Waits for the end of a pipe that only the proxy holds, then ends its own process group.
    const SCRIPT: &str = "trap '' TERM HUP INT; read _; kill -TERM 0; sleep 1; kill -KILL 0";

    /// A tiny shell that leads the child's process group.
    ///
    /// The kernel closes its pipe however the proxy ends, SIGKILL included. A parent-death signal
    /// would reach only the direct child, and only on Linux. While the shell lives the group's id
    /// cannot be reused, so a signal never reaches an unrelated process.
    pub struct ProcessGroup {
        shell: Child,
        group: Pid,
    }

    impl ProcessGroup {
        pub fn start(child: &mut Command) -> io::Result<Self> {
            let mut shell = Command::new("/bin/sh");
            shell.args(["-c", SCRIPT]).env_clear().env("PATH", "/usr/bin:/bin").process_group(0);
            let shell = shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
            let group = shell.id().and_then(|id| Pid::from_raw(id.try_into().ok()?));
            let group = group.ok_or(io::ErrorKind::NotFound)?;
            child.process_group(group.as_raw_nonzero().get());
            Ok(Self { shell, group })
        }

        pub fn adopt(&self, _child: &Child) -> io::Result<()> {
            Ok(())
        }

        pub fn terminate(&self) {
            let _ = kill_process_group(self.group, Signal::TERM);
        }

        pub async fn kill(mut self) {
            let _ = kill_process_group(self.group, Signal::KILL);
            let _ = self.shell.wait().await;
        }
    }
}

#[cfg(windows)]
mod imp {
    use std::io;

    use tokio::process::{Child, Command};
    use win32job::{ExtendedLimitInfo, Job};

    const CREATE_NO_WINDOW: u32 = 0x0800_0000;

    /// A job object, whose processes end when its last handle closes.
    pub struct ProcessGroup(Job);

    impl ProcessGroup {
        pub fn start(child: &mut Command) -> io::Result<Self> {
            child.creation_flags(CREATE_NO_WINDOW);
            Ok(Self(Job::create_with_limit_info(ExtendedLimitInfo::new().limit_kill_on_job_close())?))
        }

        pub fn adopt(&self, child: &Child) -> io::Result<()> {
            child.raw_handle().map_or(Ok(()), |handle| Ok(self.0.assign_process(handle as isize)?))
        }

        pub fn terminate(&self) {}

        pub async fn kill(self) {}
    }
}
