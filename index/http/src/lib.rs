//! The settings that all of toolsift's HTTP clients share, in the index and in the router.

use std::net::IpAddr;

use reqwest::{ClientBuilder, Url};

/// Returns a builder for a client that sends its requests to `url`.
///
/// A loopback URL bypasses any proxy, because a proxy could not reach it and would see the request's credentials.
pub fn client_for(url: &Url) -> ClientBuilder {
    install_tls_provider();
    let builder = reqwest::Client::builder().user_agent(concat!("toolsift/", env!("CARGO_PKG_VERSION")));
    if is_loopback(url) { builder.no_proxy() } else { builder }
}

/// Makes ring the process's TLS provider, unless the program has chosen a provider already.
/// Unlike rustls's default provider, ring builds without CMake.
pub fn install_tls_provider() {
    #[allow(deprecated)]
    let _ = rustls::crypto::ring::default_provider().install_default();
}

/// Returns true if the host of `url` is this machine.
pub fn is_loopback(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']).trim_end_matches('.');
    match host.parse::<IpAddr>().map(|address| address.to_canonical()) {
        Ok(address) => address.is_loopback() || address.is_unspecified(),
        Err(_) => host == "localhost" || host.ends_with(".localhost"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_way_to_name_this_machine_counts() {
        let is_local = |host: &str| is_loopback(&format!("http://{host}:80/").parse().unwrap());
        for host in ["LOCALHOST", "ollama.localhost", "127.0.0.2", "[::1]", "[::ffff:127.0.0.1]", "0.0.0.0"] {
            assert!(is_local(host), "{host}");
        }
        assert!(!is_local("localhost.example.com") && !is_local("192.0.2.1"));
    }
}
