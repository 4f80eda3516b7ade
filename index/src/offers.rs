//! Which documents are for which products.

use std::collections::{HashMap, HashSet};

use crate::{
    Document,
    phrasebook::{Book, Hint},
    products::{Mention, Product, Role, mentions},
    terms::words,
};

/// A line for each family of products: the words that a server for all of them goes by, then each.
const SUITES: &str = include_str!("../data/suites.tsv");
/// A description says early what it is for. Later it gives examples.
const LEAD_BYTES: usize = 400;

/// Each list is in ascending order.
#[derive(Default)]
struct Offer {
    serving: Vec<usize>,
    mentioning: Vec<usize>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Tie {
    None,
    /// Its description names the product.
    Mentions,
    /// It, or its whole group, is for the product.
    Serves,
}

#[derive(Default)]
pub(crate) struct Offers(HashMap<Product, Offer>);

/// In a server's name, even an ordinary word is meant as a product.
fn in_name(name: &str) -> HashSet<Product> {
    let both = format!("{name} . {}", words(name).join(" "));
    mentions(&both).iter().map(|mention| mention.product).collect()
}

/// In a tool's name an ordinary word is a product only as a prefix: `slack_post`, but not `list_teams`.
fn in_tool_name(name: &str) -> HashSet<Product> {
    let spaced = words(name).join(" ");
    let is_product = |mention: &&Mention| !mention.is_doubtful || spaced.starts_with(mention.written);
    mentions(&spaced).iter().filter(is_product).map(|mention| mention.product).collect()
}

fn in_suites(group: &str) -> impl Iterator<Item = Product> {
    let own = words(group);
    let suites = SUITES.lines().filter_map(|line| line.split_once('\t'));
    let suites =
        suites.filter(move |(names, _)| names.split(' ').any(|name| own.iter().any(|word| word == name)));
    suites.flat_map(|(_, products)| products.split('\t')).flat_map(in_name)
}

fn in_prose(text: &str) -> HashSet<Product> {
    let found = mentions(&text[..text.floor_char_boundary(LEAD_BYTES)]);
    found.iter().filter(|mention| !mention.is_doubtful).map(|mention| mention.product).collect()
}

/// Compares books with a group's name.
pub(crate) fn hints(group: &str) -> impl Fn(&Book) -> Hint {
    let named = in_name(group);
    let is_brand = mentions(&words(group).join(" ")).iter().any(|mention| mention.role > Role::Aside);
    move |book| match book.known_as.iter().any(|name| !in_name(name).is_disjoint(&named)) {
        true => Hint::SameProduct,
        false if is_brand => Hint::OtherProduct,
        false => Hint::Nothing,
    }
}

impl Offers {
    /// Notes one group, whose documents are at `members`. Call [`finish`](Self::finish) after the last.
    pub fn add(&mut self, documents: &[Document], members: &[usize], books: &[&Book]) {
        let first = &documents[members[0]];
        let mut served = in_name(&first.group);
        // "google-maps" is one product, and not the whole family.
        if !served.iter().any(|product| product.contains(' ')) {
            served.extend(in_suites(&first.group));
        }
        served.extend(in_prose(&first.group_description));
        served.extend(books.iter().flat_map(|book| &book.known_as).flat_map(|name| in_name(name)));
        let mut counts = HashMap::<_, usize>::new();
        for &member in members {
            let (named, described) =
                (in_tool_name(&documents[member].name), in_prose(&documents[member].description));
            named.iter().for_each(|product| self.0.entry(product).or_default().serving.push(member));
            described.iter().for_each(|product| self.0.entry(product).or_default().mentioning.push(member));
            described.into_iter().for_each(|product| *counts.entry(product).or_default() += 1);
        }
        served.extend(
            counts.into_iter().filter(|(_, count)| 2 * count > members.len()).map(|(product, _)| product),
        );
        served.into_iter().for_each(|product| self.0.entry(product).or_default().serving.extend(members));
    }

    pub fn finish(&mut self) {
        for offer in self.0.values_mut() {
            offer.serving.sort_unstable();
            offer.serving.dedup();
            offer.mentioning.sort_unstable();
        }
    }

    /// The documents that are for `product`, or whose whole group is.
    pub fn serving(&self, product: Product) -> &[usize] {
        self.0.get(product).map_or(&[], |offer| &offer.serving)
    }

    pub fn tie(&self, product: Product, document: usize) -> Tie {
        let has = |list: &[usize]| list.binary_search(&document).is_ok();
        match self.0.get(product) {
            Some(offer) if has(&offer.serving) => Tie::Serves,
            Some(offer) if has(&offer.mentioning) => Tie::Mentions,
            _ => Tie::None,
        }
    }
}
