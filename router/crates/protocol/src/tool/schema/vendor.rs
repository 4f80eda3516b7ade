//! A schema as the vendors' APIs accept it. Each refuses a whole request over one tool.
//!
//! This only loosens. The call is still checked against the server's own schema.

use std::collections::{HashMap, HashSet};

use indexmap::{IndexMap, IndexSet};
use serde_json::{Value, json};
use toolsift_util::{Steps, text};

use super::{follow, repair::repair, required, target};
use crate::{
    wire,
    wire::{Object, Payload},
};

/// Refused at the root: the first three by both vendors, the next two by OpenAI.
const NOT_AT_ROOT: [&str; 7] = ["oneOf", "anyOf", "allOf", "enum", "not", "const", "$ref"];
const CHOICES_BYTES: usize = 4 << 10;
pub(super) const DEFINITIONS: [&str; 2] = ["$defs", "definitions"];

pub fn for_vendors(original: &Value) -> Value {
    let mut root = flatten_root(original);
    drop_unused_definitions(&mut root);
    let names = renamed_parameters(&root);
    let rename = |name: &str| names.get(name).map_or(name, String::as_str).to_owned();
    let properties = wire::object(root["properties"].take());
    root["properties"] = properties.into_iter().map(|(name, property)| (rename(&name), property)).collect();
    if root["required"].is_array() {
        root["required"] = required(&root).map(rename).collect();
    }
    repair(&mut root);
    root
}

/// Gives the arguments that a model wrote for [`for_vendors`]'s schema their real names back.
pub fn restore_names(original: &Value, arguments: Payload) -> Payload {
    let mut real: HashMap<_, _> =
        renamed_parameters(&flatten_root(original)).into_iter().map(|(real, legal)| (legal, real)).collect();
    arguments.into_iter().map(|(name, value)| (real.remove(&name).unwrap_or(name), value)).collect()
}

/// A legal name for each parameter that needs one. Anthropic takes only `[a-zA-Z0-9_.-]{1,64}`.
fn renamed_parameters(schema: &Value) -> HashMap<String, String> {
    let is_legal = |c: char| c.is_ascii_alphanumeric() || "_.-".contains(c);
    let names = schema["properties"].as_object().into_iter().flat_map(Object::keys);
    let mut taken: HashSet<_> = names.clone().cloned().collect();
    let (mut renamed, mut last_numbers) = (HashMap::new(), HashMap::new());
    for name in names.filter(|name| !(1..=64).contains(&name.len()) || !name.chars().all(is_legal)) {
        let stem: String = name.chars().map(|c| if is_legal(c) { c } else { '_' }).take(56).collect();
        let stem = Some(stem.trim_matches('_')).filter(|stem| !stem.is_empty()).unwrap_or("argument");
        let (mut legal, number) = (stem.to_owned(), last_numbers.entry(stem.to_owned()).or_insert(1));
        while !taken.insert(legal.clone()) {
            *number += 1;
            legal = format!("{stem}_{number}");
        }
        renamed.insert(name.clone(), legal);
    }
    renamed
}

/// Merges the root's branches into one object, and keeps the choice between them as a description.
/// Past the budget, the remaining branches' parameters are left out.
fn flatten_root(original: &Value) -> Value {
    // The distinct forms that each parameter has, by their text.
    let mut forms: IndexMap<&str, IndexMap<String, &Value>> = IndexMap::new();
    let (mut needed, mut choices) = (IndexSet::new(), IndexSet::new());
    let (mut pending, mut seen, mut steps) = (vec![(original, true)], HashSet::new(), Steps::default());
    while let Some((schema, always)) = pending.pop().filter(|_| steps.spend(1)) {
        if !seen.insert(std::ptr::from_ref(schema)) {
            continue;
        }
        for (name, property) in wire::fields(&schema["properties"]) {
            if std::ptr::eq(schema, original) || original["properties"].get(name).is_none() {
                steps.spend_on(wire::weight(property));
                forms.entry(name).or_default().insert(property.to_string(), property);
            }
        }
        needed.extend(required(schema).filter(|_| always));
        pending.extend(target(original, schema).map(|target| (target, always)));
        for keyword in ["allOf", "anyOf", "oneOf"] {
            let branches = wire::items(&schema[keyword]);
            pending.extend(branches.clone().rev().map(|branch| (branch, always && keyword == "allOf")));
            let resolved = branches
                .filter(|_| keyword != "allOf")
                .map(|branch| target(original, branch).unwrap_or(branch));
            let affordable = resolved.take_while(|branch| steps.spend_on(wire::weight(&branch["required"])));
            let sets = affordable.map(|branch| required(branch).collect::<Vec<_>>().join(" and "));
            choices.extend(sets.filter(|set| !set.is_empty()));
        }
    }
    let merged =
        |(name, forms): (&str, IndexMap<_, &Value>)| match Vec::from_iter(forms.into_values()).as_slice() {
            [only] => (name.to_owned(), (*only).clone()),
            several => (name.to_owned(), json!({"anyOf": several})),
        };
    let mut flat = wire::object(original.clone());
    flat.retain(|key, _| !NOT_AT_ROOT.contains(&key.as_str()) && key != "$schema" && key != "required");
    flat.insert("properties".into(), forms.into_iter().map(merged).collect());
    flat.extend((!needed.is_empty()).then(|| ("required".to_owned(), json!(needed))));
    if !choices.is_empty() {
        let (own, choices) = (original["description"].as_str().unwrap_or_default(), Vec::from_iter(choices));
        let description =
            format!("{own} Give one of: {}.", text::excerpt(&choices.join("; "), CHOICES_BYTES));
        flat.insert("description".into(), description.trim().into());
    }
    flat.into()
}

