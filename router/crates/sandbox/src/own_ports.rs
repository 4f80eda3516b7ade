//! Tracks the ports on which this user's toolsift processes listen, so that the sandbox's proxy can refuse those ports
//! whatever a server's network rules allow.

use std::{fs::File, path::PathBuf};

/// The name of the folder, inside toolsift's data folder, that has a lock file for each port in use.
pub const FOLDER: &str = "ports";

/// Marks a port as toolsift's own until this value is dropped. The mark is a file lock, so it also ends if the process dies.
pub struct OwnPort {
    _file: File,
    path: PathBuf,
}

fn path(port: u16) -> PathBuf {
    toolsift_platform::data_folder().join(FOLDER).join(port.to_string())
}

impl OwnPort {
    /// Marks `port` as toolsift's own. Returns `None` if toolsift's data folder cannot be written; no sandbox can start
    /// in that case either.
    pub fn mark(port: u16) -> Option<Self> {
        let path = path(port);
        std::fs::create_dir_all(path.parent()?).ok()?;
        let file = toolsift_platform::open_private(&path).ok()?;
        file.try_lock().ok().map(|()| Self { _file: file, path })
    }

    pub(super) fn is_marked(port: u16) -> bool {
        File::open(path(port)).is_ok_and(|file| file.try_lock_shared().is_err())
    }
}

impl Drop for OwnPort {
    fn drop(&mut self) {
        let _ = std::fs::remove_file(&self.path);
    }
}
