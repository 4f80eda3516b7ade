//! An OpenAI-compatible embedding service, such as Ollama, TEI or vLLM.

use std::{
    io::Read,
    sync::{
        OnceLock,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use reqwest::{StatusCode, blocking::Response, header::RETRY_AFTER};
use serde::Deserialize;

use super::{Context, Embedder, Error, integrity::is_usable};

/// TEI's default limit on a request.
const TEXTS_PER_REQUEST: usize = 32;
/// Requests. What looked like a limit may have been a bad moment.
const RETRY_FULL_BATCH_AFTER: usize = 32;
const TIMEOUT: Duration = Duration::from_secs(60);
const REPLY_BYTES: u64 = 64 << 20;
const COMPLAINT_CHARS: usize = 300;
/// A busy service is asked again after each of these pauses, or after what it asks for, up to the last.
const PAUSES: [Duration; 5] = [
    Duration::from_millis(250),
    Duration::from_secs(1),
    Duration::from_secs(2),
    Duration::from_secs(5),
    Duration::from_secs(20),
];
/// Any model takes this. If it is refused too, the fault was not another text's.
const HARMLESS: &str = "hello";

/// Embeds through a remote service. Build, use and drop it off async threads.
pub struct Endpoint {
    id: String,
    client: reqwest::blocking::Client,
    url: reqwest::Url,
    model: String,
    api_key: Option<String>,
    /// Falls to what the service turns out to take.
    texts_per_request: AtomicUsize,
    successes: AtomicUsize,
    dimensions: OnceLock<usize>,
}

type Outcome = Result<Vec<f32>, Error>;

enum Failure {
    /// The service turned these texts down, and may take others or fewer.
    Refused(Error),
    Broken(Error),
}

#[derive(Deserialize)]
struct Reply {
    data: Vec<Item>,
}

#[derive(Deserialize)]
struct Item {
    #[serde(default)]
    index: usize,
    embedding: Vec<f32>,
}

impl Endpoint {
    /// `url` is the API's base, such as `http://localhost:11434/v1`, or its `/embeddings` route.
    pub fn new(url: &str, model: &str, api_key: Option<&str>) -> Result<Self, Error> {
        let mut url = reqwest::Url::parse(url).context("the embedding endpoint's URL is not valid")?;
        let base = url.path().trim_end_matches('/').trim_end_matches("/embeddings").to_owned();
        url.set_path(&format!("{base}/embeddings"));
        super::choose_tls_provider();
        let mut client = reqwest::blocking::Client::builder().timeout(TIMEOUT);
        if super::is_loopback(&url) {
            client = client.no_proxy();
        }
        Ok(Self {
            id: format!("endpoint {model} at {}{base}", url.origin().ascii_serialization()),
            client: client.build().context("cannot set up HTTP")?,
            url,
            model: model.to_owned(),
            api_key: api_key.map(str::to_owned),
            texts_per_request: TEXTS_PER_REQUEST.into(),
            successes: 0.into(),
            dimensions: OnceLock::new(),
        })
    }

    fn send(&self, texts: &[&str]) -> Result<Response, Error> {
        let mut pauses = PAUSES.into_iter();
        loop {
            let mut request = self.client.post(self.url.clone());
            if let Some(key) = &self.api_key {
                request = request.bearer_auth(key);
            }
            let response = request.json(&serde_json::json!({"model": self.model, "input": texts})).send();
            // The URL may hold a key.
            let response =
                response.map_err(reqwest::Error::without_url).context("the embedding endpoint failed")?;
            let is_busy = matches!(response.status().as_u16(), 429 | 502..=504);
            let Some(pause) = pauses.next().filter(|_| is_busy) else { return Ok(response) };
            let asked =
                response.headers().get(RETRY_AFTER).and_then(|seconds| seconds.to_str().ok()?.parse().ok());
            std::thread::sleep(asked.map_or(pause, Duration::from_secs).min(PAUSES[PAUSES.len() - 1]));
        }
    }

    fn request(&self, texts: &[&str]) -> Result<Vec<Outcome>, Failure> {
        let (response, mut body) = (self.send(texts).map_err(Failure::Broken)?, Vec::new());
        let status = response.status();
        response
            .take(REPLY_BYTES)
            .read_to_end(&mut body)
            .context("the embedding endpoint's reply broke off")
            .map_err(Failure::Broken)?;
        if !status.is_success() {
            let error =
                Error(format!("the embedding endpoint answered HTTP {status}: {}", self.complaint(&body)));
            // Some local services answer 500 to a text that is too long.
            let may_be_the_texts =
                matches!(status.as_u16(), 400 | 413 | 422) || status == StatusCode::INTERNAL_SERVER_ERROR;
            return Err(if may_be_the_texts { Failure::Refused(error) } else { Failure::Broken(error) });
        }
        let reply =
            serde_json::from_slice::<Reply>(&body).context("the embedding endpoint's reply holds no vectors");
        let mut items = reply.map_err(Failure::Refused)?.data;
        if items.len() != texts.len() {
            let (vectors, texts) = (items.len(), texts.len());
            return Err(Failure::Refused(Error(format!(
                "the embedding endpoint gave {vectors} vectors for {texts} texts"
            ))));
        }
        items.sort_by_key(|item| item.index);
        Ok(items.into_iter().map(|item| self.checked(item.embedding)).collect())
    }

    fn checked(&self, mut vector: Vec<f32>) -> Outcome {
        if !is_usable(&vector) || *self.dimensions.get_or_init(|| vector.len()) != vector.len() {
            return Err(Error("the embedding endpoint gave an empty, uneven or infinite vector".into()));
        }
        crate::simd::normalize(&mut vector);
        Ok(vector)
    }

    /// The start of an error's body, without the keys that it may echo.
    fn complaint(&self, body: &[u8]) -> String {
        let in_url = self.url.query_pairs().map(|(_, value)| value.into_owned());
        let keys = in_url.chain(self.api_key.clone()).chain(self.url.password().map(str::to_owned));
        let masked = keys
            .filter(|key| key.len() >= 4)
            .fold(String::from_utf8_lossy(body).into_owned(), |text, key| text.replace(&key, "***"));
        masked.trim().chars().take(COMPLAINT_CHARS).collect()
    }

    /// Halves a batch that is refused, until what is refused is one text.
    fn embed_or_split(&self, texts: &[&str]) -> Result<Vec<Outcome>, Error> {
        let refusal = match self.request(texts) {
            Ok(outcomes) => {
                if self.successes.fetch_add(1, Ordering::Relaxed) % RETRY_FULL_BATCH_AFTER
                    == RETRY_FULL_BATCH_AFTER - 1
                {
                    self.texts_per_request.store(TEXTS_PER_REQUEST, Ordering::Relaxed);
                }
                return Ok(outcomes);
            }
            Err(Failure::Broken(error)) => return Err(error),
            Err(Failure::Refused(error)) => error,
        };
        if texts.len() == 1 {
            // The first refusal may have been a bad moment.
            return Ok(self.request(texts).unwrap_or_else(|_| vec![Err(refusal)]));
        }
        let (first, second) = texts.split_at(texts.len().div_ceil(2));
        let mut outcomes = self.embed_each(first)?;
        outcomes.extend(self.embed_each(second)?);
        if outcomes.iter().all(Result::is_ok) {
            self.texts_per_request.fetch_min(first.len(), Ordering::Relaxed);
        }
        Ok(outcomes)
    }
}

impl Embedder for Endpoint {
    fn id(&self) -> &str {
        &self.id
    }

    fn embed(&self, texts: &[&str]) -> Result<Vec<Vec<f32>>, Error> {
        self.embed_each(texts)?.into_iter().collect()
    }

    fn embed_each(&self, texts: &[&str]) -> Result<Vec<Outcome>, Error> {
        let mut outcomes = Vec::with_capacity(texts.len());
        while outcomes.len() < texts.len() {
            let rest = &texts[outcomes.len()..];
            let batch =
                self.embed_or_split(&rest[..rest.len().min(self.texts_per_request.load(Ordering::Relaxed))])?;
            if batch.iter().all(Result::is_err) {
                let mut harmless = self
                    .request(&[HARMLESS])
                    .map_err(|(Failure::Refused(error) | Failure::Broken(error))| error)?;
                harmless.pop().transpose()?;
            }
            outcomes.extend(batch);
        }
        Ok(outcomes)
    }
}
