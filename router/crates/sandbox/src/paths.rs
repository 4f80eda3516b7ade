//! The files that a confined server may use, and those of toolsift's that it never may.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use toolsift_config::Sandbox;

use super::{Launch, own_ports, program, storage};

#[rustfmt::skip]
const SYSTEM: &[&str] = if cfg!(target_os = "macos") {
    &["/usr", "/bin", "/sbin", "/System", "/Library", "/private/etc", "/private/var/db/timezone", "/private/var/select", "/opt/homebrew", "/opt/local", "/nix/store"]
} else {
    &["/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/etc", "/nix/store", "/home/linuxbrew/.linuxbrew"]
};
const CERTIFICATES: [&str; 5] =
    ["SSL_CERT_FILE", "SSL_CERT_DIR", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS"];
/// How the names begin of what toolsift keeps in its own folders.
const OWN_NAMES: [&str; 7] =
    ["toolsift", "logins", "backups", "installs", "bin", storage::FOLDER, own_ports::FOLDER];
const MOST_LINKS: usize = 64;

/// All are real paths, with no link in them.
#[derive(Default)]
pub struct Paths {
    pub read: Vec<PathBuf>,
    pub write: Vec<PathBuf>,
    /// Folders and files, which need not exist yet. A longer path in `read` or `write` is let in all the same.
    pub hidden: Vec<PathBuf>,
    /// The other names that things are known by, each with its real path.
    pub aliases: Vec<(PathBuf, PathBuf)>,
    /// What any confined server of the config may write.
    pub contested: Vec<PathBuf>,
    /// Those of `read` and `write` that the config lists.
    pub listed: Vec<PathBuf>,
    /// The places in the server's own home at which listed paths are mounted, each with the real path.
    pub mirrors: BTreeMap<PathBuf, PathBuf>,
    /// What stands for a listed path in the server's own home, and the folders on the way. It may not replace these.
    pub pinned: BTreeSet<PathBuf>,
    /// The server's `cwd`, or else toolsift's, if the server can start there. It may see only a part of that folder.
    pub start_folder: Option<PathBuf>,
}

/// The real path of `path` or, if that does not exist yet, of the first part of it that is missing.
fn real_or_first_missing(path: &Path) -> Option<PathBuf> {
    let mut path = std::path::absolute(path).ok()?;
    for _ in 0..MOST_LINKS {
        let Some(missing) = path.ancestors().take_while(|part| !part.exists()).last() else {
            return path.canonicalize().ok();
        };
        let folder = missing.parent()?.canonicalize().ok().filter(|folder| folder.is_dir())?;
        let place = folder.join(missing.file_name()?);
        match place.read_link() {
            Ok(target) => path = folder.join(target),
            Err(_) => return Some(place),
        }
    }
    None
}

impl Paths {
    /// Blocks. The `private` folders are the server's own, which it may write.
    pub fn of(launch: &Launch, sandbox: &Sandbox, private: &[PathBuf]) -> Result<Self> {
        let own_folders = [
            toolsift_platform::data_folder(),
            toolsift_platform::environment().default_config.with_file_name(""),
        ];
        // A missing one would be hidden as a file is, which keeps new files out of the folder around it.
        own_folders.iter().for_each(|folder| drop(std::fs::create_dir_all(folder)));
        let hidden =
            own_folders.iter().chain(&sandbox.config_files).filter_map(|path| real_or_first_missing(path));
        let contested = sandbox.all_writable.iter().filter_map(|path| path.canonicalize().ok()).collect();
        let mut paths = Self { hidden: hidden.collect(), contested, ..Self::default() };
        own_folders.iter().chain(&sandbox.config_files).try_for_each(|path| paths.check_links(path))?;

        // Shortest first. What lies in a writable folder is not looked at, since the server may have made it a link.
        let mut listed: Vec<_> = sandbox.write.iter().map(|path| (path, true)).collect();
        listed.sort_by_key(|(path, _)| path.components().count());
        for (path, is_writable) in listed.into_iter().chain(sandbox.read.iter().map(|path| (path, false))) {
            let key = if is_writable { "write" } else { "read" };
            paths
                .add(path, is_writable)
                .with_context(|| format!("{} in \"{key}\" cannot be used", path.display()))?;
        }
        paths.listed = [paths.read.clone(), paths.write.clone()].concat();

        // These are toolsift's own variables, since an entry's may be a stranger's choice.
        let certificates = CERTIFICATES.iter().filter_map(std::env::var_os);
        let program =
            program::find(launch, |path| paths.is_writable(path) || paths.check_links(path).is_err());
        for path in
            SYSTEM.iter().map(PathBuf::from).chain(program.paths).chain(certificates.map(PathBuf::from))
        {
            // What does not exist is not needed, and what is toolsift's stays out.
            let _ = paths.add(&path, false);
        }
        paths.write.extend_from_slice(private);

        let start = launch.start_folder();
        let is_needed = launch.cwd.is_some() || program.uses_start_folder;
        let is_partly_shown = paths.read.iter().chain(&paths.write).any(|path| path.starts_with(&start));
        paths.start_folder = (paths.shows(&start) || (is_needed && is_partly_shown)).then_some(start);
        Ok(paths)
    }

    pub fn is_writable(&self, path: &Path) -> bool {
        path.canonicalize()
            .is_ok_and(|real| self.write.iter().any(|folder| real.starts_with(folder)) && self.shows(&real))
    }

    /// An error if the way to `path` has a link that a confined server could point elsewhere.
    fn check_links(&self, path: &Path) -> Result<()> {
        let mut pending = vec![std::path::absolute(path)?];
        for _ in 0..MOST_LINKS {
            let Some(next) = pending.pop() else { return Ok(()) };
            for link in next.ancestors().filter(|step| step.is_symlink()) {
                let folder = link.with_file_name("").canonicalize()?;
                let is_safe = !self.contested.iter().any(|writable| folder.starts_with(writable));
                ensure!(
                    is_safe,
                    "a confined server could redirect the link {}; give the real path instead",
                    link.display()
                );
                pending.push(folder.join(link.read_link()?));
            }
        }
        bail!("{} has too many links", path.display())
    }

    fn add(&mut self, path: &Path, is_writable: bool) -> Result<()> {
        if path.ancestors().skip(1).any(|folder| self.is_writable(folder)) {
            return Ok(());
        }
        self.check_links(path)?;
        let real = path.canonicalize()?;
        let is_own = |hidden: &PathBuf| {
            let rest = real
                .strip_prefix(hidden)
                .ok()
                .map(|rest| rest.iter().next().map(|first| first.to_string_lossy()));
            rest.is_some_and(|first| {
                first.is_none_or(|first| {
                    OWN_NAMES.iter().any(|own| first == *own || first.starts_with(&format!("{own}.")))
                })
            })
        };
        ensure!(!self.hidden.iter().any(is_own), "it is toolsift's own");
        if path != real && path.is_absolute() {
            self.aliases.push((path.into(), real.clone()));
        }
        match is_writable {
            true => self.write.push(real),
            false if !self.shows(&real) => self.read.push(real),
            false => {}
        }
        Ok(())
    }

    /// Whether the server sees this real path.
    pub fn shows(&self, path: &Path) -> bool {
        let longest = |paths: &[PathBuf]| {
            paths.iter().filter(|start| path.starts_with(start)).map(|start| start.as_os_str().len()).max()
        };
        longest(&self.read).max(longest(&self.write)) > longest(&self.hidden)
    }
}
