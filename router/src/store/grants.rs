//! Standing approvals: a yes that covers a tool's later calls. The audit log has each one's start and end.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::{
    AuditEntry, Origin, Outcome, Store, audit,
    database::Param::{Int, Text},
    now,
};

/// The `expires` of a grant that lasts until it is taken back.
pub const NEVER: i64 = i64::MAX;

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
    /// The id and the key of the one script that it covers, or empty.
    pub script: String,
    pub script_key: String,
    pub granted_at: i64,
    pub expires: i64,
}

impl Grant {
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

    /// Oldest first.
    pub fn grants(&self) -> Result<Vec<Grant>> {
        self.grants_where("id <> $2", "")
    }

    /// The grant that stands for `wanted`, with the same definition of its tool.
    pub fn standing(&self, wanted: &Grant) -> Result<Option<Grant>> {
        Ok(self
            .grants_where("id = $2", &wanted.id)?
            .pop()
            .filter(|grant| grant.definition == wanted.definition))
    }

    /// Ends the grant with the id of `wanted` if it is for another definition.
    pub fn revoke_unless_for(&self, wanted: &Grant) -> Result<()> {
        let stale = self
            .grants_where("id = $2", &wanted.id)?
            .pop()
            .filter(|grant| grant.definition != wanted.definition);
        stale.iter().try_for_each(|grant| self.revoke(grant, CHANGED).map(drop))
    }

    /// Ends the grants of the server with this `identity` whose tool `has_changed`.
    pub fn revoke_changed(&self, identity: &str, has_changed: impl Fn(&Grant) -> bool) -> Result<()> {
        let grants = self.grants_where("identity = $2", identity)?;
        grants
            .iter()
            .filter(|grant| has_changed(grant))
            .try_for_each(|grant| self.revoke(grant, CHANGED).map(drop))
    }

    pub(super) fn revoke_for_script(&self, script: &str) -> Result<()> {
        let grants = self.grants_where("script = $2", script)?;
        grants.iter().try_for_each(|grant| self.revoke(grant, "the script finished").map(drop))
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

const CHANGED: &str = "the tool changed";
