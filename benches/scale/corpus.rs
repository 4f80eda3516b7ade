//! Catalogs of any size, derived from real tools.
//!
//! Embedding 100,000 tools takes most of an hour, and random vectors say nothing of recall. So each
//! real tool is embedded once, and further tools are pairs of them: both texts, and a blend of both
//! vectors.

use std::{collections::HashMap, path::Path};

use anyhow::{Context, Result};
use serde_json::Value;
use toolsift_index::{Document, Index, Space, Vector, embed::Embedder};

const SECOND_SHARE: f32 = 0.7;

pub struct Corpus {
    pub real: Vec<Document>,
    pub queries: Vec<String>,
    vectors: Vec<Vec<f32>>,
    words: HashMap<String, Vector>,
}

impl Corpus {
    /// Reads the tools and the queries of data set folders.
    pub fn embed(folders: &[String], model: &dyn Embedder) -> Result<Self> {
        let (mut real, mut queries) = (Vec::new(), Vec::new());
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        for folder in folders.iter().map(Path::new) {
            let catalog: Value = serde_json::from_slice(&std::fs::read(folder.join("catalog.json"))?)?;
            for (group, server) in catalog["servers"].as_object().context("no servers")? {
                real.extend(server["tools"].as_array().into_iter().flatten().map(|tool| Document {
                    name: text(&tool["name"]),
                    description: text(&tool["description"]).chars().take(300).collect(),
                    group: group.as_str().into(),
                    ..Document::default()
                }));
            }
            for line in std::fs::read_to_string(folder.join("queries.jsonl")).unwrap_or_default().lines() {
                // About what a model sends to `search_tools`.
                let query = text(&serde_json::from_str::<Value>(line)?["query"]);
                queries.push(query.split_whitespace().take(12).collect::<Vec<_>>().join(" "));
            }
        }
        fastrand::Rng::with_seed(1).shuffle(&mut real);
        queries.truncate(300);
        let texts: Vec<_> = real.iter().map(|tool| format!("{}: {}", tool.name, tool.description)).collect();
        let vectors = model.embed(&texts.iter().map(String::as_str).collect::<Vec<_>>())?;
        Ok(Self { real, queries, vectors, words: HashMap::new() })
    }

    fn parents(&self, tool: usize) -> (usize, Option<usize>) {
        let count = self.real.len();
        (tool % count, (tool >= count).then(|| fastrand::Rng::with_seed(tool as u64).usize(..count)))
    }

    pub fn document(&self, tool: usize) -> Document {
        let (first, second) = self.parents(tool);
        let mut document = self.real[first].clone();
        if let Some(second) = second {
            document.description = format!("{} {}", document.description, self.real[second].description);
        }
        document
    }

    fn vector(&self, tool: usize) -> Vector {
        let (first, second) = self.parents(tool);
        let other = &self.vectors[second.unwrap_or(first)];
        self.vectors[first].iter().zip(other).map(|(a, b)| a + SECOND_SHARE * b).collect()
    }

    /// The space of `index`, whose documents are `tools`.
    pub fn space(
        &mut self,
        index: &Index,
        tools: &[usize],
        earlier: Option<&Space>,
        model: &dyn Embedder,
    ) -> Result<Space> {
        let mut space = Space::new(index, earlier);
        let missing: Vec<_> = (0..tools.len()).filter(|&document| space.vector(document).is_none()).collect();
        // Documents come first among the gaps, in order; the words of names follow.
        for (gap, document) in space.gaps().into_iter().zip(missing) {
            let vector = self.vector(tools[document]);
            space.fill(index, &[gap], |texts| anyhow::Ok(vec![Some(vector); texts.len()]))?;
        }
        space.fill(index, &space.gaps(), |texts| {
            let new: Vec<_> = texts.iter().copied().filter(|text| !self.words.contains_key(*text)).collect();
            self.words.extend(
                new.iter()
                    .map(|text| (*text).to_owned())
                    .zip(model.embed(&new)?.into_iter().map(Vector::from)),
            );
            anyhow::Ok(texts.iter().map(|text| self.words.get(*text).cloned()).collect())
        })?;
        Ok(space)
    }
}
