//! The ranking pipeline that tools, resources, prompts and one-off documents all go through: embed the query,
//! search the index, and decide whether the best hit is a real match.

use toolsift_index::{EmbeddedQuery, Index, Options, Query, Ranking};

use super::{Model, State, Vectors, fit};

/// A ranking of an index's documents, and how far the ranking can be trusted.
pub struct Ranked {
    pub ranking: Ranking,
    /// True if the best hit is good enough to count as a match.
    pub confident: bool,
    /// True if the ranking is confident, but its match is unsure.
    pub is_unsure: bool,
    pub degraded: Option<Degraded>,
}

/// The reason why a ranking is worse than it would be with a complete index and a working embedding model.
#[derive(Debug, thiserror::Error)]
pub enum Degraded {
    #[error("the embedding model is loading")]
    Loading,
    #[error("the embedding model is downloading{progress}", progress = .0.map_or(String::new(), |(done, all)| format!(" ({done} of {all} MB)")))]
    Downloading(Option<(u64, u64)>),
    #[error("the embedding model is unavailable: {0}")]
    Unavailable(String),
    /// The embedding model failed to embed the query.
    #[error("{0}")]
    Failed(anyhow::Error),
    #[error("the embedding model did not answer")]
    TimedOut,
    #[error("only {done} of {all} tools are embedded so far")]
    Embedding { done: usize, all: usize },
    #[error("the latest tools are still being indexed")]
    Behind,
}

/// Ranks the documents of `index` for `query` by words and meaning, or by words alone if `model` cannot be used
/// now. Blocks while the query is embedded.
pub(super) fn rank(
    index: &Index,
    query: &Query,
    options: &Options,
    model: &Model,
    vectors: Option<&Vectors>,
) -> Ranked {
    let (meaning, Vectors { space, missing, .. }) = match embed_query(model, vectors, query) {
        Ok(embedded) => embedded,
        Err(reason) => return Ranked { degraded: Some(reason), ..rank_by_words(index, query, options) },
    };
    let ranking = index.search(query, &[meaning], options);
    if *missing > 0 {
        let degraded = Some(Degraded::Embedding { done: space.embedded_count(), all: index.len() });
        return Ranked { confident: fit::is_confident(&ranking, None), is_unsure: false, ranking, degraded };
    }
    let confident = fit::is_confident(&ranking, fit::threshold(model, index, space));
    let is_unsure = confident && fit::is_unsure(&ranking, model);
    Ranked { confident, is_unsure, ranking, degraded: None }
}

/// Ranks the documents of `index` for `query` without an embedding model.
pub(super) fn rank_by_words(index: &Index, query: &Query, options: &Options) -> Ranked {
    let ranking = index.search(query, &[], options);
    Ranked { confident: fit::is_confident(&ranking, None), is_unsure: false, ranking, degraded: None }
}

/// Embeds `query` for comparison with `vectors`, or returns the reason why the model cannot be used now.
fn embed_query<'a>(
    model: &Model,
    vectors: Option<&'a Vectors>,
    query: &Query,
) -> Result<(EmbeddedQuery<'a>, &'a Vectors), Degraded> {
    let state = model.state.borrow().clone();
    match (state, vectors) {
        (State::Ready(embedder), Some(vectors)) => {
            let meaning = vectors.space.interpret(query, |texts| model.query_vectors(&*embedder, texts));
            Ok((meaning.map_err(Degraded::Failed)?, vectors))
        }
        (State::Downloading(bar), _) => {
            let total = bar.length().filter(|bytes| *bytes > 0);
            Err(Degraded::Downloading(total.map(|total| (bar.position() >> 20, total >> 20))))
        }
        (State::Failed { reason, .. }, _) => Err(Degraded::Unavailable(reason)),
        _ => Err(Degraded::Loading),
    }
}
