//! Turning text into vectors: one trait, three engines, and fetching their models.

mod adapter;
mod attention;
mod bert;
mod builtin;
mod endpoint;
mod english;
mod folder;
mod hub;
mod integrity;
mod kernel;
mod linear;
mod local;
mod loopback;
mod onnx;
mod tokenizer;
mod weights;

pub use endpoint::Endpoint;
pub use local::{LocalModel, Progress};
pub use loopback::is_loopback;

/// The default model: small and quick. It runs with an adapter for finding tools, and reads English
/// and, through a glossary, Chinese.
pub const ENGLISH_MODEL: &str = "sentence-transformers/all-MiniLM-L6-v2";
/// The model for text in other languages.
pub const MULTILINGUAL_MODEL: &str = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2";

/// Turns texts into vectors. Calls block, so keep them off async threads.
pub trait Embedder: Send + Sync {
    /// Names the engine, the model and its revision. Vectors from different ids are not comparable.
    fn id(&self) -> &str;

    /// One unit vector for each text, whatever else is in the batch.
    fn embed(&self, texts: &[&str]) -> Result<Vec<Vec<f32>>, Error>;

    /// Like [`embed`](Self::embed), but a text that the model refuses fails alone.
    fn embed_each(&self, texts: &[&str]) -> Result<Vec<Result<Vec<f32>, Error>>, Error> {
        Ok(self.embed(texts)?.into_iter().map(Ok).collect())
    }
}

/// Why a model could not be fetched, loaded or run.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

/// Says what was being done when an error happened.
trait Context<T> {
    fn context(self, doing: impl std::fmt::Display) -> Result<T, Error>;
}

impl<T, E: Into<Box<dyn std::error::Error>>> Context<T> for Result<T, E> {
    fn context(self, doing: impl std::fmt::Display) -> Result<T, Error> {
        self.map_err(|error| {
            let error = error.into();
            // HTTP errors keep the useful part, such as a refused connection, at the root.
            match std::iter::successors(error.source(), |cause| cause.source()).last() {
                Some(root) if !error.to_string().contains(&root.to_string()) => {
                    Error(format!("{doing}: {error}: {root}"))
                }
                _ => Error(format!("{doing}: {error}")),
            }
        })
    }
}

fn choose_tls_provider() {
    // ring needs no CMake to build. An error means that the program has chosen a provider already.
    #[allow(deprecated)]
    let _ = rustls::crypto::ring::default_provider().install_default();
}
