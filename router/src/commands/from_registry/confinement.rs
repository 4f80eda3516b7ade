//! Proposing a sandbox in which a Registry's server can work. An entry does not say what its server
//! needs, so that is read from the values that the server is given.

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
use toolsift_protocol::wire;
use toolsift_util::text;

use super::{Mode, answers::Answers};
use crate::commands::{
    output::{prompt, say},
    servers::sandbox_rules,
};

static ADDRESS: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(?i)\b([a-z][a-z0-9+]*)://[^\s,]*").expect("this pattern is valid"));
/// The names of values that give the host of a service which does not speak HTTP.
static DIRECT_HOST: LazyLock<Regex> = LazyLock::new(|| {
    let services =
        "pg|postgres|postgresql|mysql|mariadb|mssql|redis|mongo|mongodb|db|database|smtp|imap|ssh|ldap|mqtt";
    Regex::new(&format!("(?i)(^|[_-])({services})[_-]?(host|hostname|server)$"))
        .expect("this pattern is valid")
});
/// The names of values that give a file which is only ever read.
static READ_ONLY_FILE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(
        "(?i)(^|[_-])(key|keyfile|cert|certificate|ca|pem|credentials|secret)([_-](file|path|bundle))?$",
    )
    .expect("this pattern is valid")
});
/// Other programs keep their files in these folders of a home, so one that is empty now will not stay so.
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
/// The schemes of addresses that are reached through an HTTP proxy, or are files.
const REACHABLE_SCHEMES: [&str; 9] = ["http", "https", "ws", "wss", "s3", "gs", "file", "sqlite", "duckdb"];
/// A database keeps its journal beside its file.
const DATABASE_EXTENSIONS: [&str; 4] = ["db", "sqlite", "sqlite3", "duckdb"];

#[derive(Default)]
struct Needs {
    read: IndexSet<String>,
    write: IndexSet<String>,
    /// Addresses on this machine, which `*` does not cover.
    local_hosts: IndexSet<String>,
    /// What stands against this sandbox, and is not reason enough to do without one unasked.
    doubts: IndexSet<String>,
}

/// The `sandbox` for the entry `server`. None if it is to have none, and then the user has been told why.
/// `hidden` are the files that the sandbox would keep from it.
pub async fn propose(
    server: &Value,
    answers: &Answers,
    hidden: &[PathBuf],
    mode: Mode,
) -> Result<Option<Value>> {
    if let Some(obstacle) = obstacle(server, answers).await {
        say(format!("It cannot be put in a sandbox: {obstacle}"))?;
        return Ok(None);
    }
    let mut needs = Needs::of(server, answers);
    needs.doubt_closed_folders(hidden);
    if mode == Mode::Asking {
        return ask(needs);
    }
    if !needs.doubts.is_empty() {
        let doubts = Vec::from_iter(needs.doubts).join("; ");
        bail_usage!(
            "nothing was added: {doubts}. Choose with --no-sandbox, or give its whole sandbox with --read, --write and --network '*'"
        );
    }
    let network: Vec<_> = ["*".to_owned()].into_iter().chain(needs.local_hosts).collect();
    sandbox_rules(&Vec::from_iter(needs.read), &Vec::from_iter(needs.write), &network).map(Some)
}

/// Why the server cannot work in a sandbox. Only this system and the user's own values count, so a publisher cannot opt out.
async fn obstacle(server: &Value, answers: &Answers) -> Option<String> {
    if let Err(error) = toolsift_sandbox::check().await {
        return Some(format!("{error:#}"));
    }
    if let Some((key, _)) = answers.given().find(|(_, value)| direct_scheme(&expanded(value)).is_some()) {
        return Some(format!(
            "{} names a service that does not speak HTTP, the only way out of one.",
            text::one_line(key)
        ));
    }
    if server["command"] != "npx" {
        return None;
    }
    let version = node_version().await.filter(|version| !honours_proxy(*version))?;
    Some(format!(
        "Node.js {}.{} would have no network in one. That takes 22.21, or 24.5 and later.",
        version.0, version.1
    ))
}

async fn node_version() -> Option<(u32, u32)> {
    let node =
        toolsift_platform::find_program("node", toolsift_platform::search_path().as_ref(), Path::new("."))?;
    let output = tokio::process::Command::new(node).arg("--version").output().await.ok()?;
    let text = text::from_bytes(output.stdout);
    let mut numbers = text.trim().strip_prefix('v')?.split('.');
    Some((numbers.next()?.parse().ok()?, numbers.next()?.parse().ok()?))
}

/// These versions have `NODE_USE_ENV_PROXY` for both `fetch` and `https.request`.
fn honours_proxy(version: (u32, u32)) -> bool {
    ((22, 21)..(23, 0)).contains(&version) || version >= (24, 5)
}

/// `value` as the server will get it, as far as can be told now.
fn expanded(value: &str) -> String {
    let environment = toolsift_platform::environment();
    let expanded =
        toolsift_config::expand(value, environment.home.as_deref(), |name| std::env::var(name).ok());
    environment.expand_tilde(expanded.unwrap_or_default())
}

/// The scheme of an address in `value` that no HTTP proxy reaches.
fn direct_scheme(value: &str) -> Option<String> {
    let mut schemes = ADDRESS.captures_iter(value).map(|address| address[1].to_lowercase());
    schemes.find(|scheme| !scheme.split('+').any(|part| REACHABLE_SCHEMES.contains(&part)))
}

/// The host and port of `address`, if it is on loopback.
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

