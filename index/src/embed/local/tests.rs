//! The built-in engine against vectors from ONNX Runtime, which `training/reference.py` writes,
//! and its tokens against the `tokenizers` library.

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

async fn cuts_text_as_the_library_does(name: &str) {
    let file = fetched(name).await.forms[0].folder().unwrap().read("tokenizer.json").unwrap();
    assert!(tokenizer::tests::agrees(&file, tokenizer::tests::TEXTS), "the vocabulary is not mapped");
}

#[tokio::test]
async fn the_english_tokenizer_cuts_text_as_the_library_does() {
    cuts_text_as_the_library_does(ENGLISH_MODEL).await;
}

#[tokio::test]
#[ignore = "downloads the multilingual model"]
async fn the_multilingual_tokenizer_cuts_text_as_the_library_does() {
    cuts_text_as_the_library_does(MULTILINGUAL_MODEL).await;
}

#[tokio::test]
async fn the_built_in_engine_gives_the_reference_vectors_in_any_batch() {
    let model = fetched(ENGLISH_MODEL).await;
    let lines = include_str!("reference.jsonl").lines();
    let references: Vec<Reference> = lines.map(|line| serde_json::from_str(line).unwrap()).collect();
    let texts: Vec<_> = references.iter().map(|reference| reference.text.as_str()).collect();
    let (form, adapter) = (&model.forms[0], Adapter::shipped().unwrap());
    for adapter in [None, Some(&adapter)] {
        let load = || form.load(&form.folder().unwrap(), adapter).unwrap();
        let (vectors, again) = (load().embed(&texts).unwrap(), load());
        assert_eq!(vectors.len(), 5);
        for (vector, Reference { text, plain, adapted }) in vectors.iter().zip(&references) {
            let (expected, other) = if adapter.is_some() { (adapted, plain) } else { (plain, adapted) };
            // Rounding to 8 bits costs this much, and most where there are only the model's own tokens.
            let (cosine, least) = (dot(vector, expected), if text.is_empty() { 0.985 } else { 0.993 });
            assert!(cosine > least && cosine > dot(vector, other), "{text:?} has a cosine of {cosine}");
            assert_eq!(again.embed(&[text]).unwrap()[0], *vector);
        }
    }
}
