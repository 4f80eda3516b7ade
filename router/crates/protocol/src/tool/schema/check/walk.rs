//! Walking a value and its schema together, within a budget of steps.
//!
//! The walk judges only what every draft of JSON Schema agrees on, so it need not know the draft.

use std::fmt::Write;

use serde_json::Value;
use toolsift_util::Steps;

use super::{
    Checker,
    problem::{Fault, Problem, quote},
};
use crate::{
    tool::schema::{TYPES, target},
    wire,
    wire::Object,
};

/// The deepest nesting of schemas. It also ends a reference that leads back to itself.
const MAX_DEPTH: usize = 200;
/// How much of a property's name goes into a problem's path.
const NAME_BYTES: usize = 100;

/// The keywords that restrict a value, and that the walk leaves to the server.
#[rustfmt::skip]
const LEFT_TO_SERVER: &[&str] = &[
    "const", "not", "if", "format", "pattern", "minLength", "maxLength", "minimum", "maximum", "exclusiveMinimum",
    "exclusiveMaximum", "multipleOf", "minItems", "maxItems", "uniqueItems", "contains", "prefixItems", "additionalItems",
    "unevaluatedItems", "minProperties", "maxProperties", "patternProperties", "propertyNames", "dependencies",
    "dependentRequired", "dependentSchemas", "unevaluatedProperties", "$dynamicRef", "$recursiveRef", "oneOf",
];

#[derive(Default)]
pub struct Findings<'a> {
    pub problems: Vec<Problem<'a>>,
    /// A string has been parsed into another type.
    pub has_parsed: bool,
    /// The value may break a rule that was not judged.
    pub has_doubt: bool,
}

impl Findings<'_> {
    pub fn is_clean(&self) -> bool {
        self.problems.is_empty() && !self.has_parsed && !self.has_doubt
    }
}

/// Each method returns `None` once the budget is spent.
pub struct Walk<'a> {
    checker: &'a Checker,
    holds: &'a dyn Fn(&str, &Value, &Value) -> bool,
    steps: Steps,
    depth: usize,
    path: String,
    findings: Findings<'a>,
}

