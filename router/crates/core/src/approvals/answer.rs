//! The decisions that a user can make on a waiting call. They are the same in the host, at a terminal and on
//! the page.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::json;
use toolsift_store::{Event, Grant, NEVER, RESULT_LIFE};
use toolsift_util::{limits, text};

use super::Card;

const TEN_MINUTES: Duration = Duration::from_secs(10 * 60);

/// The user's decision on a call that needs approval.
#[derive(Clone)]
// RENAME: Decision
pub enum Answer {
    // RENAME: Approve
    Yes(Extent),
    /// The user declined the call. The text is a reason for the model, and may be empty.
    // RENAME: Decline
    No(String),
}

impl Answer {
    /// Returns a refusal whose reason is cut to `limits::REASON_BYTES`.
    // RENAME: decline
    pub fn no(reason: &str) -> Self {
        Self::No(text::excerpt(reason, limits::REASON_BYTES))
    }

    /// Returns the transition that stores this decision in a run. Passing a `channel` tells the process that
    /// holds the call to create the standing approval that the user chose.
    pub(crate) fn event(&self, channel: Option<Place>) -> Event {
        match self {
            Self::Yes(scope) => Event::Approve(json!([scope, channel]).to_string()),
            Self::No(reason) => Event::Decline(reason.clone()),
        }
    }
}

/// Which calls an approval covers: this one only, or later calls too.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
// RENAME: ApprovalScope
pub enum Extent {
    Once,
    TenMinutes,
    Script,
    Always,
}

impl Extent {
    /// Returns the approval scopes that the user may choose for this call.
    pub fn offered(card: &Card) -> impl Iterator<Item = Self> {
        let all = [Self::Once, Self::TenMinutes, Self::Script, Self::Always];
        all.into_iter().filter(|scope| *scope == Self::Once || !scope.grants(card).is_empty())
    }

    /// Returns the approval scope with this `name`, if the user may choose it for this call.
    pub fn named(name: &str, card: &Card) -> Option<Self> {
        Self::offered(card).find(|scope| scope.name() == name)
    }

    /// Returns the scope that a standing approval was given with.
    // RENAME: from_grant
    pub fn of(grant: &Grant) -> Self {
        match grant.expires {
            _ if !grant.script.is_empty() => Self::Script,
            NEVER => Self::Always,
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
    pub(super) fn grants(self, card: &Card) -> Vec<Grant> {
        let granted_at = toolsift_store::now();
        let (grants, expires) = match self {
            Self::Once => return Vec::new(),
            Self::TenMinutes => (card.for_tool.as_slice(), granted_at + TEN_MINUTES.as_millis() as i64),
            Self::Script => (&card.script_grants[..], granted_at + RESULT_LIFE),
            Self::Always => (card.for_tool.as_slice(), NEVER),
        };
        grants.iter().map(|grant| Grant { granted_at, expires, ..grant.clone() }).collect()
    }
}

/// Where the user made a decision, as recorded in the audit log.
#[derive(Clone, Copy, Serialize, Deserialize)]
// RENAME: ApprovalChannel
pub enum Place {
    Host,
    Terminal,
    Page,
}

impl Place {
    /// Returns the audit log's note for a standing approval that the user revoked through this channel.
    // RENAME: revocation_note
    pub fn taken_back(self) -> String {
        format!("taken back {self}")
    }
}

impl std::fmt::Display for Place {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(match self {
            Self::Host => "in the host",
            Self::Terminal => "at a terminal",
            Self::Page => "on the page",
        })
    }
}
