//! `toolsift uninstall`, which moves the servers back from toolsift's config into the host's config.

use std::{path::Path, process::ExitCode};

use anyhow::Result;
use toolsift_config::KEYCHAIN_REFERENCE;
use toolsift_core::approvals;
use toolsift_install::{Installation, SkillFile};
use toolsift_util::text::{count, one_line};

use super::{
    GlobalOptions,
    install::{HostTarget, list_hosts, show_change},
    output::{finish, say},
    usage_error,
};

pub async fn run(target: HostTarget, options: &GlobalOptions) -> Result<ExitCode> {
    let Some(host) = target.host else { return list_hosts("uninstall") };
    let file = target.file.or_else(|| toolsift_install::installed_file(host));
    let installation =
        Installation::open(host, file.as_deref(), options.config.as_deref()).map_err(usage_error)?;
    let file = installation.file.display();
    if !installation.is_installed() {
        return finish(format!("toolsift is not installed in {file}."));
    }
    let restored = installation.restored()?;
    installation.ensure_secrets_restored(&restored)?;
    if target.dry_run {
        return show_change(&installation, &restored.file, &restored.secrets);
    }

    for name in installation.clashes()? {
        say(one_line(&format!("{host} has its own server called {name}, so toolsift's is not moved back.")))?;
    }
    for scope in installation.scopes.iter().filter(|scope| scope.is_installed && scope.config.exists()) {
        // A shell session would keep the servers running beside the host's own.
        toolsift_relay::stop(Some(&scope.config)).await;
        // The host must get its servers back even if toolsift's config or store is broken.
        if let Err(error) = revoke_carried_over(&scope.config, options) {
            say(format!(
                "The approvals that were carried over from {host} could not be taken back: {error:#}"
            ))?;
        }
    }
    for config in installation.undo(&restored)? {
        say(format!("{} is kept, but its settings no longer apply to {host}.", config.display()))?;
    }
    if let Ok(skill) = SkillFile::of(Some(host))
        && skill.remove()?
    {
        say(format!("Removed the skill {}.", skill.path().display()))?;
    }
    if !restored.secrets.is_empty() {
        let keys = count(restored.secrets.len(), "key");
        say(format!(
            "Wrote {keys} back in plain text. The keychain keeps its copies, which `toolsift secret` manages."
        ))?;
    }
    if restored.file.text.contains(KEYCHAIN_REFERENCE) {
        say(format!(
            "{host} cannot read the keychain: replace each {KEYCHAIN_REFERENCE}…}} in its file by that key."
        ))?;
    }
    finish(format!("The servers are back in {file}. Restart {host} to finish."))
}

/// Revokes the standing approvals that `install` carried over from the host into the store of `config`.
fn revoke_carried_over(config: &Path, options: &GlobalOptions) -> Result<()> {
    let store = options.store_for(&toolsift_install::load_config(config)?)?;
    approvals::revoke_carried_over(&store, config)
}
