//! Finding a model on disk, fetching it from the hub, and choosing the engine that runs it.

use std::{path::Path, sync::Arc, time::UNIX_EPOCH};

use super::{
    Context, ENGLISH_MODEL, Embedder, Error, MULTILINGUAL_MODEL,
    adapter::Adapter,
    builtin::BuiltIn,
    english::English,
    folder::{self, Folder},
    hub::{Hub, Repo},
    integrity::Weights,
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
            _ => Repo::new(&self.repo).snapshot()?,
        };
        self.required_files().iter().all(|file| folder.join(file).exists()).then_some(Folder(folder))
    }

    async fn download(&self, progress: &dyn Progress) -> Result<(), Error> {
        let (repo, optional) = (Repo::new(&self.repo), [folder::POOLING, folder::LENGTH]);
        let fetch =
            async { Hub::from_env()?.fetch(&repo, &self.required_files(), &optional, progress).await };
        let fetched = fetch.await.map_err(|error| error as Box<dyn std::error::Error>);
        fetched.context(format_args!("cannot download {} (HF_ENDPOINT can name a mirror)", self.repo))
    }

    fn load(&self, folder: &Folder, adapter: Option<&Adapter>) -> Result<Box<dyn Embedder>, Error> {
        let is_own = Path::new(&self.repo).is_dir();
        let weights = Weights::check(&folder.path(self.weights), !is_own)?;
        let revision = if is_own {
            let file = folder.path(self.weights).metadata().context("cannot read the model")?;
            let modified = file.modified().ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok());
            format!("{:x}-{:x}", file.len(), modified.unwrap_or_default().as_secs())
        } else {
            folder.0.file_name().unwrap_or_default().to_string_lossy().chars().take(12).collect()
        };
        Ok(weights.guard(if self.is_onnx() {
            Box::new(Onnx::load(
                format!("fastembed {}@{revision}", self.repo),
                folder,
                self.weights,
                adapter,
            )?)
        } else {
            Box::new(BuiltIn::load(
                format!("built-in {}@{revision}", self.repo),
                folder,
                self.weights,
                adapter,
            )?)
        }))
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
            // ONNX Runtime would hold its 384 MB word table in memory; the built-in engine reads single rows.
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
        if Path::new(name).is_dir() {
            let mut required = self.forms.last().into_iter().flat_map(Form::required_files);
            let missing = required.find(|file| !Path::new(name).join(file).exists());
            return missing
                .map_or(Ok(()), |file| Err(Error(format!("the model's folder {name} has no {file}"))));
        }
        if Path::new(name).is_absolute() || name.starts_with('.') {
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
            outcome = if form.folder().is_some() { Ok(()) } else { form.download(&*progress).await };
            if outcome.is_ok() {
                break;
            }
        }
        outcome
    }

    /// Loads the best form that is on disk.
    pub fn load(&self) -> Result<Box<dyn Embedder>, Error> {
        let found = self.forms.iter().find_map(|form| Some((form, form.folder()?)));
        let (form, folder) = found.ok_or_else(|| Error(format!("{} is not on disk", self.name)))?;
        if self.name != ENGLISH_MODEL {
            return form.load(&folder, None);
        }
        Ok(Box::new(English::new(form.load(&folder, Some(&Adapter::shipped()?))?)))
    }
}

#[cfg(test)]
mod tests;
