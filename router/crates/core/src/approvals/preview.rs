//! Shortens a call's arguments for an approval request, with the short fields first so that a long value
//! cannot hide them.

use serde_json::Value;
use toolsift_protocol::wire::Json;
use toolsift_secrets::Secrets;
use toolsift_util::text;

/// The size up to which an argument keeps its position in the preview. Longer arguments follow, shortest
/// first.
const SHORT_BYTES: usize = 300;
const MAX_STRING_BYTES: usize = 4_000;
const MAX_LIST_ITEMS: usize = 50;

/// Returns the arguments as indented JSON, with likely secrets masked and long values cut. The flag is true
/// if nothing was masked or cut.
pub fn build(arguments: &Json) -> (String, bool) {
    let mut shortened = arguments.outline();
    shorten(&mut shortened);
    let masked = Secrets::default().mask_arguments(&Json::new(&shortened));
    let shown: Value = serde_json::from_str(&masked).unwrap_or_default();
    (text::escape_unprintable(&format!("{shown:#}")), arguments.to_value().is_ok_and(|exact| exact == shown))
}

/// Cuts the long strings and lists in `value`, moves long fields last, and returns the approximate size that
/// remains.
fn shorten(value: &mut Value) -> usize {
    match value {
        Value::String(string) => {
            text::truncate_with_note(string, MAX_STRING_BYTES);
            string.len()
        }
        Value::Array(items) => {
            if let more @ 1.. = items.len().saturating_sub(MAX_LIST_ITEMS) {
                items.truncate(MAX_LIST_ITEMS);
                items.push(format!("… ({more} more items)").into());
            }
            items.iter_mut().map(shorten).sum()
        }
        Value::Object(fields) => {
            let sized = |(name, mut field): (String, Value)| (name.len() + shorten(&mut field), name, field);
            let mut sized: Vec<_> = std::mem::take(fields).into_iter().map(sized).collect();
            sized.sort_by_key(|(bytes, ..)| (*bytes).max(SHORT_BYTES));
            let total = sized.iter().map(|(bytes, ..)| bytes).sum();
            fields.extend(sized.into_iter().map(|(_, name, field)| (name, field)));
            total
        }
        _ => 8,
    }
}
