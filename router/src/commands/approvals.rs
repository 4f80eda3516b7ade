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
    output::{say, say_json, table},
};

const ID_CHARS: usize = 8;

#[derive(Args)]
pub struct Approvals {
    /// Take back the one with this id, those of this tool, or "all"
    #[arg(long, value_name = "WHICH")]
    revoke: Option<String>,
    /// Print a line of JSON for each
    #[arg(long, conflicts_with = "revoke")]
    json: bool,
}

fn id(grant: &Grant) -> String {
    grant.id.chars().take(ID_CHARS).collect()
}

impl Approvals {
    pub fn run(self, source: &GlobalOptions) -> Result<ExitCode> {
        let store = source.store()?;
        let mut grants = store.grants()?;
        if let Some(path) = &source.config {
            let (path, servers) = (real_path(path), source.config()?.servers);
            grants.retain(|grant| {
                grant.origin.as_ref().is_none_or(|origin| origin.config == path)
                    || servers.iter().any(|entry| entry.identity == grant.identity)
            });
        }
        let until = |grant: &Grant| (grant.expires != NEVER_EXPIRES).then(|| text::timestamp(grant.expires));
        if let Some(which) = self.revoke {
            grants.retain(|grant| ["all", &id(grant), &grant.name, &grant.tool].contains(&which.trim()));
            if grants.is_empty() && which != "all" {
                bail_usage!("no standing approval has this id or tool; `toolsift approvals` lists them");
            }
            grants.iter().try_for_each(|grant| {
                store.revoke(grant, &ApprovalChannel::Terminal.revocation_note()).map(drop)
            })?;
            say(format!("Took back {}.", text::count(grants.len(), "standing approval")))?;
        } else if self.json {
            for grant in &grants {
                say_json(&json!({
                    "id": id(grant), "who": grant.who, "name": grant.name, "server": grant.server, "tool": grant.tool,
                    "script": Some(&grant.script_key).filter(|key| !key.is_empty()),
                    "since": text::timestamp(grant.granted_at), "until": until(grant),
                    "origin": grant.origin, "lapsed": grant.origin.is_none(),
                }))?;
            }
        } else if grants.is_empty() {
            say("There are no standing approvals.")?;
        } else {
            let row = |grant: &Grant| {
                let lasts = match ApprovalScope::from_grant(grant) {
                    _ if grant.origin.is_none() => "lapsed at an upgrade; it will be asked for again".into(),
                    ApprovalScope::Script => format!("for the script {}", grant.script_key),
                    _ => until(grant).map_or("always".into(), |time| format!("until {time}")),
                };
                let origin = grant.origin.as_ref().map(ToString::to_string).unwrap_or_default();
                [
                    id(grant),
                    record_label(&grant.name, &grant.server, &grant.tool),
                    grant.who.clone(),
                    lasts,
                    origin,
                ]
            };
            say(table(["id", "tool", "who", "approved", "from"], grants.iter().map(row)))?;
            say("\n--revoke ID takes one back.")?;
        }
        Ok(ExitCode::SUCCESS)
    }
}
