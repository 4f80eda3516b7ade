//! The router, for programs that embed it.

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

/// Many MCP servers behind one search and one call, with the rules of their config.
///
/// It needs a tokio runtime. Clones share everything, and the servers stop when the last is dropped.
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
    /// Best first.
    pub tools: Vec<FoundTool>,
    /// False if nothing fits well.
    pub confident: bool,
    /// Why words alone had to rank, if they had to.
    pub degraded: Option<String>,
}

/// One tool that a search found.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct FoundTool {
    /// The name to call it by.
    pub name: String,
    /// Comparable within one search only.
    pub score: f32,
    /// Its MCP definition.
    pub definition: Value,
}

impl Config {
    /// Reads and checks a file. An error names the file, the line and the key.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        toolsift_install::load_config(path.as_ref()).map(Self)
    }

    /// `toolsift.json` in the user's config folder.
    pub fn default_path() -> PathBuf {
        toolsift_platform::environment().default_config
    }
}

impl Router {
    /// A router for the servers of `config`. They start when they are first needed.
    pub fn new(config: Config) -> Result<Self> {
        let Config(config) = config;
        let store = Store::open(config.settings.store.as_ref())?;
        Ok(Self { core: router::Router::new(config, store, Purpose::Serve(None)) })
    }

    /// A router that searches a catalog saved by `toolsift catalog`, and can call nothing.
    pub fn from_catalog(path: impl AsRef<Path>) -> Result<Self> {
        let (settings, store) = (Arc::default(), Store::open(None)?);
        Ok(Self { core: router::Router::from_saved(path.as_ref(), settings, store, Purpose::Serve(None))? })
    }

    /// The `limit` tools that best fit `query`. The first search waits for the full index.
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

    /// Calls a tool and gives its MCP result. Any failure is a result with `isError`, written for
    /// a model to read. Dropping the future cancels the call.
    pub async fn call(&self, name: &str, arguments: Value) -> Value {
        dispatch::call_for_result(
            &self.core,
            &self.core.local,
            Call::new(name.to_owned(), Json::new(&arguments), Via::Name),
        )
        .await
        .to_value()
    }

    /// Stops the servers, and finishes pending writes.
    pub async fn shut_down(self) {
        self.core.shut_down().await;
    }
}
