//! JSON from outside. It is kept as text, and parsed only within limits.

use std::borrow::Cow;

use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Value, value::RawValue};
use toolsift_util::limits;

use super::Payload;

/// One value, as the text that arrived.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Json(Box<RawValue>);

/// Why a text was not parsed.
#[derive(Debug, thiserror::Error)]
pub enum Unparsed {
    #[error("it is past the nesting limit of {} levels", limits::NESTING)]
    TooDeep,
    #[error("it is past the limit of {0} values")]
    TooMany(usize),
    #[error("it has a key that starts with {RESERVED}")]
    Reserved,
    #[error(transparent)]
    Invalid(#[from] serde_json::Error),
}

/// serde_json reads an object that starts with such a key as another value, such as a number.
const RESERVED: &str = "$serde_json::private";

/// What parsing a text would make of it, found in one pass that keeps nothing.
#[derive(Debug, Default, PartialEq)]
pub struct Shape {
    pub depth: usize,
    /// An empty list or object counts as two.
    pub values: usize,
    /// The items or fields of the outermost value.
    width: usize,
    /// Where each key opens that serde_json would misread.
    reserved_keys: Vec<usize>,
}

impl Shape {
    pub fn of(text: &str) -> Self {
        let (mut shape, bytes) = (Self { values: 1, ..Self::default() }, text.as_bytes());
        let (mut at, mut depth, mut at_first_key) = (0, 0usize, false);
        while let Some(&byte) = bytes.get(at) {
            match byte {
                b'"' => {
                    let end = end_of_string(bytes, at);
                    let is_reserved = |key: String| key.starts_with(RESERVED);
                    if std::mem::take(&mut at_first_key) && matches!(bytes.get(at + 1), Some(b'$' | b'\\')) {
                        let key = text.get(at..=end).and_then(|key| serde_json::from_str(key).ok());
                        shape.reserved_keys.extend(key.is_some_and(is_reserved).then_some(at));
                    }
                    at = end;
                }
                b'[' | b'{' | b',' => {
                    depth += usize::from(byte != b',');
                    at_first_key = byte == b'{';
                    shape.depth = shape.depth.max(depth);
                    shape.values += 1;
                    shape.width += usize::from(depth == 1);
                }
                b']' | b'}' => depth = depth.saturating_sub(1),
                _ => {}
            }
            at += 1;
        }
        shape
    }

    fn check(&self) -> Result<(), Unparsed> {
        match self {
            Self { depth, .. } if *depth > limits::NESTING => Err(Unparsed::TooDeep),
            Self { reserved_keys, .. } if !reserved_keys.is_empty() => Err(Unparsed::Reserved),
            Self { values, .. } if *values > limits::TREE_VALUES => {
                Err(Unparsed::TooMany(limits::TREE_VALUES))
            }
            _ => Ok(()),
        }
    }
}

/// Where the string that opens at `at` closes.
fn end_of_string(bytes: &[u8], mut at: usize) -> usize {
    while let Some(found) = bytes.get(at + 1..).and_then(|rest| memchr::memchr2(b'"', b'\\', rest)) {
        at += found + 1;
        if bytes[at] == b'"' {
            return at;
        }
        at += 1;
    }
    bytes.len()
}

/// Parses the whole of `text`. Half of a surrogate pair becomes U+FFFD.
pub fn tree<T: DeserializeOwned>(text: &str) -> Result<T, Unparsed> {
    Ok(serde_json::from_str(&within_limits(text)?)?)
}

/// Parses the whole of `text`, if it is within the limits and writing it again would change no value.
pub fn exact_tree(text: &str) -> Option<Value> {
    Shape::of(text).check().ok()?;
    serde_json::from_str(text).ok()
}

/// `text`, ready to be parsed whole.
pub fn within_limits(text: &str) -> Result<Cow<'_, str>, Unparsed> {
    Shape::of(text).check()?;
    Ok(without_lone_surrogates(text))
}

/// Parses the top level of `text`, which may have `most` items or fields, into a type that keeps those as text.
pub fn top_level<'a, T: Deserialize<'a>>(text: &'a str, most: usize) -> Result<T, Unparsed> {
    if text.len() > most && Shape::of(text).width > most {
        return Err(Unparsed::TooMany(most));
    }
    Ok(serde_json::from_str(text)?)
}

/// `json` with each half of a surrogate pair, as JavaScript leaves when it cuts a string, made U+FFFD.
pub fn without_lone_surrogates(json: &str) -> Cow<'_, str> {
    static ESCAPES: std::sync::LazyLock<regex::Regex> = std::sync::LazyLock::new(|| {
        regex::Regex::new(r"(?i-u)(\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}|\\\\)|\\ud[89a-f][0-9a-f]{2}")
            .expect("this pattern is valid")
    });
    if !json.contains("\\ud") && !json.contains("\\uD") {
        return json.into();
    }
    ESCAPES.replace_all(json, |found: &regex::Captures| {
        found.get(1).map_or("\u{fffd}", |kept| kept.as_str()).to_owned()
    })
}

