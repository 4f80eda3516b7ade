//! Starting confined servers before their entries are saved, so that `add` saves no sandbox that does not work.

use std::path::Path;

use anyhow::{Result, bail};
use toolsift_config::{Config, JsoncFile, Purpose};
use toolsift_core::{
    router::Router,
    status::{ServerReport, StatusReport},
};
use toolsift_util::text;

use crate::commands::{GlobalOptions, output::with_progress};

/// Starts those of the servers `names` that have a sandbox in `draft`, the text that the config at `path` would have.
pub async fn start_confined(
    source: &GlobalOptions,
    path: &Path,
    draft: &JsoncFile,
    names: &[String],
) -> Result<Vec<ServerReport>> {
    let text = draft.0.trim_start_matches('\u{feff}').to_owned();
    let mut config = Config::parse(&std::path::absolute(path)?, text, &toolsift_platform::environment())?;
    config.servers.retain(|server| names.contains(&server.name));
    config.skipped.clear();
    // A server whose variables are not set here cannot start, but its sandbox can still be tried.
    if !config.servers.iter().any(|server| config.settings.server(&server.name).sandbox.is_some()) {
        return Ok(Vec::new());
    }
    if let Err(error) = toolsift_sandbox::check().await {
        bail!(
            "nothing was added, because no sandbox can be set up here: {error:#}\n--no-sandbox adds it unconfined."
        );
    }
    config.servers.retain(|server| server.sandbox().is_some());
    let store = source.store_for(&config)?;
    let router = Router::new(config, store, Purpose::Command);
    let report = with_progress(&router, StatusReport::gather_servers(&router)).await;
    router.shut_down().await;
    for server in &report.servers {
        // It is not tried unconfined, or any server could get out of its sandbox by failing there.
        if let Some(error) = &server.error {
            bail!(
                "nothing was added, because {} does not work in its sandbox: {error}\n\
                 Allow more with --read, --write or --network, run it unconfined with --no-sandbox, or save it untried with --no-check.",
                text::one_line(&server.name)
            );
        }
    }
    Ok(report.servers)
}
