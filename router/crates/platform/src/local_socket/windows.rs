//! Local sockets on Windows, as named pipes.

// The standard library has no interface to a process's user or to a pipe's access list.
#![allow(unsafe_code)]

use std::{
    io,
    os::windows::io::{AsRawHandle, FromRawHandle, OwnedHandle},
    path::Path,
    ptr::null_mut,
};

use tokio::net::windows::named_pipe::{ClientOptions, NamedPipeServer, ServerOptions};
use toolsift_util::sha256_hex;
use windows_sys::Win32::{
    Foundation::{ERROR_PIPE_BUSY, HANDLE, LocalFree},
    Security::{
        Authorization::{
            ConvertSidToStringSidW, ConvertStringSecurityDescriptorToSecurityDescriptorW, SDDL_REVISION_1,
        },
        GetTokenInformation, SECURITY_ATTRIBUTES, TOKEN_QUERY, TOKEN_USER, TokenUser,
    },
    System::{
        Pipes::{GetNamedPipeClientProcessId, GetNamedPipeServerProcessId},
        Threading::{
            OpenProcess, OpenProcessToken, PROCESS_QUERY_LIMITED_INFORMATION, PROCESS_TERMINATE,
            TerminateProcess,
        },
    },
};

use super::{Stream, other_user};

/// Creates a folder. The user's profile folder is already private.
pub fn create_private_folder(path: &Path) -> io::Result<()> {
    std::fs::create_dir_all(path)
}

/// Returns the name of the pipe that stands for the socket at `path`.
fn pipe_name(path: &Path) -> String {
    format!(r"\\.\pipe\toolsift-{}", sha256_hex(path.to_string_lossy().to_lowercase()))
}

/// Converts the result of a Windows function, which is zero for a failure.
fn check(succeeded: i32) -> io::Result<()> {
    if succeeded == 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

fn open_process(process: u32, access: u32) -> io::Result<OwnedHandle> {
    // SAFETY: the call takes no pointers, and nothing else owns the handle that it returns.
    unsafe {
        let handle = OpenProcess(access, 0, process);
        check(i32::from(!handle.is_null()))?;
        Ok(OwnedHandle::from_raw_handle(handle))
    }
}

/// Returns the security identifier (SID) of the user who runs `process`, as text.
fn user_of(process: u32) -> io::Result<String> {
    let process = open_process(process, PROCESS_QUERY_LIMITED_INFORMATION)?;
    // The buffer is aligned for a `TOKEN_USER`, and has room for the longest SID after it.
    let mut buffer = [0usize; 32];
    // SAFETY: each output pointer is to a live local variable. The SID lies in `buffer`, and its text ends with
    // a NUL and is freed once, after it has been copied.
    unsafe {
        let mut token = null_mut();
        check(OpenProcessToken(process.as_raw_handle(), TOKEN_QUERY, &mut token))?;
        let token = OwnedHandle::from_raw_handle(token);
        let capacity = size_of_val(&buffer) as u32;
        check(GetTokenInformation(
            token.as_raw_handle(),
            TokenUser,
            buffer.as_mut_ptr().cast(),
            capacity,
            &mut 0,
        ))?;
        let mut text = null_mut();
        check(ConvertSidToStringSidW((*buffer.as_ptr().cast::<TOKEN_USER>()).User.Sid, &mut text))?;
        let length = (0..).take_while(|index| *text.add(*index) != 0).count();
        let user = String::from_utf16_lossy(std::slice::from_raw_parts(text, length));
        LocalFree(text.cast());
        Ok(user)
    }
}

/// Returns the id of the process that `query` finds at the other end of `pipe`, if this user runs that process.
fn check_peer(
    pipe: &impl AsRawHandle,
    query: unsafe extern "system" fn(HANDLE, *mut u32) -> i32,
) -> io::Result<u32> {
    let mut peer = 0;
    // SAFETY: `pipe` keeps the handle open, and `peer` outlives the call.
    check(unsafe { query(pipe.as_raw_handle(), &mut peer) })?;
    if user_of(peer)? == user_of(std::process::id())? { Ok(peer) } else { Err(other_user()) }
}

/// Connects to the pipe. The error is `WouldBlock` while the listener is busy with another client.
pub async fn connect(path: &Path) -> io::Result<Stream> {
    let pipe = ClientOptions::new().open(pipe_name(path)).map_err(|error| match error.raw_os_error() {
        Some(code) if code == ERROR_PIPE_BUSY as i32 => io::ErrorKind::WouldBlock.into(),
        _ => error,
    })?;
    let peer = check_peer(&pipe, GetNamedPipeServerProcessId)?;
    Ok(Stream::new(pipe, Some(peer)))
}

/// Creates one instance of the pipe `name`, which only this user may open, and only from this machine.
fn create_instance(name: &str) -> io::Result<NamedPipeServer> {
    let access_list = format!("D:P(A;;GA;;;{})\0", user_of(std::process::id())?);
    let access_list: Vec<u16> = access_list.encode_utf16().collect();
    let mut attributes =
        SECURITY_ATTRIBUTES { nLength: size_of::<SECURITY_ATTRIBUTES>() as u32, ..Default::default() };
    // SAFETY: `access_list` ends with a NUL. The descriptor is valid until it is freed, after the pipe has been
    // created from it.
    unsafe {
        let descriptor = &raw mut attributes.lpSecurityDescriptor;
        check(ConvertStringSecurityDescriptorToSecurityDescriptorW(
            access_list.as_ptr(),
            SDDL_REVISION_1,
            descriptor,
            null_mut(),
        ))?;
        let pipe = ServerOptions::new()
            .reject_remote_clients(true)
            .create_with_security_attributes_raw(name, (&raw mut attributes).cast());
        LocalFree(attributes.lpSecurityDescriptor);
        pipe
    }
}

/// A named pipe that accepts connections.
pub struct Listener {
    name: String,
    /// The instance of the pipe that the next client connects to.
    next: NamedPipeServer,
}

impl Listener {
    /// Creates the pipe for `path`. The name may still exist, because a client of an earlier listener holds it.
    /// If another user has made the name, the checks of the peer refuse every connection with that user.
    pub fn bind(path: &Path) -> io::Result<Self> {
        let name = pipe_name(path);
        let next = create_instance(&name)?;
        Ok(Self { name, next })
    }

    /// Waits for the next connection. Cancelling the future loses no connection.
    pub async fn accept(&mut self) -> io::Result<Stream> {
        let connected = self.next.connect().await;
        let pipe = std::mem::replace(&mut self.next, create_instance(&self.name)?);
        connected?;
        let peer = check_peer(&pipe, GetNamedPipeClientProcessId)?;
        Ok(Stream::new(pipe, Some(peer)))
    }

    /// Returns true, because a pipe has no file that could be deleted.
    pub fn is_reachable(&self) -> bool {
        true
    }
}

/// Kills the process at the other end of a connection. The connection must still be open, which proves that
/// the id has not been reused.
pub fn kill(peer: u32) {
    if let Ok(process) = open_process(peer, PROCESS_TERMINATE) {
        // SAFETY: `process` keeps the handle open.
        unsafe { TerminateProcess(process.as_raw_handle(), 1) };
    }
}
