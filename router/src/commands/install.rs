//! `toolsift install`, which moves a host's servers into a toolsift config and points the host at toolsift.

mod skills;
mod summary;

use std::{
    io::IsTerminal,
    path::{Path, PathBuf},
    process::ExitCode,
    sync::Arc,
};

use anyhow::{Context, Result};
use clap::{
    Args,
    builder::{PossibleValue, PossibleValuesParser, TypedValueParser},
};
use summary::{PlainTextKeys, PreparedConfig, Summary};
use toolsift_core::{router::Router, search::Wait, status::TokenCost};
use toolsift_eval::{enrich, lint};
use toolsift_hosts::{HOSTS, Host};
use toolsift_install::{
    ConfigChange, ConfirmWrites, HostFile, InstallPlan, Installation, ServerScope, SkillFile, StoredSecret,
};
use toolsift_platform::keychain;
use toolsift_util::text::one_line;

use super::{
    GlobalOptions,
    output::{confirm, exit_code, finish, say, table, with_progress},
    status, usage_error,
};

/// The host that `install` or `uninstall` works on.
#[derive(Args)]
pub struct HostTarget {
    /// The application; without one, the applications that are found are listed
    #[arg(value_parser = host_parser())]
    pub host: Option<Host>,
    /// The application's config file, if that is not in the usual place
    #[arg(long, requires = "host")]
    pub file: Option<PathBuf>,
    /// Show the change without making it
    #[arg(long, requires = "host")]
    pub dry_run: bool,
}

/// Accepts a host's name or one of its aliases. `--help` lists only the names.
fn host_parser() -> impl TypedValueParser<Value = Host> {
    let names = HOSTS.iter().map(|host| PossibleValue::new(host.name).aliases(host.aliases));
    PossibleValuesParser::new(names).map(|name| {
        let is_named = |host: &&Host| host.name == name || host.aliases.contains(&name.as_str());
        *HOSTS.iter().find(is_named).expect("clap accepts only the hosts' names and aliases")
    })
}

#[derive(Args)]
pub struct InstallCommand {
    #[command(flatten)]
    target: HostTarget,
    /// Leave confirmWrites off, so that toolsift asks about no write
    #[arg(long, requires = "host")]
    no_confirm: bool,
    /// Move the servers' keys to the system's keychain, without asking
    #[arg(long, requires = "host")]
    keychain: bool,
    /// Also put in place a skill that teaches an agent toolsift's shell commands; without a host, do only that
    #[arg(long, conflicts_with = "dry_run")]
    skill: bool,
    /// Let toolsift search the application's skills, without asking
    #[arg(long, requires = "host", conflicts_with = "dry_run")]
    index_skills: bool,
}

impl InstallCommand {
    pub async fn run(self, options: &GlobalOptions) -> Result<ExitCode> {
        let skill = self.skill.then(|| SkillFile::of(self.target.host)).transpose().map_err(usage_error)?;
        skill.iter().try_for_each(SkillFile::ensure_replaceable).map_err(usage_error)?;
        let Some(host) = self.target.host else {
            let Some(skill) = skill else { return list_hosts("install") };
            return write_skill(&skill, &[(&options.config_path(), None)]).map(|()| ExitCode::SUCCESS);
        };
        let installation = Installation::open(host, self.target.file.as_deref(), options.config.as_deref())
            .map_err(usage_error)?;
        let confirm_writes = if self.no_confirm { ConfirmWrites::Never } else { ConfirmWrites::AsHostDid };
        if self.target.dry_run {
            return preview(&installation, &installation.plan(confirm_writes).map_err(usage_error)?);
        }
        if self.keychain {
            keychain::check().context("nothing was changed").map_err(usage_error)?;
        }
        let mut plan = installation.tested_plan(confirm_writes).map_err(usage_error)?;
        let keys = self.move_keys(&installation, &mut plan)?;
        let has_changes = plan.changes.iter().any(ConfigChange::changes_config);
        let backup = has_changes.then(|| installation.apply(&plan)).transpose()?;
        let in_use =
            installation.scopes.iter().zip(&plan.changes).filter(|(scope, change)| scope.is_in_use(change));
        let configs: Vec<_> = in_use.map(|(scope, _)| (&*scope.config, scope.project.as_deref())).collect();
        if let Some(skill) = skill.filter(|_| !configs.is_empty()) {
            write_skill(&skill, &configs)?;
        }
        // The skills are the user's own, so they go into the config of the user's own servers.
        let offer_skills = async || match configs.iter().any(|(_, project)| project.is_none()) {
            true => skills::offer(&installation, self.index_skills, options).await,
            false if self.index_skills => {
                bail_usage!(
                    "no skill was indexed, because toolsift is not among {host}'s own servers; add `toolsift serve` to them, \
                     and list the skills' folders under \"skills\" in toolsift's config"
                )
            }
            false => Ok(()),
        };
        let Some(backup) = backup else {
            summary::staying_lines(&installation, &plan).iter().try_for_each(say)?;
            let code = nothing_to_move(&installation)?;
            offer_skills().await?;
            return Ok(code);
        };

        let mut prepared = Vec::new();
        let mut failure = None;
        for (scope, change) in changed_scopes(&installation, &plan) {
            let config = Some(scope.config.clone());
            let scope_options = GlobalOptions { config, store: options.store.clone(), ..Default::default() };
            let work =
                async |router: &Arc<Router>| prepare(&installation, &plan, scope, change, router).await;
            match scope_options.with_router(work).await {
                Ok(done) => prepared.push(done),
                Err(error) => failure = Some(error),
            }
        }
        // The servers have already moved, so the summary is printed even if preparing a config failed.
        let summary = Summary { installation: &installation, plan: &plan, backup, keys, prepared };
        // The offer comes first, so that the output ends with what to do next.
        let offered = offer_skills().await;
        summary.lines()?.iter().try_for_each(say)?;
        offered?;
        failure
            .map_or(Ok(ExitCode::SUCCESS), Err)
            .context("the servers have moved, but indexing them or carrying over their approvals failed")
    }

