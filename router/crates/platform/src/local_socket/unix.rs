//! Local sockets on Unix.

use std::{
    fs::{self, DirBuilder, File, Permissions},
    io,
    os::{
        fd::AsRawFd,
        unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt},
    },
    path::{Path, PathBuf},
};

use rustix::process::{Pid, Signal, geteuid, kill_process};
use tokio::net::{UnixListener, UnixStream};

use super::{Stream, other_user};

/// The length from which a path no longer fits in a socket's address on Linux.
const TOO_LONG: usize = 108;

/// Creates a folder that only the user can enter, or makes an existing folder of the user's private.
pub fn create_private_folder(path: &Path) -> io::Result<()> {
    path.parent().map(fs::create_dir_all).transpose()?;
    DirBuilder::new().recursive(true).mode(0o700).create(path)?;
    let folder = path.metadata()?;
    if folder.uid() != geteuid().as_raw() {
        return Err(io::Error::new(io::ErrorKind::PermissionDenied, "its folder belongs to another user"));
    }
    if folder.mode() & 0o077 != 0 {
        fs::set_permissions(path, Permissions::from_mode(0o700))?;
    }
    Ok(())
}

/// Returns a path to the same socket that fits in an address. On Linux, a long path is replaced by one that leads
/// through the returned folder, which must stay open while the path is in use.
fn shorten(path: &Path) -> io::Result<(PathBuf, Option<File>)> {
    match (path.parent(), path.file_name()) {
        (Some(folder), Some(name)) if cfg!(target_os = "linux") && path.as_os_str().len() >= TOO_LONG => {
            let folder = File::open(folder)?;
            Ok((Path::new(&format!("/proc/self/fd/{}", folder.as_raw_fd())).join(name), Some(folder)))
        }
        _ => Ok((path.to_owned(), None)),
    }
}

fn check_peer(stream: UnixStream) -> io::Result<Stream> {
    let credentials = stream.peer_cred()?;
    if credentials.uid() != geteuid().as_raw() {
        return Err(other_user());
    }
    // The id is zero if the peer is in another PID namespace.
    let peer = credentials.pid().and_then(|pid| u32::try_from(pid).ok()).filter(|pid| *pid > 0);
    Ok(Stream::new(stream, peer))
}

pub async fn connect(path: &Path) -> io::Result<Stream> {
    let (path, _folder) = shorten(path)?;
    check_peer(UnixStream::connect(path).await?)
}

/// A listening socket, whose file is removed when the listener is dropped.
pub struct Listener {
    socket: UnixListener,
    path: PathBuf,
    inode: u64,
}

impl Listener {
    /// Listens at `path`, and replaces any socket there. The caller must make sure that no other process listens.
    pub fn bind(path: &Path) -> io::Result<Self> {
        let _ = fs::remove_file(path);
        let (short_path, _folder) = shorten(path)?;
        let socket = UnixListener::bind(short_path)?;
        fs::set_permissions(path, Permissions::from_mode(0o600))?;
        Ok(Self { socket, path: path.to_owned(), inode: path.metadata()?.ino() })
    }

    /// Waits for the next connection. Cancelling the future loses no connection.
    pub async fn accept(&mut self) -> io::Result<Stream> {
        check_peer(self.socket.accept().await?.0)
    }

    /// Returns false if the socket's file has been deleted or replaced, so that nobody can connect any more.
    pub fn is_reachable(&self) -> bool {
        self.path.metadata().is_ok_and(|file| file.ino() == self.inode)
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        if self.is_reachable() {
            let _ = fs::remove_file(&self.path);
        }
    }
}

/// Kills the process at the other end of a connection. The connection must still be open, which proves that
/// the id has not been reused.
pub fn kill(peer: u32) {
    if let Some(pid) = i32::try_from(peer).ok().and_then(Pid::from_raw) {
        let _ = kill_process(pid, Signal::KILL);
    }
}
