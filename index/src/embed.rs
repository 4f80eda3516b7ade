//! Turns text into vectors.
//!
//! Three engines implement [`Embedder`]: a built-in encoder, fastembed on ONNX Runtime, and a remote
//! [`Endpoint`]. [`LocalModel`] downloads a model and chooses between the first two engines.

/// Returns early with an [`Error`] whose message is formatted from the arguments.
macro_rules! bail {
    ($($message:tt)*) => { return Err($crate::embed::Error(format!($($message)*))) };
}

mod adapter;
mod attention;
mod bert;
mod builtin;
mod busy;
mod encoder;
mod endpoint;
mod folder;
mod hub;
mod integrity;
mod kernel;
mod linear;
mod local;
mod modern_bert;
mod onnx;
mod tokenizer;
mod weights;

pub use endpoint::Endpoint;
#[cfg(test)]
pub(crate) use local::tests::downloaded;
pub use local::{LocalModel, Progress};

/// The default embedding model, which reads many languages. It runs with an adapter that is trained for
/// finding tools.
pub const DEFAULT_MODEL: &str = "ibm-granite/granite-embedding-97m-multilingual-r2";
/// The revision of the default model that the adapter was trained on.
const DEFAULT_REVISION: &str = "d0638e6c9b1f30388df3fd3187951b547c422883";
/// A smaller and faster model, which reads only English and finds tools less well.
pub const ENGLISH_MODEL: &str = "sentence-transformers/all-MiniLM-L6-v2";

/// Turns texts into vectors. The methods block, so do not call them on async threads.
pub trait Embedder: Send + Sync {
    /// Returns a string that identifies the engine, the model and its revision. Vectors from embedders with
    /// different ids are not comparable.
    fn id(&self) -> &str;

    /// Returns one unit vector for each text. A text's vector does not depend on the other texts in the
    /// batch.
    fn embed(&self, texts: &[&str]) -> Result<Vec<Vec<f32>>, Error>;

    /// Returns a separate result for each text, so that one text which the model refuses does not fail the
    /// whole batch.
    fn embed_each(&self, texts: &[&str]) -> Result<Vec<Result<Vec<f32>, Error>>, Error> {
        Ok(self.embed(texts)?.into_iter().map(Ok).collect())
    }
}

/// The reason why a model could not be downloaded, loaded or run.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

/// Converts any error into an [`Error`] whose message starts with what was being done.
trait Context<T> {
    fn context(self, doing: impl std::fmt::Display) -> Result<T, Error>;
}

impl<T, E: Into<Box<dyn std::error::Error>>> Context<T> for Result<T, E> {
    fn context(self, doing: impl std::fmt::Display) -> Result<T, Error> {
        self.map_err(|error| {
            let error = error.into();
            let mut message = format!("{doing}: {error}");
            // An HTTP error keeps its useful part, such as "connection refused", in its root cause.
            let root = std::iter::successors(error.source(), |cause| cause.source()).last();
            if let Some(root) = root.filter(|root| !error.to_string().contains(&root.to_string())) {
                message += &format!(": {root}");
            }
            Error(message)
        })
    }
}

fn cannot_read(path: &std::path::Path) -> String {
    format!("cannot read {}", path.display())
}
