//! Turns a parsed PostgreSQL URL and libpq's environment variables into settings for the `tokio_postgres` driver.

use std::{path::PathBuf, time::Duration};

use tokio_postgres::config::{Host, SslMode};

use super::{CertificateCheck, PostgresTls, PostgresUrl, UrlError};
use crate::Environment;

/// Pairs of a connection option and the environment variable that supplies the option if the URL omits it.
#[rustfmt::skip]
const VARIABLES: [(&str, &str); 8] = [
    ("password", "PGPASSWORD"), ("sslmode", "PGSSLMODE"), ("sslrootcert", "PGSSLROOTCERT"), ("sslcert", "PGSSLCERT"),
    ("sslkey", "PGSSLKEY"), ("sslcrl", "PGSSLCRL"), ("channel_binding", "PGCHANNELBINDING"),
    ("target_session_attrs", "PGTARGETSESSIONATTRS"),
];
/// The environment variables that select a database, with their options. These variables apply only if the URL
/// names no host, so that a stray variable cannot redirect toolsift to another store.
const LOCATION_VARIABLES: [(&str, &str); 4] =
    [("host", "PGHOST"), ("port", "PGPORT"), ("user", "PGUSER"), ("dbname", "PGDATABASE")];
/// The options that are withheld from the driver: four TLS options that toolsift applies itself, and two options
/// that have no effect.
const WITHHELD_OPTIONS: [&str; 6] =
    ["sslmode", "sslrootcert", "sslcert", "sslkey", "sslcompression", "client_encoding"];

impl PostgresUrl {
    /// Returns the driver's settings and the TLS settings for this URL. Options that the URL omits are taken from
    /// the environment variables and the files in `~/.postgresql`, as libpq takes them.
    pub fn resolve(
        &self,
        environment: &Environment,
    ) -> Result<(tokio_postgres::Config, PostgresTls), UrlError> {
        let options = self.with_variables(environment);
        let (mode, tls) = options.tls_settings(environment)?;
        let mut config = options.driver_config()?;
        let has_ip_address = !config.get_hostaddrs().is_empty();
        if !has_ip_address && config.get_hosts().is_empty() {
            return Err(UrlError::Malformed);
        }
        let uses_tcp = has_ip_address || config.get_hosts().iter().any(|host| matches!(host, Host::Tcp(_)));
        config.ssl_mode(if uses_tcp { mode } else { SslMode::Disable });
        config.keepalives_idle(config.get_keepalives_idle().min(Duration::from_secs(60)));
        if config.get_application_name().is_none() {
            config.application_name("toolsift");
        }
        Ok((config, tls))
    }

    /// Reports the mistakes in the URL's options that no environment variable or file could correct.
    pub(super) fn check_options(&self) -> Result<(), UrlError> {
        self.driver_config()?;
        // Whether a file of root certificates exists depends on the environment, so assume that one does.
        self.ssl_mode(Some("ca.pem")).map(drop)
    }

    /// Returns a copy of the options in which libpq's environment variables fill the gaps.
    fn with_variables(&self, environment: &Environment) -> Self {
        let mut options = self.0.clone();
        let has_host = options.contains_key("host") || options.contains_key("hostaddr");
        for (option, variable) in VARIABLES.iter().chain(LOCATION_VARIABLES.iter().filter(|_| !has_host)) {
            if let Some(value) = environment.text_of(variable).filter(|value| !value.is_empty()) {
                options.entry((*option).into()).or_insert(value);
            }
        }
        if environment.text_of("PGREQUIRESSL").is_some_and(|value| value == "1") {
            options.entry("sslmode".into()).or_insert("require".into());
        }
        Self(options)
    }

    fn tls_settings(&self, environment: &Environment) -> Result<(SslMode, PostgresTls), UrlError> {
        let folder = environment.home.as_ref().map(|home| home.join(".postgresql"));
        let default_file = |name| Some(folder.as_ref()?.join(name)).filter(|path| path.is_file());
        let file = |option, name| self.get(option).map(PathBuf::from).or_else(|| default_file(name));
        // The driver cannot fall back to plain text after a failed certificate check, so the default root.crt is
        // used only if the sslmode requires TLS.
        let needs_tls =
            self.get("sslmode").is_some_and(|mode| mode == "require" || mode.starts_with("verify"));
        let roots =
            file("sslrootcert", "root.crt").filter(|_| needs_tls || self.get("sslrootcert").is_some());
        let (mode, check) = self.ssl_mode(roots.as_deref().map(|path| path.to_str().unwrap_or_default()))?;
        let identity = match file("sslcert", "postgresql.crt") {
            Some(certificate) => {
                Some((certificate, file("sslkey", "postgresql.key").ok_or(UrlError::NoKey)?))
            }
            None => None,
        };
        Ok((mode, PostgresTls { check, roots: roots.filter(|file| file != "system"), identity }))
    }

