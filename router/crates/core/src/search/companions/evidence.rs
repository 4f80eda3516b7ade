//! Infers from tools' names, descriptions and parameters which other tools a tool is likely to need.

use std::sync::{Arc, LazyLock};

use regex::Regex;
use serde_json::Value;
use toolsift_index::words;
use toolsift_protocol::tool::{ToolId, schema};
use toolsift_util::text;

use super::super::suppliers::{
    FINDING_VERBS, ID_WORDS, identifiers, may_contain, object, stem, supplier, verb_applied_to,
};
use crate::catalog::{Catalog, Tool};

/// Besides [`ID_WORDS`], the last words of parameter names that refer to an existing object, as in
/// `branch_name`.
pub const KEY_WORDS: [&str; 6] = ["name", "names", "number", "iid", "key", "token"];
/// The last words of parameter names that take a file path.
const PATH_WORDS: [&str; 5] = ["path", "paths", "filepath", "filename", "source"];
/// The nouns in the names of tools that list files, in order of preference.
const FOLDER_NOUNS: [&str; 4] = ["directory", "dir", "folder", "file"];
pub const CREATING_VERBS: [&str; 7] = ["create", "add", "new", "send", "post", "write", "generate"];
pub const CHANGING_VERBS: [&str; 7] = ["edit", "update", "patch", "modify", "replace", "move", "rename"];
/// The verbs in the names of tools that read one object, in order of preference.
pub const READING_VERBS: [&str; 5] = ["read", "get", "retrieve", "describe", "fetch"];
/// The words which, in a sentence of a description that names another tool, show that the other tool is a
/// further step and not an alternative.
const STEP_WORDS: [&str; 7] = ["first", "before", "after", "then", "obtained", "returned", "from"];
const CHINESE_STEP_WORDS: [&str; 4] = ["先", "之前", "之后", "获取"];
/// The maximum number of a tool's required parameters that are examined for companions.
const MAX_PARAMETERS: usize = 12;
/// The most bytes of a tool's description that are searched for the names of other tools.
const MAX_DESCRIPTION_BYTES: usize = 4 << 10;
/// The maximum number of companions that one heuristic contributes for one tool.
const MAX_PER_HEURISTIC: usize = 2;
/// The fraction of a tool's score that a companion gets if the tool almost certainly needs the companion.
const NEEDED: f32 = 0.97;
/// The fraction of a tool's score that a companion gets if the tool only probably needs the companion.
const LIKELY: f32 = 0.95;

/// Returns the weight and the name of each tool that `tool` appears to need, most certain first.
pub fn for_tool(catalog: &Catalog, tool: &Tool) -> Vec<(f32, String)> {
    let schema = schema::without_references(&tool.definition.schema());
    let required = required_parameters(&schema);
    let subject = Subject { catalog, tool, name: words(&tool.definition.name), required };
    let needed = [subject.finders(), subject.mentioned_steps(), subject.well_known_sources()];
    let needed = needed.into_iter().flat_map(|tools| tools.into_iter().take(MAX_PER_HEURISTIC));
    let likely = subject.file_lister().into_iter().chain(subject.reader());
    let weighted = needed.map(|other| (NEEDED, other)).chain(likely.map(|other| (LIKELY, other)));
    weighted.map(|(weight, other)| (weight, other.name.clone())).collect()
}

/// Returns the weights and names of the tool that lists a folder on disk and of the tool that reads the
/// folder's files.
pub fn for_folder(catalog: &Catalog) -> Vec<(f32, String)> {
    let lister = catalog.tools.iter().filter(|tool| tool.definition.name.contains("list")).find(|tool| {
        let name = words(&tool.definition.name);
        ["directory", "dir"].iter().any(|folder| verb_applied_to(&name, &["list"], folder).is_some())
    });
    let reader = lister.and_then(|lister| sibling(catalog, lister, &READING_VERBS, "file"));
    lister.into_iter().chain(reader).map(|tool| (LIKELY, tool.name.clone())).collect()
}

/// Returns true if `text` contains a path whose last component has no file extension.
pub fn names_a_folder(text: &str) -> bool {
    static PATH: LazyLock<Regex> = LazyLock::new(|| {
        text::regex(r"(?:^|[^[:alnum:]/:.~\\])((?:~|\.\.?)/|/[[:word:].-]+/|[A-Za-z]:\\)[[:word:]./\\-]*")
    });
    PATH.find_iter(text).any(|path| {
        let last = path.as_str().trim_end_matches('.').rsplit(['/', '\\']).next();
        last.is_some_and(|last| !last.contains('.'))
    })
}

