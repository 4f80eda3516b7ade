//! What a confined server may use: as the config writes it, and with its paths filled in.

use std::{
    cell::RefCell,
    net::IpAddr,
    path::{Path, PathBuf},
};

use serde::Deserialize;
use serde_json::Value;

use super::{
    Editable, Environment, dialect,
    expand::{Missing, expand},
    expander::Expander,
};

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct SandboxSettings {
    read: Vec<String>,
    write: Vec<String>,
    network: Vec<HostRule>,
}

#[derive(Clone, Default, PartialEq)]
pub struct Sandbox {
    pub read: Vec<PathBuf>,
    pub write: Vec<PathBuf>,
    pub network: Vec<HostRule>,
    /// The config's own file first, then those that it takes secrets from.
    pub config_files: Vec<PathBuf>,
    /// The `write` of every confined server of the config.
    pub all_writable: Vec<PathBuf>,
}

impl Sandbox {
    /// The `config_files` that a sandbox would have, once `entry` is added to the `config` at `path`.
    pub fn files_to_hide(
        config: &Editable,
        path: &Path,
        entry: &Value,
        environment: &Environment,
    ) -> Vec<PathBuf> {
        let entries = config.servers().into_iter().map(|member| member.value).chain([entry.clone()]);
        let secrets = entries.flat_map(|entry| secret_files(&entry, path, environment));
        [path.to_owned()].into_iter().chain(secrets).collect()
    }
}

impl SandboxSettings {
    /// A relative path starts at the folder of the `config`.
    pub(super) fn resolve(&self, config: &Path, environment: &Environment) -> Result<Sandbox, Missing> {
        let mut expander = Expander::new(config, environment);
        let mut path = |text: &String| match expander.expand(text) {
            // It would stand for the config's whole folder.
            empty if empty.trim().is_empty() => None,
            text => Some(config.with_file_name("").join(environment.expand_tilde(text))),
        };
        let [read, write] =
            [&self.read, &self.write].map(|paths| paths.iter().filter_map(&mut path).collect());
        let sandbox = Sandbox {
            read,
            write,
            network: self.network.clone(),
            config_files: vec![config.into()],
            all_writable: Vec::new(),
        };
        expander.missing.map_or(Ok(sandbox), Err)
    }
}

/// The files that an entry takes secrets from, whether or not it is in use.
pub(super) fn secret_files(entry: &Value, config: &Path, environment: &Environment) -> Vec<PathBuf> {
    let expander = RefCell::new(Expander::new(config, environment));
    let mut entry = dialect::common_form(entry);
    if let Some(path) = entry["envFile"].as_str() {
        expander.borrow_mut().read_env_file(path);
    }
    // Each file is expanded alone, since expanding a text stops at the first variable that is not set.
    let note_files = |text: &str| {
        let _ = expand(text, Some(Path::new("")), |name| {
            if name.starts_with("file:") {
                expander.borrow_mut().expand(&format!("${{{name}}}"));
            }
            Some(String::new())
        });
        text.to_owned()
    };
    dialect::rewrite_strings(&mut entry, &note_files);
    expander.into_inner().secret_files
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Host {
    /// In lower case and in ASCII, with no final dot.
    Name(String),
    Address(IpAddr),
}

/// A host, and its port if one is given.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Target {
    pub host: Host,
    pub port: Option<u16>,
}

impl Target {
    /// Reads `host[:port]` as a browser would, so that `0x7f.1` is an address and not a name.
    pub fn parse(text: &str) -> Option<Self> {
        if let Ok(address) = text.parse::<IpAddr>() {
            return Some(Self { host: Host::Address(address.to_canonical()), port: None });
        }
        let (host, port) = match text.rsplit_once(':').filter(|(_, port)| !port.ends_with(']')) {
            Some((host, port)) => (host, Some(port.parse().ok()?)),
            None => (text, None),
        };
        // Text that is more than a host, such as `a.test#`, makes the URL lose the dummy port.
        let url = url::Url::parse(&format!("http://{host}:1/")).ok().filter(|url| url.port() == Some(1))?;
        let name = url.host_str().filter(|_| !host.contains(['@', '/', '\\']))?;
        let is_name = name.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c));
        let host = match name.trim_matches(['[', ']']).parse::<IpAddr>() {
            Ok(address) => Host::Address(address.to_canonical()),
            Err(_) => Host::Name(
                Some(name.trim_end_matches('.'))
                    .filter(|name| is_name && (1..=253).contains(&name.len()))?
                    .into(),
            ),
        };
        Some(Self { host, port })
    }
}

