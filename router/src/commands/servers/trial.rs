//! Starts sandboxed servers before `toolsift add` saves their entries, so that no broken sandbox is saved.

use std::path::Path;

use anyhow::{Result, bail};
use toolsift_config::{Config, JsoncFile, Purpose};
use toolsift_core::status::{ServerReport, StatusReport};
use toolsift_util::text;

use crate::commands::{GlobalOptions, output::with_progress};

/// Starts each server in `names` that has a sandbox, and fails if any of them does not work. `draft` is the
/// text that the config at `path` would have.
pub async fn start_sandboxed(
    options: &GlobalOptions,
    path: &Path,
    draft: &JsoncFile,
    names: &[String],
) -> Result<Vec<ServerReport>> {
    let text = draft.0.trim_start_matches('\u{feff}').to_owned();
    let mut config = Config::parse(&std::path::absolute(path)?, text, &toolsift_platform::environment())?;
    config.servers.retain(|server| names.contains(&server.name));
    config.skipped.clear();
    // The settings are checked, not the entries: a server whose variables are unset here cannot start, but
    // whether this machine can set up a sandbox must still be checked.
    if !config.servers.iter().any(|server| config.settings.server(&server.name).sandbox.is_some()) {
        return Ok(Vec::new());
    }
    if let Err(error) = toolsift_sandbox::check().await {
        bail!(
            "nothing was added, because no sandbox can be set up here: {error:#}\n--no-sandbox adds it unconfined."
        );
    }
    config.servers.retain(|server| server.sandbox().is_some());
    let router = options.router_for_config(config, Purpose::Command)?;
    let report = with_progress(&router, StatusReport::gather_servers(&router)).await;
    router.shut_down().await;
    for server in &report.servers {
        // A failed server is not retried without its sandbox, or any server could escape by failing on purpose.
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
