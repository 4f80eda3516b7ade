//! Downloads, loads and runs the embedding model. Query vectors are cached in memory, and tools' vectors in
//! the store.

use std::{
    io::IsTerminal,
    path::PathBuf,
    sync::{
        Arc, Weak,
        atomic::{AtomicU64, Ordering},
        mpsc::Sender,
    },
    time::{Duration, Instant},
};

use anyhow::{Result, anyhow};
use indicatif::{ProgressBar, ProgressStyle};
use parking_lot::Mutex;
use serde::Serialize;
use tokio::{runtime::Handle, sync::watch, task::spawn_blocking};
use tokio_util::sync::CancellationToken;
use toolsift_config::Embedding;
use toolsift_index::{
    Index, Space, Vector,
    embed::{DEFAULT_MODEL, Embedder, Endpoint, LocalModel, Progress},
};
use toolsift_store::{Store, TextKind, log_failure};
use toolsift_util::text;

use super::{
    Message, Vectors,
    workers::{Pace, Workers},
};
use crate::shared::Shared;

/// How long after an embedding model has failed a search may try to load the model again.
const RETRY_AFTER: Duration = Duration::from_secs(30);
/// How long a model's download may make no progress before the download counts as failed.
const STALL_TIMEOUT: Duration = Duration::from_secs(60);
/// The number of vectors that are read from or written to SQLite at once while tool calls are running.
const BATCH_BESIDE_CALLS: usize = 4;
/// The maximum number of query texts whose vectors are cached in memory.
const MAX_CACHED_QUERIES: u64 = 4_096;

/// The loading state of an embedding model.
#[derive(Clone)]
pub enum State {
    Unloaded,
    Loading,
    Downloading(ProgressBar),
    Ready(Arc<dyn Embedder>),
    Failed { reason: String, time: Instant },
}

/// An embedding model that is loaded on first use.
pub struct Model {
    pub name: String,
    pub state: watch::Sender<State>,
    /// The number of texts that this process has embedded because the store lacked their vectors.
    embedded: AtomicU64,
    /// The error from the last time that the model refused to embed one of a tool's texts.
    last_refusal: Mutex<Option<String>>,
    pub settings: Embedding,
    pub store: Arc<Store>,
    queries: moka::sync::Cache<String, Vector>,
    workers: Workers,
    runtime: Handle,
    stop: CancellationToken,
    /// The inboxes of the indexers that use the model, which are notified when the model's state changes.
    indexers: Mutex<Vec<Weak<Sender<Message>>>>,
}

/// The embedding model's entry in the status report.
#[derive(Serialize)]
pub struct ModelReport {
    pub name: String,
    /// The name of the engine that runs the model, such as "built-in". None if the model has failed.
    pub engine: Option<String>,
    /// The number of texts that this process has embedded. Zero means that the store had every vector.
    pub embedded: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// The reason why the model refused to embed some texts. The tools with those texts are found by words
    /// alone.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub refused: Option<String>,
}

impl Model {
    pub fn new(name: &str, settings: &Embedding, shared: &Shared) -> Arc<Self> {
        Arc::new(Self {
            name: name.to_owned(),
            state: watch::Sender::new(State::Unloaded),
            embedded: AtomicU64::new(0),
            last_refusal: Mutex::default(),
            settings: settings.clone(),
            store: shared.store.clone(),
            queries: moka::sync::Cache::new(MAX_CACHED_QUERIES),
            workers: Workers::default(),
            runtime: Handle::current(),
            stop: shared.tasks.stop.clone(),
            indexers: Mutex::default(),
        })
    }

    pub fn add_indexer(&self, inbox: &Arc<Sender<Message>>) {
        let mut indexers = self.indexers.lock();
        indexers.retain(|inbox| inbox.strong_count() > 0);
        indexers.push(Arc::downgrade(inbox));
    }

    /// Returns true if this is the default model as the ranking's weights are fitted for it: run locally, with
    /// its adapter and without prefixes.
    pub fn is_default(&self) -> bool {
        let Embedding { url, query_prefix, document_prefix, .. } = &self.settings;
        self.name == DEFAULT_MODEL && url.is_none() && query_prefix.is_empty() && document_prefix.is_empty()
    }

    /// Returns the loaded model, or None if the model is not ready.
    pub fn embedder(&self) -> Option<Arc<dyn Embedder>> {
        match &*self.state.borrow() {
            State::Ready(embedder) => Some(embedder.clone()),
            _ => None,
        }
    }

    /// Returns the model's status if the model is ready or has failed.
    pub fn report(&self) -> Option<ModelReport> {
        let (engine, error) = match &*self.state.borrow() {
            State::Ready(embedder) => (embedder.id().split(' ').next().map(str::to_owned), None),
            State::Failed { reason, .. } => (None, Some(text::one_line(reason))),
            _ => return None,
        };
        let refused = self.last_refusal.lock().clone();
        let embedded = self.embedded.load(Ordering::Relaxed);
        Some(ModelReport { name: self.name.clone(), engine, embedded, error, refused })
    }

