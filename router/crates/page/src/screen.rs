//! Answers requests for a screen. A poll gets an empty response if nothing that the screen shows has changed.

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    sync::Arc,
};

use anyhow::Result;
use axum::{
    extract::{Query, State},
    http::{HeaderMap, StatusCode},
    response::{IntoResponse, Response},
};
use maud::html;
use toolsift_core::router::Router;
use toolsift_server::http::header_text;

use super::{
    Page, activity,
    approvals::{self, ApprovalsData},
    daemon, layout, opener, search, servers,
    view::{Params, View},
};

/// The header in which a poll sends the stamp of the screen that its tab shows.
const STAMP_HEADER: &str = "x-toolsift-stamp";
/// The header that a poll sends if its tab was visible recently.
const WATCHING_HEADER: &str = "x-toolsift-watching";

#[derive(Clone, Copy, PartialEq)]
pub enum Screen {
    Approvals,
    Servers,
    Search,
    Activity,
}

/// A summary of the current state, which is much cheaper to compute than a screen is to render.
#[derive(Default)]
pub struct Summary {
    /// A hash that changes whenever the rendered screen would change.
    pub stamp: String,
    /// How many calls and changed tools wait for the user's answer.
    pub waiting: usize,
}

impl Screen {
    pub const ALL: [Self; 4] = [Self::Approvals, Self::Servers, Self::Search, Self::Activity];

    pub fn path(self) -> &'static str {
        ["/", "/servers", "/search", "/activity"][self as usize]
    }

    pub fn title(self, view: &View) -> &'static str {
        view.t(["Approvals", "Servers", "Search", "Activity"], ["审批", "服务器", "搜索", "活动"])
            [self as usize]
    }

    pub async fn show(
        self,
        State(page): State<Arc<Page>>,
        Query(params): Query<Params>,
        headers: HeaderMap,
    ) -> Response {
        let view = View::new(params, &headers);
        self.respond(&page, &view, &headers).await.unwrap_or_else(|error| {
            let problem = html! {
                p.notice.bad role="alert" {
                    (view.t("The store cannot be read: ", "无法读取存储：")) (page.masked(&format!("{error:#}")))
                }
            };
            let screen = layout::screen(&view, self, &Summary::default(), problem);
            (StatusCode::SERVICE_UNAVAILABLE, screen).into_response()
        })
    }

    async fn respond(self, page: &Arc<Page>, view: &View, headers: &HeaderMap) -> Result<Response> {
        if headers.contains_key(WATCHING_HEADER) {
            tokio::task::spawn_blocking(opener::note_watching).await?;
        }
        let owned = view.clone();
        let (summary, data) = page.blocking(move |page| self.summarize(page, &owned)).await?;
        if header_text(headers, STAMP_HEADER) == Some(&summary.stamp) {
            return Ok(StatusCode::NO_CONTENT.into_response());
        }
        let owned = view.clone();
        let content = match self {
            Self::Approvals => page.blocking(move |page| Ok(approvals::render(page, &owned, data))).await?,
            Self::Servers => page.blocking(move |page| servers::render(page, &owned)).await?,
            Self::Search => search::render(page, view).await?,
            Self::Activity => page.blocking(move |page| activity::render(page, &owned)).await?,
        };
        Ok(layout::screen(view, self, &summary, content).into_response())
    }

    /// Computes the screen's summary. Also returns the approvals data that was read for the summary, so that
    /// the Approvals screen need not read the data again.
    fn summarize(self, page: &Arc<Page>, view: &View) -> Result<(Summary, ApprovalsData)> {
        let Router { servers, approvals, history, searcher, .. } = &*page.router;
        let catalog = servers.catalog();
        let calls = approvals.waiting()?;
        let changes = approvals.changed_tools()?;
        let mut standing = Vec::new();
        let mut hasher = DefaultHasher::new();
        (view, catalog.generation, history.version()?, calls.len(), changes.len()).hash(&mut hasher);
        match self {
            Self::Approvals => {
                standing = approvals.standing()?;
                calls.iter().for_each(|call| call.id().hash(&mut hasher));
                standing.iter().for_each(|grant| (&grant.id, grant.expires).hash(&mut hasher));
            }
            Self::Servers => {
                (servers.stored_health(&catalog)?, servers.reload_error()).hash(&mut hasher);
                catalog.servers.iter().for_each(|server| page.logins.state_of(server).hash(&mut hasher));
                daemon::reports(page).hash(&mut hasher);
                page.enrichment_stamp().hash(&mut hasher);
                page.costs().map(|costs| costs.generation).hash(&mut hasher);
            }
            Self::Search => {
                (searcher.index().pending(), searcher.index().model_report().is_some()).hash(&mut hasher)
            }
            Self::Activity => {
                let (_, _, period, _) = activity::range(view);
                (history.stamp()?, history.running()?, toolsift_store::now() / period).hash(&mut hasher);
                page.costs().map(|costs| costs.generation).hash(&mut hasher);
            }
        }
        let summary =
            Summary { stamp: format!("{:x}", hasher.finish()), waiting: calls.len() + changes.len() };
        Ok((summary, ApprovalsData { calls, changes, standing }))
    }
}
