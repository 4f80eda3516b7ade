//! Who may hear what a server says outside any reply: its logs, its stderr and its questions.
//!
//! Nothing tells which call caused these, and they may come long after it. So they are kept from a
//! token whenever another token's call could be their cause.

use std::{collections::HashMap, time::Instant};

use toolsift_util::limits;

/// A token's name. None where there are no tokens.
type Token = Option<String>;

/// The tokens that one link has served, each with when it last gave up on a call.
#[derive(Default)]
pub struct Audience(HashMap<Token, Option<Instant>>);

impl Audience {
    pub fn note_served(&mut self, token: &Token) {
        if !self.0.contains_key(token) {
            self.0.insert(token.clone(), None);
        }
    }

    pub fn note_abandoned(&mut self, token: &Token) {
        self.0.insert(token.clone(), Some(Instant::now()));
    }

    pub fn may_read(&self, token: &Token) -> bool {
        self.0.keys().all(|served| served == token)
    }

    /// A call that asks waits for its answer, so only an abandoned one can ask late.
    pub fn may_be_asked(&self, token: &Token) -> bool {
        let may_still_ask =
            |since: &Option<Instant>| since.is_some_and(|since| since.elapsed() < limits::ANSWER_TIME);
        self.0.iter().all(|(served, abandoned)| served == token || !may_still_ask(abandoned))
    }
}
