//! Access control for the page: one-time login links, and checks against requests from other sites.
//!
//! A login link works once, and gives the browser two secrets: a session cookie and a key. A browser sends a
//! cookie to every port on the same address, so other local servers can learn the cookie. The cookie alone
//! therefore gets only an empty HTML frame. Reading data and acting also need the key, which only the page's
//! own origin can read from `localStorage`.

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
use toolsift_server::http::header_text;

use super::{
    Page, layout,
    view::{Params, View, cookies},
};

const LINK_LIFETIME: Duration = Duration::from_secs(2 * 60);
const KEY_HEADER: &str = "x-toolsift-key";

/// The security headers that every response carries.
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

/// The page's login state. The secrets are held only in memory, so every login ends when the process exits.
pub struct Guard {
    port: u16,
    session: String,
    key: String,
    /// The login links that have not been used yet.
    links: Mutex<Vec<LoginLink>>,
}

struct LoginLink {
    code: String,
    path: String,
    created: Instant,
}

/// Returns a new random secret made of two version 4 UUIDs, each with 122 bits from the system's secure
/// generator.
fn secret() -> String {
    [(); 2].map(|()| uuid::Uuid::new_v4().simple().to_string()).concat()
}

/// Compares a value with a secret in constant time.
fn is_same(given: &str, secret: &str) -> bool {
    given.as_bytes().ct_eq(secret.as_bytes()).into()
}

impl Guard {
    pub fn new(port: u16) -> Self {
        Self { port, session: secret(), key: secret(), links: Mutex::default() }
    }

    /// Returns a new login link that redirects to `path`.
    pub fn link(&self, path: String) -> String {
        let code = secret();
        self.links.lock().push(LoginLink { code: code.clone(), path, created: Instant::now() });
        format!("http://127.0.0.1:{}/login?code={code}", self.port)
    }

    /// Consumes the login link with this `code`, and returns the path that the link redirects to. Returns
    /// `None` if the link is unknown, used or expired.
    fn redeem(&self, code: &str, now: Instant) -> Option<String> {
        let mut links = self.links.lock();
        links.retain(|link| now.duration_since(link.created) < LINK_LIFETIME);
        let position = links.iter().position(|link| is_same(code, &link.code))?;
        Some(links.swap_remove(position).path)
    }

    /// Returns the session cookie's name. The name includes the port, so that pages on different ports do not
    /// overwrite each other's cookie.
    fn cookie_name(&self) -> String {
        format!("toolsift-{}", self.port)
    }

    fn has_session(&self, headers: &HeaderMap) -> bool {
        cookies(headers, &self.cookie_name()).any(|given| is_same(given, &self.session))
    }
}

/// Refuses requests from other sites, including a site that has pointed its own domain at loopback (DNS
/// rebinding). Adds the security headers to every response.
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
    // The `Host` header may have any port, because an SSH tunnel can change the port.
    let is_local =
        host.parse::<Authority>().is_ok_and(|host| ["127.0.0.1", "localhost"].contains(&host.host()));
    let only_reads = request.method() == Method::GET;
    let is_own = text("origin").map_or(only_reads, |origin| origin == format!("http://{host}"));
    let is_fetched_elsewhere = text("sec-fetch-site").is_some_and(|site| site != "same-origin")
        && text("sec-fetch-dest") != Some("document");
    is_local && is_own && !is_fetched_elsewhere
}

/// Handles `/login`: exchanges a link's code for the session cookie and the key.
pub async fn log_in(
    State(page): State<Arc<Page>>,
    Query(params): Query<Params>,
    ConnectInfo(peer): ConnectInfo<SocketAddr>,
    headers: HeaderMap,
) -> Response {
    let guard = &page.guard;
    let view = View::new(params, &headers);
    // Another user of this machine could read the link from the browser's command line, so that user's
    // connections are refused.
    if toolsift_platform::is_from_another_user(peer, guard.port) {
        return logged_out(&view);
    }
    match guard.redeem(view.param("code"), Instant::now()) {
        Some(path) => {
            let cookie =
                format!("{}={}; Path=/; HttpOnly; SameSite=Strict", guard.cookie_name(), guard.session);
            // The key goes in the URL's fragment, which a browser never sends to a server.
            let redirect = Redirect::to(&format!("{path}#key={}", guard.key));
            ([(header::SET_COOKIE, cookie)], redirect).into_response()
        }
        None if guard.has_session(&headers) => Redirect::to("/").into_response(),
        None => logged_out(&view),
    }
}

/// Passes on a request that has both the session cookie and the key. A GET with only the cookie gets the
/// empty frame.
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
    fn a_login_link_works_only_once_and_only_until_it_expires() {
        let guard = Guard::new(1);
        let [first, second] = ["/a", "/b"].map(|path| guard.link(path.into()));
        let redeem =
            |link: &str, later| guard.redeem(link.split_once('=').unwrap().1, Instant::now() + later);
        assert_eq!(redeem("=", Duration::ZERO), None);
        assert_eq!([(); 2].map(|()| redeem(&first, LINK_LIFETIME / 2)), [Some("/a".into()), None]);
        assert_eq!(redeem(&second, LINK_LIFETIME), None);
    }
}
