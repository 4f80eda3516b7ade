//! Editing files that matter, which are never left half-written.

use std::{
    io::Write,
    path::Path,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};

const READER_WAIT: Duration = Duration::from_secs(2);

/// Replaces a file in one step. A link to it stays a link, and it keeps its permissions.
pub fn replace(path: &Path, content: impl AsRef<[u8]>) -> Result<()> {
    let write = || {
        let path = std::fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
        let folder = path.parent().unwrap_or(&path);
        std::fs::create_dir_all(folder)?;
        let mut draft = tempfile::NamedTempFile::new_in(folder)?;
        draft.write_all(content.as_ref())?;
        path.metadata().ok().map(|old| draft.as_file().set_permissions(old.permissions())).transpose()?;
        draft.as_file().sync_all()?;
        let draft = draft.keep()?.1;
        rename_over(&draft, &path).inspect_err(|_| drop(std::fs::remove_file(&draft)))
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}

/// Windows may refuse while another process reads the file, as every running toolsift often does its config.
fn rename_over(draft: &Path, path: &Path) -> std::io::Result<()> {
    let began = Instant::now();
    loop {
        match std::fs::rename(draft, path) {
            Err(_) if cfg!(windows) && began.elapsed() < READER_WAIT => std::thread::sleep(READER_WAIT / 100),
            outcome => return outcome,
        }
    }
}

/// A file that is to be edited and written back byte for byte.
pub fn read_exactly(path: &Path) -> Result<String> {
    std::fs::read_to_string(path).with_context(|| format!("cannot read {} as UTF-8 text", path.display()))
}

#[cfg(all(test, windows))]
mod tests {
    use std::os::windows::fs::OpenOptionsExt;

    use super::*;

    #[test]
    fn a_file_is_replaced_once_its_reader_lets_go() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("config.json");
        std::fs::write(&path, "old").unwrap();
        let reader = std::fs::File::options().read(true).share_mode(1).open(&path).unwrap();
        assert!(replace(&path, "new").is_err());
        assert_eq!(folder.path().read_dir().unwrap().count(), 1);
        std::thread::spawn(move || {
            std::thread::sleep(READER_WAIT / 10);
            drop(reader);
        });
        replace(&path, "new").unwrap();
        assert_eq!(read_exactly(&path).unwrap(), "new");
    }
}
