//! Decides which daemon a process uses, and where that daemon's files are.
//!
//! One config has several daemons only if its clients differ in something that a process cannot vary from one
//! client to the next: the build, the store, or a variable that toolsift itself reads, such as its proxy.

use std::{
    fs::{File, TryLockError},
    io,
    path::{Path, PathBuf},
    time::Duration,
};

use serde_json::json;
use toolsift_config::{Config, Variables};
use toolsift_util::{fingerprint, sha256_hex, wildcard_matches};

/// The length of each of the two hashes in a daemon's name. A socket's whole path must stay near 100 bytes.
const HASH_CHARS: usize = 10;
/// How long the files of a daemon that has ended are kept, for the sake of its log.
const KEEP_FILES: Duration = Duration::from_secs(7 * 24 * 60 * 60);

/// Patterns for the variables that toolsift, or one of its libraries, reads for the whole process.
#[rustfmt::skip]
const PROCESS_VARIABLES: [&str; 12] = [
    "HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY", "SSL_CERT_FILE", "SSL_CERT_DIR", "HF_HOME", "HF_HUB_*",
    "HF_ASSETS_CACHE", "ORT_DYLIB_PATH", "OTEL_*", "TOOLSIFT_CLIENT_SECRET",
];
/// Patterns for the variables that the daemon gets from whichever client starts it. They only affect its log
/// and the download of a model.
const STARTERS_VARIABLES: [&str; 2] = ["TOOLSIFT_LOG", "HF_*"];

/// The place of one daemon: the path that all of its files have, apart from their extensions.
#[derive(Clone)]
pub struct Address(PathBuf);

/// Returns a text that differs between any two builds of toolsift: the version, and the size and time of the
/// running program's file.
pub fn build_id() -> String {
    let file = toolsift_platform::toolsift_program().and_then(|program| program.metadata().ok());
    format!("{} {:?}", env!("CARGO_PKG_VERSION"), file.map(|file| (file.len(), file.modified().ok())))
}

fn folder() -> PathBuf {
    let data = toolsift_platform::data_folder();
    std::path::absolute(&data).unwrap_or(data).join("daemon")
}

fn config_hash(config: &Path) -> String {
    let path = dunce::canonicalize(config).unwrap_or_else(|_| config.to_owned());
    sha256_hex(path.as_os_str().as_encoded_bytes())[..HASH_CHARS].to_owned()
}

fn matching(variables: &Variables, patterns: &[&str]) -> Variables {
    let mut variables = variables.clone();
    variables.retain(|name, _| {
        let name = name.to_string_lossy().to_uppercase();
        patterns.iter().any(|pattern| wildcard_matches(pattern, &name))
    });
    variables
}

/// Returns the variables in which a daemon's clients must agree.
fn process_variables(config: &Config, store: Option<&str>) -> Variables {
    let mut patterns = PROCESS_VARIABLES.to_vec();
    if store.is_some() || config.settings.store.is_some() {
        patterns.push("PG*");
    }
    if config.uses_keychain {
        patterns.push("DBUS_SESSION_BUS_ADDRESS");
    }
    matching(&config.environment.variables, &patterns)
}

/// Returns the environment for a new daemon. It has none of the client's secrets but those that toolsift itself
/// uses, because each client brings its own.
pub(crate) fn daemon_variables(config: &Config, store: Option<&str>) -> Variables {
    let mut variables = config.environment.basic_variables();
    variables.extend(matching(&config.environment.variables, &STARTERS_VARIABLES));
    variables.extend(process_variables(config, store));
    if config.environment.variable("TOOLSIFT_HOME").is_some_and(|home| !home.is_empty()) {
        variables.insert("TOOLSIFT_HOME".into(), folder().with_file_name("").into());
    }
    variables
}

