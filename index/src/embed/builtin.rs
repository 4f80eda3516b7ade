//! The engine that needs nothing installed.

use std::sync::Arc;

use super::{
    Context, Embedder, Error,
    adapter::{self, Adapter},
    bert::{self, Bert, Config, Scratch},
    folder::{Folder, Pooling},
    hub, integrity,
    kernel::Kernel,
    linear,
    tokenizer::{self, Tokenizer},
    weights::Weights,
};
use crate::{
    kept::Place,
    simd::{add_scaled, normalize},
};

/// Counts the changes to what a packed model holds.
const FORMAT: u32 = 1;
/// Enough that the weights are seldom read, and few enough for the states to stay in cache.
const TOKENS_PER_PASS: usize = 2 * linear::TOKENS;

pub(super) struct BuiltIn {
    id: String,
    tokenizer: Tokenizer,
    bert: Bert,
    pooling: Pooling,
}

impl BuiltIn {
    /// The first load packs the model: its layers in 8 bits, and its vocabulary. Later ones map that.
    pub fn load(
        id: String,
        folder: &Folder,
        weights: &str,
        adapter: Option<&Adapter>,
    ) -> Result<Self, Error> {
        let kind: serde_json::Value = folder.json("config.json")?;
        let config: Config = serde_json::from_value(kind.clone())
            .context(format_args!("the built-in engine cannot run a model of type {}", kind["model_type"]))?;
        config.check()?;
        let kernel = Kernel::fastest();
        let place = place(folder, weights, kernel, adapter.is_some());
        let weights = Weights::open(&folder.path(weights))?;
        let kept = Arc::new(match place.open() {
            Some(kept) => kept,
            None => {
                let mut sections = Vec::from(tokenizer::pack(&folder.read("tokenizer.json")?));
                sections.extend(bert::pack(&config, kernel, &weights, adapter)?);
                // Processes often start together, and share memory only if they map the same file.
                place.open().unwrap_or_else(|| place.keep(&sections))
            }
        });
        let bert = Bert::new(config, kernel, weights, kept.clone())?;
        let tokenizer =
            Tokenizer::new(kept, folder.max_tokens()?.min(bert.max_tokens())).map_err(|error| {
                Error(format!("cannot read {}: {error}", folder.path("tokenizer.json").display()))
            })?;
        Ok(Self { id: format!("{id}/8"), tokenizer, bert, pooling: folder.pooling()? })
    }

    fn pool(&self, states: &[f32]) -> Vec<f32> {
        let mut vector = vec![0.0; self.bert.width()];
        let tokens = match self.pooling {
            Pooling::Mean => usize::MAX,
            Pooling::FirstToken => 1,
        };
        states.chunks(vector.len()).take(tokens).for_each(|state| add_scaled(&mut vector, state, 1.0));
        normalize(&mut vector);
        vector
    }
}

fn place(folder: &Folder, weights: &str, kernel: Kernel, is_adapted: bool) -> Place {
    let stamp = |file| folder.path(file).metadata().ok().map(|file| integrity::stamp(&file));
    let sources = [weights, "config.json", "tokenizer.json"].map(stamp);
    // Machines that share a home folder may differ in their kernels.
    let key = format!("{:?} {is_adapted} {}", std::path::absolute(&folder.0).ok(), kernel.block);
    Place::new(hub::assets(), &key, &format!("{FORMAT} {sources:?} {}", adapter::VERSION))
}

impl Embedder for BuiltIn {
    fn id(&self) -> &str {
        &self.id
    }

    fn embed(&self, texts: &[&str]) -> Result<Vec<Vec<f32>>, Error> {
        let encode = |text: &&str| {
            self.tokenizer.encode(text).map_err(|error| Error(format!("the tokenizer failed: {error}")))
        };
        let sequences = texts.iter().map(encode).collect::<Result<Vec<_>, _>>()?;
        if sequences.iter().any(|tokens| tokens.is_empty()) {
            return Err(Error("the tokenizer gave no tokens".into()));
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
        let (mut vectors, mut scratch) = (Vec::with_capacity(texts.len()), Scratch::default());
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
