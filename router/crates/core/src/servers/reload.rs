//! Reloads the config when the config file or one of its env files is edited. Servers that the edit does not
//! affect keep running.

use std::{sync::Arc, time::Duration};

use toolsift_config::Config;

use super::Servers;

/// How often the config's files are checked for edits. Polling detects every way of saving a file, including
/// renames and writes to network folders.
const POLL: Duration = Duration::from_millis(400);

impl Servers {
    /// Puts `config` into effect: keeps the upstreams whose entries are unchanged, creates the new upstreams,
    /// and stops the rest once their calls have ended.
    pub(super) fn apply(self: &Arc<Self>, config: Config) {
        let mut setup = self.setup.lock();
        self.shared.store.set_secrets(config.secrets());
        let mut unused = std::mem::take(&mut setup.upstreams);
        let mut added = Vec::new();
        for entry in &config.servers {
            let settings = config.settings.server(&entry.name);
            match unused
                .iter()
                .position(|old| old.config == *entry && old.settings.has_same_lifecycle(&settings))
            {
                Some(unchanged) => setup.upstreams.push(unused.swap_remove(unchanged)),
                None => {
                    let upstream = self.new_upstream(entry, settings);
                    added.push(upstream.clone());
                    setup.upstreams.push(upstream);
                }
            }
        }
        setup.config = config;
        setup.broken_edit = None;
        self.rebuild(&setup);
        drop(setup);
        let is_configured = |name: &String| self.current.load().upstreams.contains_key(name);
        self.unsaved.lock().retain(|name, lock| is_configured(name) || Arc::strong_count(lock) > 1);
        for old in unused {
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
        self.shared.tasks.every(POLL, self, move |servers| {
            let now = seen.iter().map(|(file, _)| (file.clone(), Config::stamp(file))).collect();
            let is_unchanged = std::mem::replace(&mut seen, now) == seen;
            if !toolsift_platform::keychain::take_retry_request() && is_unchanged {
                return;
            }
            match Config::read(&path, &toolsift_platform::environment()) {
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
