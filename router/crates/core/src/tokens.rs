//! Counts prompt tokens with OpenAI's `o200k_base` tokenizer. Other vendors' tokenizers give slightly
//! different counts.

use toolsift_protocol::wire::Era;

use crate::catalog::Tool;

/// The most bytes of text that are tokenized at once. The tokenizer panics on a very long run of one kind of
/// character, so longer text is split.
const PIECE_BYTES: usize = 16 << 10;

/// Returns the number of prompt tokens in `text`.
pub fn count(mut text: &str) -> usize {
    let mut tokens = 0;
    while !text.is_empty() {
        let piece = &text[..text.floor_char_boundary(PIECE_BYTES)];
        // A new token starts at the space after a word, so splitting the text there does not change the
        // count.
        let cut = piece.rfind(' ').map(|space| piece[..space].trim_end().len());
        let end = cut.filter(|cut| *cut > PIECE_BYTES / 2 && piece.len() < text.len()).unwrap_or(piece.len());
        tokens += tiktoken_rs::o200k_base_singleton().encode_ordinary(&text[..end]).len();
        text = &text[end..];
    }
    tokens
}

/// Returns the prompt tokens of the fields of a tool definition that a model sees: the name, the description
/// and the input schema.
pub fn of_definition(definition: &serde_json::Value) -> usize {
    let shown = ["name", "description", "inputSchema"].map(|key| (key.to_owned(), definition[key].clone()));
    count(&serde_json::Value::Object(shown.into_iter().collect()).to_string())
}

/// Returns the number of prompt tokens that `tool` takes in a tool list.
pub fn of_tool(tool: &Tool) -> usize {
    of_definition(&tool.listed(Era::Legacy).into())
}
