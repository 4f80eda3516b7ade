//! The types of settings that are checked as they are deserialized, such as durations, rates and IP ranges.

use std::{net::IpAddr, num::NonZeroU32, time::Duration};

use serde::Deserialize;
use serde_json::Value;

/// A non-empty string that may be a secret, so its `Debug` output is `***`.
#[derive(Clone, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub struct SecretString(pub String);

impl TryFrom<String> for SecretString {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        match text.trim() {
            "" => Err("this is empty"),
            value => Ok(Self(value.to_owned())),
        }
    }
}

impl std::fmt::Debug for SecretString {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("***")
    }
}

/// A duration that is written with its unit, such as `"90s"`. A bare number is refused, because some hosts
/// read a bare number as seconds and others as milliseconds.
#[derive(Debug, Clone, Copy, PartialEq, Deserialize)]
#[serde(try_from = "Value")]
pub struct TimeSpan(pub Duration);

impl TryFrom<Value> for TimeSpan {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Self, Self::Error> {
        const CENTURY: Duration = Duration::from_secs(100 * 365 * 24 * 60 * 60);
        let span = value.as_str().and_then(|text| humantime::parse_duration(text).ok());
        let span = span.filter(|span| !span.is_zero() && *span <= CENTURY);
        span.map(Self).ok_or("expected a time with its unit, such as \"90s\" or \"5m\"")
    }
}

impl std::fmt::Display for TimeSpan {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        humantime::format_duration(self.0).fmt(f)
    }
}

/// A rate limit: a number of requests in a period, written as in `"60/min"`.
#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(try_from = "Value")]
pub struct Rate {
    pub requests: NonZeroU32,
    pub period: Duration,
}

impl Rate {
    /// Returns the part of the period that a number of requests uses up. At 60/min, two requests use two
    /// seconds.
    pub fn time_for(self, requests: usize) -> Duration {
        self.period / self.requests.get() * requests as u32
    }
}

impl TryFrom<Value> for Rate {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Self, Self::Error> {
        let parse = || {
            let (requests, period) = value.as_str()?.split_once('/')?;
            let period = period.trim();
            let implied_count = if period.starts_with(char::is_alphabetic) { "1" } else { "" };
            let TimeSpan(period) = Value::from(format!("{implied_count}{period}")).try_into().ok()?;
            Some(Self { requests: requests.trim().parse().ok()?, period })
        };
        parse().ok_or("expected a rate such as \"60/min\" or \"5/10s\"")
    }
}

/// An IP address, or a range of addresses in CIDR form.
#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(try_from = "String")]
pub struct IpRange(pub ipnet::IpNet);

impl TryFrom<String> for IpRange {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let network = text.parse().or_else(|_| text.parse::<IpAddr>().map(Into::into));
        network.map(Self).map_err(|_| "expected an address or a range, such as \"10.0.0.0/8\"")
    }
}

/// Reads a JSON integer that is `minimum` or more.
fn integer_from(minimum: u64, value: &Value) -> Option<usize> {
    value.as_u64().filter(|number| *number >= minimum).map(|number| number as usize)
}

/// The most bytes in one page of a long result: the `maxResultBytes` setting.
#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(try_from = "Value")]
pub struct PageSize(pub usize);

impl TryFrom<Value> for PageSize {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Self, Self::Error> {
        integer_from(1_000, &value).map(Self).ok_or("expected a number of bytes, from 1000 up")
    }
}

/// The most lines in one page of a long result: the `maxResultLines` setting.
#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(try_from = "Value")]
pub struct PageLines(pub usize);

impl TryFrom<Value> for PageLines {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Self, Self::Error> {
        integer_from(50, &value).map(Self).ok_or("expected a number of lines, from 50 up")
    }
}