impl Json {
    pub fn of(value: &impl Serialize) -> Self {
        Self(serde_json::value::to_raw_value(value).unwrap_or_default())
    }

    pub fn parse(text: &str) -> serde_json::Result<Self> {
        serde_json::from_str(text)
    }

    /// `text` parsed, or else as a string.
    pub fn or_string(text: &str) -> Self {
        Self::parse(text).unwrap_or_else(|_| Self::of(&text))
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

    /// What it says, if it is a string.
    pub fn string(&self) -> Option<String> {
        self.text().starts_with('"').then(|| tree(self.text()).ok())?
    }

    pub fn tree(&self) -> Result<Value, Unparsed> {
        tree(self.text())
    }

    pub fn fields(&self) -> Option<Payload> {
        self.is_object().then(|| Payload::parse(self.text()).ok())?
    }

    /// The same value with no repeated key and no needless escape, so that a person, the log and a
    /// server all read it alike. What cannot be parsed exactly stays as it is.
    pub fn normalized(self) -> Self {
        exact_tree(self.text()).map_or(self, |value| Self::of(&value))
    }

    /// The parsed value. If it is past the limits, its large parts are told by their sizes.
    pub fn outline(&self) -> Value {
        const LEVELS: usize = 3;
        let (text, keys) = (self.text(), Shape::of(self.text()).reserved_keys);
        let readable = (!keys.is_empty()).then(|| {
            // A space before it makes such a key an ordinary one, so it hides nothing.
            let cuts = [vec![0], keys.iter().map(|at| at + 1).collect(), vec![text.len()]].concat();
            Self::parse(&cuts.windows(2).map(|cut| &text[cut[0]..cut[1]]).collect::<Vec<_>>().join(" ")).ok()
        });
        readable.flatten().as_ref().unwrap_or(self).outline_within(&mut { limits::TREE_VALUES }, LEVELS)
    }

    fn outline_within(&self, values_left: &mut usize, levels: usize) -> Value {
        let shape = Shape::of(self.text());
        if let (Ok(()), Some(left)) = (shape.check(), values_left.checked_sub(shape.values)) {
            *values_left = left;
            return serde_json::from_str(&without_lone_surrogates(self.text())).unwrap_or_default();
        }
        let Some(fields) = (levels > 0 && shape.width < *values_left).then(|| self.fields()).flatten() else {
            return format!("… ({} bytes of JSON)", self.text().len()).into();
        };
        *values_left -= shape.width;
        fields.into_iter().map(|(key, value)| (key, value.outline_within(values_left, levels - 1))).collect()
    }
}

/// About how much memory a parsed value takes.
pub fn weight(value: &Value) -> usize {
    const VALUE_BYTES: usize = 128;
    VALUE_BYTES
        + match value {
            Value::String(text) => text.len(),
            Value::Number(number) => number.as_str().len(),
            Value::Array(items) => items.iter().map(weight).sum(),
            Value::Object(fields) => weight_of_fields(fields),
            Value::Null | Value::Bool(_) => 0,
        }
}

pub fn weight_of_fields(fields: &super::Object) -> usize {
    fields.iter().map(|(key, value)| key.len() + weight(value)).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_shape_skips_what_is_inside_strings() {
        let shape = Shape::of(r#"{"a,[": [1, {"b": "\\"}, "\"]{"], "c": 2}"#);
        assert_eq!(shape, Shape { depth: 3, values: 7, width: 2, reserved_keys: Vec::new() });
    }

    #[test]
    fn json_hidden_under_serdes_own_key_is_not_parsed() {
        for key in ["$serde_json::private::Number", r"\u0024serde_json::private::Number"] {
            let json = Json::parse(&format!(r#"[{{ "{key}": "1"}}]"#)).unwrap();
            assert!(matches!(json.tree(), Err(Unparsed::Reserved)));
            assert_eq!(json.clone().normalized().text(), json.text());
            assert_eq!(json.outline().to_string(), r#"[{" $serde_json::private::Number":"1"}]"#);
        }
    }

    #[test]
    fn an_outline_keeps_the_small_fields() {
        let json = Json::of(&serde_json::json!({"a": {"rows": vec![0; 300_000], "b": 1}, "c": "d"}));
        assert_eq!(json.outline().to_string(), r#"{"a":{"rows":"… (600001 bytes of JSON)","b":1},"c":"d"}"#);
    }
}