/// Some servers repeat all their definitions in every tool.
fn drop_unused_definitions(root: &mut Value) {
    fn references<'a>(value: &'a Value, found: &mut Vec<&'a str>) {
        found.extend(value["$ref"].as_str());
        let is_in_use = |key: &str| !DEFINITIONS.contains(&key) || value.get("type").is_none();
        let fields = wire::fields(value).filter(|(key, _)| is_in_use(key)).map(|(_, value)| value);
        fields.chain(wire::items(value)).for_each(|inner| references(inner, found));
    }
    let (whole, mut used) = (root.clone(), HashSet::new());
    let mut pending = Vec::new();
    references(&whole, &mut pending);
    while let Some(reference) = pending.pop() {
        let definition = reference.splitn(4, '/').take(3).collect::<Vec<_>>().join("/");
        if let Some(target) =
            follow(&whole, &definition).filter(|target| used.insert(std::ptr::from_ref(*target)))
        {
            references(target, &mut pending);
        }
    }
    for key in DEFINITIONS {
        let Some(definitions) = root.get_mut(key).and_then(Value::as_object_mut) else { continue };
        definitions.retain(|name, _| used.contains(&std::ptr::from_ref(&whole[key][name])));
        if definitions.is_empty() {
            root.as_object_mut().map(|root| root.shift_remove(key));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_reference_is_left_without_its_target() {
        let original = json!({
            "properties": {"a[x]": {"type": "string"}, "b": {"$ref": "#/properties/a[x]"}},
            "dependencies": {"b": {"$ref": "#/$defs/Gone"}, "c": ["b"]},
        });
        let expected = json!({"properties": {"a_x": {"type": "string"}, "b": {}}, "dependencies": {"b": {}, "c": ["b"]}});
        assert_eq!(for_vendors(&original), expected);
    }

    #[test]
    fn what_the_apis_refuse_is_rewritten_and_names_come_back() {
        let original = json!({
            "$schema": "http://json-schema.org/draft-07/schema#", "type": "object",
            "properties": {"ids[]": {"type": "array"}, "ids": {"type": "float", "required": true}, "pair": {"type": "array", "items": [true]}},
            "required": ["ids[]"],
            "oneOf": [{"$ref": "#/definitions/ByPath"}, {"properties": {"url": {"$ref": "#/definitions/Url"}}, "required": ["url"]}],
            "definitions": {"ByPath": {"properties": {"path": {"type": "string"}}, "required": ["path"]}, "Url": {"type": "string"}},
        });
        let expected = json!({
            "type": "object",
            "properties": {
                "ids_2": {"type": "array", "items": {}}, "ids": {}, "pair": {"type": "array", "items": {}, "prefixItems": [{}]},
                "path": {"type": "string"}, "url": {"$ref": "#/definitions/Url"},
            },
            "required": ["ids_2"], "definitions": {"Url": {"type": "string"}}, "description": "Give one of: path; url.",
        });
        assert_eq!(for_vendors(&original), expected);
        let arguments = restore_names(&original, Payload::of(json!({"ids_2": [1], "ids": 2})));
        assert_eq!(arguments.to_value(), json!({"ids[]": [1], "ids": 2}));
    }
}
