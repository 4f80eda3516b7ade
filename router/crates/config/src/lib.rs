//! The `mcpServers` file that users already have, and the `toolsift` object beside it.

mod database;
pub mod dialect;
mod document;
mod edit;
mod env_file;
mod environment;
mod expand;
mod expander;
mod filters;
mod oauth;
mod recursion;
mod sandbox;
mod server;
mod settings;
mod switches;
mod values;

use std::{
    collections::HashSet,
    hash::{DefaultHasher, Hasher},
    path::{Path, PathBuf},
    sync::Arc,
};

pub use database::{Address, Check, Trust};
use document::{Document, Problem};
pub use document::{is_toml, parse_toml};
pub use edit::{Editable, Member};
pub use env_file::parse as parse_env_file;
pub use environment::Environment;
pub use expand::{KEYCHAIN_REFERENCE, expand, key_reference, variables_in};
use filters::Filters;
pub use filters::{excluded_tools, is_filter, is_turned_off};
pub use oauth::OAuthSettings;
pub use recursion::ANCESTORS;
pub use sandbox::{Host, HostRule, Sandbox, SandboxSettings, Target};
use serde::Deserialize;
use serde_json::Value;
pub use server::{Remote, RemoteKind, ServerConfig, Stdio, Transport};
pub use settings::*;
use toolsift_secrets::Secrets;
use toolsift_util::{limits, text};
pub use values::{Hidden, Network, Rate, Span};

/// Rules. Outside the `toolsift` object they would be taken for a host's keys, and silently ignored.
const RULE_KEYS: [&str; 8] =
    ["allow", "deny", "confirm", "confirmWrites", "readOnly", "pin", "holdChangedTools", "trustAnnotations"];

/// Finding the line of each takes a pass over the file.
const MOST_BAD_ENTRIES: usize = 32;

/// A checked configuration.
#[derive(Debug, Clone, Default)]
pub struct Config {
    pub path: Option<PathBuf>,
    pub servers: Vec<Arc<ServerConfig>>,
    /// Entries that are not used, each with the reason.
    pub skipped: Vec<(String, Skipped)>,
    pub settings: Arc<Settings>,
    /// The profile that commands work in.
    pub profile: Option<String>,
    /// Each file that was read for it, with its [`Self::stamp`] from just before.
    pub stamps: Vec<(PathBuf, Option<u64>)>,
}

#[derive(Debug, Clone, Copy)]
pub enum Skipped {
    Disabled,
    IsThisProxy,
    IsHostsOwn,
}

#[derive(Deserialize)]
struct File {
    #[serde(default)]
    toolsift: Settings,
}

impl Config {
    pub fn read(path: &Path, environment: &Environment) -> anyhow::Result<Self> {
        let stamp = Self::stamp(path);
        if path.metadata().is_ok_and(|file| file.len() > limits::CONFIG_BYTES) {
            let limit = limits::CONFIG_BYTES >> 20;
            anyhow::bail!("{} is larger than the limit of {limit} MiB", path.display());
        }
        // A config from a pipe has no stamp, and cannot be read again when a key changes.
        let marker = environment.keychain_marker.clone().filter(|_| stamp.is_some());
        let marker = marker.map(|marker| (marker.clone(), Self::stamp(&marker)));
        let mut config = Self::parse(path, text::read_file(path)?, environment)?;
        config.stamps.extend(marker);
        config.stamps.extend(config.path.clone().map(|path| (path, stamp)));
        Ok(config)
    }

    /// A config with no servers, which a running process replaces once there is a file at `path`.
    pub fn awaiting(path: PathBuf) -> Self {
        Self { stamps: vec![(path.clone(), None)], path: Some(path), ..Self::default() }
    }

    pub fn parse(path: &Path, text: String, environment: &Environment) -> anyhow::Result<Self> {
        let mut document = Document::new(path, text)?;
        let given = std::path::absolute(path).ok();
        let path = dunce::canonicalize(path).unwrap_or_else(|_| path.to_owned());
        if recursion::ancestors(environment).contains(&path) {
            tracing::warn!("started by a toolsift with the same config; serving nothing");
            return Ok(Self {
                settings: Settings { mode: Mode::All, ..Default::default() }.into(),
                ..Default::default()
            });
        }
        let config = Self::from_document(&mut document, &path, environment);
        let config = config.map_err(|problem| document.explain(&problem))?;
        // Not the resolved path: a deployment may update the file by moving a link.
        let mut config = Self { path: given, ..config };
        config.confine(&document, &path, environment).map_err(|problem| document.explain(&problem))?;
        Ok(config)
    }

