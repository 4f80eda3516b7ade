//! Combines vector similarity, keyword matches and smaller signals into one ranking. `docs/ranking.md`
//! describes the signals.

use std::collections::HashMap;

mod fit;
mod named;

pub use named::NamedProduct;

use crate::{
    EmbeddedQuery, Index, Query,
    bm25::Bm25Query,
    simd::dot,
    space::{is_allowed, top_k},
};

/// The most that keyword matches can add to a score.
const WORDS_WEIGHT: f32 = 0.55;
/// BM25 scores are divided by the best BM25 score plus this value, so that a weak best match does not get the
/// full weight.
const WORDS_DAMPING: f32 = 14.0;
/// What a document's name adds to its score when the query contains all the name's words, or their synonyms.
const NAME_WEIGHT: f32 = 0.12;
/// The cosine below which two words count as unrelated.
const MIN_WORD_COSINE: f32 = 0.25;
/// The fraction of the gap to the strongest clause that is added to a weaker clause's scores, so that every
/// clause of a query gets a tool into the results.
const CLAUSE_LIFT: f32 = 0.5;
/// In a query with several clauses, the fraction of a score that comes from the document's best clause. The
/// rest comes from the whole query.
const CLAUSE_SHARE: f32 = 0.55;
/// The fraction of a group's best score that is added to each document in the group, because tools of one
/// server tend to be used together.
const GROUP_WEIGHT: f32 = 0.2;
/// The weight of a document's mean cosine with all documents. A tool that is typical of its catalog is
/// requested more often than an outlier.
const TYPICAL_WEIGHT: f32 = 0.1;
/// If a query is nearer to a document's learned queries than to the document, this fraction of the difference
/// is added to the score.
const LEARNED_WEIGHT: f32 = 0.5;
/// The most that learned queries can add to a score.
const MAX_LEARNED: f32 = 0.3;
/// The fraction of its lead over the mean cosine that a document with phrasings keeps. Phrasings bring a
/// document nearer to any request, right or wrong, so without a discount such documents would crowd out the
/// rest.
const PHRASED_MEANING: f32 = 0.87;
/// The fraction of its keyword score that a document with phrasings keeps, since phrasings add matches for
/// any request.
const PHRASED_WORDS: f32 = 0.75;
/// The weight of an untranslated Chinese term, relative to an English term, when all documents are in
/// English.
const CHINESE_WEIGHT: f32 = 0.3;
/// The factor that puts the multilingual model's cosines on the English model's scale. `docs/ranking.md` says
/// how it was measured.
const MULTILINGUAL_SCALE: f32 = 1.08;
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
    /// An estimate of how well the best document serves the query, on the embedding model's own scale. `None`
    /// if the search used no model.
    pub fit: Option<f32>,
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
    /// What each signal added to the score.
    pub evidence: ScoreBreakdown,
}

/// What each ranking signal added to a document's score.
#[derive(Debug, Clone, Copy, Default, serde::Serialize)]
#[non_exhaustive]
pub struct ScoreBreakdown {
    /// The cosine of the query's vector and the document's vector.
    pub meaning: f32,
    /// The bonus for keywords that the query and the document share.
    pub words: f32,
    /// The bonus for words of the document's name that the query contains, literally or as synonyms.
    pub name: f32,
    /// The bonus for similarity to past queries that led to this document.
    pub learned: f32,
    /// In a query with several clauses, the bonus for matching one clause well, or the penalty for matching
    /// none.
    pub clause: f32,
    /// The bonus for belonging to a group whose best document scores well.
    pub group: f32,
    /// The bonus for being similar to the catalog as a whole.
    pub typical: f32,
    /// The bonus for serving or mentioning a product that the query names.
    pub product: f32,
    /// The penalty for being deprecated, or the bonus for replacing a deprecated document.
    pub deprecated: f32,
}

impl ScoreBreakdown {
    fn total(&self) -> f32 {
        let Self { meaning, words, name, learned, clause, group, typical, product, deprecated } = self;
        meaning + words + name + learned + clause + group + typical + product + deprecated
    }
}

/// The keyword query for one part of a query, and the highest score that the keyword query gives any
/// document.
struct WordScores<'a> {
    query: Bm25Query<'a>,
    max_score: f32,
}

/// For each word of a document's name, the word's similarity to each keyword of the query. Filled on demand.
type SimilarityCache = HashMap<u32, Vec<f32>>;

