//! Reads and atomically replaces important files, so that a crash never leaves a file half-written.

use std::{
    io::Write,
    path::Path,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};

/// How long a rename is retried on Windows while another process has the target file open.
const RENAME_TIMEOUT: Duration = Duration::from_secs(2);

/// Replaces the content of a file atomically. The file keeps its permissions, and a symbolic link to the
/// file stays a link.
pub fn replace(path: &Path, content: impl AsRef<[u8]>) -> Result<()> {
    let write = || {
        let path = std::fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
        let folder = path.parent().unwrap_or(&path);
        std::fs::create_dir_all(folder)?;
        let mut draft = tempfile::NamedTempFile::new_in(folder)?;
        draft.write_all(content.as_ref())?;
        if let Ok(old) = path.metadata() {
            draft.as_file().set_permissions(old.permissions())?;
        }
        draft.as_file().sync_all()?;
        let draft = draft.keep()?.1;
        rename_over(&draft, &path).inspect_err(|_| drop(std::fs::remove_file(&draft)))
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}

/// Renames `draft` over `path`, retrying on Windows. Windows may refuse the rename while another process
/// reads the file, and every running toolsift reads its config file often.
fn rename_over(draft: &Path, path: &Path) -> std::io::Result<()> {
    let deadline = Instant::now() + RENAME_TIMEOUT;
    loop {
        match std::fs::rename(draft, path) {
            Err(_) if cfg!(windows) && Instant::now() < deadline => std::thread::sleep(RENAME_TIMEOUT / 100),
            outcome => return outcome,
        }
    }
}

/// Reads a UTF-8 file without any conversion, so that an edit can write the other bytes back unchanged.
pub fn read_exactly(path: &Path) -> Result<String> {
    std::fs::read_to_string(path).with_context(|| format!("cannot read {} as UTF-8 text", path.display()))
}

#[cfg(all(test, windows))]
mod tests {
    use std::os::windows::fs::OpenOptionsExt;

    use super::*;

    #[test]
    fn a_file_is_replaced_once_its_reader_closes_it() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("config.json");
        std::fs::write(&path, "old").unwrap();
        let reader = std::fs::File::options().read(true).share_mode(1).open(&path).unwrap();
        assert!(replace(&path, "new").is_err());
        assert_eq!(folder.path().read_dir().unwrap().count(), 1);
        std::thread::spawn(move || {
            std::thread::sleep(RENAME_TIMEOUT / 10);
            drop(reader);
        });
        replace(&path, "new").unwrap();
        assert_eq!(read_exactly(&path).unwrap(), "new");
    }
}
