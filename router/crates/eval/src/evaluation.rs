//! Runs a set of cases through the same search path that clients use, and scores the results.

use std::{cmp::Reverse, collections::BTreeMap, sync::Arc, time::Instant};

use anyhow::{Result, anyhow, bail};
use toolsift_core::{
    call::{Call, Via},
    catalog::Catalog,
    meta,
    router::Router,
    search::{SearchRequest, SearchResults, Signals, Wait},
    tokens,
};
use toolsift_protocol::wire::Json;
use toolsift_util::text;

use super::{
    cases::{Case, Cases},
    choice::{ChoiceReport, Chooser},
    learning,
    metrics::{CaseRanks, DEPTH, Latency, Quality, mean},
    record::CaseRecord,
    report::{CallCounts, Confusion, Miss, NoFit, Rankings, SetReport, TokenCosts},
    styles,
};

/// The options of an evaluation.
#[derive(Clone, Copy)]
pub struct EvalOptions<'a> {
    /// The rank cut-off for hit@k, nDCG@k and recall@k.
    pub k: usize,
    /// True to also call the labelled tool of each case that has arguments.
    pub call: bool,
    /// True to also simulate learning from use.
    pub learning: bool,
    /// The language model that also chooses a tool for each case, if any.
    pub chooser: Option<Chooser<'a>>,
}

/// A case, with the hits and the `search_tools` reply that a client would get for its query.
pub struct CaseResult<'a> {
    pub case: &'a Case,
    pub found: SearchResults,
    pub reply: String,
}

impl CaseResult<'_> {
    pub fn is_answerable(&self) -> bool {
        !self.case.relevant.is_empty()
    }

    pub fn ranks(&self) -> CaseRanks {
        CaseRanks::new(self.case, &self.found)
    }

    /// Describes the case as a miss, if its first hit is not a relevant tool.
    fn miss(&self) -> Option<Miss> {
        let Case { location, query, relevant, .. } = self.case;
        let ranks = self.ranks().ranks;
        let is_miss = !ranks.contains(&Some(1));
        let mut names = self.found.hits.iter().map(|hit| &hit.tool.name);
        let won = names.find(|name| !relevant.contains(name)).cloned();
        is_miss.then(|| Miss {
            at: location.clone(),
            query: query.clone(),
            expected: relevant.clone(),
            ranks,
            won,
        })
    }
}

/// Runs cases against one catalog.
pub struct Evaluator<'a> {
    pub router: &'a Arc<Router>,
    pub catalog: &'a Arc<Catalog>,
    /// How many hits of each search are scored.
    depth: usize,
}

/// Evaluates one set of cases against `catalog`. `name` is the set's name in the report.
pub async fn measure(
    name: String,
    router: &Arc<Router>,
    catalog: &Arc<Catalog>,
    Cases { cases, unscored, unknown_labels }: Cases,
    EvalOptions { k, call, learning, chooser }: EvalOptions<'_>,
) -> Result<SetReport> {
    let evaluator = Evaluator { router, catalog, depth: DEPTH.max(k) };
    // The index is built first, so that indexing does not count as search latency.
    let snapshot = router.searcher.index_for(catalog).ready(Wait::ForFullIndex).await;
    let reply_depth = evaluator.depth.max(meta::DEFAULT_DEPTH);
    let mut results = Vec::new();
    let mut millis = Vec::new();
    for case in &cases {
        let began = Instant::now();
        let mut found = evaluator.search_to(reply_depth, case, Signals::Fused).await?;
        millis.push(began.elapsed().as_secs_f64() * 1e3);
        let reply = meta::default_reply(catalog, &found);
        found.hits.truncate(evaluator.depth);
        results.push(CaseResult { case, found, reply });
    }
    let (answerable, unanswerable): (Vec<_>, Vec<_>) = results.iter().partition(|one| one.is_answerable());
    let scored: Vec<_> = answerable.iter().map(|result| result.case).collect();
    let ranks: Vec<_> = answerable.iter().map(|result| result.ranks()).collect();
    let misses: Vec<_> = answerable.iter().filter_map(|result| result.miss()).collect();
    let caught = styles::flagged(&unanswerable);
    let choices = match chooser {
        Some(chooser) => chooser.run(router, catalog, &cases, k).await?,
        None => Vec::new(),
    };
    let choice = chooser.map(|_| ChoiceReport::new(&choices));
    let mut choices = choices.into_iter();
    let records =
        results.iter().map(|result| CaseRecord::new(result.case, Some(&result.found), choices.next()));
    let records = records.chain(unscored.iter().map(|case| CaseRecord::new(case, None, None))).collect();
    Ok(SetReport {
        name,
        tools: catalog.tools.len(),
        enriched_tools: snapshot.enriched_count(),
        answerable: answerable.len(),
        model_labelled: cases.iter().filter(|case| case.is_model_labelled).count(),
        choice,
        cases: records,
        rankings: Rankings {
            fused: Quality::new(&ranks, k, evaluator.depth),
            words: evaluator.quality(&scored, Signals::WordsOnly, k).await?,
            meaning: evaluator.quality(&scored, Signals::MeaningOnly, k).await?,
        },
        named_in_reply: styles::named_in_reply(&answerable),
        styles: styles::by_style(&results, k),
        no_fit: NoFit { cases: unanswerable.len(), caught, wrongly_flagged: styles::flagged(&answerable) },
        latency_ms: Latency::new(&mut millis),
        calls: if call { Some(evaluator.call(&scored).await) } else { None },
        learning: if learning { learning::simulate(&evaluator, &scored).await? } else { None },
        confused: confusions(&misses),
        misses,
        unknown_labels,
        tokens: evaluator.token_costs(&results),
    })
}

