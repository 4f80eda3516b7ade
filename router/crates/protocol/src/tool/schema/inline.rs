//! Writing out a schema's references. Gemini refuses one that has siblings, or that loops.

use serde_json::{Value, json};

use super::{
    follow,
    repair::{drop_conditions, for_subschemas},
    vendor::DEFINITIONS,
};
use crate::wire;

/// A few definitions that each use the next twice would otherwise fill the memory.
const GROWTH_BYTES: usize = 128 << 10;
const DEPTH: usize = 24;

/// Where a reference loops, or is past the budget, any value of its type is allowed.
pub fn without_references(root: &Value) -> Value {
    let bytes_left = GROWTH_BYTES + 4 * wire::weight(root);
    let mut inliner = Inliner { root, open: vec![root], bytes_left, has_cut: false };
    let mut inlined = root.clone();
    inliner.inline(&mut inlined, 0);
    if inliner.has_cut {
        drop_conditions(&mut inlined);
    }
    inlined
}

struct Inliner<'a> {
    root: &'a Value,
    /// The targets that are being written out.
    open: Vec<&'a Value>,
    bytes_left: usize,
    /// A reference has been replaced by a schema that accepts more.
    has_cut: bool,
}

impl Inliner<'_> {
    fn inline(&mut self, schema: &mut Value, depth: usize) {
        let Value::Object(keywords) = schema else { return };
        keywords.retain(|key, _| !DEFINITIONS.contains(&key.as_str()));
        let reference = keywords.shift_remove("$ref");
        for_subschemas(keywords, &mut |inner| self.inline(inner, depth + 1));
        let Some(target) = reference.and_then(|reference| follow(self.root, reference.as_str()?)) else {
            return;
        };
        let loops = self.open.iter().any(|open| std::ptr::eq(*open, target));
        let written = if loops || depth > DEPTH || !self.spend_on(target) {
            self.has_cut = true;
            match target["type"].as_str().filter(|kind| super::TYPES.contains(kind)) {
                Some("array") => json!({"type": "array", "items": {}}),
                Some(kind) => json!({"type": kind}),
                None => json!({}),
            }
        } else {
            let mut copy = target.clone();
            self.open.push(target);
            self.inline(&mut copy, depth + 1);
            self.open.pop();
            copy
        };
        for (key, value) in wire::object(written) {
            keywords.entry(key).or_insert(value);
        }
    }

    fn spend_on(&mut self, target: &Value) -> bool {
        if self.bytes_left > 0 {
            self.bytes_left = self.bytes_left.saturating_sub(wire::weight(target));
        }
        self.bytes_left > 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn references_are_written_out_and_a_loop_is_cut() {
        let node = json!({"type": "object", "description": "A node", "properties": {"next": {"$ref": "#/$defs/Node"}}});
        let schema = json!({"properties": {"$ref": {"$ref": "#/$defs/Node", "description": "The first"}}, "$defs": {"Node": node}});
        let first =
            json!({"description": "The first", "type": "object", "properties": {"next": {"type": "object"}}});
        assert_eq!(without_references(&schema), json!({"properties": {"$ref": first}}));
    }

    #[test]
    fn cutting_a_loop_forbids_no_argument() {
        let schema = json!({"type": "object", "properties": {"a": {"not": {"$ref": "#"}}}});
        assert_eq!(without_references(&schema)["properties"]["a"], json!({}));
    }

    #[test]
    fn definitions_that_double_stay_small() {
        let next = |n: usize| json!({"$ref": format!("#/$defs/{}", n + 1)});
        let doubling = (0..40).map(|n| (n.to_string(), json!({"anyOf": vec![next(n); 8]})));
        let schema = json!({"properties": {"a": next(0)}, "$defs": doubling.collect::<Value>()});
        let text = without_references(&schema).to_string();
        assert!((1_000..200_000).contains(&text.len()) && !text.contains("$ref"));
    }
}
