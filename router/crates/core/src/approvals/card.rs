//! What a person is shown of a call that waits for them.

use serde::{Deserialize, Serialize};
use serde_json::json;
use toolsift_store::{Grant, Origin, Run};
use toolsift_util::{fingerprint, text};

use crate::catalog::labelled;

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Card {
    /// A hash of the token, the project, the server's identity, the tool's definition and the arguments.
    pub fingerprint: String,
    /// The tool's name, with its real names if they differ.
    pub label: String,
    /// As the audit log names the caller.
    pub who: String,
    pub asked_at: i64,
    pub origin: Option<Origin>,
    /// The start of the tool's description.
    pub summary: String,
    /// The arguments as indented JSON, without what looks secret or is very long.
    pub preview: String,
    pub is_preview_whole: bool,
    /// One of the config's secrets is masked in the arguments.
    pub holds_secret: bool,
    /// The key and the start of the script that makes the call. Empty if none does.
    pub script_key: String,
    pub code: String,
    /// What a lasting yes would cover. None for a tool that must be approved call by call.
    pub for_tool: Option<Grant>,
    /// What a yes "for this script" would cover: this tool, and then the others that the script names.
    pub script_grants: Vec<Grant>,
}

pub struct Waiting {
    pub run: Run,
    pub card: Card,
}

impl Card {
    /// Names the call together with all that an answer to it could grant.
    pub fn id(&self, run: &Run) -> String {
        fingerprint(json!([run.id, self.for_tool, self.script_grants]))[..32].to_owned()
    }

    /// The standing approvals under which this call would run unasked.
    pub fn covering_grants(&self) -> impl Iterator<Item = &Grant> {
        self.for_tool.iter().chain(self.script_grants.first())
    }

    /// The tools that a yes "for this script" would cover.
    pub fn script_tools(&self) -> String {
        let label = |grant: &Grant| labelled(&grant.name, &grant.server, &grant.tool);
        text::one_line(&self.script_grants.iter().map(label).collect::<Vec<_>>().join(", "))
    }
}

impl Waiting {
    pub(super) fn of(run: Run) -> Self {
        let mut card: Card = serde_json::from_str(&run.result).unwrap_or_default();
        // A call from a released store has these only in its run.
        if card.fingerprint.is_empty() {
            card = Card {
                fingerprint: run.request.clone(),
                label: run.summary.clone(),
                who: run.owner.clone(),
                ..card
            };
        }
        Self { run, card }
    }

    pub fn id(&self) -> String {
        self.card.id(&self.run)
    }

    /// The same for equal calls, and for the calls that one script makes of one tool.
    pub fn group(&self) -> [&str; 2] {
        self.card
            .script_grants
            .first()
            .map_or([&self.card.fingerprint, ""], |grant| [&grant.id, &self.run.holder])
    }
}
