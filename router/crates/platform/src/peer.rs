//! Identifies the operating-system user at the other end of a loopback connection.

use std::net::SocketAddr;

/// Returns true if another user of this machine opened the connection from `peer` to `port`. Root is trusted,
/// because tunnels and WSL relay connections as root.
#[cfg(target_os = "linux")]
pub fn is_from_another_user(peer: SocketAddr, port: u16) -> bool {
    let own = rustix::process::geteuid().as_raw();
    let read = |path| std::fs::read_to_string(path).unwrap_or_default();
    let table = read("/proc/net/tcp") + &read("/proc/net/tcp6");
    let from = format!(":{:04X}", peer.port());
    let to = format!(":{port:04X}");
    table.lines().any(|line| match line.split_whitespace().collect::<Vec<_>>()[..] {
        [_, local, remote, _, _, _, _, user, ..] if local.ends_with(&from) && remote.ends_with(&to) => {
            user.parse().is_ok_and(|owner: u32| owner != own && owner != 0)
        }
        _ => false,
    })
}

/// Returns false, because only Linux reveals which user owns a connection.
#[cfg(not(target_os = "linux"))]
pub fn is_from_another_user(_: SocketAddr, _: u16) -> bool {
    false
}
