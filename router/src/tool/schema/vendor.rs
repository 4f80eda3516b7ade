//! A schema as the OpenAI and Anthropic APIs accept it. Either refuses a whole request over one tool.
//!
//! This only loosens. The call is still checked against the server's own schema.

use serde_json::{Value, json};

use super::{follow, required, target};
use crate::wire::{self, Object};

/// Refused at the root: the first three by both vendors, the next two by OpenAI.
const NOT_AT_ROOT: [&str; 7] = ["oneOf", "anyOf", "allOf", "enum", "not", "const", "$ref"];
const TYPES: [&str; 7] = ["string", "number", "integer", "boolean", "array", "object", "null"];
const DEFINITIONS: [&str; 2] = ["$defs", "definitions"];

pub fn for_vendors(original: &Value) -> Value {
    let mut root = original.clone();
    flatten_root(original, &mut root);
    drop_unused_definitions(&mut root);
    let whole = root.clone();
    mend(&whole, &mut root);
    let names = renamed_parameters(&root);
    let rename = |name: &str| {
        names.iter().find(|(_, original)| original == name).map_or(name, |(legal, _)| legal).to_owned()
    };
    let properties = wire::object(root["properties"].take());
    root["properties"] = properties.into_iter().map(|(name, property)| (rename(&name), property)).collect();
    if root["required"].is_array() {
        root["required"] = required(&root).map(rename).collect();
    }
    root
}

/// Gives the arguments that a model wrote for [`for_vendors`]'s schema their real names back.
pub fn restore_names(original: &Value, arguments: &mut Object) {
    let mut flat = original.clone();
    flatten_root(original, &mut flat);
    for (legal, real) in renamed_parameters(&flat) {
        if let Some(value) = arguments.shift_remove(&legal) {
            arguments.insert(real, value);
        }
    }
}

/// Anthropic takes only `[a-zA-Z0-9_.-]{1,64}` as a parameter's name.
fn renamed_parameters(schema: &Value) -> Vec<(String, String)> {
    let is_legal = |c: char| c.is_ascii_alphanumeric() || "_.-".contains(c);
    let names = schema["properties"].as_object().into_iter().flat_map(Object::keys);
    let mut renamed: Vec<(String, String)> = Vec::new();
    for name in names.filter(|name| !(1..=64).contains(&name.len()) || !name.chars().all(is_legal)) {
        let stem: String = name.chars().map(|c| if is_legal(c) { c } else { '_' }).take(56).collect();
        let stem = Some(stem.trim_matches('_')).filter(|stem| !stem.is_empty()).unwrap_or("argument");
        let mut options = std::iter::once(stem.to_owned()).chain((2..).map(|n| format!("{stem}_{n}")));
        let free = options.find(|option| {
            schema["properties"].get(option).is_none() && renamed.iter().all(|(taken, _)| taken != option)
        });
        renamed.extend(free.map(|legal| (legal, name.clone())));
    }
    renamed
}

