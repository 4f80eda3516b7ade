//! Connections between processes of one user: a Unix socket, or on Windows a named pipe. Only that user can
//! open one, and each side also checks who runs the other side.
//!
//! On every system, a socket is named by a path in a folder that [`create_private_folder`] has made.

#[cfg_attr(unix, path = "local_socket/unix.rs")]
#[cfg_attr(windows, path = "local_socket/windows.rs")]
mod system;

use std::io;

pub use system::{Listener, connect, create_private_folder, kill};
use tokio::io::{AsyncRead, AsyncWrite};

pub type Reader = Box<dyn AsyncRead + Send + Sync + Unpin>;
pub type Writer = Box<dyn AsyncWrite + Send + Sync + Unpin>;

/// One end of a connection whose other end belongs to the same user.
pub struct Stream {
    pub reader: Reader,
    pub writer: Writer,
    /// The id of the process at the other end, if this process can see that process.
    pub peer: Option<u32>,
}

impl Stream {
    /// Returns the two ends of a connection within this process.
    pub fn in_memory() -> (Self, Self) {
        let (first, second) = tokio::io::duplex(64 << 10);
        (Self::new(first, None), Self::new(second, None))
    }

    fn new(stream: impl AsyncRead + AsyncWrite + Send + Sync + 'static, peer: Option<u32>) -> Self {
        let (reader, writer) = tokio::io::split(stream);
        Self { reader: Box::new(reader), writer: Box::new(writer), peer }
    }
}

fn other_user() -> io::Error {
    io::Error::new(io::ErrorKind::PermissionDenied, "the other side belongs to another user")
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;

    #[tokio::test]
    async fn each_side_learns_its_peer_even_in_a_deep_folder() {
        let home = tempfile::tempdir().unwrap();
        let depth = if cfg!(target_os = "linux") { 150 } else { 1 };
        let folder = home.path().join("d".repeat(depth));
        create_private_folder(&folder).unwrap();
        let path = folder.join("test.sock");
        assert!(connect(&path).await.is_err());

        let mut listener = Listener::bind(&path).unwrap();
        let (client, server) = tokio::join!(connect(&path), listener.accept());
        let (mut client, mut server) = (client.unwrap(), server.unwrap());
        assert_eq!([client.peer, server.peer], [Some(std::process::id()); 2]);
        client.writer.write_u8(7).await.unwrap();
        assert_eq!(server.reader.read_u8().await.unwrap(), 7);
    }
}
