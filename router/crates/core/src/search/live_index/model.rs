//! One embedding model: fetching it, loading it, and running it with caches in front.

use std::{
    io::IsTerminal,
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::{Duration, Instant},
};

use indicatif::{ProgressBar, ProgressStyle};
use parking_lot::Mutex;
use serde::Serialize;
use tokio::{runtime::Handle, sync::watch, task::spawn_blocking};
use tokio_util::sync::CancellationToken;
use toolsift_config::Embedding;
use toolsift_index::{
    Vector,
    embed::{Embedder, Endpoint, LocalModel, Progress},
};
use toolsift_store::Store;
use toolsift_util::text;

use super::workers::{Pace, Workers};

const RETRY_AFTER: Duration = Duration::from_secs(30);
/// A download that makes no progress for this long has failed.
const STALL: Duration = Duration::from_secs(60);
const TEXTS_PER_TURN: usize = 4;
const CACHED_QUERY_TEXTS: u64 = 4_096;

#[derive(Clone)]
pub enum State {
    Unwanted,
    Loading,
    Downloading(ProgressBar),
    Ready(Arc<dyn Embedder>),
    Failed { reason: String, at: Instant },
}

pub struct Model {
    pub name: String,
    pub state: watch::Sender<State>,
    /// How many texts of tools this run has had to embed.
    embedded: AtomicU64,
    /// Why the model last refused a text of a tool.
    last_refusal: Mutex<Option<String>>,
    pub settings: Embedding,
    queries: moka::sync::Cache<String, Vector>,
    workers: Workers,
    runtime: Handle,
    stop: CancellationToken,
    on_change: Box<dyn Fn() + Send + Sync>,
}

#[derive(Serialize)]
pub struct ModelReport {
    pub name: String,
    pub engine: Option<String>,
    /// Texts embedded by this run. Zero means that the store had them all.
    pub embedded: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// Why some texts are left out. Words alone find their tools.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub refused: Option<String>,
}

impl Model {
    pub fn new(
        name: &str,
        settings: &Embedding,
        stop: CancellationToken,
        on_change: impl Fn() + Send + Sync + 'static,
    ) -> Arc<Self> {
        Arc::new(Self {
            name: name.to_owned(),
            state: watch::Sender::new(State::Unwanted),
            embedded: AtomicU64::new(0),
            last_refusal: Mutex::default(),
            settings: settings.clone(),
            queries: moka::sync::Cache::new(CACHED_QUERY_TEXTS),
            workers: Workers::default(),
            runtime: Handle::current(),
            stop,
            on_change: Box::new(on_change),
        })
    }

    pub fn embedder(&self) -> Option<Arc<dyn Embedder>> {
        match &*self.state.borrow() {
            State::Ready(embedder) => Some(embedder.clone()),
            _ => None,
        }
    }

    pub fn report(&self) -> Option<ModelReport> {
        let (engine, error) = match &*self.state.borrow() {
            State::Ready(embedder) => (embedder.id().split(' ').next().map(str::to_owned), None),
            State::Failed { reason, .. } => (None, Some(text::one_line(reason))),
            _ => return None,
        };
        Some(ModelReport {
            name: self.name.clone(),
            engine,
            error,
            refused: self.last_refusal.lock().clone(),
            embedded: self.embedded.load(Ordering::Relaxed),
        })
    }

    /// Starts getting the model ready, unless that is under way or has just failed.
    pub fn want(self: &Arc<Self>) {
        let starts = self.state.send_if_modified(|state| {
            let starts = matches!(state, State::Unwanted)
                || matches!(state, State::Failed { at, .. } if at.elapsed() > RETRY_AFTER);
            if starts {
                *state = State::Loading;
            }
            starts
        });
        if starts {
            tracing::debug!(model = self.name, "loading");
            let model = self.clone();
            self.runtime.spawn(async move {
                match model.stop.run_until_cancelled(model.prepare()).await {
                    Some(Ok(embedder)) => {
                        tracing::debug!(id = embedder.id(), "the model is ready");
                        model.set(State::Ready(embedder.into()));
                    }
                    Some(Err(error)) => model.fail(&error),
                    None => model.set(State::Unwanted),
                }
            });
        }
    }

