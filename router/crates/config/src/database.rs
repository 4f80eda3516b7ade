//! A PostgreSQL URL, as libpq reads it. No message here quotes it: it may hold a password.

use std::{collections::BTreeMap, path::PathBuf, time::Duration};

use percent_encoding::percent_decode_str;
use tokio_postgres::config::{Host, SslMode};

use super::{Environment, Hidden};

/// The variables that stand in for options which the URL leaves out.
#[rustfmt::skip]
const VARIABLES: [(&str, &str); 8] = [
    ("password", "PGPASSWORD"), ("sslmode", "PGSSLMODE"), ("sslrootcert", "PGSSLROOTCERT"), ("sslcert", "PGSSLCERT"),
    ("sslkey", "PGSSLKEY"), ("sslcrl", "PGSSLCRL"), ("channel_binding", "PGCHANNELBINDING"),
    ("target_session_attrs", "PGTARGETSESSIONATTRS"),
];
/// These count only where the URL names no host, so that a stray one cannot lead to another store.
const PLACE_VARIABLES: [(&str, &str); 4] =
    [("host", "PGHOST"), ("port", "PGPORT"), ("user", "PGUSER"), ("dbname", "PGDATABASE")];
/// Options that the driver does not know: those of TLS, which are applied here, and two that change nothing.
const NOT_FOR_THE_DRIVER: [&str; 6] =
    ["sslmode", "sslrootcert", "sslcert", "sslkey", "sslcompression", "client_encoding"];

/// libpq's options, by their names.
#[derive(Clone, PartialEq, serde::Deserialize)]
#[serde(try_from = "Hidden")]
pub struct Address(BTreeMap<String, String>);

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
    /// The PEM files of toolsift's own certificate and key.
    pub identity: Option<(PathBuf, PathBuf)>,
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
    #[error("sslcert needs sslkey")]
    NoKey,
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
        let rest =
            ["postgres://", "postgresql://"].iter().find_map(|scheme| text.trim().strip_prefix(scheme));
        let rest = rest.filter(|rest| !rest.contains('#')).ok_or(BadAddress::Form)?;
        let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (authority, database) = rest.split_once('/').unwrap_or((rest, ""));
        // An @ after the host means that an unescaped password has spilled into parts that are printed.
        if database.contains('@') || query.contains('@') {
            return Err(BadAddress::Form);
        }
        let (credentials, places) = authority.rsplit_once('@').unwrap_or(("", authority));
        let (user, password) = credentials.split_once(':').unwrap_or((credentials, ""));
        let (hosts, ports): (Vec<_>, Vec<_>) = places.split(',').map(host_and_port).unzip();
        let ports = if ports.concat().is_empty() { String::new() } else { ports.join(",") };
        let parts = [
            ("user", user),
            ("password", password),
            ("host", &hosts.join(",")),
            ("port", &ports),
            ("dbname", database),
        ];
        let options =
            query.split('&').filter(|option| !option.is_empty()).map(|option| option.split_once('='));
        let options = options.collect::<Option<Vec<_>>>().ok_or(BadAddress::Form)?;
        let given = parts.into_iter().chain(options).filter(|(_, value)| !value.is_empty());
        let decoded = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let address = Self(given.map(|(name, value)| (decoded(name), decoded(value))).collect());
        // What is wrong whatever the environment holds is told now, with the config's line.
        address.driver_config()?;
        address
            .security(Some("ca.pem"))
            .err()
            .filter(|error| matches!(error, BadAddress::SslMode))
            .map_or(Ok(address), Err)
    }
}

impl Address {
    pub(super) fn password(&self) -> Option<&str> {
        self.0.get("password").map(String::as_str)
    }
}

fn host_and_port(place: &str) -> (&str, &str) {
    match place.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
        Some((ipv6, port)) => (ipv6, port.trim_start_matches(':')),
        None => place.split_once(':').unwrap_or((place, "")),
    }
}

impl Address {
    fn get(&self, option: &str) -> Option<&str> {
        self.0.get(option).map(String::as_str)
    }

