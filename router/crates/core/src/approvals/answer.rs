//! What a person may say to a call. It is the same wherever they are asked.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::json;
use toolsift_store::{Event, Grant, NEVER, RESULT_LIFE};
use toolsift_util::{limits, text};

use super::Card;

const A_WHILE: Duration = Duration::from_secs(10 * 60);

#[derive(Clone)]
pub enum Answer {
    Yes(Extent),
    /// With a reason for the model, which may be empty.
    No(String),
}

impl Answer {
    pub fn no(reason: &str) -> Self {
        Self::No(text::excerpt(reason, limits::REASON_BYTES))
    }

    /// With the `place` where a yes was given, whoever takes it makes the standing approval that it stands for.
    pub fn event(&self, place: Option<Place>) -> Event {
        match self {
            Self::Yes(extent) => Event::Approve(json!([extent, place]).to_string()),
            Self::No(reason) => Event::Decline(reason.clone()),
        }
    }
}

/// How far a yes goes.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Extent {
    Once,
    TenMinutes,
    Script,
    Always,
}

impl Extent {
    /// Those that this call can be given.
    pub fn offered(card: &Card) -> impl Iterator<Item = Self> {
        let all = [Self::Once, Self::TenMinutes, Self::Script, Self::Always];
        all.into_iter().filter(|extent| *extent == Self::Once || !extent.grants(card).is_empty())
    }

    pub fn named(name: &str, card: &Card) -> Option<Self> {
        Self::offered(card).find(|extent| extent.name() == name)
    }

    pub fn of(grant: &Grant) -> Self {
        match grant.expires {
            _ if !grant.script.is_empty() => Self::Script,
            NEVER => Self::Always,
            _ => Self::TenMinutes,
        }
    }

    /// It completes "approved …".
    pub fn name(self) -> &'static str {
        match self {
            Self::Once => "once",
            Self::TenMinutes => "for ten minutes",
            Self::Script => "for this script",
            Self::Always => "always",
        }
    }

    /// The standing approvals that it makes, from now on.
    pub(super) fn grants(self, card: &Card) -> Vec<Grant> {
        let granted_at = toolsift_store::now();
        let (grants, expires) = match self {
            Self::Once => return Vec::new(),
            Self::TenMinutes => (card.for_tool.as_slice(), granted_at + A_WHILE.as_millis() as i64),
            Self::Script => (&card.script_grants[..], granted_at + RESULT_LIFE),
            Self::Always => (card.for_tool.as_slice(), NEVER),
        };
        grants.iter().map(|grant| Grant { granted_at, expires, ..grant.clone() }).collect()
    }
}

/// Where a person answered, for the audit log.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Place {
    Host,
    Terminal,
    Page,
}

impl Place {
    /// Why a standing approval ended.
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
