//! An OpenAI-compatible embedding service, such as Ollama, TEI or vLLM.

use std::time::Duration;

use serde::Deserialize;

use super::{Context, Embedder, Error};

/// TEI's default limit on a request.
const TEXTS_PER_REQUEST: usize = 32;
const TIMEOUT: Duration = Duration::from_secs(60);

/// Embeds through a remote service. Build, use and drop it off async threads.
pub struct Endpoint {
    id: String,
    client: reqwest::blocking::Client,
    url: reqwest::Url,
    model: String,
    api_key: Option<String>,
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
        Ok(Self {
            id: format!("endpoint {model} at {}{base}", url.origin().ascii_serialization()),
            client: reqwest::blocking::Client::builder()
                .timeout(TIMEOUT)
                .build()
                .context("cannot set up HTTP")?,
            url,
            model: model.to_owned(),
            api_key: api_key.map(str::to_owned),
        })
    }

    fn request(&self, texts: &[&str]) -> reqwest::Result<Reply> {
        let mut request = self.client.post(self.url.clone());
        if let Some(key) = &self.api_key {
            request = request.bearer_auth(key);
        }
        request
            .json(&serde_json::json!({"model": self.model, "input": texts}))
            .send()?
            .error_for_status()?
            .json()
    }
}

impl Embedder for Endpoint {
    fn id(&self) -> &str {
        &self.id
    }

    fn embed(&self, texts: &[&str]) -> Result<Vec<Vec<f32>>, Error> {
        let mut vectors: Vec<Vec<f32>> = Vec::with_capacity(texts.len());
        for texts in texts.chunks(TEXTS_PER_REQUEST) {
            // The URL may hold a key.
            let reply = self.request(texts).map_err(reqwest::Error::without_url);
            let mut items = reply.context("the embedding endpoint failed")?.data;
            if items.len() != texts.len() {
                return Err(Error(format!(
                    "the embedding endpoint gave {} vectors for {} texts",
                    items.len(),
                    texts.len()
                )));
            }
            items.sort_by_key(|item| item.index);
            vectors.extend(items.into_iter().map(|item| item.embedding));
        }
        if vectors
            .iter()
            .any(|v| v.is_empty() || v.len() != vectors[0].len() || v.iter().any(|x| !x.is_finite()))
        {
            return Err(Error("the embedding endpoint gave empty, uneven or infinite vectors".into()));
        }
        vectors.iter_mut().for_each(|vector| crate::simd::normalize(vector));
        Ok(vectors)
    }
}
