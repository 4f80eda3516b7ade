//! The documents, and all that is known of them without a model.

use std::collections::HashMap;

use crate::{
    Document,
    bm25::Bm25,
    language::is_foreign,
    terms::{keywords, stem},
};

/// Documents, searchable by words. Immutable: build a new one when they change.
pub struct Index {
    pub(crate) documents: Vec<Document>,
    pub(crate) bm25: Bm25,
    /// Each document's group, numbered.
    pub(crate) groups: Vec<usize>,
    pub(crate) group_count: usize,
    pub(crate) foreign: Vec<bool>,
    foreign_count: usize,
    /// Every word that occurs in a name, with its stem.
    pub(crate) name_words: Vec<(String, String)>,
    /// For each document, its name's words and each one's share of the name, by rarity.
    pub(crate) names: Vec<Box<[(u32, f32)]>>,
}

impl Index {
    /// Indexes `documents`. Hits refer to them by position.
    pub fn new(documents: Vec<Document>) -> Self {
        let bm25 = Bm25::new(&documents);
        let mut group_ids = HashMap::new();
        let groups =
            documents.iter().map(|document| number(&mut group_ids, document.group.clone())).collect();
        let foreign: Vec<_> = documents
            .iter()
            .map(|document| {
                is_foreign(&format!("{} {}", document.name, crate::document::clip(&document.description)))
            })
            .collect();

        let (mut word_ids, mut name_words) = (HashMap::new(), Vec::<(String, String)>::new());
        let mut name_of = |document: &Document| {
            let mut shares: Vec<(u32, f32)> = Vec::new();
            for word in keywords(&crate::document::clip(&document.name)) {
                let id = number(&mut word_ids, word.clone());
                if id == name_words.len() {
                    name_words.push((word.clone(), stem(&word)));
                }
                if shares.iter().all(|(known, _)| *known as usize != id) {
                    shares.push((id as u32, bm25.rarity(&name_words[id].1)));
                }
            }
            let total: f32 = shares.iter().map(|(_, rarity)| rarity).sum();
            shares.into_iter().map(|(id, rarity)| (id, rarity / total)).collect()
        };
        let names = documents.iter().map(&mut name_of).collect();
        let foreign_count = foreign.iter().filter(|foreign| **foreign).count();
        Self {
            groups,
            group_count: group_ids.len(),
            foreign,
            foreign_count,
            names,
            name_words,
            bm25,
            documents,
        }
    }

    /// How many documents there are.
    pub fn len(&self) -> usize {
        self.documents.len()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.documents.is_empty()
    }

    /// How many documents are not in English.
    pub fn foreign_count(&self) -> usize {
        self.foreign_count
    }
}

fn number<K: Eq + std::hash::Hash>(ids: &mut HashMap<K, usize>, key: K) -> usize {
    let next = ids.len();
    *ids.entry(key).or_insert(next)
}
