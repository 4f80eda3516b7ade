//! Finding a model on disk, fetching it from the hub, and choosing the engine that runs it.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::UNIX_EPOCH,
};

use hf_hub::{
    Cache,
    api::tokio::{ApiBuilder, ApiError},
};

use super::{
    Context, ENGLISH_MODEL, Embedder, Error, MULTILINGUAL_MODEL,
    builtin::BuiltIn,
    folder::{self, Folder},
    onnx::{self, Onnx},
};

/// Hears how a download is going.
pub trait Progress: Send + Sync {
    /// A file of `bytes` bytes is about to arrive.
    fn start(&self, file: &str, bytes: u64);
    /// That many more bytes have arrived.
    fn advance(&self, bytes: u64);
}

/// A model that runs in this process: a Hugging Face name, or a folder.
pub struct LocalModel {
    name: String,
    /// Best first.
    forms: Vec<Form>,
}

/// One way that a model is published.
struct Form {
    repo: String,
    weights: &'static str,
}

const SAFETENSORS: &str = "model.safetensors";

impl Form {
    fn is_onnx(&self) -> bool {
        self.weights != SAFETENSORS
    }

    /// Weights come last, so that their presence means that a download finished.
    fn required_files(&self) -> Vec<&'static str> {
        let for_fastembed: &[_] =
            if self.is_onnx() { &["special_tokens_map.json", "tokenizer_config.json"] } else { &[] };
        [&["config.json", "tokenizer.json"], for_fastembed, &[self.weights]].concat()
    }

    fn folder(&self) -> Option<Folder> {
        let folder = match Path::new(&self.repo) {
            own if own.is_dir() => own.to_owned(),
            _ => cache().model(self.repo.clone()).get("config.json")?.parent()?.to_owned(),
        };
        self.required_files().iter().all(|file| folder.join(file).exists()).then_some(Folder(folder))
    }

    async fn download(&self, progress: &Arc<dyn Progress>) -> Result<(), ApiError> {
        let mut api = ApiBuilder::from_cache(cache());
        if let Ok(endpoint) = std::env::var("HF_ENDPOINT") {
            api = api.with_endpoint(endpoint.trim_end_matches('/').to_owned());
        }
        if let Ok(token) = std::env::var("HF_TOKEN") {
            api = api.with_token(Some(token));
        }
        let api = api.build()?;
        let (remote, local) = (api.model(self.repo.clone()), cache().model(self.repo.clone()));
        // Fails early, with nothing fetched, where the model is not published in this form.
        api.metadata(&remote.url(self.weights)).await?;
        let optional = [folder::POOLING, folder::LENGTH];
        for file in optional.into_iter().chain(self.required_files()) {
            while local.get(file).is_none() {
                match remote.download_with_progress(file, Reporter(progress.clone())).await {
                    // Another process is fetching the same file, and this one has waited a while.
                    Err(ApiError::LockAcquisition(_)) => {}
                    Err(ApiError::RequestError(error))
                        if optional.contains(&file)
                            && error.status().is_some_and(|s| s.is_client_error()) =>
                    {
                        break;
                    }
                    other => {
                        other?;
                        break;
                    }
                }
            }
        }
        Ok(())
    }

    fn load(&self, folder: &Folder) -> Result<Box<dyn Embedder>, Error> {
        let revision = if Path::new(&self.repo).is_dir() {
            let file = folder.path(self.weights).metadata().context("cannot read the model")?;
            let modified = file.modified().ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok());
            format!("{:x}-{:x}", file.len(), modified.unwrap_or_default().as_secs())
        } else {
            folder.0.file_name().unwrap_or_default().to_string_lossy().chars().take(12).collect()
        };
        Ok(if self.is_onnx() {
            Box::new(Onnx::load(format!("fastembed {}@{revision}", self.repo), folder, self.weights)?)
        } else {
            Box::new(BuiltIn::load(format!("built-in {}@{revision}", self.repo), folder, self.weights)?)
        })
    }
}

impl LocalModel {
    /// The model called `name`. Given the path of ONNX Runtime, fastembed runs it if it has an
    /// ONNX form; otherwise the built-in engine does.
    pub fn new(name: &str, onnx_runtime: Option<&Path>) -> Self {
        let onnx = match name {
            ENGLISH_MODEL => {
                Some(Form { repo: "Xenova/all-MiniLM-L6-v2".into(), weights: "onnx/model_quantized.onnx" })
            }
            // ONNX Runtime would hold its 384 MB word table in memory; the built-in engine maps it.
            MULTILINGUAL_MODEL => None,
            _ => Some(Form { repo: name.into(), weights: "onnx/model.onnx" }),
        };
        let runs = |library| {
            onnx::load_runtime(library)
                .inspect_err(|error| tracing::warn!(%error, "using the built-in engine"))
                .is_ok()
        };
        let onnx = onnx.filter(|_| onnx_runtime.is_some_and(runs));
        let forms = onnx.into_iter().chain([Form { repo: name.into(), weights: SAFETENSORS }]).collect();
        Self { name: name.to_owned(), forms }
    }

    /// Whether [`load`](Self::load) needs no [`download`](Self::download) first.
    pub fn is_on_disk(&self) -> bool {
        // Only the default model is known to have an ONNX form that is worth fetching.
        let enough = if self.name == ENGLISH_MODEL { &self.forms[..1] } else { &self.forms };
        enough.iter().any(|form| form.folder().is_some())
    }

    /// Fetches the model into the Hugging Face cache. An interrupted download resumes.
    pub async fn download(&self, progress: Arc<dyn Progress>) -> Result<(), Error> {
        let name = &self.name;
        if Path::new(name).is_dir() || Path::new(name).is_absolute() || name.starts_with('.') {
            return Err(Error(format!(
                "{name} is not a folder with config.json, tokenizer.json and {SAFETENSORS}"
            )));
        }
        if std::env::var("HF_HUB_OFFLINE")
            .is_ok_and(|value| ["1", "true", "yes", "on"].contains(&value.to_lowercase().as_str()))
        {
            return Err(Error(format!("{name} is not on disk, and HF_HUB_OFFLINE is set")));
        }
        let mut outcome = Ok(());
        for form in &self.forms {
            outcome = if form.folder().is_some() { Ok(()) } else { form.download(&progress).await };
            if outcome.is_ok() {
                break;
            }
        }
        outcome.context(format_args!("cannot download {name} (HF_ENDPOINT can name a mirror)"))
    }

    /// Loads the best form that is on disk.
    pub fn load(&self) -> Result<Box<dyn Embedder>, Error> {
        let found = self.forms.iter().find_map(|form| Some((form, form.folder()?)));
        let (form, folder) = found.ok_or_else(|| Error(format!("{} is not on disk", self.name)))?;
        form.load(&folder)
    }
}

/// The cache that Hugging Face's own clients use.
fn cache() -> Cache {
    let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let home = || {
        let caches = variable("XDG_CACHE_HOME").or_else(|| Some(std::env::home_dir()?.join(".cache")));
        caches.unwrap_or_else(std::env::temp_dir).join("huggingface")
    };
    Cache::new(
        variable("HF_HUB_CACHE").unwrap_or_else(|| variable("HF_HOME").unwrap_or_else(home).join("hub")),
    )
}

#[derive(Clone)]
struct Reporter(Arc<dyn Progress>);

impl hf_hub::api::tokio::Progress for Reporter {
    async fn init(&mut self, size: usize, filename: &str) {
        self.0.start(filename, size as u64);
    }

    async fn update(&mut self, size: usize) {
        self.0.advance(size as u64);
    }

    async fn finish(&mut self) {}
}
