//! Works out which paths a sandboxed server may read or write, and which of toolsift's own paths to hide from it.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use toolsift_config::Sandbox;

use super::{LaunchSpec, own_ports, program, storage};

/// The system folders that every sandboxed server may read.
#[rustfmt::skip]
const SYSTEM_FOLDERS: &[&str] = if cfg!(target_os = "macos") {
    &["/usr", "/bin", "/sbin", "/System", "/Library", "/private/etc", "/private/var/db/timezone", "/private/var/select", "/opt/homebrew", "/opt/local", "/nix/store"]
} else {
    &["/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/etc", "/nix/store", "/home/linuxbrew/.linuxbrew"]
};
/// The environment variables that name TLS root certificates, which every sandboxed server may read.
const CERTIFICATE_VARIABLES: [&str; 5] =
    ["SSL_CERT_FILE", "SSL_CERT_DIR", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS"];
/// The names, without extensions, of the files and folders that toolsift keeps in its config and data folders.
const OWN_NAMES: [&str; 9] = [
    "toolsift",
    "logins",
    "backups",
    "installs",
    "bin",
    "daemon",
    "media",
    storage::FOLDER,
    own_ports::FOLDER,
];
/// The most symbolic links that are followed while resolving one path.
const MAX_LINKS: usize = 64;

/// The file system as one sandboxed server may see it. The paths are real: absolute, and free of symbolic links.
#[derive(Default)]
pub struct Paths {
    pub read: Vec<PathBuf>,
    pub write: Vec<PathBuf>,
    /// The files and folders that the server must not see, which need not exist yet. A path in `read` or `write` that
    /// lies inside a hidden folder is still visible.
    pub hidden: Vec<PathBuf>,
    /// The allowed paths that were given through a symbolic link, each paired with its real path.
    pub aliases: Vec<(PathBuf, PathBuf)>,
    /// The paths that any sandboxed server in the config may write. A symbolic link in these paths cannot be trusted.
    pub writable_by_any: Vec<PathBuf>,
    /// The paths in `read` and `write` that come from the user's config, and that toolsift did not add itself.
    pub listed: Vec<PathBuf>,
    /// Maps each mount point in the server's private home folder to the listed path that is mounted there.
    pub home_mounts: BTreeMap<PathBuf, PathBuf>,
    /// The paths in the server's private home folder that the server must not replace: the links and mount points
    /// for listed paths, and their parent folders.
    pub pinned: BTreeSet<PathBuf>,
    /// The server's `cwd`, or else toolsift's working folder; `None` if the server cannot start in that folder. The
    /// server may be able to see only part of the folder.
    pub start_folder: Option<PathBuf>,
}

/// Returns the real path of `path`. If `path` does not exist, returns the real path of its first missing component.
fn real_or_first_missing(path: &Path) -> Option<PathBuf> {
    let mut path = std::path::absolute(path).ok()?;
    for _ in 0..MAX_LINKS {
        let Some(missing) = path.ancestors().take_while(|part| !part.exists()).last() else {
            return path.canonicalize().ok();
        };
        let folder = missing.parent()?.canonicalize().ok().filter(|folder| folder.is_dir())?;
        let missing = folder.join(missing.file_name()?);
        // A dangling symbolic link also counts as missing, so follow the link to the path that it names.
        let Ok(target) = missing.read_link() else { return Some(missing) };
        path = folder.join(target);
    }
    None
}

/// Returns true if `path` is the `hidden` path itself, or lies in something that toolsift keeps in that folder.
fn is_own(path: &Path, hidden: &Path) -> bool {
    let Ok(relative) = path.strip_prefix(hidden) else { return false };
    let Some(name) = relative.iter().next() else { return true };
    OWN_NAMES.contains(&name.to_string_lossy().split('.').next().unwrap_or_default())
}

/// Returns toolsift's data folder and config folder, after creating them if they are missing. A missing folder would
/// be hidden like a file, which stops a sandboxed server from creating files next to it.
fn create_own_folders() -> [PathBuf; 2] {
    let config_folder = toolsift_platform::environment().default_config.with_file_name("");
    let folders = [toolsift_platform::data_folder(), config_folder];
    for folder in &folders {
        let _ = std::fs::create_dir_all(folder);
    }
    folders
}

impl Paths {
    /// Collects the paths that the server started by `launch` may use. `private` lists the server's own writable
    /// folders. This function blocks on file system access.
    pub fn new(launch: &LaunchSpec, sandbox: &Sandbox, private: &[PathBuf]) -> Result<Self> {
        let own_folders = create_own_folders();
        let writable_by_any =
            sandbox.all_writable.iter().filter_map(|path| path.canonicalize().ok()).collect();
        let mut paths = Self { writable_by_any, ..Self::default() };
        for path in own_folders.iter().chain(&sandbox.config_files) {
            paths.check_links(path)?;
            paths.hidden.extend(real_or_first_missing(path));
        }
        paths.add_listed(sandbox)?;

        // The variables are read from the inherited environment, because an untrusted author may have written the
        // server's config entry.
        let certificates = CERTIFICATE_VARIABLES
            .iter()
            .filter_map(|name| launch.basic_env.get(std::ffi::OsStr::new(name)))
            .map(PathBuf::from);
        let program =
            program::find(launch, |path| paths.is_writable(path) || paths.check_links(path).is_err());
        for path in SYSTEM_FOLDERS.iter().map(PathBuf::from).chain(program.paths).chain(certificates) {
            // Errors are ignored: a missing path is not needed, and toolsift's own files must stay hidden.
            let _ = paths.add_readable(&path);
        }
        paths.write.extend_from_slice(private);

        let start = launch.start_folder();
        let is_needed = launch.cwd.is_some() || program.uses_start_folder;
        let is_partly_visible = paths.read.iter().chain(&paths.write).any(|path| path.starts_with(&start));
        paths.start_folder = (paths.is_visible(&start) || (is_needed && is_partly_visible)).then_some(start);
        Ok(paths)
    }

    /// Allows the paths that the sandbox's settings list in `write` and `read`.
    fn add_listed(&mut self, sandbox: &Sandbox) -> Result<()> {
        let unusable = |path: &Path, key| format!("{} in \"{key}\" cannot be used", path.display());
        // Writable paths come first, shortest first, so that `resolve` skips every path inside a writable folder.
        let mut writable = sandbox.write.clone();
        writable.sort_by_key(|path| path.components().count());
        for path in &writable {
            let real = self.resolve(path).with_context(|| unusable(path, "write"))?;
            self.write.extend(real);
        }
        for path in &sandbox.read {
            self.add_readable(path).with_context(|| unusable(path, "read"))?;
        }
        self.listed = [&self.read[..], &self.write].concat();
        Ok(())
    }

    fn add_readable(&mut self, path: &Path) -> Result<()> {
        let real = self.resolve(path)?.filter(|real| !self.is_visible(real));
        self.read.extend(real);
        Ok(())
    }

    /// Checks that the server may be given `path`, records any alias, and returns the real path. Returns `None` for
    /// a path inside a writable folder: the server can already use that path, and may have replaced it with a link.
    fn resolve(&mut self, path: &Path) -> Result<Option<PathBuf>> {
        if path.ancestors().skip(1).any(|folder| self.is_writable(folder)) {
            return Ok(None);
        }
        self.check_links(path)?;
        let real = path.canonicalize()?;
        ensure!(!self.hidden.iter().any(|hidden| is_own(&real, hidden)), "it is toolsift's own");
        if path != real && path.is_absolute() {
            self.aliases.push((path.into(), real.clone()));
        }
        Ok(Some(real))
    }

    /// Returns an error if `path` goes through a symbolic link that a sandboxed server could point somewhere else.
    fn check_links(&self, path: &Path) -> Result<()> {
        let mut pending = vec![std::path::absolute(path)?];
        for _ in 0..MAX_LINKS {
            let Some(next) = pending.pop() else { return Ok(()) };
            for link in next.ancestors().filter(|step| step.is_symlink()) {
                let folder = link.with_file_name("").canonicalize()?;
                if self.writable_by_any.iter().any(|writable| folder.starts_with(writable)) {
                    let link = link.display();
                    bail!("a confined server could redirect the link {link}; give the real path instead");
                }
                pending.push(folder.join(link.read_link()?));
            }
        }
        bail!("{} has too many links", path.display())
    }

    /// Returns true if `path` exists and the sandboxed server may write to it.
    pub fn is_writable(&self, path: &Path) -> bool {
        let Ok(real) = path.canonicalize() else { return false };
        self.write.iter().any(|folder| real.starts_with(folder)) && self.is_visible(&real)
    }

    /// Returns true if the sandboxed server can see the real path `path`. Among the allowed and the hidden paths that
    /// contain `path`, the longest decides.
    pub fn is_visible(&self, path: &Path) -> bool {
        let longest = |paths: &[PathBuf]| {
            paths.iter().filter(|start| path.starts_with(start)).map(|start| start.as_os_str().len()).max()
        };
        longest(&self.read).max(longest(&self.write)) > longest(&self.hidden)
    }
}
