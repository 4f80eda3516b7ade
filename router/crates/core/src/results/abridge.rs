//! Shortens a result's structured content in a way that still satisfies the tool's `outputSchema`.
//!
//! Some hosts show a model only the structured content, so a note about the cut is placed inside that
//! content.

use serde_json::Value;
use toolsift_protocol::{
    tool::schema::SchemaChecker,
    wire::{self, JsonSample},
};

const MAX_ITEMS: usize = 256;
/// The most fields that an object can have and still keep them all. A larger object is cut like a list.
const RECORD_FIELDS: usize = 64;
/// The length in characters up to which a string is never cut.
const UNTOUCHED_CHARS: usize = 150;
const NOTE_START: &str = "[Shortened: ";
const NOTE_FIELD: &str = "toolsift";

/// Shortens the JSON in `structured` to at most `bytes`, including a note that ends with `how_to_read`.
/// Returns `None` if no short form satisfies `schema`.
pub fn abridge(structured: &str, schema: Value, bytes: usize, how_to_read: &str) -> Option<Value> {
    let size = structured.len();
    let note =
        format!("{NOTE_START}lists and texts here are cut, and the whole has {size} bytes. {how_to_read}]");
    let checker = SchemaChecker::new(schema);
    let sample = JsonSample::parse(structured, MAX_ITEMS)?;
    let budget = bytes.saturating_sub(note.len() + 30);
    // Strings and lists shrink together, so that both one long string and many short rows can fill the
    // budget.
    let shrink = |&(items, chars): &(usize, usize)| {
        (items > 0).then(|| (items * 2 / 3, (chars * 4 / 5).max(UNTOUCHED_CHARS + 1)))
    };
    let sizes = std::iter::successors(Some((MAX_ITEMS, budget.max(UNTOUCHED_CHARS + 1))), shrink);
    sizes
        .filter_map(|(items, chars)| cut(&sample, items, chars, &mut { budget }))
        .filter(|value| value.to_string().len() <= budget)
        .flat_map(|value| [in_own_field(value.clone(), &note), in_longest_text(value, &note)])
        .flatten()
        .find(|value| checker.surely_fits(value, &still_holds))
}

/// Copies `sample` with at most `items` entries in each list and `chars` characters in each string. Subtracts
/// the bytes used from `budget`, and returns `None` if that runs out.
fn cut(sample: &JsonSample, items: usize, chars: usize, budget: &mut usize) -> Option<Value> {
    *budget = budget.checked_sub(1)?;
    match sample {
        JsonSample::List { items: all, .. } => {
            all.iter().take(items).map(|item| cut(item, items, chars, budget)).collect()
        }
        JsonSample::Object { fields, length } => {
            let kept = fields.iter().take(if *length > RECORD_FIELDS { items } else { *length });
            kept.map(|(key, value)| Some((key, cut(value, items, chars, budget)?))).collect()
        }
        JsonSample::Whole(raw) if raw.starts_with('"') => {
            let text: String = wire::parse_json(raw).ok()?;
            let end = text.char_indices().nth(chars).map(|(end, _)| end);
            let text = end.map(|end| format!("{}…", &text[..end])).unwrap_or(text);
            *budget = budget.checked_sub(text.len())?;
            Some(text.into())
        }
        JsonSample::Whole(raw) => {
            *budget = budget.checked_sub(raw.len())?;
            wire::parse_json(raw).ok()
        }
    }
}

/// Adds `note` to an object as a new field. Returns `None` if `value` is not an object, or already has that
/// field.
fn in_own_field(mut value: Value, note: &str) -> Option<Value> {
    value.as_object_mut()?.insert(NOTE_FIELD.into(), note.into()).is_none().then_some(value)
}

/// Appends `note` to the longest string in `value`. Returns `None` if there is no string.
fn in_longest_text(mut value: Value, note: &str) -> Option<Value> {
    fn longest(value: &mut Value) -> Option<&mut String> {
        match value {
            Value::String(text) => Some(text),
            Value::Array(items) => items.iter_mut().filter_map(longest).max_by_key(|text| text.len()),
            Value::Object(fields) => fields.values_mut().filter_map(longest).max_by_key(|text| text.len()),
            _ => None,
        }
    }
    longest(&mut value)?.extend([" ", note]);
    Some(value)
}

/// Returns true if a schema `keyword` that the uncut result satisfied certainly still holds for `value`,
/// which may have been cut or given the note.
fn still_holds(keyword: &str, rule: &Value, value: &Value) -> bool {
    let bound = rule.as_f64().unwrap_or(f64::NAN);
    match (keyword, value) {
        // The schema checker has already found a branch of the `oneOf` that the value satisfies.
        ("oneOf", _) => true,
        ("minLength", Value::String(text)) => text.chars().count() as f64 >= bound,
        ("maxLength", Value::String(text)) => text.chars().count() as f64 <= bound,
        (_, Value::String(text)) => text.chars().count() <= UNTOUCHED_CHARS && !text.contains(NOTE_START),
        ("minItems", Value::Array(items)) => items.len() as f64 >= bound,
        ("maxItems", Value::Array(_)) => true,
        ("uniqueItems" | "prefixItems", Value::Array(items)) => {
            items.iter().all(|item| item.to_string().chars().count() <= UNTOUCHED_CHARS)
        }
        ("propertyNames", Value::Object(_)) => *rule == serde_json::json!({"type": "string"}),
        _ => !value.is_array() && !value.is_object(),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    proptest! {
        #[test]
        fn abridged_content_is_short_valid_and_marked_as_cut(rows in 1..400usize, chars in 0..3000usize, least in 0..3usize, is_open: bool) {
            let row = json!({"properties": {"at": {"pattern": "^[0-9]+$"}, "text": {"type": "string"}}, "required": ["at", "text"]});
            let schema = json!({"properties": {"rows": {"items": row, "minItems": least.min(rows)}}, "additionalProperties": is_open});
            let whole = json!({"rows": vec![json!({"at": "", "text": "天".repeat(chars + 2)}); rows]}).to_string().replace("\"\"", "\"1\"");
            let short = abridge(&whole, schema.clone(), 4000, "x").unwrap();
            prop_assert!(jsonschema::is_valid(&schema, &short));
            prop_assert!(short.to_string().len() <= 4000 && short.to_string().contains("[Shortened"));
        }
    }

    #[test]
    fn a_string_with_a_format_is_never_changed() {
        let schema = json!({"properties": {"u": {"format": "uri"}}, "additionalProperties": false});
        assert_eq!(abridge(&json!({"u": "a".repeat(9000)}).to_string(), schema, 4000, "x"), None);
    }
}
