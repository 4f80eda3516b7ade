//! What a person has been asked to approve, and their answers. Each row is used once, or expires.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::{
    Grant, Store,
    database::{
        Database,
        Param::{Int, Text},
    },
    now,
};
use crate::base::{fingerprint, text};

#[derive(Clone, PartialEq)]
pub enum ApprovalState {
    /// It waits for a person.
    Waiting,
    Approved,
    /// With the reason, which may be empty.
    Declined(String),
    /// A 2026-07-28 client has been asked, with this `requestState`.
    Asked(String),
    /// It was approved and its server has asked a question. This is a hash of that `requestState`.
    Continuing(String),
}

const DECLINED: &str = "declined";

impl ApprovalState {
    fn stored(&self) -> String {
        match self {
            Self::Waiting => "waiting".into(),
            Self::Approved => "approved".into(),
            Self::Declined(_) => DECLINED.into(),
            Self::Asked(request_state) => request_state.clone(),
            Self::Continuing(hash) => format!("continuing-{hash}"),
        }
    }
}

/// One call that needs a yes. Its arguments may be large, and are read apart.
#[derive(Clone, Default)]
pub struct Approval {
    /// A hash of the token, the project, the server's identity, the tool and the arguments.
    pub fingerprint: String,
    pub who: String,
    pub name: String,
    /// The job that runs the call as soon as it is approved. Empty if the call must be sent again.
    pub job: String,
    pub details: Details,
}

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

/// Empty in a row that an older toolsift wrote.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Details {
    pub asked_at: i64,
    pub origin: Option<Origin>,
    /// The identity of the tool's server.
    pub identity: String,
    /// The server's and the tool's own names, if the approval's `name` has lost them.
    pub real_name: Option<String>,
    /// The id of its audit entry, which sorts calls as they came.
    pub call: String,
    /// The start of its script.
    pub code: String,
    /// The start of the tool's description.
    pub summary: String,
    /// One of the config's secrets is masked in its arguments.
    pub holds_secret: bool,
    /// What a lasting yes would cover. None for a tool that must be approved call by call.
    pub for_tool: Option<Grant>,
    pub for_script: Option<Grant>,
}

impl Approval {
    /// The tool's name, with its real names if they differ.
    pub fn label(&self) -> String {
        let real = self.details.real_name.as_ref().map(|real| format!(" ({real})")).unwrap_or_default();
        text::one_line(&format!("{}{real}", self.name))
    }

    pub fn grants(&self) -> impl Iterator<Item = &Grant> {
        self.details.for_tool.iter().chain(&self.details.for_script)
    }

    /// The same for the calls that one yes "for this script" would cover.
    pub fn group(&self) -> &str {
        self.details.for_script.as_ref().map_or(&self.fingerprint, |grant| &grant.id)
    }

    /// Names the call together with all that an answer to it could grant.
    pub fn id(&self) -> String {
        let grants: Vec<_> = self.grants().collect();
        fingerprint(serde_json::json!([self.fingerprint, grants]))[..32].to_owned()
    }
}

fn put(
    database: &Database,
    approval: &Approval,
    arguments: &str,
    state: &ApprovalState,
    life: i64,
) -> Result<()> {
    let Approval { fingerprint, who, name, job, details } = approval;
    let details = match state {
        ApprovalState::Declined(reason) => reason.clone(),
        _ => serde_json::to_string(details)?,
    };
    let sql = "INSERT INTO approvals (fingerprint, state, who, name, arguments, job, details, expires)
               VALUES ($1, $2, $3, $4, $5, $6, $7, $8) ON CONFLICT (fingerprint, state)
               DO UPDATE SET expires = excluded.expires, job = excluded.job, details = excluded.details";
    let state = state.stored();
    let texts = [fingerprint, &state, who, name, arguments, job, &details].map(Text);
    database.execute(sql, &[&texts[..], &[Int(now() + life)]].concat()).map(drop)
}

fn take(database: &Database, fingerprint: &str, state: &ApprovalState) -> Result<bool> {
    let sql = "DELETE FROM approvals WHERE fingerprint = $1 AND state = $2 AND expires > $3";
    Ok(database.execute(sql, &[Text(fingerprint), Text(&state.stored()), Int(now())])? > 0)
}

