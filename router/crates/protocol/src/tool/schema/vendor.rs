//! Converts a tool's schema into a form that model vendors' APIs accept. A vendor refuses a whole request
//! if the schema of one tool breaks the vendor's rules.
//!
//! The conversion only loosens the schema. A call is still checked against the server's original schema.

use std::collections::{HashMap, HashSet};

use indexmap::{IndexMap, IndexSet};
use serde_json::{Value, json};
use toolsift_util::{StepBudget, text};

use super::{repair::repair, required, resolve_reference, target};
use crate::wire::{self, Object, Payload};

/// The keywords that are removed from the root of a schema. OpenAI and Anthropic both refuse `oneOf`,
/// `anyOf` and `allOf` there, and OpenAI also refuses `enum` and `not`.
const NOT_AT_ROOT: [&str; 7] = ["oneOf", "anyOf", "allOf", "enum", "not", "const", "$ref"];
/// The most bytes of the "Give one of: …" note, which replaces an `anyOf` or `oneOf` at a schema's root.
const CHOICES_BYTES: usize = 4 << 10;
pub(super) const DEFINITIONS: [&str; 2] = ["$defs", "definitions"];

/// Returns a version of a tool's input schema that the model vendors' APIs accept. Parameters with illegal
/// names are renamed, and [`restore_names`] undoes the renaming in a call's arguments.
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

/// Restores the original parameter names in `arguments` that a model wrote for a schema from
/// [`for_vendors`].
pub fn restore_names(original: &Value, arguments: Payload) -> Payload {
    let mut real: HashMap<_, _> =
        renamed_parameters(&flatten_root(original)).into_iter().map(|(real, legal)| (legal, real)).collect();
    arguments.into_iter().map(|(name, value)| (real.remove(&name).unwrap_or(name), value)).collect()
}

/// Maps each illegal parameter name in `schema` to a unique legal name. Anthropic's API accepts only names
/// that match `[a-zA-Z0-9_.-]{1,64}`.
fn renamed_parameters(schema: &Value) -> HashMap<String, String> {
    let is_legal = |c: char| c.is_ascii_alphanumeric() || "_.-".contains(c);
    let names = schema["properties"].as_object().into_iter().flat_map(Object::keys);
    let mut taken: HashSet<_> = names.clone().cloned().collect();
    let mut renamed = HashMap::new();
    let mut last_numbers = HashMap::new();
    for name in names.filter(|name| !(1..=64).contains(&name.len()) || !name.chars().all(is_legal)) {
        let stem: String = name.chars().map(|c| if is_legal(c) { c } else { '_' }).take(56).collect();
        let stem = Some(stem.trim_matches('_')).filter(|stem| !stem.is_empty()).unwrap_or("argument");
        let number = last_numbers.entry(stem.to_owned()).or_insert(1);
        let mut legal = stem.to_owned();
        while !taken.insert(legal.clone()) {
            *number += 1;
            legal = format!("{stem}_{number}");
        }
        renamed.insert(name.clone(), legal);
    }
    renamed
}

/// Merges the `anyOf`, `oneOf` and `allOf` branches at a schema's root into one object schema, and states
/// the choice between branches in the description. If the step budget runs out, the parameters of the
/// remaining branches are left out.
fn flatten_root(original: &Value) -> Value {
    // Branches may declare the same parameter differently, so each parameter's distinct schemas are
    // collected, keyed by their JSON text.
    let mut forms: IndexMap<&str, IndexMap<String, &Value>> = IndexMap::new();
    let mut required_names = IndexSet::new();
    let mut choices = IndexSet::new();
    let mut seen = HashSet::new();
    let mut steps = StepBudget::default();
    // The flag of a pending schema is true if that schema applies to every call, and not just to one
    // alternative.
    let mut pending = vec![(original, true)];
    while let Some((schema, always)) = pending.pop().filter(|_| steps.spend(1)) {
        if !seen.insert(std::ptr::from_ref(schema)) {
            continue;
        }
        for (name, property) in wire::fields(&schema["properties"]) {
            if std::ptr::eq(schema, original) || original["properties"].get(name).is_none() {
                steps.spend_bytes(wire::memory_size(property));
                forms.entry(name).or_default().insert(property.to_string(), property);
            }
        }
        required_names.extend(required(schema).filter(|_| always));
        pending.extend(target(original, schema).map(|target| (target, always)));
        for keyword in ["allOf", "anyOf", "oneOf"] {
            let branches = wire::items(&schema[keyword]);
            pending.extend(branches.clone().rev().map(|branch| (branch, always && keyword == "allOf")));
            let alternatives = branches.filter(|_| keyword != "allOf");
            let resolved = alternatives.map(|branch| target(original, branch).unwrap_or(branch));
            let affordable =
                resolved.take_while(|branch| steps.spend_bytes(wire::memory_size(&branch["required"])));
            let sets = affordable.map(|branch| required(branch).collect::<Vec<_>>().join(" and "));
            choices.extend(sets.filter(|set| !set.is_empty()));
        }
    }
    let merge = |forms: IndexMap<_, &Value>| match Vec::from_iter(forms.into_values()).as_slice() {
        [only] => (*only).clone(),
        several => json!({"anyOf": several}),
    };
    let mut flat = wire::object(original.clone());
    flat.retain(|key, _| !NOT_AT_ROOT.contains(&key.as_str()) && key != "$schema" && key != "required");
    flat.insert("properties".into(), forms.into_iter().map(|(name, forms)| (name, merge(forms))).collect());
    if !required_names.is_empty() {
        flat.insert("required".into(), json!(required_names));
    }
    if !choices.is_empty() {
        let choices = text::excerpt(&Vec::from_iter(choices).join("; "), CHOICES_BYTES);
        let own = original["description"].as_str().unwrap_or_default();
        let description = format!("{own} Give one of: {choices}.");
        flat.insert("description".into(), description.trim().into());
    }
    flat.into()
}

/// Removes the entries of `$defs` and `definitions` that nothing refers to. Some servers repeat all of
/// their definitions in every tool's schema.
fn drop_unused_definitions(root: &mut Value) {
    fn references<'a>(value: &'a Value, found: &mut Vec<&'a str>) {
        found.extend(value["$ref"].as_str());
        let is_in_use = |key: &str| !DEFINITIONS.contains(&key) || value.get("type").is_none();
        let fields = wire::fields(value).filter(|(key, _)| is_in_use(key)).map(|(_, value)| value);
        fields.chain(wire::items(value)).for_each(|inner| references(inner, found));
    }
    let whole = root.clone();
    let mut used = HashSet::new();
    let mut pending = Vec::new();
    references(&whole, &mut pending);
    while let Some(reference) = pending.pop() {
        let definition = reference.splitn(4, '/').take(3).collect::<Vec<_>>().join("/");
        let Some(target) = resolve_reference(&whole, &definition) else { continue };
        if used.insert(std::ptr::from_ref(target)) {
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
    fn what_the_apis_refuse_is_rewritten_and_names_are_restored() {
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
        let arguments = restore_names(&original, Payload::from_value(json!({"ids_2": [1], "ids": 2})));
        assert_eq!(arguments.to_value(), json!({"ids[]": [1], "ids": 2}));
    }
}
