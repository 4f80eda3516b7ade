//! Telling a network file system from a local one.

use std::path::Path;

/// Whether other machines may use the file at `path`, which exists.
#[cfg(target_os = "linux")]
pub fn is_on_network(path: &Path) -> bool {
    /// From statfs(2): NFS, SMB, SMB2, CIFS, 9P, AFS, kAFS, Ceph, Lustre, GPFS, OCFS2, GFS2, vboxsf, and
    /// FUSE, which sshfs and virtiofs use.
    #[rustfmt::skip]
    const SHARED: [u32; 14] = [
        0x6969, 0x517b, 0xfe53_4d42, 0xff53_4d42, 0x0102_1997, 0x5346_414f, 0x6b41_4653, 0x00c3_6400, 0x0bd0_0bd0,
        0x4750_4653, 0x7461_636f, 0x0116_1970, 0x786f_4256, 0x6573_5546,
    ];
    rustix::fs::statfs(path).is_ok_and(|system| SHARED.contains(&(system.f_type as u32)))
}

#[cfg(target_os = "macos")]
pub fn is_on_network(path: &Path) -> bool {
    rustix::fs::statfs(path).is_ok_and(|system| system.f_flags & libc::MNT_LOCAL as u32 == 0)
}

/// On Windows, the real path of a file on a mapped drive is a UNC path too.
#[cfg(not(any(target_os = "linux", target_os = "macos")))]
pub fn is_on_network(path: &Path) -> bool {
    path.canonicalize().is_ok_and(|real| real.to_string_lossy().starts_with(r"\\?\UNC\"))
}
