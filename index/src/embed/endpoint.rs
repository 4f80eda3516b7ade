//! A client for an OpenAI-compatible embedding service, such as Ollama, TEI or vLLM.

use std::{
    io::Read,
    sync::{
        OnceLock,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use reqwest::blocking::Response;
use serde::Deserialize;

use super::{Context, Embedder, Error, integrity::is_usable};

/// The most texts in one request. The value is the default limit of Hugging Face's Text Embeddings Inference
/// (TEI).
const TEXTS_PER_REQUEST: usize = 32;
/// After this many successful requests, a reduced batch size is reset to the maximum, since the refusal that
/// reduced it may have been temporary.
const RETRY_FULL_BATCH_AFTER: usize = 32;
const TIMEOUT: Duration = Duration::from_secs(60);
const MAX_REPLY_BYTES: u64 = 64 << 20;
const MAX_ERROR_CHARS: usize = 300;
/// A text that any model accepts. If the service refuses this text too, the service is at fault and not the
/// other texts.
const PROBE_TEXT: &str = "hello";

/// An embedder that calls a remote service. Its HTTP client blocks, so do not create, use or drop it on an
/// async thread.
pub struct Endpoint {
    id: String,
    client: reqwest::blocking::Client,
    url: reqwest::Url,
    model: String,
    api_key: Option<String>,
    /// The current batch size, which is lowered when the service refuses a batch but accepts both halves.
    texts_per_request: AtomicUsize,
    /// How many requests have succeeded.
    successes: AtomicUsize,
    /// The length of the first vector that the service returned, which all later vectors must have.
    dimensions: OnceLock<usize>,
}

type TextResult = Result<Vec<f32>, Error>;

enum RequestError {
    /// The service refused these texts, but may accept other texts or a smaller batch.
    Refused(Error),
    /// The request failed for a reason that other texts would not avoid.
    Fatal(Error),
}

/// The body of a successful response from the service.
#[derive(Deserialize)]
struct Reply {
    data: Vec<Item>,
}

/// The vector of one text, with the text's position in the request.
#[derive(Deserialize)]
struct Item {
    #[serde(default)]
    index: usize,
    embedding: Vec<f32>,
}

impl Endpoint {
    /// Creates a client for `model`. `url` is the API's base URL, such as `http://localhost:11434/v1`, or its
    /// `/embeddings` route.
    pub fn new(url: &str, model: &str, api_key: Option<&str>) -> Result<Self, Error> {
        let mut url = reqwest::Url::parse(url).context("the embedding endpoint's URL is not valid")?;
        let base = url.path().trim_end_matches('/').trim_end_matches("/embeddings").to_owned();
        url.set_path(&format!("{base}/embeddings"));
        let client = reqwest::blocking::ClientBuilder::from(toolsift_http::client_for(&url)).timeout(TIMEOUT);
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

    /// Posts `texts` to the service, and retries while the service reports that it is busy.
    fn send(&self, texts: &[&str]) -> Result<Response, Error> {
        let mut retries = 0;
        loop {
            let mut request = self.client.post(self.url.clone());
            if let Some(key) = &self.api_key {
                request = request.bearer_auth(key);
            }
            let response = request.json(&serde_json::json!({"model": self.model, "input": texts})).send();
            // The URL is removed from errors because it may contain an API key.
            let response =
                response.map_err(reqwest::Error::without_url).context("the embedding endpoint failed")?;
            let Some(delay) = super::busy::retry_delay(response.status(), response.headers(), retries) else {
                return Ok(response);
            };
            std::thread::sleep(delay);
            retries += 1;
        }
    }

    fn request(&self, texts: &[&str]) -> Result<Vec<TextResult>, RequestError> {
        let response = self.send(texts).map_err(RequestError::Fatal)?;
        let status = response.status();
        let mut body = Vec::new();
        let read = response.take(MAX_REPLY_BYTES).read_to_end(&mut body);
        read.context("the embedding endpoint's reply broke off").map_err(RequestError::Fatal)?;
        if !status.is_success() {
            let message =
                format!("the embedding endpoint answered HTTP {status}: {}", self.error_excerpt(&body));
            return Err(match status.as_u16() {
                // HTTP 500 counts as a refusal, because some local services send it for a text that is too
                // long.
                400 | 413 | 422 | 500 => RequestError::Refused(Error(message)),
                _ => RequestError::Fatal(Error(message)),
            });
        }
        self.parse(&body, texts.len()).map_err(RequestError::Refused)
    }

    /// Parses the `body` of a successful response into one result for each of the request's `texts`.
    fn parse(&self, body: &[u8], texts: usize) -> Result<Vec<TextResult>, Error> {
        let reply = serde_json::from_slice::<Reply>(body);
        let mut items = reply.context("the embedding endpoint's reply holds no vectors")?.data;
        if items.len() != texts {
            bail!("the embedding endpoint gave {} vectors for {texts} texts", items.len());
        }
        items.sort_by_key(|item| item.index);
        Ok(items.into_iter().map(|item| self.validate(item.embedding)).collect())
    }

    /// Checks a vector from the service, and scales it to length one.
    fn validate(&self, mut vector: Vec<f32>) -> TextResult {
        if !is_usable(&vector) || *self.dimensions.get_or_init(|| vector.len()) != vector.len() {
            bail!("the embedding endpoint gave an empty, uneven or infinite vector");
        }
        crate::simd::normalize(&mut vector);
        Ok(vector)
    }

    /// Returns the start of an error response's body, with any API key or password that the service echoed
    /// masked.
    fn error_excerpt(&self, body: &[u8]) -> String {
        let in_url = self.url.query_pairs().map(|(_, value)| value.into_owned());
        let keys = in_url.chain(self.api_key.clone()).chain(self.url.password().map(str::to_owned));
        let mut text = String::from_utf8_lossy(body).into_owned();
        for key in keys.filter(|key| key.len() >= 4) {
            text = text.replace(&key, "***");
        }
        text.trim().chars().take(MAX_ERROR_CHARS).collect()
    }

    /// Embeds one batch. A refused batch is split in half, repeatedly, until only single texts are refused.
    fn embed_or_split(&self, texts: &[&str]) -> Result<Vec<TextResult>, Error> {
        let refusal = match self.request(texts) {
            Ok(results) => {
                let successes = self.successes.fetch_add(1, Ordering::Relaxed) + 1;
                if successes.is_multiple_of(RETRY_FULL_BATCH_AFTER) {
                    self.texts_per_request.store(TEXTS_PER_REQUEST, Ordering::Relaxed);
                }
                return Ok(results);
            }
            Err(RequestError::Fatal(error)) => return Err(error),
            Err(RequestError::Refused(error)) => error,
        };
        if texts.len() == 1 {
            // A single text is tried once more, since the refusal may have been temporary.
            return Ok(self.request(texts).unwrap_or_else(|_| vec![Err(refusal)]));
        }
        let (first, second) = texts.split_at(texts.len().div_ceil(2));
        let mut results = self.embed_each(first)?;
        results.extend(self.embed_each(second)?);
        if results.iter().all(Result::is_ok) {
            self.texts_per_request.fetch_min(first.len(), Ordering::Relaxed);
        }
        Ok(results)
    }
}

impl Embedder for Endpoint {
    fn id(&self) -> &str {
        &self.id
    }

    fn embed(&self, texts: &[&str]) -> Result<Vec<Vec<f32>>, Error> {
        self.embed_each(texts)?.into_iter().collect()
    }

    fn embed_each(&self, texts: &[&str]) -> Result<Vec<TextResult>, Error> {
        let mut results = Vec::with_capacity(texts.len());
        while results.len() < texts.len() {
            let rest = &texts[results.len()..];
            let batch_size = self.texts_per_request.load(Ordering::Relaxed).min(rest.len());
            let batch = self.embed_or_split(&rest[..batch_size])?;
            if batch.iter().all(Result::is_err) {
                match self.request(&[PROBE_TEXT]) {
                    Ok(mut probe) => probe.pop().transpose()?,
                    Err(RequestError::Refused(error) | RequestError::Fatal(error)) => return Err(error),
                };
            }
            results.extend(batch);
        }
        Ok(results)
    }
}
