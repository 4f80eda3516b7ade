//! Infers a JSON Schema from sample values, to describe what a tool's results look like. The schema holds
//! field names and types, and never any of the sampled data.

use indexmap::IndexSet;
use serde_json::{Value, json};
use toolsift_util::text;

use super::{SignatureDetail, required, signature};
use crate::wire::{self, JsonSample};

/// The most fields of an object that is treated as a record. A larger object is treated as a map, whose
/// keys are data and stay out of the inferred schema.
const MAX_FIELDS: usize = 60;

/// Says whether an inferred schema has a `length` keyword, with the number of items, on each array that is not
/// inside another array or a map.
#[derive(Clone, Copy, PartialEq)]
pub enum ArrayLengths {
    Shown,
    Hidden,
}

/// Infers a JSON Schema from a sample.
pub fn infer(sample: &JsonSample, lengths: ArrayLengths) -> Value {
    match sample {
        JsonSample::List { items, length } => {
            let mut schema = json!({"type": ["array"], "items": infer_common(items).unwrap_or(json!({}))});
            if lengths == ArrayLengths::Shown {
                schema["length"] = (*length).into();
            }
            schema
        }
        JsonSample::Object { fields, length } if is_map(fields, *length) => {
            let values = fields.iter().map(|(_, value)| value);
            json!({"type": ["object"], "additionalProperties": infer_common(values)})
        }
        JsonSample::Object { fields, .. } => {
            let properties: Value = fields.iter().map(|(key, value)| (key, infer(value, lengths))).collect();
            let names: Vec<_> = fields.iter().map(|(key, _)| key).collect();
            json!({"type": ["object"], "properties": properties, "required": names})
        }
        JsonSample::Whole(text) => json!({"type": [match text.bytes().next() {
            Some(b'"') => "string",
            Some(b't' | b'f') => "boolean",
            Some(b'n') => "null",
            Some(b'[') => "array",
            Some(b'{') => "object",
            _ => "number",
        }]}),
    }
}

/// Infers one schema that fits all of `samples`. Returns `None` if there are no samples.
fn infer_common<'a>(samples: impl IntoIterator<Item = &'a JsonSample<'a>>) -> Option<Value> {
    samples.into_iter().map(|sample| infer(sample, ArrayLengths::Hidden)).reduce(merge)
}

/// Returns true if an object's keys seem to be data, such as ids, paths or addresses, and not field names.
fn is_map(fields: &[(String, JsonSample)], length: usize) -> bool {
    let is_name = |key: &str| {
        let key = key.trim_start_matches(['$', '@']);
        key.len() <= 48
            && !key.starts_with(char::is_numeric)
            && key.matches(char::is_numeric).count() <= 3
            && key.chars().all(|c| c.is_alphanumeric() || "_-".contains(c))
    };
    let keys_of = |(_, value): &(String, JsonSample)| match value {
        JsonSample::Object { fields, .. } => {
            Some(fields.iter().map(|(key, _)| key.clone()).collect::<Vec<_>>())
        }
        _ => None,
    };
    let holds_records = length > 1
        && keys_of(&fields[0])
            .is_some_and(|first| fields.iter().all(|field| keys_of(field).as_ref() == Some(&first)));
    length > MAX_FIELDS || holds_records || !fields.iter().all(|(key, _)| is_name(key))
}

/// Merges two inferred schemas into a schema that accepts the values of both. A field that only one of the
/// schemas has becomes optional.
pub fn merge(mut a: Value, mut b: Value) -> Value {
    if !a.is_object() || !b.is_object() {
        return if a.is_object() { a } else { b };
    }
    let types: IndexSet<_> = wire::items(&a["type"]).chain(wire::items(&b["type"])).cloned().collect();
    let required_names: Value = match (a["required"].is_array(), b["required"].is_array()) {
        (true, true) => required(&a).filter(|name| required(&b).any(|other| other == *name)).collect(),
        _ => required(&a).chain(required(&b)).collect(),
    };
    let mut properties = wire::object(a["properties"].take());
    for (name, other) in wire::object(b["properties"].take()) {
        let own = properties.entry(name).or_insert(Value::Null);
        *own = merge(own.take(), other);
    }
    let items = merge(a["items"].take(), b["items"].take());
    let mut others = merge(a["additionalProperties"].take(), b["additionalProperties"].take());
    let mut schema = json!({"type": Vec::from_iter(types)});
    if others.is_object() || properties.len() > MAX_FIELDS {
        others = properties.into_values().fold(others, merge);
    } else if wire::items(&schema["type"]).any(|name| name == "object") {
        schema["properties"] = properties.into();
        schema["required"] = required_names;
    }
    for (key, value) in [("items", items), ("additionalProperties", others)] {
        if value.is_object() {
            schema[key] = value;
        }
    }
    if schema["type"][0].is_null() { json!({}) } else { schema }
}

/// Formats a schema as a TypeScript-like type with no descriptions, on one line of at most `bytes`.
pub fn outline(schema: &Value, bytes: usize) -> String {
    let signature = signature(schema, SignatureDetail { description_bytes: 0, expands_optional: true });
    let mut line = String::new();
    for part in signature.lines().map(str::trim) {
        let separator = match part {
            _ if line.is_empty() || line.ends_with('{') || part.starts_with('}') => "",
            _ if part.starts_with("type ") => "; ",
            _ => ", ",
        };
        line.extend([separator, part]);
    }
    text::excerpt(&line, bytes)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn schema_of(value: &Value, lengths: ArrayLengths) -> Value {
        infer(&JsonSample::parse(&value.to_string(), 64).unwrap(), lengths)
    }

    #[test]
    fn field_names_are_shown_and_keys_that_are_data_are_not() {
        let value = json!({
            "rows": [{"id": 1, "tags": []}, {"id": null, "tags": ["a"], "名": "x"}],
            "by_mail": {"ann@example.com": 1},
            "by_name": {"ann": {"age": 1}, "bob": {"age": 2}},
        });
        assert_eq!(
            outline(&schema_of(&value, ArrayLengths::Shown), 500),
            "{rows: {id: number | null, tags: string[], 名?: string}[] (length 2), by_mail: {[key: string]: number}, by_name: {[key: string]: {age: number}}}"
        );
    }

    fn values() -> impl Strategy<Value = Value> {
        let leaf = prop_oneof![Just(json!(null)), Just(json!(true)), Just(json!(7)), Just(json!("secret"))];
        leaf.prop_recursive(4, 24, 3, |inner| {
            prop_oneof![
                prop::collection::vec(inner.clone(), 0..3).prop_map(Value::from),
                prop::collection::btree_map("[abc1]", inner, 0..3).prop_map(|fields| json!(fields)),
            ]
        })
    }

    proptest! {
        #[test]
        fn a_merged_schema_fits_both_values_and_holds_neither(a in values(), b in values()) {
            let schema = merge(schema_of(&a, ArrayLengths::Hidden), schema_of(&b, ArrayLengths::Hidden));
            prop_assert!(jsonschema::is_valid(&schema, &a) && jsonschema::is_valid(&schema, &b), "{}", schema);
            prop_assert!(!schema.to_string().contains(['7', '1']) && !schema.to_string().contains("secret"));
        }
    }
}
