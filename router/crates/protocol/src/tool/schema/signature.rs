//! Formats a JSON Schema as a TypeScript-like signature, which takes fewer tokens and which models read
//! well.
//!
//! Objects, arrays, unions and references become TypeScript syntax. Every other keyword is shown unchanged
//! in parentheses, so the signature drops nothing that a correct call needs.

use std::collections::{HashMap, HashSet};

use indexmap::{IndexMap, IndexSet};
use serde_json::Value;
use toolsift_util::{
    StepBudget,
    text::{excerpt, printable_json},
};

use super::{TYPES, required, resolve_reference};
use crate::wire;

/// The keywords that a signature does not list in parentheses, because they do not constrain a call or are
/// shown in another way.
const UNLISTED: [&str; 8] =
    ["$schema", "$id", "$comment", "$defs", "definitions", "title", "description", "x-mcp-header"];
/// JavaScript's largest safe integer. The zod library writes this bound into every integer's schema, so a
/// signature omits the bound as noise.
const SAFE_INTEGER: &str = "9007199254740991";
const MAX_TYPE_NAME_BYTES: usize = 200;
const TOO_LARGE: &str = "object // too large to show; describe_tools has its schema";

/// How much of a schema a signature shows.
#[derive(Clone, Copy)]
pub struct SignatureDetail {
    /// The most bytes that a signature shows of each parameter's description. Zero hides descriptions.
    pub description_bytes: usize,
    /// True if optional parameters are shown with their types. If false, only their names are listed.
    pub expands_optional: bool,
}

impl SignatureDetail {
    /// The levels of detail to try in order, from the full signature down to the least that lets a model
    /// make a call.
    pub const LEVELS: [Self; 5] = [
        Self { description_bytes: usize::MAX, expands_optional: true },
        Self { description_bytes: 240, expands_optional: true },
        Self { description_bytes: 90, expands_optional: true },
        Self { description_bytes: 0, expands_optional: true },
        Self { description_bytes: 90, expands_optional: false },
    ];
}

/// Formats `schema` as a TypeScript-like type, followed by one `type Name = …` definition for each
/// subschema that it refers to.
pub fn signature(schema: &Value, detail: SignatureDetail) -> String {
    let mut writer = SignatureWriter {
        root: schema,
        detail,
        named: IndexMap::new(),
        names: HashMap::new(),
        steps: StepBudget::default(),
    };
    let mut text = writer.type_of(schema, 0);
    // Writing one type's definition may name further types, so the list grows during the loop.
    let mut index = 0;
    while let Some((name, &target)) = writer.named.get_index(index) {
        text += &format!("\ntype {name} = ");
        if std::ptr::eq(target, schema) {
            text += "the arguments above";
        } else {
            text += &(writer.type_of(target, 0) + &writer.comment(target));
        }
        index += 1;
    }
    if writer.steps.spend(0) { text } else { TOO_LARGE.into() }
}

struct SignatureWriter<'a> {
    root: &'a Value,
    detail: SignatureDetail,
    /// The subschemas that references point to, by their type names in the signature, in order of first use.
    named: IndexMap<String, &'a Value>,
    /// The type name of each referenced subschema, by the subschema's address.
    names: HashMap<*const Value, String>,
    steps: StepBudget,
}

impl<'a> SignatureWriter<'a> {
    fn type_of(&mut self, schema: &'a Value, depth: usize) -> String {
        let Some(keywords) = schema.as_object().filter(|_| self.steps.spend(1)) else {
            return if *schema == false { "never" } else { "any" }.into();
        };
        let mut parts = Vec::new();
        let mut shown = UNLISTED.to_vec();
        if let Some(name) = schema["$ref"].as_str().and_then(|reference| self.name_of(reference)) {
            parts.push(name);
            shown.push("$ref");
        }
        if let Some(values) = schema["enum"].as_array().filter(|values| !values.is_empty()) {
            parts.push(values.iter().map(printable_json).collect::<Vec<_>>().join(" | "));
            shown.extend(["enum", "type"]);
        } else if let Some(value) = keywords.get("const") {
            parts.push(printable_json(value));
            shown.extend(["const", "type"]);
        } else {
            let plain = |name| self.plain_type(name, schema, depth, &mut shown);
            let types: Vec<_> = type_names(schema).into_iter().map(plain).collect();
            if !types.is_empty() {
                parts.push(types.join(" | "));
            }
        }
        for (keyword, separator) in [("anyOf", " | "), ("oneOf", " | "), ("allOf", " & ")] {
            if let Some(branches) = schema[keyword].as_array().filter(|branches| !branches.is_empty()) {
                let branches: Vec<_> = branches.iter().map(|branch| self.inline(branch, depth)).collect();
                parts.push(branches.join(separator));
                shown.push(keyword);
            }
        }
        let mut text = match parts.as_slice() {
            [] => "any".to_owned(),
            [only] => only.clone(),
            several => several.iter().map(|part| grouped(part)).collect::<Vec<_>>().join(" & "),
        };
        let is_omitted = |key: &str, value: &Value| match key {
            "minimum" | "maximum" => value.to_string().trim_start_matches('-') == SAFE_INTEGER,
            "default" => value.is_null(),
            _ => shown.contains(&key),
        };
        let mut notes = Vec::new();
        for (key, value) in keywords.iter().filter(|(key, value)| !is_omitted(key, value)) {
            notes.push(format!("{} {}", quote_name(key), printable_json(&self.with_names(value))));
        }
        if !notes.is_empty() {
            text.push_str(&format!(" ({})", notes.join(", ")));
        }
        self.steps.spend_bytes(text.len() + schema["description"].as_str().map_or(0, str::len));
        text
    }