    /// Starts loading the model in the background, unless the model is loading, is loaded, or has
    /// recently failed.
    pub fn start_loading(self: &Arc<Self>) {
        let should_start = self.state.send_if_modified(|state| {
            let should_start = matches!(state, State::Unloaded)
                || matches!(state, State::Failed { time, .. } if time.elapsed() > RETRY_AFTER);
            if should_start {
                *state = State::Loading;
            }
            should_start
        });
        if should_start {
            tracing::debug!(model = self.name, "loading");
            let model = self.clone();
            self.runtime.spawn(async move {
                match model.stop.run_until_cancelled(model.load()).await {
                    Some(Ok(embedder)) => {
                        tracing::debug!(id = embedder.id(), "the model is ready");
                        model.set_state(State::Ready(embedder.into()));
                    }
                    Some(Err(error)) => model.fail(&error),
                    None => model.set_state(State::Unloaded),
                }
            });
        }
    }

    fn set_state(&self, state: State) {
        self.state.send_replace(state);
        for inbox in self.indexers.lock().iter().filter_map(Weak::upgrade) {
            let _ = inbox.send(Message::ModelChanged);
        }
    }

    /// Logs `reason` and marks the model as failed, so that searches use words alone until the model is
    /// loaded again.
    pub fn fail(&self, reason: &dyn std::fmt::Display) {
        tracing::warn!(model = self.name, "{reason}");
        self.set_state(State::Failed { reason: reason.to_string(), time: Instant::now() });
    }

    /// Connects to the configured embedding endpoint, or else loads the local model, after downloading it
    /// if necessary.
    async fn load(&self) -> Result<Box<dyn Embedder>> {
        let name = self.name.clone();
        if let Embedding { url: Some(url), api_key, .. } = self.settings.clone() {
            let connect = move || Endpoint::new(&url.0, &name, api_key.as_ref().map(|key| key.0.as_str()));
            return Ok(Box::new(spawn_blocking(connect).await??));
        }
        let configured = std::env::var_os("ORT_DYLIB_PATH").filter(|path| !path.is_empty());
        let onnx_runtime = configured.map(PathBuf::from).or_else(onnx_runtime_of_wheel);
        let name = toolsift_platform::environment().expand_tilde(name);
        let local = spawn_blocking(move || LocalModel::new(&name, onnx_runtime.as_deref())).await?;
        if !local.is_on_disk() {
            self.download(&local).await?;
            self.set_state(State::Loading);
        }
        Ok(spawn_blocking(move || local.load()).await??)
    }

    async fn download(&self, local: &LocalModel) -> Result<()> {
        let bar = if std::io::stderr().is_terminal() { ProgressBar::new(0) } else { ProgressBar::hidden() };
        bar.set_style(ProgressStyle::with_template("{msg} {wide_bar} {bytes}/{total_bytes} {eta}")?);
        if !PathBuf::from(toolsift_platform::environment().expand_tilde(self.name.clone())).is_dir() {
            tracing::warn!(model = self.name, "downloading, once; words alone rank until then");
        }
        self.set_state(State::Downloading(bar.clone()));
        let stalled = async {
            let mut seen = None;
            while seen.replace((bar.length(), bar.position())) != Some((bar.length(), bar.position())) {
                tokio::time::sleep(STALL_TIMEOUT).await;
            }
        };
        let outcome = tokio::select! {
            outcome = local.download(Arc::new(DownloadBar(bar.clone()))) => outcome.map_err(anyhow::Error::from),
            () = stalled => Err(anyhow!("the download of {} stalled (HF_ENDPOINT can name a mirror)", self.name)),
        };
        bar.finish_and_clear();
        outcome
    }

    /// Returns the vectors of a query's texts, from the in-memory cache where possible. If the model refuses
    /// a text, this function fails but the model is not marked as failed. Blocks while embedding.
    pub fn query_vectors(&self, embedder: &dyn Embedder, texts: &[&str]) -> Result<Vec<Vector>> {
        let cached = texts.iter().map(|text| self.queries.get(*text)).collect();
        let vectors = fill_missing(texts, cached, |missing| {
            let prefixed = self.prefixed(missing, TextKind::Query);
            let results = embedder.embed_each(&prefixed.iter().map(String::as_str).collect::<Vec<_>>());
            let cache = |(text, vector): (&&str, Result<Vec<f32>, _>)| {
                let vector = Vector::from(vector?);
                self.queries.insert((*text).to_owned(), vector.clone());
                Ok(Some(vector))
            };
            missing.iter().zip(results.inspect_err(|error| self.fail(error))?).map(cache).collect()
        })?;
        Ok(vectors.into_iter().flatten().collect())
    }

    /// Returns `texts`, each with the prefix that the config sets for this kind of text.
    pub fn prefixed(&self, texts: &[&str], kind: TextKind) -> Vec<String> {
        let Embedding { query_prefix, document_prefix, .. } = &self.settings;
        let prefix = if kind == TextKind::Query { query_prefix } else { document_prefix };
        texts.iter().map(|text| format!("{prefix}{text}")).collect()
    }