    /// Translates libpq's `sslmode` into the driver's mode and a certificate check. `roots` is the value of
    /// `sslrootcert`: a file's path, or `system`.
    fn ssl_mode(&self, roots: Option<&str>) -> Result<(SslMode, CertificateCheck), UrlError> {
        Ok(match (self.get("sslmode"), roots) {
            (Some("disable"), _) => (SslMode::Disable, CertificateCheck::Nothing),
            (Some("verify-full"), _) | (None, Some("system")) => {
                (SslMode::Require, CertificateCheck::IssuerAndName)
            }
            // Anyone can get a certificate from a public authority, so checking only the issuer would prove nothing.
            (Some("verify-ca"), None) | (_, Some("system")) => return Err(UrlError::SystemRoots),
            (Some("verify-ca" | "require"), Some(_)) => (SslMode::Require, CertificateCheck::Issuer),
            (Some("require"), None) => (SslMode::Require, CertificateCheck::Nothing),
            (None | Some("allow" | "prefer"), None) => (SslMode::Prefer, CertificateCheck::Nothing),
            (None | Some("allow" | "prefer"), Some(_)) => (SslMode::Prefer, CertificateCheck::Issuer),
            (Some(_), _) => return Err(UrlError::SslMode),
        })
    }

    /// Has the driver parse the options, as a string of `name='value'` pairs.
    fn driver_config(&self) -> Result<tokio_postgres::Config, UrlError> {
        let quote = |value: &str| value.replace('\\', r"\\").replace('\'', r"\'");
        let options = self.0.iter().filter(|(name, _)| !WITHHELD_OPTIONS.contains(&name.as_str()));
        // The driver has no GSSAPI encryption, so `gssencmode` is ignored unless it is `require`, which must fail.
        let options = options.filter(|(name, value)| *name != "gssencmode" || *value == "require");
        let text: String = options.map(|(name, value)| format!("{name}='{}' ", quote(value))).collect();
        text.parse().map_err(|error: tokio_postgres::Error| {
            let cause = std::error::Error::source(&error).map(ToString::to_string).unwrap_or_default();
            // The driver's message quotes an unknown option, which may be the part of a password after an &.
            let may_leak = cause.contains('`') && self.password().is_some() && !cause.contains("`ssl");
            if may_leak { UrlError::Malformed } else { UrlError::Invalid(cause) }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn resolve(url: &str) -> Result<(tokio_postgres::Config, PostgresTls), UrlError> {
        url.parse::<PostgresUrl>()?.resolve(&Environment::empty())
    }

    #[test]
    fn ssl_modes_mean_what_they_mean_to_libpq() {
        let read = |query: &str| {
            let (config, tls) = resolve(&format!("postgresql://u@h/d?{query}")).ok()?;
            Some((config.get_ssl_mode(), tls.check))
        };
        assert_eq!(read(""), Some((SslMode::Prefer, CertificateCheck::Nothing)));
        assert_eq!(
            read("sslmode=require&connect_timeout=3"),
            Some((SslMode::Require, CertificateCheck::Nothing))
        );
        assert_eq!(
            read("sslmode=require&sslrootcert=ca.pem"),
            Some((SslMode::Require, CertificateCheck::Issuer))
        );
        assert_eq!(read("sslrootcert=system"), Some((SslMode::Require, CertificateCheck::IssuerAndName)));
        assert_eq!(["sslmode=verify-ca", "sslmode=yes", "sslmod=require"].map(read), [None; 3]);
    }

    #[test]
    fn hosts_are_read_in_every_form_that_psql_takes() {
        for url in ["postgres://u:p@ss'@a:1,[::1]/d", "postgres://u@/d?host=a,::1&port=1,5432"] {
            let (config, _) = resolve(url).unwrap();
            assert_eq!(config.get_hosts(), [Host::Tcp("a".into()), Host::Tcp("::1".into())]);
            assert_eq!(config.get_ports(), [1, 5432]);
        }
    }
}
