//! Detects damaged model weights before their vectors are stored. A stored vector would stay wrong even after
//! the model's file is repaired.

#[cfg(unix)]
use std::os::unix::fs::MetadataExt;
use std::{
    fs::{self, File, Metadata},
    io::{self, Read, Seek, SeekFrom},
    path::{Path, PathBuf},
    time::SystemTime,
};

use sha2::{Digest, Sha256};

use super::{Context, DEFAULT_REVISION, Embedder, Error, cannot_read};

/// The SHA-256 checksum of the default model's weights. It verifies a copy that came from a mirror, or without
/// a recorded checksum.
const DEFAULT_SHA256: &str = "f3ea88b230492811046145513710e76b4cc8c2ad49e8708da0e7247e548903be";
const RECORD_EXTENSION: &str = "checked";
/// A weights file that ends with this many zero bytes counts as damaged. No real model ends that way, but an
/// interrupted write can.
const ZERO_TAIL: usize = 4 << 10;

pub(super) fn sha256(path: &Path) -> io::Result<String> {
    let mut file = File::open(path)?;
    let mut hash = Sha256::new();
    let mut buffer = vec![0; 1 << 16];
    while let read @ 1.. = file.read(&mut buffer)? {
        hash.update(&buffer[..read]);
    }
    Ok(hex::encode(hash.finalize()))
}

pub(super) fn is_sha256(text: &str) -> bool {
    text.len() == 64 && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// Records, in a `.checked` file beside `path`, that the file in its current state has the checksum `sum`. If
/// the record cannot be written, the file is hashed again on each load.
pub(super) fn record(path: &Path, sum: &str) {
    if let Ok(metadata) = path.metadata() {
        let _ = fs::write(path.with_added_extension(RECORD_EXTENSION), format!("{sum} {}", stamp(&metadata)));
    }
}

/// Returns a string that changes whenever the file changes. On Unix the string includes the inode's change
/// time, which programs cannot set back.
pub(super) fn stamp(file: &Metadata) -> String {
    #[cfg(unix)]
    let changed = (file.ctime(), file.ctime_nsec());
    #[cfg(not(unix))]
    let changed = file.created().ok();
    format!("{} {:?} {changed:?}", file.len(), file.modified().ok())
}

/// Where a model's files came from.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Origin {
    Hub,
    UserFolder,
}

/// A weights file that has passed the checks for damage.
pub(super) struct VerifiedWeights {
    path: PathBuf,
    file: File,
    modified: Option<SystemTime>,
    origin: Origin,
}

impl VerifiedWeights {
    /// Checks the weights file at `path`. A file from the hub must match its published checksum. A file
    /// without a known checksum, such as the user's own model, must only not end in zeros.
    pub fn check(path: &Path, origin: Origin) -> Result<Self, Error> {
        let file = File::open(path).context(cannot_read(path))?;
        let metadata = file.metadata().context(cannot_read(path))?;
        let weights = Self { path: path.to_owned(), modified: metadata.modified().ok(), file, origin };
        let record = fs::read_to_string(path.with_added_extension(RECORD_EXTENSION)).unwrap_or_default();
        let (recorded, recorded_stamp) = record.split_once(' ').unwrap_or_default();
        // The hub's own clients store a symbolic link to a file whose name is its checksum.
        let link = fs::read_link(path).unwrap_or_default();
        let published =
            path.parent().filter(|folder| folder.ends_with(DEFAULT_REVISION)).map(|_| DEFAULT_SHA256);
        let sums = [published, link.file_name().and_then(|name| name.to_str()), Some(recorded)];
        match sums.into_iter().flatten().find(|sum| is_sha256(sum) && origin == Origin::Hub) {
            None if weights.ends_in_zeros() => return Err(weights.damaged("it ends in zeros")),
            Some(sum) if recorded != sum || recorded_stamp != stamp(&metadata) => {
                if sha256(path).context(cannot_read(path))? != sum {
                    return Err(weights.damaged("its checksum is not the published one"));
                }
                self::record(path, sum);
            }
            _ => {}
        }
        Ok(weights)
    }

    fn ends_in_zeros(&self) -> bool {
        let mut file = &self.file;
        let mut tail = [1; ZERO_TAIL];
        let read = file.seek(SeekFrom::End(-(ZERO_TAIL as i64))).and_then(|_| file.read_exact(&mut tail));
        read.is_ok() && tail == [0; ZERO_TAIL]
    }

    fn damaged(&self, symptom: &str) -> Error {
        let or_delete =
            if self.origin == Origin::Hub { ", or delete it to have it downloaded again" } else { "" };
        Error(format!("{} is damaged: {symptom}. Replace it{or_delete}", self.path.display()))
    }
}

/// Returns true if `vector` has a direction: it is neither empty nor zero, and contains no NaN or infinity.
pub(super) fn is_usable(vector: &[f32]) -> bool {
    vector.iter().map(|x| x * x).sum::<f32>().is_normal()
}

/// An embedder that fails if its weights file changes while in use, or if its engine returns unusable
/// vectors.
pub(super) struct Guarded {
    pub engine: Box<dyn Embedder>,
    pub weights: VerifiedWeights,
}

impl Embedder for Guarded {
    fn id(&self) -> &str {
        self.engine.id()
    }

    fn embed(&self, texts: &[&str]) -> Result<Vec<Vec<f32>>, Error> {
        let vectors = self.engine.embed(texts);
        // The built-in engine reads word embeddings from the file as it runs, so a write to the file changes
        // the running model.
        if self.weights.file.metadata().and_then(|file| file.modified()).ok() != self.weights.modified {
            bail!("{} was changed while in use, and may be damaged", self.weights.path.display());
        }
        let vectors = vectors?;
        if !vectors.iter().all(|vector| is_usable(vector)) {
            return Err(self.weights.damaged("it gives vectors that are not numbers"));
        }
        Ok(vectors)
    }
}
