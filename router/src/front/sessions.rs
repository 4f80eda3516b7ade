//! The sessions of legacy HTTP clients, which often never close them.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;

use super::session::Session;
use crate::base::limits;

/// At the limit, a session that has been quiet this long gives way to a new one.
const EVICTABLE_AFTER: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Sessions(Mutex<HashMap<String, (Arc<Session>, Instant)>>);

impl Sessions {
    /// The new session's id, or none at the limit.
    pub fn insert(&self, session: Arc<Session>) -> Option<String> {
        if self.0.lock().len() >= limits::SESSIONS {
            self.expire(EVICTABLE_AFTER);
        }
        let (mut sessions, id) = (self.0.lock(), uuid::Uuid::new_v4().simple().to_string());
        (sessions.len() < limits::SESSIONS).then(|| {
            sessions.insert(id.clone(), (session, Instant::now()));
            id
        })
    }

    /// A session belongs to the token that opened it.
    pub fn get(&self, id: &str, token: &Option<String>) -> Option<Arc<Session>> {
        let mut sessions = self.0.lock();
        let (session, last_used) =
            sessions.get_mut(id).filter(|(session, _)| session.client.token == *token)?;
        *last_used = Instant::now();
        Some(session.clone())
    }

    pub fn end(&self, id: &str) {
        let removed = self.0.lock().remove(id);
        removed.iter().for_each(|(session, _)| session.end());
    }

    pub fn expire(&self, idle: Duration) {
        let is_idle = |_: &String, (session, last_used): &mut (Arc<Session>, Instant)| {
            last_used.elapsed() >= idle && !session.is_busy()
        };
        let expired: Vec<_> = self.0.lock().extract_if(is_idle).collect();
        expired.iter().for_each(|(_, (session, _))| session.end());
    }
}
