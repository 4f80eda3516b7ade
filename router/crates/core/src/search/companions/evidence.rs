//! Reading from tools' definitions which others they need.

use std::sync::{Arc, LazyLock};

use regex::Regex;
use serde_json::Value;
use toolsift_index::words;
use toolsift_protocol::tool::{ToolId, schema};

use super::super::suppliers::{
    FINDING_VERBS, ID_WORDS, acts_on, identifiers, may_name, object, singular, supplier,
};
use crate::catalog::{Catalog, Tool};

/// With [`ID_WORDS`], these end the name of a parameter that picks something which exists.
const KEY_WORDS: [&str; 6] = ["name", "names", "number", "iid", "key", "token"];
const PATH_WORDS: [&str; 5] = ["path", "paths", "filepath", "filename", "source"];
/// What a tool that lists files is named for, best first.
const FOLDERS: [&str; 4] = ["directory", "dir", "folder", "file"];
const MAKING_VERBS: [&str; 7] = ["create", "add", "new", "send", "post", "write", "generate"];
const CHANGING_VERBS: [&str; 7] = ["edit", "update", "patch", "modify", "replace", "move", "rename"];
/// Best first.
const READING_VERBS: [&str; 5] = ["read", "get", "retrieve", "describe", "fetch"];
/// In a sentence that names another tool, these say that it is a step, and not an alternative.
const STEP_WORDS: [&str; 7] = ["first", "before", "after", "then", "obtained", "returned", "from"];
const CHINESE_STEP_WORDS: [&str; 4] = ["先", "之前", "之后", "获取"];
const PARAMETERS: usize = 12;
const DESCRIPTION_BYTES: usize = 4 << 10;
/// Of each kind of evidence, for one tool.
const MOST: usize = 2;
/// The share of a tool's score that a companion gets, by how sure it is.
const NEEDED: f32 = 0.97;
const LIKELY: f32 = 0.95;

pub struct Companion {
    pub name: String,
    pub share: f32,
}

impl Companion {
    fn new(tool: &Tool, share: f32) -> Self {
        Self { name: tool.name.clone(), share }
    }
}

/// Surest first.
pub fn for_tool(catalog: &Catalog, tool: &Tool) -> Vec<Companion> {
    let (schema, name) = (tool.definition.schema(), words(&tool.definition.name));
    let required = required_parameters(&schema);
    let kinds = [
        (NEEDED, finders(catalog, tool, &name, &required)),
        (NEEDED, mentioned_steps(catalog, tool)),
        (NEEDED, well_known_sources(catalog, tool, &required)),
        (LIKELY, Vec::from_iter(file_lister(catalog, tool, &name, &required))),
        (LIKELY, Vec::from_iter(reader(catalog, tool, &name))),
    ];
    let weighted = kinds.into_iter().flat_map(|(share, tools)| {
        tools.into_iter().take(MOST).map(move |other| Companion::new(other, share))
    });
    weighted.collect()
}

/// The tools that list a folder on a disk and read its files.
pub fn for_folder(catalog: &Catalog) -> Vec<Companion> {
    let lister = catalog.tools.iter().filter(|tool| tool.definition.name.contains("list")).find(|tool| {
        let name = words(&tool.definition.name);
        ["directory", "dir"].iter().any(|folder| acts_on(&name, &["list"], folder).is_some())
    });
    let reader = lister.and_then(|lister| doing(catalog, lister, &READING_VERBS, "file"));
    lister.into_iter().chain(reader).map(|tool| Companion::new(tool, LIKELY)).collect()
}

/// Whether `text` holds a path whose last part has no extension.
pub fn names_a_folder(text: &str) -> bool {
    static PATH: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?:^|[^[:alnum:]/:.~\\])((?:~|\.\.?)/|/[[:word:].-]+/|[A-Za-z]:\\)[[:word:]./\\-]*")
            .expect("this pattern is valid")
    });
    PATH.find_iter(text).any(|path| {
        let last = path.as_str().trim_end_matches('.').rsplit(['/', '\\']).next();
        last.is_some_and(|last| !last.contains('.'))
    })
}

