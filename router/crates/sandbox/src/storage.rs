//! The folders that a confined server has to itself: one for its data, and one for each version of its package.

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

pub const FOLDER: &str = "sandboxes";

/// The variables that tell a program where to keep things, each with its subfolder.
const VARIABLES: [(&str, &str); 4] =
    [("TMPDIR", "tmp"), ("XDG_CACHE_HOME", "cache"), ("XDG_DATA_HOME", "data"), ("XDG_STATE_HOME", "state")];
/// The same for what `npx` and `uvx` install. These subfolders belong to one version of a package.
const LAUNCHER_VARIABLES: [(&str, &str); 4] = [
    ("NPM_CONFIG_CACHE", "npm"),
    ("UV_CACHE_DIR", "uv"),
    ("UV_PYTHON_INSTALL_DIR", "data/uv/python"),
    ("PYTHONPYCACHEPREFIX", "pycache"),
];

/// The folder that holds those of every server.
pub fn root() -> PathBuf {
    toolsift_platform::data_folder().join(FOLDER)
}

/// One server of one config.
pub struct Owner {
    config: Option<String>,
    server: String,
}

impl Owner {
    pub fn of(sandbox: &Sandbox, server: &str) -> Self {
        let config = sandbox.config_files.first().map(|path| path.to_string_lossy().into_owned());
        Self { config, server: server.into() }
    }

    /// The data folder stays the same through every change to the server's entry.
    pub fn data_folder(&self) -> PathBuf {
        self.folder(None)
    }

    pub fn package_folder(&self, package_words: &[String]) -> PathBuf {
        self.folder(Some(package_words))
    }

    /// The names of this server's folders start with this. Those of other configs' servers may too.
    pub fn prefix(&self) -> String {
        let name: String = self.server.chars().filter(|c| c.is_alphanumeric()).take(30).collect();
        name + "-"
    }

    fn folder(&self, package_words: Option<&[String]>) -> PathBuf {
        let hash = fingerprint(json!([self.config, self.server, package_words]));
        root().join(self.prefix() + &hash[..16])
    }
}

/// The file that says whether `folder` is ready. It lies beside the folder, out of the server's reach.
pub fn marker_of(folder: &Path) -> PathBuf {
    folder.with_extension("fetched")
}

/// While this lives, no other process prepares the same folder.
pub struct Folder {
    pub path: PathBuf,
    /// This file is empty until a package has been fetched into the folder.
    marker: File,
}

impl Folder {
    pub async fn open(path: PathBuf) -> Result<Self> {
        let open = move || {
            fs::create_dir_all(&path)?;
            let marker = toolsift_platform::open_private(&marker_of(&path))?;
            marker.lock()?;
            // The server may have put anything in its place, which is then its own trouble.
            let _ = fs::create_dir(path.join("tmp"));
            anyhow::Ok(Self { path: path.canonicalize()?, marker })
        };
        tokio::task::spawn_blocking(open).await?.context("its own folder cannot be made")
    }

    /// The variables that make a program keep everything here.
    pub fn variables(&self) -> impl Iterator<Item = (OsString, OsString)> {
        self.pointing_here(VARIABLES).into_iter().chain(self.launcher_variables())
    }

    /// The variables that make a launcher find its package here.
    pub fn launcher_variables(&self) -> [(OsString, OsString); 4] {
        self.pointing_here(LAUNCHER_VARIABLES)
    }

    fn pointing_here(&self, variables: [(&str, &str); 4]) -> [(OsString, OsString); 4] {
        variables.map(|(name, subfolder)| (name.into(), self.path.join(subfolder).into()))
    }

    /// The marker's text tells this folder from an earlier release's, which holds the server's data too.
    pub fn mark(&self) -> Result<()> {
        Ok((&self.marker).write_all(b"package\n")?)
    }

    /// True if a package has been fetched into this folder, and the user has not deleted it since.
    pub fn is_filled(&self) -> bool {
        self.marker.metadata().is_ok_and(|marker| marker.len() > 0)
            && self.path.read_dir().is_ok_and(|entries| entries.count() > 1)
    }

    /// Fetching has the network, so it must not find what the server has left here.
    pub fn clear(&self) -> Result<()> {
        self.marker.set_len(0)?;
        fs::remove_dir_all(&self.path)?;
        Ok(fs::create_dir_all(self.path.join("tmp"))?)
    }

    /// Moves everything but the package itself from a package folder to this one. Nothing here is overwritten.
    pub fn take_data_from(&self, package_folder: &Path) -> Result<()> {
        let installed = LAUNCHER_VARIABLES.map(|(_, subfolder)| Path::new(subfolder));
        Ok(Directory::open(package_folder)?.merge_into(&Directory::open(&self.path)?, &installed)?)
    }
}
