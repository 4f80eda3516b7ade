//! Decides which parties may receive what a server sends outside any reply: logs, stderr and questions.
//!
//! Nothing identifies the call that caused such a message, and the message may come long after the call. So
//! the message is withheld from a party whenever another party's call could have caused it.

use std::{collections::HashMap, time::Instant};

use toolsift_protocol::client::Client;
use toolsift_util::limits;

use crate::{Sharing, Upstream};

/// The clients of a server that may see each other's messages.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub enum Party {
    /// The clients that have no access token.
    #[default]
    Anonymous,
    /// The clients of the access token with this name.
    Token(String),
    /// One window or shell session of the daemon, by the id of its client.
    Window(u64),
}

impl Upstream {
    pub(crate) fn party_of(&self, client: &Client) -> Party {
        match self.sharing {
            Sharing::Private => client.token.clone().map_or(Party::Anonymous, Party::Token),
            Sharing::AmongWindows => Party::Window(client.id),
        }
    }
}

/// The parties whose calls have used one link. Each party maps to the time when it last abandoned a call, if it
/// ever has.
#[derive(Default)]
pub struct Audience(HashMap<Party, Option<Instant>>);

impl Audience {
    pub fn note_served(&mut self, party: Party) {
        self.0.entry(party).or_default();
    }

    pub fn note_abandoned(&mut self, party: &Party) {
        self.0.insert(party.clone(), Some(Instant::now()));
    }

    /// Returns true if `party` may read the server's logs and stderr, which is so only if the link has served no
    /// other party.
    pub fn may_read(&self, party: &Party) -> bool {
        self.0.keys().all(|served| served == party)
    }

    /// Returns true if a question from the server may go to `party`. A call that asks a question waits for the
    /// answer, so a late question can only come from a call that another party has abandoned.
    pub fn may_be_asked(&self, party: &Party) -> bool {
        let may_still_ask =
            |since: &Option<Instant>| since.is_some_and(|since| since.elapsed() < limits::ANSWER_TIMEOUT);
        self.0.iter().all(|(served, abandoned)| served == party || !may_still_ask(abandoned))
    }
}
