//! Parses the URL of a PostgreSQL store the way that libpq does. No error message quotes the URL, because the URL
//! may contain a password.
//!
//! The URL is split by hand, and `tokio_postgres::Config` only parses the resulting options. That crate's URL
//! parser rejects `sslrootcert` and `sslmode=verify-full`, ends a password at its first `@`, and does not split
//! `?host=a,b`.

#[cfg(feature = "postgres")]
mod driver;

use std::{collections::BTreeMap, path::PathBuf};

use percent_encoding::percent_decode_str;

use super::SecretString;

/// A parsed `postgres://` URL, held as a map from the names of libpq's connection options to their values.
#[derive(Clone, PartialEq, serde::Deserialize)]
#[serde(try_from = "SecretString")]
pub struct PostgresUrl(BTreeMap<String, String>);

/// Which properties of the database's TLS certificate are verified.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum CertificateCheck {
    Nothing,
    Issuer,
    IssuerAndName,
}

/// The TLS settings of a connection to PostgreSQL.
#[derive(Debug, Clone, PartialEq)]
pub struct PostgresTls {
    pub check: CertificateCheck,
    /// A PEM file of the certificate authorities to trust. `None` means the system's authorities.
    pub roots: Option<PathBuf>,
    /// The PEM files of the client certificate and the private key with which toolsift authenticates itself.
    pub identity: Option<(PathBuf, PathBuf)>,
}

#[derive(Debug, thiserror::Error)]
pub enum UrlError {
    #[error(
        "expected postgres://USER:PASSWORD@HOST:PORT/DATABASE, with any of / ? # % in the password percent-encoded"
    )]
    Malformed,
    #[error("the system's certificates need sslmode=verify-full; or name a file with sslrootcert")]
    SystemRoots,
    #[error("sslmode is one of disable, prefer, require, verify-ca and verify-full")]
    SslMode,
    #[error("sslcert needs sslkey")]
    NoKey,
    #[error("this URL is not valid: {0}")]
    Invalid(String),
}

impl TryFrom<SecretString> for PostgresUrl {
    type Error = UrlError;

    fn try_from(text: SecretString) -> Result<Self, UrlError> {
        text.0.parse()
    }
}

impl std::str::FromStr for PostgresUrl {
    type Err = UrlError;

    fn from_str(text: &str) -> Result<Self, UrlError> {
        let address = Self(split_url(text.trim()).ok_or(UrlError::Malformed)?);
        // The options are checked now, and not when connecting, so that an error can name the line of the config.
        #[cfg(feature = "postgres")]
        address.check_options()?;
        Ok(address)
    }
}

/// Splits a `postgres://` URL into libpq's options. Returns `None` if the URL is malformed.
fn split_url(url: &str) -> Option<BTreeMap<String, String>> {
    let rest = url.strip_prefix("postgres://").or_else(|| url.strip_prefix("postgresql://"))?;
    let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
    let (authority, database) = rest.split_once('/').unwrap_or((rest, ""));
    // An @ after the host means that an unescaped password has spilled into parts of the URL that get printed.
    if url.contains('#') || database.contains('@') || query.contains('@') {
        return None;
    }
    let (credentials, endpoints) = authority.rsplit_once('@').unwrap_or(("", authority));
    let (user, password) = credentials.split_once(':').unwrap_or((credentials, ""));
    let (hosts, ports): (Vec<_>, Vec<_>) = endpoints.split(',').map(host_and_port).unzip();
    let hosts = hosts.join(",");
    let ports = if ports.concat().is_empty() { String::new() } else { ports.join(",") };
    let mut options = vec![
        ("user", user),
        ("password", password),
        ("host", &hosts),
        ("port", &ports),
        ("dbname", database),
    ];
    for option in query.split('&').filter(|option| !option.is_empty()) {
        options.push(option.split_once('=')?);
    }
    options.retain(|(_, value)| !value.is_empty());
    let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
    Some(options.into_iter().map(|(name, value)| (decode(name), decode(value))).collect())
}

/// Splits `host:port` or `[ipv6]:port`. The returned port is empty if `endpoint` has none.
fn host_and_port(endpoint: &str) -> (&str, &str) {
    match endpoint.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
        Some((ipv6, port)) => (ipv6, port.trim_start_matches(':')),
        None => endpoint.split_once(':').unwrap_or((endpoint, "")),
    }
}

impl PostgresUrl {
    pub fn password(&self) -> Option<&str> {
        self.get("password")
    }

    fn get(&self, option: &str) -> Option<&str> {
        self.0.get(option).map(String::as_str)
    }
}

/// Formats the URL with only its first host, first port and database name, so that no credentials are shown.
impl std::fmt::Display for PostgresUrl {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let first = |option| self.get(option)?.split(',').next();
        let host = first("host").filter(|host| !host.starts_with('/')).unwrap_or_default();
        // In a URL that lacks its `@HOST`, the text in the port's position is the password.
        let port = first("port").filter(|port| port.parse::<u16>().is_ok()).unwrap_or("5432");
        write!(f, "postgres://{host}:{port}/{}", self.get("dbname").unwrap_or_default())
    }
}

impl std::fmt::Debug for PostgresUrl {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        std::fmt::Display::fmt(self, f)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn no_part_of_a_password_is_shown(start in "[0-9]{0,3}", marks in "[@/?#:&%= ]{0,3}") {
            let password = format!("{start}{marks}hunter");
            for url in [format!("postgres://u:{password}@h/d"), format!("postgres://u@h/d?password={password}")] {
                let shown = url.parse::<PostgresUrl>().map_or_else(|error| error.to_string(), |address| address.to_string());
                prop_assert!(!shown.contains("hunter"), "{}", shown);
            }
        }
    }
}
