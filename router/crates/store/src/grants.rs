//! Grants, or standing approvals: a user's approval that also covers later calls to the same tool. The audit log
//! records when each grant is given and when it is revoked.

use anyhow::Result;
use serde::{Deserialize, Serialize};
use toolsift_util::text;

use super::{AuditEntry, AuditOutcome, Run, RunKind, RunState, Store, now};
use crate::database::Param::{Int, Text};

/// The expiry timestamp of a standing approval that lasts until it is revoked.
pub const NEVER_EXPIRES: i64 = i64::MAX;

/// The config, project folder and host app that a tool call came from.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Origin {
    /// The canonical path of the config file.
    pub config: String,
    /// toolsift's working folder, which hosts set to the folder of the user's project.
    pub folder: String,
    /// The name that the client reported for itself, which may be empty.
    pub host: String,
}

impl std::fmt::Display for Origin {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let parts = [&self.host, &self.folder, &self.config].into_iter().filter(|part| !part.is_empty());
        f.write_str(&parts.map(|part| text::one_line(part)).collect::<Vec<_>>().join(" · "))
    }
}

/// A standing approval, which lets one caller use one tool without being asked again.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Grant {
    /// A hash of the access token, the server's identity, the tool and, if the grant is for a script, the script.
    pub id: String,
    /// The caller's name, as the audit log shows it.
    pub who: String,
    /// The name under which toolsift exposes the tool to clients.
    pub name: String,
    pub server: String,
    pub tool: String,
    /// The server's identity, which is a hash of its whole config entry.
    pub identity: String,
    /// Where the approved call came from. This field is `None` in a grant from an earlier release that computed
    /// server identities differently, and no call matches such a grant.
    pub origin: Option<Origin>,
    /// The hash of the tool definition that the user approved.
    pub definition: String,
    /// The identity of the only script that the grant covers. Empty if the grant is not limited to a script.
    pub script: String,
    /// The idempotency key of the only script that the grant covers. Empty if the grant is not limited to a script.
    pub script_key: String,
    /// The id of the only job that may use the grant to run the script. Empty if any job may use the grant.
    pub job: String,
    /// True if `toolsift install` imported the grant from the host's own settings. An imported grant applies only
    /// with the config in `origin` and, if `origin` has a folder, only in that folder.
    pub is_carried_over: bool,
    pub granted_at: i64,
    pub expires: i64,
}

impl Grant {
    /// Returns true if this grant approves the call that `wanted` describes.
    pub fn covers(&self, wanted: &Self) -> bool {
        self.id == wanted.id && self.definition == wanted.definition && self.allows_job(&wanted.job)
    }

    fn allows_job(&self, job: &str) -> bool {
        self.job.is_empty() || self.job == job
    }

    fn audit_entry(&self, outcome: AuditOutcome, detail: &str) -> AuditEntry {
        let Self { who, name, server, tool, script_key: script, .. } = self.clone();
        let entry = AuditEntry { who, name, server, tool, script, outcome, ..AuditEntry::now() };
        AuditEntry { arguments: "{}".into(), detail: detail.into(), ..entry }
    }
}

impl Store {
    /// Saves a standing approval, and records it in the audit log with the note `detail`.
    pub fn grant(&self, grant: &Grant, detail: &str) -> Result<()> {
        let sql = "INSERT INTO grants (id, identity, script, terms, expires) VALUES ($1, $2, $3, $4, $5)
                   ON CONFLICT (id) DO UPDATE SET terms = excluded.terms, expires = excluded.expires";
        let terms = serde_json::to_string(grant)?;
        let params =
            [Text(&grant.id), Text(&grant.identity), Text(&grant.script), Text(&terms), Int(grant.expires)];
        self.database.transaction(|database| {
            database.execute(sql, &params)?;
            grant.audit_entry(AuditOutcome::Granted, detail).insert_into(database)
        })
    }

    /// Deletes a standing approval, and records `reason` in the audit log. Returns false if the approval was
    /// already gone.
    pub fn revoke(&self, grant: &Grant, reason: &str) -> Result<bool> {
        self.database.transaction(|database| {
            let existed = database.execute("DELETE FROM grants WHERE id = $1", &[Text(&grant.id)])? > 0;
            if existed {
                grant.audit_entry(AuditOutcome::Revoked, reason).insert_into(database)?;
            }
            Ok(existed)
        })
    }

    /// Returns the standing approvals in force, oldest first. Omits an approval that is limited to one job if that
    /// job is no longer running a script.
    pub fn grants(&self) -> Result<Vec<Grant>> {
        let scripts = self.runs_in(RunKind::Script, RunState::Running)?;
        let is_script_running = |job: &str| scripts.iter().any(|script| script.holder == job);
        let mut grants = self.grants_where("id <> $2", "")?;
        grants.retain(|grant| grant.job.is_empty() || is_script_running(&grant.job));
        Ok(grants)
    }

    /// Returns the stored standing approval that covers the call that `wanted` describes.
    pub fn grant_covering(&self, wanted: &Grant) -> Result<Option<Grant>> {
        Ok(self.grants_where("id = $2", &wanted.id)?.pop().filter(|grant| grant.covers(wanted)))
    }

    /// Revokes a server's standing approvals for the tools for which `has_changed` returns true. Also cancels the
    /// calls to those tools that wait for approval without a job holding them. `identities` are the server's.
    pub fn revoke_changed(&self, identities: &[&str], has_changed: impl Fn(&Grant) -> bool) -> Result<()> {
        // Each write is attempted even if an earlier write has failed.
        let mut revoked = Ok(());
        for identity in identities {
            let revoke = |grant: &Grant| self.revoke(grant, "the tool changed").map(drop);
            let grants = self.grants_where("identity = $2", identity);
            let result = grants
                .and_then(|grants| grants.iter().filter(|grant| has_changed(grant)).try_for_each(revoke));
            revoked = revoked.and(result);
        }
        let mut calls = self.runs_in(RunKind::Call, RunState::Waiting)?;
        calls.retain(|call| !call.is_held() && identities.contains(&call.identity.as_str()));
        calls.retain(|call| serde_json::from_str(&call.details).is_ok_and(|tool| has_changed(&tool)));
        revoked.and(self.withdraw(&mut calls))
    }

    /// Revokes the standing approvals that were given for `script`, except those that belong to another job.
    pub fn revoke_for_script(&self, script: &Run) -> Result<()> {
        let mut grants = self.grants_where("script = $2", &script.identity)?;
        grants.retain(|grant| grant.allows_job(&script.holder));
        grants.iter().try_for_each(|grant| self.revoke(grant, "the script ended").map(drop))
    }

    /// Returns the unexpired grants that meet the SQL `condition`, oldest first. `value` is bound to `$2`.
    fn grants_where(&self, condition: &str, value: &str) -> Result<Vec<Grant>> {
        let sql = format!("SELECT terms FROM grants WHERE expires > $1 AND {condition}");
        let mut grants: Vec<Grant> =
            self.database.query(&sql, &[Int(now()), Text(value)], |row| row.json(0))?;
        grants.sort_by(|a, b| (a.granted_at, &a.id).cmp(&(b.granted_at, &b.id)));
        Ok(grants)
    }
}
