//! The ranking pipeline that tools, resources, prompts and one-off documents all go through: embed the query,
//! search the index, and decide whether the best hit is a real match.

use toolsift_index::{EmbeddedQuery, Index, Options, Query, Ranking};

use super::{Coverage, Model, State, Vectors, fit};

/// A ranking of an index's documents, and how far the ranking can be trusted.
pub struct Ranked {
    pub ranking: Ranking,
    /// True if the best hit is good enough to count as a match.
    pub confident: bool,
    pub degraded: Option<Degraded>,
}

/// The reason why a ranking is worse than it would be with a complete index and a working embedding model.
/// The `&str` of a variant says which model is meant.
#[derive(Debug, thiserror::Error)]
pub enum Degraded {
    #[error("the {0} is loading")]
    Loading(&'static str),
    #[error("the {0} is downloading{progress}", progress = .1.map_or(String::new(), |(done, all)| format!(" ({done} of {all} MB)")))]
    Downloading(&'static str, Option<(u64, u64)>),
    #[error("the {0} is unavailable: {1}")]
    Unavailable(&'static str, String),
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

/// Ranks the documents of `index` for `query`. Blocks while the query is embedded.
///
/// Each item of `models` is an embedding model, its vectors for the index if any exist yet, and the documents
/// that the model should score. The model that scores all documents must come last. If that model is missing
/// or cannot be used, the documents are ranked by words alone.
pub(super) fn rank<'a>(
    index: &Index,
    query: &Query,
    options: &Options,
    models: impl IntoIterator<Item = (&'a Model, Option<&'a Vectors>, Coverage)>,
) -> Ranked {
    let mut meanings = Vec::new();
    let mut degraded = None;
    let mut main = None;
    for (model, vectors, needed) in models {
        match embed_query(model, vectors, query) {
            Ok((meaning, Vectors { space, coverage, pending, .. })) => {
                // One pending item may be just the learned queries, which do not count as missing vectors.
                if *pending > 1 || *coverage < needed {
                    degraded = Some(Degraded::Embedding { done: space.embedded_count(), all: index.len() });
                }
                let scores_all = needed == Coverage::All;
                meanings.push(if scores_all { meaning } else { meaning.for_multilingual_documents() });
                main = scores_all.then_some((model, space));
            }
            Err(reason) => degraded = Some(reason),
        }
    }
    let ranking = index.search(query, if main.is_some() { &meanings } else { &[] }, options);
    let main = main.filter(|_| degraded.is_none());
    let threshold = main.and_then(|(model, space)| fit::threshold(model, index, space));
    Ranked { confident: fit::is_confident(&ranking, threshold), ranking, degraded }
}

/// Embeds `query` for comparison with `vectors`, or returns the reason why the model cannot be used now.
fn embed_query<'a>(
    model: &Model,
    vectors: Option<&'a Vectors>,
    query: &Query,
) -> Result<(EmbeddedQuery<'a>, &'a Vectors), Degraded> {
    let is_main = model.settings.model.is_some() || model.is_english_only();
    let role = if is_main { "embedding model" } else { "multilingual model" };
    let state = model.state.borrow().clone();
    match (state, vectors) {
        (State::Ready(embedder), Some(vectors)) => {
            let meaning = vectors.space.interpret(query, |texts| model.query_vectors(&*embedder, texts));
            Ok((meaning.map_err(Degraded::Failed)?, vectors))
        }
        (State::Downloading(bar), _) => {
            let total = bar.length().filter(|bytes| *bytes > 0);
            Err(Degraded::Downloading(role, total.map(|total| (bar.position() >> 20, total >> 20))))
        }
        (State::Failed { reason, .. }, _) => Err(Degraded::Unavailable(role, reason)),
        _ => Err(Degraded::Loading(role)),
    }
}