    /// Embeds every document of `index`, in batches. `before_batch` receives the number of documents embedded
    /// so far and the total number, and can stop the work by returning an error. Blocks.
    pub(super) fn embed_index(
        &self,
        embedder: &Arc<dyn Embedder>,
        index: &Index,
        batch_size: usize,
        before_batch: impl Fn(usize, usize) -> Result<()>,
    ) -> Result<Vectors> {
        let mut space = Space::for_model(index, &**embedder);
        let gaps = space.gaps();
        for (number, batch) in gaps.chunks(batch_size).enumerate() {
            before_batch(number * batch_size, gaps.len())?;
            space.fill(index, batch, |texts| {
                self.vectors(embedder, texts, TextKind::Document, Pace::Awaited)
            })?;
        }
        Ok(Vectors { space, missing: 0, awaits_queries: false, awaits_graph: false })
    }

    /// Returns the vector of each text, or None for a text that the model refuses. Vectors that the store
    /// lacks are computed on several threads and then stored. Blocks.
    pub fn vectors(
        &self,
        embedder: &Arc<dyn Embedder>,
        texts: &[&str],
        kind: TextKind,
        pace: Pace,
    ) -> Result<Vec<Option<Vector>>> {
        let texts = self.prefixed(texts, kind);
        let id = kind.model_id(embedder.id());
        // An idle-priority thread could keep SQLite locked for a long time, so this thread uses the store
        // itself. While calls are running, it uses small batches and yields between them, so that no call
        // waits long for the store.
        let shares_store = pace == Pace::BesideCalls && !self.store.is_for_replicas();
        let batch_size = if shares_store { BATCH_BESIDE_CALLS } else { usize::MAX };
        let yield_to_calls = || shares_store.then(std::thread::yield_now);
        let look_up = |batch: &[String]| {
            yield_to_calls();
            self.store.vectors(&id, batch).unwrap_or_else(|_| vec![None; batch.len()])
        };
        let save = |batch: &[(&str, Vector)]| {
            yield_to_calls();
            self.store.save_vectors(&id, batch, kind)
        };
        let stored = texts.chunks(batch_size).flat_map(look_up).collect();
        fill_missing(&texts.iter().map(String::as_str).collect::<Vec<_>>(), stored, |missing| {
            let results = self.workers.embed(pace, embedder, missing)?.into_iter();
            let results = results.map(|result| result.inspect_err(|error| self.note_refusal(error)));
            let vectors: Vec<_> = results.map(|result| result.ok().map(Vector::from)).collect();
            let pairs = missing.iter().copied().zip(vectors.clone());
            let new: Vec<_> = pairs.filter_map(|(text, vector)| Some((text, vector?))).collect();
            self.embedded.fetch_add(new.len() as u64, Ordering::Relaxed);
            log_failure("store vectors", new.chunks(batch_size).try_for_each(save));
            Ok(vectors)
        })
    }

    /// Records why the model refused a text. Only the first refusal is logged.
    fn note_refusal(&self, reason: &dyn std::fmt::Display) {
        let reason = text::one_line(&reason.to_string());
        if self.last_refusal.lock().replace(reason.clone()).is_none() {
            tracing::warn!(model = self.name, "a text is left out: {reason}");
        }
    }
}

/// Returns `known`, which has one entry for each of `texts`, with the missing vectors filled in by a single
/// call of `compute`.
fn fill_missing(
    texts: &[&str],
    known: Vec<Option<Vector>>,
    compute: impl FnOnce(&[&str]) -> Result<Vec<Option<Vector>>>,
) -> Result<Vec<Option<Vector>>> {
    let missing = texts.iter().zip(&known).filter(|(_, vector)| vector.is_none());
    let missing: Vec<_> = missing.map(|(text, _)| *text).collect();
    let mut computed = if missing.is_empty() { Vec::new() } else { compute(&missing)? }.into_iter();
    Ok(known.into_iter().map(|vector| vector.or_else(|| computed.next()?)).collect())
}

/// Shows the progress of a model's download on a terminal progress bar.
struct DownloadBar(ProgressBar);

impl Progress for DownloadBar {
    fn start(&self, file: &str, bytes: u64) {
        self.0.reset();
        self.0.set_length(bytes);
        self.0.set_message(format!("Downloading {file}"));
    }

    fn advance(&self, bytes: u64) {
        self.0.inc(bytes);
    }
}

/// Returns the path of the shared library in the `onnxruntime` Python package, if toolsift is installed in a
/// Python virtual environment that has that package.
fn onnx_runtime_of_wheel() -> Option<PathBuf> {
    let program = std::fs::canonicalize(std::env::current_exe().ok()?).ok()?;
    let venv = program.parent()?.parent().filter(|folder| folder.join("pyvenv.cfg").exists())?;
    let children =
        |folder: PathBuf| folder.read_dir().into_iter().flatten().flatten().map(|file| file.path());
    let libraries = children(venv.join("lib")).chain([venv.join("Lib")]);
    let mut files = libraries.flat_map(|library| children(library.join("site-packages/onnxruntime/capi")));
    let is_runtime = |name: &str| name.starts_with("libonnxruntime.") || name == "onnxruntime.dll";
    files.find(|file| file.file_name().and_then(|name| name.to_str()).is_some_and(is_runtime))
}
