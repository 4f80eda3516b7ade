//! Searches the catalog's skills beside its tools.

use super::{SearchRequest, SearchResults, Searcher, ToolHit};
use crate::catalog::Catalog;

/// The most skills that are shown beside a search's tools.
const MAX_SHOWN: usize = 3;
/// The lowest probability at which a skill other than the best is shown.
const MIN_PROBABILITY: f32 = 0.1;
/// The lowest fit at which a skill is shown although a tool is a sure match. Most requests for a tool are about a
/// subject that some skill has too.
const FIT_BESIDE_SURE_TOOL: f32 = 1.0;

impl Searcher {
    /// Starts indexing the skills of `catalog`, unless they are indexed already. Most new catalogs have the same skills.
    pub(super) fn follow_skills(&self, catalog: &Catalog) {
        if catalog.skills.is_none() && self.skill_index.get().is_none() {
            return;
        }
        let index = self.skill_index.get_or_init(|| self.indexes.any_for(&catalog.settings.embedding).into());
        let skills = catalog.skills_or_none();
        if !index.lock().serves(&skills) {
            self.indexes.follow(index, skills);
        }
    }

    /// Returns the few skills of `view` that fit `request`, best first. `tools` is what the same request found among the
    /// tools.
    pub async fn fitting_skills(
        &self,
        view: &Catalog,
        request: SearchRequest<'_>,
        tools: &SearchResults,
    ) -> Vec<ToolHit> {
        let Some(skills) = view.skills.as_ref().filter(|skills| !skills.tools.is_empty()) else {
            return Vec::new();
        };
        let Ok(found) = self.search(skills, SearchRequest { limit: MAX_SHOWN, ..request }).await else {
            return Vec::new();
        };
        let is_named = found.hits.first().is_some_and(|best| best.evidence.is_none());
        let is_outdone =
            tools.is_sure() && found.is_calibrated && found.fit < Some(FIT_BESIDE_SURE_TOOL) && !is_named;
        if !found.confident || is_outdone {
            return Vec::new();
        }
        let hits = found.hits.into_iter().enumerate();
        hits.filter(|(rank, hit)| *rank == 0 || hit.probability >= MIN_PROBABILITY)
            .map(|(_, hit)| hit)
            .collect()
    }
}
