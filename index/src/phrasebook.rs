//! The built-in phrasebooks, which hold example requests for the tools of well-known servers, and the
//! matching of a server to its phrasebooks.

mod vectors;

use std::{collections::HashMap, sync::LazyLock};

pub(crate) use vectors::PreparedVectors;
pub use vectors::phrasebook_vectors;
use xxhash_rust::xxh3::xxh3_64;

use crate::terms::words;

/// The contents of the phrasebook files, one for each server. A file's first line lists the server's names.
/// Each later row is one use case: a tool's name and its phrasings, separated by tabs.
const FILES: &[&str] = include!(concat!(env!("OUT_DIR"), "/phrasebook.rs"));
const KNOWN_AS: &str = "# known as:";
/// The fraction of a server's tools, or of a phrasebook's tools if those are fewer, that the two must share
/// in order to match.
const MIN_OVERLAP: f32 = 0.6;
/// How many distinctive tool names a server must share with a phrasebook in order to match. A name that
/// occurs in `n` phrasebooks counts as `1/n`, because many servers have a tool such as `create_issue`.
const MIN_UNIQUE_NAMES: f32 = 3.0;

/// A hash of a tool's name. Hashes save memory, since every process holds thousands of names and never needs
/// their text.
type ToolKey = u64;

/// The phrasings for the tools of one well-known server.
pub(crate) struct Phrasebook {
    /// The names that the server is known by.
    pub known_as: Vec<&'static str>,
    /// The use cases of each tool. A use case is a string of phrasings, separated by tabs.
    tools: HashMap<ToolKey, Box<[&'static str]>>,
}

pub(crate) static PHRASEBOOKS: LazyLock<Vec<Phrasebook>> =
    LazyLock::new(|| FILES.iter().map(|file| Phrasebook::parse(file)).collect());

/// A sorted list of pairs: a tool's key, and the position of a phrasebook that has the tool.
static BOOKS_BY_TOOL: LazyLock<Vec<(ToolKey, usize)>> = LazyLock::new(|| {
    let books = PHRASEBOOKS.iter().zip(0..);
    let mut holders =
        Vec::from_iter(books.flat_map(|(book, i)| book.tools.keys().map(move |&tool| (tool, i))));
    holders.sort_unstable();
    holders
});

/// Returns the entries of [`BOOKS_BY_TOOL`] for one tool.
fn holders(tool: ToolKey) -> &'static [(ToolKey, usize)] {
    let rest = &BOOKS_BY_TOOL[BOOKS_BY_TOOL.partition_point(|(other, _)| *other < tool)..];
    &rest[..rest.partition_point(|(other, _)| *other == tool)]
}

/// Hashes a tool's name regardless of its case style, because some servers let the user choose the style.
fn key(tool: &str) -> ToolKey {
    xxh3_64(words(tool).concat().as_bytes())
}

impl Phrasebook {
    fn parse(file: &'static str) -> Self {
        let mut lines = file.lines();
        let names = lines.next().unwrap_or_default().trim_start_matches(KNOWN_AS).split(',');
        let mut tools = HashMap::<_, Vec<_>>::new();
        for (tool, phrasings) in lines.filter_map(|row| row.split_once('\t')) {
            tools.entry(key(tool)).or_default().push(phrasings);
        }
        let tools = tools.into_iter().map(|(tool, use_cases)| (tool, Box::from(&use_cases[..]))).collect();
        Self { known_as: names.map(str::trim).filter(|name| !name.is_empty()).collect(), tools }
    }

    pub fn use_cases(&self, tool: &str) -> Option<&[&'static str]> {
        self.tools.get(&key(tool)).map(|use_cases| &**use_cases)
    }
}

/// Whether a server's name refers to the same product as a phrasebook.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum NameHint {
    SameProduct,
    OtherProduct,
    Unknown,
}

/// Returns the phrasebooks that match a server with these `tools`, best match first. A gateway in front of
/// many servers matches many phrasebooks.
pub(crate) fn find<'a>(
    tools: impl ExactSizeIterator<Item = &'a str>,
    hint: impl Fn(&Phrasebook) -> NameHint,
) -> Vec<&'static Phrasebook> {
    let count = tools.len();
    let mut overlaps = vec![(0, 0.0); PHRASEBOOKS.len()];
    for holders in tools.map(|tool| holders(key(tool))) {
        for &(_, book) in holders {
            overlaps[book].0 += 1;
            overlaps[book].1 += (holders.len() as f32).recip();
        }
    }
    let fits = |&(book, (shared, unique)): &(&Phrasebook, (usize, f32))| {
        let overlap = shared as f32 / count.min(book.tools.len()) as f32;
        let is_identical = shared == count.max(book.tools.len()) && (count > 1 || unique >= 1.0);
        shared > 0
            && match hint(book) {
                NameHint::SameProduct => true,
                // Competing products copy each other's tool names, so a differently named server needs much
                // more overlap.
                NameHint::OtherProduct => overlap >= 0.9 && unique >= 2.0 * MIN_UNIQUE_NAMES,
                NameHint::Unknown => is_identical || (overlap >= MIN_OVERLAP && unique >= MIN_UNIQUE_NAMES),
            }
    };
    let mut books: Vec<_> = PHRASEBOOKS.iter().zip(overlaps).filter(fits).collect();
    books.sort_by_key(|(_, (shared, _))| std::cmp::Reverse(*shared));
    books.into_iter().map(|(book, _)| book).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn found(tools: &[&str], hint: NameHint) -> Vec<&'static str> {
        find(tools.iter().copied(), |_| hint).iter().map(|book| book.known_as[0]).collect()
    }

    #[test]
    fn every_phrasebook_has_a_header_and_complete_rows() {
        assert!(PHRASEBOOKS.len() >= 300);
        assert!(PHRASEBOOKS.iter().map(|book| book.tools.len()).sum::<usize>() >= 7_000);
        for (file, book) in FILES.iter().zip(&*PHRASEBOOKS) {
            assert!(file.starts_with(KNOWN_AS) && !book.known_as.is_empty(), "{file:.200}");
            for row in file.lines().skip(1) {
                assert_eq!(row.split('\t').filter(|field| !field.trim().is_empty()).count(), 5, "{row}");
            }
        }
    }

    #[test]
    fn a_phrasebook_is_found_by_its_distinctive_tool_names() {
        let newer =
            ["slackPostMessage", "slack.add_reaction", "slack_get_users", "slack_list_channels", "pin"];
        assert_eq!(found(&newer, NameHint::Unknown), ["slack"]);
        assert_eq!(found(&newer, NameHint::OtherProduct), [""; 0]);
        assert_eq!(found(&["create_issue", "get_issue", "list_issues"], NameHint::Unknown), [""; 0]);
        assert_eq!(found(&["get_current_time", "convert_time"], NameHint::Unknown).len(), 1);
    }
}
