//! Ranks a one-off list of documents that are not tools, such as a Registry's servers, with the same
//! embedding model as the catalog.

use anyhow::Result;
use toolsift_index::{Document, Index, Options, Query};

use super::{Degraded, Ranked, State, ranking};
use crate::search::Searcher;

/// The number of documents that are embedded between two progress reports.
const BATCH_SIZE: usize = 256;

impl Searcher {
    /// Ranks `documents` for `query`, after waiting for the embedding model and for every document's vector.
    /// `progress` receives the number of documents embedded so far and the total number.
    pub async fn rank_documents(
        &self,
        documents: Vec<Document>,
        query: &str,
        limit: usize,
        progress: impl Fn(usize, usize) + Send + 'static,
    ) -> Result<Ranked> {
        let query = Query::new(query);
        let model = self.index().model.clone();
        model.start_loading();
        let has_settled = |state: &State| !matches!(state, State::Loading | State::Downloading(_));
        let state = model.state.subscribe().wait_for(has_settled).await?.clone();
        let rank = move || {
            let index = Index::new(documents);
            let query = index.correct_typos(query);
            let options = Options { limit, ..Options::default() };
            let State::Ready(embedder) = state else {
                return Ok(ranking::rank(&index, &query, &options, &model, None));
            };
            let vectors = model.embed_index(&embedder, &index, BATCH_SIZE, |done, total| {
                progress(done, total);
                Ok(())
            })?;
            match ranking::rank(&index, &query, &options, &model, Some(&vectors)) {
                Ranked { degraded: Some(Degraded::Failed(error)), .. } => Err(error),
                ranked => Ok(ranked),
            }
        };
        tokio::task::spawn_blocking(rank).await?
    }
}
