//! Reads the phrasings in a language model's answer.

use serde_json::Value;
use toolsift_store::ToolPhrasings;
use toolsift_util::text::excerpt;

use super::INSTRUCTIONS;
use crate::{
    batch::parts,
    language_model::{leading_json, without_reasoning},
};

/// The most uses that are kept from the model's answer about one tool. A use is a group of phrasings for one
/// purpose.
const MAX_USES: usize = 6;
/// The most phrasings that are kept for one use.
const MAX_PHRASINGS: usize = 6;
const PHRASING_BYTES: usize = 200;
/// How many brackets are tried as the start of an answer that names no tool.
const MAX_STARTS: usize = 8;

/// Returns the phrasings of each of `names`, in the same order, with `None` for a tool that got none.
pub fn read_answer(answer: &str, names: &[&str]) -> Vec<Option<ToolPhrasings>> {
    match parts(answer, names, uses_in) {
        Some(phrasings) => phrasings,
        None if names.len() == 1 => vec![unnamed_uses(without_reasoning(answer))],
        None => vec![None; names.len()],
    }
}

/// Reads an answer about a single tool that leaves out the tool's name: a list, or an object with `uses`.
fn unnamed_uses(answer: &str) -> Option<ToolPhrasings> {
    let starts = answer.match_indices(['{', '[']).take(MAX_STARTS);
    let mut values = starts.filter_map(|(start, _)| leading_json::<Value>(&answer[start..]));
    let (value, _) = values.find(|(value, _)| uses_in(value).is_some())?;
    uses_in(if value.is_array() { &value } else { &value["uses"] })
}

fn uses_in(value: &Value) -> Option<ToolPhrasings> {
    let mut uses = ToolPhrasings::new();
    gather(value, &mut uses);
    uses.truncate(MAX_USES);
    (!uses.is_empty()).then_some(uses)
}

/// Adds each array of strings in `value` to `uses`, however deeply the model has nested the array.
fn gather(value: &Value, uses: &mut ToolPhrasings) {
    match value {
        Value::Object(fields) => fields.values().for_each(|field| gather(field, uses)),
        Value::Array(items) => {
            let texts = items.iter().filter_map(Value::as_str).map(|text| excerpt(text, PHRASING_BYTES));
            // A small model may repeat the example from the instructions, so those phrasings are dropped.
            let is_own = |text: &String| !INSTRUCTIONS.contains(&format!("\"{text}\""));
            let texts = texts.filter(|text| text.contains(char::is_alphabetic)).filter(is_own);
            let texts: Vec<_> = texts.take(MAX_PHRASINGS).collect();
            if !texts.is_empty() {
                uses.push(texts);
            }
            items.iter().for_each(|item| gather(item, uses));
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// Returns the phrasings of the tools `a`, `b` and `天`, with `|` between tools.
    fn read(answer: &str) -> String {
        let tools = read_answer(answer, &["a", "b", "天"]).into_iter();
        tools.map(|uses| uses.unwrap_or_default().concat().join(",")).collect::<Vec<_>>().join("|")
    }

    #[test]
    fn an_answer_is_read_however_it_is_wrapped() {
        for answer in [
            r#"{"a": [["x"]], "b": [["y"]], "天": [["z"]]}"#,
            r#"{"tools": {"\u5929" : ["z"], "b": {"uses": [["y"]]}, "a": [["x", "", 7]]}}"#,
            r#"[{"name": "a", "uses": [["x"]]}, {"name": "b", "uses": ["y"]}, {"name": "天", "uses": ["z"]}]"#,
            "<think>\"a\": [\"no\"]</think>A 3\" reply [1]:\n```json\n{\"a\": [[\"x\"]],\n\"b\": [[\"y\"]], \"天\": [[\"z\"]]}\n``` Enjoy!",
        ] {
            assert_eq!(read(answer), "x|y|z", "{answer}");
        }
    }

    #[test]
    fn a_bad_part_costs_only_its_own_tool() {
        for part in
            ["", r#""b": null,"#, r#""b": [["y"],"#, r#""b": [["an "odd" y"]],"#, r#""b": {"uses": [["y"]],"#]
        {
            assert_eq!(read(&format!(r#"{{"a": [["x"]], {part} "天": [["z"]]}}}}"#)), "x||z", "{part}");
        }
        assert_eq!(read(r#"{"a": [["x"]], "b": [["y"]], "天": [["z"], ["cut o"#), "x|y|");
    }

    #[test]
    fn an_answer_about_one_tool_need_not_name_it() {
        for answer in [r#"{"uses": [["a b", "c"]]}"#, "Sure [1]: [\"a\\n\\tb\", \"c\"]"] {
            assert_eq!(read_answer(answer, &["t"])[0].as_ref().unwrap(), &[["a b", "c"]]);
        }
    }

    #[test]
    fn an_answer_without_phrasings_of_its_own_is_refused() {
        let echo = format!("{INSTRUCTIONS}\n{}", json!({"tools": [{"name": "t"}], "siblings": ["other"]}));
        for useless in ["I cannot help", r#"{"error": "no"}"#, r#"{"other": [["x"]]}"#, &echo] {
            assert_eq!(read_answer(useless, &["t"]), [None], "{useless}");
        }
    }

    #[test]
    fn an_oversized_answer_is_truncated() {
        let answer = json!({"t": vec![vec!["x".repeat(999); 50]; 50]}).to_string();
        let flood = read_answer(&answer, &["t"]).remove(0).unwrap();
        assert_eq!(flood.concat().concat().len(), MAX_USES * MAX_PHRASINGS * PHRASING_BYTES);
    }
}
