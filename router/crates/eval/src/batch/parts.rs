//! Splits a language model's answer about a batch into each tool's part. The answer is not parsed as a whole: each
//! part is found by the tool's name and parsed alone, so prose, a malformed part or a cut-off end costs no other tool.

use serde_json::Value;

use crate::language_model::{leading_json, without_reasoning};

/// A place where an answer names a tool, followed by the tool's uses.
struct Heading {
    /// The tool's index among the names that were asked about.
    tool: usize,
    start: usize,
    uses_start: usize,
}

/// Returns what `read` makes of the part for each of `names`, in the same order. Returns `None` if the answer has none
/// of the names.
pub fn parts<T>(answer: &str, names: &[&str], read: impl Fn(&Value) -> Option<T>) -> Option<Vec<Option<T>>> {
    let answer = without_reasoning(answer);
    let headings = headings(answer, names);
    let mut parts: Vec<_> = names.iter().map(|_| None).collect();
    let ends = headings.iter().skip(1).map(|next| next.start).chain([answer.len()]);
    for (heading, end) in headings.iter().zip(ends) {
        if parts[heading.tool].is_none() {
            let part = answer.get(heading.uses_start..end).unwrap_or_default();
            parts[heading.tool] = leading_json(part).and_then(|(value, _)| read(&value));
        }
    }
    (!headings.is_empty()).then_some(parts)
}

/// Finds each `"NAME":` in `answer`, and each `"NAME", "uses":` of a model that answers with a list.
fn headings(answer: &str, names: &[&str]) -> Vec<Heading> {
    // Skipping escaped quotes keeps the work linear, because each string is then read only once.
    let quotes = answer.match_indices('"').filter(|(start, _)| !answer[..*start].ends_with('\\'));
    let heading_at = |start: usize| {
        let (name, rest) = leading_json::<String>(&answer[start..])?;
        let tool = names.iter().position(|wanted| *wanted == name)?;
        let rest = match rest.strip_prefix(',') {
            Some(next_field) => next_field.trim_start().strip_prefix("\"uses\"")?.trim_start(),
            None => rest,
        };
        let uses = rest.strip_prefix(':')?;
        Some(Heading { tool, start, uses_start: answer.len() - uses.len() })
    };
    quotes.filter_map(|(start, _)| heading_at(start)).collect()
}
