//! Files that are made once, then mapped by every process that needs them.
//!
//! They are caches: one that is missing, stale or damaged is made again. No file is ever rewritten,
//! since another process may have it mapped. A newer one gets a new name, and the older is deleted.
//!
//! A file is a header of 64-bit words (a checksum of all the rest, a hash of the stamp, the number
//! of sections, and the length of each), then the sections. Each part starts on a cache line.

use std::{
    fs::{self, File},
    io::{self, BufRead, BufReader, Read, Write},
    ops::Range,
    path::{Path, PathBuf},
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use bytemuck::Pod;
use memmap2::{Mmap, MmapMut};
use xxhash_rust::xxh3::{Xxh3Default, xxh3_64};

const LINE: usize = 64;
const WORD: usize = size_of::<u64>();
const EXTENSION: &str = "kept";
/// A file that nothing has opened for this long goes when another is made beside it.
const LIFE: Duration = Duration::from_secs(60 * 24 * 60 * 60);

/// Where one thing is kept.
#[derive(Debug, Clone)]
pub(crate) struct Place {
    folder: PathBuf,
    prefix: String,
    stamp: u64,
}

pub(crate) struct Kept {
    map: Mmap,
    sections: Vec<Range<usize>>,
}

impl Place {
    /// `key` says which thing it is, and `stamp` what it must have been made from.
    pub fn new(folder: PathBuf, key: &str, stamp: &str) -> Self {
        let prefix = format!("{:016x}-", xxh3_64(key.as_bytes()));
        Self { folder, prefix, stamp: xxh3_64(stamp.as_bytes()) }
    }

    /// All the folder's kept files, in order of key and then of age, oldest first.
    fn files(&self) -> Vec<PathBuf> {
        let paths = self.folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
        let mut files: Vec<_> = paths.filter(|path| path.extension() == Some(EXTENSION.as_ref())).collect();
        files.sort_unstable();
        files
    }

    fn owns(&self, path: &Path) -> bool {
        path.file_name().is_some_and(|name| name.to_string_lossy().starts_with(&self.prefix))
    }

    /// The newest sound file.
    pub fn open(&self) -> Option<Kept> {
        self.files().iter().rev().filter(|path| self.owns(path)).find_map(|path| {
            let kept = self.read(path).inspect_err(|error| tracing::debug!(?path, %error, "passed over"));
            kept.ok()
        })
    }

    fn read(&self, path: &Path) -> io::Result<Kept> {
        let (file, mut start) = (File::open(path)?, [0u64; 2]);
        // Read, not mapped, so that checking it makes none of it resident.
        let mut reader = BufReader::with_capacity(1 << 16, &file);
        reader.read_exact(bytemuck::bytes_of_mut(&mut start))?;
        if start[1] != self.stamp {
            return Err(io::Error::other("it was made from something else"));
        }
        let mut sum = Xxh3Default::new();
        sum.update(bytemuck::bytes_of(&start[1]));
        while let bytes @ [_, ..] = reader.fill_buf()? {
            let read = bytes.len();
            sum.update(bytes);
            reader.consume(read);
        }
        if start[0] != sum.digest() {
            return Err(io::Error::other("it is damaged, or still being written"));
        }
        let _ = File::options().write(true).open(path).and_then(|file| file.set_modified(SystemTime::now()));
        Kept::map(&file)
    }

    /// Writes a file. Where that fails, this process holds the sections in its own memory.
    pub fn keep(&self, sections: &[impl AsRef<[u8]>]) -> Kept {
        let time = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos();
        let path = self.folder.join(format!("{}{time:016x}-{}.{EXTENSION}", self.prefix, std::process::id()));
        let is_unused = |file: &Path| {
            let used = file.metadata().and_then(|file| file.modified());
            used.is_ok_and(|used| used.elapsed().is_ok_and(|age| age > LIFE))
        };
        let older = self.files();
        match self.write(&path, sections) {
            Ok(kept) => {
                // Windows may refuse to delete a file that is mapped. The next one to be made tries again.
                let unwanted = older.iter().filter(|file| self.owns(file) || is_unused(file));
                unwanted.for_each(|file| drop(fs::remove_file(file)));
                kept
            }
            Err(error) => {
                tracing::info!(?path, %error, "cannot be kept, so each start makes it again");
                let _ = fs::remove_file(&path);
                Kept::in_memory(sections)
            }
        }
    }

    fn write(&self, path: &Path, sections: &[impl AsRef<[u8]>]) -> io::Result<Kept> {
        fs::create_dir_all(&self.folder)?;
        let mut options = File::options();
        #[cfg(unix)]
        std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
        let mut file = options.read(true).write(true).create_new(true).open(path)?;
        let (mut header, mut sum) = (header(self.stamp, sections), Xxh3Default::new());
        pieces(&header, sections).skip(1).for_each(|piece| sum.update(piece));
        header[0] = sum.digest();
        pieces(&header, sections).try_for_each(|piece| file.write_all(piece))?;
        Kept::map(&file)
    }
}

fn header(stamp: u64, sections: &[impl AsRef<[u8]>]) -> Vec<u64> {
    let lengths = sections.iter().map(|section| section.as_ref().len() as u64);
    let mut words: Vec<_> = [0, stamp, sections.len() as u64].into_iter().chain(lengths).collect();
    words.resize(words.len().next_multiple_of(LINE / WORD), 0);
    words
}

/// A file's bytes. The checksum is the first piece.
fn pieces<'a>(header: &'a [u64], sections: &'a [impl AsRef<[u8]>]) -> impl Iterator<Item = &'a [u8]> {
    let padded =
        |section: &'a [u8]| [section, &[0; LINE][..section.len().next_multiple_of(LINE) - section.len()]];
    let (checksum, rest) = bytemuck::cast_slice(header).split_at(WORD);
    [checksum, rest].into_iter().chain(sections.iter().map(AsRef::as_ref).flat_map(padded))
}

impl Kept {
    fn map(file: &File) -> io::Result<Self> {
        #[allow(unsafe_code)]
        // SAFETY: a map is sound while its file is unchanged. This one is whole, and is never written again.
        let map = unsafe { Mmap::map(file) }?;
        Self::new(map).ok_or_else(|| io::Error::other("its sections do not fit it"))
    }

    fn new(map: Mmap) -> Option<Self> {
        let words: &[u64] = bytemuck::try_cast_slice(&map).ok()?;
        let lengths = words.get(3..)?.get(..usize::try_from(*words.get(2)?).ok()?)?;
        let mut end = (3 + lengths.len()) * WORD;
        let next = |&length: &u64| {
            let start = end.next_multiple_of(LINE);
            end = start.checked_add(usize::try_from(length).ok()?).filter(|end| *end <= map.len())?;
            Some(start..end)
        };
        let sections = lengths.iter().map(next).collect::<Option<_>>()?;
        Some(Self { map, sections })
    }

    pub fn in_memory(sections: &[impl AsRef<[u8]>]) -> Self {
        let header = header(0, sections);
        let map = MmapMut::map_anon(pieces(&header, sections).map(<[u8]>::len).sum()).and_then(|mut map| {
            let mut rest = &mut map[..];
            pieces(&header, sections).try_for_each(|piece| rest.write_all(piece))?;
            map.make_read_only()
        });
        map.ok().and_then(Self::new).expect("out of memory")
    }

    /// The section at `position`, as the type that it was made from.
    pub fn section<T: Pod>(&self, position: usize) -> &[T] {
        bytemuck::cast_slice(&self.map[self.sections[position].clone()])
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn sections(kept: &Kept) -> Vec<Vec<u8>> {
        (0..kept.sections.len()).map(|position| kept.section(position).to_vec()).collect()
    }

    proptest! {

        #[test]
        fn a_file_opens_whole_or_not_at_all(
            made in prop::collection::vec(prop::collection::vec(any::<u8>(), 0..200), 0..9),
            at in any::<prop::sample::Index>(),
        ) {
            let folder = tempfile::tempdir().unwrap();
            let place = |key, stamp| Place::new(folder.path().join("new"), key, stamp);
            prop_assert_eq!(&sections(&Kept::in_memory(&made)), &made);
            prop_assert_eq!(&sections(&place("key", "stamp").keep(&made)), &made);
            prop_assert_eq!(&sections(&place("key", "stamp").open().unwrap()), &made);
            prop_assert!(place("key", "other").open().is_none() && place("other", "stamp").open().is_none());

            let path = &place("key", "stamp").files()[0];
            let mut bytes = fs::read(path).unwrap();
            let at = at.index(bytes.len());
            bytes[at] ^= 1;
            for damaged in [&bytes[..], &bytes[..at]] {
                fs::write(path, damaged).unwrap();
                prop_assert!(place("key", "stamp").open().is_none());
            }
        }
    }

    #[test]
    fn a_new_file_replaces_its_own_kind_and_what_is_long_unused() {
        let folder = tempfile::tempdir().unwrap();
        let place = |key| Place::new(folder.path().into(), key, "");
        fs::write(folder.path().join("notes.txt"), "").unwrap();
        ["own", "used", "unused"].into_iter().for_each(|key| drop(place(key).keep(&[b"old"])));
        for entry in folder.path().read_dir().unwrap() {
            let file = File::options().write(true).open(entry.unwrap().path()).unwrap();
            file.set_modified(SystemTime::now() - 2 * LIFE).unwrap();
        }
        let (in_use, _) = (place("own").open().unwrap(), place("used").open().unwrap());
        place("own").keep(&[b"new"]);
        assert_eq!(sections(&in_use), [b"old"]);
        assert_eq!(sections(&place("own").open().unwrap()), [b"new"]);
        assert!(place("used").open().is_some() && place("unused").open().is_none());
        assert!(folder.path().join("notes.txt").exists());
        assert!(cfg!(windows) || place("own").files().len() == 2);
    }

    #[test]
    fn what_cannot_be_written_is_held_in_memory() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let place = Place::new(file.path().join("under a file"), "", "");
        assert_eq!(sections(&place.keep(&[b"held"])), [b"held"]);
    }
}