impl Needs {
    fn of(server: &Value, answers: &Answers) -> Self {
        let mut needs = Self::default();
        let env = wire::object(server["env"].clone());
        for value in wire::items(&server["args"]).chain(env.values()).filter_map(Value::as_str).map(expanded)
        {
            needs
                .local_hosts
                .extend(ADDRESS.find_iter(&value).filter_map(|address| local_host(address.as_str())));
            if let Some(scheme) = direct_scheme(&value) {
                needs
                    .doubts
                    .insert(format!("its entry has a {scheme}:// address, which a sandbox cannot reach"));
            }
        }
        // A path in the Registry's own text lets nothing in.
        for (key, value) in answers.given() {
            // The publisher has chosen the name, so it is no reason to do without a sandbox.
            if DIRECT_HOST.is_match(key) {
                let key = text::one_line(key);
                needs.doubts.insert(format!(
                    "{key} may name a service that does not speak HTTP, which a sandbox cannot reach"
                ));
            }
            let value = expanded(value);
            let value =
                ["file://", "sqlite://"].iter().find_map(|start| value.strip_prefix(start)).unwrap_or(&value);
            let parts =
                if Path::new(value).exists() { vec![value] } else { value.split([',', ':']).collect() };
            // What follows the colon of a web address starts with two slashes.
            let is_path =
                |part: &&str| Path::new(part).is_absolute() && (!part.starts_with("//") || *part == value);
            for part in parts.into_iter().filter(is_path) {
                needs.add_path(key, &Path::new(part).components().collect::<PathBuf>());
            }
        }
        needs
    }

    /// Lets in no more of the user's files than the value of `key` names.
    fn add_path(&mut self, key: &str, path: &Path) {
        // `/mcp` and `/api/v1` are more likely the paths of web addresses.
        if !path.components().take(2).collect::<PathBuf>().exists() {
            return;
        }
        let home = real(&std::env::home_dir().unwrap_or_default());
        let name = path.display().to_string();
        let is_database = path
            .extension()
            .is_some_and(|extension| DATABASE_EXTENSIONS.iter().any(|known| extension == *known));
        if path.is_dir() {
            if home.starts_with(real(path)) {
                self.doubts.insert(format!("to write {name}, it would have your whole home folder"));
            } else {
                self.write.insert(name);
            }
        } else if let Ok(file) = path.metadata()
            && !is_database
        {
            if !file.permissions().readonly() && !READ_ONLY_FILE.is_match(key) {
                self.doubts
                    .insert(format!("its entry does not say whether it writes {name}, or only reads it"));
            }
            self.read.insert(name);
        } else {
            let folder = path.parent().unwrap_or(path);
            let folder_name = folder.display().to_string();
            let real_folder = real(folder);
            let is_shared = home.starts_with(&real_folder)
                || SHARED_FOLDERS.iter().any(|shared| real(&home.join(shared)) == real_folder);
            if !folder.is_dir() {
                self.doubts.insert(format!(
                    "to write {name}, it needs the folder {folder_name}, which you must make first"
                ));
            } else if is_shared || !is_alone_in_folder(path) {
                self.doubts.insert(format!("to write {name}, it would have all of {folder_name}"));
            } else {
                self.write.insert(folder_name);
            }
        }
    }

    /// On Linux, a folder takes no new files if a hidden file, or the first missing folder on the way to one, is in it.
    fn doubt_closed_folders(&mut self, hidden: &[PathBuf]) {
        for file in hidden.iter().filter(|_| cfg!(target_os = "linux")) {
            let closed = real(file).ancestors().skip(1).find(|folder| folder.is_dir()).map(real);
            for folder in self.write.iter().filter(|folder| Some(real(Path::new(folder))) == closed) {
                let file = file.display();
                self.doubts.insert(format!(
                    "it could make no file directly in {folder}, because {file} is hidden from it"
                ));
            }
        }
    }
}

fn real(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or_else(|_| path.into())
}

/// True if the folder around `file` holds nothing but that and the likes of its journal.
fn is_alone_in_folder(file: &Path) -> bool {
    let name = file.file_name().unwrap_or_default().to_string_lossy();
    let is_companion = |entry: std::fs::DirEntry| {
        let other = entry.file_name();
        let rest = other.to_str().and_then(|other| other.strip_prefix(&*name));
        rest.is_some_and(|rest| ["", "-journal", "-wal", "-shm", ".wal"].contains(&rest))
    };
    file.with_file_name("").read_dir().is_ok_and(|entries| entries.flatten().all(is_companion))
}

fn ask(mut needs: Needs) -> Result<Option<Value>> {
    for doubt in &needs.doubts {
        say(format!("It may not work in a sandbox: {doubt}."))?;
    }
    let answer = prompt("Run it in a sandbox? [Y/n]")?.unwrap_or_default().to_lowercase();
    if ["n", "no"].contains(&answer.as_str()) {
        return Ok(None);
    }
    needs.read.extend(ask_for_list("Folders that it may read, with commas between:")?);
    needs.write.extend(ask_for_list("Folders that it may write, with commas between:")?);
    let mut network = ask_for_list("Hosts that it may reach, with commas between, or none [any]:")?;
    if network.is_empty() {
        network = ["*".to_owned()].into_iter().chain(needs.local_hosts).collect();
    }
    network.retain(|host| host != "none");
    sandbox_rules(&Vec::from_iter(needs.read), &Vec::from_iter(needs.write), &network).map(Some)
}

fn ask_for_list(question: &str) -> Result<Vec<String>> {
    let line = prompt(question)?.unwrap_or_default();
    Ok(line.split([',', '，']).map(|item| item.trim().to_owned()).filter(|item| !item.is_empty()).collect())
}