/// The inputs of one search.
struct Ranker<'a> {
    index: &'a Index,
    query: &'a Query,
    meanings: &'a [EmbeddedQuery<'a>],
    options: &'a Options<'a>,
}

impl Index {
    /// Ranks the documents for `query`. `meanings` holds the query as embedded by each model, and with no
    /// `meanings` only keywords decide. Each document is scored by the first model that has a vector for it.
    /// The last model is the main one, which also decides the ranking's fit.
    ///
    /// # Panics
    ///
    /// Panics if one of `meanings` was made for another query, or from a space of another index.
    pub fn search(&self, query: &Query, meanings: &[EmbeddedQuery], options: &Options) -> Ranking {
        Ranker { index: self, query, meanings, options }.run()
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
        let mut cache = SimilarityCache::new();
        let score_part = |part| self.score_part(part, &words[part], &candidates, &mut cache);
        let by_part: Vec<_> = (0..words.len()).map(score_part).collect();
        let mut evidence = by_part[0].clone();
        add_clauses(&mut evidence, &by_part[1..]);
        self.add_typicality(&mut evidence, &candidates);
        self.add_products(&mut evidence, &candidates);
        self.add_groups(&mut evidence, &candidates);
        self.add_deprecation(&mut evidence, &candidates);

        let known_words = self.known_words();
        let fit = self.fit(&by_part[0], &candidates, known_words);
        let ranked =
            top_k(evidence.iter().map(ScoreBreakdown::total).enumerate().collect(), self.options.limit);
        let hit = |(i, score): (usize, f32)| Hit { document: candidates[i], score, evidence: evidence[i] };
        Ranking { hits: ranked.into_iter().map(hit).collect(), fit, known_words }
    }

