//! The helper that runs first inside a Linux sandbox, which is the toolsift binary started with [`ARGUMENT`].
//!
//! The helper opens the proxy's port in the sandbox's network namespace, and passes the listening socket to toolsift
//! outside. The helper then replaces itself with the server, so that tool calls go through no extra process.

use std::{
    ffi::OsString,
    io::{IoSlice, Read},
    mem::MaybeUninit,
    net::TcpListener,
    os::{
        fd::AsFd,
        unix::{net::UnixStream, process::CommandExt},
    },
    process::{Command, ExitCode},
};

use anyhow::{Context, Result};
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter, SeccompRule,
};
use serde::{Deserialize, Serialize};

/// The command-line argument that makes the toolsift binary act as the helper inside a sandbox.
pub const ARGUMENT: &str = "--in-sandbox";
/// The path of the toolsift binary inside the sandbox.
pub(super) const PROGRAM: &str = "/.toolsift/toolsift";
/// The path, inside the sandbox, of the Unix socket over which the helper talks to toolsift outside.
pub(super) const SOCKET: &str = "/.toolsift/socket";
pub(super) const PROXY_PORT: u16 = 3128;

/// The server's command, which toolsift sends as JSON to the helper inside the sandbox.
#[derive(Serialize, Deserialize)]
pub(super) struct ServerCommand {
    pub program: OsString,
    pub args: Vec<String>,
    pub env: Vec<(OsString, OsString)>,
    pub cwd: OsString,
}

/// Runs the helper inside the sandbox. Returns only if the server could not be started.
pub fn main() -> ExitCode {
    let Err(error) = exec_server();
    eprintln!("toolsift, in the sandbox: {error:#}");
    ExitCode::FAILURE
}

fn exec_server() -> Result<std::convert::Infallible> {
    let listener = TcpListener::bind(("127.0.0.1", PROXY_PORT))?;
    let mut stream = UnixStream::connect(SOCKET)?;
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let descriptors = [listener.as_fd()];
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(&descriptors));
    sendmsg(&stream, &[IoSlice::new(&[0])], &mut control, SendFlags::empty())?;
    let mut json = Vec::new();
    stream.read_to_end(&mut json)?;
    let ServerCommand { program, args, env, cwd } = serde_json::from_slice(&json)?;

    seccompiler::apply_filter(&system_call_filter()?)?;
    let error = Command::new(&program).args(args).env_clear().envs(env).current_dir(cwd).exec();
    Err(error).context(format!("cannot run {}; its files may need to be in \"read\"", program.display()))
}

/// Builds the seccomp filter that closes the gaps which namespaces leave. A network namespace blocks neither Unix
/// sockets in the file system, such as Docker's, nor vsock connections to a virtual machine's host.
fn system_call_filter() -> Result<BpfProgram> {
    /// The bit that marks a system call number as belonging to the x32 ABI of x86-64.
    const X32: i64 = 1 << 30;
    let rule = |argument, test, value: i32| {
        SeccompRule::new(vec![SeccompCondition::new(argument, SeccompCmpArgLen::Dword, test, value as u64)?])
    };
    let family = |family| rule(0, SeccompCmpOp::Eq, family);
    let socket_type = |kind| rule(1, SeccompCmpOp::MaskedEq(0xf), kind);
    let ioctl = |request| rule(1, SeccompCmpOp::Eq, request as i32);
    let denied = [
        (libc::SYS_socket, vec![family(libc::AF_UNIX)?, family(libc::AF_VSOCK)?]),
        // A datagram socket from `socketpair` can send to any Unix socket, and not only to its peer.
        (libc::SYS_socketpair, vec![socket_type(libc::SOCK_DGRAM)?, socket_type(libc::SOCK_RAW)?]),
        // These ioctls inject keystrokes into the user's terminal. The server can reach that terminal because the
        // server stays in the same session, so that SIGTERM reaches the server.
        (libc::SYS_ioctl, vec![ioctl(libc::TIOCSTI)?, ioctl(libc::TIOCLINUX)?]),
        // io_uring can create sockets without the `socket` system call.
        (libc::SYS_io_uring_setup, Vec::new()),
    ];
    let rules = denied.into_iter().flat_map(|(call, rules)| [(call, rules.clone()), (call | X32, rules)]);
    let refusal = SeccompAction::Errno(libc::EPERM as u32);
    let architecture = std::env::consts::ARCH.try_into()?;
    Ok(SeccompFilter::new(rules.collect(), SeccompAction::Allow, refusal, architecture)?.try_into()?)
}