    fn set(&self, state: State) {
        self.state.send_replace(state);
        (self.on_change)();
    }

    pub fn fail(&self, reason: &dyn std::fmt::Display) {
        tracing::warn!(model = self.name, "{reason}");
        self.set(State::Failed { reason: reason.to_string(), at: Instant::now() });
    }

    async fn prepare(&self) -> anyhow::Result<Box<dyn Embedder>> {
        let (name, settings) = (self.name.clone(), self.settings.clone());
        if let Some(url) = settings.url {
            let connect =
                move || Endpoint::new(&url.0, &name, settings.api_key.as_ref().map(|key| key.0.as_str()));
            return Ok(Box::new(spawn_blocking(connect).await??));
        }
        let named = std::env::var_os("ORT_DYLIB_PATH").filter(|path| !path.is_empty());
        let onnx_runtime = named.map(PathBuf::from).or_else(onnx_runtime_of_wheel);
        let name = toolsift_platform::environment().expand_tilde(name);
        let local = spawn_blocking(move || LocalModel::new(&name, onnx_runtime.as_deref())).await?;
        if !local.is_on_disk() {
            if let Err(error) = self.download(&local).await {
                // Another form of the model may be on disk.
                return spawn_blocking(move || local.load()).await?.map_err(|_| error);
            }
            self.set(State::Loading);
        }
        Ok(spawn_blocking(move || local.load()).await??)
    }

    async fn download(&self, local: &LocalModel) -> anyhow::Result<()> {
        let bar = if std::io::stderr().is_terminal() { ProgressBar::new(0) } else { ProgressBar::hidden() };
        bar.set_style(ProgressStyle::with_template("{msg} {wide_bar} {bytes}/{total_bytes} {eta}")?);
        if !PathBuf::from(toolsift_platform::environment().expand_tilde(self.name.clone())).is_dir() {
            tracing::warn!(model = self.name, "downloading, once; words alone rank until then");
        }
        self.set(State::Downloading(bar.clone()));
        let stalled = async {
            let mut seen = None;
            while seen.replace((bar.length(), bar.position())) != Some((bar.length(), bar.position())) {
                tokio::time::sleep(STALL).await;
            }
        };
        let outcome = tokio::select! {
            outcome = local.download(Arc::new(Bar(bar.clone()))) => outcome.map_err(anyhow::Error::from),
            () = stalled => Err(anyhow::anyhow!("the download of {} stalled (HF_ENDPOINT can name a mirror)", self.name)),
        };
        bar.finish_and_clear();
        outcome
    }

    /// Vectors for a query's texts. A query that the model refuses is no fault of the model's. Blocks.
    pub fn query_vectors(&self, embedder: &dyn Embedder, texts: &[&str]) -> anyhow::Result<Vec<Vector>> {
        let cached = texts.iter().map(|text| self.queries.get(*text)).collect();
        let vectors = fill_missing(texts, cached, |missing| {
            let prefixed = self.prefixed(missing, true);
            let made = embedder.embed_each(&prefixed.iter().map(String::as_str).collect::<Vec<_>>());
            let keep = |(text, vector): (&&str, Result<Vec<f32>, _>)| {
                let vector = Vector::from(vector?);
                self.queries.insert((*text).to_owned(), vector.clone());
                Ok(Some(vector))
            };
            missing.iter().zip(made.inspect_err(|error| self.fail(error))?).map(keep).collect()
        })?;
        Ok(vectors.into_iter().flatten().collect())
    }

    pub fn prefixed(&self, texts: &[&str], as_queries: bool) -> Vec<String> {
        let prefix = if as_queries { &self.settings.query_prefix } else { &self.settings.document_prefix };
        texts.iter().map(|text| format!("{prefix}{text}")).collect()
    }

    /// Those that the store lacks are made on several threads, and stored. A text that the model refuses has none. Blocks.
    pub fn stored_or_new_vectors(
        &self,
        embedder: &Arc<dyn Embedder>,
        store: &Store,
        texts: &[&str],
        as_queries: bool,
    ) -> anyhow::Result<Vec<Option<Vector>>> {
        self.vectors_at(Pace::Awaited, embedder, store, texts, as_queries)
    }

