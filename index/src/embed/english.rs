//! The default model, which reads Chinese through the glossary.

use sha2::{Digest, Sha256};

use super::{Embedder, Error, adapter};
use crate::glossary;

pub(super) struct English {
    id: String,
    adapted: Box<dyn Embedder>,
}

impl English {
    pub fn new(adapted: Box<dyn Embedder>) -> Self {
        // A new adapter or glossary makes other vectors, so it must make another id.
        let glossary = glossary::FILES.iter().chain([&glossary::TRADITIONAL]);
        let hash = glossary.fold(Sha256::new_with_prefix(adapter::FILE), Sha256::chain_update).finalize();
        let version: String = hash[..6].iter().map(|byte| format!("{byte:02x}")).collect();
        Self { id: format!("{}+{version}", adapted.id()), adapted }
    }
}

impl Embedder for English {
    fn id(&self) -> &str {
        &self.id
    }

    fn replaces(&self) -> Option<&str> {
        Some(self.adapted.id())
    }

    fn embed(&self, texts: &[&str]) -> Result<Vec<Vec<f32>>, Error> {
        let texts: Vec<_> = texts.iter().map(|text| glossary::gloss(text)).collect();
        self.adapted.embed(&texts.iter().map(|text| &**text).collect::<Vec<_>>())
    }
}
