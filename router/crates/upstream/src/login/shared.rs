//! Migrating the logins that earlier releases stored by URL alone, for all the servers that had it.

use std::{collections::HashSet, fs, io, path::PathBuf};

use reqwest::Url;
use toolsift_config::Config;

use crate::Credentials;

/// Where a login is kept whose account nobody can tell. No server uses it, even once only one has the URL.
fn unassigned_file(url: &Url) -> PathBuf {
    Credentials::shared_file(url).with_extension("unassigned")
}

/// Gives each such login to its server, if just one name has that URL in `config` and in the `other_configs`.
pub fn assign_shared_logins(config: &Config, other_configs: impl Fn() -> Vec<PathBuf>) {
    for server in &config.servers {
        let Some(remote) = server.remote().filter(|remote| !remote.has_authorization()) else { continue };
        let shared = Credentials::shared_file(&remote.url);
        if !shared.exists() {
            continue;
        }
        let environment = toolsift_platform::environment();
        let paths = other_configs()
            .into_iter()
            .chain(config.path.clone())
            .chain([environment.default_config.clone()]);
        let mut names: HashSet<_> =
            paths.flat_map(|path| Config::names_at(&remote.url, &path, &environment)).collect();
        names.insert(server.name.clone());
        let own = Credentials::of(&server.name, &remote.url).file().to_owned();
        let target = if names.len() == 1 && !own.exists() { own } else { unassigned_file(&remote.url) };
        // Another process may have moved it first.
        let _ = fs::rename(shared, target);
    }
}

/// Forgets a server's login, and any unassigned one for its URL. True if it had its own.
pub fn log_out(server: &str, url: &Url) -> io::Result<bool> {
    let _ = fs::remove_file(unassigned_file(url));
    Credentials::of(server, url).forget()
}
