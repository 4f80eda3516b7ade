//! The one search path.

use std::{sync::Arc, time::Duration};

use toolsift_index::{Evidence, Query};

use super::{Doubt, Router};
use crate::{
    base::limits,
    catalog::{Catalog, Tool},
    semantic::{Ranked, Signals, Wait},
};

/// Words alone answer if a model, such as a remote one, takes longer than this over a query.
const MODEL_TIMEOUT: Duration = Duration::from_secs(8);

pub struct Search<'a> {
    pub query: &'a str,
    pub limit: usize,
    pub server: Option<&'a str>,
    pub wait: Wait,
    pub signals: Signals,
}

impl<'a> Search<'a> {
    pub fn new(query: &'a str, limit: usize, wait: Wait) -> Self {
        Self { query, limit, server: None, wait, signals: Signals::Fused }
    }
}

#[derive(Default)]
pub struct Found {
    pub hits: Vec<Hit>,
    pub confident: bool,
    /// Why the ranking is worse than it will be.
    pub degraded: Option<String>,
    pub fit: Option<f32>,
    /// Why nothing fits, if the query names a product.
    pub doubt: Option<Doubt>,
    /// The query's words are mostly unknown, so only use can tell what it means.
    pub is_jargon: bool,
}

pub struct Hit {
    pub tool: Arc<Tool>,
    pub score: f32,
    /// None for a tool that the query names.
    pub evidence: Option<Evidence>,
    pub matched: Vec<String>,
}

impl Router {
    /// Ranks the tools of `catalog`. An error says what is wrong with the query.
    pub async fn search(&self, catalog: &Arc<Catalog>, search: Search<'_>) -> Result<Found, String> {
        let Search { query: text, limit, server, wait, signals } = search;
        if text.chars().nth(limits::QUERY_CHARS).is_some() {
            return Err(format!(
                "The query is longer than the limit of {} characters. Say in a sentence what the tool must do.",
                limits::QUERY_CHARS
            ));
        }
        if text.trim().is_empty() {
            return Ok(Found::default());
        }
        let (began, query) = (std::time::Instant::now(), Query::new(text));
        let semantic = self.semantic.load_full();
        let snapshot = semantic.ready(query.needs_multilingual(), wait).await;
        let query = Arc::new(snapshot.index.mend(query));
        // The index may be of another moment, or of more tools, than the caller's catalog.
        let admit = |tool: &Tool| {
            catalog.visible(&tool.name).filter(|tool| server.is_none_or(|server| tool.server.name == server))
        };
        let indexed = &snapshot.catalog.tools;
        let among: Option<Arc<[usize]>> = (server.is_some() || catalog.tools.len() < indexed.len())
            .then(|| (0..indexed.len()).filter(|&position| admit(&indexed[position]).is_some()).collect());

        let rank = |signals| {
            let (semantic, snapshot, query, among) =
                (semantic.clone(), snapshot.clone(), query.clone(), among.clone());
            tokio::task::spawn_blocking(move || {
                semantic.rank(&snapshot, &query, limit, among.as_deref(), signals)
            })
        };
        let time_limit = if wait == Wait::Briefly { MODEL_TIMEOUT } else { Duration::MAX };
        let Ranked { ranking, confident, degraded } = match tokio::time::timeout(time_limit, rank(signals))
            .await
        {
            Ok(Ok(ranked)) => ranked,
            _ => {
                let ranked =
                    rank(Signals::WordsOnly).await.map_err(|error| format!("The search failed: {error}"))?;
                Ranked { degraded: Some("the embedding model did not answer".into()), ..ranked }
            }
        };

        let is_behind = snapshot.catalog.generation < catalog.generation;
        let degraded =
            degraded.or_else(|| is_behind.then(|| "the latest tools are still being indexed".into()));
        let outcome = if degraded.is_some() {
            "degraded"
        } else if confident {
            "fit"
        } else {
            "no-fit"
        };
        self.metrics.searched(outcome, began.elapsed());
        let named: Vec<_> = named_tools(catalog, text).into_iter().filter_map(|tool| admit(tool)).collect();
        let above_all = ranking.hits.first().map_or(0.0, |best| best.score) + 1.0;
        let first = named.iter().map(|&tool| Hit {
            tool: tool.clone(),
            score: above_all,
            evidence: None,
            matched: Vec::new(),
        });
        let ranked = ranking.hits.iter().filter_map(|hit| {
            let tool = admit(&indexed[hit.document])
                .filter(|tool| !named.iter().any(|named| Arc::ptr_eq(named, tool)))?;
            let matched =
                snapshot.index.matched_terms(&query, hit.document).into_iter().map(str::to_owned).collect();
            Some(Hit { tool: tool.clone(), score: hit.score, evidence: Some(hit.evidence), matched })
        });
        // Only a finished search of every tool can show that one is not here.
        let is_certain = degraded.is_none() && server.is_none() && catalog.has_every_listing();
        let products = match is_certain && !confident && named.is_empty() {
            true => snapshot.index.named_products(&query, among.as_deref()),
            false => Vec::new(),
        };
        Ok(Found {
            hits: first.chain(ranked).take(limit).collect(),
            confident: confident || !named.is_empty(),
            doubt: Doubt::of(&snapshot.catalog, &products),
            is_jargon: snapshot.index.is_jargon(&query),
            degraded,
            fit: ranking.fit,
        })
    }
}

/// The tools that the query names. An ordinary word, such as "search", counts as a name only in a
/// query that holds nothing but names.
fn named_tools<'a>(catalog: &'a Catalog, query: &str) -> Vec<&'a Arc<Tool>> {
    const MAX_NAMES: usize = 64;
    let words = query.split(|c: char| c.is_whitespace() || ",;，、`\"'()[]".contains(c));
    let words: Vec<_> = words
        .map(|word| word.trim_end_matches(['.', '?', '!', ':']))
        .filter(|word| !word.is_empty())
        .collect();
    let is_identifier = |word: &str| {
        word.contains(['_', '-'])
            || word
                .as_bytes()
                .windows(2)
                .any(|pair| pair[0].is_ascii_lowercase() && pair[1].is_ascii_uppercase())
    };
    let only_names = words.len() <= MAX_NAMES && words.iter().all(|word| !catalog.matching(word).is_empty());
    // "search memory" is a request, even if both are tools. A list has commas or identifiers.
    let is_list = only_names
        && (words.len() == 1
            || words.len() > 3
            || query.contains(',')
            || words.iter().any(|word| is_identifier(word)));
    let mut named: Vec<&Arc<Tool>> = Vec::new();
    for tool in words
        .iter()
        .filter(|word| is_list || is_identifier(word))
        .take(MAX_NAMES)
        .flat_map(|word| catalog.matching(word))
    {
        if named.len() < MAX_NAMES && !named.iter().any(|known| Arc::ptr_eq(known, tool)) {
            named.push(tool);
        }
    }
    named
}
