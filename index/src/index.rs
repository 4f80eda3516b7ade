//! Builds the [`Index`]: the documents, and everything that is derived from them without an embedding model.

use std::{borrow::Cow, collections::HashMap};

use crate::{
    Document, Query,
    bm25::Bm25,
    boilerplate, deprecation,
    document::clip,
    glossary::gloss,
    language::Language,
    phrasebook,
    product_index::{self, ProductIndex},
    spelling,
    terms::{Keyword, keywords, stem},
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
    /// For each document, the number of its group.
    pub(crate) groups: Vec<usize>,
    pub(crate) group_count: usize,
    /// How many documents are not in English.
    pub(crate) foreign_count: usize,
    /// The positions of the documents that are in neither English nor Chinese, in ascending order.
    pub(crate) multilingual: Vec<usize>,
    /// The use cases of each document that has phrasings, by document position.
    pub(crate) use_cases: HashMap<usize, Vec<UseCase>>,
    pub(crate) products: ProductIndex,
    /// Maps the position of each deprecated document to the position of its successor, if it names one.
    pub(crate) deprecated: HashMap<usize, Option<usize>>,
    /// Every distinct keyword that occurs in a document's name.
    pub(crate) name_words: Vec<Keyword>,
    /// For each document, the keywords of its name as positions in `name_words`, each with a weight. A name's
    /// weights sum to one, and rarer words weigh more.
    pub(crate) names: Vec<Box<[(u32, f32)]>>,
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
        let mut groups = Vec::with_capacity(documents.len());
        let mut foreign_count = 0;
        let mut multilingual = Vec::new();
        for (position, document) in documents.iter().enumerate() {
            let group = intern(&mut group_ids, document.group.clone());
            groups.push(group);
            members.resize(group_ids.len(), Vec::new());
            members[group].push(position);
            let language = Language::detect(&format!("{} {}", document.name, clip(&document.description)));
            foreign_count += usize::from(language != Language::English);
            if language == Language::Other {
                multilingual.push(position);
            }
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

        let mut name_words = Vec::new();
        let names = weigh_names(&documents, &bm25, &mut name_words);
        let group_count = members.len();
        Self {
            documents,
            bm25,
            groups,
            group_count,
            foreign_count,
            multilingual,
            use_cases,
            products,
            deprecated,
            name_words,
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

    /// Returns how many documents need the multilingual model, because they are in neither English nor
    /// Chinese.
    pub fn multilingual_count(&self) -> usize {
        self.multilingual.len()
    }

    /// Returns true if the document at this position is in neither English nor Chinese.
    pub(crate) fn needs_multilingual(&self, document: usize) -> bool {
        self.multilingual.binary_search(&document).is_ok()
    }

    /// Returns true if the document at this position has phrasings.
    pub fn has_phrasings(&self, document: usize) -> bool {
        self.use_cases.contains_key(&document)
    }

    /// Returns `query` with its typos corrected to words that occur in the documents.
    pub fn correct_typos(&self, query: Query) -> Query {
        if query.needs_multilingual() {
            return query;
        }
        spelling::correct(&query.original, &self.bm25).map_or(query, |text| Query::new(&text))
    }

    /// Returns true if at least half of the query's keywords are neither everyday words nor words of the
    /// documents.
    pub fn is_jargon(&self, query: &Query) -> bool {
        let unknown = query.keywords.iter().filter(|keyword| !spelling::is_known(&keyword.word, &self.bm25));
        !query.needs_multilingual() && 2 * unknown.count() >= query.keywords.len().max(1)
    }
}

/// Returns the weighted keywords of each document's name, and collects the distinct keywords in `words`.
fn weigh_names(documents: &[Document], bm25: &Bm25, words: &mut Vec<Keyword>) -> Vec<Box<[(u32, f32)]>> {
    let mut word_ids = HashMap::new();
    let weigh = |document: &Document| {
        let mut shares: Vec<(u32, f32)> = Vec::new();
        for word in keywords(&gloss(&clip(&document.name))) {
            let id = intern(&mut word_ids, word.clone());
            if id == words.len() {
                words.push(Keyword { stem: stem(&word), word });
            }
            if shares.iter().all(|(known, _)| *known as usize != id) {
                shares.push((id as u32, bm25.idf(&words[id].stem)));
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
