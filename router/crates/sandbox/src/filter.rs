//! Decides which network hosts a sandboxed server may reach, and remembers the connections that were blocked.

use std::{
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    sync::Arc,
    time::{Duration, Instant},
};

use futures::future::BoxFuture;
use indexmap::IndexMap;
use parking_lot::Mutex;
use toolsift_config::{NetworkHost, NetworkRule, NetworkTarget};

/// The most blocked hosts that are remembered and reported for one server at a time.
const MAX_BLOCKED_HOSTS: usize = 32;
/// The least time between two reports of the same blocked host, so that a server that retries cannot flood the
/// audit log.
const REPORT_INTERVAL: Duration = Duration::from_secs(10 * 60);
/// The addresses of cloud metadata services that lie outside the link-local ranges.
const METADATA_ADDRESSES: [IpAddr; 2] = [
    IpAddr::V4(Ipv4Addr::new(100, 100, 100, 200)),
    IpAddr::V6(Ipv6Addr::new(0xfd00, 0xec2, 0, 0, 0, 0, 0, 0x254)),
];

/// A callback that reports a host which a sandbox has blocked.
pub type OnBlocked = Arc<dyn Fn(NetworkTarget) -> BoxFuture<'static, ()> + Send + Sync>;

/// The network rules of one sandboxed server, with the hosts that the rules have recently blocked.
pub struct NetworkFilter {
    pub server: String,
    pub(super) rules: Vec<NetworkRule>,
    /// For each recently blocked host, when the host was last blocked and when the host was last reported.
    blocked: Mutex<IndexMap<NetworkTarget, (Instant, Instant)>>,
    on_blocked: OnBlocked,
}

/// Returns true if `address` belongs to this machine, to the local network link, or to a cloud's metadata service.
pub(super) fn is_local(address: IpAddr) -> bool {
    match address.to_canonical() {
        address if METADATA_ADDRESSES.contains(&address) => true,
        IpAddr::V4(v4) => {
            // Linux treats the addresses in 0.0.0.0/8 as this machine.
            let is_this_machine = v4.is_loopback() || v4.octets()[0] == 0;
            is_this_machine || v4.is_link_local() || v4.is_multicast() || v4.is_broadcast()
        }
        IpAddr::V6(v6) => match v6.segments() {
            // NAT64 addresses and IPv4-compatible addresses, which include `::` and `::1`, embed an IPv4 address.
            [0x64, 0xff9b, 0, 0, 0, 0, ..] | [0, 0, 0, 0, 0, 0, ..] => {
                is_local(Ipv4Addr::from_bits(v6.to_bits() as u32).into())
            }
            _ => v6.is_unicast_link_local() || v6.is_multicast(),
        },
    }
}

/// Returns true if a sandboxed server may connect to `address` after an allowed host name has resolved to that
/// address. A local address is allowed only if a rule lists the address itself.
pub(super) fn may_resolve_to(rules: &[NetworkRule], address: SocketAddr) -> bool {
    let ip = address.ip().to_canonical();
    let is_localhost = ip == Ipv4Addr::LOCALHOST || ip == Ipv6Addr::LOCALHOST;
    let is_listed = |host| {
        let target = NetworkTarget { host, port: Some(address.port()) };
        rules.iter().any(|rule| matches!(rule, NetworkRule::Exactly(_)) && rule.covers(&target))
    };
    !is_local(ip)
        || is_listed(NetworkHost::Address(ip))
        || (is_localhost && is_listed(NetworkHost::Name("localhost".into())))
}

/// Returns true if `rules` allow a connection to `target`. No DNS lookup is made, so an allowed host name may still
/// be blocked later if the name resolves to a local address.
pub fn is_allowed(rules: &[NetworkRule], target: &NetworkTarget) -> bool {
    match target.host {
        NetworkHost::Address(ip) if is_local(ip) => {
            may_resolve_to(rules, (ip, target.port.unwrap_or(0)).into())
        }
        _ => rules.iter().any(|rule| rule.covers(target)),
    }
}

