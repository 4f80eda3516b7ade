//! Explains why a search found no good match, from the well-known products, such as Jira, that the query
//! names.

use toolsift_index::Query;
use toolsift_util::text::excerpt;

use super::Snapshot;

/// The likely reason why no tool matches a query that names a product.
#[derive(Debug, thiserror::Error)]
pub enum NoMatchReason {
    /// The catalog has no server for the products with these names.
    #[error("No server here is for {}.", excerpt(&.0.join(" or "), 100))]
    NoServer(Vec<String>),
    /// The catalog has the product's server, but that server has no tool for the requested operation.
    #[error("Server {} seems to have no tool for it.", excerpt(.server, 60))]
    NoTool { server: String },
}

impl NoMatchReason {
    /// Returns the reason why no tool matches `query`, or None if the query names no well-known product.
    /// `visible` limits the check to the tools at those positions in the index.
    pub(super) fn find(snapshot: &Snapshot, query: &Query, visible: Option<&[usize]>) -> Option<Self> {
        let products = snapshot.index.named_products(query, visible);
        let absent = products.iter().filter(|product| product.document.is_none());
        let absent: Vec<_> = absent.map(|product| product.name.clone()).collect();
        if !absent.is_empty() {
            return Some(Self::NoServer(absent));
        }
        let tool = &snapshot.catalog.tools[products.first()?.document?];
        (!tool.is_own()).then(|| Self::NoTool { server: tool.server.name.clone() })
    }
}
