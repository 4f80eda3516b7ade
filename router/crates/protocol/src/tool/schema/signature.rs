//! A schema as a TypeScript-like signature: fewer tokens, and a form that models read well.
//!
//! Structure becomes syntax. Every other keyword is kept as it is, in parentheses, so nothing that
//! a correct call needs is dropped, whatever the schema uses.

use std::collections::{HashMap, HashSet};

use indexmap::IndexMap;
use serde_json::Value;
use toolsift_util::{
    Steps,
    text::{excerpt, printable_json},
};

use super::{TYPES, follow, required};
use crate::wire;

/// Keywords that constrain no call, or that are shown elsewhere.
const SILENT: [&str; 8] =
    ["$schema", "$id", "$comment", "$defs", "definitions", "title", "description", "x-mcp-header"];
/// What zod writes for every integer.
const SAFE_INTEGER: &str = "9007199254740991";
const LONGEST_NAME: usize = 200;
const TOO_LARGE: &str = "object // too large to show; describe_tools has its schema";

#[derive(Clone, Copy)]
pub struct Detail {
    /// The most bytes of each description.
    pub descriptions: usize,
    /// False shows optional parameters by name alone.
    pub optional: bool,
}

impl Detail {
    /// From everything down to the least that lets a call be made.
    pub const LEVELS: [Self; 5] = [
        Self { descriptions: usize::MAX, optional: true },
        Self { descriptions: 240, optional: true },
        Self { descriptions: 90, optional: true },
        Self { descriptions: 0, optional: true },
        Self { descriptions: 90, optional: false },
    ];
}

/// `schema`'s type, then each type that it refers to, once.
pub fn signature(schema: &Value, detail: Detail) -> String {
    let mut writer = Writer {
        root: schema,
        detail,
        named: IndexMap::new(),
        places: HashMap::new(),
        steps: Steps::default(),
    };
    let mut text = writer.type_of(schema, 0);
    let mut defined = 0;
    while let Some((name, target)) =
        writer.named.get_index(defined).map(|(name, target)| (name.clone(), *target))
    {
        let body = if std::ptr::eq(target, schema) {
            "the arguments above".to_owned()
        } else {
            writer.type_of(target, 0) + &writer.comment(target)
        };
        text.push_str(&format!("\ntype {name} = {body}"));
        defined += 1;
    }
    if writer.steps.spend(0) { text } else { TOO_LARGE.into() }
}

struct Writer<'a> {
    root: &'a Value,
    detail: Detail,
    named: IndexMap<String, &'a Value>,
    /// Where in `named` each type is, by its address.
    places: HashMap<*const Value, usize>,
    steps: Steps,
}

