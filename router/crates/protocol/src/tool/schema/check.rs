//! Checking a call's arguments before they are forwarded.
//!
//! The check only saves a model a round trip, so it refuses just four things: a missing required
//! property that has no default, a forbidden property, a wrong type other than null, and a value
//! outside an `enum`. The server judges the rest. The only change that the check makes is to parse
//! a string into the type that the schema demands.

mod problem;
#[cfg(test)]
mod tests;
mod walk;

use std::collections::HashSet;

use problem::Problem;
use serde_json::Value;
use toolsift_util::Steps;
use walk::{Findings, Walk};

use crate::{
    wire,
    wire::{Json, headers::Mirrored},
};

const MAX_PROBLEMS: usize = 6;

pub struct Checker {
    pub schema: Value,
    pub mirrored: Vec<Mirrored>,
    survey: Survey,
}

/// Arguments that may be forwarded.
#[derive(Default)]
pub struct Accepted {
    /// The arguments with their strings parsed, if the schema demanded that of any.
    pub parsed: Option<Json>,
    /// The arguments may break a rule that was left to the server.
    pub is_doubtful: bool,
}

impl Checker {
    pub fn new(schema: Value) -> Self {
        Self { mirrored: Mirrored::all_in(&schema), survey: Survey::of(&schema), schema }
    }

    /// Whether any part of the schema declares a property with this name.
    pub fn mentions(&self, property: &str) -> bool {
        self.survey.declared.contains(property)
    }

    /// Whether no part of the schema declares a property.
    pub fn is_free_form(&self) -> bool {
        self.survey.declared.is_empty()
    }

    /// Accepts `arguments`, or says what is wrong. Those that are too costly to check are accepted as they are.
    pub fn check(&self, arguments: &Json) -> Result<Accepted, Vec<String>> {
        let Some(mut arguments) = wire::exact_tree(arguments.text()) else { return Ok(Accepted::default()) };
        let Some(findings) = Walk::run(self, &mut arguments, &|_, _, _| false) else {
            return Ok(Accepted::default());
        };
        if !findings.problems.is_empty() {
            return Err(findings.problems.iter().take(MAX_PROBLEMS).map(Problem::describe).collect());
        }
        Ok(Accepted {
            parsed: findings.has_parsed.then(|| Json::of(&arguments)),
            is_doubtful: findings.has_doubt,
        })
    }

    /// Whether `value` surely fits the schema as it is. `holds` judges each rule that the check
    /// itself does not, from the keyword, the keyword's value, and the value that the rule applies to.
    pub fn surely_fits(&self, value: &Value, holds: &dyn Fn(&str, &Value, &Value) -> bool) -> bool {
        Walk::run(self, &mut value.clone(), holds).as_ref().is_some_and(Findings::is_clean)
    }
}

/// What one pass over a whole schema finds.
#[derive(Default)]
struct Survey {
    declared: HashSet<String>,
    /// The properties that have a default anywhere. `required` and `default` often stand in different branches.
    defaulted: HashSet<String>,
    /// A subschema has an id of its own, which changes what the references inside it mean.
    has_nested_id: bool,
}

impl Survey {
    fn of(root: &Value) -> Self {
        let mut survey = Self::default();
        let mut steps = Steps::default();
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

/// Whether `property`, one of its branches, or what it refers to has a default. It is also true once the steps run out.
fn may_have_default(root: &Value, property: &Value, steps: &mut Steps) -> bool {
    let mut seen = HashSet::new();
    let mut pending = vec![property];
    while let Some(schema) = pending.pop() {
        let reference = schema["$ref"].as_str().unwrap_or_default();
        if schema.get("default").is_some() || !steps.spend_on(reference.len()) {
            return true;
        }
        if seen.insert(std::ptr::from_ref(schema)) {
            pending.extend(["allOf", "anyOf", "oneOf"].iter().flat_map(|key| wire::items(&schema[key])));
            pending.extend(super::target(root, schema));
        }
    }
    false
}
