//! Replaces each `$ref` in a schema with a copy of its target. Gemini's API refuses a `$ref` that is
//! circular or has other keywords next to it.

use serde_json::{Value, json};

use super::{
    repair::{drop_conditions, for_subschemas},
    resolve_reference,
    vendor::DEFINITIONS,
};
use crate::wire;

/// The bytes that inlining may add to a schema, beyond a multiple of the schema's own size. Without a
/// limit, a chain of definitions that each refer to the next twice would grow exponentially.
const MAX_GROWTH_BYTES: usize = 128 << 10;
/// The deepest level of a schema at which a reference is still inlined.
const MAX_DEPTH: usize = 24;

/// Returns a copy of the schema `root` with every `$ref` inlined. A reference that is circular, too deep or
/// past the size budget becomes a schema that accepts any value of the target's type.
pub fn without_references(root: &Value) -> Value {
    let bytes_left = MAX_GROWTH_BYTES + 4 * wire::memory_size(root);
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
    /// The targets of the references that are being inlined now. A reference to one of these targets is
    /// circular.
    open: Vec<&'a Value>,
    bytes_left: usize,
    /// True if a reference was replaced with a schema that accepts more values than the reference's target.
    has_cut: bool,
}

impl Inliner<'_> {
    fn inline(&mut self, schema: &mut Value, depth: usize) {
        let Value::Object(keywords) = schema else { return };
        keywords.retain(|key, _| !DEFINITIONS.contains(&key.as_str()));
        let reference = keywords.shift_remove("$ref");
        for_subschemas(keywords, &mut |inner| self.inline(inner, depth + 1));
        let target = reference.and_then(|reference| resolve_reference(self.root, reference.as_str()?));
        let Some(target) = target else { return };
        let loops = self.open.iter().any(|open| std::ptr::eq(*open, target));
        let written = if loops || depth > MAX_DEPTH || !self.spend_on(target) {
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
            self.bytes_left = self.bytes_left.saturating_sub(wire::memory_size(target));
        }
        self.bytes_left > 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn references_are_inlined_and_a_circular_one_is_cut() {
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
    fn definitions_that_grow_exponentially_stay_small() {
        let next = |n: usize| json!({"$ref": format!("#/$defs/{}", n + 1)});
        let doubling = (0..40).map(|n| (n.to_string(), json!({"anyOf": vec![next(n); 8]})));
        let schema = json!({"properties": {"a": next(0)}, "$defs": doubling.collect::<Value>()});
        let text = without_references(&schema).to_string();
        assert!((1_000..200_000).contains(&text.len()) && !text.contains("$ref"));
    }
}
