//! Reading a sentence-transformers folder.

use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{Context, Error};

pub(super) const POOLING: &str = "1_Pooling/config.json";
pub(super) const LENGTH: &str = "sentence_bert_config.json";

/// A tool's first words say what it does, and attention costs the square of the length.
const MAX_TOKENS: usize = 256;

#[derive(Clone, Copy)]
pub(super) enum Pooling {
    Mean,
    FirstToken,
}

pub(super) struct Folder(pub PathBuf);

impl Folder {
    pub fn path(&self, file: &str) -> PathBuf {
        self.0.join(file)
    }

    pub fn read(&self, file: &str) -> Result<Vec<u8>, Error> {
        let path = self.path(file);
        std::fs::read(&path).context(cannot_read(&path))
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
            Err(Error("only models with mean or CLS pooling are supported".into()))
        }
    }

    pub fn max_tokens(&self) -> Result<usize, Error> {
        let trained = self.optional(LENGTH)?.and_then(|config| config["max_seq_length"].as_u64());
        Ok(trained.map_or(MAX_TOKENS, |tokens| MAX_TOKENS.min(tokens as usize)))
    }
}

fn cannot_read(path: &Path) -> String {
    format!("cannot read {}", path.display())
}
