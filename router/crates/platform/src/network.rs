//! Detects whether a file is on a network file system.

use std::path::Path;

/// Returns true if the existing file at `path` is on a file system that other machines may share.
#[cfg(target_os = "linux")]
pub fn is_on_network(path: &Path) -> bool {
    /// The statfs(2) magic numbers of NFS, SMB, SMB2, CIFS, 9P, AFS, kAFS, Ceph, Lustre, GPFS, OCFS2, GFS2,
    /// vboxsf and FUSE. sshfs and virtiofs use FUSE.
    #[rustfmt::skip]
    const SHARED: [u32; 14] = [
        0x6969, 0x517b, 0xfe53_4d42, 0xff53_4d42, 0x0102_1997, 0x5346_414f, 0x6b41_4653, 0x00c3_6400, 0x0bd0_0bd0,
        0x4750_4653, 0x7461_636f, 0x0116_1970, 0x786f_4256, 0x6573_5546,
    ];
    rustix::fs::statfs(path).is_ok_and(|system| SHARED.contains(&(system.f_type as u32)))
}

/// Returns true if the existing file at `path` is on a mount that is not local.
#[cfg(target_os = "macos")]
pub fn is_on_network(path: &Path) -> bool {
    rustix::fs::statfs(path).is_ok_and(|system| system.f_flags & libc::MNT_LOCAL as u32 == 0)
}

/// Returns true if the real path of the file is a Windows UNC path, as it also is for a file on a mapped
/// drive.
#[cfg(not(any(target_os = "linux", target_os = "macos")))]
pub fn is_on_network(path: &Path) -> bool {
    path.canonicalize().is_ok_and(|real| real.to_string_lossy().starts_with(r"\\?\UNC\"))
}
