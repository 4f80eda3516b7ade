use std::{path::PathBuf, process::ExitCode, sync::Arc};

use anyhow::Result;
use clap::{Args, ValueEnum};

use super::{
    GlobalOptions, lint,
    output::{say, success, table, with_progress},
    status, usage,
};
use crate::{
    base::text::one_line,
    install::{Host, HostFile, Installation, withheld_variables},
    router::Router,
    search::Wait,
    status::Tokens,
};

#[derive(Args)]
pub struct Install {
    /// The application; with none, those that are found are listed
    host: Option<Host>,
    /// Its config file, if that is not in the usual place
    #[arg(long, requires = "host")]
    file: Option<PathBuf>,
    /// Show the change, and make none
    #[arg(long, requires = "host")]
    dry_run: bool,
}

impl Install {
    fn open(&self, host: Host, source: &GlobalOptions) -> Result<Installation> {
        Installation::open(host, self.file.as_deref(), source.config.as_deref()).map_err(usage)
    }

    pub async fn install(self, source: &GlobalOptions) -> Result<ExitCode> {
        let Some(host) = self.host else { return list_hosts("install") };
        let installation = self.open(host, source)?;
        let plan =
            if self.dry_run { installation.plan() } else { installation.proven_plan() }.map_err(usage)?;
        for (name, reason) in &plan.stayed {
            say(one_line(&format!("{name} stays in {host}: {reason}")))?;
        }
        let moves =
            installation.scopes.iter().zip(&plan.moves).filter(|(_, planned)| !planned.servers.is_empty());
        let moves: Vec<_> =
            moves.map(|(scope, planned)| (one_line(&planned.servers.join(", ")), &scope.config)).collect();
        if moves.is_empty() {
            say(if installation.is_installed() {
                "Already installed, and there is nothing new to move."
            } else {
                "There is no server to move."
            })?;
            return Ok(success(installation.is_installed()));
        }
        if self.dry_run {
            moves.iter().try_for_each(|(moved, config)| {
                say(format!("Would move {moved} to {}.", config.display()))
            })?;
            return show_change(&installation, &plan.host_file);
        }
        let backup = installation.apply(&plan)?;
        moves
            .iter()
            .try_for_each(|(moved, config)| say(format!("Moved {moved} to {}.", config.display())))?;
        say(format!("The old file is kept as {}.", backup.display()))?;
        for name in withheld_variables() {
            say(format!(
                "{name} holds a password, so its value is not in {host}'s file. toolsift gets it only if {host} itself has it."
            ))?;
        }
        if host.name != "claude-code" {
            let config = moves[0].1.display();
            say(format!(
                "If you had turned single tools off in {host}'s interface, add them to \"deny\" in {config}."
            ))?;
        }
        say(format!("Restart {host} to finish. `toolsift uninstall {host}` undoes this.\n"))?;
        for (_, config) in moves {
            GlobalOptions { config: Some(config.clone()), ..GlobalOptions::default() }
                .with_router(prepare)
                .await?;
        }
        Ok(ExitCode::SUCCESS)
    }

    pub fn uninstall(self, source: &GlobalOptions) -> Result<ExitCode> {
        let Some(host) = self.host else { return list_hosts("uninstall") };
        let installation = self.open(host, source)?;
        let file = installation.file.display();
        if !installation.is_installed() {
            say(format!("toolsift is not installed in {file}."))?;
        } else if self.dry_run {
            return show_change(&installation, &installation.restored()?.0);
        } else {
            for name in installation.clashes()? {
                say(one_line(&format!(
                    "{host} has its own server called {name}, so toolsift's is not moved back."
                )))?;
            }
            for config in installation.undo()? {
                say(format!("{} is kept, but its settings no longer apply to {host}.", config.display()))?;
            }
            say(format!("The servers are back in {file}. Restart {host} to finish."))?;
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// Fetches the models and indexes, so that the host's first search need not wait.
async fn prepare(router: &Arc<Router>) -> Result<ExitCode> {
    let locale = sys_locale::get_locale().unwrap_or("C".into());
    let needs_multilingual = !["en", "zh", "C", "POSIX"].iter().any(|known| locale.starts_with(known));
    let (catalog, index) = (router.fully_listed(false).await, router.searcher.index());
    with_progress(router, index.ready(false, Wait::ForFullIndex)).await;
    if needs_multilingual {
        with_progress(router, index.ready(true, Wait::ForFullIndex)).await;
    }
    status::print_models(&index.models())?;
    lint::propose_read_only(router, &catalog)?.then(|| say("")).transpose()?;
    Ok(say(Tokens::of(router, &catalog)).map(|()| ExitCode::SUCCESS)?)
}

fn list_hosts(verb: &str) -> Result<ExitCode> {
    let describe = |host: &Host| {
        let found = Installation::open(*host, None, None).ok()?;
        let state = if found.is_installed() { "installed" } else { "not installed" };
        Some([host.to_string(), state.to_owned(), found.file.display().to_string()])
    };
    let rows: Vec<_> = Host::value_variants().iter().filter_map(describe).collect();
    if rows.is_empty() {
        say("No host's config was found. Name one, as in `toolsift install cursor --file PATH`.")?;
    } else {
        say(format!("{}\n\nNext: toolsift {verb} HOST", table(["host", "toolsift", "config"], rows)))?;
    }
    Ok(ExitCode::SUCCESS)
}

/// Values are masked: such output gets pasted into bug reports.
fn show_change(installation: &Installation, after: &HostFile) -> Result<ExitCode> {
    let [before, after] = [&installation.before, after].map(|file| installation.masked(file));
    let (before, after, name) = (before?, after?, installation.file.display().to_string());
    let diff = similar::TextDiff::from_lines(&before, &after);
    say(diff.unified_diff().context_radius(1).header(&name, &name))?;
    Ok(ExitCode::SUCCESS)
}
