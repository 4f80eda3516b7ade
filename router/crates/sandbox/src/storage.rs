//! A sandboxed server's private folders: one data folder, and one package folder for each version of the package
//! that `npx` or `uvx` installs for the server.

use std::{
    ffi::OsString,
    fs::{self, File},
    io::Write,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use serde_json::json;
use toolsift_config::Sandbox;
use toolsift_util::fingerprint;

use super::directory::Directory;

/// The name of the folder, inside toolsift's data folder, that holds the private folders of all sandboxed servers.
pub const FOLDER: &str = "sandboxes";

/// The environment variables that tell a program where to keep its files, each with the subfolder that it points to.
const DATA_VARIABLES: [(&str, &str); 4] =
    [("TMPDIR", "tmp"), ("XDG_CACHE_HOME", "cache"), ("XDG_DATA_HOME", "data"), ("XDG_STATE_HOME", "state")];
/// The environment variables that tell `npx` and `uvx` where to install, each with the subfolder that it points to.
/// These subfolders belong to one version of a package.
const LAUNCHER_VARIABLES: [(&str, &str); 4] = [
    ("NPM_CONFIG_CACHE", "npm"),
    ("UV_CACHE_DIR", "uv"),
    ("UV_PYTHON_INSTALL_DIR", "data/uv/python"),
    ("PYTHONPYCACHEPREFIX", "pycache"),
];

/// Returns the folder that holds the private folders of all sandboxed servers.
pub fn root() -> PathBuf {
    toolsift_platform::data_folder().join(FOLDER)
}

/// Returns the paths of the entries of `folder`, or nothing if the folder cannot be read.
pub fn children(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path())
}

/// Identifies the owner of a set of private folders: one server in one config file.
pub struct Owner {
    config: Option<String>,
    server: String,
}

impl Owner {
    pub fn new(sandbox: &Sandbox, server: &str) -> Self {
        let config = sandbox.config_files.first().map(|path| path.to_string_lossy().into_owned());
        Self { config, server: server.into() }
    }

    /// Returns the server's data folder, whose path stays the same however the server's config entry changes.
    pub fn data_folder(&self) -> PathBuf {
        self.folder(None)
    }

    /// Returns the folder for the package that the `npx` or `uvx` arguments `package_args` install.
    pub fn package_folder(&self, package_args: &[String]) -> PathBuf {
        self.folder(Some(package_args))
    }

    /// Returns the prefix of the names of this server's folders. Other servers' folders may have the same prefix.
    pub fn prefix(&self) -> String {
        self.server.chars().filter(|c| c.is_alphanumeric()).take(30).chain(['-']).collect()
    }

    fn folder(&self, package_args: Option<&[String]>) -> PathBuf {
        let hash = fingerprint(json!([self.config, self.server, package_args]));
        root().join(self.prefix() + &hash[..16])
    }
}

/// Returns the path of the marker file that records whether a package has been installed in `folder`. The marker lies
/// next to the folder, where the sandboxed server cannot change it.
pub fn marker_of(folder: &Path) -> PathBuf {
    folder.with_extension("fetched")
}

/// A server's private folder, locked so that no other process prepares the folder until this value is dropped.
pub struct LockedFolder {
    pub path: PathBuf,
    /// The locked marker file, which is empty until a package has been installed in the folder.
    marker: File,
}

impl LockedFolder {
    /// Creates the folder if it is missing, and waits for the lock on the folder.
    pub async fn open(path: PathBuf) -> Result<Self> {
        let open = move || {
            fs::create_dir_all(&path)?;
            let marker = toolsift_platform::open_private(&marker_of(&path))?;
            marker.lock()?;
            // Failure is ignored: if the server has put something else at `tmp`, only the server itself is affected.
            let _ = fs::create_dir(path.join("tmp"));
            anyhow::Ok(Self { path: path.canonicalize()?, marker })
        };
        tokio::task::spawn_blocking(open).await?.context("its own folder cannot be made")
    }

    /// Returns the environment variables that make a program keep all of its files in this folder.
    pub fn variables(&self) -> impl Iterator<Item = (OsString, OsString)> {
        self.pointing_here(DATA_VARIABLES).into_iter().chain(self.launcher_variables())
    }

    /// Returns the environment variables that make `npx` or `uvx` look for its package in this folder.
    pub fn launcher_variables(&self) -> [(OsString, OsString); 4] {
        self.pointing_here(LAUNCHER_VARIABLES)
    }

    fn pointing_here(&self, variables: [(&str, &str); 4]) -> [(OsString, OsString); 4] {
        variables.map(|(name, subfolder)| (name.into(), self.path.join(subfolder).into()))
    }

    /// Records that a package has been installed in this folder. The marker's text distinguishes the folder from a
    /// package folder of an earlier release, which also holds the server's data.
    pub fn mark_installed(&self) -> Result<()> {
        Ok((&self.marker).write_all(b"package\n")?)
    }

    /// Returns true if a package has been installed in this folder, and the user has not deleted the package since.
    pub fn is_installed(&self) -> bool {
        self.marker.metadata().is_ok_and(|marker| marker.len() > 0)
            && self.path.read_dir().is_ok_and(|entries| entries.count() > 1)
    }

    /// Empties the folder before a package is installed. The installation has network access, so it must not be able
    /// to read anything that the server has left in the folder.
    pub fn clear(&self) -> Result<()> {
        self.marker.set_len(0)?;
        fs::remove_dir_all(&self.path)?;
        Ok(fs::create_dir_all(self.path.join("tmp"))?)
    }

    /// Moves everything except the installed package from `package_folder` into this folder, overwriting nothing.
    pub fn take_data_from(&self, package_folder: &Path) -> Result<()> {
        let installed = LAUNCHER_VARIABLES.map(|(_, subfolder)| Path::new(subfolder));
        Ok(Directory::open(package_folder)?.merge_into(&Directory::open(&self.path)?, &installed)?)
    }
}
