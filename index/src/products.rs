//! Finds the names of well-known products, such as Slack or Jira, in text.

use std::{collections::HashMap, sync::LazyLock};

use crate::{
    glossary::{self, is_han, simplified},
    phrasebook::PHRASEBOOKS,
};

/// The table of products. Each line has one product's names, separated by tabs, with the usual name first. A
/// trailing `?` marks a name that is also an ordinary word.
const LIST: &str = include_str!("../data/products.tsv");
/// Words after which an ambiguous name is taken to mean the product, as in "put this in notion".
const PREPOSITIONS: [&str; 7] = ["from", "in", "into", "on", "through", "using", "via"];
const CHINESE_PREPOSITIONS: [char; 5] = ['用', '在', '到', '从', '过'];
/// Words that introduce the topic of a request. A product that follows such a word is not the tool to use, as
/// in "a ticket about Stripe".
const TOPIC_WORDS: [&str; 6] = ["about", "called", "named", "regarding", "saying", "titled"];

/// The usual name of a product, which identifies the product.
pub(crate) type ProductName = &'static str;

/// One of the names by which a product is known.
struct Alias {
    tokens: Box<[String]>,
    product: ProductName,
    /// True if the name is also an ordinary word, such as "linear".
    is_ordinary: bool,
    /// True if the name comes from the table of products, and false if it comes from a phrasebook's header.
    is_listed: bool,
}

/// An occurrence of a product's name in a text.
pub(crate) struct Mention<'a> {
    pub product: ProductName,
    /// The name as the text spells it.
    pub written: &'a str,
    /// True if the name may well be an ordinary word in this text.
    pub is_doubtful: bool,
    pub demand: Demand,
}

/// How certain it is that a request wants a tool for the product that it names.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Demand {
    /// The request does not want the product's tools, as in "a ticket about Stripe" or bob@gmail.com.
    Incidental,
    /// The request may want the product's tools, as in "create a Linear issue" or "the Tesla stock price".
    Possible,
    /// The request surely wants the product's tools, as in "file it in Jira".
    Certain,
}

/// All product names, grouped by their first token. Each group is sorted with the longest name first.
static ALIASES: LazyLock<HashMap<String, Vec<Alias>>> = LazyLock::new(|| {
    let mut names = HashMap::<_, Vec<Alias>>::new();
    let mut add = |name: Alias| {
        let Some(first) = name.tokens.first() else { return };
        let group = names.entry(first.clone()).or_insert_with(|| Vec::with_capacity(1));
        group.insert(group.partition_point(|other| other.tokens.len() >= name.tokens.len()), name);
    };
    let fold = |name| tokens(name).iter().map(|token| token.folded.clone()).collect();
    for line in LIST.lines() {
        let product = line.split(['\t', '?']).next().unwrap_or_default();
        for name in line.split('\t') {
            add(Alias { tokens: fold(name), product, is_ordinary: name.ends_with('?'), is_listed: true });
        }
    }
    for &name in PHRASEBOOKS.iter().flat_map(|book| &book.known_as) {
        // A server's one-word name may be an ordinary word, such as "time".
        let is_ordinary = name.bytes().all(|byte| byte.is_ascii_alphabetic());
        add(Alias { tokens: fold(name), product: name, is_ordinary, is_listed: false });
    }
    names
});

struct NameToken {
    /// The token's text in lower case and Simplified Chinese.
    folded: String,
    start: usize,
    end: usize,
}

/// Splits `text` into runs of ASCII letters and digits, and single Chinese characters.
fn tokens(text: &str) -> Vec<NameToken> {
    let mut tokens: Vec<NameToken> = Vec::new();
    for (start, c) in text.char_indices().filter(|(_, c)| c.is_ascii_alphanumeric() || is_han(*c)) {
        let end = start + c.len_utf8();
        let folded = simplified(c).to_ascii_lowercase();
        match tokens.last_mut().filter(|last| last.end == start && c.is_ascii() && last.folded.is_ascii()) {
            Some(last) => {
                last.folded.push(folded);
                last.end = end;
            }
            None => tokens.push(NameToken { folded: folded.into(), start, end }),
        }
    }
    tokens
}

