//! BM25F: word matches, weighed by rarity and by the field that they are in.

mod top;

use std::collections::HashMap;

use top::Cursor;
pub(crate) use top::Terms;

use crate::{
    Document,
    shorthand::long_form,
    terms::{Side, terms, terms_of_word, words},
};

/// Name, description, examples, group, parameters, group description, phrasings.
const FIELD_WEIGHTS: [f32; 7] = [2.0, 1.0, 1.0, 2.0, 0.5, 0.5, 1.0];
/// How much a long field is discounted. Long descriptions are mostly better, not wordier.
const B: f32 = 0.4;
/// How soon repeats of a word stop counting.
const K1: f32 = 1.1;
/// Text past this in one field is not indexed.
const FIELD_BYTES: usize = 16 << 10;

pub(crate) struct Bm25 {
    ids: HashMap<String, usize>,
    /// For each term, the documents that hold it and its finished score in each.
    postings: Vec<Vec<(u32, f32)>>,
    /// The highest of each term's scores.
    highest: Vec<f32>,
    documents: usize,
    /// How often each word occurs as it is spelled.
    spellings: HashMap<String, u32>,
}

impl Bm25 {
    pub fn new(documents: &[Document], phrasings: impl Fn(usize) -> String) -> Self {
        let mut ids = HashMap::new();
        // Stemming dominates the cost, and most words repeat.
        let mut known_words: HashMap<String, (u32, Vec<u32>)> = HashMap::new();
        let mut term_ids = |text: &str| {
            let mut found = Vec::new();
            for word in words(&text[..text.floor_char_boundary(FIELD_BYTES)]) {
                let (uses, terms) = known_words.entry(word).or_insert_with_key(|word| {
                    let id = |term| {
                        let next = ids.len();
                        *ids.entry(term).or_insert(next) as u32
                    };
                    let long = terms(long_form(word).unwrap_or_default(), Side::Document);
                    (0, terms_of_word(word, Side::Document).into_iter().chain(long).map(id).collect())
                });
                *uses += 1;
                found.extend_from_slice(terms);
            }
            found
        };
        let fields: Vec<[Vec<u32>; 7]> = documents
            .iter()
            .enumerate()
            .map(|(position, d)| {
                [
                    &*d.name,
                    &d.description,
                    &d.examples.join("\n"),
                    &d.group,
                    &d.parameters,
                    &d.group_description,
                    &phrasings(position),
                ]
                .map(&mut term_ids)
            })
            .collect();
        let mean_lengths: [f32; 7] = std::array::from_fn(|field| {
            let lengths = fields.iter().map(|fields| fields[field].len());
            lengths.clone().sum::<usize>() as f32 / lengths.filter(|&length| length > 0).count().max(1) as f32
        });

        let mut postings: Vec<Vec<(u32, f32)>> = vec![Vec::new(); ids.len()];
        for (document, fields) in (0..).zip(fields) {
            for ((terms, weight), mean_length) in fields.iter().zip(FIELD_WEIGHTS).zip(mean_lengths) {
                let frequency = weight / (1.0 - B + B * terms.len() as f32 / mean_length);
                for &term in terms {
                    match postings[term as usize].last_mut() {
                        Some((last, sum)) if *last == document => *sum += frequency,
                        _ => postings[term as usize].push((document, frequency)),
                    }
                }
            }
        }
        for list in &mut postings {
            let idf = idf(list.len(), documents.len());
            list.iter_mut().for_each(|(_, score)| *score = idf * *score * (K1 + 1.0) / (*score + K1));
            list.shrink_to_fit();
        }
        let spelled =
            known_words.into_iter().filter(|(word, _)| word.bytes().all(|byte| byte.is_ascii_alphabetic()));
        let spellings = spelled.map(|(word, (uses, _))| (word, uses)).collect();
        let highest =
            postings.iter().map(|list| list.iter().map(|(_, score)| *score).fold(0.0, f32::max)).collect();
        Self { ids, postings, highest, documents: documents.len(), spellings }
    }

