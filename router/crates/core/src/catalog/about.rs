//! Picks the informative parts of what a server says about itself: its own names and its instructions.

use toolsift_index::words;
use toolsift_protocol::tool::Listing;

use super::Server;

/// Words that may surround a server's name without saying anything, as in "Welcome to the Acme MCP server".
const FILLER: [&str; 14] = [
    "a", "an", "context", "for", "is", "mcp", "model", "protocol", "server", "servers", "the", "this", "to",
    "welcome",
];
/// Instructions that are longer than this are taken to say more than the server's name.
const MAX_EMPTY_INSTRUCTION_BYTES: usize = 200;
/// The start of the MCP Registry's names for GitHub users. It must not make a server look like GitHub's own.
const GITHUB_NAMESPACE: &str = "io.github.";

/// Returns the words of `text` that are not filler.
fn content_words(text: &str) -> Vec<String> {
    words(text).into_iter().filter(|word| !FILLER.contains(&word.as_str())).collect()
}

/// Returns true if `text` has a word that is neither filler nor part of one of `names`.
fn adds_to(text: &str, names: &[&str]) -> bool {
    let words = content_words(text);
    let names: Vec<_> = names.iter().map(|name| content_words(name)).collect();
    // The words are also compared without their breaks, so that "GitHub" repeats "github".
    let is_a_name = names.iter().any(|name| name.concat() == words.concat());
    !is_a_name && words.iter().any(|word| names.iter().all(|name| !name.contains(word)))
}

/// Returns the names that a server gives itself, except those that add no word to `configured_name` or to an
/// earlier name.
pub(super) fn own_names<'a>(configured_name: &'a str, listing: &'a Listing) -> Vec<&'a str> {
    let mut known = vec![configured_name];
    for name in &listing.names {
        let name = name.strip_prefix(GITHUB_NAMESPACE).unwrap_or(name);
        if adds_to(name, &known) {
            known.push(name);
        }
    }
    known.split_off(1)
}

/// Returns the text by which the search index knows a server: the server's own names, and then `description`.
pub(super) fn indexed_description(configured_name: &str, listing: &Listing, description: &str) -> String {
    let mut parts = own_names(configured_name, listing);
    parts.extend(Some(description).filter(|text| !text.is_empty()));
    parts.join(". ")
}

impl Server {
    /// Returns the server's instructions, unless they are blank or only repeat the server's name.
    pub fn instructions(&self) -> Option<&str> {
        let instructions = self.listing.instructions.trim();
        let names: Vec<_> = self.listing.names.iter().chain([&self.name]).map(String::as_str).collect();
        let is_informative =
            instructions.len() > MAX_EMPTY_INSTRUCTION_BYTES || adds_to(instructions, &names);
        is_informative.then_some(instructions)
    }
}
