//! The part of `toolsift add` that builds a config entry for a server in the MCP Registry.

mod answers;
mod confinement;

use std::{collections::HashMap, io::IsTerminal};

use answers::InputAnswers;
use anyhow::{Context, Result, anyhow};
use clap::Args;
use serde_json::Value;
use toolsift_config::{Config, JsoncFile, Member, Sandbox, dialect};
use toolsift_registry::{Registry, RegistryEntry};
use toolsift_util::{files, text};

use super::{
    GlobalOptions, find,
    output::{confirm, say, spinner},
    usage_error,
};

/// Whether `add` may ask the user questions in a terminal.
#[derive(Clone, Copy, Default, PartialEq)]
enum PromptMode {
    Interactive,
    #[default]
    Unattended,
}

#[derive(Args)]
#[command(next_help_heading = "For a Registry name")]
pub struct FromRegistry {
    /// What to call the server [default: from its Registry name]
    #[arg(long = "as", value_name = "NAME")]
    called: Option<String>,
    /// How to run the server [default: the first way that find shows]
    #[arg(long, value_parser = ["npm", "pypi", "oci", "remote"])]
    via: Option<String>,
    /// A value that the server asks for. May be repeated
    #[arg(long, value_name = "KEY=VALUE")]
    pub set: Vec<String>,
    /// Run the server without a sandbox
    #[arg(long, conflicts_with_all = ["sandbox", "read", "write", "network"])]
    pub no_sandbox: bool,
    /// Ask nothing, and put the server in a sandbox if that can be done
    #[arg(long, short)]
    yes: bool,
}

/// Splits `NAME@VERSION`, where the version defaults to "latest". Returns `None` if `NAME` is not a name in
/// the MCP Registry's format.
pub fn parse_name(text: &str) -> Option<(&str, &str)> {
    let (name, version) = text.split_once('@').unwrap_or((text, "latest"));
    toolsift_registry::is_registry_name(name).then_some((name, version))
}

impl FromRegistry {
    /// Builds a Registry server's config entry and sandbox rules, and asks the user to agree to both. Returns
    /// `None` if the user declines. `given` holds the input values and `rules` the sandbox rules from the flags.
    pub async fn agree(
        &self,
        options: &GlobalOptions,
        (name, version): (&str, &str),
        given: HashMap<String, String>,
        rules: Option<Value>,
    ) -> Result<Option<(Member, Option<Value>)>> {
        let entry = look_up(options, name, version).await?;
        say(find::describe(&entry))?;
        let is_wanted = |kind: &str| self.via.as_ref().is_none_or(|via| via == kind);
        let distribution = entry.distributions().into_iter().find(|found| is_wanted(found.kind()));
        let distribution = distribution.context("it cannot be run that way").map_err(usage_error)?;
        let can_ask = !self.yes && std::io::stdin().is_terminal();
        let mode = if can_ask { PromptMode::Interactive } else { PromptMode::Unattended };
        let mut answers = InputAnswers::new(mode, given);
        let server = distribution.config_entry(&mut |question| answers.answer(question));
        let server = Value::from(server.context(format!("{name} cannot be added")).map_err(usage_error)?);
        if let Some(key) = answers.unknown_key() {
            bail_usage!("{name} takes no {}", text::one_line(&key));
        }
        if !answers.missing.is_empty() {
            let flags = Vec::from_iter(answers.missing).join(" ");
            bail_usage!("{name} needs values: {}", text::one_line(&flags));
        }
        show(&server, &answers)?;

        let called = self.called.clone().unwrap_or_else(|| entry.short_name());
        let config = JsoncFile(files::read_exactly(&options.config_path()).unwrap_or_default());
        // Updating a server never adds a sandbox, because the server would lose the data that it stored outside.
        let is_update = distribution.package_name().is_some_and(|name| runs_package(&config, &called, name));
        let current_rules = config.get(&["toolsift", "servers", &called], "sandbox").unwrap_or_default();
        let rules = match rules.or(current_rules) {
            _ if self.no_sandbox => None,
            None if distribution.can_be_sandboxed() && !is_update => {
                let path = std::path::absolute(options.config_path())?;
                let hidden =
                    Sandbox::files_to_hide(&config, &path, &server, &toolsift_platform::environment());
                confinement::propose(&server, &answers, &hidden, mode).await?
            }
            rules => rules,
        };
        match &rules {
            Some(rules) => say(format!("Its sandbox: {rules}. It has no other folder or host."))?,
            None if distribution.kind() == "remote" => {}
            None => say("It would have no sandbox, and so could do all that you can.")?,
        }
        if !self.yes && mode == PromptMode::Unattended {
            bail_usage!("nothing was added; run this in a terminal, or agree to the above with --yes");
        }
        Ok((self.yes || confirm("Add it?")?).then(|| (Member::new(&called, server), rules)))
    }
}

/// Prints the config entry that would be saved, with secrets masked, and the optional values that it lacks.
fn show(server: &Value, answers: &InputAnswers) -> Result<()> {
    say(format!("It would run as:\n  {}", answers.secrets.mask(&text::printable_json(server))))?;
    if !answers.left_out.is_empty() {
        let keys: Vec<_> = answers.left_out.iter().map(String::as_str).collect();
        say(format!("With --set, it also takes: {}", text::excerpt(&keys.join(", "), 600)))?;
    }
    if !answers.secrets.is_empty() {
        say(
            "Its secret would be saved in the config as it is. Give it as ${NAME} to use a variable instead.",
        )?;
    }
    Ok(())
}

/// Fetches a server from the MCP Registry, or from the local copy if the Registry cannot be read.
async fn look_up(options: &GlobalOptions, name: &str, version: &str) -> Result<RegistryEntry> {
    // The config file may not exist yet, because adding the first server creates it.
    let config = if options.config_path().exists() { options.config()? } else { Config::default() };
    let registry =
        Registry::new(config.settings.registry.as_ref(), options.store_for(&config)?).map_err(usage_error)?;
    match find::with_waiting_time(&spinner(), registry.entry(name, version)).await {
        Ok(Some(entry)) if entry.is_deleted() => bail_usage!("{name} has been deleted from the Registry"),
        Ok(Some(entry)) => Ok(entry),
        Ok(None) => bail_usage!("the Registry has no {name}@{version}; `toolsift find` searches it"),
        Err(error) => {
            let is_meant =
                |entry: &RegistryEntry| entry.name == name && ["latest", &entry.version].contains(&version);
            let copied = registry.entries()?.into_iter().find(is_meant).zip(registry.state()?.refreshed_at);
            let (entry, time) = copied.ok_or_else(|| anyhow!("the Registry cannot be read: {error:#}"))?;
            eprintln!("The Registry cannot be read ({error:#}). Using the copy {}.", find::age(time));
            Ok(entry)
        }
    }
}

/// Returns true if the entry named `server` in `config` runs some version of `package`.
fn runs_package(config: &JsoncFile, server: &str, package: &str) -> bool {
    let Some(entry) = config.servers().into_iter().find(|entry| entry.key == server) else { return false };
    let is_package = |word: &str| {
        word.strip_prefix(package).is_some_and(|rest| rest.is_empty() || rest.starts_with(['@', '=', '[']))
    };
    dialect::strings(&entry.value["args"]).chain(dialect::strings(&entry.value["command"])).any(is_package)
}