/// Returns the name and schema of each required parameter. The required fields of a required object are
/// included, because tools generated from a web API often keep their ids there.
pub fn required_parameters(schema: &Value) -> Vec<(&str, &Value)> {
    fn direct(schema: &Value) -> impl Iterator<Item = (&str, &Value)> {
        schema::required(schema).map(|name| (name, &schema["properties"][name]))
    }
    let with_nested = direct(schema).flat_map(|outer| std::iter::once(outer).chain(direct(outer.1)));
    with_nested.filter(|(_, parameter)| parameter["type"] != "object").take(MAX_PARAMETERS).collect()
}

fn has_any(words: &[String], wanted: &[&str]) -> bool {
    words.iter().any(|word| wanted.contains(&word.as_str()))
}

/// The tool whose companions are being looked for. Each method is one heuristic for finding companions.
struct Subject<'a> {
    catalog: &'a Catalog,
    tool: &'a Tool,
    /// The words of the tool's original name.
    name: Vec<String>,
    /// The name and schema of each parameter that the tool requires.
    required: Vec<(&'a str, &'a Value)>,
}

impl<'a> Subject<'a> {
    /// Returns the tools that find the objects whose ids or names the tool requires. Later parameters come
    /// first, because they usually name the most specific object.
    fn finders(&self) -> Vec<&'a Arc<Tool>> {
        let Self { catalog, tool, name, required } = self;
        let verbs = [&FINDING_VERBS[..], &CREATING_VERBS, &CHANGING_VERBS, &["delete"]].concat();
        let own_object = object(name, &verbs);
        let is_key = |word: &str| ID_WORDS.contains(&word) || KEY_WORDS.contains(&word);
        let creates = |noun: &str| has_any(name, &CREATING_VERBS) && own_object.map(stem) == Some(stem(noun));
        let finder = |(parameter, schema): &(&str, &Value)| {
            let parameter_words = words(parameter);
            let (noun, is_id) = match parameter_words.as_slice() {
                [.., noun, last] if is_key(last) => (noun.as_str(), ID_WORDS.contains(&last.as_str())),
                [only] if is_key(only) => (own_object?, false),
                // A string parameter such as `collection` refers to an existing object if the server has a
                // tool such as `list_collections`.
                [only] if schema["type"] == "string" && schema["enum"].is_null() && !creates(only) => {
                    return sibling(catalog, tool, &["list"], only);
                }
                _ => return None,
            };
            // The name of an object that the tool itself creates does not have to be looked up.
            if !is_id && creates(noun) {
                return None;
            }
            let description = schema["description"].as_str().unwrap_or_default();
            match supplier(catalog, tool, parameter, description, noun) {
                None if parameter_words.len() > 1 => self.described_as_finding(parameter, noun),
                found => found,
            }
        };
        required.iter().rev().filter_map(finder).collect()
    }

    /// Returns a tool of the same server whose first sentence says that it finds `noun`s, and which does not
    /// require `parameter` itself.
    fn described_as_finding(&self, parameter: &str, noun: &str) -> Option<&'a Arc<Tool>> {
        let is_plural = |word: &String| word.ends_with('s') && stem(word) == stem(noun);
        let may_fit = |other: &&Arc<Tool>| {
            let start = &other.description()[..other.description().floor_char_boundary(400)];
            may_contain(start, noun) && FINDING_VERBS.iter().any(|verb| may_contain(start, verb))
        };
        self.catalog.tools_of(&self.tool.server).filter(may_fit).find(|other| {
            let sentence = words(&other.summary(200));
            sentence.first().is_some_and(|verb| FINDING_VERBS.contains(&verb.trim_end_matches('s')))
                && sentence.iter().any(is_plural)
                && schema::required(&other.definition.schema()).all(|name| name != parameter)
        })
    }

    /// Returns the tools that provide required values which a model cannot know by itself: coordinates,
    /// today's date, and the tables of an SQL database.
    fn well_known_sources(&self) -> Vec<&'a Arc<Tool>> {
        let Self { catalog, tool, required, .. } = self;
        let takes = |kinds: &[&str]| required.iter().any(|(parameter, _)| has_any(&words(parameter), kinds));
        let mut sources = Vec::new();
        if takes(&["latitude", "lat", "coordinates"]) {
            sources.extend(catalog.tools_of(&tool.server).find(|other| {
                let name = words(&other.definition.name);
                has_any(&name, &["geocode", "geocoding", "geo"]) && !has_any(&name, &["reverse"])
            }));
        }
        if takes(&["date"]) {
            // A clock tool can be on any server, so a cheap substring test filters the whole catalog first.
            let mut current = catalog.tools.iter().filter(|other| other.definition.name.contains("urrent"));
            sources.extend(current.find(|other| {
                matches!(&words(&other.definition.name)[..], [.., word, last] if word == "current" && ["time", "date"].contains(&&**last))
            }));
        }
        let mentions_sql = |(name, schema): &(&str, &Value)| {
            let description = schema["description"].as_str().unwrap_or_default();
            has_any(&words(&format!("{name} {description}")), &["sql"])
        };
        if required.iter().any(mentions_sql) {
            sources.extend(sibling(catalog, tool, &["list"], "table"));
            sources.extend(sibling(catalog, tool, &READING_VERBS, "table"));
        }
        sources.retain(|source| source.name != tool.name);
        sources
    }

    /// Returns the tools that the tool's description says to call before or after the tool.
    fn mentioned_steps(&self) -> Vec<&'a Arc<Tool>> {
        let description = self.tool.description();
        let start = &description[..description.floor_char_boundary(MAX_DESCRIPTION_BYTES)];
        let steps = start.split(['.', '。', '\n']).filter(|text| {
            has_any(&words(text), &STEP_WORDS) || CHINESE_STEP_WORDS.iter().any(|word| text.contains(word))
        });
        // A single word in a description is more likely an ordinary word than the name of a tool.
        let is_other_name = |name: &&str| *name != self.tool.definition.name && words(name).len() > 1;
        let tool_named =
            |name: &str| self.catalog.with_id(&ToolId { tool: name.to_owned(), ..self.tool.id() });
        steps.flat_map(identifiers).filter(is_other_name).filter_map(tool_named).collect()
    }

    /// Returns the server's tool that lists files, if the subject tool takes the path of an existing file.
    fn file_lister(&self) -> Option<&'a Arc<Tool>> {
        let is_path = |parameter| words(parameter).last().is_some_and(|last| PATH_WORDS.contains(&&**last));
        let takes_path = self.required.iter().any(|(parameter, _)| is_path(parameter));
        if !takes_path || has_any(&self.name, &CREATING_VERBS) || has_any(&self.name, &["list"]) {
            return None;
        }
        FOLDER_NOUNS.iter().find_map(|folder| sibling(self.catalog, self.tool, &["list"], folder))
    }

    /// Returns the server's tool that reads the kind of object which the subject tool changes.
    fn reader(&self) -> Option<&'a Arc<Tool>> {
        let changed = object(&self.name, &CHANGING_VERBS).filter(|_| has_any(&self.name, &CHANGING_VERBS))?;
        sibling(self.catalog, self.tool, &READING_VERBS, changed)
    }
}

