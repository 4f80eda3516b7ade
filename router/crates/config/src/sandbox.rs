//! A sandbox's rules: the paths and network hosts that a confined server may use.

use std::{
    net::IpAddr,
    path::{Path, PathBuf},
};

use serde::Deserialize;
use serde_json::Value;

use super::{Environment, JsoncFile, dialect, expand, expand::EntryError, expander::Expander};

/// A server's `sandbox` setting as the config writes it, before its paths are expanded.
#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct SandboxSettings {
    read: Vec<String>,
    write: Vec<String>,
    network: Vec<NetworkRule>,
}

/// The paths and network hosts that a confined server may use, with the paths expanded.
#[derive(Clone, Default, PartialEq)]
pub struct Sandbox {
    pub read: Vec<PathBuf>,
    pub write: Vec<PathBuf>,
    pub network: Vec<NetworkRule>,
    /// The files to hide from the server: first the config, then the files that the config reads secrets
    /// from.
    pub config_files: Vec<PathBuf>,
    /// The paths that any confined server of the same config may write to.
    pub all_writable: Vec<PathBuf>,
}

impl Sandbox {
    /// Returns the files that `entry`'s sandbox must hide once `entry` is added to the config at `path`: the
    /// config file itself, and every file that an entry reads secrets from.
    pub fn files_to_hide(
        config: &JsoncFile,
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
    /// Expands the sandbox's paths. A relative path starts at the config file's folder.
    pub(super) fn resolve(&self, config: &Path, environment: &Environment) -> Result<Sandbox, EntryError> {
        let mut expander = Expander::new(config, environment);
        let mut resolve = |path: &String| {
            let path = expander.expand(path);
            // An empty path is dropped, because it would grant the config's whole folder.
            (!path.trim().is_empty()).then(|| expander.resolve_path(path))
        };
        let sandbox = Sandbox {
            read: self.read.iter().filter_map(&mut resolve).collect(),
            write: self.write.iter().filter_map(&mut resolve).collect(),
            network: self.network.clone(),
            config_files: vec![config.into()],
            all_writable: Vec::new(),
        };
        expander.error.map_or(Ok(sandbox), Err)
    }
}

/// Returns the files that an entry reads secrets from, even if the entry is disabled or invalid.
pub(super) fn secret_files(entry: &Value, config: &Path, environment: &Environment) -> Vec<PathBuf> {
    let mut expander = Expander::new(config, environment);
    let mut entry = dialect::common_form(entry);
    if let Some(path) = entry["envFile"].as_str() {
        expander.read_env_file(path);
    }
    // Each `${file:…}` is expanded alone, because expanding a whole string stops at the first unset variable.
    dialect::for_each_string(&mut entry, &mut |text| {
        for name in expand::references_in(text).iter().filter(|name| name.starts_with("file:")) {
            expander.expand(&format!("${{{name}}}"));
        }
    });
    expander.secret_files
}

/// A machine on the network, by domain name or by IP address.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum NetworkHost {
    /// A domain name in lower-case ASCII, with no final dot.
    Name(String),
    Address(IpAddr),
}

/// The destination of a network connection: a machine, and a port if one was given.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct NetworkTarget {
    pub host: NetworkHost,
    pub port: Option<u16>,
}

impl NetworkTarget {
    /// Parses `host[:port]` as a browser would, so that `0x7f.1` is an IP address and not a domain name.
    pub fn parse(text: &str) -> Option<Self> {
        if let Ok(address) = text.parse::<IpAddr>() {
            return Some(Self { host: NetworkHost::Address(address.to_canonical()), port: None });
        }
        let (host, port) = match text.rsplit_once(':').filter(|(_, port)| !port.ends_with(']')) {
            Some((host, port)) => (host, Some(port.parse().ok()?)),
            None => (text, None),
        };
        // Text that is more than a host, such as `a.test#`, makes the URL lose the dummy port.
        let url = url::Url::parse(&format!("http://{host}:1/")).ok().filter(|url| url.port() == Some(1))?;
        let name = url.host_str().filter(|_| !host.contains(['@', '/', '\\']))?;
        if let Ok(address) = name.trim_matches(['[', ']']).parse::<IpAddr>() {
            return Some(Self { host: NetworkHost::Address(address.to_canonical()), port });
        }
        let name = name.trim_end_matches('.');
        let is_domain = name.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c));
        (is_domain && (1..=253).contains(&name.len()))
            .then(|| Self { host: NetworkHost::Name(name.into()), port })
    }
}

impl std::fmt::Display for NetworkTarget {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match &self.host {
            NetworkHost::Name(name) => f.write_str(name),
            NetworkHost::Address(IpAddr::V6(address)) => write!(f, "[{address}]"),
            NetworkHost::Address(address) => write!(f, "{address}"),
        }?;
        self.port.map_or(Ok(()), |port| write!(f, ":{port}"))
    }
}

/// One item of a sandbox's `network` list. A rule without a port allows every port.
#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub enum NetworkRule {
    Exactly(NetworkTarget),
    /// A rule such as `*.example.com`, which allows every subdomain but not `example.com` itself.
    Subdomains(String, Option<u16>),
    /// The rule `*`, which matches every machine.
    Any(Option<u16>),
}

impl TryFrom<String> for NetworkRule {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        Self::parse(text.trim()).ok_or(
            "expected a host such as api.example.com, *.example.com or 127.0.0.1:8080, with no scheme or path",
        )
    }
}

impl NetworkRule {
    fn parse(text: &str) -> Option<Self> {
        if let Some(port) = text.strip_prefix("*:") {
            return Some(Self::Any(Some(port.parse().ok()?)));
        }
        if let Some(domain) = text.strip_prefix("*.") {
            let NetworkTarget { host: NetworkHost::Name(domain), port } = NetworkTarget::parse(domain)?
            else {
                return None;
            };
            return Some(Self::Subdomains(domain, port));
        }
        if text == "*" { Some(Self::Any(None)) } else { NetworkTarget::parse(text).map(Self::Exactly) }
    }

    /// Returns true if this rule matches a connection's machine and port.
    pub fn covers(&self, target: &NetworkTarget) -> bool {
        let (has_host, port) = match (self, &target.host) {
            (Self::Exactly(own), host) => (own.host == *host, own.port),
            (Self::Subdomains(domain, port), NetworkHost::Name(name)) => {
                (name.strip_suffix(domain).is_some_and(|start| start.ends_with('.')), *port)
            }
            (Self::Subdomains(..), NetworkHost::Address(_)) => return false,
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
            let covers = |text| {
                NetworkRule::try_from(rule.to_owned()).unwrap().covers(&NetworkTarget::parse(text).unwrap())
            };
            assert!(covers(covered) && !others.into_iter().any(covers), "{rule}");
        }
    }

    #[test]
    fn a_rule_that_is_not_a_host_with_an_optional_port_is_refused() {
        let not_only_hosts = ["https://a.test", "a.test/x", "a.test:x", "u@a.test", "10.0.0.0/8"];
        let bad_names = ["", "a*.test", "*a.test", "a b", "."];
        for bad in [not_only_hosts, bad_names].concat() {
            assert!(NetworkRule::try_from(bad.to_owned()).is_err(), "{bad}");
        }
    }
}
