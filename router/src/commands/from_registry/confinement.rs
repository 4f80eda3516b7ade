//! Proposes a sandbox for a server from the MCP Registry. The Registry does not say which files and network
//! hosts a server needs, so they are inferred from the values that the server is given.

use std::{
    path::{Path, PathBuf},
    sync::LazyLock,
};

use anyhow::Result;
use indexmap::IndexSet;
use regex::Regex;
use reqwest::Url;
use serde_json::Value;
use toolsift_config::{NetworkHost, NetworkTarget};
use toolsift_core::approvals::real_path;
use toolsift_protocol::wire;
use toolsift_util::text;

use super::{PromptMode, answers::InputAnswers};
use crate::commands::{
    output::{prompt, say},
    servers::sandbox_rules,
};

/// Matches a URL, and captures its scheme.
static ADDRESS: LazyLock<Regex> = LazyLock::new(|| text::regex(r"(?i)\b([a-z][a-z0-9+]*)://[^\s,]*"));
/// Matches a key such as `DB_HOST`, whose value is the network host of a service that does not speak HTTP.
static DIRECT_HOST: LazyLock<Regex> = LazyLock::new(|| {
    let services =
        "pg|postgres|postgresql|mysql|mariadb|mssql|redis|mongo|mongodb|db|database|smtp|imap|ssh|ldap|mqtt";
    text::regex(&format!("(?i)(^|[_-])({services})[_-]?(host|hostname|server)$"))
});
/// Matches a key such as `CERT_FILE`, whose value is a file that a server only reads.
static READ_ONLY_FILE: LazyLock<Regex> = LazyLock::new(|| {
    text::regex(
        "(?i)(^|[_-])(key|keyfile|cert|certificate|ca|pem|credentials|secret)([_-](file|path|bundle))?$",
    )
});
/// The folders under the home folder in which other programs keep files. A proposed sandbox does not get
/// such a folder just to write one file there, even if the folder is empty now.
const SHARED_FOLDERS: [&str; 9] = [
    ".config",
    ".cache",
    ".local",
    ".local/share",
    ".local/state",
    ".ssh",
    "Desktop",
    "Documents",
    "Downloads",
];
/// The URL schemes that work in a sandbox, because they go through its HTTP proxy or name files.
const REACHABLE_SCHEMES: [&str; 9] = ["http", "https", "ws", "wss", "s3", "gs", "file", "sqlite", "duckdb"];
/// The extensions of database files. A database needs its whole folder, to write a journal beside its file.
const DATABASE_EXTENSIONS: [&str; 4] = ["db", "sqlite", "sqlite3", "duckdb"];

/// The paths and network hosts that a server seems to need in its sandbox.
#[derive(Default)]
struct SandboxNeeds {
    read: IndexSet<String>,
    write: IndexSet<String>,
    /// The loopback addresses that the server uses, which the network rule `*` does not cover.
    local_hosts: IndexSet<String>,
    /// The reasons that the proposed sandbox may not work. None justifies dropping the sandbox without asking.
    doubts: IndexSet<String>,
}

/// Returns the `sandbox` rules for the config entry `server`. Returns `None` if the user declines a sandbox,
/// or after printing why none can work. `hidden` lists the files that a sandbox would hide from the server.
pub async fn propose(
    server: &Value,
    answers: &InputAnswers,
    hidden: &[PathBuf],
    mode: PromptMode,
) -> Result<Option<Value>> {
    if let Some(obstacle) = obstacle(server, answers).await {
        say(format!("It cannot be put in a sandbox: {obstacle}"))?;
        return Ok(None);
    }
    let mut needs = SandboxNeeds::infer(server, answers);
    needs.doubt_closed_folders(hidden);
    if mode == PromptMode::Interactive {
        return ask(needs);
    }
    if !needs.doubts.is_empty() {
        let doubts = Vec::from_iter(needs.doubts).join("; ");
        bail_usage!(
            "nothing was added: {doubts}. Choose with --no-sandbox, or give its whole sandbox with --read, --write and --network '*'"
        );
    }
    needs.into_rules(Vec::new()).map(Some)
}

/// Returns the reason that a server cannot work in any sandbox, if there is one. Only this machine and the
/// user's own values count, so that a publisher cannot opt out of the sandbox.
async fn obstacle(server: &Value, answers: &InputAnswers) -> Option<String> {
    if let Err(error) = toolsift_sandbox::check().await {
        return Some(format!("{error:#}"));
    }
    if let Some((key, _)) = answers.given().find(|(_, value)| direct_scheme(&expanded(value)).is_some()) {
        let key = text::one_line(key);
        return Some(format!("{key} names a service that does not speak HTTP, the only way out of one."));
    }
    if server["command"] != "npx" {
        return None;
    }
    let (major, minor) = node_version().await.filter(|version| !honours_proxy(*version))?;
    Some(format!(
        "Node.js {major}.{minor} would have no network in one. That takes 22.21, or 24.5 and later."
    ))
}

