//! What one request asks to see, and in which language.

use std::collections::BTreeMap;

use axum::http::{HeaderMap, header};
use maud::{Markup, html};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use toolsift_util::text;

pub type Params = BTreeMap<String, String>;

#[derive(Clone, Hash)]
pub struct View {
    params: Params,
    pub is_chinese: bool,
    /// None follows the system.
    pub theme: Option<&'static str>,
}

pub fn header_text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name).map(|value| value.to_str().unwrap_or_default())
}

pub fn cookies<'a>(headers: &'a HeaderMap, name: &str) -> impl Iterator<Item = &'a str> {
    // Another local site's cookie may not be ASCII.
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

    /// Each text stands beside its translation, so that none can lack one.
    pub fn t<T>(&self, english: T, chinese: T) -> T {
        if self.is_chinese { chinese } else { english }
    }

    /// Empty if it is left out.
    pub fn param(&self, name: &str) -> &str {
        self.params.get(name).map_or("", |value| value.trim())
    }

    /// This screen's address, with one parameter replaced.
    pub fn with(&self, name: &str, value: &str) -> String {
        let others = self.params.iter().filter(|(other, _)| *other != name);
        query(others.map(|(name, value)| (name.as_str(), value.as_str())).chain([(name, value)]))
    }

    /// Who made a call, as the audit log names them.
    pub fn who<'a>(&self, who: &'a str) -> &'a str {
        match who {
            "" | "local" => self.t("local", "本机"),
            "anonymous" => self.t("anonymous", "匿名"),
            token => token,
        }
    }
}

pub fn query<'a>(pairs: impl IntoIterator<Item = (&'a str, &'a str)>) -> String {
    let encode = |text| utf8_percent_encode(text, NON_ALPHANUMERIC);
    let given = pairs.into_iter().filter(|(_, value)| !value.is_empty());
    format!(
        "?{}",
        given
            .map(|(name, value)| format!("{}={}", encode(name), encode(value)))
            .collect::<Vec<_>>()
            .join("&")
    )
}

/// The script writes it in the reader's time zone.
pub fn time(millis: i64) -> Markup {
    let stamp = text::timestamp(millis);
    html! { time data-time=(millis) datetime=(stamp) { (stamp) } }
}

/// As in 12,345.
pub fn number(value: impl ToString) -> String {
    let digits = value.to_string();
    let groups: Vec<_> = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).collect();
    groups.join(",")
}

/// A form's fields that say what it does, and to what.
pub fn action(name: &str, subject: &str) -> Markup {
    html! {
        input type="hidden" name="action" value=(name);
        input type="hidden" name="subject" value=(subject);
    }
}

pub fn switch(name: &str, subject: &str, is_on: bool, is_fixed: bool) -> Markup {
    html! {
        form method="post" {
            (action(name, subject))
            button.switch role="switch" aria-checked=(is_on) aria-label=(subject) name="choice"
                value=(if is_on { "off" } else { "on" }) disabled[is_fixed] {}
        }
    }
}

pub fn empty(text: Markup) -> Markup {
    html! { p.empty { (text) } }
}
