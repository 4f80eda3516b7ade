//! Infers from names alone which tools may find the object that a tool acts on, such as `search_deals` for
//! `update_deal`. The words of a name may come in any order, as in `deal_get` or `crm_list_deals`.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use toolsift_index::words;
use toolsift_protocol::tool::schema;

use super::{
    super::suppliers::{ID_WORDS, stem},
    evidence::{CHANGING_VERBS, CREATING_VERBS, KEY_WORDS, READING_VERBS, required_parameters},
};
use crate::catalog::{Catalog, Tool};

/// The words which, in a tool's name, show that the tool returns many objects.
const LISTING_WORDS: [&str; 6] = ["list", "search", "find", "query", "lookup", "all"];
/// Further words of names that are not nouns.
const OTHER_WORDS: [&str; 10] = ["show", "load", "set", "delete", "remove", "by", "to", "from", "for", "of"];
/// A word is the server's own prefix if at least this many of its tools have the word, and nearly all do.
const MIN_TOOLS_WITH_PREFIX: usize = 4;
const PREFIX_SHARE: f32 = 0.7;
const MAX_FINDERS: usize = 8;

/// The stems of the nouns in a name.
type Nouns = HashSet<String>;

/// Why a tool counts as a finder, with the strongest reason first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Reason {
    /// It finds what a required parameter names.
    Parameter,
    /// It finds what the other tool's own name names.
    Subject,
    /// Its name has no noun, so it finds whatever the server holds.
    General,
}

/// Returns the names of the tools of the same server that may find what `tool` needs, most likely first.
pub fn for_tool(catalog: &Catalog, tool: &Tool) -> Vec<String> {
    let siblings: Vec<_> =
        catalog.tools_of(&tool.server).map(|other| (other, words(&other.definition.name))).collect();
    let prefix = shared_words(&siblings);
    let nouns_of = |name: &[String]| -> Nouns {
        name.iter()
            .filter(|word| is_noun(word) && !prefix.contains(word))
            .map(|word| stem(word).to_owned())
            .collect()
    };
    let name = words(&tool.definition.name);
    let subject = nouns_of(&name);
    let is_finder_itself = is_finder(tool, &name, &subject);
    let required = required_nouns(tool);

    let mut finders = Vec::new();
    for (other, other_name) in siblings.iter().filter(|(other, _)| other.name != tool.name) {
        let nouns = nouns_of(other_name);
        let reason = match nouns.is_empty() {
            false if nouns.is_subset(&required) => Reason::Parameter,
            _ if is_finder_itself => continue,
            false if nouns.is_subset(&subject) => Reason::Subject,
            false => continue,
            true => Reason::General,
        };
        if is_finder(other, other_name, &nouns) {
            finders.push((reason, &other.name));
        }
    }
    finders.sort_by(|a, b| a.0.cmp(&b.0));
    finders.into_iter().take(MAX_FINDERS).map(|(_, name)| name.clone()).collect()
}

/// Returns the words that nearly all of a server's tools have in their names.
fn shared_words<'a>(tools: &'a [(&Arc<Tool>, Vec<String>)]) -> HashSet<&'a String> {
    let mut counts = HashMap::<_, usize>::new();
    for word in tools.iter().flat_map(|(_, name)| HashSet::<_>::from_iter(name)) {
        *counts.entry(word).or_default() += 1;
    }
    counts.retain(|_, count| {
        *count >= MIN_TOOLS_WITH_PREFIX && *count as f32 > PREFIX_SHARE * tools.len() as f32
    });
    counts.into_keys().collect()
}

fn is_noun(word: &str) -> bool {
    let others: [&[&str]; 5] =
        [&LISTING_WORDS, &READING_VERBS, &CREATING_VERBS, &CHANGING_VERBS, &OTHER_WORDS];
    others.iter().all(|words| !words.contains(&word))
}

/// Returns true if `tool` lists objects, or reads them without being given one's id. `nouns` are those of its `name`.
fn is_finder(tool: &Tool, name: &[String], nouns: &Nouns) -> bool {
    let has_any = |wanted: &[&str]| name.iter().any(|word| wanted.contains(&word.as_str()));
    let identifies_one = |parameter: &Vec<String>| match split_key(parameter) {
        Some([]) => ID_WORDS.contains(&parameter[0].as_str()),
        Some(owner) => owner.iter().any(|word| nouns.contains(stem(word))),
        None => false,
    };
    has_any(&LISTING_WORDS) || (has_any(&READING_VERBS) && !parameter_words(tool).iter().any(identifies_one))
}

/// Returns the nouns of the objects that the required parameters of `tool` refer to.
fn required_nouns(tool: &Tool) -> Nouns {
    let mut nouns = Nouns::new();
    for parameter in parameter_words(tool) {
        let named = split_key(&parameter).unwrap_or(if parameter.len() == 1 { &parameter } else { &[] });
        nouns.extend(named.iter().map(|word| stem(word).to_owned()));
    }
    nouns
}

/// Returns the words of each required parameter's name. A name such as `userids` counts as two words.
fn parameter_words(tool: &Tool) -> Vec<Vec<String>> {
    let schema = schema::without_references(&tool.definition.schema());
    let split = |(name, _): &(&str, _)| {
        let name = words(name);
        let [only] = name.as_slice() else { return name };
        let owner = only.strip_suffix("ids").or(only.strip_suffix("id")).filter(|owner| owner.len() >= 3);
        owner.map(|owner| vec![owner.to_owned(), "id".to_owned()]).unwrap_or(name)
    };
    required_parameters(&schema).iter().map(split).collect()
}

/// Returns the words before the last one, if the last word of `parameter` shows that it takes an id or a key.
fn split_key(parameter: &[String]) -> Option<&[String]> {
    let (last, owner) = parameter.split_last()?;
    (ID_WORDS.contains(&last.as_str()) || KEY_WORDS.contains(&last.as_str())).then_some(owner)
}
