//! The built-in embedding engine, which runs a BERT or ModernBERT model in 8 bits and needs no other software.

use std::sync::Arc;

use super::{
    Context, Embedder, Error,
    adapter::{self, Adapter},
    bert::{self, Bert},
    cannot_read,
    encoder::{Encoder, Scratch},
    folder::{ModelFolder, Pooling},
    hub, integrity,
    kernel::Kernel,
    linear,
    modern_bert::{self, ModernBert},
    tokenizer::{self, Tokenizer},
    weights::TensorFile,
};
use crate::cache::{CacheLocation, MappedCache};

/// The version of a packed model's format. Increment it whenever the sections of the cache file change.
const FORMAT: u32 = 2;
/// How many tokens are gathered for one forward pass: enough that the weights are seldom reread, and few
/// enough that the hidden states stay in the CPU cache.
const TOKENS_PER_PASS: usize = 2 * linear::TOKENS_PER_CHUNK;

pub(super) struct BuiltIn {
    id: String,
    tokenizer: Tokenizer,
    encoder: Box<dyn Encoder>,
    pooling: Pooling,
}

impl BuiltIn {
    /// Loads the model in `folder`. The first load packs the vocabulary and the 8-bit layers into a cache
    /// file, and later loads only map that file.
    pub fn load(id: &str, folder: &ModelFolder, adapter: Option<&Adapter>) -> Result<Self, Error> {
        let config: serde_json::Value = folder.json("config.json")?;
        let unsupported = format!("the built-in engine cannot run a model of type {}", config["model_type"]);
        let kernel = Kernel::fastest();
        let location = cache_location(folder, kernel, adapter);
        let open_weights = || TensorFile::open(&folder.path(folder.weights));
        let (cache, encoder): (_, Box<dyn Encoder>) = if config["model_type"] == "modernbert" {
            let config: modern_bert::Config = serde_json::from_value(config).context(unsupported)?;
            config.check()?;
            let weights = open_weights()?;
            let cache =
                open_or_pack(&location, folder, || modern_bert::pack(&config, kernel, &weights, adapter))?;
            (cache.clone(), Box::new(ModernBert::new(config, kernel, weights, cache)?))
        } else {
            let config: bert::Config = serde_json::from_value(config).context(unsupported)?;
            config.check()?;
            let weights = open_weights()?;
            let cache = open_or_pack(&location, folder, || bert::pack(&config, kernel, &weights))?;
            (cache.clone(), Box::new(Bert::new(config, kernel, weights, cache)?))
        };
        let max_tokens = folder.max_tokens()?.min(encoder.max_tokens());
        let unreadable = |error| Error(format!("{}: {error}", cannot_read(&folder.path("tokenizer.json"))));
        let tokenizer = Tokenizer::new(cache, max_tokens).map_err(unreadable)?;
        // The id includes the adapter's hash, because another adapter gives other vectors.
        let id = adapter.map_or_else(|| format!("{id}/8"), |_| format!("{id}/8+{}", adapter::VERSION));
        // The adapter is trained on the first token, and a copy of the model may lack the optional file that says so.
        let pooling = if adapter.is_some() { Pooling::FirstToken } else { folder.pooling()? };
        Ok(Self { id, tokenizer, encoder, pooling })
    }
}

/// Maps the packed model at `location`. If there is none, first packs the tokenizer in `folder`, followed by
/// the sections that `pack_encoder` returns.
fn open_or_pack(
    location: &CacheLocation,
    folder: &ModelFolder,
    pack_encoder: impl FnOnce() -> Result<Vec<Vec<u8>>, Error>,
) -> Result<Arc<MappedCache>, Error> {
    if let Some(cache) = location.open() {
        return Ok(Arc::new(cache));
    }
    let mut sections = Vec::from(tokenizer::pack(&folder.read("tokenizer.json")?));
    sections.extend(pack_encoder()?);
    // Another process may have written the file meanwhile. Using that file lets both processes share its
    // memory.
    Ok(Arc::new(location.open().unwrap_or_else(|| location.store(&sections))))
}

/// Returns where the packed form of the model in `folder` is cached.
fn cache_location(folder: &ModelFolder, kernel: Kernel, adapter: Option<&Adapter>) -> CacheLocation {
    let stamp = |file| folder.path(file).metadata().ok().map(|file| integrity::stamp(&file));
    let sources = [folder.weights, "config.json", "tokenizer.json"].map(stamp);
    // The key includes the kernel's weight layout, because machines that share a home folder may have
    // different processors.
    let key = format!("{:?} {} {}", std::path::absolute(&folder.root).ok(), adapter.is_some(), kernel.block);
    CacheLocation::new(hub::assets_folder(), &key, &format!("{FORMAT} {sources:?} {}", adapter::VERSION))
}

impl Embedder for BuiltIn {
    fn id(&self) -> &str {
        &self.id
    }

    fn embed(&self, texts: &[&str]) -> Result<Vec<Vec<f32>>, Error> {
        let sequences: Result<Vec<_>, _> = texts.iter().map(|text| self.tokenizer.encode(text)).collect();
        let sequences = sequences.map_err(|error| Error(format!("the tokenizer failed: {error}")))?;
        if sequences.iter().any(|tokens| tokens.is_empty()) {
            bail!("the tokenizer gave no tokens");
        }
        let mut tokens_in_pass = 0;
        let passes = sequences.split_inclusive(|tokens| {
            tokens_in_pass += tokens.len();
            let full = tokens_in_pass >= TOKENS_PER_PASS;
            if full {
                tokens_in_pass = 0;
            }
            full
        });
        let mut vectors = Vec::with_capacity(texts.len());
        let mut scratch = Scratch::default();
        for pass in passes {
            vectors.extend(self.encoder.encode(pass, self.pooling, &mut scratch)?);
        }
        Ok(vectors)
    }
}
