//! Tests the memory-mapped vocabulary against the `tokenizers` library.

use proptest::{prelude::*, test_runner::TestRunner};
use serde_json::Value;

use super::*;

/// Asserts that the tokenizer in `file` matches the library on many strings generated from the regular
/// expression `texts`. Returns true if the tokenizer used a memory-mapped vocabulary.
pub fn check_against_library(file: &[u8], texts: &str) -> bool {
    const MAX_LENGTH: usize = 24;
    let own = Tokenizer::new(Arc::new(MappedCache::in_memory(&pack(file))), MAX_LENGTH).unwrap();
    let mut library = tokenizers::Tokenizer::from_bytes(file).unwrap();
    let truncation = TruncationParams { max_length: MAX_LENGTH, ..Default::default() };
    library.with_padding(None).with_truncation(Some(truncation)).unwrap();
    let compare = |text: String| {
        prop_assert_eq!(own.encode(&text).unwrap(), library.encode(&*text, true).unwrap().get_ids().to_vec());
        Ok(())
    };
    let config = ProptestConfig { cases: 1_000, ..Default::default() };
    TestRunner::new(config).run(&prop::string::string_regex(texts).unwrap(), compare).unwrap();
    own.scheme.is_some()
}

/// A regular expression that generates test texts: words of several scripts, accents, special tokens, a very
/// long word, and arbitrary characters.
pub const TEXTS: &str = "( |list|Files|unbelievably|Straße|naïve|删除|文件|файлы|ファイル|[a-z]{1,9}|[0-9_./-]{1,4}|\\[SEP\\]|<mask>|</s>|x{101}|\\PC|\\s){0,14}";

fn file(model: Value, added: &str) -> Vec<u8> {
    let added = json!({"id": 0, "content": added, "special": true, "single_word": false, "lstrip": false, "rstrip": false, "normalized": false});
    let file = json!({"added_tokens": [added], "pre_tokenizer": {"type": "WhitespaceSplit"}, "model": model});
    file.to_string().into()
}

#[test]
fn unigram_takes_the_likeliest_split_and_joins_unknown_characters() {
    let tokens = ["<unk>", "a", "b", "ab", "bc", "abc", "é", "a", "dd"];
    let scores = [0.0, -2.0, -2.0, -4.0, -1.5, -9.0, -3.0, -1.0, -1.0];
    let vocab = Vec::from_iter(tokens.into_iter().zip(scores));
    let model = json!({"type": "Unigram", "unk_id": 0, "vocab": vocab});
    assert!(check_against_library(&file(model.clone(), "<unk>"), "([abcdé猫 ]|<unk>){0,30}"));
}

#[test]
fn byte_pairs_are_mapped_only_if_the_vocabulary_implies_the_merges() {
    let is_mapped = |merges: Value| {
        let vocab = json!({"a": 0, "b": 1, "c": 2, "bc": 3, "ab": 4, "abc": 5});
        let model = json!({"type": "BPE", "ignore_merges": true, "vocab": vocab, "merges": merges});
        check_against_library(&file(model, "<new>"), "([abcx ]|<new>){0,20}")
    };
    assert!(is_mapped(json!([["b", "c"], ["a", "b"], ["a", "bc"], ["ab", "c"]])));
    assert!(!is_mapped(json!([["a", "b"], ["b", "c"], ["a", "bc"], ["ab", "c"]])));
    assert!(!is_mapped(json!([["b", "c"], ["a", "b"], ["ab", "c"]])));
}

#[test]
fn another_kind_of_model_is_left_to_the_library() {
    let model = json!({"type": "BPE", "vocab": {"<s>": 0, "a": 1, "b": 2, "ab": 3}, "merges": ["a b"]});
    assert!(!check_against_library(&file(model, "<s>"), "[ab ]{0,12}"));
}
