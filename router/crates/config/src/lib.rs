//! Reads, checks and edits toolsift's config: the `mcpServers` file that users already have for their host,
//! with toolsift's own settings in a `toolsift` object beside the servers.
//!
//! An *entry* is one server's object in the file. A *host* is the user's app, such as Cursor or Codex, and
//! [`dialect`] converts each host's entries to one *common form*. *Expanding* a string replaces references
//! such as `${NAME}` with their values. A *stamp* is a hash of a file's content, which shows when to reload.
//!
//! Start at [`Config::parse`]. `server.rs` turns an entry into a [`ServerConfig`], `settings.rs` defines the
//! `toolsift` object, and `edit.rs` changes the file while keeping its comments.

mod database;
pub mod dialect;
mod document;
mod edit;
mod entries;
mod env_file;
mod environment;
mod expand;
mod expander;
mod filters;
mod inheritance;
mod oauth;
mod recursion;
mod sandbox;
mod server;
mod server_globs;
mod settings;
mod settings_check;
mod switches;
mod values;

use std::{
    hash::{DefaultHasher, Hasher},
    path::{Path, PathBuf},
    sync::Arc,
};

pub use database::{CertificateCheck, PostgresTls, PostgresUrl};
use document::{ConfigDocument, ConfigError};
pub use document::{is_toml, parse_toml};
pub use edit::{JsoncFile, Member};
use entries::{ListedEntry, read_entry};
pub use entries::{Skipped, why_unusable};
pub use env_file::parse as parse_env_file;
pub use environment::{Environment, Variables};
pub use expand::{KEYCHAIN_REFERENCE, expand, keychain_reference, variables_in};
use filters::ToolFilters;
pub use filters::{excluded_tools, is_filter, is_turned_off};
pub use inheritance::Inherited;
pub use oauth::OAuthSettings;
pub use recursion::ANCESTORS;
pub use sandbox::{NetworkHost, NetworkRule, NetworkTarget, Sandbox, SandboxSettings};
pub use server::{RemoteConfig, RemoteKind, ServerConfig, StdioConfig, Transport};
pub use settings::*;
use toolsift_secrets::Secrets;
use toolsift_util::{limits, text};
pub use values::{IpRange, Rate, SecretString, TimeSpan};

/// The most invalid entries that a config may have and still load. The limit exists because finding the
/// line of each mistake takes a pass over the file.
const MAX_BAD_ENTRIES: usize = 32;

/// A config that has been parsed and checked, with its variables expanded.
#[derive(Debug, Clone, Default)]
pub struct Config {
    pub path: Option<PathBuf>,
    pub servers: Vec<Arc<ServerConfig>>,
    /// The name of each entry that is not started, with the reason.
    pub skipped: Vec<(String, Skipped)>,
    pub settings: Arc<Settings>,
    /// The name of the profile whose servers and rules apply to commands.
    pub profile: Option<String>,
    /// Each file that the config depends on, with the file's [`Self::stamp`] from just before it was read.
    pub stamps: Vec<(PathBuf, Option<u64>)>,
    /// The variables and folders that the config was read with, and is reloaded with.
    pub environment: Arc<Environment>,
    /// True if the config refers to a secret in the system's keychain.
    pub uses_keychain: bool,
}

impl Config {
    /// Reads and checks the config file at `path`.
    pub fn read(path: &Path, environment: &Environment) -> anyhow::Result<Self> {
        let stamp = Self::stamp(path);
        if path.metadata().is_ok_and(|file| file.len() > limits::CONFIG_BYTES) {
            let limit = limits::CONFIG_BYTES >> 20;
            anyhow::bail!("{} is larger than the limit of {limit} MiB", path.display());
        }
        // A config that comes from a pipe has no stamp. A pipe cannot be read again, so a change in the
        // keychain must not cause a reload.
        let marker = environment.keychain_marker.as_ref().filter(|_| stamp.is_some());
        let marker = marker.map(|marker| (marker.clone(), Self::stamp(marker)));
        let mut config = Self::parse(path, text::read_file(path)?, environment)?;
        config.stamps.extend(marker);
        config.stamps.extend(config.path.clone().map(|path| (path, stamp)));
        Ok(config)
    }

