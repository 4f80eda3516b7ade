//! Ranking documents that are not tools, once, with the same index and models.

use std::sync::Arc;

use anyhow::Result;
use toolsift_index::{Document, Index, Options, Query, Space};
use toolsift_store::Store;

use super::{Degraded, LiveIndex, MAIN, MULTILINGUAL, Ranked, State, fit};

const GAPS_PER_STEP: usize = 256;

impl LiveIndex {
    /// Waits for the model, and for every vector. `progress` gets how many are made, and of how many.
    pub(in crate::search) async fn rank_documents(
        &self,
        documents: Vec<Document>,
        (text, limit): (&str, usize),
        store: Arc<Store>,
        progress: impl Fn(usize, usize) + Send + 'static,
    ) -> Result<Ranked> {
        let query = Query::new(text);
        let model = self.models
            [if query.needs_multilingual() && self.models.len() > 1 { MULTILINGUAL } else { MAIN }]
        .clone();
        model.want();
        let has_settled = |state: &State| !matches!(state, State::Loading | State::Downloading(_));
        let state = model.state.subscribe().wait_for(has_settled).await?.clone();
        let rank = move || {
            let (index, options) = (Index::new(documents), Options { limit, ..Options::default() });
            let query = index.mend(query);
            let State::Ready(embedder) = state else {
                let (ranking, reason) =
                    (index.search(&query, &[], &options), model.report().and_then(|report| report.error));
                let degraded = Some(Degraded::Unavailable("embedding model", reason.unwrap_or_default()));
                return Ok(Ranked { confident: fit::is_confident(&ranking, None), ranking, degraded });
            };
            let mut space = Space::new(&index, None);
            let gaps = space.gaps();
            for (step, some) in gaps.chunks(GAPS_PER_STEP).enumerate() {
                progress(step * GAPS_PER_STEP, gaps.len());
                space.fill(&index, some, |texts| {
                    model.stored_or_new_vectors(&embedder, &store, texts, false)
                })?;
            }
            let meaning = space.interpret(&query, |texts| model.query_vectors(&*embedder, texts))?;
            let ranking = index.search(&query, &[meaning], &options);
            Ok(Ranked {
                confident: fit::is_confident(&ranking, fit::threshold(&model, &index, &space)),
                ranking,
                degraded: None,
            })
        };
        tokio::task::spawn_blocking(rank).await?
    }
}
