//! The built-in embedding engine, which runs a BERT model in 8 bits and needs no other software.

use std::sync::Arc;

use super::{
    Context, Embedder, Error,
    adapter::{self, Adapter},
    bert::{self, Bert, Config, Scratch},
    cannot_read,
    folder::{ModelFolder, Pooling},
    hub, integrity,
    kernel::Kernel,
    linear,
    tokenizer::{self, Tokenizer},
    weights::TensorFile,
};
use crate::{
    cache::CacheLocation,
    simd::{add_scaled, normalize},
};

/// The version of a packed model's format. Increment it whenever the sections of the cache file change.
const FORMAT: u32 = 1;
/// How many tokens are gathered for one forward pass: enough that the weights are seldom reread, and few
/// enough that the hidden states stay in the CPU cache.
const TOKENS_PER_PASS: usize = 2 * linear::TOKENS_PER_CHUNK;

pub(super) struct BuiltIn {
    id: String,
    tokenizer: Tokenizer,
    bert: Bert,
    pooling: Pooling,
}

impl BuiltIn {
    /// Loads the model in `folder`. The first load packs the vocabulary and the 8-bit layers into a cache
    /// file, and later loads only map that file.
    pub fn load(id: &str, folder: &ModelFolder, adapter: Option<&Adapter>) -> Result<Self, Error> {
        let kind: serde_json::Value = folder.json("config.json")?;
        let config: Config = serde_json::from_value(kind.clone())
            .context(format_args!("the built-in engine cannot run a model of type {}", kind["model_type"]))?;
        config.check()?;
        let kernel = Kernel::fastest();
        let location = cache_location(folder, kernel, adapter);
        let weights = TensorFile::open(&folder.path(folder.weights))?;
        let cache = Arc::new(match location.open() {
            Some(cache) => cache,
            None => {
                let mut sections = Vec::from(tokenizer::pack(&folder.read("tokenizer.json")?));
                sections.extend(bert::pack(&config, kernel, &weights, adapter)?);
                // Another process may have written the file meanwhile. Using that file lets both processes
                // share its memory.
                location.open().unwrap_or_else(|| location.store(&sections))
            }
        });
        let bert = Bert::new(config, kernel, weights, cache.clone())?;
        let max_tokens = folder.max_tokens()?.min(bert.max_tokens());
        let unreadable = |error| Error(format!("{}: {error}", cannot_read(&folder.path("tokenizer.json"))));
        let tokenizer = Tokenizer::new(cache, max_tokens).map_err(unreadable)?;
        Ok(Self { id: format!("{id}/8"), tokenizer, bert, pooling: folder.pooling()? })
    }

    /// Pools the hidden states of one text's tokens into the text's unit vector.
    fn pool(&self, states: &[f32]) -> Vec<f32> {
        let mut vector = vec![0.0; self.bert.width()];
        let tokens = match self.pooling {
            Pooling::Mean => usize::MAX,
            Pooling::FirstToken => 1,
        };
        for state in states.chunks(vector.len()).take(tokens) {
            add_scaled(&mut vector, state, 1.0);
        }
        normalize(&mut vector);
        vector
    }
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
            let mut rest = self.bert.forward(pass, &mut scratch)?;
            for tokens in pass {
                let (own, later) = rest.split_at(tokens.len() * self.bert.width());
                vectors.push(self.pool(own));
                rest = later;
            }
        }
        Ok(vectors)
    }
}
