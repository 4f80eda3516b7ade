//! Wraps the default English model, so that Chinese text is translated through the glossary before it is
//! embedded.

use super::{Embedder, Error, adapter};
use crate::glossary;

pub(super) struct English {
    id: String,
    adapted: Box<dyn Embedder>,
}

impl English {
    pub fn new(adapted: Box<dyn Embedder>) -> Self {
        // The id includes the hash of the adapter and the glossary, because changing either changes the
        // vectors.
        Self { id: format!("{}+{}", adapted.id(), adapter::VERSION), adapted }
    }
}

impl Embedder for English {
    fn id(&self) -> &str {
        &self.id
    }

    fn embed(&self, texts: &[&str]) -> Result<Vec<Vec<f32>>, Error> {
        let texts: Vec<_> = texts.iter().map(|text| glossary::gloss(text)).collect();
        self.adapted.embed(&texts.iter().map(|text| &**text).collect::<Vec<_>>())
    }
}
