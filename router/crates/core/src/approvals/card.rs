//! What the user is shown about a call that waits for approval.

use serde::{Deserialize, Serialize};
use serde_json::json;
use toolsift_store::{Grant, Origin, Run};
use toolsift_util::{fingerprint, text};

use crate::catalog::record_label;

/// The details of an approval request. They are stored as JSON in the waiting call's run.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ApprovalCard {
    /// A hash of the access token, the project, the server's identity, the tool's definition and the
    /// arguments. Equal calls have equal fingerprints.
    pub fingerprint: String,
    /// The name that clients use for the tool, followed by the server's and the tool's real names if that
    /// name obscures them.
    pub label: String,
    /// The caller's name, as the audit log shows it.
    pub who: String,
    pub asked_at: i64,
    pub origin: Option<Origin>,
    /// The start of the tool's description.
    pub summary: String,
    /// The call's arguments as indented JSON, with likely secrets masked and long values cut.
    pub preview: String,
    pub is_preview_whole: bool,
    /// True if the arguments contain a secret from the config, which is shown masked.
    pub holds_secret: bool,
    /// The idempotency key of the script that makes the call, or empty if no script does.
    pub script_key: String,
    /// The start of the code of the script that makes the call, or empty if no script does.
    pub code: String,
    /// The standing approval that "for ten minutes" or "always" would create. `None` if each call of the tool
    /// must be approved separately.
    pub for_tool: Option<Grant>,
    /// The standing approvals that "for this script" would create: first for the called tool, then for the
    /// other tools that the script names.
    pub script_grants: Vec<Grant>,
}

/// A call that waits for the user's approval.
pub struct WaitingCall {
    pub run: Run,
    pub card: ApprovalCard,
}

impl ApprovalCard {
    /// Returns the approval request's id. The id also hashes the standing approvals on offer, so a decision
    /// cannot grant more than the user was shown.
    pub(crate) fn id(&self, run: &Run) -> String {
        fingerprint(json!([run.id, self.for_tool, self.script_grants]))[..32].to_owned()
    }

    /// Returns the standing approvals, any one of which would let this call run without asking.
    pub(super) fn covering_grants(&self) -> impl Iterator<Item = &Grant> {
        self.for_tool.iter().chain(self.script_grants.first())
    }

    /// Lists the tools that an approval "for this script" would cover.
    pub fn script_tools(&self) -> String {
        let label = |grant: &Grant| record_label(&grant.name, &grant.server, &grant.tool);
        text::one_line(&self.script_grants.iter().map(label).collect::<Vec<_>>().join(", "))
    }
}

impl WaitingCall {
    pub(super) fn from_run(run: Run) -> Self {
        let mut card: ApprovalCard = serde_json::from_str(&run.result).unwrap_or_default();
        // A waiting call that an earlier release stored has no fingerprint, label or caller in its card, so
        // they are taken from its run.
        if card.fingerprint.is_empty() {
            card.fingerprint.clone_from(&run.request);
            card.label.clone_from(&run.summary);
            card.who.clone_from(&run.owner);
        }
        Self { run, card }
    }

    pub fn id(&self) -> String {
        self.card.id(&self.run)
    }

    /// Returns a key for grouping waiting calls. Equal calls share a key, and so do one script's calls of one
    /// tool.
    pub fn group(&self) -> [&str; 2] {
        let script_grant = self.card.script_grants.first();
        script_grant.map_or([&self.card.fingerprint, ""], |grant| [&grant.id, &self.run.holder])
    }
}
