//! What a person has been asked to approve, or has approved. Each row is used once, or expires.

use anyhow::Result;

use super::{
    Store,
    database::Param::{Int, Text},
    now,
};

pub enum ApprovalState {
    /// It waits for `toolsift approve`.
    Waiting,
    Approved,
    /// A 2026-07-28 client has been asked, with this `requestState`.
    Asked(String),
    /// It was approved and its server has asked a question. This is a hash of that `requestState`.
    Continuing(String),
}

impl ApprovalState {
    fn stored(&self) -> String {
        match self {
            Self::Waiting => "waiting".into(),
            Self::Approved => "approved".into(),
            Self::Asked(request_state) => request_state.clone(),
            Self::Continuing(hash) => format!("continuing-{hash}"),
        }
    }
}

pub struct Approval {
    /// A hash of the token, the server, the tool and the arguments.
    pub fingerprint: String,
    pub who: String,
    pub name: String,
    pub arguments: String,
}

impl Store {
    /// Notes that the call is in `state` for the next `life` milliseconds.
    pub fn put_approval(&self, approval: &Approval, state: &ApprovalState, life: i64) -> Result<()> {
        let Approval { fingerprint, who, name, arguments } = approval;
        let sql = "INSERT INTO approvals (fingerprint, state, who, name, arguments, expires) VALUES ($1, $2, $3, $4, $5, $6)
                   ON CONFLICT (fingerprint, state) DO UPDATE SET expires = excluded.expires";
        let state = state.stored();
        let params =
            [Text(fingerprint), Text(&state), Text(who), Text(name), Text(arguments), Int(now() + life)];
        self.database.execute(sql, &params).map(drop)
    }

    /// Uses up the call's `state`. Of any number of takers, one gets true.
    pub fn take_approval(&self, fingerprint: &str, state: &ApprovalState) -> Result<bool> {
        let sql = "DELETE FROM approvals WHERE fingerprint = $1 AND state = $2 AND expires > $3";
        Ok(self.database.execute(sql, &[Text(fingerprint), Text(&state.stored()), Int(now())])? > 0)
    }

    /// Newest first.
    pub fn waiting_approvals(&self) -> Result<Vec<Approval>> {
        let sql = "SELECT fingerprint, who, name, arguments FROM approvals WHERE state = $1 AND expires > $2 ORDER BY expires DESC";
        self.database.query(sql, &[Text(&ApprovalState::Waiting.stored()), Int(now())], |row| {
            let [fingerprint, who, name, arguments] =
                [0, 1, 2, 3].map(|column| row.text(column).unwrap_or_default().to_owned());
            Some(Approval { fingerprint, who, name, arguments })
        })
    }
}
