//! Measuring selection quality, through the search path that clients get.

pub mod cases;
mod chart;
pub mod enrich;
pub mod html;
mod learning;
pub mod lint;
pub mod metrics;
mod prose;
mod sheet;
pub mod styles;

use std::{collections::BTreeMap, sync::Arc, time::Instant};

use anyhow::{Result, anyhow, bail};
use cases::{Case, Cases};
use indexmap::IndexMap;
use metrics::{Quality, Sample};
use serde::Serialize;
use toolsift_core::{
    call::{Call, Via},
    catalog::Catalog,
    meta,
    router::Router,
    search::{Found, Search, Signals, Wait},
    tokens,
};
use toolsift_index::Query;
use toolsift_protocol::wire::Json;
use toolsift_util::text;

/// How deep each ranking is read, unless `k` is deeper.
const DEPTH: usize = 20;

#[derive(Clone, Copy)]
pub struct Plan {
    pub k: usize,
    pub call: bool,
    pub learning: bool,
}

#[derive(Serialize)]
pub struct Report {
    pub k: usize,
    pub sets: Vec<SetReport>,
    /// Each set counts the same.
    pub mean: Rankings,
}

#[derive(Serialize)]
pub struct Rankings {
    pub fused: Quality,
    pub words: Quality,
    pub meaning: Quality,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct SetReport {
    pub name: String,
    pub tools: usize,
    /// The cases that some tool answers. The ranking metrics are over these.
    pub answerable: usize,
    pub rankings: Rankings,
    /// The share of them for which a default reply of `search_tools` names a right tool.
    pub named_in_reply: Option<f64>,
    pub styles: IndexMap<String, styles::Style>,
    pub no_fit: NoFit,
    pub latency_ms: Latency,
    pub tokens: Tokens,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub calls: Option<CallCounts>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub learning: Option<learning::Gains>,
    pub misses: Vec<Miss>,
    pub confused: Vec<Confusion>,
    /// Labels that match no tool. They are not scored.
    pub unknown_labels: Vec<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct NoFit {
    pub cases: usize,
    /// The share of them for which toolsift says that nothing fits.
    pub caught: Option<f64>,
    /// The share of answerable cases for which it says so too.
    pub wrongly_flagged: Option<f64>,
}

#[derive(Serialize)]
pub struct Latency {
    pub p50: f64,
    pub p95: f64,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Tokens {
    pub all_tools: usize,
    /// The meta-tools' list and the mean search reply.
    pub search_mode: f64,
    /// The mean cost of listing the best 1, 2, … tools.
    pub top_k: Vec<f64>,
}

#[derive(Serialize, Default)]
pub struct CallCounts {
    pub made: usize,
    pub succeeded: usize,
    pub failures: Vec<String>,
}

/// A case whose first hit is wrong, or that has a right tool outside the first `k`.
#[derive(Serialize)]
pub struct Miss {
    pub at: String,
    pub query: String,
    pub expected: Vec<String>,
    /// Of each expected tool, from 1; null if it is deeper than was read.
    pub ranks: Vec<Option<usize>>,
    pub won: Option<String>,
}

#[derive(Serialize)]
pub struct Confusion {
    pub expected: String,
    pub won: String,
    pub times: usize,
}

impl Report {
    pub fn new(k: usize, sets: Vec<SetReport>) -> Self {
        let mean = |pick: fn(&Rankings) -> &Quality| {
            let scored = sets.iter().filter(|set| set.answerable > 0);
            Quality::mean(&scored.map(|set| pick(&set.rankings)).collect::<Vec<_>>())
        };
        let mean = Rankings {
            fused: mean(|all| &all.fused),
            words: mean(|all| &all.words),
            meaning: mean(|all| &all.meaning),
        };
        Self { k, sets, mean }
    }
}

/// A case, and what a client would get for it.
pub struct CaseResult<'a> {
    case: &'a Case,
    found: Found,
    reply: String,
}

impl CaseResult<'_> {
    fn is_answerable(&self) -> bool {
        !self.case.relevant.is_empty()
    }
}

struct Run<'a> {
    router: &'a Arc<Router>,
    catalog: &'a Arc<Catalog>,
    depth: usize,
}

impl Run<'_> {
    async fn search(&self, case: &Case, signals: Signals) -> Result<Found> {
        self.search_to(self.depth, case, signals).await
    }

    async fn search_to(&self, depth: usize, case: &Case, signals: Signals) -> Result<Found> {
        let search = Search { signals, ..Search::new(&case.query, depth, Wait::ForFullIndex) };
        let found = self.router.searcher.search(self.catalog, search).await;
        let found = found.map_err(|mistake| anyhow!("{}: {mistake}", case.at))?;
        match &found.degraded {
            Some(reason) => bail!("the figures would be wrong, because {reason}"),
            None => Ok(found),
        }
    }

    async fn quality(&self, cases: &[&Case], signals: Signals, k: usize) -> Result<Quality> {
        let mut samples = Vec::new();
        for case in cases {
            samples.push(Sample::new(case, &self.search(case, signals).await?));
        }
        Ok(Quality::of(&samples, k, self.depth))
    }

    fn tokens(&self, results: &[CaseResult]) -> Tokens {
        let costs: BTreeMap<_, _> =
            self.catalog.tools.iter().map(|tool| (&tool.name, tokens::of_tool(tool))).collect();
        let top = |k| {
            metrics::mean(results.iter().map(|CaseResult { found, .. }| {
                found.hits.iter().take(k).map(|hit| costs[&hit.tool.name]).sum::<usize>() as f64
            }))
        };
        let top_k = (1..=self.depth).filter_map(top).collect();
        let replies = metrics::mean(results.iter().map(|outcome| tokens::count(&outcome.reply) as f64));
        let list: usize = meta::definitions(self.catalog).iter().map(tokens::of_definition).sum();
        Tokens { all_tools: costs.values().sum(), search_mode: list as f64 + replies.unwrap_or(0.0), top_k }
    }

    /// Calls the labelled tool, never the one that ranked first: a miss must not run something else.
    async fn call(&self, cases: &[&Case]) -> CallCounts {
        let mut calls = CallCounts::default();
        for (case, arguments) in cases.iter().filter_map(|case| Some((case, case.arguments.clone()?))) {
            let call = Call::new(case.relevant[0].clone(), Json::of(&arguments), Via::Name);
            calls.made += 1;
            let failure = match self.router.calls.call(&self.router.local, call).await {
                Ok((_, result)) => {
                    result.is_error().then(|| result.raw("content").unwrap_or_default().to_owned())
                }
                Err(error) => Some(meta::explain(&error)),
            };
            calls.succeeded += usize::from(failure.is_none());
            calls
                .failures
                .extend(failure.map(|failure| format!("{}: {}", case.at, text::excerpt(&failure, 200))));
        }
        calls
    }
}

