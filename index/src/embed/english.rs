//! The default model, which reads Chinese through the glossary.

use super::{Embedder, Error, adapter};
use crate::glossary;

pub(super) struct English {
    id: String,
    adapted: Box<dyn Embedder>,
}

impl English {
    pub fn new(adapted: Box<dyn Embedder>) -> Self {
        // A new adapter or glossary makes other vectors, so it must make another id.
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
