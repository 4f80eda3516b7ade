//! Builds the [`Index`]: the documents, and everything that is derived from them without an embedding model.

use std::{borrow::Cow, collections::HashMap};

use crate::{
    Document, Query, Weights,
    bm25::Bm25,
    boilerplate, deprecation,
    document::clip,
    glossary::gloss,
    language::Language,
    phrasebook,
    product_index::{self, ProductIndex},
    spelling,
    terms::{keywords, stem},
};

/// The sources of an index's phrasings. A phrasing is an example request, written in advance, that a document
/// serves.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Phrasings {
    /// If true, the built-in phrasebook is not used.
    pub without_phrasebook: bool,
    /// The caller's phrasings, by document position. A document has a list of use cases, and a use case has a
    /// few phrasings. The built-in phrasebook takes precedence for the documents that it covers.
    pub custom: HashMap<usize, Vec<Vec<String>>>,
}

/// The phrasings of one use case of a document, separated by tabs.
pub(crate) type UseCase = Cow<'static, str>;

/// A set of documents that can be searched by keywords. An index is immutable, so build a new one when the
/// documents change.
pub struct Index {
    /// The documents, with their boilerplate removed.
    pub(crate) documents: Vec<Document>,
    pub(crate) bm25: Bm25,
    /// How many groups have a name.
    pub(crate) group_count: usize,
    /// How many documents are not in English.
    pub(crate) foreign_count: usize,
    /// The use cases of each document that has phrasings, by document position.
    pub(crate) use_cases: HashMap<usize, Vec<UseCase>>,
    pub(crate) products: ProductIndex,
    /// Maps the position of each deprecated document to the position of its successor, if it names one.
    pub(crate) deprecated: HashMap<usize, Option<usize>>,
    /// Maps the stem of each keyword in a document's name to a number.
    pub(crate) name_stems: HashMap<String, usize>,
    /// For each document, the keywords of its name as numbers from `name_stems`, each with a share. A name's
    /// shares sum to one, and rarer words have larger shares.
    pub(crate) names: Vec<Box<[(u32, f32)]>>,
    pub(crate) weights: Weights,
}

impl Index {
    /// Indexes `documents`, using the built-in phrasebook. Search hits refer to documents by their position
    /// in this list.
    pub fn new(documents: Vec<Document>) -> Self {
        Self::with_phrasings(documents, Phrasings::default())
    }

    /// Indexes `documents`, taking their phrasings from the given sources.
    pub fn with_phrasings(mut documents: Vec<Document>, phrasings: Phrasings) -> Self {
        let mut group_ids = HashMap::new();
        let mut members = Vec::new();
        let mut foreign_count = 0;
        for (position, document) in documents.iter().enumerate() {
            let group = intern(&mut group_ids, document.group.clone());
            members.resize(group_ids.len(), Vec::new());
            members[group].push(position);
            let language = Language::detect(&format!("{} {}", document.name, clip(&document.description)));
            foreign_count += usize::from(language != Language::English);
        }

        let mut use_cases = HashMap::<_, Vec<UseCase>>::new();
        for (document, cases) in phrasings.custom.into_iter().filter(|(_, cases)| !cases.is_empty()) {
            use_cases.insert(document, cases.iter().map(|case| case.join("\t").into()).collect());
        }
        let mut products = ProductIndex::default();
        let mut deprecated = HashMap::new();
        for members in &members {
            let names = members.iter().map(|&member| documents[member].name.as_str());
            let books = match phrasings.without_phrasebook {
                true => Vec::new(),
                false => phrasebook::find(names, product_index::name_hints(&documents[members[0]].group)),
            };
            for &member in members {
                if let Some(rows) = books.iter().find_map(|book| book.use_cases(&documents[member].name)) {
                    use_cases.insert(member, rows.iter().map(|&row| row.into()).collect());
                }
            }
            products.add(&documents, members, &books);
            deprecated.extend(deprecation::find(&documents, members));
            boilerplate::strip(&mut documents, members);
        }
        products.finish();
        let phrasings = |document| use_cases.get(&document).map(|cases| cases.join("\n")).unwrap_or_default();
        let bm25 = Bm25::new(&documents, phrasings);

        let mut name_stems = HashMap::new();
        let names = weigh_names(&documents, &bm25, &mut name_stems);
        let group_count = group_ids.keys().filter(|name| !name.is_empty()).count();
        Self {
            documents,
            bm25,
            group_count,
            foreign_count,
            use_cases,
            products,
            deprecated,
            name_stems,
            weights: Weights::default(),
            names,
        }
    }

    /// Returns the number of documents.
    pub fn len(&self) -> usize {
        self.documents.len()
    }

    /// Returns true if the index has no documents.
    pub fn is_empty(&self) -> bool {
        self.documents.is_empty()
    }

    /// Replaces the built-in weights of the ranking signals, so that other weights can be tried.
    pub fn set_weights(&mut self, weights: Weights) {
        self.weights = weights;
    }

    /// Returns true if the document at this position has phrasings.
    pub fn has_phrasings(&self, document: usize) -> bool {
        self.use_cases.contains_key(&document)
    }

    /// Returns `query` with its typos corrected to words that occur in the documents.
    pub fn correct_typos(&self, query: Query) -> Query {
        if query.is_in_other_language() {
            return query;
        }
        spelling::correct(&query.original, &self.bm25).map_or(query, |text| Query::new(&text))
    }

    /// Returns true if at least half of the query's keywords are neither everyday words nor words of the
    /// documents.
    pub fn is_jargon(&self, query: &Query) -> bool {
        let unknown = query.keywords.iter().filter(|keyword| !spelling::is_known(&keyword.word, &self.bm25));
        !query.is_in_other_language() && 2 * unknown.count() >= query.keywords.len().max(1)
    }
}

/// Returns the weighted keywords of each document's name, and numbers the keywords' stems in `stems`.
fn weigh_names(
    documents: &[Document],
    bm25: &Bm25,
    stems: &mut HashMap<String, usize>,
) -> Vec<Box<[(u32, f32)]>> {
    // Stemming dominates the cost and most words repeat, so each word's number and rarity are cached.
    let mut known_words = HashMap::new();
    let weigh = |document: &Document| {
        let mut shares: Vec<(u32, f32)> = Vec::new();
        for word in keywords(&gloss(&clip(&document.name))) {
            let share = *known_words.entry(word).or_insert_with_key(|word| {
                let stem = stem(word);
                let idf = bm25.idf(&stem);
                (intern(stems, stem) as u32, idf)
            });
            if !shares.contains(&share) {
                shares.push(share);
            }
        }
        let total: f32 = shares.iter().map(|(_, idf)| idf).sum();
        shares.into_iter().map(|(id, idf)| (id, idf / total)).collect()
    };
    documents.iter().map(weigh).collect()
}

/// Returns the id of `key` in `ids`. A new key gets the next unused id.
pub(crate) fn intern<K: Eq + std::hash::Hash>(ids: &mut HashMap<K, usize>, key: K) -> usize {
    let next = ids.len();
    *ids.entry(key).or_insert(next)
}
