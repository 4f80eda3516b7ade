//! An OpenAI-compatible chat endpoint.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use reqwest::{Client, Response, StatusCode, Url, header::RETRY_AFTER, redirect::Policy};
use serde_json::{Value, json};
use toolsift_secrets::Secrets;
use toolsift_upstream::{describe_http_error, http_client_for};
use toolsift_util::{limits, text::excerpt};

/// A local model on a laptop may take minutes.
const TIMEOUT: Duration = Duration::from_secs(300);
const TRIES: u32 = 4;
const LONGEST_WAIT: Duration = Duration::from_secs(60);

pub struct Chat {
    client: Client,
    url: Url,
    model: String,
    key: Option<String>,
    secrets: Secrets,
}

pub enum ChatError {
    /// Only this tool is affected.
    Tool(String),
    Endpoint(String),
}

impl Chat {
    /// `url` is the API's base, such as `http://localhost:11434/v1`, or its `/chat/completions` route.
    pub fn new(url: &str, model: &str, key: Option<String>) -> Result<Self> {
        const EXPECTED: &str = "--url must be like http://localhost:11434/v1";
        let mut url = Url::parse(url.trim()).context(EXPECTED)?;
        ensure!(["http", "https"].contains(&url.scheme()), EXPECTED);
        let base = url.path().trim_end_matches('/').trim_end_matches("/chat/completions").to_owned();
        url.set_path(&format!("{base}/chat/completions"));
        let mut secrets = Secrets::default();
        secrets.add_url(&url);
        key.iter().for_each(|key| secrets.add(key));
        // The user agreed to send to this address only, so no redirect is followed.
        let client = http_client_for(&url)
            .timeout(TIMEOUT)
            .connect_timeout(Duration::from_secs(15))
            .redirect(Policy::none());
        Ok(Self { client: client.build()?, url, model: model.to_owned(), key, secrets })
    }

    pub fn origin(&self) -> String {
        self.url.origin().ascii_serialization()
    }

    pub async fn ask(&self, instructions: &str, question: &str) -> Result<String, ChatError> {
        let messages =
            json!([{"role": "system", "content": instructions}, {"role": "user", "content": question}]);
        let response = self.send(&json!({"model": self.model, "messages": messages})).await?;
        let (status, body) = (response.status(), read_body(response).await?);
        let reply: Value = serde_json::from_str(&body).unwrap_or_default();
        if let Some(answer) =
            reply["choices"][0]["message"]["content"].as_str().filter(|_| status.is_success())
        {
            return Ok(answer.to_owned());
        }
        let said = excerpt(&self.secrets.mask(reply["error"]["message"].as_str().unwrap_or(&body)), 300);
        let problem = format!("{} answered {status}: {said}", self.origin());
        Err(match status.as_u16() {
            200 if reply["choices"].is_array() => ChatError::Tool("the model gave no text".into()),
            400 | 413 | 422 => ChatError::Tool(problem),
            401 | 403 => ChatError::Endpoint(format!("{problem}; check TOOLSIFT_ENRICH_KEY")),
            200..400 | 404 | 405 => ChatError::Endpoint(format!("{problem}; check --url and --model")),
            _ => ChatError::Endpoint(problem),
        })
    }

    /// Waits and tries again while the endpoint is busy.
    async fn send(&self, body: &Value) -> Result<Response, ChatError> {
        let mut tries = 0;
        loop {
            let request = self.client.post(self.url.clone());
            let request = self.key.iter().fold(request, |request, key| request.bearer_auth(key));
            let response = request.json(body).send().await.map_err(unreachable)?;
            let is_busy =
                response.status() == StatusCode::TOO_MANY_REQUESTS || response.status().is_server_error();
            tries += 1;
            if !is_busy || tries == TRIES {
                return Ok(response);
            }
            let asked =
                response.headers().get(RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
            tokio::time::sleep(Duration::from_secs(asked.unwrap_or(1 << tries)).min(LONGEST_WAIT)).await;
        }
    }
}

fn unreachable(error: reqwest::Error) -> ChatError {
    match error.is_timeout() && !error.is_connect() {
        true => ChatError::Tool(format!("no answer came in {} s", TIMEOUT.as_secs())),
        false => ChatError::Endpoint(describe_http_error(error)),
    }
}

async fn read_body(mut response: Response) -> Result<String, ChatError> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(unreachable)? {
        body.extend(chunk);
        if body.len() > limits::CHAT_ANSWER_BYTES {
            let limit = limits::CHAT_ANSWER_BYTES >> 20;
            return Err(ChatError::Tool(format!("the answer is larger than the limit of {limit} MiB")));
        }
    }
    Ok(toolsift_util::text::from_bytes(body))
}
