//! Handles untrusted JSON. The JSON is kept as text, and is parsed only after a scan shows that it is
//! within the limits on depth and size.

use std::borrow::Cow;

use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Value, value::RawValue};
use toolsift_util::{limits, text};

use super::Payload;

/// One valid JSON value, kept as unparsed text.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Json(Box<RawValue>);

/// The reason why a JSON text was not parsed.
#[derive(Debug, thiserror::Error)]
pub enum JsonError {
    #[error("it is past the nesting limit of {} levels", limits::NESTING)]
    TooDeep,
    #[error("it is past the limit of {0} values")]
    TooMany(usize),
    #[error("it has a key that starts with {RESERVED}")]
    Reserved,
    #[error(transparent)]
    Invalid(#[from] serde_json::Error),
}

/// The prefix of serde_json's internal keys. serde_json misreads an object whose first key has this prefix
/// as another kind of value, such as a number.
const RESERVED: &str = "$serde_json::private";

/// Measurements of a JSON text, taken in one pass without parsing the text into values.
#[derive(Debug, Default, PartialEq)]
pub(super) struct Shape {
    pub depth: usize,
    /// The number of JSON values in the text. An empty array or object counts as two.
    values: usize,
    /// The number of items or fields in the outermost array or object.
    width: usize,
    /// The byte offsets of the object keys that serde_json would mistake for its own internal keys.
    reserved_keys: Vec<usize>,
}

impl Shape {
    pub fn measure(text: &str) -> Self {
        let bytes = text.as_bytes();
        let mut shape = Self { values: 1, ..Self::default() };
        let mut position = 0;
        let mut depth = 0usize;
        let mut is_first_key = false;
        while let Some(&byte) = bytes.get(position) {
            match byte {
                b'"' => {
                    let end = end_of_string(bytes, position);
                    if std::mem::take(&mut is_first_key) && text.get(position..=end).is_some_and(is_reserved)
                    {
                        shape.reserved_keys.push(position);
                    }
                    position = end;
                }
                b'[' | b'{' | b',' => {
                    depth += usize::from(byte != b',');
                    is_first_key = byte == b'{';
                    shape.depth = shape.depth.max(depth);
                    shape.values += 1;
                    shape.width += usize::from(depth == 1);
                }
                b']' | b'}' => depth = depth.saturating_sub(1),
                _ => {}
            }
            position += 1;
        }
        shape
    }

    fn check(&self) -> Result<(), JsonError> {
        match self {
            _ if self.depth > limits::NESTING => Err(JsonError::TooDeep),
            _ if !self.reserved_keys.is_empty() => Err(JsonError::Reserved),
            _ if self.values > limits::JSON_VALUES => Err(JsonError::TooMany(limits::JSON_VALUES)),
            _ => Ok(()),
        }
    }
}

/// Returns true if a quoted JSON key starts with serde_json's internal prefix, even if escapes disguise
/// that.
fn is_reserved(quoted_key: &str) -> bool {
    matches!(quoted_key.as_bytes().get(1), Some(b'$' | b'\\'))
        && serde_json::from_str::<String>(quoted_key).is_ok_and(|key| key.starts_with(RESERVED))
}

/// Returns the offset of the quote that closes the JSON string which opens at `position`, or the length
/// of `bytes` if the string is not closed.
fn end_of_string(bytes: &[u8], mut position: usize) -> usize {
    while let Some(found) = bytes.get(position + 1..).and_then(|rest| memchr::memchr2(b'"', b'\\', rest)) {
        position += found + 1;
        if bytes[position] == b'"' {
            return position;
        }
        position += 1;
    }
    bytes.len()
}

/// Parses a JSON text completely, if it is within the limits on depth and size. A lone UTF-16 surrogate
/// becomes U+FFFD.
pub fn parse_json<T: DeserializeOwned>(text: &str) -> Result<T, JsonError> {
    Ok(serde_json::from_str(&prepare_for_parsing(text)?)?)
}

/// Parses a JSON text completely and without loss. Returns `None` if the text is invalid, is past the
/// limits, or contains a lone surrogate, which parsing would have to replace.
pub fn parse_exact(text: &str) -> Option<Value> {
    Shape::measure(text).check().ok()?;
    serde_json::from_str(text).ok()
}

/// Checks a JSON text against the limits on depth and size, and returns the text with lone surrogates
/// replaced, so that serde_json can parse it safely.
pub fn prepare_for_parsing(text: &str) -> Result<Cow<'_, str>, JsonError> {
    Shape::measure(text).check()?;
    Ok(without_lone_surrogates(text))
}

/// Parses only the outermost array or object of `text`, into a type `T` that keeps the members as text.
/// Fails if there are more than `max_members` members.
pub fn parse_top_level<'a, T: Deserialize<'a>>(text: &'a str, max_members: usize) -> Result<T, JsonError> {
    if text.len() > max_members && Shape::measure(text).width > max_members {
        return Err(JsonError::TooMany(max_members));
    }
    Ok(serde_json::from_str(text)?)
}

/// Replaces each escaped lone UTF-16 surrogate in `json` with U+FFFD. JavaScript servers produce lone
/// surrogates when they truncate a string in the middle of an emoji.
pub fn without_lone_surrogates(json: &str) -> Cow<'_, str> {
    static ESCAPES: std::sync::LazyLock<regex::Regex> = std::sync::LazyLock::new(|| {
        text::regex(r"(?i-u)(\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}|\\\\)|\\ud[89a-f][0-9a-f]{2}")
    });
    if !json.contains("\\ud") && !json.contains("\\uD") {
        return json.into();
    }
    ESCAPES.replace_all(json, |found: &regex::Captures| {
        found.get(1).map_or("\u{fffd}", |kept| kept.as_str()).to_owned()
    })
}

