//! The decisions that a user can make on a waiting call. They are the same in the host, at a terminal and on
//! the page.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::json;
use toolsift_store::{Grant, NEVER_EXPIRES, RESULT_TTL_MS, RunEvent};
use toolsift_util::{limits, text};

use super::ApprovalCard;

const TEN_MINUTES: Duration = Duration::from_secs(10 * 60);

/// The user's decision on a call that needs approval.
#[derive(Clone)]
pub enum Decision {
    Approve(ApprovalScope),
    /// The user declined the call. The text is a reason for the model, and may be empty.
    Decline(String),
}

impl Decision {
    /// Returns a refusal whose reason is cut to `limits::REASON_BYTES`.
    pub fn decline(reason: &str) -> Self {
        Self::Decline(text::excerpt(reason, limits::REASON_BYTES))
    }

    /// Returns the transition that stores this decision in a run. Passing a `channel` tells the process that
    /// holds the call to create the standing approval that the user chose.
    pub(crate) fn event(&self, channel: Option<ApprovalChannel>) -> RunEvent {
        match self {
            Self::Approve(scope) => RunEvent::Approve(json!([scope, channel]).to_string()),
            Self::Decline(reason) => RunEvent::Decline(reason.clone()),
        }
    }
}

/// Which calls an approval covers: this one only, or later calls too.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum ApprovalScope {
    Once,
    TenMinutes,
    Script,
    Always,
}

impl ApprovalScope {
    /// Returns the approval scopes that the user may choose for this call.
    pub fn offered(card: &ApprovalCard) -> impl Iterator<Item = Self> {
        let all = [Self::Once, Self::TenMinutes, Self::Script, Self::Always];
        all.into_iter().filter(|scope| *scope == Self::Once || !scope.grants(card).is_empty())
    }

    /// Returns the approval scope with this `name`, if the user may choose it for this call.
    pub fn named(name: &str, card: &ApprovalCard) -> Option<Self> {
        Self::offered(card).find(|scope| scope.name() == name)
    }

    /// Returns the scope that a standing approval was given with.
    pub fn from_grant(grant: &Grant) -> Self {
        match grant.expires {
            _ if !grant.script.is_empty() => Self::Script,
            NEVER_EXPIRES => Self::Always,
            _ => Self::TenMinutes,
        }
    }

    /// Returns the scope in words that can follow "approved", such as "for ten minutes".
    pub fn name(self) -> &'static str {
        match self {
            Self::Once => "once",
            Self::TenMinutes => "for ten minutes",
            Self::Script => "for this script",
            Self::Always => "always",
        }
    }

    /// Returns the standing approvals that choosing this scope creates, valid from now.
    pub(super) fn grants(self, card: &ApprovalCard) -> Vec<Grant> {
        let granted_at = toolsift_store::now();
        let (grants, expires) = match self {
            Self::Once => return Vec::new(),
            Self::TenMinutes => (card.for_tool.as_slice(), granted_at + TEN_MINUTES.as_millis() as i64),
            Self::Script => (&card.script_grants[..], granted_at + RESULT_TTL_MS),
            Self::Always => (card.for_tool.as_slice(), NEVER_EXPIRES),
        };
        grants.iter().map(|grant| Grant { granted_at, expires, ..grant.clone() }).collect()
    }
}

/// Where the user made a decision, as recorded in the audit log.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum ApprovalChannel {
    Host,
    Terminal,
    Page,
}

impl ApprovalChannel {
    /// Returns the audit log's note for a standing approval that the user revoked through this channel.
    pub fn revocation_note(self) -> String {
        format!("taken back {self}")
    }
}

impl std::fmt::Display for ApprovalChannel {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(match self {
            Self::Host => "in the host",
            Self::Terminal => "at a terminal",
            Self::Page => "on the page",
        })
    }
}