    /// The same, at this `pace`.
    pub fn vectors_at(
        &self,
        pace: Pace,
        embedder: &Arc<dyn Embedder>,
        store: &Store,
        texts: &[&str],
        as_queries: bool,
    ) -> anyhow::Result<Vec<Option<Vector>>> {
        let texts = self.prefixed(texts, as_queries);
        // The store is not used at idle priority, where it might be kept locked. So it is used in
        // turns that are shorter than a call, with others let in between them.
        let turn =
            if pace == Pace::BesideCalls && !store.is_for_replicas() { TEXTS_PER_TURN } else { usize::MAX };
        let let_others_in = || (turn < usize::MAX).then(std::thread::yield_now);
        let look_up = |texts: &[String]| {
            let_others_in();
            store.vectors(embedder.id(), texts).unwrap_or_else(|_| vec![None; texts.len()])
        };
        let stored = texts.chunks(turn).flat_map(look_up).collect();
        fill_missing(&texts.iter().map(String::as_str).collect::<Vec<_>>(), stored, |missing| {
            let outcomes = self.workers.embed(pace, embedder, missing)?.into_iter();
            let outcomes = outcomes.map(|outcome| outcome.inspect_err(|error| self.note_refusal(error)));
            let vectors: Vec<_> = outcomes.map(|outcome| outcome.ok().map(Vector::from)).collect();
            let pairs: Vec<_> = missing
                .iter()
                .zip(&vectors)
                .filter_map(|(text, vector)| Some((*text, vector.clone()?)))
                .collect();
            self.embedded.fetch_add(pairs.len() as u64, Ordering::Relaxed);
            let save = |pairs: &[(&str, Vector)]| {
                let_others_in();
                store.save_vectors(embedder.id(), pairs, as_queries)
            };
            toolsift_store::log_failure("store vectors", pairs.chunks(turn).try_for_each(save));
            Ok(vectors)
        })
    }

    fn note_refusal(&self, reason: &dyn std::fmt::Display) {
        let reason = text::one_line(&reason.to_string());
        if self.last_refusal.lock().replace(reason.clone()).is_none() {
            tracing::warn!(model = self.name, "a text is left out: {reason}");
        }
    }
}

/// `known`, with its holes filled by one call to `make`.
fn fill_missing(
    texts: &[&str],
    known: Vec<Option<Vector>>,
    make: impl FnOnce(&[&str]) -> anyhow::Result<Vec<Option<Vector>>>,
) -> anyhow::Result<Vec<Option<Vector>>> {
    let missing: Vec<_> =
        texts.iter().zip(&known).filter(|(_, vector)| vector.is_none()).map(|(text, _)| *text).collect();
    let mut made = if missing.is_empty() { Vec::new() } else { make(&missing)? }.into_iter();
    Ok(known.into_iter().map(|vector| vector.or_else(|| made.next()?)).collect())
}

struct Bar(ProgressBar);

impl Progress for Bar {
    fn start(&self, file: &str, bytes: u64) {
        self.0.reset();
        self.0.set_length(bytes);
        self.0.set_message(format!("Downloading {file}"));
    }

    fn advance(&self, bytes: u64) {
        self.0.inc(bytes);
    }
}

/// The library of the `onnxruntime` package, where this program is in a Python environment's `bin`.
fn onnx_runtime_of_wheel() -> Option<PathBuf> {
    let environment =
        std::fs::canonicalize(std::env::current_exe().ok()?).ok()?.parent()?.parent()?.to_owned();
    environment.join("pyvenv.cfg").exists().then_some(())?;
    let children =
        |folder: PathBuf| folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    let libraries = children(environment.join("lib")).chain([environment.join("Lib")]);
    let mut files = libraries.flat_map(|library| children(library.join("site-packages/onnxruntime/capi")));
    files.find(|file| {
        file.file_name()
            .and_then(|name| name.to_str())
            .is_some_and(|name| name.starts_with("libonnxruntime.") || name == "onnxruntime.dll")
    })
}
