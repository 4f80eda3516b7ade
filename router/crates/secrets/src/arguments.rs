//! A call's arguments as the audit log keeps them: without secrets, and within a size.

use serde_json::Value;
use toolsift_protocol::{wire, wire::Json};
use toolsift_util::{limits, text};

use super::{MASK, Secrets, detect::is_secret_argument, mask_strings};

/// Longer strings are recorded by their start and their length.
const STRING_BYTES: usize = 16 << 10;
const NAME_BYTES: usize = 1 << 10;
/// Of JSON within strings. What lies deeper is hidden whole.
const LAYERS: usize = 4;
/// Room for the notes that say what was left out, at every level.
const NOTES_BYTES: usize = 8 << 10;

impl Secrets {
    /// The arguments as JSON for the audit log. The values of fields with a secret's name are masked too.
    pub fn mask_arguments(&self, arguments: &Json) -> String {
        let bytes_left = limits::AUDIT_ARGUMENT_BYTES - NOTES_BYTES;
        let mut masker = Masker { secrets: self, bytes_left, layers_left: LAYERS };
        masker.value(&arguments.outline()).unwrap_or_else(|| "…".into()).to_string()
    }

    /// The arguments for a person to approve: exact, but for the secrets that cannot be ordinary words. None if they hold none.
    pub fn mask_exact_arguments(&self, arguments: &Json) -> Option<Json> {
        let Some(exact) = wire::exact_tree(arguments.text()) else {
            let masked = self.mask_distinctive(arguments.text());
            return (masked != arguments.text()).then(|| Json::or_string(&masked));
        };
        let mut masked = exact.clone();
        mask_strings(&mut masked, &|text| self.mask_distinctive(text));
        (masked != exact).then(|| Json::of(&masked))
    }
}

struct Masker<'a> {
    secrets: &'a Secrets,
    bytes_left: usize,
    layers_left: usize,
}

impl Masker<'_> {
    /// None if there is no room for it.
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
            Value::String(text) => {
                let masked = self.string(text);
                self.plain(masked.into())
            }
            Value::Number(number) if self.secrets.values.contains_key(number.as_str()) => {
                self.plain(MASK.into())
            }
            plain => self.plain(plain.clone()),
        }
    }

    fn field(&mut self, name: &str, value: &Value) -> Option<(String, Value)> {
        let masked = self.secrets.mask_record(&name[..name.floor_char_boundary(2 * NAME_BYTES)]);
        let shown = if name.len() > NAME_BYTES { text::excerpt(&masked, NAME_BYTES) } else { masked };
        self.plain(shown.as_str().into())?;
        let is_secret = !matches!(value, Value::Null | Value::Bool(_))
            && is_secret_argument(&name[name.ceil_char_boundary(name.len().saturating_sub(NAME_BYTES))..]);
        Some((shown, if is_secret { self.plain(MASK.into()) } else { self.value(value) }?))
    }

    fn string(&self, text: &str) -> String {
        // JSON is masked before it is cut, which would leave no fields to find the secrets by.
        let masked = self.json_in(text).unwrap_or_else(|| {
            self.secrets.mask_record(&text[..text.floor_char_boundary(STRING_BYTES + 1024)])
        });
        if text.len() <= STRING_BYTES {
            return masked;
        }
        format!("{}… ({} bytes in all)", &masked[..masked.floor_char_boundary(STRING_BYTES)], text.len())
    }

    /// Arguments, or a request's body, may come as a string of JSON. None if `text` is no such string.
    fn json_in(&self, text: &str) -> Option<String> {
        let inner: Value = text.trim_start().starts_with(['{', '[']).then(|| wire::tree(text).ok())??;
        let Some(layers_left) = self.layers_left.checked_sub(1) else { return Some(MASK.into()) };
        Some(match (Masker { layers_left, bytes_left: 4 * STRING_BYTES, ..*self }).value(&inner) {
            // A repeated key may hide a value from the parsed form.
            Some(masked) if masked == inner => self.secrets.mask(text),
            Some(masked) => masked.to_string(),
            None => "…".into(),
        })
    }

    fn plain(&mut self, value: Value) -> Option<Value> {
        self.spend(value.to_string().len() + 1).map(|()| value)
    }

    /// Once something has not fitted, nothing more does, so each level has one note at most.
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
        let body = json!({"password": "two words", "notes": "x".repeat(2 * STRING_BYTES)}).to_string();
        let row = Secrets::default().mask_arguments(&Json::of(&json!({"body": body})));
        assert!(row.starts_with(r#"{"body":"{\"password\":\"***\",\"notes\":\"xxx"#), "{row:.80}");
    }
}
