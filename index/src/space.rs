//! Holds the vectors that one embedding model makes for an index's documents, and finds the documents nearest
//! to a query.

use std::{
    borrow::Cow,
    collections::{HashMap, HashSet},
    hash::{Hash, Hasher},
    sync::Arc,
};

use xxhash_rust::xxh3::Xxh3Default;

use crate::{
    Graph, Index, Query,
    embed::{Embedder, Error},
    graph::AttachedGraph,
    query::embedded_text,
    simd::{add_scaled, dot, normalize},
};

/// A unit-length embedding vector that is cheap to clone.
pub type Vector = Arc<[f32]>;

/// A list of document positions, each with a score.
type Scores = Vec<(usize, f32)>;

/// The extra vectors of a document that has phrasings.
pub(crate) struct PhrasedVectors {
    /// The vector of the document's own text, without its phrasings.
    pub text: Vector,
    /// For each use case, the mean vector of its phrasings.
    pub use_cases: Vec<Vector>,
}

/// The vectors of one [`Index`] under one embedding model. A clone shares the vectors and does not copy them.
#[derive(Clone)]
pub struct Space {
    /// Each document's vector, or `None` if the document is not embedded yet or the graph holds its vector.
    vectors: Vec<Option<Vector>>,
    /// The positions of the documents that have phrasings. Such a document cannot take its vector from a
    /// graph, because a graph does not store the vectors of use cases.
    with_phrasings: Arc<HashSet<usize>>,
    pub(crate) phrased: HashMap<usize, Arc<PhrasedVectors>>,
    /// A hash of each document's content. The hashes match documents to the vectors of an earlier space, and
    /// to the nodes of a graph.
    pub(crate) fingerprints: Arc<[u64]>,
    /// The vector of each word in [`Index::name_words`], at the same position.
    pub(crate) words: Vec<Option<Vector>>,
    /// Maps a word's spelling to its position in `words`.
    word_ids: Arc<HashMap<String, usize>>,
    /// The sum of all document vectors, from which mean cosines are computed.
    sum: Vec<f32>,
    /// How many documents have a vector.
    filled: usize,
    /// The mean vector of each document's learned queries, by document position.
    pub(crate) learned: HashMap<usize, Vector>,
    graph: Option<Arc<AttachedGraph>>,
}

/// A vector that a [`Space`] still lacks, for a document or for a word of a document's name.
#[derive(Debug, Clone, Copy)]
pub struct Gap(GapKind);

#[derive(Debug, Clone, Copy)]
enum GapKind {
    Document(usize),
    Word(usize),
}

impl Gap {
    /// Returns the groups of weighted texts that must be embedded to fill this gap. Each group is blended
    /// into one vector. The first group is for the document or word itself, and each later group is for one
    /// use case.
    fn texts(self, index: &Index) -> Vec<Vec<(String, f32)>> {
        let document = match self.0 {
            GapKind::Document(document) => document,
            GapKind::Word(word) => return vec![vec![(index.name_words[word].word.clone(), 1.0)]],
        };
        let mut groups = vec![index.documents[document].views(index.group_count)];
        for case in index.use_cases.get(&document).into_iter().flatten() {
            groups.push(case.split('\t').map(|phrasing| (embedded_text(phrasing), 1.0)).collect());
        }
        groups
    }
}

/// A query's vectors under the embedding model of one [`Space`].
pub struct EmbeddedQuery<'a> {
    pub(crate) space: &'a Space,
    /// The vector of each part of the query: the whole query, and then its clauses.
    pub(crate) parts: Vec<Vector>,
    pub(crate) keywords: Vec<Vector>,
    /// For each part of the query, its mean cosine with all documents.
    pub(crate) mean_cosines: Vec<f32>,
    /// True if these vectors score only the documents that need the multilingual model.
    pub(crate) is_multilingual_only: bool,
}

impl EmbeddedQuery<'_> {
    /// Restricts these vectors to scoring the documents that [need the multilingual
    /// model](Index::multilingual_count). Another model must score the rest.
    pub fn for_multilingual_documents(self) -> Self {
        Self { is_multilingual_only: true, ..self }
    }
}

