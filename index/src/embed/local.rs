//! Finds a model on disk, downloads it from the Hugging Face hub, and chooses the engine that runs it.

use std::{path::Path, sync::Arc, time::UNIX_EPOCH};

use super::{
    Context, DEFAULT_MODEL, Embedder, Error,
    adapter::Adapter,
    builtin::BuiltIn,
    folder::{self, ModelFolder},
    hub::{Hub, Repo},
    integrity::{Guarded, Origin, VerifiedWeights},
    onnx::{self, Onnx},
};

/// Receives the progress of a model's download.
pub trait Progress: Send + Sync {
    /// Reports that the download of `file`, whose size is `bytes`, is starting.
    fn start(&self, file: &str, bytes: u64);
    /// Reports that `bytes` more bytes of the current file have arrived.
    fn advance(&self, bytes: u64);
}

/// An embedding model that runs in this process, identified by its Hugging Face name or by a local folder.
pub struct LocalModel {
    name: String,
    /// The variants of the model that this process can run, in order of preference.
    variants: Vec<ModelVariant>,
}

/// One published form of a model: a repository or folder, and its weights file in ONNX or safetensors format.
struct ModelVariant {
    repo: String,
    weights: &'static str,
}

const SAFETENSORS: &str = "model.safetensors";

impl ModelVariant {
    fn is_onnx(&self) -> bool {
        self.weights != SAFETENSORS
    }

    /// Returns the files that this variant needs. The weights are listed and downloaded last, so their
    /// presence shows that a download finished.
    fn required_files(&self) -> Vec<&'static str> {
        let for_fastembed: &[_] =
            if self.is_onnx() { &["special_tokens_map.json", "tokenizer_config.json"] } else { &[] };
        [&["config.json", "tokenizer.json"], for_fastembed, &[self.weights]].concat()
    }

    /// Returns the folder that holds this variant, or `None` if any required file is missing.
    fn folder(&self) -> Option<ModelFolder> {
        let root = match Path::new(&self.repo) {
            own if own.is_dir() => own.to_owned(),
            _ => Repo::new(&self.repo).snapshot()?,
        };
        let is_complete = self.required_files().iter().all(|file| root.join(file).exists());
        is_complete.then_some(ModelFolder { root, weights: self.weights })
    }

    async fn download(&self, progress: &dyn Progress) -> Result<(), Error> {
        let repo = Repo::new(&self.repo);
        let optional = [folder::POOLING, folder::LENGTH];
        let fetch = async { Hub::from_env(progress)?.fetch(&repo, &self.required_files(), &optional).await };
        let fetched = fetch.await.map_err(|error| error as Box<dyn std::error::Error>);
        fetched.context(format_args!("cannot download {} (HF_ENDPOINT can name a mirror)", self.repo))
    }

    fn load(&self, folder: &ModelFolder, adapter: Option<&Adapter>) -> Result<Box<dyn Embedder>, Error> {
        let origin = if Path::new(&self.repo).is_dir() { Origin::UserFolder } else { Origin::Hub };
        let weights = VerifiedWeights::check(&folder.path(self.weights), origin)?;
        let revision = if origin == Origin::UserFolder {
            let file = folder.path(self.weights).metadata().context("cannot read the model")?;
            let modified = file.modified().ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok());
            format!("{:x}-{:x}", file.len(), modified.unwrap_or_default().as_secs())
        } else {
            folder.root.file_name().unwrap_or_default().to_string_lossy().chars().take(12).collect()
        };
        let engine: Box<dyn Embedder> = if self.is_onnx() {
            Box::new(Onnx::load(format!("fastembed {}@{revision}", self.repo), folder)?)
        } else {
            Box::new(BuiltIn::load(&format!("built-in {}@{revision}", self.repo), folder, adapter)?)
        };
        Ok(Box::new(Guarded { engine, weights }))
    }
}

impl LocalModel {
    /// Refers to the model called `name`, without loading it. If `onnx_runtime` is the path of the ONNX
    /// Runtime library and the model has an ONNX variant, fastembed will run the model. Otherwise the
    /// built-in engine will, which always runs the default model.
    pub fn new(name: &str, onnx_runtime: Option<&Path>) -> Self {
        let mut variants = vec![ModelVariant { repo: name.into(), weights: SAFETENSORS }];
        if let Some(library) = onnx_runtime.filter(|_| name != DEFAULT_MODEL) {
            match onnx::load_runtime(library) {
                Ok(()) => variants.insert(0, ModelVariant { repo: name.into(), weights: "onnx/model.onnx" }),
                Err(error) => tracing::warn!(%error, "using the built-in engine"),
            }
        }
        Self { name: name.to_owned(), variants }
    }

    /// Returns true if [`load`](Self::load) can be called without a [`download`](Self::download) first.
    pub fn is_on_disk(&self) -> bool {
        self.variants.iter().any(|variant| variant.folder().is_some())
    }

    /// Downloads the model into the Hugging Face cache, resuming any interrupted download. For a local
    /// folder, only checks that no file is missing.
    pub async fn download(&self, progress: Arc<dyn Progress>) -> Result<(), Error> {
        let name = &self.name;
        if Path::new(name).is_dir() {
            let mut required = self.variants.last().into_iter().flat_map(ModelVariant::required_files);
            let Some(file) = required.find(|file| !Path::new(name).join(file).exists()) else {
                return Ok(());
            };
            bail!("the model's folder {name} has no {file}");
        }
        if Path::new(name).is_absolute() || name.starts_with('.') {
            bail!("{name} is not a folder with config.json, tokenizer.json and {SAFETENSORS}");
        }
        let offline = std::env::var("HF_HUB_OFFLINE").unwrap_or_default().to_lowercase();
        if ["1", "true", "yes", "on"].contains(&offline.as_str()) {
            bail!("{name} is not on disk, and HF_HUB_OFFLINE is set");
        }
        let mut outcome = Ok(());
        for variant in &self.variants {
            outcome = if variant.folder().is_some() { Ok(()) } else { variant.download(&*progress).await };
            if outcome.is_ok() {
                break;
            }
        }
        outcome
    }

    /// Loads the most preferred variant of the model that is on disk.
    pub fn load(&self) -> Result<Box<dyn Embedder>, Error> {
        let found = self.variants.iter().find_map(|variant| Some((variant, variant.folder()?)));
        let Some((variant, folder)) = found else { bail!("{} is not on disk", self.name) };
        let adapter = (self.name == DEFAULT_MODEL).then(Adapter::built_in).transpose()?;
        variant.load(&folder, adapter.as_ref())
    }
}

#[cfg(test)]
pub(super) mod tests;
