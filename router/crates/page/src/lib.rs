//! The local page. Each screen is rendered here, whole. Its script only sends actions, and swaps in what has changed.

mod actions;
mod activity;
mod approvals;
mod arguments;
mod costs;
mod guard;
mod layout;
mod logins;
mod opener;
mod plot;
mod screen;
mod search;
mod servers;
mod tools;
mod view;

use std::{net::Ipv4Addr, sync::Arc};

use anyhow::{Context, Result};
use axum::{
    http::header::CONTENT_TYPE,
    middleware,
    routing::{get, post},
};
use costs::Costs;
use guard::Guard;
pub use opener::open_when_needed;
use parking_lot::Mutex;
use screen::Screen;
use tokio::net::TcpListener;
use tokio_util::sync::{CancellationToken, DropGuard};
use toolsift_core::router::Router;
use toolsift_server::http::connections;

const ASSETS: [(&str, &str, &str); 3] = [
    ("/page.css", "text/css; charset=utf-8", include_str!("page.css")),
    ("/page.js", "text/javascript; charset=utf-8", include_str!("page.js")),
    ("/icon.svg", "image/svg+xml", include_str!("icon.svg")),
];

pub struct Page {
    router: Arc<Router>,
    guard: Guard,
    costs: Costs,
    logins: logins::Logins,
    /// Held while the config is edited.
    editing: Mutex<()>,
}

impl Page {
    /// Serves on loopback until the second value is dropped. Port 0 is any.
    pub async fn start(router: Arc<Router>, port: u16) -> Result<(Arc<Self>, DropGuard)> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await;
        let listener = listener.with_context(|| format!("cannot listen on 127.0.0.1:{port}"))?;
        let (costs, logins, editing) = Default::default();
        let guard = Guard::new(listener.local_addr()?.port());
        let page = Arc::new(Self { router, guard, costs, logins, editing });

        let screens = Screen::ALL.into_iter().fold(axum::Router::new(), |routes, screen| {
            routes.route(screen.path(), get(move |page, query, headers| screen.show(page, query, headers)))
        });
        let private = screens
            .route("/arguments", get(arguments::show))
            .route("/act", post(actions::perform))
            .route_layer(middleware::from_fn_with_state(page.clone(), guard::require_login));
        let app = ASSETS
            .into_iter()
            .fold(private, |routes, (path, kind, text)| {
                routes.route(path, get(([(CONTENT_TYPE, kind)], text)))
            })
            .route("/login", get(guard::log_in))
            .layer(middleware::from_fn(guard::check_site))
            .with_state(page.clone());
        let closing = CancellationToken::new();
        tokio::spawn(connections::serve(listener, app, closing.clone()));
        Ok((page, closing.drop_guard()))
    }

    /// A link that logs in once, and leads to `path`.
    pub fn link(&self, path: String) -> String {
        self.guard.link(path)
    }

    /// Finds the changed tools, which every screen counts. Then begins to list the servers that the store
    /// lacks, and to count tokens.
    pub async fn prepare(self: &Arc<Self>) {
        // A screen tells of a store that cannot be read.
        let _ = self.blocking(|page| page.router.approvals.changed_tools()).await;
        self.router.servers.start_listing(&self.router.local);
        self.costs();
    }

    /// Runs `work` off the async threads, which a host's calls may share.
    async fn blocking<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Arc<Self>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let page = self.clone();
        tokio::task::spawn_blocking(move || work(&page)).await?
    }

    /// An error that has not been masked yet, without the secrets in it.
    fn masked(&self, text: &str) -> String {
        self.router.servers.catalog().secrets().mask(text)
    }

    /// A server's own words about its tools, without any secret that it has repeated in them.
    fn without_secrets(&self, text: &str) -> String {
        self.router.servers.catalog().secrets().mask_distinctive(text)
    }
}
