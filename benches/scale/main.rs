//! Search time, HNSW recall, memory and indexing time against the size of the catalog.
//!
//! Usage: `cargo bench --bench scale -- FOLDER…`, with the absolute paths of data set folders.

#![allow(clippy::print_stdout)]

mod corpus;

use std::{hint::black_box, sync::Arc, time::Instant};

use anyhow::{Result, ensure};
use corpus::Corpus;
use toolsift_index::{
    Index, Options, Query, Space,
    embed::{ENGLISH_MODEL, Embedder, LocalModel},
};

const SIZES: [usize; 4] = [1_000, 5_000, 10_000, 100_000];

fn main() -> Result<()> {
    let folders: Vec<_> = std::env::args().skip(1).filter(|argument| !argument.starts_with('-')).collect();
    ensure!(!folders.is_empty(), "name data set folders, at least one of them with queries");
    let model = LocalModel::new(ENGLISH_MODEL, None).load()?;
    let mut corpus = Corpus::embed(&folders, &*model)?;
    ensure!(!corpus.queries.is_empty(), "none of these folders has queries");
    let queries = model.embed(&corpus.queries.iter().map(String::as_str).collect::<Vec<_>>())?;
    println!("{} real tools, {} queries\n", corpus.real.len(), queries.len());
    println!(
        "| Tools | Scan p95, ms | HNSW p95, ms | Search p95, scan | Search p95, HNSW | Recall@10 | After changes | Words, s | Graph, s | RSS, MiB |"
    );
    println!("|---|---|---|---|---|---|---|---|---|---|");
    for size in SIZES {
        let tools: Vec<_> = (0..size).collect();
        let (index, words) = timed(|| Index::new(tools.iter().map(|&tool| corpus.document(tool)).collect()));
        let exact = corpus.space(&index, &tools, None, &*model)?;
        let (graph, building) = timed(|| Arc::new(exact.build_graph()));
        let mut hnsw = exact.clone();
        hnsw.attach(Some(graph));
        let memory = resident_mib()?;
        let [scan, walk] = [&exact, &hnsw].map(|space| p95(&queries, |query| space.nearest(query, 48)));
        let [by_scan, by_walk] =
            [&exact, &hnsw].map(|space| p95(&corpus.queries, |text| search(&index, space, &*model, text)));

        let changed: Vec<_> =
            tools.iter().map(|&tool| if tool % 10 == 0 { tool + 1_000_003 } else { tool }).collect();
        let later = Index::new(changed.iter().map(|&tool| corpus.document(tool)).collect());
        let after = recall(&corpus.space(&later, &changed, Some(&hnsw), &*model)?, &queries);
        let before = recall(&hnsw, &queries);
        println!(
            "| {size} | {scan:.2} | {walk:.2} | {by_scan:.1} | {by_walk:.1} | {before:.3} | {after:.3} | {words:.2} | {building:.1} | {memory} |"
        );
    }
    Ok(())
}

/// The whole search, the query's embedding included.
fn search(index: &Index, space: &Space, model: &dyn Embedder, text: &str) -> usize {
    let query = Query::new(text);
    let meaning = space.interpret(&query, |texts| model.embed(texts)).expect("the model has run before");
    index.search(&query, &[meaning], &Options::default()).hits.len()
}

/// The share of the graph's ten that are as near as the scan's tenth.
fn recall(space: &Space, queries: &[Vec<f32>]) -> f32 {
    let mut exact = space.clone();
    exact.attach(None);
    let found = |query: &Vec<f32>| {
        let least = exact.nearest(query, 10)[9].1;
        space.nearest(query, 10).iter().filter(|(_, cosine)| *cosine >= least).count()
    };
    queries.iter().map(found).sum::<usize>() as f32 / (10 * queries.len()) as f32
}

fn timed<T>(work: impl FnOnce() -> T) -> (T, f64) {
    let began = Instant::now();
    (black_box(work()), began.elapsed().as_secs_f64())
}

fn p95<I, T>(inputs: &[I], work: impl Fn(&I) -> T) -> f64 {
    let mut times: Vec<_> = inputs.iter().map(|input| timed(|| work(input)).1 * 1e3).collect();
    times.sort_by(f64::total_cmp);
    times[times.len() * 95 / 100]
}

fn resident_mib() -> Result<u64> {
    let status = std::fs::read_to_string("/proc/self/status")?;
    let kib = status.split_whitespace().skip_while(|word| *word != "VmRSS:").nth(1).unwrap_or_default();
    Ok(kib.parse::<u64>()? >> 10)
}
