//! Fusing meaning and words into one ranking. `docs/ranking.md` describes the signals.

use std::collections::HashMap;

mod fit;
mod named;

pub use named::NamedProduct;

use crate::{Index, Meaning, Query, bm25::Terms, language::Language, simd::dot, space::best};

/// The most that words can add to a cosine.
const WORDS_WEIGHT: f32 = 0.55;
/// Keeps the best word match from getting full weight when it is itself weak.
const WORDS_DAMPING: f32 = 14.0;
/// The most that a name adds when the query holds all its words, or words that mean the same.
const NAME_WEIGHT: f32 = 0.12;
/// Two words less alike than this are unrelated.
const UNRELATED_WORDS: f32 = 0.25;
/// How far a weak clause is lifted toward the strongest, so that each request gets its tool.
const CLAUSE_LIFT: f32 = 0.5;
/// The share of a score that comes from the best clause and not the whole.
const CLAUSE_SHARE: f32 = 0.55;
/// Tools are used together with others of their server.
const GROUP_WEIGHT: f32 = 0.2;
/// A tool that is typical of its catalog is asked for more often than an outlier.
const TYPICAL_WEIGHT: f32 = 0.1;
/// How far a cosine is drawn toward that of the requests that led to the tool, and the limit.
const LESSON_PULL: f32 = 0.5;
const LESSON_LIMIT: f32 = 0.3;
/// Phrasings bring any document nearer to a request, right or wrong. So that those without are not
/// crowded out, one with them keeps this much of its lead over the mean cosine, and of its words.
const PHRASED_MEANING: f32 = 0.87;
const PHRASED_WORDS: f32 = 0.75;
/// What Chinese counts for as it is, beside its English, in a catalog that is all English.
const CHINESE_WEIGHT: f32 = 0.3;
/// Puts the multilingual model's cosines on the English one's scale. `docs/ranking.md` has the method.
const MULTILINGUAL_SCALE: f32 = 1.08;
const DEPRECATED_PENALTY: f32 = 0.1;
/// How many documents each signal proposes for exact scoring.
const PROPOSALS: usize = 48;
/// Up to this limit, a longer ranking begins as a shorter one does.
const SAME_RANKING_TO: usize = 40;

/// How to search.
pub struct Options<'a> {
    /// The most hits to return.
    pub limit: usize,
    /// If given, the only documents to consider, in ascending order.
    pub among: Option<&'a [usize]>,
    /// False ranks by meaning alone.
    pub words: bool,
}

impl Default for Options<'_> {
    fn default() -> Self {
        Self { limit: 10, among: None, words: true }
    }
}

/// The result of a search.
#[derive(Debug, Clone, Default)]
pub struct Ranking {
    /// Best first.
    pub hits: Vec<Hit>,
    /// How well anything fits the query, on the model's own scale; `None` without a model.
    pub fit: Option<f32>,
    /// The share of the query's terms that occur in any document.
    pub known_words: f32,
}

/// One document, and why it ranks where it does.
#[derive(Debug, Clone)]
pub struct Hit {
    /// Its position in the index.
    pub document: usize,
    /// The sum of its evidence. Comparable within one ranking only.
    pub score: f32,
    /// The terms of that sum.
    pub evidence: Evidence,
}

/// What each signal added to a score.
#[derive(Debug, Clone, Copy, Default, serde::Serialize)]
#[non_exhaustive]
pub struct Evidence {
    /// The cosine of the query and the document.
    pub meaning: f32,
    /// Words that they share.
    pub words: f32,
    /// How much of the name the query covers.
    pub name: f32,
    /// Likeness to requests that led to this document.
    pub learned: f32,
    /// What fitting one clause of the query adds, or fitting none takes away.
    pub clause: f32,
    /// How well the best document of its group fits.
    pub group: f32,
    /// How near it is to the catalog as a whole.
    pub typical: f32,
    /// That it is for a product which the query names.
    pub product: f32,
    /// What being deprecated takes away, or succeeding a deprecated document adds.
    pub deprecated: f32,
}

impl Evidence {
    fn total(&self) -> f32 {
        self.meaning
            + self.words
            + self.name
            + self.learned
            + self.clause
            + self.group
            + self.typical
            + self.product
            + self.deprecated
    }
}

/// The words of one part of the query, and the best score that any document gets for them.
struct WordScores<'a> {
    terms: Terms<'a>,
    best: f32,
}

struct Search<'a> {
    index: &'a Index,
    query: &'a Query,
    meanings: &'a [Meaning<'a>],
    options: &'a Options<'a>,
}

impl Index {
    /// Ranks the documents. With no `meanings`, words alone decide. Each document is judged by
    /// the first meaning that has a vector for it; the last is the main one.
    ///
    /// # Panics
    ///
    /// If a meaning was made for another query, or from a space of another index.
    pub fn search(&self, query: &Query, meanings: &[Meaning], options: &Options) -> Ranking {
        Search { index: self, query, meanings, options }.run()
    }

