//! Tests the built-in engine's vectors against reference vectors from the `transformers` library, which
//! `training/reference.py` writes, and the engine's tokens against the `tokenizers` library.

use super::*;
use crate::{
    embed::{ENGLISH_MODEL, hub::tests::Silent, tokenizer},
    simd::dot,
};

#[derive(serde::Deserialize)]
struct Reference {
    model: String,
    text: String,
    vector: Vec<f32>,
}

pub async fn downloaded(name: &str) -> LocalModel {
    let model = LocalModel::new(name, None);
    if !model.is_on_disk() {
        model.download(Arc::new(Silent)).await.unwrap();
    }
    model
}

async fn check_tokenizer(name: &str) {
    let file = downloaded(name).await.variants[0].folder().unwrap().read("tokenizer.json").unwrap();
    let is_mapped = tokenizer::tests::check_against_library(&file, tokenizer::tests::TEXTS);
    assert!(is_mapped, "the vocabulary is not mapped");
}

/// Asserts that the model called `name` gives its reference vectors, whether texts come alone or in a batch.
async fn check_vectors(name: &str) {
    let lines = include_str!("reference.jsonl").lines();
    let references = lines.map(|line| serde_json::from_str::<Reference>(line).unwrap());
    let references: Vec<_> = references.filter(|reference| reference.model == name).collect();
    let texts: Vec<_> = references.iter().map(|reference| reference.text.as_str()).collect();
    let model = downloaded(name).await;
    let vectors = model.load().unwrap().embed(&texts).unwrap();
    let loaded_again = model.load().unwrap();
    assert_eq!(vectors.len(), 5);
    for (vector, Reference { text, vector: expected, .. }) in vectors.iter().zip(&references) {
        // Quantising to 8 bits lowers the cosine a little, and most for an empty text, which has only special
        // tokens.
        let min_cosine = if text.is_empty() { 0.985 } else { 0.993 };
        let cosine = dot(vector, expected);
        assert!(cosine > min_cosine, "{text:?} has a cosine of {cosine}");
        assert_eq!(loaded_again.embed(&[text]).unwrap()[0], *vector);
    }
}

#[tokio::test]
async fn the_default_tokenizer_matches_the_library() {
    check_tokenizer(DEFAULT_MODEL).await;
}

#[tokio::test]
async fn the_default_model_gives_the_reference_vectors_in_any_batch() {
    check_vectors(DEFAULT_MODEL).await;
}

#[tokio::test]
async fn a_bert_tokenizer_matches_the_library() {
    check_tokenizer(ENGLISH_MODEL).await;
}

#[tokio::test]
async fn a_bert_gives_the_reference_vectors_in_any_batch() {
    check_vectors(ENGLISH_MODEL).await;
}
