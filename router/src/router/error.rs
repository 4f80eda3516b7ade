//! Why a call has no result.

use std::sync::Arc;

use crate::{
    catalog::{Catalog, Tool, Withheld},
    store::Outcome,
    upstream::Failure,
    wire::RpcError,
};

pub enum CallError {
    /// No tool that the caller may use has this name.
    Unknown {
        name: String,
        nearest: Vec<String>,
        withheld: Option<(Withheld, Arc<Tool>)>,
    },
    NeedsApproval(String),
    Declined(String),
    Key(&'static str),
    Store {
        needed_for: &'static str,
        reason: String,
    },
    Ambiguous {
        name: String,
        candidates: Vec<String>,
    },
    NotReadOnly(Arc<Tool>),
    Invalid {
        tool: Arc<Tool>,
        problems: Vec<String>,
    },
    /// The call did not reach the server.
    Unavailable {
        server: String,
        reason: String,
    },
    /// The call may have run.
    Lost {
        server: String,
        reason: String,
    },
    Rpc {
        server: String,
        error: RpcError,
    },
}

impl CallError {
    /// Its outcome in the audit log.
    pub fn outcome(&self) -> Outcome {
        match self {
            Self::Unknown { withheld: Some(_), .. } => Outcome::Denied,
            Self::Unknown { .. } | Self::Ambiguous { .. } | Self::Invalid { .. } => Outcome::Invalid,
            Self::NotReadOnly(_) | Self::Key(_) | Self::Store { .. } => Outcome::Refused,
            Self::NeedsApproval(_) | Self::Declined(_) => Outcome::Unconfirmed,
            Self::Unavailable { .. } => Outcome::Failed,
            Self::Lost { .. } => Outcome::Unknown,
            Self::Rpc { .. } => Outcome::Error,
        }
    }

    /// The error for a name with no reading, or with several.
    pub fn unresolved(catalog: &Catalog, name: &str, matches: &[&Arc<Tool>]) -> Self {
        let name = name.to_owned();
        match matches {
            [] => Self::Unknown {
                withheld: catalog.withheld(&name).cloned(),
                nearest: catalog.nearest_names(&name).into_iter().map(str::to_owned).collect(),
                name,
            },
            several => Self::Ambiguous {
                name,
                candidates: several.iter().take(20).map(|tool| tool.name.clone()).collect(),
            },
        }
    }

    pub fn from_failure(server: &str, failure: Failure) -> Self {
        let server = server.to_owned();
        match failure {
            Failure::Rpc(error) => Self::Rpc { server, error },
            Failure::NotSent(reason) => Self::Unavailable { server, reason },
            Failure::Lost(reason) => Self::Lost { server, reason },
        }
    }
}