/// Returns the major and minor version of the installed Node.js.
async fn node_version() -> Option<(u32, u32)> {
    let node =
        toolsift_platform::find_program("node", toolsift_platform::search_path().as_ref(), Path::new("."))?;
    let output = tokio::process::Command::new(node).arg("--version").output().await.ok()?;
    let text = text::from_bytes(output.stdout);
    let mut numbers = text.trim().strip_prefix('v')?.split('.');
    Some((numbers.next()?.parse().ok()?, numbers.next()?.parse().ok()?))
}

/// Returns true if this version of Node.js supports `NODE_USE_ENV_PROXY` for both `fetch` and `https.request`.
fn honours_proxy(version: (u32, u32)) -> bool {
    ((22, 21)..(23, 0)).contains(&version) || version >= (24, 5)
}

/// Expands the variables and the `~` in `value`, to predict the value that the server will receive.
fn expanded(value: &str) -> String {
    let environment = toolsift_platform::environment();
    let expanded =
        toolsift_config::expand(value, environment.home.as_deref(), |name| std::env::var(name).ok());
    environment.expand_tilde(expanded.unwrap_or_default())
}

/// Returns the scheme of the first URL in `value` that a sandbox's HTTP proxy cannot reach.
fn direct_scheme(value: &str) -> Option<String> {
    let mut schemes = ADDRESS.captures_iter(value).map(|address| address[1].to_lowercase());
    schemes.find(|scheme| !scheme.split('+').any(|part| REACHABLE_SCHEMES.contains(&part)))
}

/// Returns the host and port of the URL `address`, if that host is a loopback address.
fn local_host(address: &str) -> Option<String> {
    let url = Url::parse(address).ok()?;
    let target =
        NetworkTarget { port: Some(url.port_or_known_default()?), ..NetworkTarget::parse(url.host_str()?)? };
    let is_loopback = match &target.host {
        NetworkHost::Name(name) => name == "localhost",
        NetworkHost::Address(address) => address.is_loopback(),
    };
    is_loopback.then(|| target.to_string())
}

impl SandboxNeeds {
    /// Infers what a server's sandbox must allow: the loopback addresses in the server's config entry, and the
    /// paths that the user gave for the server's inputs.
    fn infer(server: &Value, answers: &InputAnswers) -> Self {
        let mut needs = Self::default();
        let env = wire::fields(&server["env"]).map(|(_, value)| value);
        for value in wire::items(&server["args"]).chain(env).filter_map(Value::as_str).map(expanded) {
            let local_hosts = ADDRESS.find_iter(&value).filter_map(|address| local_host(address.as_str()));
            needs.local_hosts.extend(local_hosts);
            if let Some(scheme) = direct_scheme(&value) {
                needs.doubt(format!("its entry has a {scheme}:// address, which a sandbox cannot reach"));
            }
        }
        // Only paths that the user gave are allowed into the sandbox, never paths that the publisher wrote.
        for (key, value) in answers.given() {
            // The publisher chose the key, so a key such as `DB_HOST` only raises a doubt and keeps the sandbox.
            if DIRECT_HOST.is_match(key) {
                let key = text::one_line(key);
                needs.doubt(format!(
                    "{key} may name a service that does not speak HTTP, which a sandbox cannot reach"
                ));
            }
            let value = expanded(value);
            let value =
                ["file://", "sqlite://"].iter().find_map(|start| value.strip_prefix(start)).unwrap_or(&value);
            let parts =
                if Path::new(value).exists() { vec![value] } else { value.split([',', ':']).collect() };
            // Splitting a URL at its colon leaves a part that starts with two slashes, which is not a path.
            let is_path =
                |part: &&str| Path::new(part).is_absolute() && (!part.starts_with("//") || *part == value);
            for part in parts.into_iter().filter(is_path) {
                needs.add_path(key, &Path::new(part).components().collect::<PathBuf>());
            }
        }
        needs
    }

    fn doubt(&mut self, reason: String) {
        self.doubts.insert(reason);
    }

