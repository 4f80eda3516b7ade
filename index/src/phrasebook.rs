//! Requests that the tools of well-known servers serve, and finding a server's book.

use std::{collections::HashMap, sync::LazyLock};

use xxhash_rust::xxh3::xxh3_64;

use crate::terms::words;

/// A line of what the server is known as, then a row for each use of a tool: its name and phrasings.
const FILES: &[&str] = include!(concat!(env!("OUT_DIR"), "/phrasebook.rs"));
const KNOWN_AS: &str = "# known as:";
/// How much of the server, or of the book, must be in the other.
const OVERLAP: f32 = 0.6;
/// Many servers have a `create_issue`. Shared names must add up to this many that no other book has.
const OWN_NAMES: f32 = 3.0;

/// A hash of a tool's name. Every process holds thousands, and most never need one's text.
type Key = u64;

pub(crate) struct Book {
    pub known_as: Vec<&'static str>,
    /// Each tool's uses. A use is its phrasings, separated by tabs.
    tools: HashMap<Key, Box<[&'static str]>>,
}

pub(crate) static BOOKS: LazyLock<Vec<Book>> =
    LazyLock::new(|| FILES.iter().map(|file| Book::parse(file)).collect());

/// Each tool with each book that has it, in order.
static HOLDERS: LazyLock<Vec<(Key, usize)>> = LazyLock::new(|| {
    let pairs =
        BOOKS.iter().zip(0..).flat_map(|(book, number)| book.tools.keys().map(move |tool| (*tool, number)));
    let mut holders = Vec::from_iter(pairs);
    holders.sort_unstable();
    holders
});

fn holders(tool: Key) -> &'static [(Key, usize)] {
    let rest = &HOLDERS[HOLDERS.partition_point(|(other, _)| *other < tool)..];
    &rest[..rest.partition_point(|(other, _)| *other == tool)]
}

/// Some servers let their user choose a case style.
fn key(tool: &str) -> Key {
    xxh3_64(words(tool).concat().as_bytes())
}

impl Book {
    fn parse(file: &'static str) -> Self {
        let mut lines = file.lines();
        let names = lines.next().unwrap_or_default().trim_start_matches(KNOWN_AS).split(',');
        let mut tools = HashMap::<_, Vec<_>>::new();
        for (tool, phrasings) in lines.filter_map(|row| row.split_once('\t')) {
            tools.entry(key(tool)).or_default().push(phrasings);
        }
        let tools = tools.into_iter().map(|(tool, uses)| (tool, Box::from(&uses[..]))).collect();
        Self { known_as: names.map(str::trim).filter(|name| !name.is_empty()).collect(), tools }
    }

    pub fn uses(&self, tool: &str) -> Option<&[&'static str]> {
        self.tools.get(&key(tool)).map(|uses| &**uses)
    }
}

/// What a server's name says about a book.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Hint {
    SameProduct,
    OtherProduct,
    Nothing,
}

/// The books of a server with these `tools`, best first. A gateway to many servers has many.
pub(crate) fn books_for<'a>(
    tools: impl ExactSizeIterator<Item = &'a str>,
    hint: impl Fn(&Book) -> Hint,
) -> Vec<&'static Book> {
    let count = tools.len();
    let mut overlaps = vec![(0, 0.0); BOOKS.len()];
    for holders in tools.map(|tool| holders(key(tool))) {
        for &(_, book) in holders {
            overlaps[book] = (overlaps[book].0 + 1, overlaps[book].1 + (holders.len() as f32).recip());
        }
    }
    let fits = |(book, (shared, own)): &(&Book, (usize, f32))| {
        let overlap = *shared as f32 / count.min(book.tools.len()) as f32;
        let is_identical = *shared == count.max(book.tools.len());
        *shared > 0
            && match hint(book) {
                Hint::SameProduct => true,
                // Rivals copy each other's names.
                Hint::OtherProduct => overlap >= 0.9 && *own >= 2.0 * OWN_NAMES,
                Hint::Nothing => {
                    (overlap >= OVERLAP && *own >= OWN_NAMES) || (is_identical && (count > 1 || *own >= 1.0))
                }
            }
    };
    let mut books: Vec<_> = BOOKS.iter().zip(overlaps).filter(fits).collect();
    books.sort_by_key(|(_, (shared, _))| std::cmp::Reverse(*shared));
    books.into_iter().map(|(book, _)| book).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn found(tools: &[&str], hint: Hint) -> Vec<&'static str> {
        books_for(tools.iter().copied(), |_| hint).iter().map(|book| book.known_as[0]).collect()
    }

    #[test]
    fn the_books_are_whole() {
        assert!(BOOKS.len() >= 80 && BOOKS.iter().map(|book| book.tools.len()).sum::<usize>() >= 4_000);
        for (file, book) in FILES.iter().zip(&*BOOKS) {
            assert!(file.starts_with(KNOWN_AS) && !book.known_as.is_empty(), "{file:.200}");
            for row in file.lines().skip(1) {
                assert_eq!(row.split('\t').filter(|field| !field.trim().is_empty()).count(), 5, "{row}");
            }
        }
    }

    #[test]
    fn a_book_is_found_by_names_that_are_its_own() {
        let newer =
            ["slackPostMessage", "slack.add_reaction", "slack_get_users", "slack_list_channels", "pin"];
        assert_eq!(found(&newer, Hint::Nothing), ["slack"]);
        assert_eq!(found(&newer, Hint::OtherProduct), [""; 0]);
        assert_eq!(found(&["create_issue", "get_issue", "list_issues"], Hint::Nothing), [""; 0]);
        assert_eq!(found(&["get_current_time", "convert_time"], Hint::Nothing).len(), 1);
    }
}
