//! Combines vector similarity, keyword matches and smaller signals into one ranking. `docs/ranking.md`
//! describes the signals.

mod fit;
mod named;
mod weights;

pub use fit::FitSignals;
pub use named::NamedProduct;
pub use weights::{RankSignals, ScoreBreakdown, Weights};

use crate::{
    EmbeddedQuery, Index, Query,
    bm25::Bm25Query,
    product_index::Relation,
    simd::dot,
    space::{is_allowed, top_k},
};

/// BM25 scores are divided by the best BM25 score plus this value, so that a weak best match does not get the
/// full weight.
const WORDS_DAMPING: f32 = 45.0;
/// The damping in a search without an embedding model, where keyword scores must outweigh the smaller signals.
const WORDS_ALONE_DAMPING: f32 = 6.0;
/// The fraction of the gap to the strongest clause that is added to a weaker clause's scores, so that every
/// clause of a query gets a tool into the results.
const CLAUSE_LIFT: f32 = 0.5;
/// If a query is nearer to a document's learned queries than to the document, this fraction of the difference
/// is added to the score.
const LEARNED_WEIGHT: f32 = 0.5;
/// The most that learned queries can add to a score.
const MAX_LEARNED: f32 = 0.3;
/// The weight of an untranslated Chinese term, relative to an English term, when all documents are in
/// English.
const CHINESE_WEIGHT: f32 = 0.3;
/// What is subtracted from the score of a deprecated document.
const DEPRECATED_PENALTY: f32 = 0.1;
/// How many candidate documents each signal contributes for exact scoring.
const CANDIDATES_PER_SIGNAL: usize = 48;
/// The largest result limit that does not widen the candidate set. Up to this limit, a longer ranking starts
/// with the same hits as a shorter one.
const STABLE_LIMIT: usize = 40;

/// The options of a search.
pub struct Options<'a> {
    /// The most hits to return.
    pub limit: usize,
    /// If given, the positions of the only documents to consider, in ascending order.
    pub allowed: Option<&'a [usize]>,
    /// True to use keyword matches, and false to rank by meaning alone.
    pub words: bool,
}

impl Default for Options<'_> {
    fn default() -> Self {
        Self { limit: 10, allowed: None, words: true }
    }
}

/// The result of a search.
#[derive(Debug, Clone, Default)]
pub struct Ranking {
    /// The highest-ranked documents, best first.
    pub hits: Vec<Hit>,
    /// The log-odds that some document serves the query. The value is calibrated only for the default
    /// embedding model, and is `None` if the search used no model.
    pub fit: Option<f32>,
    /// The unweighted signals that make up `fit`.
    pub fit_signals: Option<FitSignals>,
    /// True if the query surely wants a product to which the best hit is unrelated. The same operation for
    /// another product gets a high `fit`, and is still the wrong tool.
    pub is_for_another_product: bool,
    /// The fraction of the query's terms that occur in at least one document.
    pub known_words: f32,
}

/// A ranked document, with its score and the signals that make up the score.
#[derive(Debug, Clone)]
pub struct Hit {
    /// The document's position in the index.
    pub document: usize,
    /// The sum of all signals. Scores are comparable only within one ranking.
    pub score: f32,
    /// The probability that this document is the right one, given that some document is. The value is
    /// calibrated only for the default embedding model.
    pub probability: f32,
    /// What each signal added to the score.
    pub evidence: ScoreBreakdown,
    /// The signals before they were weighted.
    pub signals: RankSignals,
}

/// The keyword query for one part of a query, and the highest score that the keyword query gives any
/// document.
struct WordScores<'a> {
    query: Bm25Query<'a>,
    max_score: f32,
}

/// A candidate document's signals for a query, or for one part of a query.
#[derive(Clone, Copy)]
struct Evidence {
    signals: RankSignals,
    /// The bonus for the document's learned queries.
    learned: f32,
}

impl Evidence {
    fn weigh(&self, weights: &Weights) -> ScoreBreakdown {
        ScoreBreakdown { learned: self.learned, ..self.signals.weigh(&weights.ranking) }
    }
}

/// The inputs of one search.
struct Ranker<'a> {
    index: &'a Index,
    query: &'a Query,
    meaning: Option<&'a EmbeddedQuery<'a>>,
    options: &'a Options<'a>,
}

impl Index {
    /// Ranks the documents for `query`. `meaning` holds the query as embedded by [`crate::Space::interpret`],
    /// or is empty to rank by keywords alone. Only its last item is used.
    ///
    /// # Panics
    ///
    /// Panics if `meaning` was made for another query, or from a space of another index.
    pub fn search(&self, query: &Query, meaning: &[EmbeddedQuery], options: &Options) -> Ranking {
        Ranker { index: self, query, meaning: meaning.last(), options }.run()
    }

