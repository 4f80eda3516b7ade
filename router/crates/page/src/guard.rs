//! Who may see the page, and who may act on it.
//!
//! A link logs in once, and gives the browser two secrets. A browser sends the cookie to every port of this
//! address, so it gets only an empty frame. Reading and acting also take a key, which only this origin's script holds.

use std::{
    net::SocketAddr,
    sync::Arc,
    time::{Duration, Instant},
};

use axum::{
    extract::{ConnectInfo, Query, Request, State},
    http::{HeaderMap, HeaderValue, Method, StatusCode, header, uri::Authority},
    middleware::Next,
    response::{IntoResponse, Redirect, Response},
};
use parking_lot::Mutex;
use subtle::ConstantTimeEq;

use super::{
    Page, layout,
    view::{Params, View, cookies, header_text},
};

const LINK_LIFE: Duration = Duration::from_secs(2 * 60);
const KEY_HEADER: &str = "x-toolsift-key";

const HEADERS: [(&str, &str); 7] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
         form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    ),
    ("x-frame-options", "DENY"),
    ("x-content-type-options", "nosniff"),
    ("referrer-policy", "same-origin"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    ("cache-control", "no-store"),
];

/// Its secrets end with the process.
pub struct Guard {
    port: u16,
    session: String,
    key: String,
    links: Mutex<Vec<Link>>,
}

struct Link {
    code: String,
    path: String,
    made: Instant,
}

/// A version 4 UUID is 122 bits from the system's generator.
fn secret() -> String {
    [(); 2].map(|()| uuid::Uuid::new_v4().simple().to_string()).concat()
}

fn is_same(given: &str, secret: &str) -> bool {
    given.as_bytes().ct_eq(secret.as_bytes()).into()
}

impl Guard {
    pub fn new(port: u16) -> Self {
        Self { port, session: secret(), key: secret(), links: Mutex::default() }
    }

    pub fn link(&self, path: String) -> String {
        let code = secret();
        self.links.lock().push(Link { code: code.clone(), path, made: Instant::now() });
        format!("http://127.0.0.1:{}/login?code={code}", self.port)
    }

    /// Uses up the link with this code, and gives the path that it leads to.
    fn redeem(&self, code: &str, now: Instant) -> Option<String> {
        let mut links = self.links.lock();
        links.retain(|link| now.duration_since(link.made) < LINK_LIFE);
        let position = links.iter().position(|link| is_same(code, &link.code))?;
        Some(links.swap_remove(position).path)
    }

    /// With the port, so that two pages do not log each other out.
    fn cookie_name(&self) -> String {
        format!("toolsift-{}", self.port)
    }

    fn has_session(&self, headers: &HeaderMap) -> bool {
        cookies(headers, &self.cookie_name()).any(|given| is_same(given, &self.session))
    }
}

/// Keeps other sites out, whether they call directly or rebind a name of theirs to loopback.
pub async fn check_site(request: Request, next: Next) -> Response {
    let mut response = match is_from_own_site(&request) {
        true => next.run(request).await,
        false => (StatusCode::FORBIDDEN, "This Host, Origin or method is not allowed.").into_response(),
    };
    for (name, value) in HEADERS {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

fn is_from_own_site(request: &Request) -> bool {
    let text = |name| header_text(request.headers(), name);
    let host = text("host").unwrap_or_default();
    // Any port, since a tunnel may change it.
    let is_local =
        host.parse::<Authority>().is_ok_and(|host| ["127.0.0.1", "localhost"].contains(&host.host()));
    let only_reads = request.method() == Method::GET;
    let is_own = text("origin").map_or(only_reads, |origin| origin == format!("http://{host}"));
    let is_fetched_elsewhere = text("sec-fetch-site").is_some_and(|site| site != "same-origin")
        && text("sec-fetch-dest") != Some("document");
    is_local && is_own && !is_fetched_elsewhere
}

pub async fn log_in(
    State(page): State<Arc<Page>>,
    Query(params): Query<Params>,
    ConnectInfo(peer): ConnectInfo<SocketAddr>,
    headers: HeaderMap,
) -> Response {
    let (guard, view) = (&page.guard, View::new(params, &headers));
    // Other users can read the link in a starting browser's command line.
    if toolsift_platform::is_of_another_user(peer, guard.port) {
        return logged_out(&view);
    }
    match guard.redeem(view.param("code"), Instant::now()) {
        Some(path) => {
            let cookie =
                format!("{}={}; Path=/; HttpOnly; SameSite=Strict", guard.cookie_name(), guard.session);
            // A fragment is sent to no server.
            ([(header::SET_COOKIE, cookie)], Redirect::to(&format!("{path}#key={}", guard.key)))
                .into_response()
        }
        None if guard.has_session(&headers) => Redirect::to("/").into_response(),
        None => logged_out(&view),
    }
}

pub async fn require_login(State(page): State<Arc<Page>>, request: Request, next: Next) -> Response {
    let headers = request.headers();
    let view = || View::new(Params::new(), headers);
    match header_text(headers, KEY_HEADER) {
        _ if !page.guard.has_session(headers) => logged_out(&view()),
        Some(given) if is_same(given, &page.guard.key) => next.run(request).await,
        None if request.method() == Method::GET => layout::frame(&view()).into_response(),
        _ => logged_out(&view()),
    }
}

fn logged_out(view: &View) -> Response {
    (StatusCode::UNAUTHORIZED, layout::logged_out(view)).into_response()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_link_serves_once_and_not_for_long() {
        let guard = Guard::new(1);
        let [first, second] = ["/a", "/b"].map(|path| guard.link(path.into()));
        let redeem =
            |link: &str, later| guard.redeem(link.split_once('=').unwrap().1, Instant::now() + later);
        assert_eq!(redeem("=", Duration::ZERO), None);
        assert_eq!([(); 2].map(|()| redeem(&first, LINK_LIFE / 2)), [Some("/a".into()), None]);
        assert_eq!(redeem(&second, LINK_LIFE), None);
    }
}
