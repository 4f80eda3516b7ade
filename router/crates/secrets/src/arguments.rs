//! Masks the secrets in a call's arguments, for the audit log and for approval requests.

use serde_json::Value;
use toolsift_protocol::wire::{self, Json};
use toolsift_util::{limits, text};

use super::{MASK, Secrets, detect::is_secret_argument, mask_strings};

/// The most bytes of one string argument that the audit log stores. A longer string is truncated, and its
/// full length is noted.
const MAX_STRING_BYTES: usize = 16 << 10;
/// The most bytes of an argument's name that the audit log stores.
const MAX_NAME_BYTES: usize = 1 << 10;
/// How many levels of JSON encoded inside strings are searched for secrets. Deeper JSON is masked entirely.
const MAX_ENCODING_DEPTH: usize = 4;
/// The bytes of an audit record's size limit that are reserved for notes such as "(3 more fields)".
const NOTES_BYTES: usize = 8 << 10;

impl Secrets {
    /// Returns a call's arguments as JSON for the audit log, with secrets masked and within the log's size
    /// limit. A field with a name such as `password` is masked whatever its value is.
    pub fn mask_arguments(&self, arguments: &Json) -> String {
        let bytes_left = limits::AUDIT_ARGUMENT_BYTES - NOTES_BYTES;
        let mut masker = Masker { secrets: self, bytes_left, depth_left: MAX_ENCODING_DEPTH };
        masker.value(&arguments.outline()).unwrap_or_else(|| "…".into()).to_string()
    }

    /// Returns a call's arguments for a person to approve. Nothing is truncated, and only secrets that
    /// cannot be ordinary words are masked. Returns `None` if there is nothing to mask.
    pub fn mask_exact_arguments(&self, arguments: &Json) -> Option<Json> {
        let Some(exact) = wire::parse_exact(arguments.text()) else {
            let masked = self.mask_distinctive(arguments.text());
            return (masked != arguments.text()).then(|| Json::parse_or_string(&masked));
        };
        let mut masked = exact.clone();
        mask_strings(&mut masked, &|text| self.mask_distinctive(text));
        (masked != exact).then(|| Json::new(&masked))
    }
}

/// Copies a JSON value for the audit log, masking secrets and stopping when the byte budget is spent.
struct Masker<'a> {
    secrets: &'a Secrets,
    bytes_left: usize,
    depth_left: usize,
}

impl Masker<'_> {
    /// Returns a masked copy of `value`, or `None` if the byte budget is spent.
    fn value(&mut self, value: &Value) -> Option<Value> {
        match value {
            Value::Object(fields) => {
                self.spend(3)?;
                let mut kept: wire::Object =
                    fields.iter().map_while(|(name, value)| self.field(name, value)).collect();
                if let more @ 1.. = fields.len() - kept.len() {
                    kept.insert("…".into(), format!("({more} more fields)").into());
                }
                Some(kept.into())
            }
            Value::Array(items) => {
                self.spend(3)?;
                let mut kept: Vec<_> = items.iter().map_while(|item| self.value(item)).collect();
                if let more @ 1.. = items.len() - kept.len() {
                    kept.push(format!("… ({more} more items)").into());
                }
                Some(kept.into())
            }
            Value::String(text) => self.charge(self.string(text).into()),
            Value::Number(number) if self.secrets.values.contains_key(number.as_str()) => {
                self.charge(MASK.into())
            }
            scalar => self.charge(scalar.clone()),
        }
    }

    fn field(&mut self, name: &str, value: &Value) -> Option<(String, Value)> {
        let masked = self.secrets.mask_record(&name[..name.floor_char_boundary(2 * MAX_NAME_BYTES)]);
        let shown = if name.len() > MAX_NAME_BYTES { text::excerpt(&masked, MAX_NAME_BYTES) } else { masked };
        self.charge(shown.as_str().into())?;
        let name_end = &name[name.ceil_char_boundary(name.len().saturating_sub(MAX_NAME_BYTES))..];
        let is_secret = !matches!(value, Value::Null | Value::Bool(_)) && is_secret_argument(name_end);
        Some((shown, if is_secret { self.charge(MASK.into()) } else { self.value(value) }?))
    }

    fn string(&self, text: &str) -> String {
        // A string of JSON is masked before it is truncated, because truncated JSON cannot be parsed to
        // find the fields with secret names.
        let start = &text[..text.floor_char_boundary(MAX_STRING_BYTES + 1024)];
        let masked = self.encoded_json(text).unwrap_or_else(|| self.secrets.mask_record(start));
        if text.len() <= MAX_STRING_BYTES {
            return masked;
        }
        format!("{}… ({} bytes in all)", &masked[..masked.floor_char_boundary(MAX_STRING_BYTES)], text.len())
    }

    /// Masks a string that holds a JSON object or array, such as the body of an HTTP request. Returns
    /// `None` for any other string.
    fn encoded_json(&self, text: &str) -> Option<String> {
        let inner: Value =
            text.trim_start().starts_with(['{', '[']).then(|| wire::parse_json(text).ok())??;
        let Some(depth_left) = self.depth_left.checked_sub(1) else { return Some(MASK.into()) };
        let mut masker = Masker { depth_left, bytes_left: 4 * MAX_STRING_BYTES, ..*self };
        Some(match masker.value(&inner) {
            // The original text is masked too, since parsing drops the first value of a repeated key, and that
            // value may hold a secret.
            Some(masked) if masked == inner => self.secrets.mask(text),
            Some(masked) => masked.to_string(),
            None => "…".into(),
        })
    }

    /// Charges the size of `value` to the byte budget. Returns `value` if it fits.
    fn charge(&mut self, value: Value) -> Option<Value> {
        self.spend(value.to_string().len() + 1).map(|()| value)
    }

    /// Takes `bytes` from the budget, and returns `None` if the budget is spent. After one failure every
    /// later call fails too, so each object or array gets at most one note about omitted members.
    fn spend(&mut self, bytes: usize) -> Option<()> {
        self.bytes_left = self.bytes_left.saturating_sub(bytes);
        (self.bytes_left > 0).then_some(())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_password_is_masked_in_a_string_of_json_that_is_cut() {
        let body = json!({"password": "two words", "notes": "x".repeat(2 * MAX_STRING_BYTES)}).to_string();
        let row = Secrets::default().mask_arguments(&Json::new(&json!({"body": body})));
        assert!(row.starts_with(r#"{"body":"{\"password\":\"***\",\"notes\":\"xxx"#), "{row:.80}");
    }
}