    /// Moves the servers' plain-text API keys to the system's keychain, if the user wants that.
    fn move_keys(&self, installation: &Installation, plan: &mut InstallPlan) -> Result<PlainTextKeys> {
        let names = installation.plain_text_secrets(plan)?;
        let plain = names.len();
        if plain == 0 {
            return Ok(PlainTextKeys::None);
        }
        if let Err(error) = keychain::check() {
            return Ok(PlainTextKeys::CannotMove(plain, format!("{error:#}")));
        }
        let question =
            format!("In plain text: {}. Move to the system's keychain?", summary::name_list(&names));
        if !(self.keychain || (std::io::stdin().is_terminal() && confirm(&question)?)) {
            return Ok(PlainTextKeys::Left(plain));
        }
        match installation.move_secrets(plan) {
            Ok(()) => Ok(PlainTextKeys::Moved),
            Err(error) if self.keychain => Err(error.context("no file was changed")),
            Err(error) => Ok(PlainTextKeys::CannotMove(plain, format!("{error:#}"))),
        }
    }
}

fn write_skill(skill: &SkillFile, configs: &[(&Path, Option<&Path>)]) -> Result<()> {
    skill.write(configs)?;
    Ok(say(format!("Wrote the skill to {}.", skill.path().display()))?)
}

/// Returns each scope of the host (global, or one project) whose toolsift config `plan` changes, together
/// with the change.
fn changed_scopes<'a>(
    installation: &'a Installation,
    plan: &'a InstallPlan,
) -> impl Iterator<Item = (&'a ServerScope, &'a ConfigChange)> {
    installation.scopes.iter().zip(&plan.changes).filter(|(_, change)| change.changes_config())
}

/// Carries the host's tool approvals over to toolsift. Then downloads the embedding model and indexes the
/// tools, so that the host's first search need not wait.
async fn prepare(
    installation: &Installation,
    plan: &InstallPlan,
    scope: &ServerScope,
    change: &ConfigChange,
    router: &Arc<Router>,
) -> Result<PreparedConfig> {
    let catalog = router.fully_listed().await;
    let carried_over = installation.carry_approvals(plan, scope, change, router, &catalog)?;
    let unphrased = enrich::tools_without_phrasings(&catalog, &router.searcher.own_phrasings()?, |_| true);

    let index = router.searcher.index();
    with_progress(router, index.ready(Wait::ForFullIndex)).await;
    Ok(PreparedConfig {
        config: scope.config.clone(),
        entry: scope.entry_name,
        confirms_writes: catalog.settings.confirm_writes,
        uses_daemon: catalog.settings.daemon,
        carried_over,
        likely_read_only: lint::proposals(&catalog).iter().map(|proposal| proposal.readers.len()).sum(),
        without_phrasings: unphrased.len(),
        tokens: TokenCost::new(router, &catalog),
        models: status::describe_models(index.model_report().as_slice()),
    })
}

/// Prints everything that `plan` would do, for `--dry-run`. Unlike the summary, the output is never shortened.
fn preview(installation: &Installation, plan: &InstallPlan) -> Result<ExitCode> {
    for (name, reason) in &plan.stayed {
        say(one_line(&format!("{name} stays in {}: {reason}", installation.host)))?;
    }
    if !plan.changes.iter().any(ConfigChange::changes_config) {
        return nothing_to_move(installation);
    }
    for (scope, change) in changed_scopes(installation, plan) {
        say(format!("Would move {} to {}.", one_line(&change.names().join(", ")), scope.config.display()))?;
    }
    show_change(installation, &plan.host_file, &[])
}

fn nothing_to_move(installation: &Installation) -> Result<ExitCode> {
    say(match installation.is_installed() {
        true => "Already installed, and there is nothing new to move.",
        false => "There is no server to move.",
    })?;
    Ok(exit_code(installation.is_installed()))
}

/// Prints the hosts whose config files exist, and suggests running `toolsift VERB HOST` next.
pub fn list_hosts(verb: &str) -> Result<ExitCode> {
    let describe = |&host: &Host| {
        let found = Installation::open(host, toolsift_install::installed_file(host).as_deref(), None).ok()?;
        let state = if found.is_installed() { "installed" } else { "not installed" };
        Some([host.to_string(), state.to_owned(), found.file.display().to_string()])
    };
    let rows: Vec<_> = HOSTS.iter().filter_map(describe).collect();
    if rows.is_empty() {
        return finish("No host's config was found. Name one, as in `toolsift install cursor --file PATH`.");
    }
    finish(format!("{}\n\nNext: toolsift {verb} HOST", table(["host", "toolsift", "config"], rows)))
}

/// Prints a diff of the host's config file. Secrets are masked, because users paste such output into bug reports.
pub fn show_change(installation: &Installation, after: &HostFile, keys: &[StoredSecret]) -> Result<ExitCode> {
    let before = installation.masked(&installation.before, keys)?;
    let after = installation.masked(after, keys)?;
    let name = installation.file.display().to_string();
    let diff = similar::TextDiff::from_lines(&before, &after);
    finish(diff.unified_diff().context_radius(1).header(&name, &name))
}
