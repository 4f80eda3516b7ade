//! Keeps the catalog's skills up to date, both those in the config's folders and those of servers.

use std::{path::PathBuf, sync::Arc, time::Duration};

use toolsift_skills::Library;
use toolsift_upstream::ListingPart;

use super::Servers;
use crate::catalog::Server;

/// How often the skills' folders are checked for changes. A check reads no file, only each one's time and size.
const POLL: Duration = Duration::from_secs(2);

impl Servers {
    /// Returns the skills in the config's folders, and what could not be loaded.
    pub fn library(&self) -> Arc<Library> {
        self.current.load().library.clone()
    }

    pub(super) fn scan_skills(&self, folders: &[PathBuf]) -> Arc<Library> {
        let library = Library::scan(folders);
        let known = self.library();
        for fault in
            library.faults.iter().filter(|fault| self.shared.is_serving() && !known.faults.contains(fault))
        {
            tracing::warn!("a skill is left out: {}", toolsift_util::text::one_line(fault));
        }
        library.into()
    }

    /// Starts a background task that loads the config's skills again whenever one changes.
    pub fn follow_skills(self: &Arc<Self>) {
        self.shared.tasks.every(POLL, self, |servers| {
            let old = servers.library();
            if !old.is_stale() {
                return;
            }
            let new = servers.scan_skills(&old.folders);
            let mut setup = servers.setup.lock();
            // The config may have named other folders meanwhile.
            if Arc::ptr_eq(&setup.library, &old) {
                setup.library = new;
                servers.rebuild(&setup);
            }
        });
    }

    /// Lists the skills of `server` again if it is serving, and waits briefly for that. No notification announces a
    /// change of a skill.
    pub async fn list_skills_again(&self, server: &Server) {
        if let Some(upstream) = self.upstream(server).filter(|upstream| upstream.list_again()) {
            upstream.wait_for_announced(ListingPart::PromptsAndResources).await;
        }
    }
}
