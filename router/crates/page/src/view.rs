//! A request's query parameters, language and theme, and the small pieces of markup that several screens
//! share.

use std::collections::BTreeMap;

use axum::http::{HeaderMap, header};
use maud::{Markup, Render, html};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use toolsift_server::http::header_text;
use toolsift_util::text;

pub type Params = BTreeMap<String, String>;

/// How one request wants a screen shown: its query parameters, its language and its theme.
#[derive(Clone, Hash)]
pub struct View {
    params: Params,
    is_chinese: bool,
    /// "light" or "dark" if the user has chosen a theme. `None` follows the system's theme.
    pub theme: Option<&'static str>,
}

/// Returns the values of all cookies with this `name`.
pub fn cookies<'a>(headers: &'a HeaderMap, name: &str) -> impl Iterator<Item = &'a str> {
    // The header is split as bytes, because another local site's cookie in the same header may not be ASCII.
    let pairs =
        headers.get_all(header::COOKIE).iter().flat_map(|line| line.as_bytes().split(|byte| *byte == b';'));
    pairs.filter_map(move |pair| str::from_utf8(pair).ok()?.trim().strip_prefix(name)?.strip_prefix('='))
}

impl View {
    pub fn new(params: Params, headers: &HeaderMap) -> Self {
        let accepted = header_text(headers, "accept-language").unwrap_or_default().split(',').map(str::trim);
        let mut languages = cookies(headers, "toolsift-language").chain(accepted);
        let language = languages.find(|tag| tag.starts_with("en") || tag.starts_with("zh"));
        let chosen = cookies(headers, "toolsift-theme").next();
        let theme = ["light", "dark"].into_iter().find(|theme| Some(*theme) == chosen);
        Self { params, is_chinese: language.is_some_and(|tag| tag.starts_with("zh")), theme }
    }

    /// Translates: returns the value for the user's language. Every text is written next to its translation,
    /// so no text can lack a translation.
    pub fn t<T>(&self, english: T, chinese: T) -> T {
        if self.is_chinese { chinese } else { english }
    }

    /// Returns a query parameter without surrounding spaces, or an empty string if the parameter is missing.
    pub fn param(&self, name: &str) -> &str {
        self.params.get(name).map_or("", |value| value.trim())
    }

    /// Returns the query string of the current URL, with the parameter `name` set to `value`.
    pub fn with(&self, name: &str, value: &str) -> String {
        let others = self.params.iter().filter(|(other, _)| *other != name);
        query(others.map(|(name, value)| (name.as_str(), value.as_str())).chain([(name, value)]))
    }

    /// Returns the display name of a caller in the audit log: "local" or "anonymous" in the user's language,
    /// or else an access token's name.
    pub fn who<'a>(&self, who: &'a str) -> &'a str {
        match who {
            "" | "local" => self.t("local", "本机"),
            "anonymous" => self.t("anonymous", "匿名"),
            token => token,
        }
    }
}

/// Builds a URL's query string. Pairs with an empty value are left out.
pub fn query<'a>(pairs: impl IntoIterator<Item = (&'a str, &'a str)>) -> String {
    let encode = |text| utf8_percent_encode(text, NON_ALPHANUMERIC);
    let given = pairs.into_iter().filter(|(_, value)| !value.is_empty());
    let encoded: Vec<_> = given.map(|(name, value)| format!("{}={}", encode(name), encode(value))).collect();
    format!("?{}", encoded.join("&"))
}

/// Renders a timestamp, which `page.js` rewrites in the user's time zone.
pub fn time(millis: i64) -> Markup {
    let stamp = text::timestamp(millis);
    html! { time data-time=(millis) datetime=(stamp) { (stamp) } }
}

/// Formats a whole number with thousands separators, as in 12,345.
pub fn number<T: ToString>(value: T) -> String {
    let digits = value.to_string();
    let groups: Vec<_> = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).collect();
    groups.join(",")
}

/// Renders the hidden fields that name a form's action, and the subject that the action applies to.
pub fn action(name: &str, subject: &str) -> Markup {
    html! {
        input type="hidden" name="action" value=(name);
        input type="hidden" name="subject" value=(subject);
    }
}

/// An on/off switch that submits an action when it is pressed.
pub struct Switch<'a> {
    pub action: &'a str,
    pub subject: &'a str,
    pub is_on: bool,
    pub is_editable: bool,
}

impl Render for Switch<'_> {
    fn render(&self) -> Markup {
        html! {
            form method="post" {
                (action(self.action, self.subject))
                button.switch role="switch" aria-checked=(self.is_on) aria-label=(self.subject) name="choice"
                    value=(if self.is_on { "off" } else { "on" }) disabled[!self.is_editable] {}
            }
        }
    }
}

/// Renders the message that stands in for an empty list or table.
pub fn empty(text: impl Render) -> Markup {
    html! { p.empty { (text) } }
}
