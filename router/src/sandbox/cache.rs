//! The folder that a confined server has to itself.

use std::{
    ffi::OsString,
    fs::{self, File},
    path::PathBuf,
};

use anyhow::{Context, Result};
use serde_json::json;

use crate::{base::fingerprint, config::Sandbox, platform};

pub const FOLDER: &str = "sandboxes";

/// Where programs are told to keep things, and the folder of the cache for each.
pub const VARIABLES: [(&str, &str); 7] = [
    ("TMPDIR", "tmp"),
    ("XDG_CACHE_HOME", "cache"),
    ("XDG_DATA_HOME", "data"),
    ("XDG_STATE_HOME", "state"),
    ("NPM_CONFIG_CACHE", "npm"),
    ("UV_CACHE_DIR", "uv"),
    ("PYTHONPYCACHEPREFIX", "pycache"),
];

/// While this lives, no other process prepares the same cache.
pub struct Cache {
    pub folder: PathBuf,
    /// Beside the folder, and so out of the server's reach. It is empty until the package is fetched.
    marker: File,
}

impl Cache {
    /// Each config, server and `package` has its own.
    pub async fn open(sandbox: &Sandbox, server: &str, package: Option<Vec<String>>) -> Result<Self> {
        let config = sandbox.config_files.first().map(|path| path.to_string_lossy());
        let name: String = server.chars().filter(|c| c.is_alphanumeric()).take(30).collect();
        let hash = fingerprint(json!([config, server, package]));
        let folder = platform::data_folder().join(FOLDER).join(format!("{name}-{}", &hash[..16]));
        let open = move || {
            fs::create_dir_all(&folder)?;
            let marker = platform::open_private(&folder.with_extension("fetched"))?;
            marker.lock()?;
            // The server may have put anything in its place, which is then its own trouble.
            let _ = fs::create_dir(folder.join("tmp"));
            anyhow::Ok(Self { folder: folder.canonicalize()?, marker })
        };
        tokio::task::spawn_blocking(open).await?.context("its cache cannot be made")
    }

    pub fn variables(&self) -> [(OsString, OsString); 7] {
        VARIABLES.map(|(name, folder)| (name.into(), self.folder.join(folder).into()))
    }

    pub fn is_filled(&self) -> bool {
        self.marker.metadata().is_ok_and(|marker| marker.len() > 0)
            && self.folder.read_dir().is_ok_and(|entries| entries.count() > 1)
    }

    /// Fetching has the network, so it must not find what the server has left here.
    pub fn clear(&self) -> Result<()> {
        fs::remove_dir_all(&self.folder)?;
        Ok(fs::create_dir_all(self.folder.join("tmp"))?)
    }

    pub fn mark_filled(&self) -> Result<()> {
        Ok(std::io::Write::write_all(&mut &self.marker, b"\n")?)
    }
}
