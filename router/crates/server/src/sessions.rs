//! The sessions of legacy HTTP clients, which often never close them. Each token has its own, and its own limit.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use toolsift_util::limits;

use super::session::Session;

/// At the limit, a session that has been quiet this long gives way to a new one.
const EVICTABLE_AFTER: Duration = Duration::from_secs(60);

/// By id, each with when it was last used.
type OfToken = HashMap<String, (Arc<Session>, Instant)>;

#[derive(Default)]
pub struct Sessions(Mutex<HashMap<Option<String>, OfToken>>);

impl Sessions {
    /// The new session's id, or none at its token's limit.
    pub fn insert(&self, session: Arc<Session>) -> Option<String> {
        let (mut all, id) = (self.0.lock(), uuid::Uuid::new_v4().simple().to_string());
        let own = all.entry(session.client.token.clone()).or_default();
        if own.len() >= limits::SESSIONS_PER_TOKEN {
            end_idle(own, EVICTABLE_AFTER);
        }
        (own.len() < limits::SESSIONS_PER_TOKEN).then(|| {
            own.insert(id.clone(), (session, Instant::now()));
            id
        })
    }

    pub fn get(&self, id: &str, token: &Option<String>) -> Option<Arc<Session>> {
        let mut all = self.0.lock();
        let (session, last_used) = all.get_mut(token)?.get_mut(id)?;
        *last_used = Instant::now();
        Some(session.clone())
    }

    pub fn end(&self, id: &str, token: &Option<String>) {
        let removed = self.0.lock().get_mut(token).and_then(|own| own.remove(id));
        removed.iter().for_each(|(session, _)| session.end());
    }

    /// Ends the sessions that have been idle too long, and those of tokens that no longer exist.
    pub fn expire(&self, exists: impl Fn(&str) -> bool) {
        let mut all = self.0.lock();
        let revoked = all.extract_if(|token, _| !token.as_deref().is_none_or(&exists));
        revoked.flat_map(|(_, own)| own.into_values()).for_each(|(session, _)| session.end());
        all.values_mut().for_each(|own| end_idle(own, limits::SESSION_IDLE));
    }
}

fn end_idle(sessions: &mut OfToken, idle: Duration) {
    let ended =
        sessions.extract_if(|_, (session, last_used)| last_used.elapsed() >= idle && !session.is_busy());
    ended.for_each(|(_, (session, _))| session.end());
}
