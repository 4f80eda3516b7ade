//! Answering a request for a screen, and a tab's polls for whether it has changed.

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

use super::{
    Page, activity, approvals, layout, opener, search, servers,
    view::{Params, View, header_text},
};

/// A poll sends the stamp of what its tab shows.
const STAMP_HEADER: &str = "x-toolsift-stamp";
const WATCHING_HEADER: &str = "x-toolsift-watching";

#[derive(Clone, Copy, PartialEq)]
pub enum Screen {
    Approvals,
    Servers,
    Search,
    Activity,
}

/// How things stand, in far less time than a screen takes to render.
pub struct Glance {
    /// Differs when the screen would.
    pub stamp: String,
    /// The calls and changes that wait for a person.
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
        let (own, is_watching) = (view.clone(), headers.contains_key(WATCHING_HEADER));
        let shown = async {
            let glance = page.blocking(move |page| {
                is_watching.then(opener::note_watching);
                self.glance(page, &own)
            });
            let (glance, own) = (glance.await?, view.clone());
            if header_text(&headers, STAMP_HEADER) == Some(&glance.stamp) {
                return Ok(StatusCode::NO_CONTENT.into_response());
            }
            let content = match self {
                Self::Approvals => page.blocking(move |page| approvals::render(page, &own)).await,
                Self::Servers => page.blocking(move |page| servers::render(page, &own)).await,
                Self::Search => search::render(&page, &own).await,
                Self::Activity => page.blocking(move |page| activity::render(page, &own)).await,
            };
            anyhow::Ok(layout::screen(&view, self, &glance, content?).into_response())
        };
        shown.await.unwrap_or_else(|error| {
            let problem = html! {
                p.notice.bad role="alert" {
                    (view.t("The store cannot be read: ", "无法读取存储：")) (page.masked(&format!("{error:#}")))
                }
            };
            let glance = Glance { stamp: String::new(), waiting: 0 };
            (StatusCode::SERVICE_UNAVAILABLE, layout::screen(&view, self, &glance, problem)).into_response()
        })
    }

    fn glance(self, page: &Arc<Page>, view: &View) -> Result<Glance> {
        let (router, mut hasher) = (&page.router, DefaultHasher::new());
        let (catalog, calls, changes) =
            (router.servers.catalog(), router.approvals.waiting()?, router.approvals.changed_tools()?);
        (view, catalog.generation, router.history.version()?, calls.len(), changes.len()).hash(&mut hasher);
        match self {
            Self::Approvals => {
                calls.iter().for_each(|call| call.id().hash(&mut hasher));
                router
                    .approvals
                    .standing()?
                    .iter()
                    .for_each(|grant| (&grant.id, grant.expires).hash(&mut hasher));
            }
            Self::Servers => {
                (router.servers.stored_health(&catalog)?, router.servers.broken_edit()).hash(&mut hasher);
                catalog.servers.iter().for_each(|server| page.logins.state_of(server).hash(&mut hasher));
                page.costs().map(|costs| costs.generation).hash(&mut hasher);
            }
            Self::Search => {
                let index = router.searcher.index();
                (index.pending(), index.models().len()).hash(&mut hasher);
            }
            Self::Activity => {
                (
                    router.history.stamp()?,
                    router.history.running()?,
                    toolsift_store::now() / activity::period(view),
                )
                    .hash(&mut hasher);
                page.costs().map(|costs| costs.generation).hash(&mut hasher);
            }
        }
        Ok(Glance { stamp: format!("{:x}", hasher.finish()), waiting: calls.len() + changes.len() })
    }
}
