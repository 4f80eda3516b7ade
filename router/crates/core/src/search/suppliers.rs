//! Finds a parameter's supplier: the tool that returns the value for a required parameter of another tool.
//! For example, `list_projects` supplies a `project_id`.

use std::{collections::HashSet, sync::Arc};

use toolsift_index::words;
use toolsift_protocol::tool::schema;

use crate::catalog::{Catalog, Tool};

/// The last words of parameter names that take an identifier, as in `project_id`.
pub const ID_WORDS: [&str; 5] = ["id", "ids", "uuid", "slug", "sid"];
/// The verbs in the names of tools that find objects, in order of preference.
pub const FINDING_VERBS: [&str; 6] = ["list", "search", "find", "query", "lookup", "get"];

/// Returns up to three id parameters that `tool` requires, each with the tool of the same server that appears
/// to return that id.
pub fn suppliers<'a>(catalog: &'a Catalog, tool: &'a Tool) -> Vec<(String, &'a Arc<Tool>)> {
    let schema = tool.definition.schema();
    let supplier = |parameter: &str| {
        let parameter_words = words(parameter);
        let [.., noun, last] = parameter_words.as_slice() else { return None };
        if !ID_WORDS.contains(&last.as_str()) {
            return None;
        }
        let description = schema["properties"][parameter]["description"].as_str().unwrap_or_default();
        Some((parameter.to_owned(), supplier(catalog, tool, parameter, description, noun)?))
    };
    schema::required(&schema).filter_map(supplier).take(3).collect()
}

/// Returns the tool of the same server that supplies `parameter`: a tool that the parameter's `description`
/// names, or else a tool whose name says that it finds a `noun`.
pub fn supplier<'a>(
    catalog: &'a Catalog,
    tool: &'a Tool,
    parameter: &str,
    description: &str,
    noun: &str,
) -> Option<&'a Arc<Tool>> {
    let mentioned: HashSet<_> = identifiers(description).collect();
    let parameter = words(parameter);
    // The lowest rank wins: first a mentioned tool, then the best verb, then the shortest name.
    let rank = |other: &Tool| {
        let name = words(&other.definition.name);
        if name.len() > 1 && mentioned.contains(&*other.definition.name) {
            return Some((0, 0));
        }
        verb_applied_to(&name, &FINDING_VERBS, noun).map(|verb| (verb + 1, name.len()))
    };
    let requires_same_id = |other: &Tool| {
        schema::required(&other.definition.schema()).any(|name| words(name) == parameter || name == "id")
    };
    let may_fit = |name: &str| may_contain(name, noun) || mentioned.contains(name);
    let others = catalog.tools_of(&tool.server).filter(|other| other.name != tool.name);
    let candidates = others.filter(|other| may_fit(&other.definition.name));
    let ranked = candidates.filter_map(|other| Some((rank(other)?, other)));
    Some(ranked.filter(|(_, other)| !requires_same_id(other)).min_by_key(|(rank, _)| *rank)?.1)
}

/// Returns the substrings of `text` that consist only of the characters allowed in tool names.
pub fn identifiers(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_' && c != '-').filter(|piece| !piece.is_empty())
}

/// Returns true if `text` contains the stem of `word`, ignoring case. This cheap test avoids splitting
/// most tool names of a large server into words.
pub fn may_contain(text: &str, word: &str) -> bool {
    text.to_lowercase().contains(stem(word))
}

/// Returns the position in `verbs` of the first verb among the words of a tool's `name`, provided that
/// the name's object is `noun`.
pub fn verb_applied_to(name: &[String], verbs: &[&str], noun: &str) -> Option<usize> {
    let verb = verbs.iter().position(|verb| name.iter().any(|word| word == verb))?;
    (stem(object(name, verbs)?) == stem(noun)).then_some(verb)
}

/// Returns the object of a tool's `name`: the last word before any "by" that is not one of `verbs`. The
/// object of `list_team_members` is "members", not "team".
pub fn object<'a>(name: &'a [String], verbs: &[&str]) -> Option<&'a str> {
    let before_by = name.iter().map(String::as_str).take_while(|word| *word != "by");
    before_by.filter(|word| !verbs.contains(word)).last()
}

/// Strips the endings that distinguish a singular from a plural. The result is not always a word, which
/// does no harm because stems are only compared with other stems.
pub fn stem(word: &str) -> &str {
    word.trim_end_matches('s').trim_end_matches(['e', 'i', 'y'])
}
