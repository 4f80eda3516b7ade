//! Reloads the config when the config file or one of its env files is edited. Servers that the edit does not
//! affect keep running.

use std::{sync::Arc, time::Duration};

use toolsift_config::{Config, ServerConfig, ServerSettings};
use toolsift_platform::keychain;
use toolsift_upstream::{Sharing, Upstream};

use super::Servers;

/// How often the config's files are checked for edits. Polling detects every way of saving a file, including
/// renames and writes to network folders.
const POLL: Duration = Duration::from_millis(400);

/// Returns true if `upstream` can go on running for a config that has this `entry` and these `settings`.
fn is_unaffected(upstream: &Upstream, entry: &ServerConfig, settings: &ServerSettings) -> bool {
    let is_same_entry = match upstream.sharing {
        Sharing::Private => *upstream.config == *entry,
        Sharing::AmongWindows => upstream.config.starts_like(entry),
    };
    is_same_entry && upstream.settings.has_same_lifecycle(settings)
}

impl Servers {
    /// Returns true if [`Self::apply`] would change nothing for `config`.
    pub fn has_config(&self, config: &Config) -> bool {
        let current = &self.current.load().config;
        current.stamps == config.stamps
            && self.has_entries_of(config)
            && current.settings.embedding == config.settings.embedding
    }

    /// Returns true if every server of this router has the same expanded entry in `config`, and inherits the
    /// same variables.
    pub fn has_entries_of(&self, config: &Config) -> bool {
        self.current.load().config.servers == config.servers
    }

    /// Edits the `config` of a shell command, so that applying it restarts no server of the session's own merely
    /// for its inherited variables, which within a session differ only harmlessly. Returns the names of the
    /// session's own running servers that will be replaced all the same.
    pub fn keep_running(&self, config: &mut Config) -> Vec<String> {
        let mut replaced = Vec::new();
        for upstream in self.running().into_iter().filter(|upstream| upstream.sharing == Sharing::Private) {
            let Some(entry) = config.servers.iter_mut().find(|entry| entry.name == upstream.name()) else {
                continue;
            };
            if upstream.config.differs_only_in_inheritance(entry) {
                *entry = upstream.config.clone();
            }
            if !is_unaffected(&upstream, entry, &config.settings.server(&entry.name)) {
                replaced.push(entry.name.clone());
            }
        }
        replaced
    }

    /// Puts `config` into effect: keeps the upstreams whose entries are unchanged, creates the new upstreams,
    /// and stops the rest once their calls have ended. Blocks on the store.
    pub fn apply(self: &Arc<Self>, config: Config) {
        let mut setup = self.setup.lock();
        self.shared.store.set_secrets(config.secrets());
        let mut unused = std::mem::take(&mut setup.upstreams);
        let mut added = Vec::new();
        for entry in &config.servers {
            let settings = config.settings.server(&entry.name);
            match unused.iter().position(|old| is_unaffected(old, entry, &settings)) {
                Some(unchanged) => setup.upstreams.push(unused.swap_remove(unchanged)),
                None => {
                    let upstream = self.acquire(entry, settings);
                    added.push(upstream.clone());
                    setup.upstreams.push(upstream);
                }
            }
        }
        if setup.library.folders != config.settings.skills {
            setup.library = self.scan_skills(&config.settings.skills);
        }
        setup.config = config;
        setup.broken_edit = None;
        self.rebuild(&setup);
        drop(setup);
        let is_configured = |name: &String| self.current.load().upstreams.contains_key(name);
        self.unsaved.lock().retain(|name, lock| is_configured(name) || Arc::strong_count(lock) > 1);
        for old in unused.into_iter().filter(|old| self.release(old)) {
            let stop = self.shared.tasks.stop.clone();
            self.shared.tasks.tracker.spawn(async move {
                stop.run_until_cancelled(old.drain()).await;
                old.shut_down().await;
            });
        }
        if let Some((caller, _)) = self.first_caller.get() {
            self.list_soon(added, caller);
        }
    }

    /// Starts a background task that reloads the config whenever one of the config's files changes, or a
    /// keychain look-up is to be retried.
    pub fn follow_config(self: &Arc<Self>) {
        let Some(path) = self.config_path() else { return };
        let mut seen = self.setup.lock().config.stamps.clone();
        let mut retries = keychain::retry_requests();
        self.shared.tasks.every(POLL, self, move |servers| {
            let now = seen.iter().map(|(file, _)| (file.clone(), Config::stamp(file))).collect();
            let is_unchanged = std::mem::replace(&mut seen, now) == seen;
            let earlier_retries = std::mem::replace(&mut retries, keychain::retry_requests());
            if retries == earlier_retries && is_unchanged {
                return;
            }
            match Config::read(&path, &servers.environment()) {
                Ok(config) => {
                    tracing::info!("config reloaded");
                    if config.settings.store != servers.catalog().settings.store {
                        tracing::warn!("toolsift.store has changed, which takes a restart");
                    }
                    seen.clone_from(&config.stamps);
                    servers.apply(config);
                }
                Err(error) => {
                    tracing::warn!("keeping the last good config: {error:#}");
                    servers.setup.lock().broken_edit = Some(format!("{error:#}"));
                }
            }
        });
    }
}