    /// Returns the weight of a query term. Chinese is matched both as written and in English translation. A
    /// term as written weighs less the more of the catalog is in English, because otherwise the few tools
    /// with Chinese descriptions would win every Chinese query.
    fn term_weight(&self, term: &str) -> f32 {
        let foreign = self.index.foreign_count as f32 / self.index.len().max(1) as f32;
        if term.starts_with(crate::glossary::is_han) && !self.query.needs_multilingual() {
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
            for EmbeddedQuery { space, parts, is_multilingual_only, .. } in self.meanings {
                let vector = &parts[position];
                if *is_multilingual_only {
                    let documents = self.index.multilingual.iter().copied();
                    found.extend(space.scan(vector, count, documents.filter(|&other| self.allows(other))));
                } else {
                    found.extend(space.nearest_allowed(vector, count, self.options.allowed));
                }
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
    fn score_part(
        &self,
        part: usize,
        words: &WordScores,
        candidates: &[usize],
        cache: &mut SimilarityCache,
    ) -> Vec<ScoreBreakdown> {
        let cosines: Vec<_> = candidates.iter().map(|&document| self.cosines(part, document)).collect();
        let best_cosine = max_or_zero(cosines.iter().flatten().map(|(cosine, _)| *cosine));
        let evidence = |((&document, bm25), cosines): ((&usize, f32), Option<(f32, f32)>)| {
            // For a document that is not embedded yet, the cosine is estimated from the keyword score.
            let estimate = best_cosine * bm25 / words.max_score.max(f32::EPSILON);
            let (meaning, learned_cosine) = cosines.unwrap_or((estimate, 0.0));
            let discount = if self.index.has_phrasings(document) { PHRASED_WORDS } else { 1.0 };
            let words = WORDS_WEIGHT * bm25 / (words.max_score + WORDS_DAMPING) * discount;
            let name = if self.options.words { self.name_score(part, document, cache) } else { 0.0 };
            let learned = (LEARNED_WEIGHT * (learned_cosine - meaning.max(0.0))).clamp(0.0, MAX_LEARNED);
            ScoreBreakdown { meaning, words, name, learned, ..ScoreBreakdown::default() }
        };
        candidates.iter().zip(words.query.scores(candidates)).zip(cosines).map(evidence).collect()
    }

    /// Scores how much of a document's name is covered by the keywords of one part of the query.
    fn name_score(&self, part: usize, document: usize, cache: &mut SimilarityCache) -> f32 {
        let covered = |&(word, share): &(u32, f32)| {
            let similarity = cache.entry(word).or_insert_with(|| self.similarity(word as usize));
            share * max_or_zero(self.query.parts[part].keywords.iter().map(|&keyword| similarity[keyword]))
        };
        // Adding zero turns the -0.0 of an empty sum into 0.0.
        NAME_WEIGHT * self.index.names[document].iter().map(covered).sum::<f32>() + 0.0
    }

    /// Returns the cosine of one part of the query with a document, and with the document's learned queries.
    /// Returns `None` if no model has a vector for the document.
    fn cosines(&self, part: usize, document: usize) -> Option<(f32, f32)> {
        let applies = |meaning: &&EmbeddedQuery| {
            !meaning.is_multilingual_only || self.index.needs_multilingual(document)
        };
        self.meanings.iter().filter(applies).find_map(|meaning| {
            let EmbeddedQuery { space, mean_cosines, .. } = meaning;
            let query = &meaning.parts[part];
            let learned = space.learned.get(&document).map_or(0.0, |learned| dot(query, learned));
            let cosine = match space.phrased.get(&document) {
                Some(phrased) => {
                    let nearest = max_or_zero(phrased.use_cases.iter().map(|vector| dot(query, vector)));
                    let both = (nearest + dot(query, &phrased.text)) / 2.0;
                    mean_cosines[part] + PHRASED_MEANING * (both - mean_cosines[part])
                }
                None => dot(query, &space.vector(document)?),
            };
            let scale = if meaning.is_multilingual_only { MULTILINGUAL_SCALE } else { 1.0 };
            Some((scale * cosine, scale * learned))
        })
    }

    /// Returns the similarity, from 0 to 1, of a `word` from a document's name to each keyword of the query.
    fn similarity(&self, word: usize) -> Vec<f32> {
        let cosine = |keyword: usize| {
            let main = self.meanings.last()?;
            Some(dot(main.space.words[word].as_ref()?, &main.keywords[keyword]))
        };
        let rescale = |cosine: f32| ((cosine - MIN_WORD_COSINE) / (1.0 - MIN_WORD_COSINE)).max(0.0);
        let is_same = |keyword: usize| self.query.keywords[keyword].stem == self.index.name_words[word].stem;
        let similarity = |keyword| if is_same(keyword) { 1.0 } else { cosine(keyword).map_or(0.0, rescale) };
        (0..self.query.keywords.len()).map(similarity).collect()
    }

    /// Adds to each candidate a bonus for being similar to the catalog as a whole.
    fn add_typicality(&self, evidence: &mut [ScoreBreakdown], candidates: &[usize]) {
        // In a small catalog, a tool's similarity to the mean vector is mostly its similarity to itself.
        const MIN_DOCUMENTS: usize = 100;
        let Some(main) = self.meanings.last().filter(|_| self.index.len() >= MIN_DOCUMENTS) else {
            return;
        };
        for (evidence, &document) in evidence.iter_mut().zip(candidates) {
            let cosine = main.space.vector(document).map_or(0.0, |vector| main.space.mean_cosine(&vector));
            evidence.typical = TYPICAL_WEIGHT * cosine;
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

    /// Adds to each candidate a fraction of the best score in its group.
    fn add_groups(&self, evidence: &mut [ScoreBreakdown], candidates: &[usize]) {
        if self.index.group_count < 2 {
            return;
        }
        let groups = || candidates.iter().map(|&document| self.index.groups[document]);
        let mut best_in_group = vec![0.0f32; self.index.group_count];
        for (group, evidence) in groups().zip(&*evidence) {
            best_in_group[group] = best_in_group[group].max(evidence.total());
        }
        for (group, evidence) in groups().zip(evidence) {
            evidence.group = GROUP_WEIGHT * best_in_group[group];
        }
    }
}

/// Moves each candidate's score for the `whole` query toward the candidate's score for its best clause.
fn add_clauses(whole: &mut [ScoreBreakdown], clauses: &[Vec<ScoreBreakdown>]) {
    let tops: Vec<_> =
        clauses.iter().map(|clause| max_or_zero(clause.iter().map(ScoreBreakdown::total))).collect();
    let strongest = max_or_zero(tops.iter().copied());
    for (i, evidence) in whole.iter_mut().enumerate().filter(|_| !clauses.is_empty()) {
        let lifted = |clause: usize| clauses[clause][i].total() + CLAUSE_LIFT * (strongest - tops[clause]);
        evidence.clause = CLAUSE_SHARE * (max_or_zero((0..clauses.len()).map(lifted)) - evidence.total());
    }
}

/// Returns the highest of `values`, or zero if no value is positive.
fn max_or_zero(values: impl Iterator<Item = f32>) -> f32 {
    values.fold(0.0, f32::max)
}
