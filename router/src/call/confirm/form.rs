//! The question that a host shows its user through elicitation, and reading the answer.

use serde_json::{Value, json};

use crate::{
    approvals::{Answer, Extent, HOLDS_SECRET, Request},
    base::{limits, text},
    store::Approval,
    wire::{self, Object},
};

pub fn question(Request { approval, arguments, .. }: &Request) -> Object {
    let mut fields = json!({"approve": {"type": "boolean", "title": "Run it", "default": true}});
    let extents: Vec<_> = Extent::offered(approval).map(Extent::name).collect();
    if extents.len() > 1 {
        // A plain enum, since every revision that has elicitation has that.
        fields["remember"] = json!({"type": "string", "title": "Allow this tool", "enum": extents, "default": extents[0],
                   "description": "Beyond once, this covers its calls with any arguments."});
    }
    fields["reason"] = json!({"type": "string", "title": "If not, why? The model is told."});
    let warning = if approval.details.holds_secret { format!("\n\n{HOLDS_SECRET}") } else { String::new() };
    let code = &approval.details.code;
    let script =
        if code.is_empty() { String::new() } else { format!("\n\nThis script makes the call:\n{code}") };
    wire::object(json!({
        "message": format!("Allow {} to run with these arguments?\n\n{arguments}{warning}{script}", approval.label()),
        "requestedSchema": {"type": "object", "properties": fields},
    }))
}

pub fn read(reply: &Value, approval: &Approval) -> Answer {
    let field = |name| reply["content"][name].as_str().unwrap_or_default();
    let approve = &reply["content"]["approve"];
    // Someone who gives a reason not to run it may well have left the box as it was.
    let reason = text::excerpt(field("reason"), limits::REASON_BYTES);
    match reply["action"] == "accept"
        && matches!(approve, Value::Null | Value::Bool(true))
        && reason.is_empty()
    {
        true => Answer::Yes(Extent::named(field("remember"), approval).unwrap_or(Extent::Once)),
        false => Answer::No(reason),
    }
}
