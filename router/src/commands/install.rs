mod summary;

use std::{io::IsTerminal, path::PathBuf, process::ExitCode, sync::Arc};

use anyhow::{Context, Result};
use clap::{Args, ValueEnum};
use summary::{Keys, Prepared, Summary};
use toolsift_core::{
    router::Router,
    search::{QueryLanguage, Wait},
    status::TokenCost,
};
use toolsift_eval::lint;
use toolsift_hosts::Host;
use toolsift_install::{
    ConfigChange, ConfirmWrites, HostFile, InstallPlan, Installation, ServerScope, StoredSecret,
};
use toolsift_platform::keychain;
use toolsift_util::text::one_line;

use super::{
    GlobalOptions,
    output::{ask, say, success, table, with_progress},
    status, usage,
};

/// The host that `install` or `uninstall` works on.
#[derive(Args)]
pub struct Target {
    /// The application; with none, those that are found are listed
    pub host: Option<Host>,
    /// Its config file, if that is not in the usual place
    #[arg(long, requires = "host")]
    pub file: Option<PathBuf>,
    /// Show the change, and make none
    #[arg(long, requires = "host")]
    pub dry_run: bool,
}

#[derive(Args)]
pub struct Install {
    #[command(flatten)]
    target: Target,
    /// Leave confirmWrites off, so that toolsift asks about no write
    #[arg(long, requires = "host")]
    no_confirm: bool,
    /// Move the servers' keys to the system's keychain, without asking
    #[arg(long, requires = "host")]
    keychain: bool,
}

impl Install {
    pub async fn run(self, source: &GlobalOptions) -> Result<ExitCode> {
        let Some(host) = self.target.host else { return list_hosts("install") };
        let installation =
            Installation::open(host, self.target.file.as_deref(), source.config.as_deref()).map_err(usage)?;
        let confirm = if self.no_confirm { ConfirmWrites::Never } else { ConfirmWrites::AsHostDid };
        if self.target.dry_run {
            return preview(&installation, &installation.plan(confirm).map_err(usage)?);
        }
        if self.keychain {
            keychain::check().context("nothing was changed").map_err(usage)?;
        }
        let mut plan = installation.tested_plan(confirm).map_err(usage)?;
        let keys = self.move_keys(&installation, &mut plan)?;
        if !plan.changes.iter().any(ConfigChange::changes_config) {
            summary::stayed(&installation, &plan).iter().try_for_each(say)?;
            return nothing_to_move(&installation);
        }

        let backup = installation.apply(&plan)?;
        let mut prepared = Vec::new();
        let mut failure = None;
        for (scope, planned) in installation.scopes.iter().zip(&plan.changes) {
            if planned.changes_config() {
                let source = GlobalOptions {
                    config: Some(scope.config.clone()),
                    store: source.store.clone(),
                    ..GlobalOptions::default()
                };
                let work =
                    async |router: &Arc<Router>| prepare(&installation, &plan, scope, planned, router).await;
                match source.with_router(work).await {
                    Ok(done) => prepared.push(done),
                    Err(error) => failure = Some(error),
                }
            }
        }
        // The servers have moved, so the user is told of that even if a later step failed.
        let summary = Summary { installation: &installation, plan: &plan, backup, keys, prepared };
        summary.lines()?.iter().try_for_each(say)?;
        failure.map_or(Ok(ExitCode::SUCCESS), |error| {
            Err(error
                .context("the servers have moved, but indexing them or carrying over their approvals failed"))
        })
    }

    /// Moves the keys that are in plain text to the keychain, if the user wants that.
    fn move_keys(&self, installation: &Installation, plan: &mut InstallPlan) -> Result<Keys> {
        let names = installation.plain_text_secrets(plan)?;
        let plain = names.len();
        if plain == 0 {
            return Ok(Keys::None);
        }
        if let Err(error) = keychain::check() {
            return Ok(Keys::CannotMove(plain, format!("{error:#}")));
        }
        let question = format!("In plain text: {}. Move to the system's keychain?", summary::list(&names));
        if !(self.keychain || (std::io::stdin().is_terminal() && ask(&question)?)) {
            return Ok(Keys::Left(plain));
        }
        match installation.move_secrets(plan) {
            Ok(()) => Ok(Keys::Moved),
            Err(error) if self.keychain => Err(error.context("no file was changed")),
            Err(error) => Ok(Keys::CannotMove(plain, format!("{error:#}"))),
        }
    }
}

/// Carries the host's approvals over. Then fetches the models and indexes, so that the host's first search need not wait.
async fn prepare(
    installation: &Installation,
    plan: &InstallPlan,
    scope: &ServerScope,
    planned: &ConfigChange,
    router: &Arc<Router>,
) -> Result<Prepared> {
    let catalog = router.fully_listed().await;
    let carried_over = installation.carry_approvals(plan, scope, planned, router, &catalog)?;

    let locale = sys_locale::get_locale().unwrap_or("C".into());
    let needs_multilingual = !["en", "zh", "C", "POSIX"].iter().any(|known| locale.starts_with(known));
    let index = router.searcher.index();
    with_progress(router, index.ready(QueryLanguage::EnglishOrChinese, Wait::ForFullIndex)).await;
    if needs_multilingual {
        with_progress(router, index.ready(QueryLanguage::Other, Wait::ForFullIndex)).await;
    }
    Ok(Prepared {
        config: scope.config.clone(),
        entry: scope.entry_name,
        confirms_writes: catalog.settings.confirm_writes,
        carried_over,
        seeming_readers: lint::proposals(&catalog).iter().map(|proposal| proposal.readers.len()).sum(),
        tokens: TokenCost::new(router, &catalog),
        models: status::describe_models(&index.models()),
    })
}

/// Shows all that `plan` would do, however long that is.
fn preview(installation: &Installation, plan: &InstallPlan) -> Result<ExitCode> {
    for (name, reason) in &plan.stayed {
        say(one_line(&format!("{name} stays in {}: {reason}", installation.host)))?;
    }
    if !plan.changes.iter().any(ConfigChange::changes_config) {
        return nothing_to_move(installation);
    }
    for (scope, planned) in
        installation.scopes.iter().zip(&plan.changes).filter(|(_, planned)| planned.changes_config())
    {
        say(format!("Would move {} to {}.", one_line(&planned.names().join(", ")), scope.config.display()))?;
    }
    show_change(installation, &plan.host_file, &[])
}

fn nothing_to_move(installation: &Installation) -> Result<ExitCode> {
    say(match installation.is_installed() {
        true => "Already installed, and there is nothing new to move.",
        false => "There is no server to move.",
    })?;
    Ok(success(installation.is_installed()))
}

pub fn list_hosts(verb: &str) -> Result<ExitCode> {
    let describe = |host: &Host| {
        let found =
            Installation::open(*host, toolsift_install::installed_file(*host).as_deref(), None).ok()?;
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
pub fn show_change(installation: &Installation, after: &HostFile, keys: &[StoredSecret]) -> Result<ExitCode> {
    let before = installation.masked(&installation.before, keys)?;
    let after = installation.masked(after, keys)?;
    let name = installation.file.display().to_string();
    let diff = similar::TextDiff::from_lines(&before, &after);
    say(diff.unified_diff().context_radius(1).header(&name, &name))?;
    Ok(ExitCode::SUCCESS)
}
