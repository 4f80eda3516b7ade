//! A client for the MCP Registry, the public directory of MCP servers. It keeps a local copy of the Registry
//! in the store, and converts a Registry entry into a config entry. All text from the Registry is untrusted.
//!
//! A *Registry entry* describes one server. A *distribution* is one way to run that server: a package or a
//! remote URL. An *input* is an argument, variable or header that a distribution takes. Start reading at
//! [`Registry`], then `distribution.rs`.

mod distribution;
mod entry;
mod launcher;
mod values;

use std::{collections::HashSet, sync::Arc, time::Duration};

use anyhow::{Context, Result, anyhow, bail, ensure};
use backon::{ExponentialBuilder, Retryable};
pub use entry::{RegistryEntry, is_registry_name};
use reqwest::{Client, StatusCode, Url};
use serde_json::Value;
use toolsift_config::SecretString;
use toolsift_protocol::wire;
use toolsift_secrets::Secrets;
use toolsift_store::{RegistryRefresh, RegistryState, Store};
use toolsift_upstream::{describe_http_error, read_http_body};
use toolsift_util::{limits, sha256_hex, text};
pub use values::InputPrompt;

const OFFICIAL: &str = "https://registry.modelcontextprotocol.io";
/// One hour in milliseconds, the unit of the store's timestamps.
const HOUR: i64 = 60 * 60 * 1000;
/// How long after a refresh the local copy is used without asking the Registry.
const FRESH_FOR: i64 = HOUR;
/// How far before the last refresh an incremental refresh starts, because the local clock and the Registry's
/// may differ.
const OVERLAP: i64 = HOUR;
/// How often the whole Registry is fetched again, instead of only its changes.
const FULL_REFRESH_EVERY: i64 = 30 * 24 * HOUR;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// The timeout of one request. It is long because the official Registry can take half a minute to answer.
const TIMEOUT: Duration = Duration::from_secs(90);
/// How long a request may go unanswered before a second copy is sent, in case the first was lost.
const HEDGE_AFTER: Duration = Duration::from_secs(10);
/// How many times a failed request for a page is retried.
const PAGE_RETRIES: usize = 2;

/// Says when [`Registry::refresh`] asks the Registry.
#[derive(Clone, Copy, PartialEq)]
pub enum RefreshMode {
    /// The Registry is asked only if the local copy is old or incomplete.
    IfStale,
    /// The Registry is always asked, and an interrupted refresh restarts from the first page.
    Forced,
}

/// A client for one Registry, with access to its local copy in the store.
pub struct Registry {
    url: Url,
    client: Client,
    secrets: Secrets,
    store: Arc<Store>,
}

impl Registry {
    /// Creates a client for the Registry at `address`, or for the official Registry if there is no address.
    pub fn new(address: Option<&SecretString>, store: Arc<Store>) -> Result<Self> {
        let address = address.map_or(OFFICIAL, |address| address.0.trim()).trim_end_matches('/');
        let url = Url::parse(address.trim_end_matches("/servers").trim_end_matches("/v0.1")).ok();
        let url = url.filter(|url| ["http", "https"].contains(&url.scheme()));
        let url = url.context("toolsift.registry must start with http:// or https://")?;
        let client = toolsift_http::client_for(&url).connect_timeout(CONNECT_TIMEOUT).timeout(TIMEOUT);
        let mut secrets = Secrets::default();
        secrets.add_url(&url);
        Ok(Self { url, client: client.build()?, secrets, store })
    }

    /// Returns the key under which the local copy is stored: the Registry's URL without credentials or query.
    fn source(&self) -> String {
        format!("{}{}", self.url.origin().ascii_serialization(), self.url.path())
    }

    /// Returns when the local copy was last refreshed, and how far any interrupted refresh got.
    pub fn state(&self) -> Result<RegistryState> {
        self.store.registry_state(&self.source())
    }

    /// Returns all the entries in the local copy.
    pub fn entries(&self) -> Result<Vec<RegistryEntry>> {
        let rows = self.store.registry_entries(&self.source())?;
        Ok(rows.iter().filter_map(|row| serde_json::from_str(row).ok()).collect())
    }

    /// Returns the URL of `path` below the Registry's `/v0.1/servers`.
    fn url_of(&self, path: &[&str]) -> Result<Url> {
        let mut url = self.url.clone();
        let segments = url.path_segments_mut().map_err(|()| anyhow!("its address has no path"));
        segments?.pop_if_empty().extend(["v0.1", "servers"]).extend(path);
        Ok(url)
    }

    /// Fetches the JSON at `url`, or `None` for a 404. Retries up to `retries` times, after a delay that
    /// doubles from one second.
    async fn get(&self, url: &Url, retries: usize) -> Result<Option<Value>> {
        let attempt = || self.get_hedged(url);
        let outcome = attempt.retry(ExponentialBuilder::new().with_max_times(retries)).await;
        outcome.map_err(|error| anyhow!(text::excerpt(&self.secrets.mask(&format!("{error:#}")), 300)))
    }

    /// Fetches `url`, and sends a second request if the first is slow. The first request to succeed wins.
    async fn get_hedged(&self, url: &Url) -> Result<Option<Value>> {
        let mut first = std::pin::pin!(self.get_once(url.clone()));
        if let Ok(outcome) = tokio::time::timeout(HEDGE_AFTER, &mut first).await {
            return outcome;
        }
        let second = std::pin::pin!(self.get_once(url.clone()));
        Ok(futures::future::select_ok([first, second]).await?.0)
    }

