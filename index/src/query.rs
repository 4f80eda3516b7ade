//! Parses a search request into the clauses, terms, keywords and product names that ranking uses.

use std::sync::LazyLock;

use regex::Regex;

use crate::{
    document::clip,
    glossary::gloss,
    language::Language,
    products::{Demand, Mention, ProductName, mentions},
    shorthand::expand,
    terms::{Keyword, Side, keywords, stem, terms},
};

const MAX_CLAUSES: usize = 8;
/// The most distinct keywords that are taken from a query.
const MAX_KEYWORDS: usize = 64;
const MAX_PRODUCTS: usize = 8;

/// A parsed search request: a few words, a sentence, or several requests in one text.
#[derive(Debug, Clone)]
pub struct Query {
    /// The text exactly as the caller gave it.
    pub(crate) original: String,
    /// The whole query, followed by each of its clauses if it has more than one.
    pub(crate) parts: Vec<QueryPart>,
    /// The distinct keywords of all parts.
    pub(crate) keywords: Vec<Keyword>,
    pub(crate) products: Vec<QueryProduct>,
    language: Language,
}

/// A product that a query names.
#[derive(Debug, Clone)]
pub(crate) struct QueryProduct {
    pub product: ProductName,
    /// The product's name as the query spells it.
    pub written: String,
    pub demand: Demand,
}

/// The whole of a query, or one of its clauses.
#[derive(Debug, Clone)]
pub(crate) struct QueryPart {
    /// The text that is embedded for this part.
    pub text: String,
    /// The distinct terms that keyword search looks for.
    pub terms: Vec<String>,
    /// This part's keywords, as positions in [`Query::keywords`].
    pub keywords: Vec<usize>,
}

/// Compiles a regular expression that is written in this crate's source, and so is known to be valid.
pub(crate) fn pattern(source: &str) -> Regex {
    Regex::new(source).expect("the patterns in this file are valid")
}

/// Patterns for URLs and file paths, each with a replacement such as "csv file". A URL or path shows what
/// kind of thing a request is about, but its other words would only mislead the search.
static LITERALS: LazyLock<[(Regex, &str); 3]> = LazyLock::new(|| {
    [
        (pattern(r"https?://(?:www\.)?([0-9A-Za-z-]+)[!-~]*"), "$1 URL"),
        (
            pattern(r"(^|[^0-9A-Za-z_])(?:[~.]?/|[A-Za-z]:\\)[0-9A-Za-z_./\\-]+\.([A-Za-z]{1,5})(?-u:\b)"),
            "${1}${2} file",
        ),
        (pattern(r"(^|[^0-9A-Za-z_])(?:[~.]?/[0-9A-Za-z_-]+/|[A-Za-z]:\\)[0-9A-Za-z_./\\-]*"), "${1}path"),
    ]
});

static CLAUSE_BREAK: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"[.!?;][ \t\r\n]+|[。！？；\n]|,? (?:and then|and also|then|also|as well as) |, and | \+ |，?(?:然后|并且|同时|另外|以及)",
    )
});

/// Replaces each URL and file path in `text` with a few words that say what kind of thing it is.
fn reduce_literals(text: &str) -> String {
    let mut text = text.trim().to_owned();
    for (literal, kind) in &*LITERALS {
        text = literal.replace_all(&text, *kind).into_owned();
    }
    text
}

/// Returns the text that is embedded for `request`. The result equals [`Query::text`], but needs no full
/// parse.
pub(crate) fn embedded_text(request: &str) -> String {
    clip(&expand(&reduce_literals(request)))
}

impl Query {
    /// Parses `text`. To correct typos as well, pass the result to `Index::correct_typos`.
    pub fn new(text: &str) -> Self {
        let reduced = reduce_literals(text);
        let language = Language::detect(&reduced);
        let whole = expand(&reduced);
        let mut products = Vec::new();
        let mentions = mentions(text).into_iter().filter(|mention| !mention.is_doubtful);
        for Mention { product, written, demand, .. } in mentions.take(MAX_PRODUCTS) {
            products.push(QueryProduct { product, written: written.into(), demand });
        }
        let mut query = Self { original: text.into(), parts: vec![], keywords: vec![], products, language };
        query.add_part(&whole);
        let is_clause = |clause: &&str| terms(clause, Side::Query).len() >= 2;
        let clauses: Vec<_> = CLAUSE_BREAK.split(&whole).filter(is_clause).take(MAX_CLAUSES).collect();
        if clauses.len() > 1 {
            for clause in clauses {
                query.add_part(clause);
            }
        }
        query
    }

    fn add_part(&mut self, text: &str) {
        let mut terms = terms(text, Side::Query);
        terms.sort_unstable();
        terms.dedup();
        let mut positions = Vec::new();
        for word in keywords(&gloss(text)) {
            if let Some(position) = self.keywords.iter().position(|known| known.word == word) {
                positions.push(position);
            } else if self.keywords.len() < MAX_KEYWORDS {
                positions.push(self.keywords.len());
                self.keywords.push(Keyword { word: clip(&word), stem: stem(&word) });
            }
        }
        self.parts.push(QueryPart { text: clip(text), terms, keywords: positions });
    }

    /// Returns the text that an embedding model is given for the whole query.
    pub fn text(&self) -> &str {
        &self.parts[0].text
    }

    /// Returns true if the query is in neither English nor Chinese.
    pub(crate) fn is_in_other_language(&self) -> bool {
        self.language == Language::Other
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn finds_clauses_and_reduces_literals() {
        for (text, parts) in [
            ("Read /home/me/q3.csv", &["Read csv file"][..]),
            (r"list C:\Users\me and/or ~/src/app", &["list path and/or path"]),
            ("open https://www.youtube.com/watch?v=1", &["open youtube URL"]),
            (
                "Get the weather, then book a table. Thanks",
                &["Get the weather, then book a table. Thanks", "Get the weather", "book a table"],
            ),
            ("查询天气，然后发送邮件", &["查询天气，然后发送邮件", "查询天气", "发送邮件"]),
        ] {
            let query = super::Query::new(text);
            assert_eq!(query.parts.iter().map(|part| part.text.as_str()).collect::<Vec<_>>(), parts);
        }
    }
}
