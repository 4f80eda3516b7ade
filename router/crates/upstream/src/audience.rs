//! Decides which access tokens may receive what a server sends outside any reply: logs, stderr and questions.
//!
//! Nothing identifies the call that caused such a message, and the message may come long after the call. So
//! the message is withheld from an access token whenever another token's call could have caused it.

use std::{collections::HashMap, time::Instant};

use toolsift_util::limits;

/// The name of an access token, or `None` if the client has no access token.
type TokenName = Option<String>;

/// The access tokens whose calls have used one link. Each token maps to the time when that token's client
/// last abandoned a call, if the client ever has.
#[derive(Default)]
pub struct Audience(HashMap<TokenName, Option<Instant>>);

impl Audience {
    pub fn note_served(&mut self, token: &TokenName) {
        if !self.0.contains_key(token) {
            self.0.insert(token.clone(), None);
        }
    }

    pub fn note_abandoned(&mut self, token: &TokenName) {
        self.0.insert(token.clone(), Some(Instant::now()));
    }

    /// Returns true if the holder of `token` may read the server's logs and stderr, which is so only if the
    /// link has served no other access token.
    pub fn may_read(&self, token: &TokenName) -> bool {
        self.0.keys().all(|served| served == token)
    }

    /// Returns true if a question from the server may go to the holder of `token`. A call that asks a
    /// question waits for the answer, so a late question can only come from a call that another token has
    /// abandoned.
    pub fn may_be_asked(&self, token: &TokenName) -> bool {
        let may_still_ask =
            |since: &Option<Instant>| since.is_some_and(|since| since.elapsed() < limits::ANSWER_TIMEOUT);
        self.0.iter().all(|(served, abandoned)| served == token || !may_still_ask(abandoned))
    }
}
