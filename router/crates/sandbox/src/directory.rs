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

use rustix::fs::{self, AtFlags, FileType, Mode, OFlags};

/// Each level of a walk holds up to two files open.
const MOST_DEPTH: usize = 32;

/// What takes the place of a path of the user's: a link to it, or something to mount it on.
#[derive(PartialEq)]
pub enum StandIn {
    Link(PathBuf),
    EmptyFile,
    EmptyFolder,
}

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

    /// None if `name` is missing, or holds data.
    pub fn stand_in(&self, name: &OsStr) -> Option<StandIn> {
        let file = fs::statat(&self.0, name, AtFlags::SYMLINK_NOFOLLOW).ok()?;
        match FileType::from_raw_mode(file.st_mode) {
            FileType::Symlink => {
                let target = fs::readlinkat(&self.0, name, Vec::new()).ok()?;
                Some(StandIn::Link(OsString::from_vec(target.into_bytes()).into()))
            }
            FileType::RegularFile if file.st_size == 0 => Some(StandIn::EmptyFile),
            _ => self.child(name).ok()?.names().ok()?.is_empty().then_some(StandIn::EmptyFolder),
        }
    }

    pub fn make(&self, name: &OsStr, stand_in: &StandIn) -> io::Result<()> {
        let new_file = OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        match stand_in {
            StandIn::Link(target) => fs::symlinkat(target, &self.0, name)?,
            StandIn::EmptyFile => drop(fs::openat(&self.0, name, new_file, Mode::RUSR)?),
            StandIn::EmptyFolder => fs::mkdirat(&self.0, name, Mode::RWXU)?,
        }
        Ok(())
    }

    pub fn remove(&self, name: &OsStr, stand_in: &StandIn) -> io::Result<()> {
        let flags = if *stand_in == StandIn::EmptyFolder { AtFlags::REMOVEDIR } else { AtFlags::empty() };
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

    /// True if a file with some content lies in this directory or below it, outside the entry `skipped`.
    pub fn holds_data(&self, skipped: &str) -> bool {
        self.names().unwrap_or_default().iter().any(|name| name != skipped && self.is_data(name, 0))
    }

    fn is_data(&self, name: &OsStr, depth: usize) -> bool {
        match self.child(name) {
            Ok(child) if depth < MOST_DEPTH => {
                child.names().unwrap_or_default().iter().any(|name| child.is_data(name, depth + 1))
            }
            _ => self.stand_in(name).is_none(),
        }
    }

    /// Moves into `other` all that it lacks, except the relative paths in `kept`.
    pub fn merge_into(&self, other: &Self, kept: &[&Path]) -> io::Result<()> {
        self.merge_below(other, kept, Path::new(""))
    }

    fn merge_below(&self, other: &Self, kept: &[&Path], relative: &Path) -> io::Result<()> {
        for name in self.names()? {
            let path = relative.join(&name);
            if kept.contains(&path.as_path()) || path.iter().count() > MOST_DEPTH {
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
