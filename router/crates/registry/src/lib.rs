//! An MCP Registry: its API, and keeping a local copy of it. All that it says is a stranger's text.

mod entry;
mod launcher;
mod recipe;
mod values;

use std::{collections::HashSet, sync::Arc, time::Duration};

use anyhow::{Context, Result, anyhow, bail, ensure};
pub use entry::{Entry, is_name};
use reqwest::{Client, StatusCode, Url};
use serde_json::Value;
use toolsift_config::Hidden;
use toolsift_protocol::wire;
use toolsift_secrets::Secrets;
use toolsift_store::{Refresh, RegistryState, Store};
use toolsift_upstream::{describe_http_error, http_client_for};
use toolsift_util::{hash_of, limits, text};
pub use values::Question;

const OFFICIAL: &str = "https://registry.modelcontextprotocol.io";
const HOUR: i64 = 60 * 60 * 1000;
const FRESH_FOR: i64 = HOUR;
/// Changes are asked for from this much earlier, since the two clocks differ.
const OVERLAP: i64 = HOUR;
const WHOLE_EVERY: i64 = 30 * 24 * HOUR;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// The official Registry can take half a minute to answer.
const TIMEOUT: Duration = Duration::from_secs(90);
/// A request that has had no answer for this long may be lost, so it is sent once more. The first answer counts.
const HEDGE_AFTER: Duration = Duration::from_secs(10);
const TRIES: u32 = 3;

pub struct Registry {
    url: Url,
    client: Client,
    secrets: Secrets,
    store: Arc<Store>,
}

impl Registry {
    pub fn new(address: Option<&Hidden>, store: Arc<Store>) -> Result<Self> {
        let address = address.map_or(OFFICIAL, |address| address.0.trim()).trim_end_matches('/');
        let url = Url::parse(address.trim_end_matches("/servers").trim_end_matches("/v0.1")).ok();
        let url = url.filter(|url| ["http", "https"].contains(&url.scheme()));
        let url = url.context("toolsift.registry must start with http:// or https://")?;
        let client = http_client_for(&url).connect_timeout(CONNECT_TIMEOUT).timeout(TIMEOUT);
        let mut secrets = Secrets::default();
        secrets.add_url(&url);
        Ok(Self { url, client: client.build()?, secrets, store })
    }

    /// What its copy is stored under. It has no credentials.
    fn source(&self) -> String {
        format!("{}{}", self.url.origin().ascii_serialization(), self.url.path())
    }

    pub fn state(&self) -> Result<RegistryState> {
        self.store.registry_state(&self.source())
    }

    /// Those of the local copy.
    pub fn entries(&self) -> Result<Vec<Entry>> {
        Ok(self
            .store
            .registry_entries(&self.source())?
            .iter()
            .filter_map(|entry| serde_json::from_str(entry).ok())
            .collect())
    }

    /// None if there is no such thing.
    async fn get(&self, path: &[&str], query: &[(&str, String)], tries: u32) -> Result<Option<Value>> {
        let mut url = self.url.clone();
        url.path_segments_mut()
            .map_err(|()| anyhow!("its address has no path"))?
            .pop_if_empty()
            .extend(["v0.1", "servers"])
            .extend(path);
        query.iter().for_each(|(name, value)| _ = url.query_pairs_mut().append_pair(name, value));
        for tried in 1..tries {
            match self.get_hedged(&url).await {
                Ok(found) => return Ok(found),
                Err(_) => tokio::time::sleep(Duration::from_secs(tried.into())).await,
            }
        }
        self.get_hedged(&url)
            .await
            .map_err(|error| anyhow!(text::excerpt(&self.secrets.mask(&format!("{error:#}")), 300)))
    }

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
        let (mut response, mut body) = (self.client.get(url).send().await.map_err(explain)?, Vec::new());
        match response.status() {
            StatusCode::NOT_FOUND => return Ok(None),
            status => ensure!(status.is_success(), "it answered {status}"),
        }
        while let Some(chunk) = response.chunk().await.map_err(explain)? {
            body.extend(chunk);
            ensure!(
                body.len() <= limits::REGISTRY_PAGE_BYTES,
                "its answer is past the limit of {} MiB",
                limits::REGISTRY_PAGE_BYTES >> 20
            );
        }
        wire::tree(&text::from_bytes(body)).map(Some).context("its answer is not JSON")
    }

    /// One version of one server, as the Registry has it now.
    pub async fn entry(&self, name: &str, version: &str) -> Result<Option<Entry>> {
        let found = self.get(&[name, "versions", version], &[], 1).await?;
        let entry = found.map(|found| {
            Entry::read(&found).filter(|entry| entry.name == name).context("its entry is malformed")
        });
        entry.transpose()
    }

    /// Fetches what has changed, unless the copy is fresh and not `forced`. A refresh that was cut short goes on
    /// from its last page. `progress` gets the number of entries so far. Returns how many were malformed.
    pub async fn refresh(&self, forced: bool, progress: impl Fn(usize)) -> Result<usize> {
        let (mut state, now) = (self.state()?, toolsift_store::now());
        let is_within = |time: Option<i64>, span| time.is_some_and(|time| (0..span).contains(&(now - time)));
        if is_within(state.refreshed_at, FRESH_FOR) && state.unfinished.is_none() && !forced {
            return Ok(0);
        }
        let since =
            state.refreshed_at.filter(|_| is_within(state.whole_at, WHOLE_EVERY)).map(|time| time - OVERLAP);
        // An old cursor may no longer be valid.
        let resumed =
            state.unfinished.take().filter(|refresh| !forced && is_within(Some(refresh.began), 24 * HOUR));
        let mut refresh = resumed.unwrap_or(Refresh { began: now, since, cursor: None });
        let (mut cursors, mut count, mut malformed) = (HashSet::new(), 0, 0);
        loop {
            let since = refresh.since.map(|time| ("updated_since", text::timestamp(time)));
            let fixed = [("limit", "100".to_owned()), ("version", "latest".into())];
            let query: Vec<_> = fixed
                .into_iter()
                .chain(since)
                .chain(refresh.cursor.take().map(|cursor| ("cursor", cursor)))
                .collect();
            // With a copy at hand, nobody should wait long to learn that they are offline.
            let tries = if cursors.is_empty() && state.refreshed_at.is_some() { 1 } else { TRIES };
            let page = self.get(&[], &query, tries).await?.context("it has no /v0.1/servers")?;
            ensure!(
                page.get("servers").is_some_and(|list| list.is_array() || list.is_null()),
                "its answer has no list of servers"
            );
            let mut rows = Vec::new();
            for item in
                wire::items(&page["servers"]).filter(|item| entry::official(item)["isLatest"] != false)
            {
                let (name, entry) =
                    (item["server"]["name"].as_str().filter(|name| is_name(name)), Entry::read(item));
                malformed += usize::from(entry.is_none());
                let kept = entry
                    .filter(|entry| !entry.is_deleted())
                    .map(|entry| serde_json::to_string(&entry))
                    .transpose()?;
                rows.extend(name.map(|name| (name.to_owned(), kept)));
            }
            count += rows.len();
            refresh.cursor = page["metadata"]["nextCursor"]
                .as_str()
                .filter(|cursor| !cursor.is_empty())
                .map(str::to_owned);
            if refresh.cursor.as_ref().is_some_and(|cursor| !cursors.insert(hash_of(cursor))) {
                bail!("its pages go round in a circle");
            }
            ensure!(
                cursors.len() < limits::PAGES_PER_LIST,
                "it is past the limit of {} pages",
                limits::PAGES_PER_LIST
            );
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
