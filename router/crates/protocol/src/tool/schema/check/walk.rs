//! Validates a JSON value by walking the value and its schema together, within a budget of steps.
//!
//! The walk checks only the rules on which every draft of JSON Schema agrees, so it does not need to know
//! which draft the schema uses.

use std::fmt::{Display, Write};

use serde_json::Value;
use toolsift_util::StepBudget;

use super::{
    SchemaChecker,
    violation::{Fault, Violation, quote},
};
use crate::{
    tool::schema::{TYPES, target},
    wire::{self, Object},
};

/// The deepest nesting of subschemas that the walk enters. This limit also stops a circular `$ref`.
const MAX_DEPTH: usize = 200;
/// The most bytes of a property's name that appear in the path of a reported violation.
const MAX_NAME_BYTES: usize = 100;

/// The JSON Schema keywords that restrict a value, but that toolsift does not fully check and leaves to the
/// server.
#[rustfmt::skip]
const LEFT_TO_SERVER: &[&str] = &[
    "const", "not", "if", "format", "pattern", "minLength", "maxLength", "minimum", "maximum", "exclusiveMinimum",
    "exclusiveMaximum", "multipleOf", "minItems", "maxItems", "uniqueItems", "contains", "prefixItems", "additionalItems",
    "unevaluatedItems", "minProperties", "maxProperties", "patternProperties", "propertyNames", "dependencies",
    "dependentRequired", "dependentSchemas", "unevaluatedProperties", "$dynamicRef", "$recursiveRef", "oneOf",
];

/// What a walk found out about the value that it checked.
#[derive(Default)]
pub struct Findings<'a> {
    pub violations: Vec<Violation<'a>>,
    /// True if a string in the value was parsed into the type that the schema demands.
    pub has_parsed: bool,
    /// True if the value may break a schema rule that the walk does not check.
    pub has_doubt: bool,
}

impl Findings<'_> {
    /// Returns true if the value is certainly valid, and needed no string parsed.
    pub fn is_clean(&self) -> bool {
        self.violations.is_empty() && !self.has_parsed && !self.has_doubt
    }
}

/// The state of one validation. Each method returns `None` once the step budget or the depth limit is
/// exceeded, which abandons the validation.
pub struct Walk<'a> {
    checker: &'a SchemaChecker,
    holds: &'a dyn Fn(&str, &Value, &Value) -> bool,
    steps: StepBudget,
    depth: usize,
    path: String,
    findings: Findings<'a>,
}

