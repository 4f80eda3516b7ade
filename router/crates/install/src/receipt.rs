//! The record of what `install` did to a host's file, from which `uninstall` restores it.

use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::{Deserialize, Serialize};
use serde_json::json;
use toolsift_hosts::{Host, ToolLoading, places};
use toolsift_util::{files, fingerprint};

/// The record of one installation. It is stored as a JSON file in toolsift's data folder.
#[derive(Serialize, Deserialize)]
pub struct Receipt {
    #[serde(default)]
    pub host: String,
    /// The keys that lead to the user's servers in the host's file.
    #[serde(default)]
    pub root: Vec<String>,
    /// The path of the toolsift config that holds the user's servers.
    pub config: PathBuf,
    /// True if `install` created the user's toolsift config, so that `uninstall` may delete it.
    pub made_config: bool,
    /// The paths of the toolsift configs that `install` created for projects.
    #[serde(default)]
    pub project_configs: Vec<PathBuf>,
    /// The text of the host's file without toolsift, with `${keychain:NAME}` in place of each moved secret.
    pub original: String,
    /// The keychain names of the secrets that `install` moved to the keychain.
    #[serde(default)]
    pub keys: Vec<String>,
    /// A hash of the host's file and toolsift's configs as `install` wrote them, which reveals later edits.
    pub written: String,
}

fn folder() -> PathBuf {
    toolsift_platform::data_folder().join("installs")
}

/// Returns the path of the receipt that belongs to a host's file.
fn path_for(host_file: &Path) -> PathBuf {
    folder().join(format!("{}.json", &fingerprint(json!(host_file))[..16]))
}

fn read(path: &Path) -> Option<Receipt> {
    serde_json::from_slice(&std::fs::read(path).ok()?).ok()
}

fn all() -> Vec<Receipt> {
    places::matching(&folder().join("*.json")).iter().filter_map(|path| read(path)).collect()
}

impl Receipt {
    pub fn load(host_file: &Path) -> Option<Self> {
        read(&path_for(host_file))
    }

    pub fn save(&self, host_file: &Path) -> Result<()> {
        files::replace(&path_for(host_file), serde_json::to_string_pretty(self)?)
    }

    pub fn discard(host_file: &Path) {
        let _ = std::fs::remove_file(path_for(host_file));
    }

    /// Returns the paths of this installation's toolsift configs that still exist.
    fn configs(&self) -> impl Iterator<Item = &PathBuf> {
        [&self.config].into_iter().chain(&self.project_configs).filter(|path| path.exists())
    }
}

/// Returns the host's name and the config's path for each toolsift config that `install` set a host up to
/// use.
pub fn configs_in_use() -> Vec<(String, PathBuf)> {
    let mut in_use = Vec::new();
    for receipt in all() {
        let host = if receipt.host.is_empty() { "a host" } else { &receipt.host };
        in_use.extend(receipt.configs().map(|path| (host.to_owned(), path.clone())));
    }
    in_use.sort_by(|(a, _), (b, _)| a.cmp(b));
    in_use
}

/// Returns the host that `install` set up to use a toolsift config, and how that host shows tools to its
/// model.
pub fn host_using(config: &Path) -> Option<(Host, ToolLoading)> {
    let config = dunce::canonicalize(config).ok()?;
    let is_wanted = |path: &PathBuf| dunce::canonicalize(path).is_ok_and(|path| path == config);
    let receipt = all().into_iter().find(|receipt| receipt.configs().any(is_wanted))?;
    let host = Host::from_name(&receipt.host)?;
    Some((host, host.layout(|layout| layout.root == receipt.root).tool_loading))
}

/// Returns the first of a host's usual config files that has a receipt from `install`.
pub fn installed_file(host: Host) -> Option<PathBuf> {
    let mut files = (host.files)().into_iter().filter_map(|file| std::path::absolute(file).ok());
    files.find(|file| path_for(file).exists())
}
