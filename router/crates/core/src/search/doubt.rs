//! Why a search may have no answer, as far as the products that it names can tell.

use toolsift_index::NamedProduct;
use toolsift_util::text::excerpt;

use crate::catalog::Catalog;

pub enum Doubt {
    /// No server is for these products.
    Absent(Vec<String>),
    /// The product's server is here, and has no such operation.
    Lacking { server: String },
}

impl Doubt {
    /// Why nothing fits. `named` comes from the index of `catalog`.
    pub fn of(catalog: &Catalog, named: &[NamedProduct]) -> Option<Self> {
        let absent = named.iter().filter(|product| product.document.is_none());
        let absent: Vec<_> = absent.map(|product| product.name.clone()).collect();
        if !absent.is_empty() {
            return Some(Self::Absent(absent));
        }
        Some(Self::Lacking { server: catalog.tools[named.first()?.document?].server.name.clone() })
    }
}

impl std::fmt::Display for Doubt {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::Absent(products) => {
                write!(f, "No server here is for {}.", excerpt(&products.join(" or "), 100))
            }
            Self::Lacking { server } => {
                write!(f, "Server {} seems to have no tool for it.", excerpt(server, 60))
            }
        }
    }
}
