//! Finding the tool that gives a value which another tool requires.

use std::{collections::HashSet, sync::Arc};

use toolsift_index::words;
use toolsift_protocol::tool::schema;

use crate::catalog::{Catalog, Tool};

pub const ID_WORDS: [&str; 5] = ["id", "ids", "uuid", "slug", "sid"];
/// Best first.
pub const FINDING_VERBS: [&str; 6] = ["list", "search", "find", "query", "lookup", "get"];

/// Each id that `tool` requires, with the tool of the same server that evidently gives it.
pub fn suppliers<'a>(catalog: &'a Catalog, tool: &'a Tool) -> Vec<(String, &'a Arc<Tool>)> {
    let schema = tool.definition.schema();
    let supplier = |parameter: &str| {
        let parameter_words = words(parameter);
        let [.., noun, id_word] = parameter_words.as_slice() else { return None };
        ID_WORDS.contains(&id_word.as_str()).then_some(())?;
        let description = schema["properties"][parameter]["description"].as_str().unwrap_or_default();
        Some((parameter.to_owned(), supplier(catalog, tool, parameter, description, noun)?))
    };
    schema::required(&schema).filter_map(supplier).take(3).collect()
}

/// The tool that the parameter's `description` names, or else one that finds a `noun`.
pub fn supplier<'a>(
    catalog: &'a Catalog,
    tool: &'a Tool,
    parameter: &str,
    description: &str,
    noun: &str,
) -> Option<&'a Arc<Tool>> {
    let (mentioned, parameter): (HashSet<_>, _) = (identifiers(description).collect(), words(parameter));
    let evidence = |other: &Tool| {
        let name = words(&other.definition.name);
        if name.len() > 1 && mentioned.contains(&*other.definition.name) {
            return Some((0, 0));
        }
        acts_on(&name, &FINDING_VERBS, noun).map(|verb| (verb + 1, name.len()))
    };
    let needs_it_too = |other: &Tool| {
        schema::required(&other.definition.schema()).any(|name| words(name) == parameter || name == "id")
    };
    let may_fit =
        |other: &Tool| may_name(&other.definition.name, noun) || mentioned.contains(&*other.definition.name);
    let candidates = catalog.tools_of(&tool.server).filter(|other| other.name != tool.name && may_fit(other));
    let candidates = candidates
        .filter_map(|other| Some((evidence(other)?, other)))
        .filter(|(_, other)| !needs_it_too(other));
    Some(candidates.min_by_key(|(evidence, _)| *evidence)?.1)
}

/// The pieces of `text` that could be tools' names.
pub fn identifiers(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_' && c != '-').filter(|piece| !piece.is_empty())
}

/// A quick test, which spares splitting most of a large server's names into words.
pub fn may_name(text: &str, noun: &str) -> bool {
    text.to_lowercase().contains(singular(noun))
}

/// Which of `verbs` a tool with these words in its `name` does to a `noun`.
pub fn acts_on(name: &[String], verbs: &[&str], noun: &str) -> Option<usize> {
    let verb = verbs.iter().position(|verb| name.iter().any(|word| word == verb))?;
    (singular(object(name, verbs)?) == singular(noun)).then_some(verb)
}

/// The last word but `verbs`: "list_team_members" gives members, not teams.
pub fn object<'a>(name: &'a [String], verbs: &[&str]) -> Option<&'a str> {
    let before_by = name.iter().map(String::as_str).take_while(|word| *word != "by");
    before_by.filter(|word| !verbs.contains(word)).last()
}

/// Crude, but applied to both sides alike.
pub fn singular(word: &str) -> &str {
    word.trim_end_matches('s').trim_end_matches(['e', 'i', 'y'])
}
