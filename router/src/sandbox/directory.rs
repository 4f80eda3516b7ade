//! Changing a folder that a confined server can write, perhaps at this very moment. Every step starts from
//! an open directory and follows no link, so the server cannot lead toolsift out of that folder.

use std::{
    ffi::{OsStr, OsString},
    io,
    os::{
        fd::OwnedFd,
        unix::ffi::{OsStrExt, OsStringExt},
    },
    path::{Path, PathBuf},
};

use rustix::fs::{self, AtFlags, Mode, OFlags};

/// Each level of a merge holds two files open.
const MERGE_DEPTH: usize = 32;

pub struct Directory(OwnedFd);

impl Directory {
    /// The server must not be able to change the way to `path`.
    pub fn open(path: &Path) -> io::Result<Self> {
        Ok(Self(fs::open(path, OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?))
    }

    fn child(&self, name: &OsStr) -> io::Result<Self> {
        let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        Ok(Self(fs::openat(&self.0, name, flags, Mode::empty())?))
    }

    fn make_child(&self, name: &OsStr) -> io::Result<Self> {
        // Opening fails too, unless the directory was there already.
        let _ = fs::mkdirat(&self.0, name, Mode::RWXU);
        self.child(name)
    }

    /// Opens the directory at a `relative` path, and makes the parts of it that are missing.
    pub fn make_all(&self, relative: &Path) -> io::Result<Self> {
        relative.iter().try_fold(Self(self.0.try_clone()?), |directory, name| directory.make_child(name))
    }

    pub fn has(&self, name: &OsStr) -> bool {
        fs::statat(&self.0, name, AtFlags::SYMLINK_NOFOLLOW).is_ok()
    }

    pub fn link_target(&self, name: &OsStr) -> Option<PathBuf> {
        let target = fs::readlinkat(&self.0, name, Vec::new()).ok()?;
        Some(OsString::from_vec(target.into_bytes()).into())
    }

    pub fn make_link(&self, name: &OsStr, target: &Path) -> io::Result<()> {
        Ok(fs::symlinkat(target, &self.0, name)?)
    }

    pub fn remove_link(&self, name: &OsStr) -> io::Result<()> {
        Ok(fs::unlinkat(&self.0, name, AtFlags::empty())?)
    }

    pub fn rename(&self, name: &OsStr, new_name: &OsStr) -> io::Result<()> {
        Ok(fs::renameat(&self.0, name, &self.0, new_name)?)
    }

    fn names(&self) -> io::Result<Vec<OsString>> {
        let mut names = Vec::new();
        for entry in fs::Dir::read_from(&self.0)? {
            names.push(OsStr::from_bytes(entry?.file_name().to_bytes()).to_owned());
        }
        names.retain(|name| name != "." && name != "..");
        Ok(names)
    }

    /// Moves into `other` all that it lacks, except the relative paths in `kept`.
    pub fn merge_into(&self, other: &Self, kept: &[&Path]) -> io::Result<()> {
        self.merge_below(other, kept, Path::new(""))
    }

    fn merge_below(&self, other: &Self, kept: &[&Path], relative: &Path) -> io::Result<()> {
        for name in self.names()? {
            let path = relative.join(&name);
            if kept.contains(&path.as_path()) || path.iter().count() > MERGE_DEPTH {
                continue;
            }
            let holds_kept = kept.iter().any(|kept| kept.starts_with(&path));
            if !holds_kept && !other.has(&name) {
                fs::renameat(&self.0, &name, &other.0, &name)?;
            } else if let Ok(source) = self.child(&name)
                && let Ok(destination) = other.make_child(&name)
            {
                source.merge_below(&destination, kept, &path)?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_merge_overwrites_nothing_and_follows_no_link() {
        let temporary = tempfile::tempdir().unwrap();
        let at = |path: &str| temporary.path().join(path);
        let files =
            ["from/a/new", "from/a/both", "from/b/kept/x", "from/b/y", "from/link/z", "to/a/both", "out/o"];
        for file in files {
            std::fs::create_dir_all(at(file).parent().unwrap()).unwrap();
            std::fs::write(at(file), file).unwrap();
        }
        std::os::unix::fs::symlink(at("out"), at("to/link")).unwrap();
        let destination = Directory::open(&at("to")).unwrap();
        Directory::open(&at("from")).unwrap().merge_into(&destination, &[Path::new("b/kept")]).unwrap();

        let read = |file| std::fs::read_to_string(at(file)).unwrap_or_default();
        assert_eq!(
            ["to/a/new", "to/a/both", "to/b/y", "from/b/kept/x", "out/z"].map(read),
            ["from/a/new", "to/a/both", "from/b/y", "from/b/kept/x", ""]
        );
        assert!(destination.make_all(Path::new("link/made")).is_err() && !at("out/made").exists());
    }
}
