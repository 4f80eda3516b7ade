//! Compares two definitions of a tool, field by field and word by word.

use std::time::Duration;

use indexmap::IndexSet;
use serde_json::Value;
use similar::{ChangeTag, TextDiff};
use toolsift_util::text;

/// One version of a text as consecutive pieces, each with a flag that is true if the piece differs from the
/// other version.
pub type MarkedText = Vec<(String, bool)>;

pub struct ChangedField {
    /// The field's location in the tool's definition, such as `argument "path" › description`.
    pub place: String,
    /// The field's old value as JSON, or empty if the old definition lacks the field. `after` holds the new
    /// value in the same way.
    pub before: MarkedText,
    pub after: MarkedText,
}

impl ChangedField {
    /// Returns the field as diff lines: the old value after - and the new value after +, where each exists.
    pub fn lines(&self) -> impl Iterator<Item = String> {
        let versions =
            [('-', &self.before), ('+', &self.after)].into_iter().filter(|(_, pieces)| !pieces.is_empty());
        versions.map(|(sign, pieces)| {
            let value: String = pieces.iter().map(|(piece, _)| piece.as_str()).collect();
            format!("{sign} {}: {value}", self.place)
        })
    }
}

/// Returns the fields that differ between two definitions of a tool.
pub fn between(before: &Value, after: &Value) -> Vec<ChangedField> {
    let mut fields = Vec::new();
    compare(Some(before), Some(after), &mut Vec::new(), &mut fields);
    fields
}

fn compare<'a>(
    before: Option<&'a Value>,
    after: Option<&'a Value>,
    path: &mut Vec<&'a str>,
    found: &mut Vec<ChangedField>,
) {
    if let (Some(Value::Object(before)), Some(Value::Object(after))) = (before, after) {
        for key in before.keys().chain(after.keys()).collect::<IndexSet<_>>() {
            path.push(key);
            compare(before.get(key), after.get(key), path, found);
            path.pop();
        }
    } else if before != after {
        let [before, after] =
            [before, after].map(|value| value.map(text::printable_json).unwrap_or_default());
        let (before, after) = mark_words(&before, &after);
        found.push(ChangedField { place: location(path), before, after });
    }
}

fn location(path: &[&str]) -> String {
    let place = match path {
        ["inputSchema", "properties", name, rest @ ..] => {
            [&[&*format!("argument \"{name}\"")], rest].concat().join(" › ")
        }
        ["inputSchema", "properties"] => "arguments".into(),
        ["inputSchema", "required"] => "required arguments".into(),
        _ => path.join(" › "),
    };
    text::one_line(&text::escape_unprintable(&place))
}

/// Splits text into the units that the diff compares: runs of ASCII letters and digits, and single other
/// characters, since Chinese has no spaces between words.
fn words(text: &str) -> Vec<&str> {
    let mut words = Vec::new();
    for piece in text.split_inclusive(|c: char| !c.is_ascii_alphanumeric()) {
        let word_end = piece.find(|c: char| !c.is_ascii_alphanumeric()).unwrap_or(piece.len());
        let (word, separator) = piece.split_at(word_end);
        words.extend([word, separator].into_iter().filter(|part| !part.is_empty()));
    }
    words
}

fn mark_words(before: &str, after: &str) -> (MarkedText, MarkedText) {
    let [before, after] = [before, after].map(words);
    let diff = TextDiff::configure().timeout(Duration::from_millis(200)).diff_slices(&before, &after);
    let without = |tag| {
        let mut pieces = MarkedText::new();
        for change in diff.iter_all_changes().filter(|change| change.tag() != tag) {
            let differs = change.tag() != ChangeTag::Equal;
            match pieces.last_mut() {
                Some((piece, last_differs)) if *last_differs == differs => piece.push_str(change.value()),
                _ => pieces.push((change.value().to_owned(), differs)),
            }
        }
        pieces
    };
    (without(ChangeTag::Insert), without(ChangeTag::Delete))
}
