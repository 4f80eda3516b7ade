//! Following edits to the config and its env files, without disturbing the servers that they do not touch.

use std::{sync::Arc, time::Duration};

use toolsift_config::Config;

use super::Servers;

/// Polling sees every way of saving a file, renames and network folders included.
const POLL: Duration = Duration::from_millis(400);

impl Servers {
    pub(super) fn apply(self: &Arc<Self>, config: Config) {
        let mut setup = self.setup.lock();
        self.shared.store.set_secrets(config.secrets());
        let (mut unused, mut added) = (std::mem::take(&mut setup.upstreams), Vec::new());
        for entry in &config.servers {
            let settings = config.settings.server(&entry.name);
            let same =
                unused.iter().position(|old| old.config == *entry && old.settings.runs_like(&settings));
            let upstream =
                same.map_or_else(|| self.new_upstream(entry, settings), |same| unused.swap_remove(same));
            added.extend(same.is_none().then(|| upstream.clone()));
            setup.upstreams.push(upstream);
        }
        (setup.config, setup.broken_edit) = (config, None);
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

    pub fn follow_config(self: &Arc<Self>) {
        let Config { path: Some(path), stamps: mut seen, .. } = self.setup.lock().config.clone() else {
            return;
        };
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
