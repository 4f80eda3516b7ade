//! A PostgreSQL URL, as libpq reads it. No message here quotes it: it may hold a password.

use std::{path::PathBuf, time::Duration};

use percent_encoding::percent_decode_str;
use reqwest::Url;
use tokio_postgres::config::{Host, SslMode};

use super::Hidden;

#[derive(Debug, Clone, PartialEq, serde::Deserialize)]
#[serde(try_from = "Hidden")]
pub struct Address {
    pub config: tokio_postgres::Config,
    pub trust: Trust,
}

/// How much of the database's certificate is checked.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Check {
    Nothing,
    Issuer,
    IssuerAndName,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Trust {
    pub check: Check,
    /// A PEM file of authorities, in place of the system's.
    pub roots: Option<PathBuf>,
}

#[derive(Debug, thiserror::Error)]
pub enum BadAddress {
    #[error(
        "expected postgres://USER:PASSWORD@HOST:PORT/DATABASE, with any of / ? # % in the password percent-encoded"
    )]
    Form,
    #[error("the system's certificates need sslmode=verify-full; or name a file with sslrootcert")]
    SystemRoots,
    #[error("sslmode is one of disable, prefer, require, verify-ca and verify-full")]
    SslMode,
    #[error("this URL is not valid: {0}")]
    Invalid(String),
}

impl TryFrom<Hidden> for Address {
    type Error = BadAddress;

    fn try_from(text: Hidden) -> Result<Self, BadAddress> {
        text.0.parse()
    }
}

impl std::str::FromStr for Address {
    type Err = BadAddress;

    fn from_str(text: &str) -> Result<Self, BadAddress> {
        let mut url = Url::parse(text.trim()).map_err(|_| BadAddress::Form)?;
        // An @ after the host means that an unescaped password has spilled into parts that are printed.
        let runs_on = [Some(url.path()), url.query()].into_iter().flatten().any(|part| part.contains('@'));
        if !["postgres", "postgresql"].contains(&url.scheme()) || runs_on || url.fragment().is_some() {
            return Err(BadAddress::Form);
        }
        let (mut mode, mut roots, mut rest) = (None, None, Vec::new());
        for option in url.query().unwrap_or_default().split('&').filter(|option| !option.is_empty()) {
            match option.split_once('=') {
                Some(("sslmode", value)) => mode = Some(value),
                Some(("sslrootcert", value)) => {
                    roots = Some(percent_decode_str(value).decode_utf8_lossy().into_owned())
                }
                _ => rest.push(option),
            }
        }
        let (mode, check) = match (mode, roots.as_deref()) {
            (Some("disable"), _) => (SslMode::Disable, Check::Nothing),
            (Some("verify-full"), _) | (None, Some("system")) => (SslMode::Require, Check::IssuerAndName),
            (Some("verify-ca" | "require"), Some(file)) if file != "system" => {
                (SslMode::Require, Check::Issuer)
            }
            // Anyone can get a certificate from a public authority, so its name must be checked too.
            (Some("verify-ca"), _) | (_, Some("system")) => return Err(BadAddress::SystemRoots),
            (Some("require"), _) => (SslMode::Require, Check::Nothing),
            (None | Some("allow" | "prefer"), None) => (SslMode::Prefer, Check::Nothing),
            (None | Some("allow" | "prefer"), Some(_)) => (SslMode::Prefer, Check::Issuer),
            (Some(_), _) => return Err(BadAddress::SslMode),
        };
        let rest = rest.join("&");
        url.set_query(Some(&*rest).filter(|rest| !rest.is_empty()));
        let mut config: tokio_postgres::Config =
            url.as_str().parse().map_err(|error: tokio_postgres::Error| {
                let cause = std::error::Error::source(&error).map(ToString::to_string).unwrap_or_default();
                // What follows an & in a password would be quoted as an option.
                if cause.contains('`') && rest.contains("password=") {
                    BadAddress::Form
                } else {
                    BadAddress::Invalid(cause)
                }
            })?;
        if config.get_hosts().is_empty() && config.get_hostaddrs().is_empty() {
            return Err(BadAddress::Form);
        }
        let idle = config.get_keepalives_idle().min(Duration::from_secs(60));
        config.ssl_mode(mode).keepalives_idle(idle);
        if config.get_application_name().is_none() {
            config.application_name("toolsift");
        }
        let roots = roots.filter(|file| file != "system").map(Into::into);
        Ok(Self { config, trust: Trust { check, roots } })
    }
}

/// Without the credentials.
impl std::fmt::Display for Address {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let host = match self.config.get_hosts().first() {
            Some(Host::Tcp(name)) => name,
            _ => "",
        };
        let port = self.config.get_ports().first().unwrap_or(&5432);
        write!(f, "postgres://{host}:{port}/{}", self.config.get_dbname().unwrap_or_default())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn ssl_modes_mean_what_they_mean_to_libpq() {
        let read = |query: &str| {
            let address = format!("postgresql://u@h/d?{query}").parse::<Address>().ok()?;
            Some((address.config.get_ssl_mode(), address.trust.check))
        };
        assert_eq!(read(""), Some((SslMode::Prefer, Check::Nothing)));
        assert_eq!(read("sslmode=require&connect_timeout=3"), Some((SslMode::Require, Check::Nothing)));
        assert_eq!(read("sslmode=require&sslrootcert=ca.pem"), Some((SslMode::Require, Check::Issuer)));
        assert_eq!(read("sslrootcert=system"), Some((SslMode::Require, Check::IssuerAndName)));
        assert_eq!(["sslmode=verify-ca", "sslmode=yes", "sslmod=require"].map(read), [None; 3]);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn no_part_of_a_password_is_shown(start in "[0-9]{0,3}", marks in "[@/?#:&%= ]{0,3}") {
            let password = format!("{start}{marks}hunter");
            for url in [format!("postgres://u:{password}@h/d"), format!("postgres://u@h/d?password={password}")] {
                let shown = url.parse::<Address>().map_or_else(|error| error.to_string(), |address| address.to_string());
                prop_assert!(!shown.contains("hunter"), "{}", shown);
            }
        }
    }
}
