//! Uses the products that a query names, such as Slack, to choose candidates and to score them.

use super::Ranker;
use crate::{
    Index, Query, product_index::Relation, products::Demand, query::QueryProduct, space::is_allowed,
};

/// A product that a query asks for.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct NamedProduct {
    /// The product's name as the query spells it.
    pub name: String,
    /// The position of a document that is a tool for the product, or `None` if there is no such document.
    pub document: Option<usize>,
}

impl Index {
    /// Returns the well-known products that `query` asks for. `allowed`, if given, lists the only documents
    /// to consider, in ascending order.
    pub fn named_products(&self, query: &Query, allowed: Option<&[usize]>) -> Vec<NamedProduct> {
        let product = |named: &QueryProduct| NamedProduct {
            name: named.written.clone(),
            document: self.serving(named, allowed).next(),
        };
        query.demanded_products().map(product).collect()
    }

    /// Returns the allowed documents that are tools for the `named` product.
    fn serving(&self, named: &QueryProduct, allowed: Option<&[usize]>) -> impl Iterator<Item = usize> {
        let documents = self.products.serving(named.product).iter().copied();
        documents.filter(move |&document| is_allowed(allowed, document))
    }
}

impl Query {
    /// Returns the products whose tools the query may want, without products that it names only incidentally.
    pub(super) fn demanded_products(&self) -> impl Iterator<Item = &QueryProduct> {
        self.products.iter().filter(|named| named.demand > Demand::Incidental)
    }
}

impl Ranker<'_> {
    /// Returns the strongest relation between `document` and any product that the query names.
    pub(super) fn closest_relation(&self, document: usize) -> Relation {
        let relation = |named: &QueryProduct| self.index.products.relation(named.product, document);
        self.query.products.iter().map(relation).max().unwrap_or(Relation::None)
    }

    /// Returns the `count` tools of the named products that are nearest to the query. These tools become
    /// candidates even if many other documents are nearer.
    pub(super) fn nearest_of_products(&self, count: usize) -> Vec<usize> {
        let Some(meaning) = self.meaning else { return Vec::new() };
        let serving = |named| self.index.serving(named, self.options.allowed);
        let mut serving: Vec<_> = self.query.products.iter().flat_map(serving).collect();
        serving.sort();
        serving.dedup();
        let nearest = meaning.space.nearest_allowed(&meaning.parts[0], count, Some(&serving));
        nearest.into_iter().map(|(document, _)| document).collect()
    }
}