/// With those inside a required object, where tools made from a web API keep their ids.
fn required_parameters(schema: &Value) -> Vec<(&str, &Value)> {
    fn own(schema: &Value) -> impl Iterator<Item = (&str, &Value)> {
        schema::required(schema).map(|name| (name, &schema["properties"][name]))
    }
    let with_inner = own(schema).flat_map(|outer| std::iter::once(outer).chain(own(outer.1)));
    with_inner.filter(|(_, parameter)| parameter["type"] != "object").take(PARAMETERS).collect()
}

fn has_any(name: &[String], verbs: &[&str]) -> bool {
    name.iter().any(|word| verbs.contains(&word.as_str()))
}

/// The tools that find what `tool` must be given the id or name of, the innermost first.
fn finders<'a>(
    catalog: &'a Catalog,
    tool: &'a Tool,
    name: &[String],
    required: &[(&str, &Value)],
) -> Vec<&'a Arc<Tool>> {
    let own = object(name, &[&FINDING_VERBS[..], &MAKING_VERBS, &CHANGING_VERBS, &["delete"]].concat());
    let is_key = |word: &str| ID_WORDS.contains(&word) || KEY_WORDS.contains(&word);
    let makes = |noun: &str| has_any(name, &MAKING_VERBS) && own.map(singular) == Some(singular(noun));
    let finder = |(parameter, schema): &(&str, &Value)| {
        let parameter_words = words(parameter);
        let (noun, is_id) = match parameter_words.as_slice() {
            [.., noun, last] if is_key(last) => (noun.as_str(), ID_WORDS.contains(&last.as_str())),
            [only] if is_key(only) => (own?, false),
            // As "collection" is, where there is a list of collections.
            [only] if schema["type"] == "string" && schema["enum"].is_null() && !makes(only) => {
                return doing(catalog, tool, &["list"], only);
            }
            _ => return None,
        };
        let is_new = !is_id && makes(noun);
        let description = schema["description"].as_str().unwrap_or_default();
        let described =
            || (parameter_words.len() > 1).then(|| described_as_finding(catalog, tool, parameter, noun))?;
        (!is_new).then(|| supplier(catalog, tool, parameter, description, noun).or_else(described))?
    };
    required.iter().rev().filter_map(finder).collect()
}

/// A tool whose name does not say that it finds a `noun`, but whose first sentence does.
fn described_as_finding<'a>(
    catalog: &'a Catalog,
    tool: &'a Tool,
    parameter: &str,
    noun: &str,
) -> Option<&'a Arc<Tool>> {
    let is_plural = |word: &String| word.ends_with('s') && singular(word) == singular(noun);
    let may_fit = |other: &&Arc<Tool>| {
        let start = &other.description()[..other.description().floor_char_boundary(400)];
        may_name(start, noun) && FINDING_VERBS.iter().any(|verb| may_name(start, verb))
    };
    catalog.tools_of(&tool.server).filter(may_fit).find(|other| {
        let sentence = words(&other.summary(200));
        sentence.first().is_some_and(|verb| FINDING_VERBS.contains(&verb.trim_end_matches('s')))
            && sentence.iter().any(is_plural)
            && schema::required(&other.definition.schema()).all(|name| name != parameter)
    })
}

/// For what a model cannot know by itself: coordinates, today's date, and the tables that SQL is about.
fn well_known_sources<'a>(
    catalog: &'a Catalog,
    tool: &'a Tool,
    required: &[(&str, &Value)],
) -> Vec<&'a Arc<Tool>> {
    let takes = |kinds: &[&str]| required.iter().any(|(parameter, _)| has_any(&words(parameter), kinds));
    let mut sources = Vec::new();
    if takes(&["latitude", "lat", "coordinates"]) {
        sources.extend(catalog.tools_of(&tool.server).find(|other| {
            let name = words(&other.definition.name);
            has_any(&name, &["geocode", "geocoding", "geo"]) && !has_any(&name, &["reverse"])
        }));
    }
    if takes(&["date"]) {
        // On any server, so the cheap test comes first.
        let mut current = catalog.tools.iter().filter(|other| other.definition.name.contains("urrent"));
        sources.extend(current.find(|other| {
            matches!(&words(&other.definition.name)[..], [.., word, last] if word == "current" && ["time", "date"].contains(&&**last))
        }));
    }
    let says_sql = |(name, schema): &(&str, &Value)| {
        has_any(&words(&format!("{name} {}", schema["description"].as_str().unwrap_or_default())), &["sql"])
    };
    if required.iter().any(says_sql) {
        sources.extend(
            [&["list"], &READING_VERBS[..]]
                .into_iter()
                .filter_map(|verbs| doing(catalog, tool, verbs, "table")),
        );
    }
    sources.retain(|source| source.name != tool.name);
    sources
}