    /// How to connect, with what libpq would take from `environment`.
    pub fn resolve(&self, environment: &Environment) -> Result<(tokio_postgres::Config, Trust), BadAddress> {
        let (mut all, has_host) = (self.clone(), self.get("host").or(self.get("hostaddr")).is_some());
        for (option, variable) in VARIABLES.iter().chain(PLACE_VARIABLES.iter().filter(|_| !has_host)) {
            if let Some(value) = environment.text_of(variable).filter(|value| !value.is_empty()) {
                all.0.entry((*option).into()).or_insert(value);
            }
        }
        if environment.text_of("PGREQUIRESSL").is_some_and(|value| value == "1") {
            all.0.entry("sslmode".into()).or_insert("require".into());
        }
        let file = |option, usual| {
            let usual = || {
                Some(environment.home.as_ref()?.join(".postgresql").join(usual)).filter(|path| path.is_file())
            };
            all.get(option).map(PathBuf::from).or_else(usual)
        };
        // The driver cannot fall back to plain text, so the usual file counts only where TLS is asked for.
        let asks_for_tls =
            all.get("sslmode").is_some_and(|mode| mode == "require" || mode.starts_with("verify"));
        let roots =
            file("sslrootcert", "root.crt").filter(|_| asks_for_tls || all.get("sslrootcert").is_some());
        let (mode, check) = all.security(roots.as_deref().map(|path| path.to_str().unwrap_or_default()))?;
        let identity = file("sslcert", "postgresql.crt")
            .map(|own| Ok((own, file("sslkey", "postgresql.key").ok_or(BadAddress::NoKey)?)));

        let mut config = all.driver_config()?;
        if config.get_hosts().is_empty() && config.get_hostaddrs().is_empty() {
            return Err(BadAddress::Form);
        }
        let is_socket = config.get_hostaddrs().is_empty()
            && !config.get_hosts().iter().any(|host| matches!(host, Host::Tcp(_)));
        let idle = config.get_keepalives_idle().min(Duration::from_secs(60));
        config.ssl_mode(if is_socket { SslMode::Disable } else { mode }).keepalives_idle(idle);
        if config.get_application_name().is_none() {
            config.application_name("toolsift");
        }
        Ok((
            config,
            Trust { check, roots: roots.filter(|file| file != "system"), identity: identity.transpose()? },
        ))
    }

    fn security(&self, roots: Option<&str>) -> Result<(SslMode, Check), BadAddress> {
        Ok(match (self.get("sslmode"), roots) {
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
        })
    }

    fn driver_config(&self) -> Result<tokio_postgres::Config, BadAddress> {
        let options = self.0.iter().filter(|(name, _)| !NOT_FOR_THE_DRIVER.contains(&name.as_str()));
        let options = options.filter(|(name, value)| *name != "gssencmode" || *value == "require");
        let quoted = options
            .map(|(name, value)| format!("{name}='{}' ", value.replace('\\', r"\\").replace('\'', r"\'")));
        quoted.collect::<String>().parse().map_err(|error: tokio_postgres::Error| {
            let cause = std::error::Error::source(&error).map(ToString::to_string).unwrap_or_default();
            // What follows an & in a password would be quoted as an option.
            if cause.contains('`') && self.get("password").is_some() && !cause.contains("`ssl") {
                BadAddress::Form
            } else {
                BadAddress::Invalid(cause)
            }
        })
    }
}

/// Without the credentials.
impl std::fmt::Display for Address {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let first = |option| self.get(option)?.split(',').next().filter(|first| !first.is_empty());
        let host = first("host").filter(|host| !host.starts_with('/')).unwrap_or_default();
        write!(
            f,
            "postgres://{host}:{}/{}",
            first("port").unwrap_or("5432"),
            self.get("dbname").unwrap_or_default()
        )
    }
}

impl std::fmt::Debug for Address {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        std::fmt::Display::fmt(self, f)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn ssl_modes_mean_what_they_mean_to_libpq() {
        let read = |query: &str| {
            let (config, trust) = format!("postgresql://u@h/d?{query}")
                .parse::<Address>()
                .ok()?
                .resolve(&Environment::bare())
                .ok()?;
            Some((config.get_ssl_mode(), trust.check))
        };
        assert_eq!(read(""), Some((SslMode::Prefer, Check::Nothing)));
        assert_eq!(read("sslmode=require&connect_timeout=3"), Some((SslMode::Require, Check::Nothing)));
        assert_eq!(read("sslmode=require&sslrootcert=ca.pem"), Some((SslMode::Require, Check::Issuer)));
        assert_eq!(read("sslrootcert=system"), Some((SslMode::Require, Check::IssuerAndName)));
        assert_eq!(["sslmode=verify-ca", "sslmode=yes", "sslmod=require"].map(read), [None; 3]);
    }

    #[test]
    fn hosts_are_read_in_every_form_that_psql_takes() {
        let read = |url: &str| {
            let (config, _) = url.parse::<Address>().unwrap().resolve(&Environment::bare()).unwrap();
            (config.get_hosts().to_vec(), config.get_ports().to_vec())
        };
        let two = (vec![Host::Tcp("a".into()), Host::Tcp("::1".into())], vec![1, 5432]);
        assert_eq!(read("postgres://u:p@ss'@a:1,[::1]/d"), two);
        assert_eq!(read("postgres://u@/d?host=a,::1&port=1,5432"), two);
    }

    proptest! {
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
