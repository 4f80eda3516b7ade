//! The built-in phrasebooks, which hold example requests for the tools of well-known servers, and the
//! matching of a server to its phrasebooks.

mod vectors;

use std::{collections::HashMap, sync::LazyLock};

pub(crate) use vectors::PreparedVectors;
pub use vectors::phrasebook_vectors;
use xxhash_rust::xxh3::xxh3_64;

use crate::terms::words;

/// The contents of the phrasebook files, one for each server. A file's first line lists the server's names,
/// and ends with [`STATELESS`] if the server keeps no state. Each later row is one use case: a tool's name and its phrasings, separated by tabs.
const FILES: &[&str] = include!(concat!(env!("OUT_DIR"), "/phrasebook.rs"));
const KNOWN_AS: &str = "# known as:";
const STATELESS: &str = "; stateless";
/// The fraction of a server's tools that a stateless phrasebook must have for the server to count as
/// stateless. The rest allows for the tools that a newer version of the server has added.
const MIN_STATELESS_SHARE: f32 = 0.8;
/// Words in a tool's name which suggest that the tool changes what the server's later calls do.
#[rustfmt::skip]
const STATE_WORDS: [&str; 14] = [
    "activate", "auth", "authenticate", "configure", "connect", "context", "enable", "login", "open", "select",
    "session", "set", "switch", "use",
];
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
    /// True if the server keeps nothing between calls, like a wrapper of a web API.
    is_stateless: bool,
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
        let header = lines.next().unwrap_or_default();
        let names = header.trim_start_matches(KNOWN_AS).trim_end_matches(STATELESS).split(',');
        let mut tools = HashMap::<_, Vec<_>>::new();
        for (tool, phrasings) in lines.filter_map(|row| row.split_once('\t')) {
            tools.entry(key(tool)).or_default().push(phrasings);
        }
        let tools = tools.into_iter().map(|(tool, use_cases)| (tool, Box::from(&use_cases[..]))).collect();
        let known_as = names.map(str::trim).filter(|name| !name.is_empty()).collect();
        Self { known_as, is_stateless: header.ends_with(STATELESS), tools }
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

/// Returns true if the phrasebook knows that the server with these `tools` keeps no state between calls, so
/// that clients can share the server, and a restart loses nothing. `hint` compares the server's name.
pub(crate) fn is_stateless(tools: &[&str], hint: impl Fn(&Phrasebook) -> NameHint) -> bool {
    let books = find(tools.iter().copied(), hint);
    let Some(best) = books.first().filter(|best| best.is_stateless) else { return false };
    let unknown: Vec<_> = tools.iter().filter(|tool| best.use_cases(tool).is_none()).collect();
    let may_keep_state = |tool: &&&str| {
        books.iter().any(|book| !book.is_stateless && book.use_cases(tool).is_some())
            || words(tool).iter().any(|word| STATE_WORDS.contains(&word.as_str()))
    };
    let known_share = (tools.len() - unknown.len()) as f32 / tools.len() as f32;
    known_share >= MIN_STATELESS_SHARE && !unknown.iter().any(may_keep_state)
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
    fn a_server_is_stateless_only_if_its_phrasebook_says_so_and_covers_it() {
        let is_stateless = |tools: &[&str]| is_stateless(tools, |_| NameHint::Unknown);
        let slack = ["slack_post_message", "slack_add_reaction", "slack_get_users", "slack_list_channels"];
        assert!(is_stateless(&slack));
        assert!(is_stateless(&[&slack[..], &["slack_pin_message"]].concat()));
        assert!(!is_stateless(&[&slack[..], &["slack_switch_workspace"]].concat()));
        assert!(!is_stateless(&[&slack[..], &["slack_pin_message", "slack_list_pins"]].concat()));
        assert!(!is_stateless(&["sequentialthinking"]));
        assert!(!is_stateless(&["frobnicate"]));
        assert!(!is_stateless(&[]));
        assert!(crate::keeps_no_state("mcp-server-fetch", &["fetch"]));
        assert!(!crate::keeps_no_state("warehouse", &["fetch"]));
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
