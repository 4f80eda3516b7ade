//! The local web page of `toolsift ui`, where a user approves calls, manages servers, tries searches and
//! reads the audit log.
//!
//! Every screen is rendered in Rust. The script `page.js` only submits forms, polls, and patches what has
//! changed into the document.
//!
//! Terms:
//! - A *screen* is one tab of the navigation bar: Approvals, Servers, Search or Activity. Each has a module.
//! - The *frame* is the empty document that a browser loads before the script fetches a screen.
//! - A *stamp* is a hash of the data that a screen shows. A poll with an unchanged stamp renders nothing.
//!
//! Start reading at [`Page::start`], which has the routes, and go on to `screen.rs`.

mod actions;
mod activity;
mod approvals;
mod arguments;
mod background;
mod costs;
mod daemon;
mod enrichment;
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
use background::CatalogCache;
use costs::TokenCounts;
use enrichment::Enrichment;
use guard::Guard;
use logins::Logins;
pub use opener::open_when_needed;
use parking_lot::Mutex;
use screen::Screen;
use tokio::net::TcpListener;
use tokio_util::sync::{CancellationToken, DropGuard};
use toolsift_core::router::Router;
use toolsift_server::http::connections;

/// The static files, each with its URL path, its content type and its text.
const ASSETS: [(&str, &str, &str); 3] = [
    ("/page.css", "text/css; charset=utf-8", include_str!("page.css")),
    ("/page.js", "text/javascript; charset=utf-8", include_str!("page.js")),
    ("/icon.svg", "image/svg+xml", include_str!("icon.svg")),
];

/// A running page, and the state that its handlers share.
pub struct Page {
    router: Arc<Router>,
    guard: Guard,
    costs: CatalogCache<TokenCounts>,
    enrichment: Enrichment,
    logins: Logins,
    /// Locked while an action edits the config file, so that two edits cannot overwrite each other.
    editing: Mutex<()>,
}

impl Page {
    /// Starts serving the page on loopback, until the returned guard is dropped. With port 0, the system
    /// picks a free port.
    pub async fn start(router: Arc<Router>, port: u16) -> Result<(Arc<Self>, DropGuard)> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await;
        let listener = listener.with_context(|| format!("cannot listen on 127.0.0.1:{port}"))?;
        let guard = Guard::new(listener.local_addr()?.port());
        let editing = Mutex::new(());
        let page = Arc::new(Self {
            router,
            guard,
            costs: CatalogCache::default(),
            enrichment: Enrichment::default(),
            logins: Logins::default(),
            editing,
        });

        let mut app = axum::Router::new();
        for screen in Screen::ALL {
            let show = move |page, query, headers| screen.show(page, query, headers);
            app = app.route(screen.path(), get(show));
        }
        // The login check covers only the routes that are added before it.
        app = app.route("/arguments", get(arguments::show)).route("/act", post(actions::perform));
        app = app.route_layer(middleware::from_fn_with_state(page.clone(), guard::require_login));
        for (path, content_type, text) in ASSETS {
            app = app.route(path, get(([(CONTENT_TYPE, content_type)], text)));
        }
        app = app.route("/login", get(guard::log_in));
        let app = app.layer(middleware::from_fn(guard::check_site)).with_state(page.clone());
        let closing = CancellationToken::new();
        tokio::spawn(connections::serve(listener, app, closing.clone()));
        Ok((page, closing.drop_guard()))
    }

    /// Returns a link that logs a browser in once, and then redirects to `path`.
    pub fn link(&self, path: String) -> String {
        self.guard.link(path)
    }

    /// Does the slow work before the first screen: finds the changed tools, which every screen counts, starts
    /// listing the servers that have no stored tools, and starts counting tokens.
    pub async fn prepare(self: &Arc<Self>) {
        // An error is ignored here, because the first screen will report that the store cannot be read.
        let _ = self.blocking(|page| page.router.approvals.changed_tools()).await;
        self.router.servers.start_listing(&self.router.local);
        self.costs();
    }

    /// Runs `work` on a blocking thread, because the async threads may also be serving a host's tool calls.
    async fn blocking<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Arc<Self>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let page = self.clone();
        tokio::task::spawn_blocking(move || work(&page)).await?
    }

    /// Masks all of the config's secrets in an error message.
    fn masked(&self, text: &str) -> String {
        self.router.servers.catalog().secrets().mask(text)
    }

    /// Masks secrets in text that an upstream wrote, such as a tool's description. A secret that could be an
    /// ordinary word is left as it is, so that the text stays readable.
    fn without_secrets(&self, text: &str) -> String {
        self.router.servers.catalog().secrets().mask_distinctive(text)
    }
}
