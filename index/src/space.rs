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
    phrasebook::PreparedVectors,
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
    /// The vectors of the phrasebook's use cases, if the space's model has them made beforehand.
    prepared: Option<PreparedVectors>,
    /// How many documents have a vector.
    filled: usize,
    /// The mean vector of each document's learned queries, by document position.
    pub(crate) learned: HashMap<usize, Vector>,
    graph: Option<Arc<AttachedGraph>>,
}

/// How one vector of a document is obtained.
enum Recipe {
    Prepared(Vector),
    MeanOf(Vec<String>),
}

impl Recipe {
    /// Returns the texts that must be embedded.
    fn texts(&self) -> &[String] {
        match self {
            Self::Prepared(_) => &[],
            Self::MeanOf(texts) => texts,
        }
    }
}

/// A query's vectors under the embedding model of one [`Space`].
pub struct EmbeddedQuery<'a> {
    pub(crate) space: &'a Space,
    /// The vector of each part of the query: the whole query, and then its clauses.
    pub(crate) parts: Vec<Vector>,
}

impl Space {
    /// Embeds all documents of `index` with `model` in one batch, and returns the complete space.
    pub fn embed(index: &Index, model: &dyn Embedder) -> Result<Self, Error> {
        let mut space = Self::for_model(index, model);
        let to_shared = |vectors: Vec<Vec<f32>>| vectors.into_iter().map(|v| Some(v.into())).collect();
        space.fill(index, &space.gaps(), |texts| model.embed(texts).map(to_shared))?;
        Ok(space)
    }

    /// Creates an empty space for `index`, which is to be filled by `model`.
    pub fn for_model(index: &Index, model: &dyn Embedder) -> Self {
        Self { prepared: PreparedVectors::for_model(model.id()), ..Self::new(index, None) }
    }

    /// Creates a space for `index` without embedding anything. Vectors of unchanged documents are
    /// reused from an `earlier` space, which must belong to the same model.
    pub fn new(index: &Index, earlier: Option<&Self>) -> Self {
        let fingerprint = |(position, document)| {
            let mut hasher = Xxh3Default::new();
            (document, index.use_cases.get(&position), index.group_count > 1).hash(&mut hasher);
            hasher.finish()
        };
        let mut space = Self {
            vectors: vec![None; index.len()],
            with_phrasings: Arc::new(index.use_cases.keys().copied().collect()),
            phrased: HashMap::new(),
            fingerprints: index.documents.iter().enumerate().map(fingerprint).collect(),
            prepared: earlier.and_then(|earlier| earlier.prepared),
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
        space.recount();
        space
    }

    /// Takes over the vectors, the learned queries and the graph of `base`, which must belong to the same model.
    /// This space's index must consist of the documents of `base`'s index, followed by documents without a group.
    pub fn adopt(&mut self, base: &Self) {
        self.vectors[..base.vectors.len()].clone_from_slice(&base.vectors);
        self.phrased.extend(base.phrased.clone());
        self.learned = base.learned.clone();
        self.graph = base.graph.as_ref().map(|attached| self.match_nodes(attached.graph.clone()));
        self.recount();
    }

    fn set_vector(&mut self, document: usize, vector: Vector) {
        self.filled += 1;
        self.vectors[document] = Some(vector);
    }

    fn recount(&mut self) {
        self.filled = (0..self.vectors.len()).filter(|&document| self.has_vector(document)).count();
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

    /// Returns the positions of the documents that have no vector yet.
    pub fn gaps(&self) -> Vec<usize> {
        (0..self.vectors.len()).filter(|&document| !self.has_vector(document)).collect()
    }

    /// Gives vectors to the documents at the positions `gaps`. `source` is called once, with the distinct
    /// texts that are needed. A gap stays open if `source` returns `None` for any of its texts.
    pub fn fill<E>(
        &mut self,
        index: &Index,
        gaps: &[usize],
        source: impl FnOnce(&[&str]) -> Result<Vec<Option<Vector>>, E>,
    ) -> Result<(), E> {
        let recipes: Vec<_> = gaps.iter().map(|&document| self.recipes(index, document)).collect();
        let mut texts: Vec<_> =
            recipes.iter().flatten().flat_map(Recipe::texts).map(String::as_str).collect();
        texts.sort_unstable();
        texts.dedup();
        let vectors: HashMap<_, _> = texts.iter().copied().zip(source(&texts)?).collect();
        let follow = |recipe: &Recipe| match recipe {
            Recipe::Prepared(vector) => Some(vector.clone()),
            Recipe::MeanOf(texts) => {
                let found: Option<Vec<_>> = texts.iter().map(|text| vectors.get(&**text)?.clone()).collect();
                Some(mean(&found?))
            }
        };
        for (&document, recipes) in gaps.iter().zip(&recipes) {
            let made: Option<Vec<_>> = recipes.iter().map(follow).collect();
            let Some(mut use_cases) = made.filter(|_| !self.has_vector(document)) else { continue };
            let text = use_cases.remove(0);
            if use_cases.is_empty() {
                self.set_vector(document, text);
            } else {
                self.set_vector(document, mean(&[text.clone(), mean(&use_cases)]));
                self.phrased.insert(document, Arc::new(PhrasedVectors { text, use_cases }));
            }
        }
        Ok(())
    }

    /// Returns how to make each vector of `document`: first that of its own text, and then that of each use
    /// case.
    fn recipes(&self, index: &Index, document: usize) -> Vec<Recipe> {
        let mut recipes =
            vec![Recipe::MeanOf(vec![index.documents[document].embedded_text(index.group_count)])];
        for use_case in index.use_cases.get(&document).into_iter().flatten() {
            let prepared = self.prepared.and_then(|table| table.get(use_case));
            recipes.push(prepared.map_or_else(|| Recipe::MeanOf(phrasing_texts(use_case)), Recipe::Prepared));
        }
        recipes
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
        let texts: Vec<_> = query.parts.iter().map(|part| part.text.as_str()).collect();
        let mut parts: Vec<Vector> = source(&texts)?.into_iter().map(Into::into).collect();
        parts.resize(texts.len(), Vector::default());
        Ok(EmbeddedQuery { space: self, parts })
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
        self.recount();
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
    fn scan(&self, query: &[f32], count: usize, documents: impl Iterator<Item = usize>) -> Scores {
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

/// Returns the text that is embedded for each phrasing of `use_case`.
pub(crate) fn phrasing_texts(use_case: &str) -> Vec<String> {
    use_case.split('\t').map(embedded_text).collect()
}

/// Returns the mean of `vectors`, scaled to length one.
pub(crate) fn mean(vectors: &[Vector]) -> Vector {
    let mut sum = vec![0.0; vectors.first().map_or(0, |vector| vector.len())];
    for vector in vectors {
        add_scaled(&mut sum, vector, 1.0);
    }
    normalize(&mut sum);
    sum.into()
}
