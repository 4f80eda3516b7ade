//! Prints the raw ranking signals that `training/fit.py` fits the weights on.
//!
//! Each line of stdin is a [`Trial`] in JSON, and each line of stdout answers one trial with a ranking for
//! each of its queries. The only argument is a file in which vectors are cached between runs.

use std::{
    collections::HashMap,
    error::Error,
    fs,
    io::{self, Write},
};

use serde::Deserialize;
use serde_json::{Value, json};
use toolsift_index::{
    Document, Index, Options, Phrasings, Query, Space, Vector, Weights,
    embed::{self, DEFAULT_MODEL, Embedder, LocalModel},
};

/// How many hits of each ranking are printed.
const DEPTH: usize = 40;

/// A catalog, and the queries to search it for.
#[derive(Deserialize)]
struct Trial {
    /// Each tool's server, name, description and parameters.
    tools: Vec<(String, String, String, String)>,
    /// The tools' use cases, by position. The phrasebook is not used.
    phrasings: HashMap<usize, Vec<Vec<String>>>,
    queries: Vec<String>,
    weights: Weights,
}

struct CachedModel {
    model: Box<dyn Embedder>,
    vectors: HashMap<String, Vector>,
}

impl CachedModel {
    fn embed(&mut self, texts: &[&str]) -> Result<Vec<Vector>, embed::Error> {
        let missing: Vec<_> =
            texts.iter().copied().filter(|text| !self.vectors.contains_key(*text)).collect();
        let (first, second) = missing.split_at(missing.len() / 2);
        let (first, second) = std::thread::scope(|scope| {
            let other = scope.spawn(|| self.model.embed(second));
            (self.model.embed(first), other.join().expect("embedding does not panic"))
        });
        for (text, vector) in missing.iter().zip(first?.into_iter().chain(second?)) {
            self.vectors.insert((*text).to_owned(), vector.into());
        }
        Ok(texts.iter().map(|text| self.vectors[*text].clone()).collect())
    }
}

fn run(trial: Trial, model: &mut CachedModel) -> Result<Vec<Value>, embed::Error> {
    let document = |(server, name, description, parameters): (String, _, _, _)| Document {
        group: server.into(),
        name,
        description,
        parameters,
        ..Document::default()
    };
    let mut phrasings = Phrasings::default();
    phrasings.without_phrasebook = true;
    phrasings.custom = trial.phrasings;
    let mut index = Index::with_phrasings(trial.tools.into_iter().map(document).collect(), phrasings);
    index.set_weights(trial.weights);
    let mut space = Space::new(&index, None);
    space.fill(&index, &space.gaps(), |texts| Ok(model.embed(texts)?.into_iter().map(Some).collect()))?;

    let queries: Vec<_> = trial.queries.iter().map(|text| index.correct_typos(Query::new(text))).collect();
    model.embed(&Vec::from_iter(queries.iter().map(Query::text)))?;
    let mut rankings = Vec::new();
    for query in &queries {
        let meaning = space.interpret(query, |texts| model.embed(texts))?;
        let ranking = index.search(query, &[meaning], &Options { limit: DEPTH, ..Options::default() });
        let hits: Vec<_> = ranking.hits.iter().map(|hit| json!([hit.document, hit.signals])).collect();
        rankings.push(json!({"hits": hits, "fit": ranking.fit_signals}));
    }
    Ok(rankings)
}

fn main() -> Result<(), Box<dyn Error>> {
    let cache_file = std::env::args().nth(1).ok_or("name a file to cache vectors in")?;
    let model = LocalModel::new(DEFAULT_MODEL, None).load()?;
    let cached: Option<(String, _)> = serde_json::from_slice(&fs::read(&cache_file).unwrap_or_default()).ok();
    let vectors = cached.filter(|(id, _)| id == model.id()).map(|(_, vectors)| vectors).unwrap_or_default();
    let mut model = CachedModel { model, vectors };
    for line in io::stdin().lines() {
        let rankings = run(serde_json::from_str(&line?)?, &mut model)?;
        writeln!(io::stdout(), "{}", Value::from(rankings))?;
    }
    Ok(fs::write(cache_file, serde_json::to_vec(&(model.model.id(), &model.vectors))?)?)
}
