//! What one model makes of an index's documents.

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
    graph::Attached,
    language::Language,
    query::text_of,
    simd::{add_scaled, dot, normalize},
};

/// A unit vector, cheap to share.
pub type Vector = Arc<[f32]>;

/// What a document with phrasings has beside its row.
pub(crate) struct Phrased {
    /// The vector of its own text.
    pub text: Vector,
    /// The mean of each use's phrasings.
    pub uses: Vec<Vector>,
}

/// The vectors of one [`Index`] under one model. Cloning copies no vector.
#[derive(Clone)]
pub struct Space {
    /// The documents' vectors, but for those that the graph holds.
    rows: Vec<Option<Vector>>,
    /// The documents with phrasings. A graph holds too little of them.
    with_phrasings: Arc<HashSet<usize>>,
    pub(crate) phrased: HashMap<usize, Arc<Phrased>>,
    /// Tells which rows a later space can take over, and which node of a graph is which document's.
    pub(crate) fingerprints: Arc<[u64]>,
    /// The vectors of the words in names, by position and by spelling.
    pub(crate) words: Vec<Option<Vector>>,
    word_ids: Arc<HashMap<String, usize>>,
    /// The sum of the rows, and their number.
    sum: Vec<f32>,
    filled: usize,
    /// The mean of the requests that led to each document.
    pub(crate) lessons: HashMap<usize, Vector>,
    graph: Option<Arc<Attached>>,
}

/// A vector that a space still lacks.
#[derive(Debug, Clone, Copy)]
pub struct Gap(GapKind);

#[derive(Debug, Clone, Copy)]
enum GapKind {
    Document(usize),
    Word(usize),
}

/// A query as one space's model sees it.
pub struct Meaning<'a> {
    pub(crate) space: &'a Space,
    pub(crate) parts: Vec<Vector>,
    pub(crate) keywords: Vec<Vector>,
    /// Each part's mean cosine with the documents.
    pub(crate) means: Vec<f32>,
    /// It judges only the documents that take at least as much to read.
    pub(crate) least: Language,
}

impl Meaning<'_> {
    /// Limits this to the documents that are not in English, leaving the rest to another meaning.
    pub fn for_foreign_documents(self) -> Self {
        Self { least: Language::Chinese, ..self }
    }

    /// Limits this to the documents that [need the multilingual model](Index::multilingual_count).
    pub fn for_multilingual_documents(self) -> Self {
        Self { least: Language::Other, ..self }
    }
}

impl Space {
    /// A full space, embedded in one go.
    pub fn embed(index: &Index, model: &dyn Embedder) -> Result<Self, Error> {
        let mut space = Self::new(index, None);
        space.fill(index, &space.gaps(), |texts| {
            Ok::<_, Error>(model.embed(texts)?.into_iter().map(|vector| Some(vector.into())).collect())
        })?;
        Ok(space)
    }

    /// A space that holds only what it can take over from an earlier one of the same model.
    pub fn new(index: &Index, earlier: Option<&Self>) -> Self {
        let fingerprint = |(position, document)| {
            let mut hasher = Xxh3Default::new();
            (document, index.uses.get(&position), index.group_count > 1).hash(&mut hasher);
            hasher.finish()
        };
        let mut space = Self {
            rows: vec![None; index.len()],
            with_phrasings: Arc::new(index.uses.keys().copied().collect()),
            phrased: HashMap::new(),
            fingerprints: index.documents.iter().enumerate().map(fingerprint).collect(),
            words: index.name_words.iter().map(|(word, _)| earlier?.word(word)).collect(),
            word_ids: Arc::new(
                index.name_words.iter().enumerate().map(|(id, (word, _))| (word.clone(), id)).collect(),
            ),
            sum: Vec::new(),
            filled: 0,
            lessons: HashMap::new(),
            graph: None,
        };
        if let Some(earlier) = earlier {
            let all = earlier.fingerprints.iter().zip(0..);
            let known: HashMap<_, usize> =
                all.filter(|&(_, document)| earlier.rows[document].is_some()).collect();
            for (document, fingerprint) in space.fingerprints.clone().iter().enumerate() {
                let Some(before) = known.get(fingerprint) else { continue };
                space.rows[document] = earlier.rows[*before].clone();
                space.phrased.extend(earlier.phrased.get(before).map(|phrased| (document, phrased.clone())));
            }
            space.graph = earlier.graph.as_ref().map(|attached| space.relate(attached.graph.clone()));
            space.count_rows();
        }
        space
    }

    fn word(&self, word: &str) -> Option<Vector> {
        self.words[*self.word_ids.get(word)?].clone()
    }

    fn set_row(&mut self, document: usize, row: Vector) {
        self.sum.resize(row.len(), 0.0);
        add_scaled(&mut self.sum, &row, 1.0);
        self.filled += 1;
        self.rows[document] = Some(row);
    }

    fn count_rows(&mut self) {
        let (mut sum, mut filled, mut buffer) = (Vec::new(), 0, Vec::new());
        for document in 0..self.rows.len() {
            let Some(row) = self.row_through(&mut buffer, document) else { continue };
            sum.resize(row.len(), 0.0);
            add_scaled(&mut sum, row, 1.0);
            filled += 1;
        }
        (self.sum, self.filled) = (sum, filled);
    }

