//! Standing approvals: a yes that covers a tool's later calls. The audit log has each one's start and end.

use anyhow::Result;
use serde::{Deserialize, Serialize};
use toolsift_util::text;

use super::{
    AuditEntry, Outcome, Run, RunKind, State, Store, audit,
    database::Param::{Int, Text},
    now,
};

/// The `expires` of a grant that lasts until it is taken back.
pub const NEVER: i64 = i64::MAX;

/// Where a call came from.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Origin {
    /// The real path of the config.
    pub config: String,
    /// The folder that toolsift was started in, which hosts set to the project's.
    pub folder: String,
    /// What the client calls itself. It may be empty.
    pub host: String,
}

impl std::fmt::Display for Origin {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let parts = [&self.host, &self.folder, &self.config].into_iter().filter(|part| !part.is_empty());
        f.write_str(&parts.map(|part| text::one_line(part)).collect::<Vec<_>>().join(" · "))
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Grant {
    /// A hash of the token, the server's identity, the tool and, if there is one, the script.
    pub id: String,
    /// As the audit log names the caller.
    pub who: String,
    pub name: String,
    pub server: String,
    pub tool: String,
    pub identity: String,
    /// None if it was given before a server's identity covered its whole entry. No call matches such a grant.
    pub origin: Option<Origin>,
    /// The hash of the definition that was approved.
    pub definition: String,
    /// The identity and the key of the one script that it covers, or empty.
    pub script: String,
    pub script_key: String,
    /// The id of the one job that may use it to run that script. Empty if any may.
    pub job: String,
    /// `install` carried it over from the host's own settings. It holds only under its origin's config
    /// and, unless that is empty, in its origin's folder.
    pub is_carried_over: bool,
    pub granted_at: i64,
    pub expires: i64,
}

impl Grant {
    pub fn covers(&self, wanted: &Self) -> bool {
        self.id == wanted.id
            && self.definition == wanted.definition
            && (self.job.is_empty() || self.job == wanted.job)
    }

    fn entry(&self, outcome: Outcome, detail: &str) -> AuditEntry {
        let Self { who, name, server, tool, script_key: script, .. } = self.clone();
        let (arguments, detail) = ("{}".into(), detail.to_owned());
        AuditEntry { who, name, server, tool, script, arguments, outcome, detail, ..AuditEntry::now() }
    }
}

impl Store {
    /// `detail` goes into the audit log.
    pub fn grant(&self, grant: &Grant, detail: &str) -> Result<()> {
        let sql = "INSERT INTO grants (id, identity, script, terms, expires) VALUES ($1, $2, $3, $4, $5)
                   ON CONFLICT (id) DO UPDATE SET terms = excluded.terms, expires = excluded.expires";
        let terms = serde_json::to_string(grant)?;
        let params =
            [Text(&grant.id), Text(&grant.identity), Text(&grant.script), Text(&terms), Int(grant.expires)];
        self.database.transaction(|database| {
            database.execute(sql, &params)?;
            audit::record(database, [&grant.entry(Outcome::Granted, detail)].into_iter())
        })
    }

    /// False if it had ended already. `why` goes into the audit log.
    pub fn revoke(&self, grant: &Grant, why: &str) -> Result<bool> {
        self.database.transaction(|database| {
            let stood = database.execute("DELETE FROM grants WHERE id = $1", &[Text(&grant.id)])? > 0;
            let entry = stood.then(|| grant.entry(Outcome::Revoked, why));
            audit::record(database, entry.iter()).map(|()| stood)
        })
    }

    /// Oldest first, without those whose script has died.
    pub fn grants(&self) -> Result<Vec<Grant>> {
        let scripts = self.runs_in(RunKind::Script, State::Running)?;
        let mut grants = self.grants_where("id <> $2", "")?;
        grants
            .retain(|grant| grant.job.is_empty() || scripts.iter().any(|script| script.holder == grant.job));
        Ok(grants)
    }

    /// The grant that covers `wanted`.
    pub fn standing(&self, wanted: &Grant) -> Result<Option<Grant>> {
        Ok(self.grants_where("id = $2", &wanted.id)?.pop().filter(|grant| grant.covers(wanted)))
    }

    /// Ends the grants of the server with this `identity` whose tool `has_changed`, and withdraws the calls that were left waiting for such a tool.
    pub fn revoke_changed(&self, identity: &str, has_changed: impl Fn(&Grant) -> bool) -> Result<()> {
        for grant in self.grants_where("identity = $2", identity)?.iter().filter(|grant| has_changed(grant)) {
            self.revoke(grant, "the tool changed")?;
        }
        let mut calls = self.runs_in(RunKind::Call, State::Waiting)?;
        calls.retain(|call| !call.is_held() && call.identity == identity);
        calls.retain(|call| serde_json::from_str(&call.details).is_ok_and(|tool| has_changed(&tool)));
        self.withdraw(&mut calls)
    }

    pub(super) fn revoke_for_script(&self, script: &Run) -> Result<()> {
        let mut grants = self.grants_where("script = $2", &script.identity)?;
        grants.retain(|grant| grant.job.is_empty() || grant.job == script.holder);
        grants.iter().try_for_each(|grant| self.revoke(grant, "the script ended").map(drop))
    }

    fn grants_where(&self, condition: &str, value: &str) -> Result<Vec<Grant>> {
        let sql = format!("SELECT terms FROM grants WHERE expires > $1 AND {condition}");
        let mut grants: Vec<Grant> = self
            .database
            .query(&sql, &[Int(now()), Text(value)], |row| serde_json::from_str(row.text(0)?).ok())?;
        grants.sort_by(|a, b| (a.granted_at, &a.id).cmp(&(b.granted_at, &b.id)));
        Ok(grants)
    }
}
