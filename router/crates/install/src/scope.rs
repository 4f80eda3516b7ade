//! One list of servers in a host's file, the user's or a project's, and the toolsift config that its servers
//! move to.

use std::path::{Path, PathBuf};

use anyhow::Result;
use serde_json::Value;
use toolsift_config::{JsoncFile, Member, dialect, dialect::value_at};
use toolsift_hosts::{Host, HostLayout};
use toolsift_protocol::wire;
use toolsift_util::{files, fingerprint};

use super::{ConfigChange, ENTRY, HostFile, SERVERS};

/// The name of toolsift's entry in a project's list. With the usual name, it would hide the user's entry.
const PROJECT_ENTRY: &str = "toolsift-project";
/// The name of the file in which a project lists the servers that all its developers share.
pub const SHARED_FILE: &str = ".mcp.json";

/// One list of servers in a host's file.
pub struct ServerScope {
    /// The keys that lead to the list in the host's file.
    root: Vec<String>,
    pub layout: HostLayout,
    /// The name of toolsift's entry in the list.
    pub entry_name: &'static str,
    /// The path of the toolsift config that the list's servers move to.
    pub config: PathBuf,
    /// True if the list already has toolsift's entry.
    pub is_installed: bool,
    /// The project's folder, or `None` for the user's own list.
    pub project: Option<PathBuf>,
}

impl ServerScope {
    /// Returns the user's list of servers in a host's file, followed by each project's list. `config` is the
    /// toolsift config that the user chose with `--config`.
    pub(super) fn all(host: Host, file: &Value, config: Option<&Path>) -> Result<Vec<Self>> {
        let lists_servers = |value: &Value| value.is_object() && !dialect::is_entry(value);
        let layout = host.layout(|layout| lists_servers(value_at(file, layout.root)));
        let scope = |root: &[&str], project: Option<PathBuf>, config: PathBuf| -> Result<Self> {
            let entry = if project.is_some() { PROJECT_ENTRY } else { ENTRY };
            let installed = value_at(file, root).get(entry);
            Ok(Self {
                root: root.iter().map(|key| (*key).to_owned()).collect(),
                layout,
                entry_name: entry,
                config: std::path::absolute(installed.and_then(config_argument).unwrap_or(config))?,
                is_installed: installed.is_some(),
                project,
            })
        };
        // Each host and each project gets its own config, so that none can reach another's servers.
        let default = toolsift_platform::environment().default_config;
        let unused_path = |stem: &str| {
            let name = |n| if n == 1 { format!("{stem}.json") } else { format!("{stem}-{n}.json") };
            (1..).map(|n| default.with_file_name(name(n))).find(|path| !path.exists()).unwrap_or_default()
        };
        let user_config = match config {
            Some(chosen) => chosen.to_owned(),
            None if value_at(file, layout.root).get(ENTRY).is_some() || !default.exists() => default.clone(),
            None => unused_path(host.name),
        };
        let mut scopes = vec![scope(layout.root, None, user_config)?];
        for (folder, project) in wire::fields(&file["projects"]) {
            if host.lists_projects && wire::fields(&project["mcpServers"]).next().is_some() {
                let config = unused_path(&format!("{host}-{}", &fingerprint(folder.as_str().into())[..8]));
                scopes.push(scope(&["projects", folder, "mcpServers"], Some(folder.into()), config)?);
            }
        }
        Ok(scopes)
    }

    /// Returns the keys that lead to this list in the host's file.
    pub fn root(&self) -> Vec<&str> {
        self.root.iter().map(String::as_str).collect()
    }

    /// Returns true if the host will start toolsift on this scope's config once the planned change is
    /// applied.
    pub fn is_in_use(&self, planned: &ConfigChange) -> bool {
        self.is_installed || planned.changes_config()
    }

    /// Returns this list's servers in a host's file, without toolsift's own entry.
    pub(super) fn servers(&self, file: &HostFile) -> Result<Vec<Member>> {
        Ok(file.members(&self.root())?.into_iter().filter(|member| member.key != self.entry_name).collect())
    }

    /// Reads this scope's toolsift config. A config that does not exist yet is read as one with no servers.
    pub fn read_config(&self) -> Result<JsoncFile> {
        let empty = "{\n  \"mcpServers\": {}\n}\n";
        Ok(JsoncFile(if self.config.exists() { files::read_exactly(&self.config)? } else { empty.into() }))
    }

    /// Returns the names of the servers in the project's `.mcp.json`. A server in this list hides a shared
    /// server of the same name.
    pub(super) fn shared_names(&self) -> Vec<String> {
        self.project.as_deref().map(shared_servers).unwrap_or_default()
    }
}

/// Returns the path that follows `--config` in the arguments of toolsift's entry.
fn config_argument(entry: &Value) -> Option<PathBuf> {
    let entry = dialect::common_form(entry);
    Some(wire::items(&entry["args"]).skip_while(|arg| *arg != "--config").nth(1)?.as_str()?.into())
}

/// Returns the names of the servers in a project's `.mcp.json`.
pub fn shared_servers(project: &Path) -> Vec<String> {
    let servers =
        files::read_exactly(&project.join(SHARED_FILE)).and_then(|text| JsoncFile(text).members(SERVERS));
    servers.into_iter().flatten().map(|server| server.key).collect()
}
