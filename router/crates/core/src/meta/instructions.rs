//! Writes the servers' instructions into replies. A search gives a server's instructions once a session.

use std::{
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    sync::Arc,
};

use toolsift_protocol::{
    client::{Caller, Client},
    tool::meta_names::DESCRIBE,
};
use toolsift_util::text::excerpt;

use super::directory;
use crate::catalog::Server;

/// Returns a server's instructions, cut to `bytes`, under a heading. Returns an empty string if the server
/// has none.
pub fn instructions(server: &Server, bytes: usize) -> String {
    let text = excerpt(server.instructions().unwrap_or_default(), bytes);
    if text.is_empty() {
        return text;
    }
    let cut = if text.ends_with('…') { format!(" ({DESCRIBE} gives all)") } else { String::new() };
    format!("\nInstructions from server {}: {text}{cut}\n", directory::name(server))
}

/// Tracks which instructions a session has been given. The default value stands for a caller without a session,
/// who gets the instructions in every reply.
#[derive(Default)]
pub struct Briefing(Option<Arc<Client>>);

impl Briefing {
    pub fn of(caller: &Caller) -> Self {
        Self(caller.has_session().then(|| caller.client.clone()))
    }

    /// Returns the instructions of `servers` that the session lacks, each cut to `bytes`, and one line that
    /// points to the others.
    pub fn section(&self, servers: &[&Server], bytes: usize) -> String {
        let (given, new): (Vec<&Server>, Vec<_>) = servers.iter().partition(|server| self.has(server, bytes));
        let text: String = new.iter().map(|server| instructions(server, bytes)).collect();
        if given.is_empty() {
            return text;
        }
        // The model may never have seen the earlier reply, because one session can serve many conversations,
        // and a host may compact its context.
        let names: Vec<_> = given.into_iter().map(directory::name).collect();
        format!("{text}\n{DESCRIBE} repeats the instructions of server {}.\n", names.join(", "))
    }

    /// Records that the session has been sent the [`Self::section`] for the same arguments.
    pub fn record(&self, servers: &[&Server], bytes: usize) {
        let Some(client) = &self.0 else { return };
        for server in servers.iter().filter(|server| !self.has(server, bytes)) {
            let Some(given) = summary(server, bytes) else { continue };
            client.state.lock().given_instructions.insert(server.name.clone(), given);
        }
    }

    /// Returns true if the session has been given the first `bytes` of the server's current instructions.
    fn has(&self, server: &Server, bytes: usize) -> bool {
        let Some(client) = &self.0 else { return false };
        let Some((hash, length)) = summary(server, bytes) else { return false };
        let given = client.state.lock().given_instructions.get(&server.name).copied();
        given.is_some_and(|(given_hash, given_length)| given_hash == hash && given_length >= length)
    }
}

/// Returns a hash of the server's instructions, and their length when they are cut to `bytes`.
fn summary(server: &Server, bytes: usize) -> Option<(u64, usize)> {
    let text = server.instructions()?;
    let hash = BuildHasherDefault::<DefaultHasher>::default().hash_one(text);
    Some((hash, excerpt(text, bytes).len()))
}