/// Returns a message that names a blocked host and shows the config line that would allow the host.
pub fn advice_on_blocked(server: &str, target: &NetworkTarget) -> String {
    let is_web_site = matches!((&target.host, target.port), (NetworkHost::Name(name), Some(80 | 443)) if name != "localhost");
    let rule = NetworkTarget { port: target.port.filter(|_| !is_web_site), ..target.clone() };
    format!(
        "its sandbox blocked {target}; the user can allow that with \"network\": [\"{rule}\"] in toolsift.servers.{server}.sandbox"
    )
}

impl NetworkFilter {
    pub fn new(server: &str, rules: Vec<NetworkRule>, on_blocked: OnBlocked) -> Arc<Self> {
        Arc::new(Self { server: server.into(), rules, blocked: Mutex::default(), on_blocked })
    }

    /// Returns a network filter that reports no blocked hosts, for `rules` that the user's config cannot change.
    pub(super) fn unreported(rules: Vec<NetworkRule>) -> Arc<Self> {
        Self::new("", rules, Arc::new(|_| Box::pin(async {})))
    }

    /// Records a blocked connection to `target`, and reports the host unless it was reported recently. Returns a
    /// message that explains how to allow the host.
    pub(super) async fn block(&self, target: NetworkTarget) -> String {
        if self.remember(&target) {
            (self.on_blocked)(target.clone()).await;
        }
        advice_on_blocked(&self.server, &target)
    }

    /// Records that `target` was blocked just now. Returns true if the host was newly added, and so must be reported.
    fn remember(&self, target: &NetworkTarget) -> bool {
        let now = Instant::now();
        let mut blocked = self.blocked.lock();
        blocked.retain(|_, (_, reported)| reported.elapsed() < REPORT_INTERVAL);
        if let Some((last_blocked, _)) = blocked.get_mut(target) {
            *last_blocked = now;
            return false;
        }
        blocked.len() < MAX_BLOCKED_HOSTS && blocked.insert(target.clone(), (now, now)).is_none()
    }

    /// Returns advice on allowing up to five of the blocked hosts, or `None` if no host was blocked. If `since` is
    /// given, only the hosts that were blocked since then are included.
    pub fn blocked(&self, since: Option<Instant>) -> Option<String> {
        let blocked = self.blocked.lock();
        let recent = blocked.iter().filter(|(_, (last_blocked, _))| Some(*last_blocked) >= since).take(5);
        let lines = Vec::from_iter(
            recent.map(|(target, _)| format!("toolsift: {}.", advice_on_blocked(&self.server, target))),
        );
        (!lines.is_empty()).then(|| lines.join("\n"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn may_reach(rules: &[&str], address: &str) -> bool {
        let rules: Vec<_> = rules.iter().map(|rule| rule.to_string().try_into().unwrap()).collect();
        may_resolve_to(&rules, SocketAddr::new(address.parse().unwrap(), 80))
    }

    #[test]
    fn a_name_may_resolve_to_a_local_address_only_if_the_address_is_listed() {
        let ipv4 = ["127.0.0.1", "127.8.8.8", "0.0.0.0", "169.254.169.254", "100.100.100.200"];
        let ipv6 = ["::", "::1", "fe80::1", "fd00:ec2::254"];
        let ipv4_in_ipv6 = ["::ffff:169.254.169.254", "64:ff9b::a9fe:a9fe", "::7f00:1"];
        for local in ipv4.into_iter().chain(ipv6).chain(ipv4_in_ipv6) {
            assert!(!may_reach(&["*", "a.test", "127.0.0.1:81", "localhost:81"], local), "{local}");
            assert!(may_reach(&[local], local), "{local}");
        }
        let others = ["192.0.2.1", "10.0.0.1", "2001:db8::1", "64:ff9b::c000:201"];
        assert!(others.iter().all(|other| may_reach(&[], other)));
    }

    #[test]
    fn localhost_covers_only_the_two_standard_loopback_addresses() {
        let addresses = ["127.0.0.1", "::1", "127.0.0.2", "169.254.0.1"];
        assert_eq!(addresses.map(|ip| may_reach(&["localhost"], ip)), [true, true, false, false]);
    }
}
