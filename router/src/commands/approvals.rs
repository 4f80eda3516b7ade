//! `toolsift approvals`, which lists and revokes standing approvals. The store calls them grants.

use std::process::ExitCode;

use anyhow::Result;
use clap::Args;
use serde_json::json;
use toolsift_core::{
    approvals::{ApprovalChannel, ApprovalScope, real_path},
    catalog::record_label,
};
use toolsift_store::{Grant, NEVER_EXPIRES};
use toolsift_util::text;

use super::{
    GlobalOptions,
    output::{finish, say, say_json, table},
};

/// The number of leading characters of a standing approval's id that the user sees and types.
const ID_CHARS: usize = 8;

#[derive(Args)]
pub struct ApprovalsCommand {
    /// Revoke the approval with this id, the approvals of this tool, or "all"
    #[arg(long, value_name = "WHICH")]
    revoke: Option<String>,
    /// Print a line of JSON for each approval
    #[arg(long, conflicts_with = "revoke")]
    json: bool,
}

impl ApprovalsCommand {
    pub fn run(self, options: &GlobalOptions) -> Result<ExitCode> {
        let store = options.store()?;
        let mut grants = store.grants()?;
        if let Some(path) = &options.config {
            let path = real_path(path);
            let servers = options.config()?.servers;
            // An approval given under another config is listed too if this config has the same server entry.
            // Core's `Approvals::is_own`, which filters waiting calls, makes that exception only for replicas.
            grants.retain(|grant| {
                grant.origin.as_ref().is_none_or(|origin| origin.config == path)
                    || servers.iter().any(|entry| entry.identity == grant.identity)
            });
        }
        if let Some(which) = self.revoke {
            grants
                .retain(|grant| ["all", &short_id(grant), &grant.name, &grant.tool].contains(&which.trim()));
            if grants.is_empty() && which != "all" {
                bail_usage!("no standing approval has this id or tool; `toolsift approvals` lists them");
            }
            for grant in &grants {
                store.revoke(grant, &ApprovalChannel::Terminal.revocation_note())?;
            }
            finish(format!("Took back {}.", text::count(grants.len(), "standing approval")))
        } else if self.json {
            for grant in &grants {
                say_json(&json!({
                    "id": short_id(grant), "who": grant.who, "name": grant.name, "server": grant.server, "tool": grant.tool,
                    "script": Some(&grant.script_key).filter(|key| !key.is_empty()),
                    "since": text::timestamp(grant.granted_at), "until": expiry(grant),
                    "origin": grant.origin, "lapsed": grant.origin.is_none(),
                }))?;
            }
            Ok(ExitCode::SUCCESS)
        } else if grants.is_empty() {
            finish("There are no standing approvals.")
        } else {
            say(table(["id", "tool", "who", "approved", "from"], grants.iter().map(table_row)))?;
            finish("\n--revoke ID takes one back.")
        }
    }
}

fn short_id(grant: &Grant) -> String {
    grant.id.chars().take(ID_CHARS).collect()
}

/// Formats the time at which a standing approval expires. Returns `None` if the approval never expires.
fn expiry(grant: &Grant) -> Option<String> {
    (grant.expires != NEVER_EXPIRES).then(|| text::timestamp(grant.expires))
}

fn table_row(grant: &Grant) -> [String; 5] {
    let label = record_label(&grant.name, &grant.server, &grant.tool);
    let validity = match ApprovalScope::from_grant(grant) {
        _ if grant.origin.is_none() => "lapsed at an upgrade; it will be asked for again".into(),
        ApprovalScope::Script => format!("for the script {}", grant.script_key),
        _ => expiry(grant).map_or("always".into(), |time| format!("until {time}")),
    };
    let origin = grant.origin.as_ref().map(ToString::to_string).unwrap_or_default();
    [short_id(grant), label, grant.who.clone(), validity, origin]
}
