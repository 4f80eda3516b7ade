//! The documents, and all that is known of them without a model.

use std::{borrow::Cow, collections::HashMap};

use crate::{
    Document, Query,
    bm25::Bm25,
    boilerplate, deprecation,
    document::clip,
    glossary::gloss,
    language::Language,
    offers::{self, Offers},
    phrasebook, spelling,
    terms::{keywords, stem},
};

/// Where an index gets phrasings: requests, written beforehand, that each document serves.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Phrasings {
    /// Leaves out the built-in phrasebook.
    pub without_phrasebook: bool,
    /// For the document at each position, if the phrasebook has none: its uses, each a few ways to ask.
    pub own: HashMap<usize, Vec<Vec<String>>>,
}

/// The phrasings of one use of a document, separated by tabs.
pub(crate) type Use = Cow<'static, str>;

/// Documents, searchable by words. Immutable: build a new one when they change.
pub struct Index {
    /// Without their boilerplate.
    pub(crate) documents: Vec<Document>,
    pub(crate) bm25: Bm25,
    /// Each document's group, numbered.
    pub(crate) groups: Vec<usize>,
    pub(crate) group_count: usize,
    pub(crate) languages: Vec<Language>,
    /// The documents that are not in English.
    pub(crate) foreign: Vec<usize>,
    multilingual_count: usize,
    pub(crate) uses: HashMap<usize, Vec<Use>>,
    pub(crate) offers: Offers,
    /// Each deprecated document's successor.
    pub(crate) deprecated: HashMap<usize, Option<usize>>,
    /// Every word that occurs in a name, with its stem.
    pub(crate) name_words: Vec<(String, String)>,
    /// For each document, its name's words and each one's share of the name, by rarity.
    pub(crate) names: Vec<Box<[(u32, f32)]>>,
}

impl Index {
    /// Indexes `documents`, with the built-in phrasebook. Hits refer to them by position.
    pub fn new(documents: Vec<Document>) -> Self {
        Self::with_phrasings(documents, Phrasings::default())
    }

    /// Indexes `documents` with these phrasings.
    pub fn with_phrasings(mut documents: Vec<Document>, phrasings: Phrasings) -> Self {
        let mut group_ids = HashMap::new();
        let groups: Vec<_> =
            documents.iter().map(|document| number(&mut group_ids, document.group.clone())).collect();
        let mut members = vec![Vec::new(); group_ids.len()];
        groups.iter().enumerate().for_each(|(document, &group)| members[group].push(document));
        let language =
            |document: &Document| Language::of(&format!("{} {}", document.name, clip(&document.description)));
        let languages: Vec<_> = documents.iter().map(language).collect();

        let own = phrasings.own.into_iter().filter(|(_, uses)| !uses.is_empty());
        let mut uses: HashMap<_, Vec<Use>> = own
            .map(|(document, uses)| (document, uses.iter().map(|ways| ways.join("\t").into()).collect()))
            .collect();
        let (mut offers, mut deprecated) = (Offers::default(), HashMap::new());
        for members in &members {
            let names = members.iter().map(|&member| documents[member].name.as_str());
            let books = match phrasings.without_phrasebook {
                true => Vec::new(),
                false => phrasebook::books_for(names, offers::hints(&documents[members[0]].group)),
            };
            for &member in members {
                let rows = books.iter().find_map(|book| book.uses(&documents[member].name));
                uses.extend(rows.map(|rows| (member, rows.iter().map(|&row| row.into()).collect())));
            }
            offers.add(&documents, members, &books);
            deprecated.extend(deprecation::find(&documents, members));
            boilerplate::strip(&mut documents, members);
        }
        offers.finish();
        let bm25 = Bm25::new(&documents, |document| {
            uses.get(&document).map(|uses| uses.join("\n")).unwrap_or_default()
        });

        let (mut word_ids, mut name_words) = (HashMap::new(), Vec::<(String, String)>::new());
        let mut name_of = |document: &Document| {
            let mut shares: Vec<(u32, f32)> = Vec::new();
            for word in keywords(&gloss(&clip(&document.name))) {
                let id = number(&mut word_ids, word.clone());
                if id == name_words.len() {
                    name_words.push((word.clone(), stem(&word)));
                }
                if shares.iter().all(|(known, _)| *known as usize != id) {
                    shares.push((id as u32, bm25.idf(&name_words[id].1)));
                }
            }
            let total: f32 = shares.iter().map(|(_, idf)| idf).sum();
            shares.into_iter().map(|(id, idf)| (id, idf / total)).collect()
        };
        let names = documents.iter().map(&mut name_of).collect();
        Self {
            groups,
            group_count: group_ids.len(),
            foreign: (0..documents.len())
                .filter(|&document| languages[document] > Language::English)
                .collect(),
            multilingual_count: languages.iter().filter(|language| **language == Language::Other).count(),
            languages,
            uses,
            offers,
            deprecated,
            names,
            name_words,
            bm25,
            documents,
        }
    }

    /// How many documents there are.
    pub fn len(&self) -> usize {
        self.documents.len()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.documents.is_empty()
    }

    /// How many documents are not in English.
    pub fn foreign_count(&self) -> usize {
        self.foreign.len()
    }

    /// How many are in a language that the English model cannot read. That one reads Chinese.
    pub fn multilingual_count(&self) -> usize {
        self.multilingual_count
    }

    /// Whether the document at this position has phrasings.
    pub fn has_phrasings(&self, document: usize) -> bool {
        self.uses.contains_key(&document)
    }

    /// `query`, with its typos mended toward these documents' words.
    pub fn mend(&self, query: Query) -> Query {
        let mended = (!query.needs_multilingual()).then(|| spelling::mend(&query.written, &self.bm25));
        mended.flatten().map_or(query, |text| Query::new(&text))
    }

    /// Whether half or more of the query's words are neither everyday words nor these documents'.
    pub fn is_jargon(&self, query: &Query) -> bool {
        let unknown = query.keywords.iter().filter(|(word, _)| !spelling::is_known(word, &self.bm25));
        !query.needs_multilingual() && 2 * unknown.count() >= query.keywords.len().max(1)
    }
}

fn number<K: Eq + std::hash::Hash>(ids: &mut HashMap<K, usize>, key: K) -> usize {
    let next = ids.len();
    *ids.entry(key).or_insert(next)
}