    fn relate(&self, graph: Arc<Graph>) -> Arc<Attached> {
        Arc::new(Attached::new(graph, &self.fingerprints))
    }

    /// The node that stands in for a document's row.
    fn node(&self, document: usize) -> Option<(&Graph, usize)> {
        let attached = self.graph.as_ref().filter(|_| !self.with_phrasings.contains(&document))?;
        Some((&attached.graph, attached.node(document)?))
    }

    pub(crate) fn has(&self, document: usize) -> bool {
        self.rows[document].is_some() || self.node(document).is_some()
    }

    /// A document's vector, if it has one yet. One that the graph holds has 16 bits a component.
    pub fn vector(&self, document: usize) -> Option<&Vector> {
        self.rows
            .get(document)?
            .as_ref()
            .or_else(|| self.node(document).map(|(graph, node)| graph.lend(node)))
    }

    /// The same, without keeping a copy of what the graph holds.
    pub(crate) fn row(&self, document: usize) -> Option<Cow<'_, [f32]>> {
        let own = self.rows[document].as_deref().map(Cow::from);
        own.or_else(|| self.node(document).map(|(graph, node)| graph.vector(node).into()))
    }

    /// The same, for many documents in turn.
    fn row_through<'a>(&'a self, buffer: &'a mut Vec<f32>, document: usize) -> Option<&'a [f32]> {
        self.rows[document].as_deref().or_else(|| {
            let (graph, node) = self.node(document)?;
            graph.decode(node, buffer);
            Some(buffer)
        })
    }

    /// How many documents have their vector.
    pub fn filled(&self) -> usize {
        self.filled
    }

    /// What is missing, most useful first.
    pub fn gaps(&self) -> Vec<Gap> {
        let documents = (0..self.rows.len()).filter(|&document| !self.has(document));
        let words = (0..self.words.len()).filter(|&word| self.words[word].is_none());
        documents.map(GapKind::Document).chain(words.map(GapKind::Word)).map(Gap).collect()
    }

    /// The gaps that matter to a meaning [for foreign documents](Meaning::for_foreign_documents).
    pub fn foreign_gaps(&self, index: &Index) -> Vec<Gap> {
        self.gaps_from(index, Language::Chinese)
    }

    /// The gaps that matter to a meaning [for multilingual documents](Meaning::for_multilingual_documents).
    pub fn multilingual_gaps(&self, index: &Index) -> Vec<Gap> {
        self.gaps_from(index, Language::Other)
    }

    fn gaps_from(&self, index: &Index, least: Language) -> Vec<Gap> {
        let missing = (0..self.rows.len())
            .filter(|&document| !self.has(document) && index.languages[document] >= least);
        missing.map(|document| Gap(GapKind::Document(document))).collect()
    }

    /// Fills the `gaps` for whose texts `source` has vectors. It is asked once, for distinct texts.
    pub fn fill<E>(
        &mut self,
        index: &Index,
        gaps: &[Gap],
        source: impl FnOnce(&[&str]) -> Result<Vec<Option<Vector>>, E>,
    ) -> Result<(), E> {
        // Each gap takes one blend of texts, and one more for each use.
        let blends = |Gap(gap): &Gap| match *gap {
            GapKind::Document(document) => {
                let uses = index.uses.get(&document).into_iter().flatten();
                let uses = uses.map(|ways| ways.split('\t').map(|way| (text_of(way), 1.0)).collect());
                std::iter::once(index.documents[document].views(index.group_count > 1)).chain(uses).collect()
            }
            GapKind::Word(word) => vec![vec![(index.name_words[word].0.clone(), 1.0)]],
        };
        let blends: Vec<Vec<_>> = gaps.iter().map(blends).collect();
        let mut texts: Vec<_> = blends.iter().flatten().flatten().map(|(text, _)| text.as_str()).collect();
        texts.sort_unstable();
        texts.dedup();
        let vectors: HashMap<_, _> = texts.iter().copied().zip(source(&texts)?).collect();
        let blended = |texts: &Vec<(String, f32)>| {
            let weighted =
                texts.iter().map(|(text, weight)| Some((&**vectors.get(text.as_str())?.as_ref()?, *weight)));
            weighted.collect::<Option<Vec<_>>>().map(blend)
        };
        for (Gap(gap), blends) in gaps.iter().zip(&blends) {
            let Some(mut uses) = blends.iter().map(blended).collect::<Option<Vec<_>>>() else { continue };
            let text = uses.remove(0);
            match *gap {
                GapKind::Word(word) => self.words[word] = Some(text),
                GapKind::Document(document) if self.has(document) => {}
                GapKind::Document(document) if uses.is_empty() => self.set_row(document, text),
                GapKind::Document(document) => {
                    self.set_row(document, blend(vec![(&text, 1.0), (&mean(&uses), 1.0)]));
                    self.phrased.insert(document, Arc::new(Phrased { text, uses }));
                }
            }
        }
        Ok(())
    }

    /// Draws searches like these `requests` toward `document`, in place of any earlier ones.
    pub fn teach(&mut self, document: usize, requests: &[Vector]) {
        if requests.is_empty() || document >= self.rows.len() {
            self.lessons.remove(&document);
        } else {
            self.lessons.insert(document, mean(requests));
        }
    }

    /// Gets the vectors that `query` needs from `source`, in one batch.
    pub fn interpret<V: Into<Vector>, E>(
        &self,
        query: &Query,
        source: impl FnOnce(&[&str]) -> Result<Vec<V>, E>,
    ) -> Result<Meaning<'_>, E> {
        let known: Vec<_> = query.keywords.iter().map(|(word, _)| self.word(word)).collect();
        let unknown = query
            .keywords
            .iter()
            .zip(&known)
            .filter(|(_, vector)| vector.is_none())
            .map(|((word, _), _)| word.as_str());
        let texts: Vec<_> = query.parts.iter().map(|part| part.text.as_str()).chain(unknown).collect();
        let mut vectors = source(&texts)?.into_iter().map(Into::into);
        let mut next = || vectors.next().unwrap_or_default();
        let parts: Vec<_> = query.parts.iter().map(|_| next()).collect();
        let means = parts.iter().map(|part| self.mean_cosine(part)).collect();
        let keywords = known.into_iter().map(|vector| vector.unwrap_or_else(&mut next)).collect();
        Ok(Meaning { space: self, parts, keywords, means, least: Language::English })
    }

    /// Whether there is no graph, or one that too many documents have changed under.
    pub fn needs_graph(&self) -> bool {
        const TOLERATED_DRIFT: f32 = 0.05;
        let added =
            |attached: &Attached| attached.delta.iter().filter(|&&document| self.has(document)).count();
        self.graph.as_ref().is_none_or(|attached| attached.drift(added(attached)) > TOLERATED_DRIFT)
    }

    /// Builds a graph over the present vectors. Slow: do it aside, then [`attach`](Self::attach) it.
    pub fn build_graph(&self) -> Graph {
        Graph::build(self, None, || ())
    }

    /// Searches through `graph` from now on, or with `None` by exact scan. The graph may come from
    /// an earlier space of the same model. It fills the gaps that it has vectors for.
    pub fn attach(&mut self, graph: Option<Arc<Graph>>) {
        if graph.is_none() && self.graph.is_none() {
            return;
        }
        let before = self.clone();
        self.graph = graph.map(|graph| self.relate(graph));
        for document in 0..self.rows.len() {
            if self.node(document).is_some() {
                self.rows[document] = None;
            } else if let Some((graph, node)) = before.node(document) {
                self.rows[document] = Some(graph.vector(node).into());
            }
        }
        self.count_rows();
    }

    pub(crate) fn cosine(&self, query: &[f32], document: usize) -> Option<f32> {
        self.row(document).map(|row| dot(query, &row))
    }

    pub(crate) fn mean_cosine(&self, query: &[f32]) -> f32 {
        dot(query, &self.sum) / self.filled.max(1) as f32
    }

    /// The `count` documents nearest to `query`, nearest first, with their cosines.
    pub fn nearest(&self, query: &[f32], count: usize) -> Vec<(usize, f32)> {
        self.nearest_among(query, count, None)
    }

    /// `among` is as in [`Options`](crate::Options).
    pub(crate) fn nearest_among(
        &self,
        query: &[f32],
        count: usize,
        among: Option<&[usize]>,
    ) -> Vec<(usize, f32)> {
        let candidates = self.graph.as_ref().and_then(|graph| graph.candidates(query, count, among));
        match candidates.as_deref().or(among) {
            Some(documents) => self.scan(query, count, documents.iter().copied()),
            None => self.scan(query, count, 0..self.rows.len()),
        }
    }

    pub(crate) fn scan(
        &self,
        query: &[f32],
        count: usize,
        documents: impl Iterator<Item = usize>,
    ) -> Vec<(usize, f32)> {
        let mut buffer = Vec::new();
        let cosine = |document| Some((document, dot(query, self.row_through(&mut buffer, document)?)));
        best(documents.filter_map(cosine).collect(), count)
    }
}

/// The `count` highest scores, highest first. Ties go to the earlier document.
pub(crate) fn best(mut scored: Vec<(usize, f32)>, count: usize) -> Vec<(usize, f32)> {
    let order = |a: &(usize, f32), b: &(usize, f32)| b.1.total_cmp(&a.1).then(a.0.cmp(&b.0));
    if scored.len() > count {
        scored.select_nth_unstable_by(count, order);
        scored.truncate(count);
    }
    scored.sort_unstable_by(order);
    scored
}

fn mean(vectors: &[Vector]) -> Vector {
    blend(vectors.iter().map(|vector| (&**vector, 1.0)).collect())
}

fn blend(weighted: Vec<(&[f32], f32)>) -> Vector {
    let mut sum = vec![0.0; weighted.first().map_or(0, |(vector, _)| vector.len())];
    weighted.into_iter().for_each(|(vector, weight)| add_scaled(&mut sum, vector, weight));
    normalize(&mut sum);
    sum.into()
}
