//! The default model's vectors for the phrasebook's use cases. They are made beforehand, by the example
//! `phrasebook_vectors`, because embedding the phrasings would take longer than embedding the tools.
//!
//! The file has three parts, in little-endian numbers:
//!
//! 1. A hash of the model's id, and the number of use cases, in 8 bytes each.
//! 2. For each use case, a hash of its text in 8 bytes and the number of its vector in 4, sorted by hash.
//! 3. The vectors, with one signed byte for each component. They are in the phrasebook's order, so that one
//!    server's vectors occupy few pages of memory.

use xxhash_rust::xxh3::xxh3_64;

use super::FILES;
use crate::{
    Vector,
    embed::{Embedder, Error},
    simd::normalize,
    space::{mean, phrasing_texts},
};

const FILE: &[u8] = include_bytes!("../../data/phrasebook.vectors");
const ENTRY_BYTES: usize = 12;

/// A table from the text of a use case to its vector.
#[derive(Clone, Copy)]
pub(crate) struct PreparedVectors {
    entries: &'static [[u8; ENTRY_BYTES]],
    components: &'static [u8],
}

impl PreparedVectors {
    /// Returns the built-in table, if it was made by the model with this id.
    pub fn for_model(id: &str) -> Option<Self> {
        let rest = FILE.strip_prefix(&xxh3_64(id.as_bytes()).to_le_bytes())?;
        let (count, rest) = rest.split_first_chunk()?;
        let (entries, components) =
            rest.split_at_checked(u64::from_le_bytes(*count) as usize * ENTRY_BYTES)?;
        Some(Self { entries: entries.as_chunks().0, components })
    }

    /// Returns the vector of `use_case`, or `None` if the table lacks it.
    pub fn get(&self, use_case: &str) -> Option<Vector> {
        let found = self.entries.binary_search_by(|entry| entry[..8].cmp(&key(use_case))).ok()?;
        let number = u32::from_le_bytes(*self.entries[found].last_chunk()?) as usize;
        let width = self.components.len() / self.entries.len();
        let bytes = &self.components[number * width..][..width];
        let mut vector: Vec<_> = bytes.iter().map(|&byte| f32::from(byte as i8)).collect();
        normalize(&mut vector);
        Some(vector.into())
    }
}

/// Hashes the texts as they are embedded, so that a vector is made again if the preparation of texts changes.
fn key(use_case: &str) -> [u8; 8] {
    xxh3_64(phrasing_texts(use_case).join("\t").as_bytes()).to_le_bytes()
}

fn use_cases() -> impl Iterator<Item = &'static str> {
    FILES.iter().flat_map(|file| file.lines().skip(1)).filter_map(|row| Some(row.split_once('\t')?.1))
}

/// Returns the contents of `data/phrasebook.vectors` for `model`. Only use cases that the present file lacks
/// are embedded, on all processor cores.
pub fn phrasebook_vectors(model: &dyn Embedder) -> Result<Vec<u8>, Error> {
    let present = PreparedVectors::for_model(model.id());
    let quantized = |use_case: &&str| {
        let embed = || {
            let texts = phrasing_texts(use_case);
            let vectors = model.embed(&Vec::from_iter(texts.iter().map(String::as_str)))?;
            Ok(mean(&Vec::from_iter(vectors.into_iter().map(Vector::from))))
        };
        let vector = present.and_then(|table| table.get(use_case)).map_or_else(embed, Ok)?;
        let largest = vector.iter().fold(0.0, |largest, x| x.abs().max(largest));
        Ok(vector.iter().map(|x| (x / largest * 127.0).round() as i8 as u8).collect())
    };
    let use_cases: Vec<_> = use_cases().collect();
    let share = use_cases.len().div_ceil(std::thread::available_parallelism().map_or(1, usize::from));
    let vectors: Result<Vec<Vec<Vec<u8>>>, Error> = std::thread::scope(|scope| {
        let shares =
            use_cases.chunks(share).map(|share| scope.spawn(|| share.iter().map(quantized).collect()));
        Vec::from_iter(shares)
            .into_iter()
            .map(|thread| thread.join().expect("embedding does not panic"))
            .collect()
    });

    let entry = |(use_case, number): (&&str, u32)| [&key(use_case)[..], &number.to_le_bytes()].concat();
    let mut entries: Vec<_> = use_cases.iter().zip(0..).map(entry).collect();
    entries.sort_unstable();
    let header = [xxh3_64(model.id().as_bytes()), entries.len() as u64].map(u64::to_le_bytes);
    Ok([header.concat(), entries.concat(), vectors?.concat().concat()].concat())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        embed::{DEFAULT_MODEL, downloaded},
        simd::dot,
    };

    #[tokio::test]
    async fn the_file_has_the_default_models_vector_for_every_use_case() {
        const REMEDY: &str = "run the example phrasebook_vectors";
        let model = downloaded(DEFAULT_MODEL).await.load().unwrap();
        let table = PreparedVectors::for_model(model.id()).expect(REMEDY);
        assert!(use_cases().all(|use_case| table.get(use_case).is_some()), "{REMEDY}");
        for use_case in use_cases().step_by(500) {
            let embed = |text: &String| Vector::from(model.embed(&[text]).unwrap().remove(0));
            let fresh = mean(&Vec::from_iter(phrasing_texts(use_case).iter().map(embed)));
            assert!(dot(&fresh, &table.get(use_case).unwrap()) > 0.99, "{use_case}");
        }
        assert!(PreparedVectors::for_model("another model").is_none());
    }
}
