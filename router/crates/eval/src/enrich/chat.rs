//! A client for an OpenAI-compatible chat completions endpoint.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use reqwest::{Client, Response, StatusCode, Url, header::RETRY_AFTER, redirect::Policy};
use serde_json::{Value, json};
use toolsift_secrets::Secrets;
use toolsift_upstream::{describe_http_error, read_http_body};
use toolsift_util::{limits, text::excerpt};

/// How long one request may take. A local model on a laptop can need minutes.
const TIMEOUT: Duration = Duration::from_secs(300);
/// The seconds to wait before each retry, if a busy endpoint sends no `Retry-After` header.
const RETRY_SECONDS: [u64; 3] = [2, 4, 8];
const MAX_RETRY_DELAY: Duration = Duration::from_secs(60);

/// A chat model at an endpoint.
pub struct Chat {
    client: Client,
    url: Url,
    model: String,
    key: Option<String>,
    /// The API key and any credentials in the URL, which are masked in error messages.
    secrets: Secrets,
}

pub enum ChatError {
    /// The request about one tool failed. Requests about other tools may still succeed.
    Tool(String),
    /// The endpoint is unreachable or misconfigured, so further requests would fail too.
    Endpoint(String),
}

impl Chat {
    /// Creates a client. `url` is the API's base URL, such as `http://localhost:11434/v1`, or its
    /// `/chat/completions` route.
    pub fn new(url: &str, model: &str, key: Option<String>) -> Result<Self> {
        const EXPECTED: &str = "--url must be like http://localhost:11434/v1";
        let mut url = Url::parse(url.trim()).context(EXPECTED)?;
        ensure!(["http", "https"].contains(&url.scheme()), EXPECTED);
        let base = url.path().trim_end_matches('/').trim_end_matches("/chat/completions").to_owned();
        url.set_path(&format!("{base}/chat/completions"));
        let mut secrets = Secrets::default();
        secrets.add_url(&url);
        secrets.add(key.as_deref().unwrap_or_default());
        // Redirects are not followed, because the user agreed to send data only to this address.
        let builder = toolsift_http::client_for(&url).redirect(Policy::none());
        let client = builder.timeout(TIMEOUT).connect_timeout(Duration::from_secs(15)).build()?;
        Ok(Self { client, url, model: model.to_owned(), key, secrets })
    }

    pub fn origin(&self) -> String {
        self.url.origin().ascii_serialization()
    }

    /// Sends a system prompt and a user message, and returns the text of the model's answer.
    pub async fn ask(&self, instructions: &str, question: &str) -> Result<String, ChatError> {
        let messages =
            json!([{"role": "system", "content": instructions}, {"role": "user", "content": question}]);
        let response = self.send(&json!({"model": self.model, "messages": messages})).await?;
        let status = response.status();
        let Some(body) = read_http_body(response, limits::CHAT_ANSWER_BYTES).await.map_err(request_failed)?
        else {
            let limit = limits::CHAT_ANSWER_BYTES >> 20;
            return Err(ChatError::Tool(format!("the answer is larger than the limit of {limit} MiB")));
        };
        let reply: Value = serde_json::from_str(&body).unwrap_or_default();
        let answer = reply["choices"][0]["message"]["content"].as_str();
        if let Some(answer) = answer.filter(|_| status.is_success()) {
            return Ok(answer.to_owned());
        }
        let message = self.secrets.mask(reply["error"]["message"].as_str().unwrap_or(&body));
        let problem = format!("{} answered {status}: {}", self.origin(), excerpt(&message, 300));
        Err(match status.as_u16() {
            200 if reply["choices"].is_array() => ChatError::Tool("the model gave no text".into()),
            400 | 413 | 422 => ChatError::Tool(problem),
            401 | 403 => ChatError::Endpoint(format!("{problem}; check TOOLSIFT_ENRICH_KEY")),
            200..400 | 404 | 405 => ChatError::Endpoint(format!("{problem}; check --url and --model")),
            _ => ChatError::Endpoint(problem),
        })
    }

    /// Posts `body`, and retries after a delay while the endpoint answers 429 or a server error.
    async fn send(&self, body: &Value) -> Result<Response, ChatError> {
        let mut delays = RETRY_SECONDS.into_iter();
        loop {
            let mut request = self.client.post(self.url.clone());
            if let Some(key) = &self.key {
                request = request.bearer_auth(key);
            }
            let response = request.json(body).send().await.map_err(request_failed)?;
            let status = response.status();
            let is_busy = status == StatusCode::TOO_MANY_REQUESTS || status.is_server_error();
            let Some(delay) = delays.next().filter(|_| is_busy) else { return Ok(response) };
            let header = response.headers().get(RETRY_AFTER);
            let seconds = header.and_then(|value| value.to_str().ok()?.parse().ok()).unwrap_or(delay);
            tokio::time::sleep(Duration::from_secs(seconds).min(MAX_RETRY_DELAY)).await;
        }
    }
}

/// Classifies a failed request. A slow answer counts against one tool only; any other failure counts against
/// the endpoint.
fn request_failed(error: reqwest::Error) -> ChatError {
    match error.is_timeout() && !error.is_connect() {
        true => ChatError::Tool(format!("no answer came in {} s", TIMEOUT.as_secs())),
        false => ChatError::Endpoint(describe_http_error(error)),
    }
}