impl<'a> Walk<'a> {
    /// Validates `value`, parsing its strings in place where the schema demands another type. `holds`
    /// decides the rules that the walk does not implement, as in `SchemaChecker::surely_fits`.
    pub fn run(
        checker: &'a SchemaChecker,
        value: &mut Value,
        holds: &'a dyn Fn(&str, &Value, &Value) -> bool,
    ) -> Option<Findings<'a>> {
        let mut walk = Self {
            checker,
            holds,
            steps: StepBudget::default(),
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

    /// Charges the step budget for copying or comparing all of `value`.
    fn spend_on_whole(&mut self, value: &Value) -> Option<()> {
        self.spend(wire::memory_size(value) / 128)
    }

    fn report(&mut self, fault: Fault<'a>) -> Option<()> {
        self.spend(4 + self.path.len() / 64)?;
        let path = self.path.trim_start_matches('.').to_owned();
        self.findings.violations.push(Violation { path, fault });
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

    /// Validates `value` against the target of a `$ref`. The keywords next to the `$ref` are not checked,
    /// because older drafts of JSON Schema ignore them.
    fn visit_reference(&mut self, schema: &'a Value, reference: &str, value: &mut Value) -> Option<()> {
        self.spend_on(reference)?;
        match target(&self.checker.schema, schema).filter(|_| !self.checker.survey.has_nested_id) {
            Some(target) => self.visit(target, value)?,
            None => self.findings.has_doubt = true,
        }
        Some(())
    }

    fn visit_keywords(&mut self, schema: &'a Value, value: &mut Value) -> Option<()> {
        if !self.check_type(&schema["type"], value)? {
            return Some(());
        }
        for branch in wire::items(&schema["allOf"]) {
            self.visit(branch, value)?;
        }
        // `oneOf` is checked like `anyOf`, because whether exactly one branch matches may depend on rules
        // that the walk does not check.
        self.choose_branch(&schema["anyOf"], value)?;
        self.choose_branch(&schema["oneOf"], value)?;
        self.check_enum(&schema["enum"], value)?;
        match value {
            Value::Object(fields) => self.visit_object(schema, fields),
            Value::Array(items) => self.visit_array(schema, items),
            _ => Some(()),
        }
    }

    /// Returns whether `value` has one of the schema's `types`. A string that holds JSON of such a type is
    /// replaced with the parsed value. Any other mismatch is reported, unless the value is null.
    fn check_type(&mut self, types: &'a Value, value: &mut Value) -> Option<bool> {
        let digits = value.as_number().map_or(0, |number| number.as_str().len());
        self.spend(types.as_array().map_or(0, Vec::len) + digits / 64)?;
        if has_type(value, types) {
            return Some(true);
        }
        if value.is_null() {
            self.findings.has_doubt = true;
            return Some(false);
        }
        if let Value::String(text) = value {
            self.spend_on(text)?;
            if let Some(parsed) = wire::parse_exact(text) {
                self.spend_on_whole(&parsed)?;
                if !parsed.is_null() && has_type(&parsed, types) {
                    *value = parsed;
                    self.findings.has_parsed = true;
                    return Some(true);
                }
            }
        }
        self.report(Fault::WrongType(quote(value), types))?;
        Some(false)
    }

    fn check_enum(&mut self, allowed: &'a Value, value: &Value) -> Option<()> {
        if allowed.get(0).is_none() {
            return Some(());
        }
        self.spend_on_whole(allowed)?;
        self.spend(value.as_number().map_or(0, |number| number.as_str().len()))?;
        if wire::items(allowed).any(|option| option == value) {
            return Some(());
        }
        // JSON Schema treats 1 and 1.0 as equal, also inside an array or object, but `==` does not. So a
        // possible match of this kind is left to the server, as is null.
        let number = value.as_f64();
        let may_equal = |option: &Value| match (option, value) {
            (Value::Number(_), Value::Number(_)) => option.as_f64() == number,
            (Value::Array(_), Value::Array(_)) | (Value::Object(_), Value::Object(_)) => true,
            _ => value.is_null(),
        };
        if wire::items(allowed).any(may_equal) {
            self.findings.has_doubt = true;
            return Some(());
        }
        self.report(Fault::OutsideEnum(quote(value), allowed))
    }

    /// Validates `value` against the branches of an `anyOf` or `oneOf`. Strings in `value` are parsed only
    /// if no branch accepts `value` unchanged, and all the branches that accept it after parsing agree on
    /// the result.
    fn choose_branch(&mut self, branches: &'a Value, value: &mut Value) -> Option<()> {
        let mut violations = Vec::new();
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
            match findings.violations.into_iter().next() {
                Some(violation) => violations.push(violation),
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
        } else if !violations.is_empty() {
            self.report(Fault::FitsNoBranch(violations))?;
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
        // `additionalProperties` is not checked next to `patternProperties`, since the walk does not match
        // patterns and so cannot tell which properties are additional.
        let additional = schema.get("additionalProperties").filter(|_| schema["patternProperties"].is_null());
        for (name, value) in fields {
            self.spend_on(name)?;
            match schema["properties"].get(name).or(additional) {
                Some(Value::Bool(false)) => self.report(Fault::Forbidden(quote(name)))?,
                Some(own) => self.visit_at(&name[..name.floor_char_boundary(MAX_NAME_BYTES)], own, value)?,
                None => {}
            }
        }
        Some(())
    }

    fn visit_array(&mut self, schema: &'a Value, items: &mut [Value]) -> Option<()> {
        match &schema["items"] {
            Value::Null => {}
            // An array in `items` describes a tuple only in older drafts of JSON Schema, so it is left to
            // the server.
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

    /// Validates the property or array item `key` of the current value, with `key` added to the reported
    /// path.
    fn visit_at(&mut self, key: impl Display, schema: &'a Value, value: &mut Value) -> Option<()> {
        let outer_length = self.path.len();
        write!(self.path, ".{key}").ok()?;
        self.visit(schema, value)?;
        self.path.truncate(outer_length);
        Some(())
    }
}

/// Returns true if `value` has a type that `rule`, the value of a `type` keyword, allows. An absent or
/// invalid rule allows every type.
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