    /// Formats the JSON type `name` of `schema`, and adds the keywords that the result expresses to
    /// `shown`.
    fn plain_type(&mut self, name: &str, schema: &'a Value, depth: usize, shown: &mut Vec<&str>) -> String {
        shown.push("type");
        match name {
            "object" => {
                shown.extend(["properties", "required", "additionalProperties"]);
                self.object(schema, depth)
            }
            "array" if schema["items"].is_object() => {
                shown.push("items");
                format!("{}[]", grouped(&self.inline(&schema["items"], depth)))
            }
            other => quote_name(other),
        }
    }

    fn object(&mut self, schema: &'a Value, depth: usize) -> String {
        let mut lines = Vec::new();
        let mut elided = Vec::new();
        let required_names: HashSet<_> = required(schema).collect();
        for (name, property) in wire::fields(&schema["properties"]) {
            let mark = if required_names.contains(name.as_str()) { "" } else { "?" };
            if mark.is_empty() || self.detail.expands_optional {
                let kind = self.type_of(property, depth + 1);
                let comment = self.comment(property);
                // A nested object spans several lines, and its description goes at the end of the first line.
                let (first, rest) = kind.split_at(kind.find('\n').unwrap_or(kind.len()));
                lines.push(format!("{}{mark}: {first}{comment}{rest}", quote_name(name)));
            } else {
                elided.push(quote_name(name));
            }
        }
        let undescribed = required(schema).filter(|name| schema["properties"].get(name).is_none());
        lines.extend(undescribed.map(|name| format!("{}: any", quote_name(name))));
        let others = &schema["additionalProperties"];
        if others.is_object() || (*others == true && !lines.is_empty()) {
            lines.push(format!("[key: string]: {}", self.inline(others, depth + 1)));
        }
        if !elided.is_empty() {
            lines.push(format!("// also optional: {}", elided.join(", ")));
        }
        if lines.is_empty() {
            return if *others == false || (depth == 0 && *others != true) { "{}" } else { "object" }.into();
        }
        let indent = "  ".repeat(depth);
        let lines: String = lines.iter().map(|line| format!("{indent}  {line}\n")).collect();
        format!("{{\n{lines}{indent}}}")
    }

    /// Formats a type with its description in a leading block comment, for places in the middle of a line.
    fn inline(&mut self, schema: &'a Value, depth: usize) -> String {
        let kind = self.type_of(schema, depth);
        let Some(description) = self.description(schema) else { return kind };
        format!("/* {} */ {kind}", description.replace("*/", "* /"))
    }

    fn description(&self, schema: &Value) -> Option<String> {
        let text = schema["description"].as_str().filter(|_| self.detail.description_bytes > 0)?;
        Some(excerpt(text, self.detail.description_bytes)).filter(|text| !text.is_empty())
    }

    fn comment(&self, schema: &Value) -> String {
        self.description(schema).map(|description| format!(" // {description}")).unwrap_or_default()
    }

    /// Returns the type name for the target of a `$ref`, and chooses a unique name on first use.
    fn name_of(&mut self, reference: &str) -> Option<String> {
        let target = resolve_reference(self.root, reference)?;
        if let Some(name) = self.names.get(&std::ptr::from_ref(target)) {
            return Some(name.clone());
        }
        let mut name = quote_name(reference.rsplit_once('/').map_or("Arguments", |(_, last)| last));
        name.truncate(name.floor_char_boundary(MAX_TYPE_NAME_BYTES));
        let is_built_in = |name: &str| TYPES.contains(&name) || ["any", "never"].contains(&name);
        while self.named.contains_key(&name) || is_built_in(&name) {
            name.push_str(&format!("_{}", self.named.len() + 1));
        }
        self.named.insert(name.clone(), target);
        self.names.insert(target, name.clone());
        Some(name)
    }

