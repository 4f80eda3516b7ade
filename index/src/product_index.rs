//! Records which documents serve or mention each well-known product.

use std::collections::{HashMap, HashSet};

use crate::{
    Document,
    phrasebook::{NameHint, Phrasebook},
    products::{Demand, Mention, ProductName, mentions},
    terms::words,
};

/// The table of product suites. Each line has the words that name a server for the whole suite, and then the
/// suite's products, separated by tabs.
const SUITES: &str = include_str!("../data/suites.tsv");
/// How many bytes at the start of a description are searched for products. The start says what a tool is for,
/// while later text often names other products as examples.
const MAX_PROSE_BYTES: usize = 400;

/// The positions of the documents that serve one product, and of those that mention it, both in ascending
/// order.
#[derive(Default)]
struct ProductDocuments {
    serving: Vec<usize>,
    mentioning: Vec<usize>,
}

/// How closely a document is related to a product, from weakest to strongest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Relation {
    None,
    /// The document's description names the product.
    Mentions,
    /// The document, or its whole group, is a tool for the product.
    Serves,
}

#[derive(Default)]
pub(crate) struct ProductIndex(HashMap<ProductName, ProductDocuments>);

/// Returns the products in a server's name. There even an ordinary word, such as "linear", counts as a
/// product.
fn in_name(name: &str) -> HashSet<ProductName> {
    let both = format!("{name} . {}", words(name).join(" "));
    mentions(&both).iter().map(|mention| mention.product).collect()
}

/// Returns the products in a tool's name. There an ordinary word counts as a product only as a prefix:
/// `slack_post` names a product, but `list_teams` does not.
fn in_tool_name(name: &str) -> HashSet<ProductName> {
    let spaced = words(name).join(" ");
    let is_product = |mention: &&Mention| !mention.is_doubtful || spaced.starts_with(mention.written);
    mentions(&spaced).iter().filter(is_product).map(|mention| mention.product).collect()
}

/// Returns the products of each suite that the name of a `group` refers to.
fn in_suites(group: &str) -> impl Iterator<Item = ProductName> {
    let own = words(group);
    let suites = SUITES.lines().filter_map(|line| line.split_once('\t'));
    let suites =
        suites.filter(move |(names, _)| names.split(' ').any(|name| own.iter().any(|word| word == name)));
    suites.flat_map(|(_, products)| products.split('\t')).flat_map(in_name)
}

/// Returns the products that the start of a description clearly names.
fn in_prose(text: &str) -> HashSet<ProductName> {
    let found = mentions(&text[..text.floor_char_boundary(MAX_PROSE_BYTES)]);
    found.iter().filter(|mention| !mention.is_doubtful).map(|mention| mention.product).collect()
}

/// Returns a function that tells whether the name of a `group` refers to the same product as a phrasebook.
pub(crate) fn name_hints(group: &str) -> impl Fn(&Phrasebook) -> NameHint {
    let named = in_name(group);
    let is_brand =
        mentions(&words(group).join(" ")).iter().any(|mention| mention.demand > Demand::Incidental);
    move |book| match book.known_as.iter().any(|name| !in_name(name).is_disjoint(&named)) {
        true => NameHint::SameProduct,
        false if is_brand => NameHint::OtherProduct,
        false => NameHint::Unknown,
    }
}

/// Returns true if the built-in phrasebook knows that the MCP server with this name and these tools keeps no
/// state between calls. Clients can share such a server, and a restart loses nothing.
pub fn keeps_no_state(server: &str, tools: &[&str]) -> bool {
    let distinctive =
        |name: &str| Vec::from_iter(words(name).into_iter().filter(|word| word != "mcp" && word != "server"));
    let own_name = distinctive(server);
    let by_product = name_hints(server);
    // A plain name such as "fetch" is no product's, and yet it identifies the server.
    let hint = |book: &Phrasebook| match book.known_as.iter().any(|name| distinctive(name) == own_name) {
        true => NameHint::SameProduct,
        false => by_product(book),
    };
    crate::phrasebook::is_stateless(tools, hint)
}

impl ProductIndex {
    /// Adds the documents of one group, whose positions are `members`. Call [`finish`](Self::finish) after
    /// the last group.
    pub fn add(&mut self, documents: &[Document], members: &[usize], books: &[&Phrasebook]) {
        let first = &documents[members[0]];
        let mut served = in_name(&first.group);
        // A name such as "google-maps" refers to one product, not to the whole Google suite.
        if !served.iter().any(|product| product.contains(' ')) {
            served.extend(in_suites(&first.group));
        }
        served.extend(in_prose(&first.group_description));
        served.extend(books.iter().flat_map(|book| &book.known_as).flat_map(|name| in_name(name)));
        let mut counts = HashMap::<_, usize>::new();
        for &member in members {
            for product in in_tool_name(&documents[member].name) {
                self.0.entry(product).or_default().serving.push(member);
            }
            for product in in_prose(&documents[member].description) {
                self.0.entry(product).or_default().mentioning.push(member);
                *counts.entry(product).or_default() += 1;
            }
        }
        // A group serves a product that most of the group's tools mention.
        counts.retain(|_, count| 2 * *count > members.len());
        served.extend(counts.into_keys());
        for product in served {
            self.0.entry(product).or_default().serving.extend(members);
        }
    }

    /// Sorts the lists of documents, so that lookups can use binary search.
    pub fn finish(&mut self) {
        for found in self.0.values_mut() {
            found.serving.sort_unstable();
            found.serving.dedup();
            found.mentioning.sort_unstable();
        }
    }

    /// Returns the positions of the documents that serve `product`, individually or through their group.
    pub fn serving(&self, product: ProductName) -> &[usize] {
        self.0.get(product).map_or(&[], |found| &found.serving)
    }

    pub fn relation(&self, product: ProductName, document: usize) -> Relation {
        let has = |list: &[usize]| list.binary_search(&document).is_ok();
        match self.0.get(product) {
            Some(found) if has(&found.serving) => Relation::Serves,
            Some(found) if has(&found.mentioning) => Relation::Mentions,
            _ => Relation::None,
        }
    }
}
