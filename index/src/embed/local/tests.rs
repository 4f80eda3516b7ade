//! Tests the built-in engine's vectors against reference vectors from ONNX Runtime, which
//! `training/reference.py` writes, and the engine's tokens against the `tokenizers` library.

use super::*;
use crate::{
    embed::{hub::tests::Silent, tokenizer},
    simd::dot,
};

#[derive(serde::Deserialize)]
struct Reference {
    text: String,
    plain: Vec<f32>,
    adapted: Vec<f32>,
}

async fn fetched(name: &str) -> LocalModel {
    let model = LocalModel::new(name, None);
    if !model.is_on_disk() {
        model.download(Arc::new(Silent)).await.unwrap();
    }
    model
}

async fn check_tokenizer(name: &str) {
    let file = fetched(name).await.variants[0].folder().unwrap().read("tokenizer.json").unwrap();
    let is_mapped = tokenizer::tests::check_against_library(&file, tokenizer::tests::TEXTS);
    assert!(is_mapped, "the vocabulary is not mapped");
}

#[tokio::test]
async fn the_english_tokenizer_matches_the_library() {
    check_tokenizer(ENGLISH_MODEL).await;
}

#[tokio::test]
#[ignore = "downloads the multilingual model"]
async fn the_multilingual_tokenizer_matches_the_library() {
    check_tokenizer(MULTILINGUAL_MODEL).await;
}

#[tokio::test]
async fn the_built_in_engine_gives_the_reference_vectors_in_any_batch() {
    let model = fetched(ENGLISH_MODEL).await;
    let lines = include_str!("reference.jsonl").lines();
    let references: Vec<Reference> = lines.map(|line| serde_json::from_str(line).unwrap()).collect();
    let texts: Vec<_> = references.iter().map(|reference| reference.text.as_str()).collect();
    let variant = &model.variants[0];
    let adapter = Adapter::built_in().unwrap();
    for adapter in [None, Some(&adapter)] {
        let load = || variant.load(&variant.folder().unwrap(), adapter).unwrap();
        let vectors = load().embed(&texts).unwrap();
        let again = load();
        assert_eq!(vectors.len(), 5);
        for (vector, Reference { text, plain, adapted }) in vectors.iter().zip(&references) {
            let (expected, other) = if adapter.is_some() { (adapted, plain) } else { (plain, adapted) };
            // Quantising to 8 bits lowers the cosine a little, and most for an empty text, which has only
            // special tokens.
            let min_cosine = if text.is_empty() { 0.985 } else { 0.993 };
            let cosine = dot(vector, expected);
            assert!(cosine > min_cosine && cosine > dot(vector, other), "{text:?} has a cosine of {cosine}");
            assert_eq!(again.embed(&[text]).unwrap()[0], *vector);
        }
    }
}
