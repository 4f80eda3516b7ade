//! Stores, forgets and looks up the user's marks, each of which puts a tool first for one request.

use anyhow::{Context, Result, ensure};
use toolsift_protocol::tool::ToolId;
use toolsift_store::{Mark, Update, request_key};

use super::Searcher;

impl Searcher {
    /// Marks the tool `id` as the right one for `query`. Blocks on the store.
    pub fn mark(&self, id: ToolId, query: &str) -> Result<()> {
        ensure!(self.learning().is_allowed, "A saved catalog is searched without marks, so none is stored.");
        let request = request_key(query);
        let query = self
            .storable(query)
            .context("This request may hold a password or a key, so it is not stored.")?;
        self.shared.store.save_mark(&Mark { id, request, query })?;
        self.reload_learned(&[Update::Marks])
    }

    /// Forgets that the tool `id` answers `query`, whether the user marked the tool or calls taught the query.
    /// Blocks on the store.
    pub fn forget(&self, id: ToolId, query: &str) -> Result<()> {
        self.shared.store.forget_mark(&id, &request_key(query))?;
        let request = request_key(query);
        self.shared
            .store
            .forget_observed(|observed, tool| *tool == id && request_key(observed) == request)?;
        for (_, learned) in self.learned_as(query).iter().filter(|(tool, _)| *tool == id) {
            self.shared.store.forget_query(&id, learned)?;
        }
        self.reload_learned(&[Update::Marks, Update::LearnedQueries(id)])
    }

    /// Returns the tools that are marked for `query`, with the newest mark first. The caller may not be allowed
    /// to see all of these tools.
    pub fn tools_marked_for(&self, query: &str) -> Vec<ToolId> {
        let request = request_key(query);
        let marks = self.learning().marks.load();
        marks.iter().filter(|mark| mark.request == request).map(|mark| mark.id.clone()).collect()
    }
}
