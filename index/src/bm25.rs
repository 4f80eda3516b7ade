//! Keyword search with BM25F, which weighs each matching term by its rarity and by the field that contains
//! it.

mod top;

use std::collections::HashMap;

pub(crate) use top::Bm25Query;
use top::Cursor;

use crate::{
    Document,
    index::intern,
    shorthand::long_form,
    terms::{Side, terms, terms_of_word, words},
};

/// The weight of a match in each field of a document: name, description, examples, group, parameters, group
/// description and phrasings.
const FIELD_WEIGHTS: [f32; 7] = [2.0, 1.0, 1.0, 2.0, 0.5, 0.5, 1.0];
/// BM25's `b`: how much a match in a long field is discounted. The value is low because a long tool
/// description is usually more informative, not just wordier.
const B: f32 = 0.4;
/// BM25's `k1`: how soon repeats of a term stop raising a document's score.
const K1: f32 = 1.1;
/// The most bytes of each field that are indexed.
const MAX_FIELD_BYTES: usize = 16 << 10;

/// An inverted index whose postings hold precomputed BM25F scores.
pub(crate) struct Bm25 {
    ids: HashMap<String, usize>,
    /// For each term, the documents that contain the term, in ascending order, with the term's score in each.
    postings: Vec<Vec<(u32, f32)>>,
    /// For each term, its highest score in any document.
    max_scores: Vec<f32>,
    document_count: usize,
    /// How often each alphabetic word occurs in the documents, before stemming. Typo correction uses these
    /// counts.
    word_counts: HashMap<String, u32>,
}

impl Bm25 {
    /// Indexes `documents`. `phrasings` returns the text of the phrasings for the document at a position.
    pub fn new(documents: &[Document], phrasings: impl Fn(usize) -> String) -> Self {
        let mut ids = HashMap::new();
        // Stemming dominates the cost and most words repeat, so each word's count and term ids are cached.
        let mut known_words: HashMap<String, (u32, Vec<u32>)> = HashMap::new();
        let mut term_ids = |text: &str| {
            let mut found = Vec::new();
            for word in words(&text[..text.floor_char_boundary(MAX_FIELD_BYTES)]) {
                let (count, ids) = known_words.entry(word).or_insert_with_key(|word| {
                    let mut found = terms_of_word(word, Side::Document);
                    found.extend(terms(long_form(word).unwrap_or_default(), Side::Document));
                    (0, found.into_iter().map(|term| intern(&mut ids, term) as u32).collect())
                });
                *count += 1;
                found.extend_from_slice(ids);
            }
            found
        };
        let mut fields: Vec<[Vec<u32>; 7]> = Vec::with_capacity(documents.len());
        for (position, document) in documents.iter().enumerate() {
            let Document { name, description, examples, group, parameters, group_description } = document;
            let (examples, phrasings) = (&examples.join("\n"), &phrasings(position));
            let texts = [&**name, description, examples, group, parameters, group_description, phrasings];
            fields.push(texts.map(&mut term_ids));
        }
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
        let mut max_scores = Vec::with_capacity(postings.len());
        for list in &mut postings {
            let idf = idf(list.len(), documents.len());
            for (_, score) in list.iter_mut() {
                *score = idf * *score * (K1 + 1.0) / (*score + K1);
            }
            list.shrink_to_fit();
            max_scores.push(list.iter().map(|(_, score)| *score).fold(0.0, f32::max));
        }
        known_words.retain(|word, _| word.bytes().all(|byte| byte.is_ascii_alphabetic()));
        let word_counts = known_words.into_iter().map(|(word, (count, _))| (word, count)).collect();
        Self { ids, postings, max_scores, document_count: documents.len(), word_counts }
    }

    /// Returns how often `word` occurs in the documents with exactly this spelling.
    pub fn word_count(&self, word: &str) -> u32 {
        self.word_counts.get(word).copied().unwrap_or(0)
    }

    fn postings(&self, term: &str) -> &[(u32, f32)] {
        self.ids.get(term).map_or(&[], |&id| &self.postings[id])
    }

    pub fn idf(&self, term: &str) -> f32 {
        idf(self.postings(term).len(), self.document_count)
    }

    pub fn has_term(&self, term: &str) -> bool {
        self.ids.contains_key(term)
    }

    pub fn document_has_term(&self, document: usize, term: &str) -> bool {
        self.postings(term).binary_search_by_key(&(document as u32), |(document, _)| *document).is_ok()
    }

    /// Prepares a query of distinct `terms`. Each term's scores are multiplied by the term's `weight`.
    pub fn query(&self, terms: &[String], weight: impl Fn(&str) -> f32) -> Bm25Query<'_> {
        let cursor = |term: &String| {
            let id = *self.ids.get(term)?;
            let weight = weight(term);
            Some(Cursor { postings: &self.postings[id], weight, bound: weight * self.max_scores[id] })
        };
        Bm25Query::new(terms.iter().filter_map(cursor).collect(), self.document_count)
    }
}

/// Returns the inverse document frequency of a term that `matching` of the `documents` contain. A rarer term
/// gets a higher value.
fn idf(matching: usize, documents: usize) -> f32 {
    (1.0 + (documents as f32 - matching as f32 + 0.5) / (matching as f32 + 0.5)).ln()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// Computes a term's score by the textbook BM25F formula, without an index. Each document is given as the
    /// words of its seven fields.
    fn plain_score(documents: &[[Vec<&str>; 7]], document: usize, term: &str) -> f32 {
        let mut frequency = 0.0;
        for (field, words) in documents[document].iter().enumerate().filter(|(_, words)| !words.is_empty()) {
            let lengths: Vec<_> = documents.iter().map(|d| d[field].len()).filter(|len| *len > 0).collect();
            let mean = lengths.iter().sum::<usize>() as f32 / lengths.len() as f32;
            let count = words.iter().filter(|word| **word == term).count() as f32;
            frequency += FIELD_WEIGHTS[field] * count / (1.0 - B + B * words.len() as f32 / mean);
        }
        let matching = documents.iter().filter(|fields| fields.concat().contains(&term)).count() as f32;
        let idf = ((documents.len() as f32 + 1.0) / (matching + 0.5)).ln();
        idf * frequency * (K1 + 1.0) / (frequency + K1)
    }

    /// The test vocabulary. Each word is its own stem, and none is a stop word or an abbreviation.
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
            let terms = bm25.query(&query.iter().map(|term| (*term).into()).collect::<Vec<_>>(), weight);
            let scores = terms.scores(&Vec::from_iter(0..fields.len()));
            prop_assert_eq!(scores.len(), fields.len());
            for (document, score) in scores.iter().enumerate() {
                let plain: f32 = query.iter().map(|term| weight(term) * plain_score(&fields, document, term)).sum();
                prop_assert!((score - plain).abs() < 1e-4, "{} is not {}", score, plain);
            }
        }
    }
}