    pub fn uses_of(&self, word: &str) -> u32 {
        self.spellings.get(word).copied().unwrap_or(0)
    }

    fn postings(&self, term: &str) -> &[(u32, f32)] {
        self.ids.get(term).map_or(&[], |&id| &self.postings[id])
    }

    pub fn idf(&self, term: &str) -> f32 {
        idf(self.postings(term).len(), self.documents)
    }

    pub fn knows(&self, term: &str) -> bool {
        self.ids.contains_key(term)
    }

    pub fn holds(&self, document: usize, term: &str) -> bool {
        self.postings(term).binary_search_by_key(&(document as u32), |(document, _)| *document).is_ok()
    }

    /// A query of these distinct terms, each of which counts by its `weight`.
    pub fn terms(&self, terms: &[String], weight: impl Fn(&str) -> f32) -> Terms<'_> {
        let cursor = |term: &String| {
            let (id, weight) = (*self.ids.get(term)?, weight(term));
            Some(Cursor { postings: &self.postings[id], weight, bound: weight * self.highest[id] })
        };
        Terms::new(terms.iter().filter_map(cursor).collect(), self.documents)
    }
}

/// Inverse document frequency: a term that few documents hold counts for more.
fn idf(holders: usize, documents: usize) -> f32 {
    (1.0 + (documents as f32 - holders as f32 + 0.5) / (holders as f32 + 0.5)).ln()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// BM25F as the textbooks give it, with no index. Each document is its fields' words.
    fn plain_score(documents: &[[Vec<&str>; 7]], document: usize, term: &str) -> f32 {
        let mut frequency = 0.0;
        for (field, words) in documents[document].iter().enumerate().filter(|(_, words)| !words.is_empty()) {
            let lengths: Vec<_> = documents.iter().map(|d| d[field].len()).filter(|len| *len > 0).collect();
            let mean = lengths.iter().sum::<usize>() as f32 / lengths.len() as f32;
            let count = words.iter().filter(|word| **word == term).count() as f32;
            frequency += FIELD_WEIGHTS[field] * count / (1.0 - B + B * words.len() as f32 / mean);
        }
        let holders = documents.iter().filter(|fields| fields.concat().contains(&term)).count() as f32;
        let idf = ((documents.len() as f32 + 1.0) / (holders + 0.5)).ln();
        idf * frequency * (K1 + 1.0) / (frequency + K1)
    }

    /// Each is its own stem, and none is a stop word or a short form.
    const WORDS: [&str; 12] =
        ["cat", "dog", "fox", "hen", "owl", "pig", "ant", "bee", "elk", "eel", "yak", "emu"];

    proptest! {

        #[test]
        fn scores_equal_the_textbook_formula(
            fields in prop::collection::vec(prop::array::uniform7(prop::collection::vec(prop::sample::select(&WORDS[1..]), 0..4)), 1..12),
            query in prop::sample::subsequence(&WORDS[..], 1..5),
        ) {
            let document = |fields: &[Vec<&str>; 7]| Document {
                name: fields[0].join("_"),
                description: fields[1].join(" "),
                examples: fields[2].iter().map(|word| (*word).into()).collect(),
                group: fields[3].join("-").into(),
                parameters: fields[4].join("; "),
                group_description: fields[5].join(" ").into(),
            };
            let bm25 = Bm25::new(&fields.iter().map(document).collect::<Vec<_>>(), |d| fields[d][6].join(" "));
            let weight = |term: &str| if term < "f" { 1.0 } else { 0.5 };
            let terms = bm25.terms(&query.iter().map(|term| (*term).into()).collect::<Vec<_>>(), weight);
            let scores = terms.scores(&Vec::from_iter(0..fields.len()));
            prop_assert_eq!(scores.len(), fields.len());
            for (document, score) in scores.iter().enumerate() {
                let plain: f32 = query.iter().map(|term| weight(term) * plain_score(&fields, document, term)).sum();
                prop_assert!((score - plain).abs() < 1e-4, "{} is not {}", score, plain);
            }
        }
    }
}
