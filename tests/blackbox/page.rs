//! The local web page of `toolsift ui`, tested over HTTP. `tests/interop/test_page.py` tests it in a browser.

mod access;
mod activity;
mod approval_cards;
mod auto_open;
mod enrichment;
mod marks;
mod servers;

use std::io::{BufRead, BufReader};

use reqwest::blocking::{RequestBuilder, Response};

use crate::support::*;

/// A browser that is logged in to the page.
struct Visit {
    /// The `toolsift ui` process, unless a proxy serves the page.
    _process: Option<Process>,
    /// The single-use login link.
    link: String,
    origin: String,
    cookie: String,
    /// The key that the page's script sends in the header `x-toolsift-key`.
    key: String,
}

/// Returns an HTTP client that follows no redirects.
fn browser() -> reqwest::blocking::Client {
    // Calling `http()` installs the TLS provider, without which reqwest cannot build a client.
    http();
    reqwest::blocking::Client::builder()
        .no_proxy()
        .redirect(reqwest::redirect::Policy::none())
        .build()
        .unwrap()
}

fn header(response: &Response, name: &str) -> String {
    response.headers()[name].to_str().unwrap().to_owned()
}

impl Visit {
    fn new(world: &World) -> Self {
        Self::with_args(world, &[])
    }

    fn with_args(world: &World, args: &[&str]) -> Self {
        let mut child = world
            .command(&["ui", "--no-browser"])
            .args(args)
            .stdout(std::process::Stdio::piped())
            .spawn()
            .unwrap();
        let link = BufReader::new(child.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        Self { _process: Some(Process(child)), ..Self::log_in(&link).0 }
    }

    /// Logs in with `link`. Also returns the path that the link redirects to.
    fn log_in(link: &str) -> (Self, String) {
        let response = browser().get(link).send().unwrap();
        let (cookie, location) = (header(&response, "set-cookie"), header(&response, "location"));
        assert_has(&cookie, &["HttpOnly", "SameSite=Strict"]);
        let (path, key) = location.split_once("#key=").unwrap();
        let [origin, cookie] =
            [link.split_once("/login"), cookie.split_once(';')].map(|parts| parts.unwrap().0.to_owned());
        (Self { _process: None, link: link.into(), origin, cookie, key: key.into() }, path.into())
    }

    /// Builds a GET request with the cookie and the key, as the page's own script sends it.
    fn get(&self, path: &str) -> RequestBuilder {
        self.navigate(path).header("x-toolsift-key", &self.key)
    }

    /// Builds a GET request with only the cookie, as the browser sends it for a typed address.
    fn navigate(&self, path: &str) -> RequestBuilder {
        browser().get(format!("{}{path}", self.origin)).header("cookie", &self.cookie)
    }

    fn html(&self, path: &str) -> String {
        self.get(path).send().unwrap().error_for_status().unwrap().text().unwrap()
    }

    fn post(&self, form: &Value, headers: &[(&str, &str)]) -> Response {
        let request = browser().post(format!("{}/act", self.origin)).json(form);
        headers.iter().fold(request, |request, (name, value)| request.header(*name, *value)).send().unwrap()
    }

    fn credentials(&self) -> [(&str, &str); 3] {
        [("cookie", &self.cookie), ("origin", &self.origin), ("x-toolsift-key", &self.key)]
    }

    /// Presses a button or a switch on the page, and returns the HTTP status.
    fn act(&self, action: &str, subject: &str, choice: &str) -> u16 {
        self.post(&json!({"action": action, "subject": subject, "choice": choice}), &self.credentials())
            .status()
            .as_u16()
    }

    /// Returns the id of the first card of this `kind` on the page's first screen.
    fn first_card(&self, kind: &str) -> String {
        self.html("/").split_once(&format!("id=\"{kind}-")).unwrap().1.split('"').next().unwrap().to_owned()
    }
}
