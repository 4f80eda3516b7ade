//! The library's public interface, for programs that embed toolsift's router.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::Result;
use serde_json::Value;
use toolsift_config::Purpose;
use toolsift_core::{
    call::{Call, Via},
    dispatch, router,
    search::{SearchRequest, ToolHit, Wait},
    servers::ListingNeed,
};
use toolsift_protocol::wire::{Era, Json};
use toolsift_store::Store;
use toolsift_upstream::ListingPart;

/// Searches and calls the tools of many MCP servers, under the rules of their config.
///
/// A router needs a tokio runtime. Clones share all state, and the servers stop when the last clone is dropped.
#[derive(Clone)]
pub struct Router {
    core: Arc<router::Router>,
}

/// The servers and settings of one config file.
#[derive(Debug, Clone, Default)]
pub struct Config(toolsift_config::Config);

/// The result of a search.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Found {
    /// The tools that the search found, best first.
    pub tools: Vec<FoundTool>,
    /// False if no tool fits the query well.
    pub confident: bool,
    /// The reason that the search ranked by keywords alone, without embeddings, if it had to.
    pub degraded: Option<String>,
}

/// One tool that a search found.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct FoundTool {
    /// The name to pass to [`Router::call`].
    pub name: String,
    /// The tool's relevance to the query. Scores from different searches are not comparable.
    pub score: f32,
    /// The tool's MCP definition, as `tools/list` returns it.
    pub definition: Value,
}

impl Config {
    /// Reads and validates a config file. An error names the file, the line and the key.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        toolsift_install::load_config(path.as_ref()).map(Self)
    }

    /// Returns the path of `toolsift.json` in the user's config folder.
    pub fn default_path() -> PathBuf {
        toolsift_platform::environment().default_config
    }
}

impl Router {
    /// Creates a router for the servers of `config`. Each server starts when it is first needed.
    pub fn new(config: Config) -> Result<Self> {
        let Config(config) = config;
        let store = Store::open(config.settings.store.as_ref())?;
        Ok(Self { core: router::Router::new(config, store, Purpose::Serve(None)) })
    }

    /// Creates a router that searches a catalog saved by `toolsift catalog`, and cannot call any tool.
    pub fn from_catalog(path: impl AsRef<Path>) -> Result<Self> {
        let store = Store::open(None)?;
        let core = router::Router::from_saved(path.as_ref(), Arc::default(), store, Purpose::Serve(None))?;
        Ok(Self { core })
    }

    /// Returns the `limit` tools that best fit `query`. The first search waits until every tool is indexed.
    pub async fn search(&self, query: &str, limit: usize) -> Result<Found> {
        let router::Router { servers, searcher, local, .. } = &*self.core;
        let catalog = servers.settled(local, ListingNeed::List(ListingPart::Tools)).await;
        let found = searcher.search(&catalog, SearchRequest::new(query, limit, Wait::ForFullIndex)).await?;
        searcher.remember_search(local, query, &found);
        let tool = |hit: ToolHit| FoundTool {
            name: hit.tool.name.clone(),
            score: hit.score,
            definition: hit.tool.listed(Era::Legacy).into(),
        };
        Ok(Found {
            tools: found.hits.into_iter().map(tool).collect(),
            confident: found.confident,
            degraded: found.degraded.map(|reason| reason.to_string()),
        })
    }

    /// Calls a tool and returns its MCP result. Any failure is returned as a result with `isError`, written
    /// for a model to read. Dropping the future cancels the call.
    pub async fn call(&self, name: &str, arguments: Value) -> Value {
        let call = Call::new(name.to_owned(), Json::new(&arguments), Via::Name);
        dispatch::call_for_result(&self.core, &self.core.local, call).await.to_value()
    }

    /// Stops the servers, and finishes pending writes to the store.
    pub async fn shut_down(self) {
        self.core.shut_down().await;
    }
}
