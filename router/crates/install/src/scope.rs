//! One list of servers in a host's file, with the config that they move to.

use std::path::{Path, PathBuf};

use anyhow::Result;
use serde_json::Value;
use toolsift_config::{Editable, Member, dialect};
use toolsift_hosts::{Host, Layout};
use toolsift_protocol::wire;
use toolsift_util::{files, fingerprint};

use super::{ENTRY, Move, file::HostFile};

/// A project's entry has another name, or it would hide the user's.
const PROJECT_ENTRY: &str = "toolsift-project";
/// The servers that a project shares with all who work on it.
pub const SHARED_FILE: &str = ".mcp.json";

pub struct Scope {
    root: Vec<String>,
    pub layout: Layout,
    /// What toolsift is called there.
    pub entry: &'static str,
    pub config: PathBuf,
    pub is_installed: bool,
    /// The project's folder, if this is a project's own list.
    pub project: Option<PathBuf>,
}

impl Scope {
    /// The user's own list, then each project's. `config` is what the user asked for.
    pub fn all(host: Host, whole: &Value, config: Option<&Path>) -> Result<Vec<Self>> {
        let at = |root: &[&str]| root.iter().fold(whole, |value, key| &value[key]);
        let layout = host.layout(|layout| at(layout.root).is_object() && !dialect::is_entry(at(layout.root)));
        let root = layout.root;
        // Each host has its own config, or one would reach the other's servers.
        let default = toolsift_platform::environment().default_config;
        let free = |stem: &str| {
            let name = |n| if n == 1 { format!("{stem}.json") } else { format!("{stem}-{n}.json") };
            (1..).map(|n| default.with_file_name(name(n))).find(|path| !path.exists()).unwrap_or_default()
        };
        let own = config
            .map(Path::to_owned)
            .or_else(|| Some(default.clone()).filter(|path| at(root).get(ENTRY).is_some() || !path.exists()))
            .unwrap_or_else(|| free(host.name));
        let mut scopes = vec![Self::new(layout, root, at(root), ENTRY, own, None)?];
        for (folder, project) in wire::fields(&whole["projects"]).filter(|_| host.lists_projects) {
            if wire::fields(&project["mcpServers"]).next().is_some() {
                let config = free(&format!("{host}-{}", &fingerprint(folder.as_str().into())[..8]));
                let root = ["projects", folder, "mcpServers"];
                scopes.push(Self::new(layout, &root, at(&root), PROJECT_ENTRY, config, Some(folder.into()))?);
            }
        }
        Ok(scopes)
    }

    fn new(
        layout: Layout,
        root: &[&str],
        servers: &Value,
        entry: &'static str,
        config: PathBuf,
        project: Option<PathBuf>,
    ) -> Result<Self> {
        let args = dialect::common_form(&servers[entry])
            .get("args")
            .and_then(Value::as_array)
            .cloned()
            .unwrap_or_default();
        let in_use = args.windows(2).find(|pair| pair[0] == "--config").and_then(|pair| pair[1].as_str());
        Ok(Self {
            root: root.iter().map(|key| (*key).to_owned()).collect(),
            layout,
            entry,
            config: std::path::absolute(in_use.map_or(config, PathBuf::from))?,
            is_installed: servers.get(entry).is_some(),
            project,
        })
    }

    pub fn root(&self) -> Vec<&str> {
        self.root.iter().map(String::as_str).collect()
    }

    /// Whether the host will use its config, once `planned` is applied.
    pub fn is_in_use(&self, planned: &Move) -> bool {
        self.is_installed || planned.changes_config()
    }

    pub fn servers(&self, file: &HostFile) -> Result<Vec<Member>> {
        Ok(file.members(&self.root())?.into_iter().filter(|member| member.key != self.entry).collect())
    }

    pub fn read_config(&self) -> Result<Editable> {
        Ok(Editable(match self.config.exists() {
            true => files::read_exactly(&self.config)?,
            false => "{\n  \"mcpServers\": {}\n}\n".into(),
        }))
    }

    /// The names in the project's shared file, which this scope's servers hide.
    pub fn hidden_names(&self) -> Vec<String> {
        self.project.as_deref().map(shared_servers).unwrap_or_default()
    }
}

/// The names of the servers in a project's shared file.
pub fn shared_servers(project: &Path) -> Vec<String> {
    let text = files::read_exactly(&project.join(SHARED_FILE)).ok();
    let servers = text.and_then(|text| Editable(text).members(&["mcpServers"]).ok());
    servers.into_iter().flatten().map(|server| server.key).collect()
}
