//! Noticing damaged weights before their vectors are kept. A vector outlives the repair of its model.

use std::{
    fs::{self, File, Metadata},
    io::{self, Read, Seek, SeekFrom},
    path::{Path, PathBuf},
    time::SystemTime,
};

use sha2::{Digest, Sha256};

use super::{Context, Embedder, Error};

/// The SHA-256 of the default models' weights, by commit, for copies that came with no record of it.
const PUBLISHED: [(&str, &str); 3] = [
    (
        "1110a243fdf4706b3f48f1d95db1a4f5529b4d41/model.safetensors",
        "53aa51172d142c89d9012cce15ae4d6cc0ca6895895114379cacb4fab128d9db",
    ),
    (
        "e8f8c211226b894fcb81acc59f3b34ba3efd5f42/model.safetensors",
        "eaa086f0ffee582aeb45b36e34cdd1fe2d6de2bef61f8a559a1bbc9bd955917b",
    ),
    (
        "751bff37182d3f1213fa05d7196b954e230abad9/onnx/model_quantized.onnx",
        "afdb6f1a0e45b715d0bb9b11772f032c399babd23bfc31fed1c170afc848bdb1",
    ),
];
/// No model ends with this many zero bytes, but a file does whose writing was cut short.
const ZERO_TAIL: usize = 4 << 10;

pub(super) fn sha256(path: &Path) -> io::Result<String> {
    let (mut file, mut hash, mut buffer) = (File::open(path)?, Sha256::new(), vec![0; 1 << 16]);
    while let read @ 1.. = file.read(&mut buffer)? {
        hash.update(&buffer[..read]);
    }
    Ok(hash.finalize().iter().map(|byte| format!("{byte:02x}")).collect())
}

pub(super) fn is_sha256(text: &str) -> bool {
    text.len() == 64 && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// Notes beside a file that it has this sum, as it is now. A cache that cannot be written is checked each time.
pub(super) fn record(path: &Path, sum: &str) {
    let _ = path.metadata().and_then(|file| fs::write(record_of(path), format!("{sum} {}", stamp(&file))));
}

fn record_of(path: &Path) -> PathBuf {
    path.with_added_extension("checked")
}

/// Changes whenever the file does. On Unix, a program cannot set it back.
pub(super) fn stamp(file: &Metadata) -> String {
    #[cfg(unix)]
    let changed =
        (std::os::unix::fs::MetadataExt::ctime(file), std::os::unix::fs::MetadataExt::ctime_nsec(file));
    #[cfg(not(unix))]
    let changed = file.created().ok();
    format!("{} {:?} {changed:?}", file.len(), file.modified().ok())
}

/// A model's weights, found sound.
pub(super) struct Weights {
    path: PathBuf,
    file: File,
    modified: Option<SystemTime>,
    from_hub: bool,
}

impl Weights {
    /// A file `from_hub` must have the sum that it was published with. One of the user's own has none.
    pub fn check(path: &Path, from_hub: bool) -> Result<Self, Error> {
        let unreadable = format!("cannot read {}", path.display());
        let file = File::open(path).context(&unreadable)?;
        let metadata = file.metadata().context(&unreadable)?;
        let weights = Self { path: path.to_owned(), modified: metadata.modified().ok(), file, from_hub };
        let record = fs::read_to_string(record_of(path)).unwrap_or_default();
        let (recorded, checked_as) = record.split_once(' ').unwrap_or_default();
        // The hub's own clients link to a file that is named by its sum.
        let link = fs::read_link(path).unwrap_or_default();
        let published = PUBLISHED.iter().find(|(file, _)| path.ends_with(file)).map(|(_, sum)| *sum);
        let sums = [published, link.file_name().and_then(|name| name.to_str()), Some(recorded)];
        let sum = sums.into_iter().flatten().find(|sum| is_sha256(sum) && from_hub);
        if sum.is_none() && weights.ends_in_zeros() {
            return Err(weights.damaged("it ends in zeros"));
        }
        if let Some(sum) = sum
            && checked_as != stamp(&metadata)
        {
            if sha256(path).context(&unreadable)? != sum {
                return Err(weights.damaged("its checksum is not the published one"));
            }
            self::record(path, sum);
        }
        Ok(weights)
    }

    fn ends_in_zeros(&self) -> bool {
        let (mut file, mut tail) = (&self.file, [1; ZERO_TAIL]);
        file.seek(SeekFrom::End(-(ZERO_TAIL as i64))).and_then(|_| file.read_exact(&mut tail)).is_ok()
            && tail == [0; ZERO_TAIL]
    }

    fn damaged(&self, sign: &str) -> Error {
        let or_delete = if self.from_hub { ", or delete it to have it downloaded again" } else { "" };
        Error(format!("{} is damaged: {sign}. Replace it{or_delete}", self.path.display()))
    }

    /// `engine`, which runs these weights, with each of its answers checked.
    pub fn guard(self, engine: Box<dyn Embedder>) -> Box<dyn Embedder> {
        Box::new(Guarded { engine, weights: self })
    }
}

/// Whether a vector has a direction: it is neither empty nor zero, and holds no NaN or infinity.
pub(super) fn is_usable(vector: &[f32]) -> bool {
    vector.iter().map(|x| x * x).sum::<f32>().is_normal()
}

struct Guarded {
    engine: Box<dyn Embedder>,
    weights: Weights,
}

impl Embedder for Guarded {
    fn id(&self) -> &str {
        self.engine.id()
    }

    fn embed(&self, texts: &[&str]) -> Result<Vec<Vec<f32>>, Error> {
        let (vectors, weights) = (self.engine.embed(texts), &self.weights);
        // Words are looked up in the file, so a write to it changes the running model.
        if weights.file.metadata().and_then(|file| file.modified()).ok() != weights.modified {
            return Err(Error(format!(
                "{} was changed while in use, and may be damaged",
                weights.path.display()
            )));
        }
        let vectors = vectors?;
        if !vectors.iter().all(|vector| is_usable(vector)) {
            return Err(weights.damaged("it gives vectors that are not numbers"));
        }
        Ok(vectors)
    }
}
