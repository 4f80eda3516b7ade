//! The fastembed engine, on an ONNX Runtime that is loaded at run time.

mod merge;

use std::path::Path;

use fastembed::{InitOptionsUserDefined, TextEmbedding, TokenizerFiles, UserDefinedEmbeddingModel};
use parking_lot::{Mutex, MutexGuard};

use super::{
    Context, Embedder, Error,
    adapter::Adapter,
    folder::{Folder, Pooling},
};

pub(super) struct Onnx {
    id: String,
    model: Mutex<TextEmbedding>,
}

/// Loads the library now, because `ort` panics if it first finds it missing on use.
pub(super) fn load_runtime(library: &Path) -> Result<(), Error> {
    ort::init_from(library)
        .map(drop)
        .context(format_args!("cannot load ONNX Runtime from {}", library.display()))
}

impl Onnx {
    pub fn load(
        id: String,
        folder: &Folder,
        weights: &str,
        adapter: Option<&Adapter>,
    ) -> Result<Self, Error> {
        let tokenizer = TokenizerFiles {
            tokenizer_file: folder.read("tokenizer.json")?,
            config_file: folder.read("config.json")?,
            special_tokens_map_file: folder.read("special_tokens_map.json")?,
            tokenizer_config_file: folder.read("tokenizer_config.json")?,
        };
        let mut model = folder.read(weights)?;
        adapter.map_or(Ok(()), |adapter| merge::merge(&mut model, adapter))?;
        let model =
            UserDefinedEmbeddingModel::new(model, tokenizer).with_pooling(match folder.pooling()? {
                Pooling::Mean => fastembed::Pooling::Mean,
                Pooling::FirstToken => fastembed::Pooling::Cls,
            });
        // Texts are short, and a pool of spinning threads would take cores from calls.
        let options =
            InitOptionsUserDefined::new().with_max_length(folder.max_tokens()?).with_intra_threads(1);
        let model =
            TextEmbedding::try_new_from_user_defined(model, options).context("cannot load the ONNX model")?;
        Ok(Self { id, model: Mutex::new(model) })
    }
}

impl Embedder for Onnx {
    fn id(&self) -> &str {
        &self.id
    }

    fn embed(&self, texts: &[&str]) -> Result<Vec<Vec<f32>>, Error> {
        let mut vectors = Vec::with_capacity(texts.len());
        // One at a time: an int8 model quantises per batch, so a vector would depend on the others.
        for text in texts {
            let mut model = self.model.lock();
            vectors.extend(model.embed([text], None).context("the ONNX model failed")?);
            // Lets a waiting query in between two tools.
            MutexGuard::unlock_fair(model);
        }
        Ok(vectors)
    }
}