impl<'a> Walk<'a> {
    /// Parses strings in `value` in place. `holds` is as for [`Checker::surely_fits`].
    pub fn run(
        checker: &'a Checker,
        value: &mut Value,
        holds: &'a dyn Fn(&str, &Value, &Value) -> bool,
    ) -> Option<Findings<'a>> {
        let mut walk = Self {
            checker,
            holds,
            steps: Steps::default(),
            depth: 0,
            path: String::new(),
            findings: Findings::default(),
        };
        walk.visit(&checker.schema, value)?;
        Some(walk.findings)
    }

    fn spend(&mut self, steps: usize) -> Option<()> {
        (self.steps.spend(steps) && self.depth < MAX_DEPTH).then_some(())
    }

    fn spend_on(&mut self, text: &str) -> Option<()> {
        self.spend(1 + text.len() / 64)
    }

    /// Pays for copying or comparing all of `value`.
    fn spend_on_whole(&mut self, value: &Value) -> Option<()> {
        self.spend(wire::weight(value) / 128)
    }

    fn report(&mut self, fault: Fault<'a>) -> Option<()> {
        self.spend(4 + self.path.len() / 64)?;
        self.findings.problems.push(Problem { path: self.path.trim_start_matches('.').to_owned(), fault });
        Some(())
    }

    fn visit(&mut self, schema: &'a Value, value: &mut Value) -> Option<()> {
        self.spend(1 + schema.as_object().map_or(0, Object::len))?;
        self.findings.has_doubt |= *schema == false;
        self.depth += 1;
        match schema["$ref"].as_str() {
            Some(reference) => self.visit_reference(schema, reference, value)?,
            None => self.visit_keywords(schema, value)?,
        }
        self.depth -= 1;
        for (keyword, rule) in wire::fields(schema) {
            if !self.findings.has_doubt && LEFT_TO_SERVER.contains(&keyword.as_str()) {
                self.findings.has_doubt = !(self.holds)(keyword, rule, value);
            }
        }
        Some(())
    }

    /// Older drafts ignore the keywords beside a `$ref`, so those are not judged.
    fn visit_reference(&mut self, schema: &'a Value, reference: &str, value: &mut Value) -> Option<()> {
        self.spend_on(reference)?;
        match target(&self.checker.schema, schema).filter(|_| !self.checker.survey.has_nested_id) {
            Some(target) => self.visit(target, value),
            None => {
                self.findings.has_doubt = true;
                Some(())
            }
        }
    }

    fn visit_keywords(&mut self, schema: &'a Value, value: &mut Value) -> Option<()> {
        if !self.check_type(&schema["type"], value)? {
            return Some(());
        }
        for branch in wire::items(&schema["allOf"]) {
            self.visit(branch, value)?;
        }
        // Whether exactly one branch of a `oneOf` fits may depend on rules that are not judged.
        self.choose_branch(&schema["anyOf"], value)?;
        self.choose_branch(&schema["oneOf"], value)?;
        self.check_enum(&schema["enum"], value)?;
        match value {
            Value::Object(fields) => self.visit_object(schema, fields),
            Value::Array(items) => self.visit_array(schema, items),
            _ => Some(()),
        }
    }

    /// Whether `value` has one of the `types`, after parsing it if it is a string that holds one.
    fn check_type(&mut self, types: &'a Value, value: &mut Value) -> Option<bool> {
        self.spend(
            types.as_array().map_or(0, Vec::len) + value.as_number().map_or(0, |n| n.as_str().len() / 64),
        )?;
        if has_type(value, types) {
            return Some(true);
        }
        if value.is_null() {
            self.findings.has_doubt = true;
            return Some(false);
        }
        if let Value::String(text) = value {
            self.spend_on(text)?;
            if let Some(parsed) = wire::exact_tree(text) {
                self.spend_on_whole(&parsed)?;
                if !parsed.is_null() && has_type(&parsed, types) {
                    *value = parsed;
                    self.findings.has_parsed = true;
                    return Some(true);
                }
            }
        }
        self.report(Fault::WrongType { shown: quote(value), types })?;
        Some(false)
    }

    fn check_enum(&mut self, allowed: &'a Value, value: &Value) -> Option<()> {
        if allowed.get(0).is_none() {
            return Some(());
        }
        self.spend_on_whole(allowed)?;
        self.spend(value.as_number().map_or(0, |number| number.as_str().len()))?;
        if wire::items(allowed).any(|one| one == value) {
            return Some(());
        }
        // 1 equals 1.0, also within a list or an object.
        let number = value.as_f64();
        let may_equal = |one: &Value| match (one, value) {
            (Value::Number(_), Value::Number(_)) => one.as_f64() == number,
            (Value::Array(_), Value::Array(_)) | (Value::Object(_), Value::Object(_)) => true,
            _ => value.is_null(),
        };
        if wire::items(allowed).any(may_equal) {
            self.findings.has_doubt = true;
            return Some(());
        }
        self.report(Fault::OutsideEnum { shown: quote(value), allowed })
    }

    /// Strings are parsed only if no branch takes `value` as it is, and all that then fit read it alike.
    fn choose_branch(&mut self, branches: &'a Value, value: &mut Value) -> Option<()> {
        let mut problems = Vec::new();
        let mut readings = Vec::new();
        let mut may_fit_as_is = false;
        for branch in wire::items(branches) {
            self.spend_on_whole(value)?;
            let mut reading = value.clone();
            let outer = std::mem::take(&mut self.findings);
            self.visit(branch, &mut reading)?;
            let findings = std::mem::replace(&mut self.findings, outer);
            if findings.is_clean() {
                return Some(());
            }
            match findings.problems.into_iter().next() {
                Some(problem) => problems.push(problem),
                None if findings.has_parsed => readings.push(reading),
                None => may_fit_as_is = true,
            }
        }
        readings.dedup();
        if may_fit_as_is || readings.len() > 1 {
            self.findings.has_doubt = true;
        } else if let Some(reading) = readings.pop() {
            *value = reading;
            self.findings.has_parsed = true;
        } else if !problems.is_empty() {
            self.report(Fault::FitsNoBranch(problems))?;
        }
        Some(())
    }

    fn visit_object(&mut self, schema: &'a Value, fields: &mut Object) -> Option<()> {
        for name in wire::items(&schema["required"]) {
            self.spend_on(name.as_str().unwrap_or_default())?;
            match name.as_str().filter(|name| !fields.contains_key(*name)) {
                Some(name) if self.checker.survey.defaulted.contains(name) => self.findings.has_doubt = true,
                Some(name) => self.report(Fault::Missing(name))?,
                None => {}
            }
        }
        // Which properties are additional would depend on the patterns.
        let additional = schema.get("additionalProperties").filter(|_| schema["patternProperties"].is_null());
        for (name, value) in fields {
            self.spend_on(name)?;
            match schema["properties"].get(name).or(additional) {
                Some(Value::Bool(false)) => self.report(Fault::Forbidden { shown: quote(name) })?,
                Some(own) => self.visit_at(&name[..name.floor_char_boundary(NAME_BYTES)], own, value)?,
                None => {}
            }
        }
        Some(())
    }

    fn visit_array(&mut self, schema: &'a Value, items: &mut [Value]) -> Option<()> {
        match &schema["items"] {
            Value::Null => {}
            // The drafts disagree on how the items of a tuple are given.
            Value::Array(_) => self.findings.has_doubt = true,
            each => {
                let in_tuple = schema["prefixItems"].as_array().map_or(0, Vec::len);
                for (position, item) in items.iter_mut().enumerate().skip(in_tuple) {
                    self.visit_at(position, each, item)?;
                }
            }
        }
        Some(())
    }

    fn visit_at(
        &mut self,
        place: impl std::fmt::Display,
        schema: &'a Value,
        value: &mut Value,
    ) -> Option<()> {
        let outer_length = self.path.len();
        write!(self.path, ".{place}").ok()?;
        self.visit(schema, value)?;
        self.path.truncate(outer_length);
        Some(())
    }
}

/// Whether `value` has the type, or one of the types, that `rule` names. A rule that is absent or invalid allows all.
fn has_type(value: &Value, rule: &Value) -> bool {
    let is_of = |name: &Value| match (name.as_str().unwrap_or_default(), value) {
        ("integer", Value::Number(number)) => number.as_f64().is_none_or(|number| number.fract() == 0.0),
        ("string", Value::String(_))
        | ("number", Value::Number(_))
        | ("boolean", Value::Bool(_))
        | ("array", Value::Array(_))
        | ("object", Value::Object(_))
        | ("null", Value::Null) => true,
        (name, _) => !TYPES.contains(&name),
    };
    match rule {
        Value::Array(names) if !names.is_empty() => names.iter().any(is_of),
        name => is_of(name),
    }
}