    /// The servers in the file at `path` that would log in at `url`, those that are switched off included.
    pub fn names_at(url: &url::Url, path: &Path, environment: &Environment) -> Vec<String> {
        let Ok(document) = text::read_file(path).and_then(|text| Document::new(path, text)) else {
            return Vec::new();
        };
        let name_if_at_url = |(_, name, written): Written| {
            let entry = dialect::common_form(written);
            let parsed: server::Entry = document::parse(&entry).ok()?;
            let server = parsed.check(name, &entry, Filters::default(), path, environment).ok()?;
            server.remote().filter(|remote| remote.url == *url && !remote.has_authorization())?;
            Some(server.name)
        };
        entries(&document).unwrap_or_default().into_iter().filter_map(name_if_at_url).collect()
    }

    /// The secrets of every entry, and of toolsift's own settings.
    pub fn secrets(&self) -> Secrets {
        let mut secrets = Secrets::default();
        let Settings { http, embedding, registry, store, .. } = &*self.settings;
        for key in http.tokens.values().map(|token| &token.token).chain(&embedding.api_key) {
            secrets.add(&key.0);
        }
        secrets.add(store.as_ref().and_then(Address::password).unwrap_or_default());
        let mut in_urls = Secrets::default();
        for url in embedding.url.iter().chain(registry) {
            in_urls.add_named("", &url.0);
        }
        for found in self.servers.iter().map(|server| &server.secrets).chain([&in_urls]) {
            secrets.extend(found);
        }
        secrets
    }

    /// A hash of the file. Its time and size would not do: a swapped link or a copy may keep both.
    pub fn stamp(path: &Path) -> Option<u64> {
        // A pipe can be read only once.
        path.metadata().ok().filter(|file| file.is_file() && file.len() <= limits::CONFIG_BYTES)?;
        let mut hasher = DefaultHasher::new();
        hasher.write(&std::fs::read(path).ok()?);
        Some(hasher.finish())
    }

    fn from_document(
        document: &mut Document,
        path: &Path,
        environment: &Environment,
    ) -> Result<Self, Problem> {
        // Other top-level keys are the host's. A misspelt "toolsift" would drop its rules unseen.
        if let Some(key) = document.keys().find(|key| {
            *key != "toolsift" && strsim::damerau_levenshtein(&key.to_lowercase(), "toolsift") <= 2
        }) {
            return Err(Problem::at([key], "unknown key; did you mean \"toolsift\"?"));
        }
        let has_tokens = |key: &str| key == "http" && !document.get(key)["tokens"].is_null();
        let is_store = |key: &str| key == "store" && document.get(key).as_str().is_some();
        if let Some(key) =
            document.keys().find(|key| RULE_KEYS.contains(key) || has_tokens(key) || is_store(key))
        {
            return Err(Problem::at([key], "this belongs inside the \"toolsift\" object"));
        }
        expand_settings(document, environment)?;
        let File { toolsift: settings } = document.parse()?;
        let entries = entries(document)?;
        check_references(&settings, &entries.iter().map(|(_, name, _)| name.as_str()).collect::<Vec<_>>())?;
        let (mut config, mut problems) =
            (Self { settings: settings.into(), ..Default::default() }, Vec::new());
        let mut named = document.variables();
        named.retain(|name| (environment.variable)(name).is_some());
        for (root, name, written) in entries {
            let mut entry = dialect::common_form(written);
            if root.last() == Some(&"servers") && !written["command"].is_array() {
                dialect::append_path(&mut entry);
            }
            match read_entry(name, &entry, document.value(), path, environment) {
                Ok(Ok(mut server)) => {
                    config.stamps.extend(server.env_file.take());
                    if let Ok(Transport::Stdio(child)) = &mut server.transport {
                        child.inherits_all_but =
                            config.settings.inherit_env.contains(name).then(|| named.clone());
                    }
                    config.servers.push(Arc::new(server));
                }
                Ok(Err(why)) => config.skipped.push((name.clone(), why)),
                Err(problem) => {
                    problems.push((name, problem.inside(root.iter().copied().chain([name.as_str()]))))
                }
            }
        }
        // A few bad entries fail alone. A file with nothing else, or with many, is more likely the wrong file.
        if !problems.is_empty() && (config.servers.is_empty() || problems.len() > MOST_BAD_ENTRIES) {
            return Err(problems.swap_remove(0).1);
        }
        let fail = |(name, problem): (&String, _)| {
            ServerConfig::unusable(name, document.explain(&problem).to_string())
        };
        config.servers.extend(problems.into_iter().map(fail).map(Arc::new));
        Ok(config)
    }