impl Store {
    /// Notes that the call is in `state` for the next `life` milliseconds.
    pub fn put_approval(
        &self,
        approval: &Approval,
        arguments: &str,
        state: &ApprovalState,
        life: i64,
    ) -> Result<()> {
        put(&self.database, approval, arguments, state, life)
    }

    /// Uses up the call's `state`. Of any number of takers, one gets true.
    pub fn take_approval(&self, fingerprint: &str, state: &ApprovalState) -> Result<bool> {
        take(&self.database, fingerprint, state)
    }

    pub fn renew_approval(&self, approval: &Approval, life: i64) -> Result<()> {
        let sql = "UPDATE approvals SET expires = $3 WHERE fingerprint = $1 AND state = $2 AND expires < $3";
        let state = ApprovalState::Waiting.stored();
        self.database.execute(sql, &[Text(&approval.fingerprint), Text(&state), Int(now() + life)]).map(drop)
    }

    /// Removes a waiting call, unless another job has asked for the same since.
    pub fn withdraw_approval(&self, Approval { fingerprint, job, .. }: &Approval) -> Result<()> {
        let sql = "DELETE FROM approvals WHERE fingerprint = $1 AND state = $2 AND job = $3";
        self.database
            .execute(sql, &[Text(fingerprint), Text(&ApprovalState::Waiting.stored()), Text(job)])
            .map(drop)
    }

    /// Ends a call's wait with `answer`, in one step. False if it was not waiting.
    pub fn answer_approval(&self, approval: &Approval, answer: &ApprovalState, life: i64) -> Result<bool> {
        self.database.transaction(|database| {
            let was_waiting = take(database, &approval.fingerprint, &ApprovalState::Waiting)?;
            was_waiting.then(|| put(database, approval, "", answer, life)).transpose()?;
            Ok(was_waiting)
        })
    }

    /// Whether the call waits, and how it has been answered. A no comes before a yes.
    pub fn approval_states(&self, fingerprint: &str) -> Result<Vec<ApprovalState>> {
        let sql = "SELECT state, details FROM approvals WHERE fingerprint = $1 AND expires > $2 ORDER BY state = $3 DESC";
        self.database.query(sql, &[Text(fingerprint), Int(now()), Text(DECLINED)], |row| {
            let declined = ApprovalState::Declined(row.text(1)?.to_owned());
            let states = [declined, ApprovalState::Approved, ApprovalState::Waiting];
            states.into_iter().find(|state| row.text(0) == Some(&state.stored()))
        })
    }

    pub fn waiting_approvals(&self) -> Result<Vec<Approval>> {
        let sql =
            "SELECT fingerprint, who, name, job, details FROM approvals WHERE state = $1 AND expires > $2
                   ORDER BY expires DESC, fingerprint";
        self.database.query(sql, &[Text(&ApprovalState::Waiting.stored()), Int(now())], |row| {
            let [fingerprint, who, name, job] =
                [0, 1, 2, 3].map(|column| row.text(column).unwrap_or_default().to_owned());
            let details = serde_json::from_str(row.text(4)?).unwrap_or_default();
            Some(Approval { fingerprint, who, name, job, details })
        })
    }

    /// The first so many characters of a call's arguments, as JSON. None unless it waits.
    pub fn waiting_arguments(&self, fingerprint: &str, chars: usize) -> Result<Option<String>> {
        let chars = chars.min(1 << 30);
        let sql = format!(
            "SELECT substr(arguments, 1, {chars}) FROM approvals WHERE fingerprint = $1 AND state = $2 AND expires > $3"
        );
        let state = ApprovalState::Waiting.stored();
        let params = [Text(fingerprint), Text(&state), Int(now())];
        Ok(self.database.query(&sql, &params, |row| row.text(0).map(str::to_owned))?.pop())
    }

    pub(super) fn awaits_approval(&self, job: &str) -> Result<bool> {
        let sql = "SELECT name FROM approvals WHERE state = $1 AND job = $2 AND expires > $3 LIMIT 1";
        let state = ApprovalState::Waiting.stored();
        Ok(!self.database.query(sql, &[Text(&state), Text(job), Int(now())], |_| Some(()))?.is_empty())
    }
}