/// Merges the root's branches into one object, and keeps the choice between them as a description.
fn flatten_root(original: &Value, root: &mut Value) {
    let mut properties = wire::object(original["properties"].clone());
    let mut needed: Vec<&str> = Vec::new();
    let (mut pending, mut seen) = (vec![(original, true)], Vec::new());
    let mut choices = Vec::new();
    while let Some((schema, always)) = pending.pop() {
        if seen.iter().any(|other| std::ptr::eq(*other, schema)) {
            continue;
        }
        seen.push(schema);
        for (name, property) in wire::fields(&schema["properties"]) {
            match properties.get_mut(name) {
                Some(known) if known != property && original["properties"].get(name).is_none() => {
                    *known = json!({"anyOf": [known, property]})
                }
                Some(_) => {}
                None => drop(properties.insert(name.clone(), property.clone())),
            }
        }
        needed.extend(required(schema).filter(|name| always && !needed.contains(name)).collect::<Vec<_>>());
        pending.extend(target(original, schema).map(|target| (target, always)));
        for keyword in ["allOf", "anyOf", "oneOf"] {
            let branches = wire::items(&schema[keyword]);
            pending.extend(branches.clone().rev().map(|branch| (branch, always && keyword == "allOf")));
            let resolved = branches.map(|branch| target(original, branch).unwrap_or(branch));
            let sets = resolved.map(|branch| required(branch).collect::<Vec<_>>().join(" and "));
            choices.extend(sets.filter(|set| keyword != "allOf" && !set.is_empty()));
        }
    }
    let mut flat = wire::object(root.take());
    flat.retain(|key, _| !NOT_AT_ROOT.contains(&key.as_str()) && key != "$schema" && key != "required");
    flat.insert("properties".into(), properties.into());
    flat.extend((!needed.is_empty()).then(|| ("required".to_owned(), json!(needed))));
    if !choices.is_empty() {
        let own = original["description"].as_str().unwrap_or_default();
        let description = format!("{own} Give one of: {}.", choices.join("; "));
        flat.insert("description".into(), description.trim().into());
    }
    *root = flat.into();
}

/// Some servers repeat all their definitions in every tool.
fn drop_unused_definitions(root: &mut Value) {
    fn references<'a>(value: &'a Value, found: &mut Vec<&'a str>) {
        found.extend(value["$ref"].as_str());
        let is_in_use = |key: &str| !DEFINITIONS.contains(&key) || value.get("type").is_none();
        let fields = wire::fields(value).filter(|(key, _)| is_in_use(key)).map(|(_, value)| value);
        fields.chain(wire::items(value)).for_each(|inner| references(inner, found));
    }
    let (whole, mut used) = (root.clone(), std::collections::HashSet::new());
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

/// Makes each subschema valid JSON Schema 2020-12, with the `items` that OpenAI demands of arrays.
fn mend(root: &Value, schema: &mut Value) {
    let Value::Object(keywords) = schema else {
        *schema = json!({});
        return;
    };
    let is_type = |name: &Value| name.as_str().is_some_and(|name| TYPES.contains(&name));
    keywords.retain(|key, value| match key.as_str() {
        "type" => {
            is_type(value)
                || value.as_array().is_some_and(|names| !names.is_empty() && names.iter().all(is_type))
        }
        "required" | "enum" | "examples" => value.is_array(),
        "exclusiveMinimum" | "exclusiveMaximum" | "minimum" | "maximum" => value.is_number(),
        "description" | "title" => value.is_string(),
        "$ref" => value.as_str().is_some_and(|reference| follow(root, reference).is_some()),
        _ => true,
    });
    if let Some(tuple) = keywords.get_mut("items").filter(|items| items.is_array()).map(Value::take) {
        keywords.insert("prefixItems".into(), tuple);
    }
    if keywords.get("type").is_some_and(|kind| {
        kind == "array" || kind.as_array().is_some_and(|kinds| kinds.contains(&"array".into()))
    }) {
        keywords.entry("items").or_insert(Value::Null);
    }
    for (key, value) in keywords {
        match (key.as_str(), value) {
            ("properties" | "patternProperties" | "$defs" | "definitions", Value::Object(named)) => {
                named.values_mut().for_each(|inner| mend(root, inner))
            }
            ("anyOf" | "oneOf" | "allOf" | "prefixItems", Value::Array(branches)) => {
                branches.iter_mut().for_each(|inner| mend(root, inner))
            }
            ("items", inner)
            | (
                "additionalProperties" | "not" | "if" | "then" | "else" | "contains",
                inner @ Value::Object(_),
            ) => mend(root, inner),
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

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
        let mut arguments = wire::object(json!({"ids_2": [1], "ids": 2}));
        restore_names(&original, &mut arguments);
        assert_eq!(Value::from(arguments), json!({"ids[]": [1], "ids": 2}));
    }
}
