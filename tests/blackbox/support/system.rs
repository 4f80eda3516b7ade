//! Helpers for processes and terminals, which differ between Unix and Windows.

use std::{
    fs::File,
    process::{Command, Stdio},
};

/// Sends a signal to a process. `name` is a flag of `kill`, such as `-TERM`.
#[cfg(unix)]
pub fn signal(pid: impl ToString, name: &str) {
    Command::new("kill").args([name, &pid.to_string()]).stderr(Stdio::null()).status().unwrap();
}

#[cfg(windows)]
pub fn signal(pid: impl ToString, name: &str) {
    assert_eq!(name, "-KILL", "Windows has no other signal");
    Command::new("taskkill").args(["/F", "/PID", &pid.to_string()]).stdout(Stdio::null()).status().unwrap();
}

/// Returns true if the process exists and is not a zombie.
#[cfg(unix)]
pub fn is_alive(pid: impl ToString) -> bool {
    let state = Command::new("ps").args(["-o", "stat=", "-p", &pid.to_string()]).output().unwrap().stdout;
    state.trim_ascii().first().is_some_and(|state| *state != b'Z')
}

/// Returns true if a test upstream has this process id. The program's name is checked too, because Windows
/// soon reuses process ids.
#[cfg(windows)]
pub fn is_alive(pid: impl ToString) -> bool {
    let list = Command::new("tasklist").args(["/FO", "CSV", "/NH"]).output().unwrap().stdout;
    String::from_utf8_lossy(&list).contains(&format!("\"upstream.exe\",\"{}\"", pid.to_string()))
}

/// Returns true if no thread of the process is running or ready to run.
#[cfg(unix)]
pub fn is_idle(process: &std::process::Child) -> bool {
    let each_thread = if cfg!(target_os = "linux") { "-L" } else { "-M" };
    let states =
        Command::new("ps").args([each_thread, "-o", "stat=", "-p", &process.id().to_string()]).output();
    !states.unwrap().stdout.contains(&b'R')
}

/// Returns true if the process uses no processor time for 300 ms.
#[cfg(windows)]
#[allow(unsafe_code)]
pub fn is_idle(process: &std::process::Child) -> bool {
    let ticks = || {
        let [mut start, mut end, mut kernel, mut user] = Default::default();
        let handle = std::os::windows::io::AsRawHandle::as_raw_handle(process);
        // SAFETY: `process` keeps the handle open, and the four output variables outlive the call.
        assert_ne!(0, unsafe {
            windows_sys::Win32::System::Threading::GetProcessTimes(
                handle,
                &mut start,
                &mut end,
                &mut kernel,
                &mut user,
            )
        });
        user.dwLowDateTime
    };
    let before = ticks();
    std::thread::sleep(std::time::Duration::from_millis(300));
    ticks() == before
}

/// Opens a pseudo-terminal and types `keys` into it. Returns the keyboard end, which must stay open, and the
/// terminal end, which becomes a child's stdin.
#[cfg(unix)]
pub fn terminal(keys: &str) -> (impl Sized + use<>, File) {
    use rustix::pty::{OpenptFlags, grantpt, openpt, ptsname, unlockpt};
    let keyboard = openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY).unwrap();
    grantpt(&keyboard).and_then(|()| unlockpt(&keyboard)).unwrap();
    let terminal = File::open(ptsname(&keyboard, Vec::new()).unwrap().to_str().unwrap()).unwrap();
    rustix::io::write(&keyboard, keys.as_bytes()).unwrap();
    (keyboard, terminal)
}

/// Imitates the terminal of Git for Windows, which programs recognize as a named pipe with an `msys-…-pty`
/// name.
#[cfg(windows)]
pub fn terminal(keys: &str) -> (impl Sized + use<>, File) {
    let name = format!(r"\\.\pipe\msys-{:x}-pty0-from-master", fastrand::u64(..));
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let (keyboard, terminal) = runtime.block_on(async {
        let mut keyboard = tokio::net::windows::named_pipe::ServerOptions::new().create(&name).unwrap();
        let terminal = File::open(&name).unwrap();
        keyboard.connect().await.unwrap();
        tokio::io::AsyncWriteExt::write_all(&mut keyboard, keys.as_bytes()).await.unwrap();
        (keyboard, terminal)
    });
    ((keyboard, runtime), terminal)
}
