//! The fastembed engine, which runs a model on an ONNX Runtime library that is loaded at run time.

use std::path::Path;

use fastembed::{InitOptionsUserDefined, TextEmbedding, TokenizerFiles, UserDefinedEmbeddingModel};
use parking_lot::{Mutex, MutexGuard};

use super::{
    Context, Embedder, Error,
    folder::{ModelFolder, Pooling},
};

pub(super) struct Onnx {
    id: String,
    model: Mutex<TextEmbedding>,
}

/// Loads the ONNX Runtime library in advance, because `ort` panics if it finds the library missing on first
/// use.
pub(super) fn load_runtime(library: &Path) -> Result<(), Error> {
    ort::init_from(library).context(format_args!("cannot load ONNX Runtime from {}", library.display()))?;
    Ok(())
}

impl Onnx {
    pub fn load(id: String, folder: &ModelFolder) -> Result<Self, Error> {
        let tokenizer = TokenizerFiles {
            tokenizer_file: folder.read("tokenizer.json")?,
            config_file: folder.read("config.json")?,
            special_tokens_map_file: folder.read("special_tokens_map.json")?,
            tokenizer_config_file: folder.read("tokenizer_config.json")?,
        };
        let model = folder.read(folder.weights)?;
        let pooling = match folder.pooling()? {
            Pooling::Mean => fastembed::Pooling::Mean,
            Pooling::FirstToken => fastembed::Pooling::Cls,
        };
        let model = UserDefinedEmbeddingModel::new(model, tokenizer).with_pooling(pooling);
        let options = InitOptionsUserDefined::new().with_max_length(folder.max_tokens()?);
        // One thread is enough for short texts, and a pool of spinning threads would take cores from tool
        // calls.
        let model = TextEmbedding::try_new_from_user_defined(model, options.with_intra_threads(1));
        Ok(Self { id, model: Mutex::new(model.context("cannot load the ONNX model")?) })
    }
}

impl Embedder for Onnx {
    fn id(&self) -> &str {
        &self.id
    }

    fn embed(&self, texts: &[&str]) -> Result<Vec<Vec<f32>>, Error> {
        let mut vectors = Vec::with_capacity(texts.len());
        // Texts are embedded one at a time, because an 8-bit model quantises a whole batch together and a
        // vector would then depend on the other texts.
        for text in texts {
            let mut model = self.model.lock();
            vectors.extend(model.embed([text], None).context("the ONNX model failed")?);
            // A fair unlock lets a waiting search embed its query between two tools of a long batch.
            MutexGuard::unlock_fair(model);
        }
        Ok(vectors)
    }
}
