//! Benchmarks the index alone, on the catalogs and vectors that `benches/scale.py` writes. Reports Criterion
//! timings, and the recall of the nearest-neighbour graph against an exact scan.
//!
//! Run `benches/scale.py` first (and `benches/million.py` for a million tools), and then `cargo bench --profile dist --bench
//! index`.

#![allow(clippy::print_stdout)]

use std::{path::Path, sync::Arc, time::Instant};

use anyhow::{Context, Result, ensure};
use criterion::{BenchmarkId, Criterion};
use rusqlite::{Connection, OpenFlags};
use serde_json::Value;
use sha2::{Digest, Sha256};
use toolsift_index::{
    Document, GraphFile, Index, Options, Query, Space, Vector,
    embed::{DEFAULT_MODEL, Embedder, LocalModel},
};

fn main() -> Result<()> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../target/scale");
    let read = |name| std::fs::read(folder.join(name)).context("run benches/scale.py first");
    let documents = documents(&serde_json::from_slice(&read("catalog.json")?)?);
    let queries: Vec<String> = serde_json::from_slice(&read("queries.json")?)?;
    let store = Connection::open_with_flags(folder.join("toolsift.db"), OpenFlags::SQLITE_OPEN_READ_ONLY)?;
    let model = LocalModel::new(DEFAULT_MODEL, None).load()?;
    let vectors = model.embed(&queries.iter().map(String::as_str).collect::<Vec<_>>())?;

    let mut criterion = Criterion::default().sample_size(10).configure_from_args();
    let mut texts = queries.iter().cycle();
    criterion.bench_function("embed a query", |b| {
        b.iter(|| model.embed(texts.next().map(String::as_str).as_slice()))
    });
    let mut table =
        String::from("| Tools | Graph built, s | Recall@10 | With a tenth changed |\n|---|---|---|---|\n");
    for size in [1_000, 5_000, 10_000, 100_000].into_iter().filter(|size| *size <= documents.len()) {
        let index = Index::new(documents[..size].to_vec());
        let exact = stored_space(&index, None, &store, &*model)?;
        let mut hnsw = exact.clone();
        let began = Instant::now();
        hnsw.attach(Some(Arc::new(exact.build_graph())));
        let building = began.elapsed().as_secs_f64();

        criterion.bench_function(&format!("index words/{size}"), |b| {
            b.iter(|| Index::new(documents[..size].to_vec()));
        });
        for (name, space) in [("rank by scan", &exact), ("rank by HNSW", &hnsw)] {
            let parsed: Vec<_> = queries.iter().map(|text| Query::new(text)).collect();
            let interpret = |query| Ok((query, [space.interpret(query, |texts| model.embed(texts))?]));
            let prepared = parsed.iter().map(interpret).collect::<Result<Vec<_>>>()?;
            let mut prepared = prepared.iter().cycle();
            criterion.bench_with_input(BenchmarkId::new(name, size), &index, |b, index| {
                b.iter(|| {
                    prepared.next().map(|(query, meaning)| index.search(query, meaning, &Options::default()))
                });
            });
        }

        let changed = Index::new(with_a_tenth_changed(&documents[..size]));
        let later = stored_space(&changed, Some(&hnsw), &store, &*model)?;
        let later_exact = stored_space(&changed, Some(&exact), &store, &*model)?;
        let (before, after) = (recall(&hnsw, &exact, &vectors), recall(&later, &later_exact, &vectors));
        table += &format!("| {size} | {building:.1} | {before:.3} | {after:.3} |\n");
    }
    if let Ok(million) = read("million.json") {
        let index = Index::new(self::documents(&serde_json::from_slice(&million)?));
        let exact = stored_space(&index, None, &store, &*model)?;
        // This name refers to the graph that toolsift built during `benches/million.py`.
        let config = folder.join("million/config.json").canonicalize()?;
        let name = format!("{} {DEFAULT_MODEL}", config.display());
        let file = GraphFile::new(&folder.join("graphs"), &name, &format!("{}\n", model.id()));
        let mut hnsw = exact.clone();
        hnsw.attach(Some(Arc::new(file.open().context("run benches/million.py again")?)));
        ensure!(!hnsw.needs_graph(), "the kept graph is of other tools");
        table += &format!("| {} | | {:.3} | |\n", index.len(), recall(&hnsw, &exact, &vectors));
    }
    println!("{table}");
    Ok(())
}

fn documents(catalog: &Value) -> Vec<Document> {
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let mut documents = Vec::new();
    for (group, server) in catalog["servers"].as_object().into_iter().flatten() {
        documents.extend(server["tools"].as_array().into_iter().flatten().map(|tool| Document {
            name: text(&tool["name"]),
            description: text(&tool["description"]),
            group: group.as_str().into(),
            ..Document::default()
        }));
    }
    documents
}

/// Moves every tenth tool to another server, which gives the tool a new text and so a new vector.
fn with_a_tenth_changed(documents: &[Document]) -> Vec<Document> {
    let mut changed = documents.to_vec();
    for (position, document) in changed.iter_mut().enumerate().step_by(10) {
        document.group = documents[(position + documents.len() / 2) % documents.len()].group.clone();
    }
    changed
}

/// Builds the [`Space`] of `index` from the vectors in toolsift's store. The model embeds only the texts
/// that the store lacks.
fn stored_space(
    index: &Index,
    earlier: Option<&Space>,
    store: &Connection,
    model: &dyn Embedder,
) -> Result<Space> {
    let mut select = store.prepare("SELECT vector FROM vectors WHERE key = ?")?;
    let mut stored = |text: &&str| {
        let key = Sha256::new().chain_update(model.id()).chain_update([0]).chain_update(text).finalize();
        let bytes: Vec<u8> = select.query_row([&key[..20]], |row| row.get(0)).ok()?;
        Some(bytes.as_chunks().0.iter().copied().map(f32::from_le_bytes).collect::<Vector>())
    };
    let mut vector = |text: &&str| stored(text).or_else(|| Some(model.embed(&[text]).ok()?.pop()?.into()));
    let mut space = earlier.map_or_else(|| Space::for_model(index, model), |_| Space::new(index, earlier));
    for gaps in space.gaps().chunks(512) {
        space.fill(index, gaps, |texts| anyhow::Ok(texts.iter().map(&mut vector).collect()))?;
    }
    ensure!(space.gaps().is_empty(), "the model failed to embed some tools");
    Ok(space)
}

/// Returns the fraction of the `exact` scan's ten nearest documents that the graph finds.
fn recall(graph: &Space, exact: &Space, queries: &[Vec<f32>]) -> f32 {
    let found = |query: &Vec<f32>| {
        let (found, nearest) = (graph.nearest(query, 10), exact.nearest(query, 10));
        nearest.iter().filter(|(tool, _)| found.iter().any(|(other, _)| other == tool)).count()
    };
    queries.iter().map(found).sum::<usize>() as f32 / (10 * queries.len()) as f32
}