impl<'a> Writer<'a> {
    fn type_of(&mut self, schema: &'a Value, depth: usize) -> String {
        let Some(keywords) = schema.as_object().filter(|_| self.steps.spend(1)) else {
            return if *schema == false { "never" } else { "any" }.into();
        };
        let (mut parts, mut shown) = (Vec::new(), SILENT.to_vec());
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
            parts.extend((!types.is_empty()).then(|| types.join(" | ")));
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
        let says_nothing = |key: &str, value: &Value| match key {
            "minimum" | "maximum" => value.to_string().trim_start_matches('-') == SAFE_INTEGER,
            "default" => value.is_null(),
            _ => shown.contains(&key),
        };
        let notes: Vec<_> = keywords.iter().filter(|(key, value)| !says_nothing(key, value)).collect();
        if !notes.is_empty() {
            let note = |(key, value): (&String, _)| {
                format!("{} {}", field(key), printable_json(&self.with_names(value)))
            };
            let notes: Vec<_> = notes.into_iter().map(note).collect();
            text.push_str(&format!(" ({})", notes.join(", ")));
        }
        self.steps.spend_on(text.len() + schema["description"].as_str().map_or(0, str::len));
        text
    }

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
            other => field(other),
        }
    }

    fn object(&mut self, schema: &'a Value, depth: usize) -> String {
        let (mut lines, mut elided) = (Vec::new(), Vec::new());
        let needed: HashSet<_> = required(schema).collect();
        for (name, property) in wire::fields(&schema["properties"]) {
            let mark = if needed.contains(name.as_str()) { "" } else { "?" };
            if mark.is_empty() || self.detail.optional {
                let (kind, comment) = (self.type_of(property, depth + 1), self.comment(property));
                // The comment stays on the first line of a nested object.
                let (first, rest) = kind.split_at(kind.find('\n').unwrap_or(kind.len()));
                lines.push(format!("{}{mark}: {first}{comment}{rest}", field(name)));
            } else {
                elided.push(field(name));
            }
        }
        let undescribed = required(schema).filter(|name| schema["properties"].get(name).is_none());
        lines.extend(undescribed.map(|name| format!("{}: any", field(name))));
        let others = &schema["additionalProperties"];
        if others.is_object() || (*others == true && !lines.is_empty()) {
            lines.push(format!("[key: string]: {}", self.inline(others, depth + 1)));
        }
        lines.extend((!elided.is_empty()).then(|| format!("// also optional: {}", elided.join(", "))));
        if lines.is_empty() {
            return if *others == false || (depth == 0 && *others != true) { "{}" } else { "object" }.into();
        }
        let indent = "  ".repeat(depth);
        let lines: String = lines.iter().map(|line| format!("{indent}  {line}\n")).collect();
        format!("{{\n{lines}{indent}}}")
    }

    /// A type with its description, where there is no line end to put that at.
    fn inline(&mut self, schema: &'a Value, depth: usize) -> String {
        let kind = self.type_of(schema, depth);
        self.description(schema)
            .map_or(kind.clone(), |description| format!("/* {} */ {kind}", description.replace("*/", "* /")))
    }

    fn description(&self, schema: &Value) -> Option<String> {
        let text = schema["description"].as_str().filter(|_| self.detail.descriptions > 0)?;
        Some(excerpt(text, self.detail.descriptions)).filter(|text| !text.is_empty())
    }

    fn comment(&self, schema: &Value) -> String {
        self.description(schema).map(|description| format!(" // {description}")).unwrap_or_default()
    }

    fn name_of(&mut self, reference: &str) -> Option<String> {
        let target = follow(self.root, reference)?;
        if let Some((name, _)) =
            self.places.get(&std::ptr::from_ref(target)).and_then(|place| self.named.get_index(*place))
        {
            return Some(name.clone());
        }
        let mut name = field(reference.rsplit_once('/').map_or("Arguments", |(_, last)| last));
        name.truncate(name.floor_char_boundary(LONGEST_NAME));
        while self.named.contains_key(&name) || type_is_built_in(&name) {
            name.push_str(&format!("_{}", self.named.len() + 1));
        }
        self.places.insert(target, self.named.insert_full(name.clone(), target).0);
        Some(name)
    }

    /// `value`, with the references inside it changed to the names that they get here.
    fn with_names(&mut self, value: &Value) -> Value {
        match value {
            _ if !self.steps.spend(1) => Value::Null,
            Value::Array(items) => items.iter().map(|item| self.with_names(item)).collect(),
            Value::Object(fields) => {
                let renamed = |(key, value): (&String, &Value)| {
                    let name =
                        value.as_str().filter(|_| key == "$ref").and_then(|target| self.name_of(target));
                    (key.clone(), name.map_or_else(|| self.with_names(value), Value::from))
                };
                fields.iter().map(renamed).collect()
            }
            plain => plain.clone(),
        }
    }
}

fn type_is_built_in(name: &str) -> bool {
    TYPES.contains(&name) || ["any", "never"].contains(&name)
}

fn type_names(schema: &Value) -> Vec<&str> {
    match &schema["type"] {
        Value::String(name) => vec![name],
        Value::Array(names) => {
            names.iter().filter_map(Value::as_str).collect::<indexmap::IndexSet<_>>().into_iter().collect()
        }
        _ if schema["properties"].is_object() => vec!["object"],
        _ if schema["items"].is_object() => vec!["array"],
        _ => Vec::new(),
    }
}

/// A name as it is, or quoted if it could be mistaken for syntax.
pub fn field(name: &str) -> String {
    let plain = !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || "_-$.".contains(c));
    if plain { name.to_owned() } else { printable_json(&name) }
}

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
        assert_eq!(signature(&schema, Detail::LEVELS[0]), expected);
    }

    /// Schemas in which every name, value and bound is a distinct marker that must be shown.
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
            let text = signature(&schema, Detail { descriptions: 0, optional: true });
            for marker in schema.to_string().split('"').filter(|word| word.len() == 9 && word.starts_with('m')) {
                prop_assert!(text.contains(marker), "{} is missing from {}", marker, text);
            }
            prop_assert!(!signature(&schema, Detail::LEVELS[0]).contains('\u{1b}'), "a control code got through");
        }
    }
}
