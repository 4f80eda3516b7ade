//! BM25F: word matches, weighed by rarity and by the field that they are in.

use std::collections::HashMap;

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
            let rarity = rarity(list.len(), documents.len());
            list.iter_mut().for_each(|(_, score)| *score = rarity * *score * (K1 + 1.0) / (*score + K1));
            list.shrink_to_fit();
        }
        let spelled =
            known_words.into_iter().filter(|(word, _)| word.bytes().all(|byte| byte.is_ascii_alphabetic()));
        let spellings = spelled.map(|(word, (uses, _))| (word, uses)).collect();
        Self { ids, postings, documents: documents.len(), spellings }
    }

    pub fn uses_of(&self, word: &str) -> u32 {
        self.spellings.get(word).copied().unwrap_or(0)
    }

    fn postings(&self, term: &str) -> &[(u32, f32)] {
        self.ids.get(term).map_or(&[], |&id| &self.postings[id])
    }

    pub fn rarity(&self, term: &str) -> f32 {
        rarity(self.postings(term).len(), self.documents)
    }

    pub fn knows(&self, term: &str) -> bool {
        self.ids.contains_key(term)
    }

    pub fn holds(&self, document: usize, term: &str) -> bool {
        self.postings(term).binary_search_by_key(&(document as u32), |(document, _)| *document).is_ok()
    }

    /// Every document's score for these distinct terms, each of which counts by its `weight`.
    pub fn scores(&self, terms: &[String], weight: impl Fn(&str) -> f32) -> Vec<f32> {
        let mut scores = vec![0.0; self.documents];
        for term in terms {
            let weight = weight(term);
            self.postings(term)
                .iter()
                .for_each(|&(document, score)| scores[document as usize] += weight * score);
        }
        scores
    }
}

fn rarity(holders: usize, documents: usize) -> f32 {
    (1.0 + (documents as f32 - holders as f32 + 0.5) / (holders as f32 + 0.5)).ln()
}