impl Space {
    /// Embeds all documents of `index` with `model` in one batch, and returns the complete space.
    pub fn embed(index: &Index, model: &dyn Embedder) -> Result<Self, Error> {
        let mut space = Self::new(index, None);
        let to_shared = |vectors: Vec<Vec<f32>>| vectors.into_iter().map(|v| Some(v.into())).collect();
        space.fill(index, &space.gaps(), |texts| model.embed(texts).map(to_shared))?;
        Ok(space)
    }

    /// Creates a space for `index` without embedding anything. Vectors of unchanged documents and words are
    /// reused from an `earlier` space, which must belong to the same model.
    pub fn new(index: &Index, earlier: Option<&Self>) -> Self {
        let fingerprint = |(position, document)| {
            let mut hasher = Xxh3Default::new();
            (document, index.use_cases.get(&position), index.group_count > 1).hash(&mut hasher);
            hasher.finish()
        };
        let words = || index.name_words.iter().map(|keyword| &keyword.word);
        let mut space = Self {
            vectors: vec![None; index.len()],
            with_phrasings: Arc::new(index.use_cases.keys().copied().collect()),
            phrased: HashMap::new(),
            fingerprints: index.documents.iter().enumerate().map(fingerprint).collect(),
            words: words().map(|word| earlier?.word(word)).collect(),
            word_ids: Arc::new(words().cloned().zip(0..).collect()),
            sum: Vec::new(),
            filled: 0,
            learned: HashMap::new(),
            graph: None,
        };
        let Some(earlier) = earlier else { return space };
        let all = earlier.fingerprints.iter().zip(0..);
        let known: HashMap<_, usize> = all.filter(|&(_, old)| earlier.vectors[old].is_some()).collect();
        for (document, fingerprint) in space.fingerprints.iter().enumerate() {
            let Some(old) = known.get(fingerprint) else { continue };
            space.vectors[document] = earlier.vectors[*old].clone();
            if let Some(phrased) = earlier.phrased.get(old) {
                space.phrased.insert(document, phrased.clone());
            }
        }
        space.graph = earlier.graph.as_ref().map(|attached| space.match_nodes(attached.graph.clone()));
        space.recompute_sum();
        space
    }

    fn word(&self, word: &str) -> Option<Vector> {
        self.words[*self.word_ids.get(word)?].clone()
    }

    fn set_vector(&mut self, document: usize, vector: Vector) {
        self.sum.resize(vector.len(), 0.0);
        add_scaled(&mut self.sum, &vector, 1.0);
        self.filled += 1;
        self.vectors[document] = Some(vector);
    }

    /// Recomputes `sum` and `filled` from all document vectors.
    fn recompute_sum(&mut self) {
        let mut sum = Vec::new();
        let mut buffer = Vec::new();
        self.filled = 0;
        for document in 0..self.vectors.len() {
            let Some(vector) = self.vector_with_buffer(document, &mut buffer) else { continue };
            sum.resize(vector.len(), 0.0);
            add_scaled(&mut sum, vector, 1.0);
            self.filled += 1;
        }
        self.sum = sum;
    }

    fn match_nodes(&self, graph: Arc<Graph>) -> Arc<AttachedGraph> {
        Arc::new(AttachedGraph::new(graph, &self.fingerprints))
    }

    /// Returns the graph and the node that hold the vector of `document`, if the document takes its vector
    /// from a graph.
    fn node(&self, document: usize) -> Option<(&Graph, usize)> {
        let attached = self.graph.as_ref().filter(|_| !self.with_phrasings.contains(&document))?;
        Some((&attached.graph, attached.node(document)?))
    }

    pub(crate) fn has_vector(&self, document: usize) -> bool {
        self.vectors[document].is_some() || self.node(document).is_some()
    }

