//! Finding the tool that gives an id which another tool requires.

use std::sync::Arc;

use toolsift_index::words;

use crate::{
    catalog::{Catalog, Tool},
    tool::schema,
};

const ID_WORDS: [&str; 5] = ["id", "ids", "uuid", "slug", "sid"];
/// Best first.
const FINDING_VERBS: [&str; 6] = ["list", "search", "find", "query", "lookup", "get"];

/// Each id that `tool` requires, with the tool of the same server that evidently gives it.
pub fn suppliers<'a>(catalog: &'a Catalog, tool: &'a Tool) -> Vec<(String, &'a Arc<Tool>)> {
    let schema = tool.definition.schema();
    let supplier = |parameter: &str| {
        let parameter_words = words(parameter);
        let [.., noun, id_word] = parameter_words.as_slice() else { return None };
        ID_WORDS.contains(&id_word.as_str()).then_some(())?;
        let description = schema["properties"][parameter]["description"].as_str().unwrap_or_default();
        let mentioned: Vec<_> =
            description.split(|c: char| !c.is_alphanumeric() && c != '_' && c != '-').collect();
        let evidence = |other: &Tool| {
            let name = words(&other.definition.name);
            if name.len() > 1 && mentioned.contains(&other.definition.name.as_str()) {
                return Some((0, 0));
            }
            let verb = FINDING_VERBS.iter().position(|verb| name.iter().any(|word| word == verb))?;
            // "list_team_members" gives members, not teams.
            let before_by = name.iter().take_while(|word| *word != "by");
            let object = before_by.filter(|word| !FINDING_VERBS.contains(&word.as_str())).last()?;
            (singular(object) == singular(noun)).then_some((verb + 1, name.len()))
        };
        let needs_it_too = |other: &Tool| {
            schema::required(&other.definition.schema())
                .any(|name| words(name) == parameter_words || name == "id")
        };
        let candidates = catalog.tools_of(&tool.server).filter(|other| other.name != tool.name);
        let candidates = candidates
            .filter_map(|other| Some((evidence(other)?, other)))
            .filter(|(_, other)| !needs_it_too(other));
        Some((parameter.to_owned(), candidates.min_by_key(|(evidence, _)| *evidence)?.1))
    };
    schema::required(&schema).filter_map(supplier).take(3).collect()
}

/// Crude, but applied to both sides alike.
fn singular(word: &str) -> &str {
    word.trim_end_matches('s').trim_end_matches(['e', 'i', 'y'])
}