    /// Returns a config with no servers, which a running process reloads once a file appears at `path`.
    pub fn for_missing_file(path: PathBuf, environment: Environment) -> Self {
        let stamps = vec![(path.clone(), None)];
        Self { stamps, path: Some(path), environment: environment.into(), ..Self::default() }
    }

    /// Parses and checks the text of a config. `path` selects JSON or TOML, anchors relative paths, and is
    /// named in errors.
    pub fn parse(path: &Path, text: String, environment: &Environment) -> anyhow::Result<Self> {
        let uses_keychain = text.contains(KEYCHAIN_REFERENCE);
        let mut document = ConfigDocument::new(path, text)?;
        let canonical = dunce::canonicalize(path).unwrap_or_else(|_| path.to_owned());
        if recursion::ancestors(environment).contains(&canonical) {
            tracing::warn!("started by a toolsift with the same config; serving nothing");
            let settings = Settings { mode: Mode::All, ..Settings::default() };
            return Ok(Self { settings: settings.into(), ..Self::default() });
        }
        // Reloads follow the path as it was given, because a deployment may update the file by moving a
        // symlink.
        let path = std::path::absolute(path).ok();
        let mut config =
            Self { path, environment: environment.clone().into(), uses_keychain, ..Self::default() };
        config.load(&mut document, &canonical, environment).map_err(|error| document.explain(&error))?;
        Ok(config)
    }

    /// Returns the names of the servers in the config at `path` that would log in with OAuth at `url`.
    /// Disabled servers are included.
    pub fn servers_logging_in_at(url: &url::Url, path: &Path, environment: &Environment) -> Vec<String> {
        let Ok(document) = text::read_file(path).and_then(|text| ConfigDocument::new(path, text)) else {
            return Vec::new();
        };
        let name_if_at_url = |listed: ListedEntry| {
            let entry = dialect::common_form(listed.value);
            let raw: server::RawEntry = document::deserialize(&entry).ok()?;
            let server = raw.resolve(listed.name, &entry, path, environment).ok()?;
            server.remote().filter(|remote| remote.url == *url && !remote.has_authorization())?;
            Some(server.name)
        };
        entries::list(&document).unwrap_or_default().into_iter().filter_map(name_if_at_url).collect()
    }

    /// Returns the secrets of every entry and of toolsift's own settings, for masking.
    pub fn secrets(&self) -> Secrets {
        let mut secrets = Secrets::default();
        let Settings { http, embedding, registry, store, .. } = &*self.settings;
        for key in http.tokens.values().map(|token| &token.token).chain(&embedding.api_key) {
            secrets.add(&key.0);
        }
        secrets.add(store.as_ref().and_then(PostgresUrl::password).unwrap_or_default());
        let mut in_urls = Secrets::default();
        for url in embedding.url.iter().chain(registry) {
            in_urls.add_named("", &url.0);
        }
        for found in self.servers.iter().map(|server| &server.secrets).chain([&in_urls]) {
            secrets.extend(found);
        }
        secrets
    }

    /// Returns a hash of a file's content, to detect changes. The modification time and the size would miss
    /// some changes, because a swapped symlink or a copy may keep both.
    pub fn stamp(path: &Path) -> Option<u64> {
        // Only regular files are hashed, because a pipe can be read only once.
        path.metadata().ok().filter(|file| file.is_file() && file.len() <= limits::CONFIG_BYTES)?;
        let mut hasher = DefaultHasher::new();
        hasher.write(&std::fs::read(path).ok()?);
        Some(hasher.finish())
    }

