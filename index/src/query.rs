//! A request, taken apart for searching.

use std::sync::LazyLock;

use regex::Regex;

use crate::{
    document::clip,
    glossary::gloss,
    language::Language,
    products::{Product, Role, mentions},
    shorthand::spell_out,
    terms::{Side, keywords, stem, terms},
};

const MAX_CLAUSES: usize = 8;
/// Each costs a pass through the model the first time that it is seen.
const MAX_KEYWORDS: usize = 64;
const MAX_PRODUCTS: usize = 8;

/// What to search for: a few words, a sentence, or several requests in one.
#[derive(Debug, Clone)]
pub struct Query {
    pub(crate) written: String,
    /// The whole, then its clauses if it has several.
    pub(crate) parts: Vec<Part>,
    /// Its distinct keywords, each with its stem.
    pub(crate) keywords: Vec<(String, String)>,
    pub(crate) products: Vec<Named>,
    language: Language,
}

/// A product that a query names.
#[derive(Debug, Clone)]
pub(crate) struct Named {
    pub product: Product,
    pub written: String,
    pub role: Role,
}

#[derive(Debug, Clone)]
pub(crate) struct Part {
    pub text: String,
    pub terms: Vec<String>,
    /// Positions in [`Query::keywords`].
    pub keywords: Vec<usize>,
}

pub(crate) fn pattern(source: &str) -> Regex {
    Regex::new(source).expect("the patterns in this file are valid")
}

/// A URL or a path says what kind of thing is meant; its own words only mislead.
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

fn reduce_literals(text: &str) -> String {
    LITERALS
        .iter()
        .fold(text.trim().to_owned(), |text, (literal, kind)| literal.replace_all(&text, *kind).into_owned())
}

/// What [`Query::text`] would be, without the rest of the work.
pub(crate) fn text_of(request: &str) -> String {
    clip(&spell_out(&reduce_literals(request)))
}

impl Query {
    /// Parses `text`. [`Index::mend`](crate::Index::mend) can then mend its typos.
    pub fn new(text: &str) -> Self {
        let reduced = reduce_literals(text);
        let (language, whole) = (Language::of(&reduced), spell_out(&reduced));
        let named = mentions(text).into_iter().filter(|mention| !mention.is_doubtful).take(MAX_PRODUCTS);
        let products = named
            .map(|mention| Named {
                product: mention.product,
                written: mention.written.to_owned(),
                role: mention.role,
            })
            .collect();
        let mut query =
            Self { written: text.to_owned(), parts: Vec::new(), keywords: Vec::new(), products, language };
        let mut clauses: Vec<_> =
            CLAUSE_BREAK.split(&whole).filter(|clause| terms(clause, Side::Query).len() >= 2).collect();
        clauses.truncate(if clauses.len() > 1 { MAX_CLAUSES } else { 0 });
        std::iter::once(whole.as_str()).chain(clauses).for_each(|text| query.add_part(text));
        query
    }

    fn add_part(&mut self, text: &str) {
        let mut terms = terms(text, Side::Query);
        terms.sort_unstable();
        terms.dedup();
        let mut position = |word: String| {
            self.keywords.iter().position(|(known, _)| *known == word).or_else(|| {
                let next = Some(self.keywords.len()).filter(|&next| next < MAX_KEYWORDS)?;
                self.keywords.push((clip(&word), stem(&word)));
                Some(next)
            })
        };
        let keywords = keywords(&gloss(text)).into_iter().filter_map(&mut position).collect();
        self.parts.push(Part { text: clip(text), terms, keywords });
    }

    /// The text that stands for the whole query before a model.
    pub fn text(&self) -> &str {
        &self.parts[0].text
    }

    /// Whether it is in a language other than English.
    pub fn is_foreign(&self) -> bool {
        self.language > Language::English
    }

    /// Whether it is in a language that the English model cannot read. That one reads Chinese.
    pub fn needs_multilingual(&self) -> bool {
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
            assert_eq!(
                super::Query::new(text).parts.iter().map(|part| part.text.as_str()).collect::<Vec<_>>(),
                parts
            );
        }
    }
}