pub async fn measure(
    name: String,
    router: &Arc<Router>,
    catalog: &Arc<Catalog>,
    Cases { cases, unknown_labels }: Cases,
    plan: Plan,
) -> Result<SetReport> {
    let run = Run { router, catalog, depth: DEPTH.max(plan.k) };
    // Indexing is not part of a query's time.
    for foreign in [false, true] {
        if cases.iter().any(|case| Query::new(&case.query).needs_multilingual() == foreign) {
            router.searcher.index().ready(foreign, Wait::ForFullIndex).await;
        }
    }
    let (mut results, mut times) = (Vec::new(), Vec::new());
    for case in &cases {
        let began = Instant::now();
        let mut found = run.search_to(run.depth.max(meta::DEFAULT_DEPTH), case, Signals::Fused).await?;
        times.push(began.elapsed().as_secs_f64() * 1e3);
        let reply = meta::default_reply(catalog, &mut found);
        found.hits.truncate(run.depth);
        results.push(CaseResult { case, found, reply });
    }
    let outcomes = |answerable: bool| {
        let chosen = results.iter().filter(move |outcome| outcome.is_answerable() == answerable);
        chosen.map(|outcome| (outcome.case, &outcome.found))
    };
    let flagged =
        |answerable| metrics::mean(outcomes(answerable).map(|(_, found)| f64::from(!found.confident)));
    let answerable: Vec<_> = outcomes(true).map(|(case, _)| case).collect();
    let samples: Vec<_> = outcomes(true).map(|(case, found)| Sample::new(case, found)).collect();
    let scored = outcomes(true).zip(&samples);
    let misses: Vec<_> =
        scored.filter_map(|((case, found), sample)| miss(case, found, sample, plan.k)).collect();
    Ok(SetReport {
        name,
        tools: catalog.tools.len(),
        answerable: answerable.len(),
        rankings: Rankings {
            fused: Quality::of(&samples, plan.k, run.depth),
            words: run.quality(&answerable, Signals::WordsOnly, plan.k).await?,
            meaning: run.quality(&answerable, Signals::MeaningOnly, plan.k).await?,
        },
        named_in_reply: styles::named_in_reply(results.iter()),
        styles: styles::by_style(&results, plan.k),
        no_fit: NoFit {
            cases: outcomes(false).count(),
            caught: flagged(false),
            wrongly_flagged: flagged(true),
        },
        latency_ms: Latency {
            p50: metrics::quantile(&mut times, 0.5),
            p95: metrics::quantile(&mut times, 0.95),
        },
        calls: if plan.call { Some(run.call(&answerable).await) } else { None },
        learning: if plan.learning { learning::simulate(&run, &answerable).await? } else { None },
        confused: confusions(&misses),
        misses,
        unknown_labels,
        tokens: run.tokens(&results),
    })
}

fn miss(case: &Case, found: &Found, Sample { ranks }: &Sample, k: usize) -> Option<Miss> {
    let within_k = ranks.iter().flatten().filter(|rank| **rank <= k).count();
    let won = found.hits.iter().map(|hit| &hit.tool.name).find(|name| !case.relevant.contains(name)).cloned();
    (!ranks.contains(&Some(1)) || within_k < ranks.len().min(k)).then(|| Miss {
        at: case.at.clone(),
        query: case.query.clone(),
        expected: case.relevant.clone(),
        ranks: ranks.clone(),
        won,
    })
}

fn confusions(misses: &[Miss]) -> Vec<Confusion> {
    let mut counts = BTreeMap::new();
    for miss in misses.iter().filter(|miss| !miss.ranks.contains(&Some(1))) {
        let nearest =
            miss.expected.iter().zip(&miss.ranks).min_by_key(|(_, rank)| rank.unwrap_or(usize::MAX));
        if let (Some((expected, _)), Some(won)) = (nearest, &miss.won) {
            *counts.entry((expected, won)).or_insert(0) += 1;
        }
    }
    let mut pairs: Vec<_> = counts
        .into_iter()
        .map(|((expected, won), times)| Confusion { expected: expected.clone(), won: won.clone(), times })
        .collect();
    pairs.sort_by_key(|pair| std::cmp::Reverse(pair.times));
    pairs.truncate(20);
    pairs
}