    /// Fills this config with the settings and the servers of a parsed file. `path` is the file's canonical
    /// path.
    fn load(
        &mut self,
        document: &mut ConfigDocument,
        path: &Path,
        environment: &Environment,
    ) -> Result<(), ConfigError> {
        let mut settings = settings_check::read(document, environment)?;
        let entries = entries::list(document)?;
        let names: Vec<_> = entries.iter().map(|entry| entry.name).collect();
        settings_check::check_references(&settings, &names)?;
        settings.servers = server_globs::resolve(&document.value["toolsift"]["servers"], &entries)?;
        settings.embedding.anchor_folder(environment);
        for folder in &mut settings.skills {
            *folder =
                path.with_file_name("").join(environment.expand_tilde(folder.to_string_lossy().into_owned()));
        }
        self.settings = settings.into();

        let mut used_variables = document.variables();
        used_variables.retain(|name| environment.variable(name).is_some());
        let basic = Arc::new(environment.basic_variables());
        // The variables that the config refers to are withheld, because they may be other servers' secrets.
        let further = Arc::new(environment.variables_except(&used_variables));
        let mut errors = Vec::new();
        for &ListedEntry { root, name, value } in &entries {
            let mut entry = dialect::common_form(value);
            // Servers under "servers" are VS Code's, unless the command is a list, as OpenCode's is.
            if root.last() == Some(&"servers") && !value["command"].is_array() {
                dialect::append_path(&mut entry);
            }
            match read_entry(name, &entry, &document.value, path, environment) {
                Ok(Ok(mut server)) => {
                    self.stamps.extend(server.env_file.take());
                    if let Ok(Transport::Stdio(child)) = &mut server.transport {
                        let inherits = self.settings.inherit_env.iter().any(|listed| listed == name);
                        let further = if inherits { further.clone() } else { Arc::default() };
                        child.inherited = Inherited { basic: basic.clone(), further };
                    }
                    self.servers.push(Arc::new(server));
                }
                Ok(Err(reason)) => self.skipped.push((name.to_owned(), reason)),
                Err(error) => errors.push((name, error.inside(&[name]).inside(root))),
            }
        }
        // An invalid entry fails only its own server. But a file with many invalid entries, or with no valid
        // entry, is probably the wrong file.
        if !errors.is_empty() && (self.servers.is_empty() || errors.len() > MAX_BAD_ENTRIES) {
            return Err(errors.swap_remove(0).1);
        }
        for (name, error) in errors {
            let reason = expand::EntryError::Unreadable(document.explain(&error).to_string());
            self.servers.push(Arc::new(ServerConfig::new(name, Err(reason))));
        }
        self.attach_sandboxes(&entries, path, environment)
    }

    /// Copies each server's `sandbox` setting into its [`ServerConfig`], so that changing a sandbox restarts
    /// the server.
    fn attach_sandboxes(
        &mut self,
        entries: &[ListedEntry],
        path: &Path,
        environment: &Environment,
    ) -> Result<(), ConfigError> {
        let sandboxes: Vec<_> = self.settings.servers.values().flat_map(|server| &server.sandbox).collect();
        if sandboxes.is_empty() {
            return Ok(());
        }
        let resolved = sandboxes.iter().filter_map(|settings| settings.resolve(path, environment).ok());
        let all_writable: Vec<_> = resolved.flat_map(|sandbox| sandbox.write).collect();
        let secret_files =
            entries.iter().flat_map(|entry| sandbox::secret_files(entry.value, path, environment));
        // A sandbox also hides the config's path as it was given, because reloads follow that path.
        let hidden_files: Vec<_> = self.path.clone().into_iter().chain(secret_files).collect();
        for server in &mut self.servers {
            let Some(settings) = self.settings.server(&server.name).sandbox else { continue };
            let server = Arc::make_mut(server);
            match (&mut server.transport, settings.resolve(path, environment)) {
                (Ok(Transport::Stdio(child)), Ok(mut sandbox)) => {
                    sandbox.config_files.extend(hidden_files.clone());
                    sandbox.all_writable.clone_from(&all_writable);
                    child.sandbox = Some(sandbox.into());
                }
                (Ok(Transport::Remote(_)), _) => {
                    let keys = ["toolsift", "servers", &server.name, "sandbox"];
                    return Err(ConfigError::at(&keys, "only a server with a \"command\" can be confined"));
                }
                (transport @ Ok(_), Err(error)) => *transport = Err(error),
                (Err(_), _) => {}
            }
        }
        Ok(())
    }
}