/// Returns another tool of the same server whose name applies one of `verbs` to `noun`. Tools that are not
/// deprecated are preferred, and then the name that is most like `tool`'s name.
fn sibling<'a>(catalog: &'a Catalog, tool: &'a Tool, verbs: &[&str], noun: &str) -> Option<&'a Arc<Tool>> {
    let own_name = words(&tool.definition.name);
    let count_unshared = |a: &[String], b: &[String]| {
        a.iter().filter(|word| b.iter().all(|other| stem(other) != stem(word))).count()
    };
    let may_fit = |other: &&Arc<Tool>| other.name != tool.name && may_contain(&other.definition.name, noun);
    let ranked = catalog.tools_of(&tool.server).filter(may_fit).filter_map(|other| {
        let name = words(&other.definition.name);
        let verb = verb_applied_to(&name, verbs, noun)?;
        let is_deprecated = other.description().to_lowercase().contains("deprecated");
        let distance = count_unshared(&name, &own_name) + count_unshared(&own_name, &name);
        Some(((is_deprecated, distance, verb), other))
    });
    Some(ranked.min_by_key(|(rank, _)| *rank)?.1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_without_an_extension_names_a_folder() {
        let texts =
            ["tidy ~/Downloads.", "in /srv/scans/ please", r"整理C:\Users\wei\发票里的文件", "sort ./photos"];
        assert_eq!(texts.map(names_a_folder), [true; 4]);
    }

    #[test]
    fn files_urls_dates_and_slash_commands_are_not_folders() {
        let texts =
            ["open ~/notes/a.md.", "see https://example.com/docs/start", "and/or 1/2/2026", "run /help"];
        assert_eq!(texts.map(names_a_folder), [false; 4]);
    }
}
