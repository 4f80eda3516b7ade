//! Settings that are written as text, and checked as they are read.

use std::{net::IpAddr, num::NonZeroU32, time::Duration};

use serde::Deserialize;
use serde_json::Value;

/// A value that is never shown.
#[derive(Clone, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub struct Hidden(pub String);

impl TryFrom<String> for Hidden {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        match text.trim() {
            "" => Err("this is empty"),
            value => Ok(Self(value.to_owned())),
        }
    }
}

impl std::fmt::Debug for Hidden {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("***")
    }
}

/// A length of time with its unit. Hosts disagree on what a bare number means.
#[derive(Debug, Clone, Copy, PartialEq, Deserialize)]
#[serde(try_from = "Value")]
pub struct Span(pub Duration);

impl TryFrom<Value> for Span {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Self, Self::Error> {
        const CENTURY: Duration = Duration::from_secs(100 * 365 * 24 * 60 * 60);
        let span = value.as_str().and_then(|text| humantime::parse_duration(text).ok());
        let span = span.filter(|span| !span.is_zero() && *span <= CENTURY);
        span.map(Self).ok_or("expected a time with its unit, such as \"90s\" or \"5m\"")
    }
}

impl std::fmt::Display for Span {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        humantime::format_duration(self.0).fmt(f)
    }
}

/// So many requests in so long, as in "60/min".
#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(try_from = "Value")]
pub struct Rate {
    pub requests: NonZeroU32,
    pub period: Duration,
}

impl Rate {
    /// The share of the period that so many requests use up.
    pub fn price(self, requests: usize) -> Duration {
        self.period / self.requests.get() * requests as u32
    }
}

impl TryFrom<Value> for Rate {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Self, Self::Error> {
        let parse = || {
            let (requests, period) = value.as_str()?.split_once('/')?;
            let period = period.trim();
            let period = if period.starts_with(char::is_alphabetic) {
                format!("1{period}")
            } else {
                period.to_owned()
            };
            Some(Self {
                requests: requests.trim().parse().ok()?,
                period: Span::try_from(Value::from(period)).ok()?.0,
            })
        };
        parse().ok_or("expected a rate such as \"60/min\" or \"5/10s\"")
    }
}

/// An address, or a range of them in CIDR form.
#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(try_from = "String")]
pub struct Network(pub ipnet::IpNet);

impl TryFrom<String> for Network {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let network = text.parse().or_else(|_| text.parse::<IpAddr>().map(Into::into));
        network.map(Self).map_err(|_| "expected an address or a range, such as \"10.0.0.0/8\"")
    }
}

#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(try_from = "Value")]
pub struct PageSize(pub usize);

impl TryFrom<Value> for PageSize {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Self, Self::Error> {
        let bytes = value.as_u64().filter(|bytes| *bytes >= 1_000);
        bytes.map(|bytes| Self(bytes as usize)).ok_or("expected a number of bytes, from 1000 up")
    }
}

#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(try_from = "Value")]
pub struct PageLines(pub usize);

impl TryFrom<Value> for PageLines {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Self, Self::Error> {
        let lines = value.as_u64().filter(|lines| *lines >= 50);
        lines.map(|lines| Self(lines as usize)).ok_or("expected a number of lines, from 50 up")
    }
}
