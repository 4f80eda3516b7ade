//! One way in which arguments surely break a schema, and how to say it.

use serde_json::Value;
use toolsift_util::text;

/// How many of a choice's branches are explained.
const BRANCHES_SHOWN: usize = 3;
/// How many choices within choices are explained.
const LEVELS_SHOWN: usize = 2;

pub struct Problem<'a> {
    /// The names and positions that lead to the value, joined by dots.
    pub path: String,
    pub fault: Fault<'a>,
}

pub enum Fault<'a> {
    WrongType {
        shown: String,
        types: &'a Value,
    },
    OutsideEnum {
        shown: String,
        allowed: &'a Value,
    },
    Missing(&'a str),
    Forbidden {
        shown: String,
    },
    /// Holds the first problem of each branch.
    FitsNoBranch(Vec<Problem<'a>>),
}

/// A value or a name, as a message quotes it.
pub fn quote(value: &impl serde::Serialize) -> String {
    text::json_excerpt(value, 80)
}

impl Problem<'_> {
    pub fn describe(&self) -> String {
        self.describe_within(LEVELS_SHOWN)
    }

    fn describe_within(&self, levels: usize) -> String {
        let problem = match &self.fault {
            Fault::WrongType { shown, types } => format!("{shown} is not of type {}", quote(types)),
            Fault::OutsideEnum { shown, allowed } => {
                format!("{shown} is not one of {}", text::json_excerpt(allowed, 300))
            }
            Fault::Missing(name) => format!("{} is a required property", quote(name)),
            Fault::Forbidden { shown } => format!("{shown} is not an allowed property"),
            Fault::FitsNoBranch(_) if levels == 0 => "fits none of the allowed forms".into(),
            Fault::FitsNoBranch(branches) => {
                let shown = branches.iter().take(BRANCHES_SHOWN);
                let reasons: Vec<_> = shown.map(|branch| branch.describe_within(levels - 1)).collect();
                format!("fits none of the allowed forms ({})", reasons.join("; or "))
            }
        };
        let line = if self.path.is_empty() { problem } else { format!("{}: {problem}", self.path) };
        text::excerpt(&line, 500)
    }
}
