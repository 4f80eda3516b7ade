//! Safe file operations in a folder that a sandboxed server may be changing at the same time. Each operation is
//! relative to an open directory and follows no symbolic link, so the server cannot trick toolsift into touching
//! files outside the folder.

use std::{
    ffi::{OsStr, OsString},
    io,
    os::{fd::OwnedFd, unix::ffi::OsStrExt},
    path::{Path, PathBuf},
};

use rustix::fs::{self, AtFlags, FileType, Mode, OFlags};

/// The most levels of folders that a recursive operation descends. Each level keeps up to two file descriptors open.
const MAX_DEPTH: usize = 32;

/// What represents one of the user's paths in a server's private home folder: a symbolic link to the path, or an empty
/// file or folder on which the path gets mounted.
#[derive(PartialEq)]
pub enum Placeholder {
    Link(PathBuf),
    EmptyFile,
    EmptyFolder,
}

/// An open directory, whose entries are accessed without following symbolic links.
pub struct Directory(OwnedFd);

impl Directory {
    /// Opens the directory at `path`. Symbolic links in `path` are followed, so no sandboxed server may be able to
    /// change any component of `path`.
    pub fn open(path: &Path) -> io::Result<Self> {
        Ok(Self(fs::open(path, OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?))
    }

    fn child(&self, name: &OsStr) -> io::Result<Self> {
        let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        Ok(Self(fs::openat(&self.0, name, flags, Mode::empty())?))
    }

    fn make_child(&self, name: &OsStr) -> io::Result<Self> {
        // An error is ignored: either the directory already exists, or opening the directory fails below.
        let _ = fs::mkdirat(&self.0, name, Mode::RWXU);
        self.child(name)
    }

    /// Opens the directory at the path `relative`, and creates any missing directories along that path.
    pub fn make_all(&self, relative: &Path) -> io::Result<Self> {
        relative.iter().try_fold(Self(self.0.try_clone()?), |directory, name| directory.make_child(name))
    }

    pub fn has(&self, name: &OsStr) -> bool {
        fs::statat(&self.0, name, AtFlags::SYMLINK_NOFOLLOW).is_ok()
    }

    /// Returns the kind of placeholder that the entry `name` is, or `None` if the entry is missing or contains data.
    pub fn placeholder(&self, name: &OsStr) -> Option<Placeholder> {
        let file = fs::statat(&self.0, name, AtFlags::SYMLINK_NOFOLLOW).ok()?;
        match FileType::from_raw_mode(file.st_mode) {
            FileType::Symlink => {
                let target = fs::readlinkat(&self.0, name, Vec::new()).ok()?;
                Some(Placeholder::Link(OsStr::from_bytes(target.as_bytes()).into()))
            }
            FileType::RegularFile if file.st_size == 0 => Some(Placeholder::EmptyFile),
            _ => self.child(name).ok()?.names().ok()?.is_empty().then_some(Placeholder::EmptyFolder),
        }
    }

    pub fn make(&self, name: &OsStr, placeholder: &Placeholder) -> io::Result<()> {
        let new_file = OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        match placeholder {
            Placeholder::Link(target) => fs::symlinkat(target, &self.0, name)?,
            Placeholder::EmptyFile => drop(fs::openat(&self.0, name, new_file, Mode::RUSR)?),
            Placeholder::EmptyFolder => fs::mkdirat(&self.0, name, Mode::RWXU)?,
        }
        Ok(())
    }

    pub fn remove(&self, name: &OsStr, placeholder: &Placeholder) -> io::Result<()> {
        let flags =
            if *placeholder == Placeholder::EmptyFolder { AtFlags::REMOVEDIR } else { AtFlags::empty() };
        Ok(fs::unlinkat(&self.0, name, flags)?)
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

    /// Returns true if this directory contains a non-empty file at any depth, ignoring its entry named `skipped`.
    pub fn holds_data(&self, skipped: &str) -> bool {
        self.names().unwrap_or_default().iter().any(|name| name != skipped && self.is_data(name, 0))
    }

    fn is_data(&self, name: &OsStr, depth: usize) -> bool {
        match self.child(name) {
            Ok(child) if depth < MAX_DEPTH => {
                child.names().unwrap_or_default().iter().any(|name| child.is_data(name, depth + 1))
            }
            _ => self.placeholder(name).is_none(),
        }
    }

    /// Moves into `other` every file and folder that `other` does not have yet, except the relative paths in `skipped`.
    pub fn merge_into(&self, other: &Self, skipped: &[&Path]) -> io::Result<()> {
        self.merge_below(other, skipped, Path::new(""))
    }

    fn merge_below(&self, other: &Self, skipped: &[&Path], relative: &Path) -> io::Result<()> {
        for name in self.names()? {
            let path = relative.join(&name);
            if skipped.contains(&path.as_path()) || path.iter().count() > MAX_DEPTH {
                continue;
            }
            let contains_skipped = skipped.iter().any(|skipped| skipped.starts_with(&path));
            if !contains_skipped && !other.has(&name) {
                fs::renameat(&self.0, &name, &other.0, &name)?;
            } else if let Ok(source) = self.child(&name)
                && let Ok(destination) = other.make_child(&name)
            {
                source.merge_below(&destination, skipped, &path)?;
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
