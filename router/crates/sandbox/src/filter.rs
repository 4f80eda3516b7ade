//! Which hosts a confined server may reach, and those that it was kept from.

use std::{
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    sync::Arc,
    time::{Duration, Instant},
};

use futures::future::BoxFuture;
use indexmap::IndexMap;
use parking_lot::Mutex;
use toolsift_config::{Host, HostRule, Target};

const REMEMBERED: usize = 32;
/// A host is reported again after this long, so that a server that retries does not fill the audit log.
const REPORT_AGAIN: Duration = Duration::from_secs(10 * 60);

pub type Report = Arc<dyn Fn(Target) -> BoxFuture<'static, ()> + Send + Sync>;

pub struct Filter {
    pub server: String,
    rules: Vec<HostRule>,
    /// With when each was last blocked, and last reported.
    blocked: Mutex<IndexMap<Target, (Instant, Instant)>>,
    report: Report,
}

/// Whether it is this machine, its link, or a cloud's metadata service.
pub(super) fn is_local(address: IpAddr) -> bool {
    const METADATA: [IpAddr; 2] = [
        IpAddr::V4(Ipv4Addr::new(100, 100, 100, 200)),
        IpAddr::V6(Ipv6Addr::new(0xfd00, 0xec2, 0, 0, 0, 0, 0, 0x254)),
    ];
    METADATA.contains(&address.to_canonical())
        || match address.to_canonical() {
            // Linux takes all of 0.0.0.0/8 for this machine.
            IpAddr::V4(v4) => {
                v4.is_loopback()
                    || v4.is_link_local()
                    || v4.octets()[0] == 0
                    || v4.is_multicast()
                    || v4.is_broadcast()
            }
            IpAddr::V6(v6) => match v6.segments() {
                // These hold an IPv4 address: NAT64, and the old compatible form, which also has `::` and `::1`.
                [0x64, 0xff9b, 0, 0, 0, 0, ..] | [0, 0, 0, 0, 0, 0, ..] => {
                    is_local(Ipv4Addr::from_bits(v6.to_bits() as u32).into())
                }
                _ => v6.is_unicast_link_local() || v6.is_multicast(),
            },
        }
}

/// Whether an allowed name may lead to `address`. A local one must be listed itself.
fn may_lead_to(rules: &[HostRule], address: SocketAddr) -> bool {
    let ip = address.ip().to_canonical();
    let is_localhost = ip == Ipv4Addr::LOCALHOST || ip == Ipv6Addr::LOCALHOST;
    let spellings = [Some(Host::Address(ip)), is_localhost.then(|| Host::Name("localhost".into()))];
    let is_listed = |host| {
        let target = Target { host, port: Some(address.port()) };
        rules.iter().any(|rule| matches!(rule, HostRule::Exactly(_)) && rule.covers(&target))
    };
    !is_local(ip) || spellings.into_iter().flatten().any(is_listed)
}

/// As far as can be told without looking a name up.
pub fn is_allowed(rules: &[HostRule], target: &Target) -> bool {
    let is_reachable = |ip| may_lead_to(rules, SocketAddr::new(ip, target.port.unwrap_or(0)));
    match target.host {
        Host::Address(ip) if is_local(ip) => is_reachable(ip),
        _ => rules.iter().any(|rule| rule.covers(target)),
    }
}

/// Names a blocked host, and the line that would allow it.
pub fn advice(server: &str, target: &Target) -> String {
    let is_usual =
        matches!((&target.host, target.port), (Host::Name(name), Some(80 | 443)) if name != "localhost");
    let rule = Target { port: target.port.filter(|_| !is_usual), ..target.clone() };
    format!(
        "its sandbox blocked {target}; the user can allow that with \"network\": [\"{rule}\"] in toolsift.servers.{server}.sandbox"
    )
}

impl Filter {
    pub fn new(server: &str, rules: Vec<HostRule>, report: Report) -> Arc<Self> {
        Arc::new(Self { server: server.into(), rules, blocked: Mutex::default(), report })
    }

    /// A filter that reports nothing, for `rules` that no line of the config would change.
    pub(super) fn unreported(rules: Vec<HostRule>) -> Arc<Self> {
        Self::new("", rules, Arc::new(|_| Box::pin(async {})))
    }

    pub(super) fn allows(&self, target: &Target) -> bool {
        is_allowed(&self.rules, target)
    }

    pub(super) fn may_lead_to(&self, address: SocketAddr) -> bool {
        may_lead_to(&self.rules, address)
    }

    /// Notes and reports it, and gives the advice.
    pub(super) async fn block(&self, target: Target) -> String {
        let now = Instant::now();
        let is_news = {
            let mut blocked = self.blocked.lock();
            blocked.retain(|_, (_, reported)| reported.elapsed() < REPORT_AGAIN);
            let is_news = !blocked.contains_key(&target);
            let has_room = !is_news || blocked.len() < REMEMBERED;
            has_room.then(|| blocked.entry(target.clone()).or_insert((now, now)).0 = now).is_some() && is_news
        };
        if is_news {
            (self.report)(target.clone()).await;
        }
        advice(&self.server, &target)
    }

    /// The advice for what has been blocked, or only for that `since` a time.
    pub fn blocked(&self, since: Option<Instant>) -> Option<String> {
        let blocked = self.blocked.lock();
        let recent = blocked.iter().filter(|(_, (last, _))| Some(*last) >= since);
        let lines: Vec<_> = recent
            .take(5)
            .map(|(target, _)| format!("toolsift: {}.", advice(&self.server, target)))
            .collect();
        (!lines.is_empty()).then(|| lines.join("\n"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_leads_to_a_local_address_only_if_that_is_listed() {
        let leads = |rules: &[&str], address: &str| {
            let rules: Vec<_> = rules.iter().map(|rule| rule.to_string().try_into().unwrap()).collect();
            may_lead_to(&rules, SocketAddr::new(address.parse().unwrap(), 80))
        };
        for local in [
            "127.0.0.1",
            "127.8.8.8",
            "0.0.0.0",
            "169.254.169.254",
            "100.100.100.200",
            "::",
            "::1",
            "fe80::1",
            "::ffff:169.254.169.254",
            "64:ff9b::a9fe:a9fe",
            "::7f00:1",
            "fd00:ec2::254",
        ] {
            assert!(
                !leads(&["*", "a.test", "127.0.0.1:81", "localhost:81"], local) && leads(&[local], local),
                "{local}"
            );
        }
        assert!(
            ["192.0.2.1", "10.0.0.1", "2001:db8::1", "64:ff9b::c000:201"]
                .iter()
                .all(|other| leads(&[], other))
        );
        assert_eq!(
            ["127.0.0.1", "::1", "127.0.0.2", "169.254.0.1"].map(|ip| leads(&["localhost"], ip)),
            [true, true, false, false]
        );
    }
}