    /// Returns the terms of `query` that occur in `document`.
    pub fn matched_terms<'a>(&self, query: &'a Query, document: usize) -> Vec<&'a str> {
        let terms = query.parts[0].terms.iter().map(String::as_str);
        terms.filter(|term| self.bm25.document_has_term(document, term)).collect()
    }
}

impl Ranker<'_> {
    fn run(&self) -> Ranking {
        let (words, candidates) = self.gather_candidates();
        let by_part: Vec<_> =
            (0..words.len()).map(|part| self.score_part(part, &words[part], &candidates)).collect();
        let mut evidence = by_part[0].clone();
        self.add_clauses(&mut evidence, &by_part[1..]);
        self.add_products(&mut evidence, &candidates);
        let mut scores: Vec<_> =
            evidence.iter().map(|evidence| evidence.weigh(&self.index.weights)).collect();
        self.add_deprecation(&mut scores, &candidates);

        let ranked = top_k(scores.iter().map(ScoreBreakdown::total).enumerate().collect(), usize::MAX);
        let best_score = ranked.first().map_or(0.0, |(_, score)| *score);
        let odds = |score: f32| ((score - best_score) / self.index.weights.temperature).exp();
        let total_odds: f32 = ranked.iter().map(|(_, score)| odds(*score)).sum();
        let hit = |&(i, score): &(usize, f32)| Hit {
            document: candidates[i],
            score,
            probability: odds(score) / total_odds,
            evidence: scores[i],
            signals: evidence[i].signals,
        };
        let hits: Vec<_> = ranked.iter().take(self.options.limit).map(hit).collect();
        let known_words = self.known_words();
        let fit_signals = self.meaning.and(hits.first()).map(|best| self.fit_signals(best, known_words));
        let fit = fit_signals.map(|signals| signals.weigh(&self.index.weights.fit));
        let is_for_another_product =
            self.meaning.and(hits.first()).is_some_and(|best| self.is_for_another_product(best));
        Ranking { hits, fit, fit_signals, is_for_another_product, known_words }
    }

    fn total(&self, evidence: &Evidence) -> f32 {
        evidence.weigh(&self.index.weights).total()
    }

    /// Returns the weight of a query term. Chinese is matched both as written and in English translation. A
    /// term as written weighs less the more of the catalog is in English, because otherwise the few tools
    /// with Chinese descriptions would win every Chinese query.
    fn term_weight(&self, term: &str) -> f32 {
        let foreign = self.index.foreign_count as f32 / self.index.len().max(1) as f32;
        if term.starts_with(crate::glossary::is_han) && !self.query.is_in_other_language() {
            CHINESE_WEIGHT + (1.0 - CHINESE_WEIGHT) * foreign
        } else {
            1.0
        }
    }

    fn allows(&self, document: usize) -> bool {
        is_allowed(self.options.allowed, document)
    }

    /// Returns the keyword query for each part of the query, and the sorted positions of the documents that
    /// any signal ranks highly.
    fn gather_candidates(&self) -> (Vec<WordScores<'_>>, Vec<usize>) {
        let count = CANDIDATES_PER_SIGNAL + 2 * self.options.limit.saturating_sub(STABLE_LIMIT);
        let mut words = Vec::new();
        let mut candidates = self.nearest_of_products(count / 4);
        for (position, part) in self.query.parts.iter().enumerate() {
            let terms: &[_] = if self.options.words { &part.terms } else { &[] };
            let query = self.index.bm25.query(terms, |term| self.term_weight(term));
            let mut found = query.top_k(count, self.options.allowed);
            words.push(WordScores { query, max_score: found.first().map_or(0.0, |(_, score)| *score) });
            if let Some(EmbeddedQuery { space, parts }) = self.meaning {
                let vector = &parts[position];
                found.extend(space.nearest_allowed(vector, count, self.options.allowed));
                let learned = space.learned.iter().filter(|(document, _)| self.allows(**document));
                let cosines = learned.map(|(document, learned)| (*document, dot(vector, learned)));
                found.extend(top_k(cosines.collect(), count / 4));
            }
            candidates.extend(found.into_iter().map(|(document, _)| document));
        }
        let successors = candidates.iter().filter_map(|document| *self.index.deprecated.get(document)?);
        candidates.extend(Vec::from_iter(successors.filter(|successor| self.allows(*successor))));
        candidates.sort_unstable();
        candidates.dedup();
        (words, candidates)
    }

    /// Scores each candidate against one part of the query, by meaning, keywords, name and learned queries.
    fn score_part(&self, part: usize, words: &WordScores, candidates: &[usize]) -> Vec<Evidence> {
        let by_meaning: Vec<_> =
            candidates.iter().map(|&document| self.score_meaning(part, document)).collect();
        let best_cosine = max_or_zero(by_meaning.iter().flatten().map(|evidence| evidence.signals.meaning));
        let name_stems = self.name_stems(part);
        let damping = if self.meaning.is_some() { WORDS_DAMPING } else { WORDS_ALONE_DAMPING };
        let evidence = |((&document, bm25), by_meaning): ((&usize, f32), Option<Evidence>)| {
            // For a document that is not embedded yet, the cosine is estimated from the keyword score.
            let meaning = best_cosine * bm25 / words.max_score.max(f32::EPSILON);
            let estimate =
                Evidence { signals: RankSignals { meaning, ..RankSignals::default() }, learned: 0.0 };
            let mut evidence = by_meaning.unwrap_or(estimate);
            let signals = &mut evidence.signals;
            signals.words = bm25 / (words.max_score + damping);
            let covered = self.index.names[document].iter().filter(|(stem, _)| name_stems.contains(stem));
            signals.name = covered.fold(0.0, |sum, (_, share)| sum + share);
            evidence
        };
        candidates.iter().zip(words.query.scores(candidates)).zip(by_meaning).map(evidence).collect()
    }

    /// Returns the keywords of one part of the query that occur in documents' names, as the numbers of their
    /// stems.
    fn name_stems(&self, part: usize) -> Vec<u32> {
        let keywords = self.query.parts[part].keywords.iter().filter(|_| self.options.words);
        let numbers =
            keywords.filter_map(|&keyword| self.index.name_stems.get(&self.query.keywords[keyword].stem));
        numbers.map(|&number| number as u32).collect()
    }

    /// Compares the vector of one part of the query with the vectors of a document. Returns `None` if there
    /// is no model, or if the document is not embedded yet.
    fn score_meaning(&self, part: usize, document: usize) -> Option<Evidence> {
        let EmbeddedQuery { space, parts } = self.meaning?;
        let query = &parts[part];
        let mut signals = RankSignals::default();
        if let Some(phrased) = space.phrased.get(&document) {
            signals.meaning = dot(query, &phrased.text);
            let nearest = max_or_zero(phrased.use_cases.iter().map(|vector| dot(query, vector)));
            signals.phrasings = nearest - signals.meaning;
        } else {
            signals.meaning = dot(query, &space.vector(document)?);
        }
        let learned_cosine = space.learned.get(&document).map_or(0.0, |learned| dot(query, learned));
        let similarity = signals.weigh(&self.index.weights.ranking).meaning;
        let learned = (LEARNED_WEIGHT * (learned_cosine - similarity.max(0.0))).clamp(0.0, MAX_LEARNED);
        Some(Evidence { signals, learned })
    }

    /// Compares each candidate's score for the `whole` query with the candidate's score for its best clause.
    fn add_clauses(&self, whole: &mut [Evidence], clauses: &[Vec<Evidence>]) {
        if clauses.is_empty() {
            return;
        }
        let top = |clause: &Vec<Evidence>| max_or_zero(clause.iter().map(|evidence| self.total(evidence)));
        let tops: Vec<_> = clauses.iter().map(top).collect();
        let strongest = max_or_zero(tops.iter().copied());
        for (i, evidence) in whole.iter_mut().enumerate() {
            let lifted =
                |clause: usize| self.total(&clauses[clause][i]) + CLAUSE_LIFT * (strongest - tops[clause]);
            evidence.signals.clause = max_or_zero((0..clauses.len()).map(lifted)) - self.total(evidence);
        }
    }

    /// Notes which candidates are tools for a product that the query names.
    fn add_products(&self, evidence: &mut [Evidence], candidates: &[usize]) {
        for (evidence, &document) in evidence.iter_mut().zip(candidates).filter(|_| self.options.words) {
            evidence.signals.product = f32::from(self.closest_relation(document) == Relation::Serves);
        }
    }

    /// Penalises each deprecated document, and raises its successor to at least the score that the deprecated
    /// document had.
    fn add_deprecation(&self, evidence: &mut [ScoreBreakdown], candidates: &[usize]) {
        for (i, document) in candidates.iter().enumerate() {
            let Some(successor) = self.index.deprecated.get(document) else { continue };
            if let Some(next) = successor.and_then(|successor| candidates.binary_search(&successor).ok()) {
                evidence[next].deprecated += (evidence[i].total() - evidence[next].total()).max(0.0);
            }
            evidence[i].deprecated = -DEPRECATED_PENALTY;
        }
    }
}

/// Returns the highest of `values`, or zero if no value is positive.
fn max_or_zero(values: impl Iterator<Item = f32>) -> f32 {
    values.fold(0.0, f32::max)
}
