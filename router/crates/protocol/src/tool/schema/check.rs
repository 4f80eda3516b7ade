//! Checks a call's arguments against the tool's schema before the call is forwarded.
//!
//! The check only saves the model a round trip to the server, so it refuses just four things: a missing
//! required property that has no default, a forbidden property, a value of the wrong type other than null,
//! and a value outside an `enum`. The server validates everything else. The only change that the check
//! makes is to parse a string into the type that the schema demands.
//!
//! A general validator such as the `jsonschema` crate is not used, because it cannot be stopped, and a
//! small hostile schema can keep it busy for hours.

#[cfg(test)]
mod tests;
mod violation;
mod walk;

use std::collections::HashSet;

use serde_json::Value;
use toolsift_util::StepBudget;
use violation::Violation;
use walk::{Findings, Walk};

use crate::wire::{self, Json, headers::MirroredParameter};

/// The most violations that are reported when a call's arguments are refused.
const MAX_VIOLATIONS: usize = 6;

/// Checks values against one JSON Schema.
pub struct SchemaChecker {
    pub schema: Value,
    /// The parameters that the schema marks to be copied into HTTP headers.
    pub mirrored: Vec<MirroredParameter>,
    survey: Survey,
}

/// The outcome of a check that found nothing surely wrong, so that the call may be forwarded.
#[derive(Default)]
pub struct Accepted {
    /// The arguments after string values were parsed into the types that the schema demands, or `None` if
    /// no string needed parsing.
    pub parsed: Option<Json>,
    /// True if the arguments may break a schema rule that toolsift leaves to the server to check.
    pub is_doubtful: bool,
}

impl SchemaChecker {
    pub fn new(schema: Value) -> Self {
        Self { mirrored: MirroredParameter::all_in(&schema), survey: Survey::new(&schema), schema }
    }

    /// Returns true if the schema declares a property with this name at any depth, even in a nested object.
    pub fn declares_property(&self, property: &str) -> bool {
        self.survey.declared.contains(property)
    }

    /// Returns true if the schema declares no properties at all.
    pub fn is_free_form(&self) -> bool {
        self.survey.declared.is_empty()
    }

    /// Checks `arguments` against the schema, and on failure returns a message for each violation.
    /// Arguments that are too costly to check are accepted unchanged.
    pub fn check(&self, arguments: &Json) -> Result<Accepted, Vec<String>> {
        let Some(mut arguments) = wire::parse_exact(arguments.text()) else { return Ok(Accepted::default()) };
        // A walk that runs out of budget is treated as having found nothing, so the call is forwarded.
        let findings = Walk::run(self, &mut arguments, &|_, _, _| false).unwrap_or_default();
        if !findings.violations.is_empty() {
            return Err(findings.violations.iter().take(MAX_VIOLATIONS).map(Violation::describe).collect());
        }
        let parsed = findings.has_parsed.then(|| Json::new(&arguments));
        Ok(Accepted { parsed, is_doubtful: findings.has_doubt })
    }

    /// Returns true if `value` is certainly valid against the schema, with no string parsed. For each
    /// keyword that the checker does not implement, `holds(keyword, keyword_value, checked_value)` decides
    /// whether the rule is met.
    pub fn surely_fits(&self, value: &Value, holds: &dyn Fn(&str, &Value, &Value) -> bool) -> bool {
        Walk::run(self, &mut value.clone(), holds).as_ref().is_some_and(Findings::is_clean)
    }
}

/// Facts about a whole schema, which are collected once before any value is checked.
#[derive(Default)]
struct Survey {
    /// The names of all the properties that are declared anywhere in the schema.
    declared: HashSet<String>,
    /// The names of the properties that have a default anywhere in the schema. The whole schema is
    /// searched, because `required` and `default` are often in different branches.
    defaulted: HashSet<String>,
    /// True if a subschema has its own `$id`. Such an id changes how the references inside the subschema
    /// resolve, so the checker then follows no references.
    has_nested_id: bool,
}

impl Survey {
    fn new(root: &Value) -> Self {
        let mut survey = Self::default();
        let mut steps = StepBudget::default();
        let mut pending = vec![root];
        while let Some(schema) = pending.pop() {
            let has_draft_4_id = schema["id"].as_str().is_some_and(|id| id.contains("://"));
            let has_id = schema["$id"].is_string() || has_draft_4_id;
            survey.has_nested_id |= has_id && !std::ptr::eq(schema, root);
            for (name, property) in wire::fields(&schema["properties"]) {
                survey.declared.insert(name.clone());
                if may_have_default(root, property, &mut steps) {
                    survey.defaulted.insert(name.clone());
                }
            }
            pending.extend(wire::fields(schema).map(|(_, inner)| inner));
            pending.extend(wire::items(schema));
        }
        survey
    }
}

/// Returns true if the schema `property`, one of its branches, or a schema that it refers to has a default.
/// Also returns true if the step budget runs out, so that doubt never causes a refusal.
fn may_have_default(root: &Value, property: &Value, steps: &mut StepBudget) -> bool {
    let mut seen = HashSet::new();
    let mut pending = vec![property];
    while let Some(schema) = pending.pop() {
        let reference = schema["$ref"].as_str().unwrap_or_default();
        if schema.get("default").is_some() || !steps.spend_bytes(reference.len()) {
            return true;
        }
        if seen.insert(std::ptr::from_ref(schema)) {
            pending.extend(["allOf", "anyOf", "oneOf"].iter().flat_map(|key| wire::items(&schema[key])));
            pending.extend(super::target(root, schema));
        }
    }
    false
}