    /// Adds `path`, the user's value for the input `key`, to the sandbox's `read` or `write` list. Records a
    /// doubt, which is a warning for the user, if writing would need the home folder, a shared folder or a
    /// missing folder. A file that the server may also write gets read access and a doubt.
    fn add_path(&mut self, key: &str, path: &Path) {
        // A path whose top folder does not exist, such as `/mcp` or `/api/v1`, is probably part of a URL.
        if !path.components().take(2).collect::<PathBuf>().exists() {
            return;
        }
        let home = std::env::home_dir().unwrap_or_default();
        let contains_home = |folder: &Path| Path::new(&real_path(&home)).starts_with(real_path(folder));
        let name = path.display().to_string();
        let extension = path.extension().unwrap_or_default();
        let is_database = DATABASE_EXTENSIONS.iter().any(|known| extension == *known);
        if path.is_dir() {
            if contains_home(path) {
                self.doubt(format!("to write {name}, it would have your whole home folder"));
            } else {
                self.write.insert(name);
            }
        } else if let Ok(file) = path.metadata()
            && !is_database
        {
            if !file.permissions().readonly() && !READ_ONLY_FILE.is_match(key) {
                self.doubt(format!("its entry does not say whether it writes {name}, or only reads it"));
            }
            self.read.insert(name);
        } else {
            let folder = path.parent().unwrap_or(path);
            let folder_name = folder.display().to_string();
            let is_shared = contains_home(folder)
                || SHARED_FOLDERS.iter().any(|shared| real_path(&home.join(shared)) == real_path(folder));
            if !folder.is_dir() {
                self.doubt(format!(
                    "to write {name}, it needs the folder {folder_name}, which you must make first"
                ));
            } else if is_shared || !is_alone_in_folder(path) {
                self.doubt(format!("to write {name}, it would have all of {folder_name}"));
            } else {
                self.write.insert(folder_name);
            }
        }
    }

    /// Records a doubt for each writable folder in which the server could not create files. On Linux, that
    /// is the nearest existing folder above each file that the sandbox hides.
    fn doubt_closed_folders(&mut self, hidden: &[PathBuf]) {
        for file in hidden.iter().filter(|_| cfg!(target_os = "linux")) {
            let real_file = PathBuf::from(real_path(file));
            let closed = real_file.ancestors().skip(1).find(|folder| folder.is_dir()).map(real_path);
            for folder in self.write.iter().filter(|folder| Some(real_path(Path::new(folder))) == closed) {
                let file = file.display();
                self.doubts.insert(format!(
                    "it could make no file directly in {folder}, because {file} is hidden from it"
                ));
            }
        }
    }

    /// Builds the `sandbox` rules. An empty `network` allows any remote host and the loopback addresses that
    /// the server uses.
    fn into_rules(self, mut network: Vec<String>) -> Result<Value> {
        if network.is_empty() {
            network = ["*".to_owned()].into_iter().chain(self.local_hosts).collect();
        }
        network.retain(|host| host != "none");
        sandbox_rules(&Vec::from_iter(self.read), &Vec::from_iter(self.write), &network)
    }
}

/// Returns true if the folder of `file` holds nothing but `file` and a database's journal files for it.
fn is_alone_in_folder(file: &Path) -> bool {
    let name = file.file_name().unwrap_or_default().to_string_lossy();
    let is_companion = |entry: std::fs::DirEntry| {
        let other = entry.file_name();
        let rest = other.to_str().and_then(|other| other.strip_prefix(&*name));
        rest.is_some_and(|rest| ["", "-journal", "-wal", "-shm", ".wal"].contains(&rest))
    };
    file.with_file_name("").read_dir().is_ok_and(|entries| entries.flatten().all(is_companion))
}

/// Asks the user whether to use a sandbox, and what else to allow in it. Returns `None` if the user declines.
fn ask(mut needs: SandboxNeeds) -> Result<Option<Value>> {
    for doubt in &needs.doubts {
        say(format!("It may not work in a sandbox: {doubt}."))?;
    }
    let answer = prompt("Run it in a sandbox? [Y/n]")?.unwrap_or_default().to_lowercase();
    if ["n", "no"].contains(&answer.as_str()) {
        return Ok(None);
    }
    needs.read.extend(ask_for_list("Folders that it may read, with commas between:")?);
    needs.write.extend(ask_for_list("Folders that it may write, with commas between:")?);
    let network = ask_for_list("Hosts that it may reach, with commas between, or none [any]:")?;
    needs.into_rules(network).map(Some)
}

fn ask_for_list(question: &str) -> Result<Vec<String>> {
    let line = prompt(question)?.unwrap_or_default();
    Ok(line.split([',', '，']).map(|item| item.trim().to_owned()).filter(|item| !item.is_empty()).collect())
}
