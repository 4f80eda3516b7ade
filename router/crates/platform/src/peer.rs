//! Finding the user at the other end of a connection on loopback.

use std::net::SocketAddr;

/// Whether another user of this machine made the connection from `peer` to `port`. Root is trusted, since tunnels
/// and WSL relay as root. Only Linux tells, and elsewhere this is false.
pub fn is_of_another_user(peer: SocketAddr, port: u16) -> bool {
    #[cfg(target_os = "linux")]
    {
        let own = rustix::process::geteuid().as_raw();
        let tables =
            ["/proc/net/tcp", "/proc/net/tcp6"].map(|path| std::fs::read_to_string(path).unwrap_or_default());
        owners(&tables.concat(), peer, port).any(|owner| owner != own && owner != 0)
    }
    #[cfg(not(target_os = "linux"))]
    {
        let _ = (peer, port);
        false
    }
}

/// The users that own the sockets from `peer` to `port`, in a table like /proc/net/tcp.
#[cfg(target_os = "linux")]
fn owners(table: &str, peer: SocketAddr, port: u16) -> impl Iterator<Item = u32> {
    let (from, to) = (format!(":{:04X}", peer.port()), format!(":{port:04X}"));
    table.lines().filter_map(move |line| match line.split_whitespace().collect::<Vec<_>>()[..] {
        [_, local, remote, _, _, _, _, user, ..] if local.ends_with(&from) && remote.ends_with(&to) => {
            user.parse().ok()
        }
        _ => None,
    })
}
