//! Following edits to the config file, without disturbing the servers that they do not touch.

use std::{sync::Arc, time::Duration};

use super::{Router, start_semantic};
use crate::{catalog::Source, config::Config, platform, upstream::Upstream};

/// Polling sees every way of saving a file, renames and network folders included.
const POLL: Duration = Duration::from_millis(400);

impl Router {
    pub(super) fn apply(self: &Arc<Self>, config: Config) {
        let mut setup = self.setup.lock();
        let mut unused: Vec<Arc<Upstream>> = self.catalog().upstreams().cloned().collect();
        let mut added = Vec::new();
        setup.sources.clear();
        for server in &config.servers {
            let settings = config.settings.server(&server.name);
            let same =
                unused.iter().position(|old| old.config == *server && old.settings.runs_like(&settings));
            setup.sources.push(Source::Live(same.map_or_else(
                || {
                    let upstream = self.upstream(server, &config);
                    added.push(upstream.clone());
                    upstream
                },
                |same| unused.swap_remove(same),
            )));
        }
        if self.catalog().generation > 0 && config.settings.embedding != setup.config.settings.embedding {
            self.semantic.store(start_semantic(&config, &self.store, self.purpose));
            self.semantic.load().set_lessons(self.learning.lessons());
        }
        (setup.config, setup.broken_edit) = (config, None);
        self.rebuild(&setup);
        for old in unused {
            let stop = self.stop.clone();
            self.tasks.spawn(async move {
                stop.run_until_cancelled(old.drain()).await;
                old.shut_down().await;
            });
        }
        drop(setup);
        if let Some((caller, _)) = self.indexing.get() {
            added.iter().for_each(|upstream| upstream.index(caller.clone()));
        }
    }

    pub(super) fn follow_config(self: &Arc<Self>) {
        let (path, mut seen) = {
            let config = &self.setup.lock().config;
            (config.path.clone(), config.stamp)
        };
        let Some(path) = path else { return };
        self.every(POLL, move |router| {
            let stamp = Config::stamp(&path);
            if std::mem::replace(&mut seen, stamp) == stamp {
                return;
            }
            match Config::read(&path, &platform::environment()) {
                Ok(config) => {
                    tracing::info!("config reloaded");
                    if config.settings.store != router.catalog().settings.store {
                        tracing::warn!("toolsift.store has changed, which takes a restart");
                    }
                    router.apply(config);
                }
                Err(error) => {
                    tracing::warn!("keeping the last good config: {error:#}");
                    router.setup.lock().broken_edit = Some(format!("{error:#}"));
                }
            }
        });
    }

    /// Runs `chore` off the async threads, again and again, for as long as the router runs.
    pub(super) fn every(
        self: &Arc<Self>,
        period: Duration,
        mut chore: impl FnMut(&Arc<Self>) + Send + 'static,
    ) {
        let router = Arc::downgrade(self);
        self.tasks.spawn(self.stop.clone().run_until_cancelled_owned(async move {
            tokio::time::sleep(period).await;
            while let Some(router) = router.upgrade() {
                let run = move || {
                    chore(&router);
                    chore
                };
                let Ok(same) = tokio::task::spawn_blocking(run).await else { return };
                chore = same;
                tokio::time::sleep(period).await;
            }
        }));
    }
}
