//! Reads the files of a model folder in the sentence-transformers layout.

use std::path::PathBuf;

use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{Context, Error, cannot_read};

/// The optional file that says how token states are pooled into one vector.
pub(super) const POOLING: &str = "1_Pooling/config.json";
/// The optional file that gives the longest sequence that the model was trained on.
pub(super) const LENGTH: &str = "sentence_bert_config.json";

/// The most tokens of a text that are embedded. A tool's first words say what it does, and the cost of
/// attention grows with the square of the length.
pub(super) const MAX_TOKENS: usize = 256;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Pooling {
    Mean,
    FirstToken,
}

/// A folder that holds a model's files.
pub(super) struct ModelFolder {
    pub root: PathBuf,
    /// The path of the weights file, relative to `root`.
    pub weights: &'static str,
}

impl ModelFolder {
    pub fn path(&self, file: &str) -> PathBuf {
        self.root.join(file)
    }

    pub fn read(&self, file: &str) -> Result<Vec<u8>, Error> {
        std::fs::read(self.path(file)).context(cannot_read(&self.path(file)))
    }

    pub fn json<T: DeserializeOwned>(&self, file: &str) -> Result<T, Error> {
        serde_json::from_slice(&self.read(file)?).context(cannot_read(&self.path(file)))
    }

    fn optional(&self, file: &str) -> Result<Option<Value>, Error> {
        self.path(file).exists().then(|| self.json(file)).transpose()
    }

    pub fn pooling(&self) -> Result<Pooling, Error> {
        let Some(config) = self.optional(POOLING)? else { return Ok(Pooling::Mean) };
        if config["pooling_mode_mean_tokens"] == true || config["pooling_mode"] == "mean" {
            Ok(Pooling::Mean)
        } else if config["pooling_mode_cls_token"] == true || config["pooling_mode"] == "cls" {
            Ok(Pooling::FirstToken)
        } else {
            bail!("only models with mean or CLS pooling are supported")
        }
    }

    pub fn max_tokens(&self) -> Result<usize, Error> {
        let trained = self.optional(LENGTH)?.and_then(|config| config["max_seq_length"].as_u64());
        Ok(trained.map_or(MAX_TOKENS, |tokens| MAX_TOKENS.min(tokens as usize)))
    }
}
