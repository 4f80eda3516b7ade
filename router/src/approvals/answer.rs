//! What a person may say to a call. It is the same wherever they are asked.

use std::time::Duration;

use crate::store::{self, Approval, Grant, NEVER, RESULT_LIFE};

const A_WHILE: Duration = Duration::from_secs(10 * 60);

#[derive(Clone)]
pub enum Answer {
    Yes(Extent),
    /// With a reason for the model, which may be empty.
    No(String),
}

/// How far a yes goes.
#[derive(Clone, Copy, PartialEq)]
pub enum Extent {
    Once,
    TenMinutes,
    Script,
    Always,
}

impl Extent {
    /// Those that this call can be given.
    pub fn offered(approval: &Approval) -> impl Iterator<Item = Self> {
        let all = [Self::Once, Self::TenMinutes, Self::Script, Self::Always];
        all.into_iter().filter(|extent| *extent == Self::Once || extent.grant(approval).is_some())
    }

    pub fn named(name: &str, approval: &Approval) -> Option<Self> {
        Self::offered(approval).find(|extent| extent.name() == name)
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

    /// The standing approval that it makes, from now on.
    pub(super) fn grant(self, Approval { details, .. }: &Approval) -> Option<Grant> {
        let granted_at = store::now();
        let (grant, expires) = match self {
            Self::Once => return None,
            Self::TenMinutes => (&details.for_tool, granted_at + A_WHILE.as_millis() as i64),
            Self::Script => (&details.for_script, granted_at + RESULT_LIFE),
            Self::Always => (&details.for_tool, NEVER),
        };
        Some(Grant { granted_at, expires, ..grant.clone()? })
    }
}

/// Where a person answered, for the audit log.
#[derive(Clone, Copy)]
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
