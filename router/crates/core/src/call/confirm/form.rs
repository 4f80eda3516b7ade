//! Builds the approval form that a host shows its user through MCP elicitation, and parses the reply.

use std::time::Duration;

use serde_json::{Value, json};
use toolsift_protocol::wire::{self, Object};

use crate::approvals::{ApprovalCard, ApprovalScope, Decision, HOLDS_SECRET, Prompt};

/// The least time in which a person can read an approval form and decline it. A faster decline comes from a
/// host that has no user to ask.
const READING_TIME: Duration = Duration::from_millis(700);

/// Returns the params of the `elicitation/create` request that asks the user to approve a call.
pub fn question(Prompt { card, arguments }: &Prompt) -> Object {
    let mut fields = json!({"approve": {"type": "boolean", "title": "Run it", "default": true}});
    let extents: Vec<_> = ApprovalScope::offered(card).map(ApprovalScope::name).collect();
    if extents.len() > 1 {
        // The field is a plain enum, which every protocol revision with elicitation supports.
        fields["remember"] = json!({"type": "string", "title": "Allow this tool", "enum": extents, "default": extents[0],
                   "description": "Beyond once, this covers its calls with any arguments."});
    }
    fields["reason"] = json!({"type": "string", "title": "To refuse, give a reason for the model. To allow, leave this empty."});
    let mut message = format!("Allow {} to run with these arguments?\n\n{arguments}", card.label);
    if card.holds_secret {
        message += &format!("\n\n{HOLDS_SECRET}");
    }
    if !card.code.is_empty() {
        message += &format!("\n\nThis script makes the call:\n{}", card.code);
    }
    if !card.script_grants.is_empty() {
        message += &format!("\n\n\"For this script\" covers {}.", card.script_tools());
    }
    wire::object(json!({"message": message, "requestedSchema": {"type": "object", "properties": fields}}))
}

/// Parses the host's reply to the approval form. Returns `None` if the user made no decision: the form was
/// dismissed, or the host declined it without asking.
pub fn read(reply: &Value, time_taken: Duration, card: &ApprovalCard) -> Option<Decision> {
    let field = |name| reply["content"][name].as_str().unwrap_or_default().trim();
    let is_ticked = matches!(reply["content"]["approve"], Value::Null | Value::Bool(true));
    let reason = field("reason");
    match reply["action"].as_str()? {
        // A reason counts as a refusal, because the user may have typed it without unticking the box.
        "accept" if is_ticked && reason.is_empty() => Some(Decision::Approve(
            ApprovalScope::named(field("remember"), card).unwrap_or(ApprovalScope::Once),
        )),
        "accept" => Some(Decision::decline(reason)),
        "decline" if time_taken >= READING_TIME || !reason.is_empty() => Some(Decision::decline(reason)),
        _ => None,
    }
}