impl Evaluator<'_> {
    pub async fn search(&self, case: &Case, signals: Signals) -> Result<SearchResults> {
        self.search_to(self.depth, case, signals).await
    }

    /// Searches for a case's query, and returns up to `depth` hits. Fails if the ranking is degraded, for
    /// example because the embedding model is missing.
    async fn search_to(&self, depth: usize, case: &Case, signals: Signals) -> Result<SearchResults> {
        let search = SearchRequest { signals, ..SearchRequest::new(&case.query, depth, Wait::ForFullIndex) };
        let found = self.router.searcher.search(self.catalog, search).await;
        let found = found.map_err(|error| anyhow!("{}: {error}", case.location))?;
        match &found.degraded {
            Some(reason) => bail!("the figures would be wrong, because {reason}"),
            None => Ok(found),
        }
    }

    async fn quality(&self, cases: &[&Case], signals: Signals, k: usize) -> Result<Quality> {
        let mut samples = Vec::new();
        for case in cases {
            samples.push(CaseRanks::new(case, &self.search(case, signals).await?));
        }
        Ok(Quality::new(&samples, k, self.depth))
    }

    fn token_costs(&self, results: &[CaseResult]) -> TokenCosts {
        let costs: BTreeMap<_, _> =
            self.catalog.tools.iter().map(|tool| (&tool.name, tokens::of_tool(tool))).collect();
        let cost_of_best = |result: &CaseResult, k| {
            result.found.hits.iter().take(k).map(|hit| costs[&hit.tool.name]).sum::<usize>() as f64
        };
        let top_k = (1..=self.depth).filter_map(|k| mean(results.iter().map(|one| cost_of_best(one, k))));
        let reply = mean(results.iter().map(|result| tokens::count(&result.reply) as f64)).unwrap_or(0.0);
        let list: usize = meta::definitions(self.catalog).iter().map(tokens::of_definition).sum();
        let search_mode = list as f64 + reply;
        TokenCosts { all_tools: costs.values().sum(), search_mode, top_k: top_k.collect() }
    }

    /// Calls the first labelled tool of each case that has arguments. The top hit is never called instead,
    /// because a wrong ranking must not run a different tool.
    async fn call(&self, cases: &[&Case]) -> CallCounts {
        let mut calls = CallCounts::default();
        for case in cases {
            let Some(arguments) = &case.arguments else { continue };
            let call = Call::new(case.relevant[0].clone(), Json::new(arguments), Via::Name);
            calls.made += 1;
            let failure = match self.router.calls.call(&self.router.local, call).await {
                Ok((_, result)) if result.is_error() => result.raw("content").unwrap_or_default().to_owned(),
                Ok(_) => continue,
                Err(error) => toolsift_core::call::explain(&error),
            };
            calls.failures.push(format!("{}: {}", case.location, text::excerpt(&failure, 200)));
        }
        CallCounts { succeeded: calls.made - calls.failures.len(), ..calls }
    }
}

/// Returns the 20 most frequent pairs of an expected tool and the wrong tool that ranked first instead.
fn confusions(misses: &[Miss]) -> Vec<Confusion> {
    let mut counts = BTreeMap::new();
    for miss in misses {
        let best = miss.expected.iter().zip(&miss.ranks).min_by_key(|(_, rank)| rank.unwrap_or(usize::MAX));
        if let (Some((expected, _)), Some(won)) = (best, &miss.won) {
            *counts.entry((expected.clone(), won.clone())).or_insert(0) += 1;
        }
    }
    let mut pairs: Vec<_> =
        counts.into_iter().map(|((expected, won), times)| Confusion { expected, won, times }).collect();
    pairs.sort_by_key(|pair| Reverse(pair.times));
    pairs.truncate(20);
    pairs
}
