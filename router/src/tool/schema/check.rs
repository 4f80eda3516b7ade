//! Checking a call's arguments before they are forwarded.

use jsonschema::{ValidationError, Validator, error::ValidationErrorKind as Kind};
use serde_json::Value;

use crate::{base::text, wire::headers::Mirrored};

const MAX_PROBLEMS: usize = 6;

pub struct Checker {
    pub schema: Value,
    pub mirrored: Vec<Mirrored>,
    /// None if the schema is itself invalid or refers to the network. The server judges then.
    validator: Option<Validator>,
    /// References let a small schema take very long, so check it off the async threads.
    pub may_be_slow: bool,
}

impl Checker {
    pub fn new(schema: Value) -> Self {
        // Servers disagree on formats, and most ignore them.
        let validator = jsonschema::options().should_validate_formats(false).build(&schema).ok();
        Self {
            mirrored: Mirrored::all_in(&schema),
            may_be_slow: schema.to_string().contains("\"$ref\""),
            validator,
            schema,
        }
    }

    pub fn has_property(&self, name: &str) -> bool {
        self.schema["properties"].get(name).is_some()
    }

    /// Accepts `arguments`, mending values that have one plain reading, or says what is wrong.
    pub fn check(&self, mut arguments: Value) -> Result<Value, Vec<String>> {
        let Some(validator) = &self.validator else { return Ok(arguments) };
        // A mended list may hold values to mend in turn.
        for _ in 0..3 {
            if validator.is_valid(&arguments) {
                return Ok(arguments);
            }
            let repairs: Vec<_> =
                validator.iter_errors(&arguments).filter_map(|error| repair(&error)).collect();
            if repairs.is_empty() {
                break;
            }
            for (pointer, value) in repairs {
                arguments.pointer_mut(&pointer).into_iter().for_each(|place| *place = value.clone());
            }
        }
        let problems: Vec<_> =
            validator.iter_errors(&arguments).take(MAX_PROBLEMS).map(|error| describe(&error)).collect();
        if problems.is_empty() { Ok(arguments) } else { Err(problems) }
    }
}

fn branches<'a>(error: &'a ValidationError) -> &'a [Vec<ValidationError<'static>>] {
    match error.kind() {
        Kind::AnyOf { context } | Kind::OneOfNotValid { context } => context,
        _ => &[],
    }
}

/// A number, boolean, list or object that was sent as a string, where no string is allowed.
fn repair(error: &ValidationError) -> Option<(String, Value)> {
    use jsonschema::{JsonType, error::TypeKind};
    let value: Value = serde_json::from_str(error.instance().as_str()?).ok()?;
    let wrong_types =
        |errors: &[ValidationError]| errors.iter().any(|error| matches!(error.kind(), Kind::Type { .. }));
    let allows = |error: &ValidationError, kind| match error.kind() {
        Kind::Type { kind: TypeKind::Single(allowed) } => *allowed == kind,
        Kind::Type { kind: TypeKind::Multiple(allowed) } => allowed.contains(kind),
        _ => false,
    };
    let kinds: &[JsonType] = match &value {
        Value::Number(number) if number.as_str().contains(['.', 'e', 'E']) => &[JsonType::Number],
        Value::Number(_) => &[JsonType::Number, JsonType::Integer],
        Value::Bool(_) => &[JsonType::Boolean],
        Value::Array(_) => &[JsonType::Array],
        Value::Object(_) => &[JsonType::Object],
        Value::Null | Value::String(_) => &[],
    };
    let branches = branches(error);
    let mut complaints = std::iter::once(error).chain(branches.iter().flatten());
    let fits = branches.iter().all(|branch| wrong_types(branch))
        && complaints.any(|error| kinds.iter().any(|kind| allows(error, *kind)));
    fits.then(|| (error.instance_path().to_string(), value))
}

fn describe(error: &ValidationError) -> String {
    let shown = text::excerpt(&error.instance().to_string(), 80);
    let mut problem = error.masked_with(shown.as_str()).to_string();
    let firsts: Vec<_> =
        branches(error).iter().filter_map(|branch| Some(describe(branch.first()?))).take(3).collect();
    if !firsts.is_empty() {
        problem = format!("fits none of the allowed forms ({})", firsts.join("; or "));
    }
    let field = error.instance_path().to_string().trim_start_matches('/').replace('/', ".");
    text::excerpt(&if field.is_empty() { problem } else { format!("{field}: {problem}") }, 500)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn mends_only_what_has_one_reading() {
        let checker = Checker::new(json!({"type": "object", "properties": {
            "count": {"type": "integer"},
            "maybe": {"anyOf": [{"type": "boolean"}, {"type": "null"}]},
            "either": {"type": ["string", "number"]},
            "list": {"type": "array", "items": {"type": "number"}},
        }}));
        let sent = json!({"count": "5", "maybe": "true", "either": "7", "list": "[\"1.5\"]"});
        assert_eq!(checker.check(sent), Ok(json!({"count": 5, "maybe": true, "either": "7", "list": [1.5]})));
        assert_eq!(
            checker.check(json!({"count": "five"})),
            Err(vec![r#"count: "five" is not of type "integer""#.into()])
        );
        assert!(checker.check(json!({"count": "5.5"})).is_err());
    }

    #[test]
    fn a_schema_that_loops_or_points_away_stops_nothing() {
        for reference in ["#", "https://example.com/schema.json", "#/missing"] {
            assert_eq!(Checker::new(json!({"$ref": reference})).check(json!({"a": 1})), Ok(json!({"a": 1})));
        }
    }
}