    async fn get_once(&self, url: Url) -> Result<Option<Value>> {
        let explain = |error| anyhow!(describe_http_error(error));
        let response = self.client.get(url).send().await.map_err(explain)?;
        match response.status() {
            StatusCode::NOT_FOUND => return Ok(None),
            status => ensure!(status.is_success(), "it answered {status}"),
        }
        let body = read_http_body(response, limits::REGISTRY_PAGE_BYTES).await.map_err(explain)?;
        let mebibytes = limits::REGISTRY_PAGE_BYTES >> 20;
        let body = body.with_context(|| format!("its answer is past the limit of {mebibytes} MiB"))?;
        wire::parse_json(&body).map(Some).context("its answer is not JSON")
    }

    /// Fetches one version of one server from the Registry, bypassing the local copy.
    pub async fn entry(&self, name: &str, version: &str) -> Result<Option<RegistryEntry>> {
        let url = self.url_of(&[name, "versions", version])?;
        let Some(item) = self.get(&url, 0).await? else { return Ok(None) };
        RegistryEntry::parse(&item)
            .filter(|entry| entry.name == name)
            .context("its entry is malformed")
            .map(Some)
    }

    /// Fetches the page of servers at the cursor of `refresh`.
    async fn get_page(&self, refresh: &RegistryRefresh, retries: usize) -> Result<Value> {
        let mut url = self.url_of(&[])?;
        url.query_pairs_mut().append_pair("limit", "100").append_pair("version", "latest");
        if let Some(time) = refresh.since {
            url.query_pairs_mut().append_pair("updated_since", &text::timestamp(time));
        }
        if let Some(cursor) = &refresh.cursor {
            url.query_pairs_mut().append_pair("cursor", cursor);
        }
        let page = self.get(&url, retries).await?.context("it has no /v0.1/servers")?;
        let has_list = page.get("servers").is_some_and(|list| list.is_array() || list.is_null());
        ensure!(has_list, "its answer has no list of servers");
        Ok(page)
    }

    /// Updates the local copy, as far as `mode` asks. An interrupted refresh resumes
    /// from its last page. `progress` is called with the number of entries so far. Returns the number of
    /// malformed entries.
    pub async fn refresh(&self, mode: RefreshMode, progress: impl Fn(usize)) -> Result<usize> {
        let forced = mode == RefreshMode::Forced;
        let mut state = self.state()?;
        let now = toolsift_store::now();
        let is_within = |time: Option<i64>, span| time.is_some_and(|time| (0..span).contains(&(now - time)));
        if is_within(state.refreshed_at, FRESH_FOR) && state.unfinished.is_none() && !forced {
            return Ok(0);
        }
        let is_incremental = is_within(state.whole_at, FULL_REFRESH_EVERY);
        let since = state.refreshed_at.filter(|_| is_incremental).map(|time| time - OVERLAP);
        // A refresh that began over a day ago is not resumed, because its cursor may no longer be valid.
        let resumed =
            state.unfinished.take().filter(|refresh| !forced && is_within(Some(refresh.began), 24 * HOUR));
        let mut refresh = resumed.unwrap_or(RegistryRefresh { began: now, since, cursor: None });
        let mut cursors = HashSet::new();
        let mut count = 0;
        let mut malformed = 0;
        loop {
            // If there is a local copy to fall back on, the first page is not retried, so that an offline
            // user does not wait.
            let retries = if cursors.is_empty() && state.refreshed_at.is_some() { 0 } else { PAGE_RETRIES };
            let page = self.get_page(&refresh, retries).await?;
            let is_latest = |item: &&Value| entry::official(item)["isLatest"] != false;
            let mut rows = Vec::new();
            for item in wire::items(&page["servers"]).filter(is_latest) {
                let entry = RegistryEntry::parse(item);
                malformed += usize::from(entry.is_none());
                // A row with no JSON removes a deleted or malformed server from the local copy.
                let json =
                    entry.filter(|entry| !entry.is_deleted()).map(|entry| serde_json::to_string(&entry));
                if let Some(name) = item["server"]["name"].as_str().filter(|name| is_registry_name(name)) {
                    rows.push((name.to_owned(), json.transpose()?));
                }
            }
            count += rows.len();
            let next_cursor = page["metadata"]["nextCursor"].as_str().filter(|cursor| !cursor.is_empty());
            refresh.cursor = next_cursor.map(str::to_owned);
            if refresh.cursor.as_ref().is_some_and(|cursor| !cursors.insert(sha256_hex(cursor))) {
                bail!("its pages go round in a circle");
            }
            let max_pages = limits::PAGES_PER_LIST;
            ensure!(cursors.len() < max_pages, "it is past the limit of {max_pages} pages");
            state.unfinished = refresh.cursor.is_some().then(|| refresh.clone());
            if state.unfinished.is_none() {
                state.refreshed_at = Some(refresh.began);
                state.whole_at = if refresh.since.is_none() { Some(refresh.began) } else { state.whole_at };
            }
            self.store.save_registry_page(&self.source(), &rows, &state)?;
            progress(count);
            if state.unfinished.is_none() {
                return Ok(malformed);
            }
        }
    }
}