    /// Makes each `sandbox` a part of its server's entry, so that a change to it restarts the server.
    fn confine(
        &mut self,
        document: &Document,
        path: &Path,
        environment: &Environment,
    ) -> Result<(), Problem> {
        let all: Vec<_> = self.settings.servers.values().flat_map(|server| &server.sandbox).collect();
        if all.is_empty() {
            return Ok(());
        }
        let resolved = all.iter().filter_map(|settings| settings.resolve(path, environment).ok());
        let all_writable: Vec<_> = resolved.flat_map(|sandbox| sandbox.write).collect();
        let of_entries = entries(document)?
            .into_iter()
            .flat_map(|(.., entry)| sandbox::secret_files(entry, path, environment));
        // The config as it was named too, since that is the path that a reload follows.
        let secret_files: Vec<_> = self.path.clone().into_iter().chain(of_entries).collect();
        for server in &mut self.servers {
            let Some(settings) = self.settings.server(&server.name).sandbox else { continue };
            let server = Arc::make_mut(server);
            match (&mut server.transport, settings.resolve(path, environment)) {
                (Ok(Transport::Stdio(child)), Ok(mut sandbox)) => {
                    sandbox.config_files.extend(secret_files.clone());
                    sandbox.all_writable.clone_from(&all_writable);
                    child.sandbox = Some(sandbox.into());
                }
                (Ok(Transport::Remote(_)), _) => {
                    let keys = ["toolsift", "servers", &server.name, "sandbox"];
                    return Err(Problem::at(keys, "only a server with a \"command\" can be confined"));
                }
                (transport @ Ok(_), Err(missing)) => *transport = Err(missing),
                (Err(_), _) => {}
            }
        }
        Ok(())
    }
}

type Written<'a> = (&'static [&'static str], &'a String, &'a Value);

/// Each server's name and entry, with the keys that lead to them.
fn entries(document: &Document) -> Result<Vec<Written<'_>>, Problem> {
    let (mut entries, mut names, roots) = (Vec::new(), HashSet::new(), dialect::roots(document.value()));
    if roots.is_empty() {
        let similar = text::nearest("mcpServers", document.keys(), 1);
        return Err(Problem::at(similar, "there is no \"mcpServers\" object"));
    }
    for root in roots {
        let servers = root.iter().fold(document.value(), |value, key| &value[key]).as_object();
        for (name, entry) in servers.ok_or_else(|| Problem::at(root.iter().copied(), "expected an object"))? {
            // These two places hold other things too.
            if matches!(root, [] | ["mcp"]) && !dialect::is_entry(entry) {
                continue;
            }
            if !names.insert(name) {
                return Err(Problem::at(
                    root.iter().copied().chain([name.as_str()]),
                    "another server has this name",
                ));
            }
            entries.push((root, name, entry));
        }
    }
    Ok(entries)
}

/// `entry` is in the common form, and `whole` is all that its file holds.
fn read_entry(
    name: &str,
    entry: &Value,
    whole: &Value,
    file: &Path,
    environment: &Environment,
) -> Result<Result<ServerConfig, Skipped>, Problem> {
    let parsed: server::Entry = document::parse(entry)?;
    if parsed.is_disabled() || filters::is_turned_off(whole, name) {
        return Ok(Err(Skipped::Disabled));
    }
    if dialect::is_hosts_own(entry) {
        return Ok(Err(Skipped::IsHostsOwn));
    }
    // Other hosts have a "sandbox" of their own, without these keys.
    let is_ours = |rules: &toolsift_protocol::wire::Object| {
        rules.is_empty() || ["read", "write", "network"].iter().any(|key| rules.contains_key(*key))
    };
    if entry["sandbox"].as_object().is_some_and(is_ours) {
        return Err(Problem::at(["sandbox"], format!("this belongs in toolsift.servers.{name}")));
    }
    if let Some(key) = RULE_KEYS.into_iter().find(|key| !entry[key].is_null()) {
        return Err(Problem::at([key], "this belongs inside the \"toolsift\" object"));
    }
    let server = parsed.check(name, entry, Filters::read(whole, name, entry)?, file, environment)?;
    Ok(if recursion::is_this_proxy(&server, file) { Err(Skipped::IsThisProxy) } else { Ok(server) })
}

