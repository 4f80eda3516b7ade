//! Cache files that are built once and then memory-mapped by every process that needs them.
//!
//! A cache file that is missing, stale or damaged is built again. No file is ever rewritten, since another
//! process may have it mapped. A newer file gets a new name, and the older file is deleted.
//!
//! A file is a header of 64-bit words followed by sections of bytes. The header holds a checksum of the rest
//! of the file, a hash of the stamp (a string that identifies the file's sources), the number of sections,
//! and the length of each section. Each section starts on a cache line.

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

const CACHE_LINE: usize = 64;
const WORD: usize = size_of::<u64>();
const EXTENSION: &str = "kept";
/// How long a cache file may go unopened. An older file is deleted when another file is written to the same
/// folder.
const MAX_UNUSED_AGE: Duration = Duration::from_secs(60 * 24 * 60 * 60);

/// Identifies one cached item: its folder, the prefix of its files' names, and the stamp that a file must
/// have.
#[derive(Debug, Clone)]
pub(crate) struct CacheLocation {
    folder: PathBuf,
    prefix: String,
    stamp: u64,
}

/// A read-only list of byte sections, mapped from a cache file or held in anonymous memory.
pub(crate) struct MappedCache {
    map: Mmap,
    sections: Vec<Range<usize>>,
}

impl CacheLocation {
    /// Refers to the item called `key` in `folder`. `stamp` identifies the item's sources, and a file with a
    /// different stamp is stale.
    pub fn new(folder: PathBuf, key: &str, stamp: &str) -> Self {
        let prefix = format!("{:016x}-", xxh3_64(key.as_bytes()));
        Self { folder, prefix, stamp: xxh3_64(stamp.as_bytes()) }
    }

    /// Lists all cache files in the folder, sorted by key and then from oldest to newest.
    fn files(&self) -> Vec<PathBuf> {
        let paths = self.folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
        let mut files: Vec<_> = paths.filter(|path| path.extension() == Some(EXTENSION.as_ref())).collect();
        files.sort_unstable();
        files
    }

    fn owns(&self, path: &Path) -> bool {
        path.file_name().is_some_and(|name| name.to_string_lossy().starts_with(&self.prefix))
    }

    /// Maps this item's newest file that is neither stale nor damaged.
    pub fn open(&self) -> Option<MappedCache> {
        self.files().iter().rev().filter(|path| self.owns(path)).find_map(|path| {
            self.read(path).inspect_err(|error| tracing::debug!(?path, %error, "passed over")).ok()
        })
    }

    fn read(&self, path: &Path) -> io::Result<MappedCache> {
        let file = File::open(path)?;
        let mut start = [0u64; 2];
        // The file is verified by reading it, because verifying through the map would make all its pages
        // resident.
        let mut reader = BufReader::with_capacity(1 << 16, &file);
        reader.read_exact(bytemuck::bytes_of_mut(&mut start))?;
        let [checksum, stamp] = start;
        if stamp != self.stamp {
            return Err(io::Error::other("it was made from something else"));
        }
        let mut sum = Xxh3Default::new();
        sum.update(bytemuck::bytes_of(&stamp));
        while let bytes @ [_, ..] = reader.fill_buf()? {
            let read = bytes.len();
            sum.update(bytes);
            reader.consume(read);
        }
        if checksum != sum.digest() {
            return Err(io::Error::other("it is damaged, or still being written"));
        }
        // The modification time records the last use, which protects the file from deletion as unused.
        let _ = File::options().write(true).open(path).and_then(|file| file.set_modified(SystemTime::now()));
        MappedCache::map(&file)
    }

    /// Writes `sections` to a new cache file, maps the file, and deletes obsolete files. If writing fails,
    /// the sections are held in this process's memory instead.
    pub fn store(&self, sections: &[impl AsRef<[u8]>]) -> MappedCache {
        let time = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos();
        let path = self.folder.join(format!("{}{time:016x}-{}.{EXTENSION}", self.prefix, std::process::id()));
        let is_unused = |file: &Path| {
            let used = file.metadata().and_then(|file| file.modified());
            used.is_ok_and(|used| used.elapsed().is_ok_and(|age| age > MAX_UNUSED_AGE))
        };
        let older = self.files();
        match self.write(&path, sections) {
            Ok(cache) => {
                // Windows may refuse to delete a mapped file. The next call of `store` tries again.
                for file in older.iter().filter(|file| self.owns(file) || is_unused(file)) {
                    let _ = fs::remove_file(file);
                }
                cache
            }
            Err(error) => {
                tracing::info!(?path, %error, "cannot be kept, so each start makes it again");
                let _ = fs::remove_file(&path);
                MappedCache::in_memory(sections)
            }
        }
    }

    fn write(&self, path: &Path, sections: &[impl AsRef<[u8]>]) -> io::Result<MappedCache> {
        fs::create_dir_all(&self.folder)?;
        let mut options = File::options();
        #[cfg(unix)]
        std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
        let mut file = options.read(true).write(true).create_new(true).open(path)?;
        let mut header = header(self.stamp, sections);
        let mut sum = Xxh3Default::new();
        for piece in pieces(&header, sections).skip(1) {
            sum.update(piece);
        }
        header[0] = sum.digest();
        pieces(&header, sections).try_for_each(|piece| file.write_all(piece))?;
        MappedCache::map(&file)
    }
}