impl std::fmt::Display for Target {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match &self.host {
            Host::Name(name) => f.write_str(name),
            Host::Address(IpAddr::V6(address)) => write!(f, "[{address}]"),
            Host::Address(address) => write!(f, "{address}"),
        }?;
        self.port.iter().try_for_each(|port| write!(f, ":{port}"))
    }
}

/// One item of `network`. With no port, it has them all.
#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub enum HostRule {
    Exactly(Target),
    /// `*.example.com`, which is not example.com itself.
    Below(String, Option<u16>),
    /// `*`.
    Any(Option<u16>),
}

impl TryFrom<String> for HostRule {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let rule = match text.trim().split_at_checked(1) {
            Some(("*", "")) => Some(Self::Any(None)),
            Some(("*", rest)) => {
                match (rest.strip_prefix(':'), rest.strip_prefix('.').and_then(Target::parse)) {
                    (Some(port), _) => port.parse().ok().map(|port| Self::Any(Some(port))),
                    (_, Some(Target { host: Host::Name(name), port })) => Some(Self::Below(name, port)),
                    _ => None,
                }
            }
            _ => Target::parse(text.trim()).map(Self::Exactly),
        };
        rule.ok_or("expected a host such as api.example.com, *.example.com or 127.0.0.1:8080, with no scheme or path")
    }
}

impl HostRule {
    pub fn covers(&self, target: &Target) -> bool {
        let (has_host, port) = match (self, &target.host) {
            (Self::Exactly(own), host) => (own.host == *host, own.port),
            (Self::Below(domain, port), Host::Name(name)) => {
                (name.strip_suffix(domain).is_some_and(|start| start.ends_with('.')), *port)
            }
            (Self::Below(..), Host::Address(_)) => (false, None),
            (Self::Any(port), _) => (true, *port),
        };
        has_host && (port.is_none() || port == target.port)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rule_covers_its_hosts_however_they_are_written() {
        for (rule, covered, others) in [
            (
                " API.example.com ",
                "api.EXAMPLE.com.:443",
                ["api.example.com.evil.test:443", "xapi.example.com:443"],
            ),
            ("*.example.com", "a.b.example.com:80", ["example.com:80", "badexample.com:80"]),
            ("*.example.com:443", "a.example.com:443", ["a.example.com:22", "1.2.3.4:443"]),
            ("例子.test", "xn--fsqu00a.test:443", ["test:443", "例.test:443"]),
            ("127.0.0.1:80", "0x7f.1:80", ["127.0.0.1:81", "localhost:80"]),
            ("127.0.0.1", "[::ffff:127.0.0.1]:80", ["[::1]:80", "127.0.0.2:80"]),
            ("::1", "[::1]:80", ["[::2]:80", "127.0.0.1:80"]),
            ("*:443", "any.test:443", ["any.test:80", "1.2.3.4:80"]),
        ] {
            let covers =
                |text| HostRule::try_from(rule.to_owned()).unwrap().covers(&Target::parse(text).unwrap());
            assert!(covers(covered) && !others.into_iter().any(covers), "{rule}");
        }
        for bad in [
            "",
            "https://a.test",
            "a.test/x",
            "a*.test",
            "*a.test",
            "a.test:x",
            "u@a.test",
            "10.0.0.0/8",
            "a b",
            ".",
        ] {
            assert!(HostRule::try_from(bad.to_owned()).is_err(), "{bad}");
        }
    }
}
