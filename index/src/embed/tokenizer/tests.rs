//! The mapped vocabulary against the library's own.

use proptest::{prelude::*, test_runner::TestRunner};
use serde_json::Value;

use super::*;

/// Whether the vocabulary was mapped, once `file` has cut many `texts` as the library does.
pub fn agrees(file: &[u8], texts: &str) -> bool {
    const MAX_LENGTH: usize = 24;
    let own = Tokenizer::new(Arc::new(Kept::in_memory(&pack(file))), MAX_LENGTH).unwrap();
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

/// Words of several scripts, marks, special tokens, a very long word, and anything at all.
pub const TEXTS: &str = "( |list|Files|unbelievably|Straße|naïve|删除|文件|файлы|ファイル|[a-z]{1,9}|[0-9_./-]{1,4}|\\[SEP\\]|<mask>|</s>|x{101}|\\PC|\\s){0,14}";

fn file(model: Value, added: &str) -> Vec<u8> {
    let added = json!({"id": 0, "content": added, "special": true, "single_word": false, "lstrip": false, "rstrip": false, "normalized": false});
    let file = json!({"added_tokens": [added], "pre_tokenizer": {"type": "WhitespaceSplit"}, "model": model});
    file.to_string().into()
}

#[test]
fn unigram_takes_the_likeliest_cut_and_joins_unknown_characters() {
    let vocab = json!([
        ["<unk>", 0.0],
        ["a", -2.0],
        ["b", -2.0],
        ["ab", -4.0],
        ["bc", -1.5],
        ["abc", -9.0],
        ["é", -3.0],
        ["a", -1.0],
        ["dd", -1.0]
    ]);
    let model = json!({"type": "Unigram", "unk_id": 0, "vocab": vocab});
    assert!(agrees(&file(model.clone(), "<unk>"), "([abcdé猫 ]|<unk>){0,30}"));
    assert!(!agrees(&file(model, "<new>"), "([ab ]|<new>){0,9}"));
}

#[test]
fn another_kind_of_model_is_left_to_the_library() {
    let model = json!({"type": "BPE", "vocab": {"<s>": 0, "a": 1, "b": 2, "ab": 3}, "merges": ["a b"]});
    assert!(!agrees(&file(model, "<s>"), "[ab ]{0,12}"));
}