/// Returns a cache file's header, with zero in place of the checksum.
fn header(stamp: u64, sections: &[impl AsRef<[u8]>]) -> Vec<u64> {
    let lengths = sections.iter().map(|section| section.as_ref().len() as u64);
    let mut words: Vec<_> = [0, stamp, sections.len() as u64].into_iter().chain(lengths).collect();
    words.resize(words.len().next_multiple_of(CACHE_LINE / WORD), 0);
    words
}

/// Returns the bytes of a cache file as consecutive slices, padding included. The first slice is the
/// checksum.
fn pieces<'a>(header: &'a [u64], sections: &'a [impl AsRef<[u8]>]) -> impl Iterator<Item = &'a [u8]> {
    let padding = |len: usize| &[0; CACHE_LINE][..len.next_multiple_of(CACHE_LINE) - len];
    let padded = move |section: &'a [u8]| [section, padding(section.len())];
    let (checksum, rest) = bytemuck::cast_slice(header).split_at(WORD);
    [checksum, rest].into_iter().chain(sections.iter().map(AsRef::as_ref).flat_map(padded))
}

impl MappedCache {
    fn map(file: &File) -> io::Result<Self> {
        #[allow(unsafe_code)]
        // SAFETY: Mapping is sound as long as the file does not change. A cache file is complete before it is
        // mapped, and is never written again.
        let map = unsafe { Mmap::map(file) }?;
        Self::new(map).ok_or_else(|| io::Error::other("its sections do not fit it"))
    }

    /// Parses the header of `map`. Returns `None` if the sections that the header lists do not fit in the
    /// map.
    fn new(map: Mmap) -> Option<Self> {
        let words: &[u64] = bytemuck::try_cast_slice(&map).ok()?;
        let lengths = words.get(3..)?.get(..usize::try_from(*words.get(2)?).ok()?)?;
        let mut end = (3 + lengths.len()) * WORD;
        let next = |&length: &u64| {
            let start = end.next_multiple_of(CACHE_LINE);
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

    /// Returns the section at `position` as a slice of `T`, which must be the type that the section was
    /// written from.
    pub fn section<T: Pod>(&self, position: usize) -> &[T] {
        bytemuck::cast_slice(&self.map[self.sections[position].clone()])
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn sections(cache: &MappedCache) -> Vec<Vec<u8>> {
        (0..cache.sections.len()).map(|position| cache.section(position).to_vec()).collect()
    }

    proptest! {
        #[test]
        fn a_file_opens_whole_or_not_at_all(
            contents in prop::collection::vec(prop::collection::vec(any::<u8>(), 0..200), 0..9),
            offset in any::<prop::sample::Index>(),
        ) {
            let folder = tempfile::tempdir().unwrap();
            let location = |key, stamp| CacheLocation::new(folder.path().join("new"), key, stamp);
            prop_assert_eq!(&sections(&MappedCache::in_memory(&contents)), &contents);
            prop_assert_eq!(&sections(&location("key", "stamp").store(&contents)), &contents);
            prop_assert_eq!(&sections(&location("key", "stamp").open().unwrap()), &contents);
            prop_assert!(location("key", "other").open().is_none() && location("other", "stamp").open().is_none());

            let path = &location("key", "stamp").files()[0];
            let mut bytes = fs::read(path).unwrap();
            let offset = offset.index(bytes.len());
            bytes[offset] ^= 1;
            for damaged in [&bytes[..], &bytes[..offset]] {
                fs::write(path, damaged).unwrap();
                prop_assert!(location("key", "stamp").open().is_none());
            }
        }
    }

    #[test]
    fn a_new_file_replaces_older_files_of_its_key_and_long_unused_files() {
        let folder = tempfile::tempdir().unwrap();
        let location = |key| CacheLocation::new(folder.path().into(), key, "");
        fs::write(folder.path().join("notes.txt"), "").unwrap();
        for key in ["own", "used", "unused"] {
            location(key).store(&[b"old"]);
        }
        for entry in folder.path().read_dir().unwrap() {
            let file = File::options().write(true).open(entry.unwrap().path()).unwrap();
            file.set_modified(SystemTime::now() - 2 * MAX_UNUSED_AGE).unwrap();
        }
        let in_use = location("own").open().unwrap();
        location("used").open().unwrap();
        location("own").store(&[b"new"]);
        assert_eq!(sections(&in_use), [b"old"]);
        assert_eq!(sections(&location("own").open().unwrap()), [b"new"]);
        assert!(location("used").open().is_some() && location("unused").open().is_none());
        assert!(folder.path().join("notes.txt").exists());
        assert!(cfg!(windows) || location("own").files().len() == 2);
    }

    #[test]
    fn what_cannot_be_written_is_held_in_memory() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let location = CacheLocation::new(file.path().join("under a file"), "", "");
        assert_eq!(sections(&location.store(&[b"held"])), [b"held"]);
    }
}
