//! Finding the names of well-known products in text.

use std::{collections::HashMap, sync::LazyLock};

use crate::{
    glossary::{self, is_han, simplified},
    phrasebook::BOOKS,
};

/// A line for each product, with its names. A `?` marks one that is also an ordinary word.
const LIST: &str = include_str!("../data/products.tsv");
/// After one of these, an ordinary word is taken for a product.
const PREPOSITIONS: [&str; 7] = ["from", "in", "into", "on", "through", "using", "via"];
const CHINESE_PREPOSITIONS: [char; 5] = ['用', '在', '到', '从', '过'];
/// What follows one of these is the subject of a request, not the means.
const TOPIC_WORDS: [&str; 6] = ["about", "called", "named", "regarding", "saying", "titled"];

/// A product, by its usual name.
pub(crate) type Product = &'static str;

struct Name {
    tokens: Box<[String]>,
    product: Product,
    is_ordinary: bool,
    is_listed: bool,
}

pub(crate) struct Mention<'a> {
    pub product: Product,
    pub written: &'a str,
    /// It may well be an ordinary word here.
    pub is_doubtful: bool,
    pub role: Role,
}

/// How surely a request wants the product that it names.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Role {
    /// Not at all, as in "a ticket about Stripe" or bob@gmail.com.
    Aside,
    /// Perhaps, as in "create a Linear issue" or "the Tesla stock price".
    Named,
    /// Surely, as in "file it in Jira".
    Means,
}

/// By their first token, longest first.
static NAMES: LazyLock<HashMap<String, Vec<Name>>> = LazyLock::new(|| {
    let listed = LIST.lines().flat_map(|line| {
        let usual = line.split(['\t', '?']).next().unwrap_or_default();
        line.split('\t').map(move |name| (name, usual, name.ends_with('?'), true))
    });
    // A server may be known by a word such as "time".
    let of_servers = BOOKS
        .iter()
        .flat_map(|book| &book.known_as)
        .map(|&name| (name, name, name.bytes().all(|byte| byte.is_ascii_alphabetic()), false));
    let mut names = HashMap::<_, Vec<_>>::new();
    for (name, product, is_ordinary, is_listed) in listed.chain(of_servers) {
        let tokens: Box<[_]> = tokens(name).iter().map(|token| token.folded.clone()).collect();
        if let Some(first) = tokens.first().cloned() {
            names.entry(first).or_insert_with(|| Vec::with_capacity(1)).push(Name {
                tokens,
                product,
                is_ordinary,
                is_listed,
            });
        }
    }
    names.values_mut().for_each(|names| names.sort_by_key(|name| std::cmp::Reverse(name.tokens.len())));
    names
});

struct Token {
    folded: String,
    start: usize,
    end: usize,
}

/// Runs of letters and digits, and single Chinese characters.
fn tokens(text: &str) -> Vec<Token> {
    let mut tokens: Vec<Token> = Vec::new();
    for (start, c) in text.char_indices().filter(|(_, c)| c.is_ascii_alphanumeric() || is_han(*c)) {
        let (end, folded) = (start + c.len_utf8(), simplified(c).to_ascii_lowercase());
        match tokens.last_mut().filter(|last| last.end == start && c.is_ascii() && last.folded.is_ascii()) {
            Some(last) => {
                last.folded.push(folded);
                last.end = end;
            }
            None => tokens.push(Token { folded: folded.into(), start, end }),
        }
    }
    tokens
}

/// Whether a Chinese name has taken a character from the word on each side, as 高德 does in 提高德语.
fn cuts_a_word(tokens: &[Token], at: usize, name: &Name) -> bool {
    let straddles = |edge: usize| {
        let pair = edge.checked_sub(1).and_then(|before| tokens.get(before..=edge));
        pair.is_some_and(|pair| glossary::has(&(pair[0].folded.clone() + &pair[1].folded)))
    };
    let end = at + name.tokens.len();
    // The glossary is not read into memory for a name that nothing follows.
    !name.tokens[0].is_ascii() && end < tokens.len() && straddles(at) && straddles(end)
}

pub(crate) fn mentions(text: &str) -> Vec<Mention<'_>> {
    let (tokens, mut found, mut at) = (tokens(text), Vec::new(), 0);
    let is_chinese = text.contains(is_han);
    while let Some(first) = tokens.get(at) {
        let is_here = |name: &&Name| {
            name.tokens.iter().eq(tokens[at..].iter().take(name.tokens.len()).map(|token| &token.folded))
        };
        let Some(name) = NAMES
            .get(&first.folded)
            .into_iter()
            .flatten()
            .find(is_here)
            .filter(|name| !cuts_a_word(&tokens, at, name))
        else {
            at += 1;
            continue;
        };
        let end = tokens[at + name.tokens.len() - 1].end;
        let (before, written, after) = (&text[..first.start], &text[first.start..end], &text[end..]);
        let starts_sentence = at == 0 || before.trim_end().ends_with(['.', '!', '?']);
        let previous = at.checked_sub(1).map_or("", |at| tokens[at].folded.as_str());
        let follows_preposition =
            PREPOSITIONS.contains(&previous) || previous.starts_with(CHINESE_PREPOSITIONS);
        let looks_proper = (written.starts_with(char::is_uppercase) && !starts_sentence)
            || (is_chinese && written.is_ascii())
            || follows_preposition;
        let is_doubtful = name.is_ordinary && !looks_proper;
        // As in bob@gmail.com, amazon.de, redis-0 or #stripe_alerts.
        let joins = |c| "._-/@#".contains(c);
        let is_part = before.ends_with(joins)
            || after
                .strip_prefix(joins)
                .is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_alphanumeric()));
        let is_topic =
            tokens[at.saturating_sub(3)..at].iter().any(|token| TOPIC_WORDS.contains(&token.folded.as_str()));
        let role = match at == 0 || follows_preposition {
            _ if !name.is_listed || is_doubtful || is_part => Role::Aside,
            true => Role::Means,
            false if is_topic => Role::Aside,
            false => Role::Named,
        };
        found.push(Mention { product: name.product, written, is_doubtful, role });
        at += name.tokens.len();
    }
    found
}

#[cfg(test)]
mod tests {
    #[test]
    fn tells_a_demand_from_a_word_or_an_address() {
        for (text, demanded) in [
            ("file it in Jira, then tell MS Teams", &["jira", "microsoft teams"][..]),
            ("在釘釘上发消息", &["dingtalk"]),
            ("用企业微信通知", &["wecom"]),
            ("put this in notion", &["notion"]),
            ("提高德语水平", &[]),
            ("open a ticket about the Stripe webhook", &[]),
            ("Zoom the map and fit a linear model", &[]),
            ("write to bob@gmail.com about amazon.de and redis-0", &[]),
        ] {
            let found = super::mentions(text).into_iter().filter(|mention| mention.role > super::Role::Aside);
            assert_eq!(found.map(|mention| mention.product).collect::<Vec<_>>(), demanded, "{text}");
        }
    }
}
