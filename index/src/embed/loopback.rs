//! Recognises URLs on this machine, which must never be requested through a proxy.

use std::net::IpAddr;

use reqwest::Url;

/// Returns true if `url` points to this machine. A proxy could not reach such a URL, and would see the
/// request's credentials.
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