/// Why a host's entry would not work behind toolsift as it does in the host, if it would not.
/// `whole` is all that its `file` holds.
pub fn why_unusable(
    server: &Member,
    whole: &Value,
    file: &Path,
    environment: &Environment,
) -> Option<String> {
    if filters::is_turned_off(whole, &server.key) {
        return Some("the host has it turned off".into());
    }
    let entry = dialect::common_form(&server.value);
    if let Some(variable) = expand::host_variable_in(&entry.to_string()) {
        return Some(format!("only the host can fill in ${{{variable}}}"));
    }
    if let Some(key) = RULE_KEYS.into_iter().find(|key| !server.value[key].is_null()) {
        return Some(format!("only the host can apply its \"{key}\""));
    }
    match read_entry(&server.key, &entry, whole, file, environment) {
        Ok(Ok(_) | Err(Skipped::Disabled)) => None,
        Ok(Err(Skipped::IsThisProxy)) => Some("it is toolsift itself".into()),
        Ok(Err(Skipped::IsHostsOwn)) => {
            Some("the host itself provides it, so it has no command or URL".into())
        }
        Err(problem) => Some(format!("toolsift cannot run it: {}", problem.message)),
    }
}

/// Fills in the variables of the settings that may hold a secret.
fn expand_settings(document: &mut Document, environment: &Environment) -> Result<(), Problem> {
    let tokens = toolsift_protocol::wire::object(document.get("toolsift")["http"]["tokens"].clone());
    let tokens = tokens.keys().map(|name| vec!["http", "tokens", name, "token"]);
    let expand =
        |text: &str| expand::try_expand(text, environment.home.as_deref(), |name| environment.look_up(name));
    let mut paths = [vec!["store"], vec!["registry"], vec!["embedding", "url"], vec!["embedding", "apiKey"]]
        .into_iter()
        .chain(tokens);
    paths.try_for_each(|keys| document.rewrite(&[&["toolsift"], &keys[..]].concat(), expand))
}

/// Checks that the names which settings use exist.
fn check_references(settings: &Settings, servers: &[&str]) -> Result<(), Problem> {
    let profiles: Vec<_> = settings.profiles.keys().map(String::as_str).collect();
    let known = |kind: &str, name: &str, names: &[&str], keys: &[&str]| {
        let problem = || {
            let hint = text::did_you_mean(name, names.iter().copied());
            Problem::at(keys.iter().copied(), format!("no {kind} has this name{hint}"))
        };
        names.contains(&name).then_some(()).ok_or_else(|| problem().inside(["toolsift"]))
    };
    settings.servers.keys().try_for_each(|name| known("server", name, servers, &["servers", name]))?;
    for (profile, rules) in &settings.profiles {
        let mut listed = rules.servers.iter().flatten().enumerate();
        listed.try_for_each(|(n, name)| {
            known("server", name, servers, &["profiles", profile, "servers", &n.to_string()])
        })?;
    }
    for (position, (name, token)) in settings.http.tokens.iter().enumerate() {
        token.profile.iter().try_for_each(|profile| {
            known("profile", profile, &profiles, &["http", "tokens", name, "profile"])
        })?;
        if name.is_empty()
            || settings.http.tokens.values().take(position).any(|earlier| earlier.token == token.token)
        {
            let keys = ["toolsift", "http", "tokens", name];
            return Err(Problem::at(keys, "each token needs a name and a value of its own"));
        }
    }
    if settings.embedding.url.is_some() && settings.embedding.model.is_none() {
        return Err(Problem::at(["toolsift", "embedding", "url"], "an endpoint needs a \"model\" too"));
    }
    Ok(())
}