/// The tools that the description says to call before or after this one.
fn mentioned_steps<'a>(catalog: &'a Catalog, tool: &Tool) -> Vec<&'a Arc<Tool>> {
    let description = tool.description();
    let sentences =
        description[..description.floor_char_boundary(DESCRIPTION_BYTES)].split(['.', '。', '\n']);
    let steps = sentences.filter(|sentence| {
        has_any(&words(sentence), &STEP_WORDS)
            || CHINESE_STEP_WORDS.iter().any(|word| sentence.contains(word))
    });
    // A name of one word is more likely just that word.
    let names =
        steps.flat_map(identifiers).filter(|name| *name != tool.definition.name && words(name).len() > 1);
    let named = |name: &str| catalog.with_id(&ToolId { tool: name.to_owned(), ..tool.id() });
    names.filter_map(named).collect()
}

/// For a tool that takes the path of a file that exists.
fn file_lister<'a>(
    catalog: &'a Catalog,
    tool: &'a Tool,
    name: &[String],
    required: &[(&str, &Value)],
) -> Option<&'a Arc<Tool>> {
    let takes_path = |(parameter, _): &(&str, _)| {
        words(parameter).last().is_some_and(|last| PATH_WORDS.contains(&&**last))
    };
    if !required.iter().any(takes_path) || has_any(name, &MAKING_VERBS) || has_any(name, &["list"]) {
        return None;
    }
    FOLDERS.iter().find_map(|folder| doing(catalog, tool, &["list"], folder))
}

/// For a tool that changes something, the tool that reads it.
fn reader<'a>(catalog: &'a Catalog, tool: &'a Tool, name: &[String]) -> Option<&'a Arc<Tool>> {
    let changed = object(name, &CHANGING_VERBS).filter(|_| has_any(name, &CHANGING_VERBS))?;
    doing(catalog, tool, &READING_VERBS, changed)
}

/// Another tool of the server that does one of `verbs` to a `noun`, and is most like `tool` in name.
fn doing<'a>(catalog: &'a Catalog, tool: &'a Tool, verbs: &[&str], noun: &str) -> Option<&'a Arc<Tool>> {
    let own = words(&tool.definition.name);
    let fitting = catalog
        .tools_of(&tool.server)
        .filter(|other| other.name != tool.name && may_name(&other.definition.name, noun))
        .filter_map(|other| {
            let name = words(&other.definition.name);
            let verb = acts_on(&name, verbs, noun)?;
            let is_deprecated = other.description().to_lowercase().contains("deprecated");
            let unlike = |a: &[String], b: &[String]| {
                a.iter().filter(|word| b.iter().all(|other| singular(other) != singular(word))).count()
            };
            Some(((is_deprecated, unlike(&name, &own) + unlike(&own, &name), verb), other))
        });
    Some(fitting.min_by_key(|(order, _)| *order)?.1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_folder_is_told_from_a_file_and_an_address() {
        for text in
            ["tidy ~/Downloads.", "in /srv/scans/ please", r"整理C:\Users\wei\发票里的文件", "sort ./photos"]
        {
            assert!(names_a_folder(text), "{text}");
        }
        for text in
            ["open ~/notes/a.md.", "see https://example.com/docs/start", "and/or 1/2/2026", "run /help"]
        {
            assert!(!names_a_folder(text), "{text}");
        }
    }
}