/// Names the machine and the Linux namespaces of this process. A home folder may be visible from several
/// machines, containers or sandboxes, and the servers of a client must run where that client runs.
fn surroundings() -> Vec<String> {
    let namespace = |kind| std::fs::read_link(format!("/proc/self/ns/{kind}")).ok();
    let namespaces = ["mnt", "net", "pid", "user"].into_iter().filter_map(namespace);
    let machine = std::fs::read_to_string("/proc/sys/kernel/hostname").ok();
    namespaces.map(|link| link.display().to_string()).chain(machine).collect()
}

impl Address {
    /// Returns the address of the daemon for a process that has loaded `config`, and was given `store` as
    /// `--store`. Returns `None` if the config leaves the daemon off, or is not a file that a daemon could read.
    pub fn for_config(config: &Config, store: Option<&str>) -> Option<Self> {
        let path = config.path.as_deref().filter(|path| config.settings.daemon && path.is_file())?;
        // These paths lead to this process's own open files.
        if ["/dev/fd", "/dev/stdin", "/proc"].iter().any(|folder| path.starts_with(folder)) {
            return None;
        }
        let configured_store =
            config.settings.store.as_ref().map(|url| json!([url.to_string(), url.password()]));
        let variables = format!("{:?} {:?}", process_variables(config, store), config.environment.home);
        let variant = fingerprint(json!([build_id(), store, configured_store, variables, surroundings()]));
        Some(Self(folder().join(format!("{}-{}", config_hash(path), &variant[..HASH_CHARS]))))
    }

    /// Returns the address that [`Self::path`] gave as `path`.
    pub fn from_path(path: PathBuf) -> Self {
        Self(path)
    }

    /// Returns the address of every daemon that has run lately, for the config at `config` or else for any config.
    pub fn known(config: Option<&Path>) -> Vec<Self> {
        let prefix = config.map(config_hash).unwrap_or_default();
        let names = folder().read_dir().into_iter().flatten().flatten().map(|file| file.file_name());
        let names = names.filter_map(|name| Some(name.to_str()?.strip_suffix(".lock")?.to_owned()));
        let mut names: Vec<_> = names.filter(|name| name.starts_with(&prefix)).collect();
        names.sort();
        names.into_iter().map(|name| Self(folder().join(name))).collect()
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn socket(&self) -> PathBuf {
        self.0.with_extension("sock")
    }

    pub fn log(&self) -> PathBuf {
        self.0.with_extension("log")
    }

    /// Takes the lock that a daemon holds for its whole life. Returns `None` if the lock is taken.
    pub fn try_lock_as_daemon(&self) -> io::Result<Option<File>> {
        self.try_lock("lock")
    }

    /// Takes the lock that a client holds while it starts the daemon. Returns `None` if the lock is taken.
    pub(crate) fn try_lock_as_starter(&self) -> io::Result<Option<File>> {
        self.try_lock("start")
    }

    fn try_lock(&self, extension: &str) -> io::Result<Option<File>> {
        toolsift_platform::local_socket::create_private_folder(&self.0.with_file_name(""))?;
        let file = toolsift_platform::open_private(&self.0.with_extension(extension))?;
        match file.try_lock() {
            Ok(()) => Ok(Some(file)),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }

    /// Returns true if a daemon holds this address, whether or not it answers.
    pub(crate) fn is_held(&self) -> bool {
        let lock = File::open(self.0.with_extension("lock"));
        lock.is_ok_and(|lock| matches!(lock.try_lock_shared(), Err(TryLockError::WouldBlock)))
    }

    /// Deletes the files of the daemons that ended long ago, which upgrades would otherwise pile up.
    pub fn delete_old_files() {
        for address in Self::known(None) {
            let last_logged = address.log().metadata().and_then(|log| log.modified());
            let is_old = last_logged.is_ok_and(|time| time.elapsed().is_ok_and(|age| age > KEEP_FILES));
            if is_old && !address.is_held() {
                for extension in ["sock", "log", "start", "lock"] {
                    let _ = std::fs::remove_file(address.0.with_extension(extension));
                }
            }
        }
    }
}
