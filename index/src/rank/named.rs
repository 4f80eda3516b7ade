//! What follows from the products that a query names.

use super::{Evidence, Search};
use crate::{Index, Query, offers::Tie, products::Role, query::Named};

const SERVES_WEIGHT: f32 = 0.15;
const MENTIONS_WEIGHT: f32 = 0.05;

/// A product that a query asks for.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct NamedProduct {
    /// As the query writes it.
    pub name: String,
    /// A document that is for it, if any is.
    pub document: Option<usize>,
}

impl Index {
    /// The well-known products that `query` asks for. `among` is as in [`Options`](crate::Options).
    pub fn named_products(&self, query: &Query, among: Option<&[usize]>) -> Vec<NamedProduct> {
        let options = crate::Options { among, ..Default::default() };
        let search = Search { index: self, query, meanings: &[], options: &options };
        let product = |named: &Named| {
            let document = search.serving(named).next();
            NamedProduct { name: named.written.clone(), document }
        };
        search.demands().map(product).collect()
    }
}

impl Search<'_> {
    pub(super) fn demands(&self) -> impl Iterator<Item = &Named> {
        self.query.products.iter().filter(|named| named.role > Role::Aside)
    }

    fn tie(&self, named: &Named, document: usize) -> Tie {
        self.index.offers.tie(named.product, document)
    }

    fn serving(&self, named: &Named) -> impl Iterator<Item = usize> {
        self.index.offers.serving(named.product).iter().copied().filter(|&document| self.allows(document))
    }

    pub(super) fn closest_tie(&self, document: usize) -> Tie {
        self.query.products.iter().map(|named| self.tie(named, document)).max().unwrap_or(Tie::None)
    }

    /// A named product's best documents are candidates, however many others are nearer.
    pub(super) fn nearest_of_products(&self, count: usize) -> Vec<usize> {
        let Some(main) = self.meanings.last() else { return Vec::new() };
        let mut tied: Vec<_> = self.query.products.iter().flat_map(|named| self.serving(named)).collect();
        tied.sort();
        tied.dedup();
        let nearest = main.space.nearest_among(&main.parts[0], count, Some(&tied));
        nearest.into_iter().map(|(document, _)| document).collect()
    }

    pub(super) fn add_products(&self, evidence: &mut [Evidence], candidates: &[usize]) {
        for (evidence, &document) in evidence.iter_mut().zip(candidates).filter(|_| self.options.words) {
            evidence.product = match self.closest_tie(document) {
                Tie::Serves => SERVES_WEIGHT,
                Tie::Mentions => MENTIONS_WEIGHT,
                Tie::None => 0.0,
            };
        }
    }
}