    /// Returns a copy of `value` in which each `$ref` holds the type name that the signature gives to its
    /// target.
    fn with_names(&mut self, value: &Value) -> Value {
        match value {
            _ if !self.steps.spend(1) => Value::Null,
            Value::Array(items) => items.iter().map(|item| self.with_names(item)).collect(),
            Value::Object(fields) => {
                let renamed = |(key, value): (&String, &Value)| {
                    let reference = value.as_str().filter(|_| key == "$ref");
                    let name = reference.and_then(|reference| self.name_of(reference));
                    (key.clone(), name.map_or_else(|| self.with_names(value), Value::from))
                };
                fields.iter().map(renamed).collect()
            }
            plain => plain.clone(),
        }
    }
}

/// Returns the distinct names in a schema's `type`. With no `type`, it is guessed from `properties` or
/// `items`.
fn type_names(schema: &Value) -> Vec<&str> {
    match &schema["type"] {
        Value::String(name) => vec![name],
        Value::Array(names) => {
            Vec::from_iter(names.iter().filter_map(Value::as_str).collect::<IndexSet<_>>())
        }
        _ if schema["properties"].is_object() => vec!["object"],
        _ if schema["items"].is_object() => vec!["array"],
        _ => Vec::new(),
    }
}

/// Returns a property's name for a signature, quoted if the name could be mistaken for syntax.
pub fn quote_name(name: &str) -> String {
    let plain = !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || "_-$.".contains(c));
    if plain { name.to_owned() } else { printable_json(&name) }
}

/// Puts a compound type in parentheses, so that `[]` or `&` can be applied to the whole type.
fn grouped(kind: &str) -> String {
    let is_one_object =
        kind.starts_with('{') && kind.ends_with('}') && !kind.contains("} | ") && !kind.contains("} & ");
    if is_one_object || !kind.contains(' ') { kind.to_owned() } else { format!("({kind})") }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    #[test]
    fn shows_structure_constraints_and_recursion() {
        let schema = json!({
            "type": "object",
            "required": ["path", "tree"],
            "properties": {
                "path": {"type": "string", "title": "Path", "description": "Where\nto look", "pattern": "^/"},
                "depth": {"anyOf": [{"type": "integer", "minimum": 1}, {"type": "null"}], "default": 3},
                "odd name": {"type": "array", "items": {"enum": ["a", "b"]}},
                "tree": {"$ref": "#/$defs/Node"},
            },
            "$defs": {
                "Node": {"properties": {"children": {"items": {"$ref": "#/$defs/Node"}}}, "not": {"$ref": "#/definitions/Node"}},
                "Unused": {"type": "string"},
            },
            "definitions": {"Node": {"const": 1}},
        });
        let expected = r#"{
  path: string (pattern "^/") // Where to look
  depth?: integer (minimum 1) | null (default 3)
  "odd name"?: ("a" | "b")[]
  tree: Node
}
type Node = {
  children?: Node[]
} (not {"$ref":"Node_2"})
type Node_2 = 1"#;
        assert_eq!(signature(&schema, SignatureDetail::LEVELS[0]), expected);
    }

    /// Generates schemas in which property names, enum values and patterns are random marker words, so that
    /// a test can look for each marker in the signature.
    fn schemas() -> impl Strategy<Value = Value> {
        let marker = || "m[a-z]{8}";
        let leaf = prop_oneof![
            marker().prop_map(|value| json!({"enum": [value]})),
            marker()
                .prop_map(|value| json!({"type": "string", "pattern": value, "description": "a\n\u{1b}[2J"})),
            Just(json!({"$ref": "#"})),
            Just(json!(true)),
        ];
        leaf.prop_recursive(4, 32, 3, move |inner| {
            let keyword =
                prop::sample::select(vec!["items", "additionalProperties", "not", "then", "contains"]);
            let combiner = prop::sample::select(vec!["anyOf", "oneOf", "allOf", "prefixItems"]);
            let kind = prop::sample::select(vec![json!("object"), json!("array"), json!(["object", "null"])]);
            prop_oneof![
                prop::collection::btree_map(marker(), inner.clone(), 0..3)
                    .prop_map(|properties| json!({"properties": properties})),
                (kind, keyword, inner.clone())
                    .prop_map(|(kind, keyword, inner)| json!({"type": kind, keyword: inner})),
                (combiner, prop::collection::vec(inner, 1..3))
                    .prop_map(|(keyword, branches)| json!({keyword: branches})),
            ]
        })
    }

    proptest! {
        #[test]
        fn nothing_that_a_call_needs_is_dropped(schema in schemas()) {
            let text = signature(&schema, SignatureDetail { description_bytes: 0, expands_optional: true });
            for marker in schema.to_string().split('"').filter(|word| word.len() == 9 && word.starts_with('m')) {
                prop_assert!(text.contains(marker), "{} is missing from {}", marker, text);
            }
            prop_assert!(!signature(&schema, SignatureDetail::LEVELS[0]).contains('\u{1b}'), "a control code got through");
        }
    }
}