/// Returns true if a Chinese product name only appears by accident, across two neighbouring words, as 高德 does
/// in 提高德语.
fn cuts_a_word(tokens: &[NameToken], position: usize, name: &Alias) -> bool {
    let straddles = |edge: usize| {
        let pair = edge.checked_sub(1).and_then(|before| tokens.get(before..=edge));
        pair.is_some_and(|pair| glossary::contains(&(pair[0].folded.clone() + &pair[1].folded)))
    };
    let end = position + name.tokens.len();
    // The cheap checks come first, so that the glossary is not loaded for a name at the end of a text.
    !name.tokens[0].is_ascii() && end < tokens.len() && straddles(position) && straddles(end)
}

/// Returns the longest product name that starts at the token at `position`.
fn name_at(tokens: &[NameToken], position: usize) -> Option<&'static Alias> {
    let folded = || tokens[position..].iter().map(|token| &token.folded);
    let matches = |name: &&Alias| name.tokens.iter().eq(folded().take(name.tokens.len()));
    let longest = ALIASES.get(&tokens[position].folded)?.iter().find(matches);
    longest.filter(|name| !cuts_a_word(tokens, position, name))
}

/// Returns the product names in `text`, in order, each with how strongly the text demands the product.
pub(crate) fn mentions(text: &str) -> Vec<Mention<'_>> {
    let tokens = tokens(text);
    let is_chinese = text.contains(is_han);
    let mut found = Vec::new();
    let mut position = 0;
    while let Some(first) = tokens.get(position) {
        let Some(name) = name_at(&tokens, position) else {
            position += 1;
            continue;
        };
        let end = tokens[position + name.tokens.len() - 1].end;
        let (before, written, after) = (&text[..first.start], &text[first.start..end], &text[end..]);
        let starts_sentence = position == 0 || before.trim_end().ends_with(['.', '!', '?']);
        let previous = position.checked_sub(1).map_or("", |position| tokens[position].folded.as_str());
        let follows_preposition =
            PREPOSITIONS.contains(&previous) || previous.starts_with(CHINESE_PREPOSITIONS);
        let looks_proper = (written.starts_with(char::is_uppercase) && !starts_sentence)
            || (is_chinese && written.is_ascii())
            || follows_preposition;
        let is_doubtful = name.is_ordinary && !looks_proper;
        // A name inside an address or identifier, such as bob@gmail.com, amazon.de or redis-0, demands
        // nothing.
        let joins = |c| "._-/@#".contains(c);
        let joined = after.strip_prefix(joins).and_then(|rest| rest.chars().next());
        let is_part = before.ends_with(joins) || joined.is_some_and(|c| c.is_ascii_alphanumeric());
        let preceding = &tokens[position.saturating_sub(3)..position];
        let is_topic = preceding.iter().any(|token| TOPIC_WORDS.contains(&token.folded.as_str()));
        let demand = match position == 0 || follows_preposition {
            _ if !name.is_listed || is_doubtful || is_part => Demand::Incidental,
            true => Demand::Certain,
            false if is_topic => Demand::Incidental,
            false => Demand::Possible,
        };
        found.push(Mention { product: name.product, written, is_doubtful, demand });
        position += name.tokens.len();
    }
    found
}

#[cfg(test)]
mod tests {
    #[test]
    fn ordinary_words_topics_and_addresses_demand_no_product() {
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
            let found =
                super::mentions(text).into_iter().filter(|found| found.demand > super::Demand::Incidental);
            assert_eq!(found.map(|found| found.product).collect::<Vec<_>>(), demanded, "{text}");
        }
    }
}
