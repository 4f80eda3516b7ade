//! Migrates *shared logins*: logins that earlier releases stored by URL alone, for all the servers with that
//! URL.

use std::{collections::HashSet, fs, io, path::PathBuf};

use reqwest::Url;
use toolsift_config::Config;

use crate::Credentials;

/// Returns the file that keeps a shared login whose owner cannot be determined. No server uses the file, even
/// if only one server has the URL later.
fn unassigned_file(url: &Url) -> PathBuf {
    Credentials::shared_file(url).with_extension("unassigned")
}

/// Moves each shared login to its server, if exactly one server name has that URL across `config` and
/// `other_configs`.
pub fn assign_shared_logins(config: &Config, other_configs: impl Fn() -> Vec<PathBuf>) {
    for server in &config.servers {
        let Some(remote) = server.remote().filter(|remote| !remote.has_authorization()) else { continue };
        let shared = Credentials::shared_file(&remote.url);
        if !shared.exists() {
            continue;
        }
        let environment = toolsift_platform::environment();
        let own_configs = config.path.iter().chain([&environment.default_config]).cloned();
        let paths = other_configs().into_iter().chain(own_configs);
        let mut names: HashSet<_> =
            paths.flat_map(|path| Config::servers_logging_in_at(&remote.url, &path, &environment)).collect();
        names.insert(server.name.clone());
        let own = Credentials::new(&server.name, &remote.url).path;
        let target = if names.len() == 1 && !own.exists() { own } else { unassigned_file(&remote.url) };
        // An error is ignored, because another process may have moved the file first.
        let _ = fs::rename(shared, target);
    }
}

/// Deletes a server's login, and any unassigned shared login for its URL. Returns true if the server had a
/// login of its own.
pub fn log_out(server: &str, url: &Url) -> io::Result<bool> {
    let _ = fs::remove_file(unassigned_file(url));
    Credentials::new(server, url).forget()
}
