//! A client for an OpenAI-compatible chat completions endpoint.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use reqwest::{Client, StatusCode, Url, header::RETRY_AFTER, redirect::Policy};
use serde_json::{Map, Value, json};
use tokio::sync::Mutex;
use toolsift_secrets::Secrets;
use toolsift_upstream::{describe_http_error, read_http_body};
use toolsift_util::{limits, text::excerpt};

use super::{ModelError, too_large, too_slow};

/// The least seconds to wait before each retry after status 429. Together they outlast a quota per minute.
const QUOTA_RETRY_SECONDS: &[u64] = &[2, 4, 8, 16, 32, 60, 60];
/// The least seconds to wait before each retry after a server error.
const ERROR_RETRY_SECONDS: &[u64] = &[2, 4, 8];
/// The longest `Retry-After` that is waited for. A longer one means that a quota per hour or day is spent.
const MAX_RETRY_SECONDS: u64 = 300;
/// The fields of a request that toolsift depends on.
const OWN_FIELDS: [&str; 4] = ["model", "messages", "stream", "tools"];

/// A chat model at an endpoint.
pub struct Endpoint {
    client: Client,
    url: Url,
    /// The fields of every request, apart from its messages.
    fields: Map<String, Value>,
    key: Option<String>,
    /// The API key and any credentials in the URL, which are masked in error messages.
    secrets: Secrets,
    /// Locked by the request that is being retried. The other requests wait in line, so that they cannot use
    /// up the quota that it waits for.
    retrying: Mutex<()>,
}

struct Reply {
    status: StatusCode,
    retry_after_seconds: u64,
    body: String,
    /// The parsed body, or null if the body is not JSON.
    json: Value,
}

impl Endpoint {
    /// Creates a client. `url` is the API's base URL, such as `http://localhost:11434/v1`, or its
    /// `/chat/completions` route. `fields` are added to each request.
    pub fn new(url: &str, model: &str, key: Option<String>, mut fields: Map<String, Value>) -> Result<Self> {
        const EXPECTED: &str = "--url must be like http://localhost:11434/v1";
        let mut url = Url::parse(url.trim()).context(EXPECTED)?;
        ensure!(["http", "https"].contains(&url.scheme()), EXPECTED);
        let base = url.path().trim_end_matches('/').trim_end_matches("/chat/completions").to_owned();
        url.set_path(&format!("{base}/chat/completions"));
        for field in OWN_FIELDS {
            ensure!(!fields.contains_key(field), "--param cannot set \"{field}\"");
        }
        fields.insert("model".into(), model.into());
        let mut secrets = Secrets::default();
        secrets.add_url(&url);
        secrets.add(key.as_deref().unwrap_or_default());
        // Redirects are not followed, because the user agreed to send data only to this address.
        let builder = toolsift_http::client_for(&url).redirect(Policy::none());
        let client = builder.connect_timeout(Duration::from_secs(15)).build()?;
        Ok(Self { client, url, fields, key, secrets, retrying: Mutex::new(()) })
    }

    pub(super) fn origin(&self) -> String {
        self.url.origin().ascii_serialization()
    }

    pub(super) fn is_local(&self) -> bool {
        toolsift_http::is_loopback(&self.url)
    }

    /// Sends a system prompt and a user message, and returns the text of the model's answer.
    pub(super) async fn ask(
        &self,
        instructions: &str,
        data: &str,
        timeout: Duration,
    ) -> Result<String, ModelError> {
        let messages =
            json!([{"role": "system", "content": instructions}, {"role": "user", "content": data}]);
        let reply = self.complete(json!({"messages": messages}), timeout).await?;
        let answer = content_text(&reply["choices"][0]["message"]["content"]);
        answer.ok_or_else(|| ModelError::Refused("the model gave no text".into()))
    }