    /// Returns the vector of `document`, or `None` if the document is not embedded yet. A vector that the
    /// graph holds is decoded from 16 bits per component.
    pub fn vector(&self, document: usize) -> Option<Cow<'_, [f32]>> {
        let own = self.vectors.get(document)?.as_deref().map(Cow::from);
        own.or_else(|| self.node(document).map(|(graph, node)| graph.vector(node).into()))
    }

    /// Returns the vector of `document`, decoding it into `buffer` if the graph holds it. A loop over many
    /// documents reuses one buffer to avoid allocations.
    fn vector_with_buffer<'a>(&'a self, document: usize, buffer: &'a mut Vec<f32>) -> Option<&'a [f32]> {
        self.vectors[document].as_deref().or_else(|| {
            let (graph, node) = self.node(document)?;
            graph.decode(node, buffer);
            Some(buffer)
        })
    }

    /// Returns how many documents have a vector.
    pub fn embedded_count(&self) -> usize {
        self.filled
    }

    /// Returns the missing vectors, most useful first: documents come before the words of their names.
    pub fn gaps(&self) -> Vec<Gap> {
        let documents = (0..self.vectors.len()).filter(|&document| !self.has_vector(document));
        let words = (0..self.words.len()).filter(|&word| self.words[word].is_none());
        documents.map(GapKind::Document).chain(words.map(GapKind::Word)).map(Gap).collect()
    }

    /// Returns the missing vectors of the documents that [need the multilingual
    /// model](Index::multilingual_count).
    pub fn multilingual_gaps(&self, index: &Index) -> Vec<Gap> {
        let missing = index.multilingual.iter().copied().filter(|&document| !self.has_vector(document));
        missing.map(GapKind::Document).map(Gap).collect()
    }

    /// Fills `gaps` with vectors from `source`, which is called once with the distinct texts that are needed.
    /// A gap stays open if `source` returns `None` for any of its texts.
    pub fn fill<E>(
        &mut self,
        index: &Index,
        gaps: &[Gap],
        source: impl FnOnce(&[&str]) -> Result<Vec<Option<Vector>>, E>,
    ) -> Result<(), E> {
        let blends: Vec<_> = gaps.iter().map(|gap| gap.texts(index)).collect();
        let mut texts: Vec<_> = blends.iter().flatten().flatten().map(|(text, _)| text.as_str()).collect();
        texts.sort_unstable();
        texts.dedup();
        let vectors: HashMap<_, _> = texts.iter().copied().zip(source(&texts)?).collect();
        let blended = |texts: &Vec<(String, f32)>| {
            let found = texts.iter().map(|(text, weight)| Some((vectors.get(&**text)?.as_ref()?, *weight)));
            found.collect::<Option<Vec<_>>>().map(blend)
        };
        for (Gap(gap), blends) in gaps.iter().zip(&blends) {
            let Some(mut use_cases) = blends.iter().map(blended).collect::<Option<Vec<_>>>() else {
                continue;
            };
            let text = use_cases.remove(0);
            match *gap {
                GapKind::Word(word) => self.words[word] = Some(text),
                GapKind::Document(document) if self.has_vector(document) => {}
                GapKind::Document(document) if use_cases.is_empty() => self.set_vector(document, text),
                GapKind::Document(document) => {
                    self.set_vector(document, blend(vec![(&text, 1.0), (&mean(&use_cases), 1.0)]));
                    self.phrased.insert(document, Arc::new(PhrasedVectors { text, use_cases }));
                }
            }
        }
        Ok(())
    }

    /// Replaces the learned queries of `document` with the vectors in `queries`. Searches that resemble those
    /// queries then rank the document higher.
    pub fn set_learned_queries(&mut self, document: usize, queries: &[Vector]) {
        if queries.is_empty() || document >= self.vectors.len() {
            self.learned.remove(&document);
        } else {
            self.learned.insert(document, mean(queries));
        }
    }

    /// Embeds `query` for searching this space. `source` is called once, with all texts that need a vector.
    pub fn interpret<V: Into<Vector>, E>(
        &self,
        query: &Query,
        source: impl FnOnce(&[&str]) -> Result<Vec<V>, E>,
    ) -> Result<EmbeddedQuery<'_>, E> {
        let known: Vec<_> = query.keywords.iter().map(|keyword| self.word(&keyword.word)).collect();
        let unknown = query.keywords.iter().zip(&known).filter(|(_, vector)| vector.is_none());
        let mut texts: Vec<_> = query.parts.iter().map(|part| part.text.as_str()).collect();
        texts.extend(unknown.map(|(keyword, _)| keyword.word.as_str()));
        let mut vectors = source(&texts)?.into_iter().map(Into::into);
        let mut next = || vectors.next().unwrap_or_default();
        let parts: Vec<_> = query.parts.iter().map(|_| next()).collect();
        let mean_cosines = parts.iter().map(|part| self.mean_cosine(part)).collect();
        let keywords = known.into_iter().map(|vector| vector.unwrap_or_else(&mut next)).collect();
        Ok(EmbeddedQuery { space: self, parts, keywords, mean_cosines, is_multilingual_only: false })
    }

    /// Returns true if the space has no graph, or if too many documents have changed since its
    /// graph was built.
    pub fn needs_graph(&self) -> bool {
        const MAX_DRIFT: f32 = 0.05;
        let Some(attached) = &self.graph else { return true };
        let added = attached.unindexed.iter().filter(|&&document| self.has_vector(document)).count();
        attached.drift(added) > MAX_DRIFT
    }

    /// Builds a nearest-neighbour graph over the current vectors. Building is slow, so do it in the
    /// background and then [`attach`](Self::attach) the graph.
    pub fn build_graph(&self) -> Graph {
        Graph::build(self, None, || ())
    }

    /// Makes searches use `graph` from now on, or an exact scan if `graph` is `None`. The graph may come from
    /// an earlier space of the same model, and supplies the vectors of the documents that it contains.
    pub fn attach(&mut self, graph: Option<Arc<Graph>>) {
        if graph.is_none() && self.graph.is_none() {
            return;
        }
        let before = self.clone();
        self.graph = graph.map(|graph| self.match_nodes(graph));
        for document in 0..self.vectors.len() {
            if self.node(document).is_some() {
                self.vectors[document] = None;
            } else if let Some((graph, node)) = before.node(document) {
                self.vectors[document] = Some(graph.vector(node).into());
            }
        }
        self.recompute_sum();
    }

    /// Returns the mean cosine of `query` with all embedded documents.
    pub(crate) fn mean_cosine(&self, query: &[f32]) -> f32 {
        dot(query, &self.sum) / self.filled.max(1) as f32
    }

    /// Returns the `count` documents nearest to `query`, nearest first, with their cosines.
    pub fn nearest(&self, query: impl AsRef<[f32]>, count: usize) -> Vec<(usize, f32)> {
        self.nearest_allowed(query.as_ref(), count, None)
    }

    /// Returns the `count` documents nearest to `query`. `allowed`, if given, lists the only documents to
    /// consider, in ascending order.
    pub(crate) fn nearest_allowed(&self, query: &[f32], count: usize, allowed: Option<&[usize]>) -> Scores {
        let candidates = self.graph.as_ref().and_then(|graph| graph.candidates(query, count, allowed));
        match candidates.as_deref().or(allowed) {
            Some(documents) => self.scan(query, count, documents.iter().copied()),
            None => self.scan(query, count, 0..self.vectors.len()),
        }
    }

    /// Returns the `count` of `documents` that are nearest to `query`, by computing every cosine.
    pub(crate) fn scan(&self, query: &[f32], count: usize, documents: impl Iterator<Item = usize>) -> Scores {
        let mut buffer = Vec::new();
        let cosine = |document| Some((document, dot(query, self.vector_with_buffer(document, &mut buffer)?)));
        top_k(documents.filter_map(cosine).collect(), count)
    }
}

/// Returns true if `document` is in the sorted list `allowed`, or if there is no list.
pub(crate) fn is_allowed(allowed: Option<&[usize]>, document: usize) -> bool {
    allowed.is_none_or(|allowed| allowed.binary_search(&document).is_ok())
}

/// Returns the `count` entries with the highest scores, highest first. Ties go to the earlier document.
pub(crate) fn top_k(mut scored: Scores, count: usize) -> Scores {
    let order = |a: &(usize, f32), b: &(usize, f32)| b.1.total_cmp(&a.1).then(a.0.cmp(&b.0));
    if scored.len() > count {
        scored.select_nth_unstable_by(count, order);
        scored.truncate(count);
    }
    scored.sort_unstable_by(order);
    scored
}

fn mean(vectors: &[Vector]) -> Vector {
    blend(vectors.iter().map(|vector| (vector, 1.0)).collect())
}

/// Returns the weighted sum of vectors, scaled to length one.
fn blend(weighted: Vec<(&Vector, f32)>) -> Vector {
    let mut sum = vec![0.0; weighted.first().map_or(0, |(vector, _)| vector.len())];
    for (vector, weight) in weighted {
        add_scaled(&mut sum, vector, weight);
    }
    normalize(&mut sum);
    sum.into()
}
