//! Describes the ways in which a call's arguments can violate a schema, as messages for the model.

use serde_json::Value;
use toolsift_util::text::{excerpt, json_excerpt};

/// The most branches of an `anyOf` or `oneOf` whose violations a message explains.
const BRANCHES_SHOWN: usize = 3;
/// The most levels of nested `anyOf` or `oneOf` that a message explains.
const LEVELS_SHOWN: usize = 2;

/// One place where a call's arguments certainly violate the schema.
pub struct Violation<'a> {
    /// The property names and array indices that lead to the invalid value, joined by dots.
    pub path: String,
    pub fault: Fault<'a>,
}

/// The kind of a schema violation. Each `String` is the offending value or name, quoted for the message.
pub enum Fault<'a> {
    /// The value does not have any of the types in the given `type` keyword.
    WrongType(String, &'a Value),
    /// The value is not in the given `enum` list.
    OutsideEnum(String, &'a Value),
    Missing(&'a str),
    Forbidden(String),
    /// The value matches no branch of an `anyOf` or `oneOf`. The list has the first violation of each branch.
    FitsNoBranch(Vec<Violation<'a>>),
}

/// Formats a value or a name as short JSON, for quoting in an error message.
pub fn quote(value: &impl serde::Serialize) -> String {
    json_excerpt(value, 80)
}

impl Violation<'_> {
    pub fn describe(&self) -> String {
        self.describe_within(LEVELS_SHOWN)
    }

    fn describe_within(&self, levels: usize) -> String {
        let violation = match &self.fault {
            Fault::WrongType(shown, types) => format!("{shown} is not of type {}", quote(types)),
            Fault::OutsideEnum(shown, allowed) => {
                format!("{shown} is not one of {}", json_excerpt(allowed, 300))
            }
            Fault::Missing(name) => format!("{} is a required property", quote(name)),
            Fault::Forbidden(shown) => format!("{shown} is not an allowed property"),
            Fault::FitsNoBranch(_) if levels == 0 => "fits none of the allowed forms".into(),
            Fault::FitsNoBranch(branches) => {
                let shown = branches.iter().take(BRANCHES_SHOWN);
                let reasons: Vec<_> = shown.map(|branch| branch.describe_within(levels - 1)).collect();
                format!("fits none of the allowed forms ({})", reasons.join("; or "))
            }
        };
        let line = if self.path.is_empty() { violation } else { format!("{}: {violation}", self.path) };
        excerpt(&line, 500)
    }
}