    /// Sends a request with `fields`, which the user's own fields override, and returns the whole completion.
    pub(super) async fn complete(&self, fields: Value, timeout: Duration) -> Result<Value, ModelError> {
        let mut request = toolsift_protocol::wire::object(fields);
        request.extend(self.fields.clone());
        let reply = self.post_with_retries(&request, timeout).await?;
        if reply.status.is_success() && reply.json["choices"].is_array() {
            return Ok(reply.json);
        }
        let problem = self.describe(&reply);
        Err(match reply.status.as_u16() {
            400 | 422 => ModelError::Refused(format!(
                "{problem}; if the model needs a parameter, add --param NAME=VALUE"
            )),
            413 => ModelError::Refused(problem),
            401 | 403 => ModelError::Unusable(format!("{problem}; check TOOLSIFT_ENRICH_KEY")),
            200..400 | 404 | 405 => ModelError::Unusable(format!("{problem}; check --url and --model")),
            _ => ModelError::Unusable(problem),
        })
    }

    /// Posts `request`, and retries after a delay while the endpoint is busy.
    async fn post_with_retries(
        &self,
        request: &Map<String, Value>,
        timeout: Duration,
    ) -> Result<Reply, ModelError> {
        drop(self.retrying.lock().await);
        let mut turn = None;
        let mut retries = 0;
        loop {
            let reply = self.post(request, timeout).await?;
            let Some(seconds) = reply.retry_seconds(retries) else { return Ok(reply) };
            if turn.is_none() {
                turn = Some(self.retrying.lock().await);
            }
            tracing::warn!("{}; trying again in {seconds} s", self.describe(&reply));
            tokio::time::sleep(Duration::from_secs(seconds)).await;
            retries += 1;
        }
    }

    async fn post(&self, request: &Map<String, Value>, timeout: Duration) -> Result<Reply, ModelError> {
        // A slow answer counts against one request only. Any other failure counts against the endpoint.
        let failed = |error: reqwest::Error| match error.is_timeout() && !error.is_connect() {
            true => too_slow(timeout),
            false => ModelError::Unusable(describe_http_error(error)),
        };
        let mut builder = self.client.post(self.url.clone()).timeout(timeout);
        if let Some(key) = &self.key {
            builder = builder.bearer_auth(key);
        }
        let response = builder.json(request).send().await.map_err(failed)?;
        let status = response.status();
        let header = response.headers().get(RETRY_AFTER);
        let retry_after_seconds = header.and_then(|value| value.to_str().ok()?.parse().ok()).unwrap_or(0);
        let body = read_http_body(response, limits::CHAT_ANSWER_BYTES).await.map_err(failed)?;
        let body = body.ok_or_else(|| too_large(limits::CHAT_ANSWER_BYTES))?;
        let json = serde_json::from_str(&body).unwrap_or_default();
        Ok(Reply { status, retry_after_seconds, body, json })
    }

    fn describe(&self, reply: &Reply) -> String {
        let message = self.secrets.mask(reply.json["error"]["message"].as_str().unwrap_or(&reply.body));
        format!("{} answered {}: {}", self.origin(), reply.status, excerpt(&message, 300))
    }
}

impl Reply {
    /// Returns how long to wait before the next retry, or `None` if this reply is final.
    fn retry_seconds(&self, earlier_retries: usize) -> Option<u64> {
        let is_out_of_credit = self.json["error"]["code"] == "insufficient_quota";
        let schedule = match self.status {
            StatusCode::TOO_MANY_REQUESTS if !is_out_of_credit => QUOTA_RETRY_SECONDS,
            status if status.is_server_error() => ERROR_RETRY_SECONDS,
            _ => return None,
        };
        let seconds = self.retry_after_seconds.max(*schedule.get(earlier_retries)?);
        (seconds <= MAX_RETRY_SECONDS).then_some(seconds)
    }
}

/// Returns the text of a message's content, which is a string or a list of parts. A part of another type,
/// such as the model's reasoning, is left out.
fn content_text(content: &Value) -> Option<String> {
    let Value::Array(parts) = content else { return content.as_str().map(str::to_owned) };
    let is_text = |part: &&Value| matches!(part["type"].as_str(), None | Some("text" | "output_text"));
    Some(parts.iter().filter(is_text).filter_map(|part| part["text"].as_str().or(part.as_str())).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retries_outlast_a_quota_per_minute_that_gives_no_delay() {
        let status = StatusCode::TOO_MANY_REQUESTS;
        let reply = Reply { status, retry_after_seconds: 0, body: String::new(), json: Value::Null };
        let seconds: u64 = (0..).map_while(|retries| reply.retry_seconds(retries)).sum();
        assert!((120..600).contains(&seconds), "{seconds}");
    }
}