    /// The terms of `query` that `document` holds.
    pub fn matched_terms<'a>(&self, query: &'a Query, document: usize) -> Vec<&'a str> {
        query.parts[0]
            .terms
            .iter()
            .map(String::as_str)
            .filter(|term| self.bm25.holds(document, term))
            .collect()
    }
}

impl Search<'_> {
    fn run(&self) -> Ranking {
        let (words, candidates) = self.propose();
        let mut likeness = HashMap::new();
        let by_part: Vec<_> = words
            .iter()
            .enumerate()
            .map(|(part, words)| self.score_part(part, words, &candidates, &mut likeness))
            .collect();
        let mut evidence = by_part[0].clone();
        add_clauses(&mut evidence, &by_part[1..]);
        self.add_typicality(&mut evidence, &candidates);
        self.add_products(&mut evidence, &candidates);
        self.add_groups(&mut evidence, &candidates);
        self.add_deprecation(&mut evidence, &candidates);

        let known_words = self.known_words();
        let fit = self.fit(&by_part[0], &candidates, known_words);
        let ranked = best(evidence.iter().map(Evidence::total).enumerate().collect(), self.options.limit);
        let hits = ranked
            .into_iter()
            .map(|(i, score)| Hit { document: candidates[i], score, evidence: evidence[i] })
            .collect();
        Ranking { hits, fit, known_words }
    }

    /// Chinese is matched both as it is and as its English. As it is, it counts by how much of the
    /// catalog is not English, or the few tools with Chinese descriptions would win every request.
    fn term_weight(&self, term: &str) -> f32 {
        let foreign = self.index.foreign_count() as f32 / self.index.len().max(1) as f32;
        if term.starts_with(crate::glossary::is_han) && !self.query.needs_multilingual() {
            CHINESE_WEIGHT + (1.0 - CHINESE_WEIGHT) * foreign
        } else {
            1.0
        }
    }

    fn allows(&self, document: usize) -> bool {
        self.options.among.is_none_or(|among| among.binary_search(&document).is_ok())
    }

    /// Scores each part by words, and gathers the documents that any signal favours.
    fn propose(&self) -> (Vec<WordScores<'_>>, Vec<usize>) {
        let (among, count) =
            (self.options.among, PROPOSALS + 2 * self.options.limit.saturating_sub(SAME_RANKING_TO));
        let (mut words, mut candidates) = (Vec::new(), Vec::new());
        for (position, part) in self.query.parts.iter().enumerate() {
            let terms: &[_] = if self.options.words { &part.terms } else { &[] };
            let terms = self.index.bm25.terms(terms, |term| self.term_weight(term));
            let mut proposed = terms.best(count, among);
            words.push(WordScores { best: proposed.first().map_or(0.0, |(_, score)| *score), terms });
            for Meaning { space, parts, least, .. } in self.meanings {
                let vector = &parts[position];
                proposed.extend(match least {
                    Language::English => space.nearest_among(vector, count, among),
                    _ => {
                        let judged = self
                            .index
                            .foreign
                            .iter()
                            .filter(|&&document| self.index.languages[document] >= *least);
                        space.scan(vector, count, judged.copied().filter(|&document| self.allows(document)))
                    }
                });
                let taught = space.lessons.iter().filter(|(document, _)| self.allows(**document));
                proposed.extend(best(
                    taught.map(|(document, lesson)| (*document, dot(vector, lesson))).collect(),
                    count / 4,
                ));
            }
            candidates.extend(proposed.into_iter().map(|(document, _)| document));
        }
        candidates.extend(self.nearest_of_products(count / 4));
        let successors = candidates.iter().filter_map(|document| *self.index.deprecated.get(document)?);
        candidates.extend(Vec::from_iter(successors.filter(|successor| self.allows(*successor))));
        candidates.sort_unstable();
        candidates.dedup();
        (words, candidates)
    }

    fn score_part(
        &self,
        part: usize,
        words: &WordScores,
        candidates: &[usize],
        likeness: &mut HashMap<u32, Vec<f32>>,
    ) -> Vec<Evidence> {
        let cosines: Vec<_> = candidates.iter().map(|&document| self.cosines(part, document)).collect();
        let best_cosine = highest(cosines.iter().flatten().map(|(cosine, _)| *cosine));
        let evidence = |((&document, bm25), cosines): ((&usize, f32), Option<(f32, f32)>)| {
            // A document that is not embedded yet is taken to be as near as its words suggest.
            let (meaning, taught) =
                cosines.unwrap_or((best_cosine * bm25 / words.best.max(f32::EPSILON), 0.0));
            let covered = |&(word, share): &(u32, f32)| {
                let likeness = likeness.entry(word).or_insert_with(|| self.likeness(word as usize));
                share * highest(self.query.parts[part].keywords.iter().map(|&keyword| likeness[keyword]))
            };
            Evidence {
                meaning,
                words: WORDS_WEIGHT * bm25 / (words.best + WORDS_DAMPING)
                    * if self.index.has_phrasings(document) { PHRASED_WORDS } else { 1.0 },
                name: if self.options.words {
                    NAME_WEIGHT * self.index.names[document].iter().map(covered).sum::<f32>() + 0.0
                } else {
                    0.0
                },
                learned: (LESSON_PULL * (taught - meaning.max(0.0))).clamp(0.0, LESSON_LIMIT),
                ..Evidence::default()
            }
        };
        candidates.iter().zip(words.terms.scores(candidates)).zip(cosines).map(evidence).collect()
    }

    /// A part's cosine with a document, and with the requests that led to it.
    fn cosines(&self, part: usize, document: usize) -> Option<(f32, f32)> {
        let mut judges =
            self.meanings.iter().filter(|meaning| self.index.languages[document] >= meaning.least);
        judges.find_map(|Meaning { space, parts, means, least, .. }| {
            let taught = space.lessons.get(&document).map_or(0.0, |lesson| dot(&parts[part], lesson));
            let cosine = match space.phrased.get(&document) {
                Some(phrased) => {
                    let nearest_use = highest(phrased.uses.iter().map(|vector| dot(&parts[part], vector)));
                    let both = (nearest_use + dot(&parts[part], &phrased.text)) / 2.0;
                    means[part] + PHRASED_MEANING * (both - means[part])
                }
                None => space.cosine(&parts[part], document)?,
            };
            let scale = if *least == Language::Other { MULTILINGUAL_SCALE } else { 1.0 };
            Some((scale * cosine, scale * taught))
        })
    }

    /// From 0 to 1, how alike a word of some name is to each keyword of the query.
    fn likeness(&self, word: usize) -> Vec<f32> {
        let vectors =
            self.meanings.last().and_then(|main| Some((main.space.words[word].as_ref()?, &main.keywords)));
        let likeness = |(keyword, (_, stem)): (usize, &(String, String))| match vectors {
            _ if *stem == self.index.name_words[word].1 => 1.0,
            Some((vector, keywords)) => {
                ((dot(vector, &keywords[keyword]) - UNRELATED_WORDS) / (1.0 - UNRELATED_WORDS)).max(0.0)
            }
            None => 0.0,
        };
        self.query.keywords.iter().enumerate().map(likeness).collect()
    }

    fn add_typicality(&self, evidence: &mut [Evidence], candidates: &[usize]) {
        // In a small catalog, a tool's likeness to the mean is mostly its likeness to itself.
        const ENOUGH_DOCUMENTS: usize = 100;
        let Some(main) = self.meanings.last().filter(|_| self.index.len() >= ENOUGH_DOCUMENTS) else {
            return;
        };
        for (evidence, &document) in evidence.iter_mut().zip(candidates) {
            evidence.typical =
                TYPICAL_WEIGHT * main.space.row(document).map_or(0.0, |row| main.space.mean_cosine(&row));
        }
    }

    /// A successor takes the place that its deprecated twin would have had.
    fn add_deprecation(&self, evidence: &mut [Evidence], candidates: &[usize]) {
        for (i, document) in candidates.iter().enumerate() {
            let Some(successor) = self.index.deprecated.get(document) else { continue };
            if let Some(next) = successor.and_then(|successor| candidates.binary_search(&successor).ok()) {
                evidence[next].deprecated += (evidence[i].total() - evidence[next].total()).max(0.0);
            }
            evidence[i].deprecated = -DEPRECATED_PENALTY;
        }
    }

    fn add_groups(&self, evidence: &mut [Evidence], candidates: &[usize]) {
        if self.index.group_count < 2 {
            return;
        }
        let groups = || candidates.iter().map(|&document| self.index.groups[document]);
        let mut best_in_group = vec![0.0f32; self.index.group_count];
        groups()
            .zip(&*evidence)
            .for_each(|(group, evidence)| best_in_group[group] = best_in_group[group].max(evidence.total()));
        groups()
            .zip(evidence)
            .for_each(|(group, evidence)| evidence.group = GROUP_WEIGHT * best_in_group[group]);
    }
}

fn add_clauses(whole: &mut [Evidence], clauses: &[Vec<Evidence>]) {
    let tops: Vec<_> = clauses.iter().map(|clause| highest(clause.iter().map(Evidence::total))).collect();
    let strongest = highest(tops.iter().copied());
    for (i, evidence) in whole.iter_mut().enumerate().filter(|_| !clauses.is_empty()) {
        let lifted = clauses
            .iter()
            .zip(&tops)
            .map(|(clause, top)| clause[i].total() + CLAUSE_LIFT * (strongest - top));
        evidence.clause = CLAUSE_SHARE * (highest(lifted) - evidence.total());
    }
}

/// The highest value, or zero if none is above that.
fn highest(values: impl Iterator<Item = f32>) -> f32 {
    values.fold(0.0, f32::max)
}
