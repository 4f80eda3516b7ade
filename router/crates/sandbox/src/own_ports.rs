//! The ports on which this user's toolsift processes listen. No rule lets a confined server reach those.

use std::{fs::File, path::PathBuf};

pub const FOLDER: &str = "ports";

/// A locked file, so that the mark ends with its process.
pub struct OwnPort {
    _file: File,
    path: PathBuf,
}

fn path(port: u16) -> PathBuf {
    toolsift_platform::data_folder().join(FOLDER).join(port.to_string())
}

impl OwnPort {
    /// None if the data folder cannot be written, and then no sandbox starts either.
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
