//! The first program in a Linux sandbox: this same binary. It opens the proxy's port in the sandbox's
//! own network and hands it out to toolsift. Then it becomes the server, so calls pass through nothing more.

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

pub const ARGUMENT: &str = "--in-sandbox";
pub(super) const PROGRAM: &str = "/.toolsift/toolsift";
pub(super) const SOCKET: &str = "/.toolsift/socket";
pub(super) const PROXY_PORT: u16 = 3128;

#[derive(Serialize, Deserialize)]
pub(super) struct Orders {
    pub program: OsString,
    pub args: Vec<String>,
    pub env: Vec<(OsString, OsString)>,
    pub cwd: OsString,
}

pub fn main() -> ExitCode {
    let Err(error) = become_server();
    eprintln!("toolsift, in the sandbox: {error:#}");
    ExitCode::FAILURE
}

fn become_server() -> Result<std::convert::Infallible> {
    let (port, mut stream) = (TcpListener::bind(("127.0.0.1", PROXY_PORT))?, UnixStream::connect(SOCKET)?);
    let (mut space, files) = ([MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))], [port.as_fd()]);
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(&files));
    sendmsg(&stream, &[IoSlice::new(&[0])], &mut control, SendFlags::empty())?;
    let mut text = Vec::new();
    stream.read_to_end(&mut text)?;
    let Orders { program, args, env, cwd } = serde_json::from_slice(&text)?;

    seccompiler::apply_filter(&system_call_filter()?)?;
    let error = Command::new(&program).args(args).env_clear().envs(env).current_dir(cwd).exec();
    Err(error)
        .with_context(|| format!("cannot run {}; its files may need to be in \"read\"", program.display()))
}

/// A network namespace does not stop a socket that is a file, such as Docker's, nor one to a virtual machine's host.
fn system_call_filter() -> Result<BpfProgram> {
    /// Marks the calls of x86-64's 32-bit interface.
    const X32: i64 = 1 << 30;
    let rule = |argument, test, value: i32| {
        SeccompRule::new(vec![SeccompCondition::new(argument, SeccompCmpArgLen::Dword, test, value as u64)?])
    };
    let families = [libc::AF_UNIX, libc::AF_VSOCK].map(|family| rule(0, SeccompCmpOp::Eq, family));
    // One of a pair of these can send to any address.
    let datagrams = [libc::SOCK_DGRAM, libc::SOCK_RAW].map(|kind| rule(1, SeccompCmpOp::MaskedEq(0xf), kind));
    let typing = [libc::TIOCSTI, libc::TIOCLINUX].map(|request| rule(1, SeccompCmpOp::Eq, request as i32));
    let denied = [
        (libc::SYS_socket, families.into_iter().collect::<Result<Vec<_>, _>>()?),
        (libc::SYS_socketpair, datagrams.into_iter().collect::<Result<_, _>>()?),
        // These type into the user's terminal. The server stays in that session, so that it gets SIGTERM.
        (libc::SYS_ioctl, typing.into_iter().collect::<Result<_, _>>()?),
        // It makes sockets without those calls.
        (libc::SYS_io_uring_setup, Vec::new()),
    ];
    let rules = denied.into_iter().flat_map(|(call, rules)| [(call, rules.clone()), (call | X32, rules)]);
    let (refusal, processor) = (SeccompAction::Errno(libc::EPERM as u32), std::env::consts::ARCH.try_into()?);
    Ok(SeccompFilter::new(rules.collect(), SeccompAction::Allow, refusal, processor)?.try_into()?)
}
