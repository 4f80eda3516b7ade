//! The table of legacy HTTP clients' sessions. Clients often never close a session, so idle sessions expire,
//! and each access token has a limit on its sessions.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use axum::http::StatusCode;
use parking_lot::Mutex;
use toolsift_util::limits;

use super::{http::HttpError, session::Session};

/// When an access token is at its limit of sessions, its sessions that have been idle this long are ended to
/// admit a new session.
const EVICTABLE_AFTER: Duration = Duration::from_secs(60);

/// One access token's sessions by id, each with the time of its last use.
type TokenSessions = HashMap<String, (Arc<Session>, Instant)>;

/// All legacy HTTP sessions, by the name of their access token.
#[derive(Default)]
pub struct Sessions(Mutex<HashMap<Option<String>, TokenSessions>>);

impl Sessions {
    /// Stores a session, and returns its new id. Fails if the session's access token is at its limit of
    /// sessions.
    pub fn insert(&self, session: Arc<Session>) -> Result<String, HttpError> {
        let mut all = self.0.lock();
        let own = all.entry(session.client.token.clone()).or_default();
        if own.len() >= limits::SESSIONS_PER_TOKEN {
            end_idle(own, EVICTABLE_AFTER);
        }
        if own.len() >= limits::SESSIONS_PER_TOKEN {
            let message = format!("past the limit of {} sessions for one token", limits::SESSIONS_PER_TOKEN);
            return Err(HttpError::new(StatusCode::SERVICE_UNAVAILABLE, message));
        }
        let id = uuid::Uuid::new_v4().simple().to_string();
        own.insert(id.clone(), (session, Instant::now()));
        Ok(id)
    }

    /// Returns the access token's session with this `id`, and marks the session as just used.
    pub fn get(&self, id: &str, token: &Option<String>) -> Option<Arc<Session>> {
        let mut all = self.0.lock();
        let (session, last_used) = all.get_mut(token)?.get_mut(id)?;
        *last_used = Instant::now();
        Some(session.clone())
    }

    pub fn end(&self, id: &str, token: &Option<String>) {
        let removed = self.0.lock().get_mut(token).and_then(|own| own.remove(id));
        if let Some((session, _)) = removed {
            session.end();
        }
    }

    /// Ends the sessions that have been idle too long, and all sessions of the access tokens for which
    /// `exists` returns false.
    pub fn expire(&self, exists: impl Fn(&str) -> bool) {
        let mut all = self.0.lock();
        let revoked = all.extract_if(|token, _| !token.as_deref().is_none_or(&exists));
        revoked.flat_map(|(_, own)| own.into_values()).for_each(|(session, _)| session.end());
        all.values_mut().for_each(|own| end_idle(own, limits::SESSION_IDLE_TIMEOUT));
    }
}

fn end_idle(sessions: &mut TokenSessions, idle: Duration) {
    let is_idle = |session: &Session, last_used: &Instant| last_used.elapsed() >= idle && !session.is_busy();
    let ended = sessions.extract_if(|_, (session, last_used)| is_idle(session, last_used));
    ended.for_each(|(_, (session, _))| session.end());
}