impl Json {
    pub fn new(value: &impl Serialize) -> Self {
        Self(serde_json::value::to_raw_value(value).unwrap_or_default())
    }

    pub fn parse(text: &str) -> serde_json::Result<Self> {
        serde_json::from_str(text)
    }

    /// Returns `text` as JSON if it is valid JSON, and otherwise as a JSON string.
    pub fn parse_or_string(text: &str) -> Self {
        Self::parse(text).unwrap_or_else(|_| Self::new(&text))
    }

    pub fn text(&self) -> &str {
        self.0.get()
    }

    pub fn is_null(&self) -> bool {
        self.text() == "null"
    }

    pub fn is_object(&self) -> bool {
        self.text().starts_with('{')
    }

    /// Returns the decoded string, if this JSON value is a string.
    pub fn string(&self) -> Option<String> {
        self.text().starts_with('"').then(|| parse_json(self.text()).ok())?
    }

    /// Parses the JSON text, if it is within the limits on depth and size.
    pub fn to_value(&self) -> Result<Value, JsonError> {
        parse_json(self.text())
    }

    /// Splits a JSON object into its fields, whose values stay unparsed. Returns `None` for any other
    /// value.
    pub fn fields(&self) -> Option<Payload> {
        self.is_object().then(|| Payload::parse(self.text()).ok())?
    }

    /// Rewrites the JSON without repeated keys or needless escapes, so that an approver, the audit log and
    /// the server all read the same value. JSON that cannot be parsed without loss is returned unchanged.
    pub fn normalized(self) -> Self {
        parse_exact(self.text()).map_or(self, |value| Self::new(&value))
    }

    /// Parses the JSON for display or inspection, and never fails. A part that is past the parsing limits
    /// is replaced with a string that gives the part's size.
    pub fn outline(&self) -> Value {
        const LEVELS: usize = 3;
        let mut values_left = limits::JSON_VALUES;
        self.with_reserved_keys_renamed().as_ref().unwrap_or(self).outline_within(&mut values_left, LEVELS)
    }

    /// Puts a space before each key that serde_json would mistake for its own, so that such a key cannot
    /// hide data from an outline. Returns `None` if there is no such key.
    fn with_reserved_keys_renamed(&self) -> Option<Self> {
        let text = self.text();
        let keys = Some(Shape::measure(text).reserved_keys).filter(|keys| !keys.is_empty())?;
        let cuts = [vec![0], keys.iter().map(|quote| quote + 1).collect(), vec![text.len()]].concat();
        let pieces: Vec<_> = cuts.windows(2).map(|cut| &text[cut[0]..cut[1]]).collect();
        Self::parse(&pieces.join(" ")).ok()
    }

    fn outline_within(&self, values_left: &mut usize, levels: usize) -> Value {
        let shape = Shape::measure(self.text());
        if shape.check().is_ok() && shape.values <= *values_left {
            *values_left -= shape.values;
            return serde_json::from_str(&without_lone_surrogates(self.text())).unwrap_or_default();
        }
        let fields = if levels > 0 && shape.width < *values_left { self.fields() } else { None };
        let Some(fields) = fields else { return format!("… ({} bytes of JSON)", self.text().len()).into() };
        *values_left -= shape.width;
        fields.into_iter().map(|(key, value)| (key, value.outline_within(values_left, levels - 1))).collect()
    }
}

/// Estimates how many bytes of memory a parsed JSON value takes.
pub fn memory_size(value: &Value) -> usize {
    const VALUE_BYTES: usize = 128;
    let content_bytes = match value {
        Value::String(text) => text.len(),
        Value::Number(number) => number.as_str().len(),
        Value::Array(items) => items.iter().map(memory_size).sum(),
        Value::Object(fields) => object_memory_size(fields),
        Value::Null | Value::Bool(_) => 0,
    };
    VALUE_BYTES + content_bytes
}

/// Estimates how many bytes of memory the fields of a parsed JSON object take.
pub fn object_memory_size(fields: &super::Object) -> usize {
    fields.iter().map(|(key, value)| key.len() + memory_size(value)).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_shape_skips_what_is_inside_strings() {
        let shape = Shape::measure(r#"{"a,[": [1, {"b": "\\"}, "\"]{"], "c": 2}"#);
        assert_eq!(shape, Shape { depth: 3, values: 7, width: 2, reserved_keys: Vec::new() });
    }

    #[test]
    fn json_hidden_under_serdes_own_key_is_not_parsed() {
        for key in ["$serde_json::private::Number", r"\u0024serde_json::private::Number"] {
            let json = Json::parse(&format!(r#"[{{ "{key}": "1"}}]"#)).unwrap();
            assert!(matches!(json.to_value(), Err(JsonError::Reserved)));
            assert_eq!(json.clone().normalized().text(), json.text());
            assert_eq!(json.outline().to_string(), r#"[{" $serde_json::private::Number":"1"}]"#);
        }
    }

    #[test]
    fn an_outline_keeps_the_small_fields() {
        let json = Json::new(&serde_json::json!({"a": {"rows": vec![0; 300_000], "b": 1}, "c": "d"}));
        assert_eq!(json.outline().to_string(), r#"{"a":{"rows":"… (600001 bytes of JSON)","b":1},"c":"d"}"#);
    }
}
