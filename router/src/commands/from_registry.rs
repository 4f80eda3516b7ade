//! `add`, for a server that a Registry names.

mod answers;
mod confinement;

use std::{collections::HashMap, io::IsTerminal};

use answers::Answers;
use anyhow::{Context, Result, anyhow};
use clap::Args;
use serde_json::Value;
use toolsift_config::{Config, JsoncFile, Member, Sandbox};
use toolsift_protocol::wire;
use toolsift_registry::{Registry, RegistryEntry};
use toolsift_util::{files, text};

use super::{
    GlobalOptions, find,
    output::{ask, say, spinner},
    usage,
};

/// Whether there is a person to ask.
#[derive(Clone, Copy, PartialEq)]
enum Mode {
    Asking,
    Unattended,
}

#[derive(Args)]
#[command(next_help_heading = "For a Registry name")]
pub struct FromRegistry {
    /// What to call it [default: from its name]
    #[arg(long = "as", value_name = "NAME")]
    called: Option<String>,
    /// How to run it [default: the first that find shows]
    #[arg(long, value_parser = ["npm", "pypi", "oci", "remote"])]
    via: Option<String>,
    /// A value that it asks for. May be repeated
    #[arg(long, value_name = "KEY=VALUE")]
    pub set: Vec<String>,
    /// Run it unconfined
    #[arg(long, conflicts_with_all = ["sandbox", "read", "write", "network"])]
    pub no_sandbox: bool,
    /// Ask nothing, and confine it if that can be done
    #[arg(long, short)]
    yes: bool,
}

/// The name, and the version after its `@`.
pub fn parse(text: &str) -> Option<(&str, &str)> {
    Some(text.split_once('@').unwrap_or((text, "latest")))
        .filter(|(name, _)| toolsift_registry::is_registry_name(name))
}

impl FromRegistry {
    /// The server and its sandbox, once the user has agreed to them. `given` are values by key, and `rules` those of the flags.
    pub async fn agree(
        &self,
        source: &GlobalOptions,
        (name, version): (&str, &str),
        given: HashMap<String, String>,
        rules: Option<Value>,
    ) -> Result<Option<(Member, Option<Value>)>> {
        let entry = look_up(source, name, version).await?;
        say(find::describe(&entry))?;
        let way = entry
            .distributions()
            .into_iter()
            .find(|way| self.via.as_ref().is_none_or(|kind| way.kind() == kind));
        let way = way.context("it cannot be run that way").map_err(usage)?;
        let mode = if !self.yes && std::io::stdin().is_terminal() { Mode::Asking } else { Mode::Unattended };
        let mut answers = Answers::new(mode, given);
        let server = way.config_entry(&mut |question| answers.answer(question));
        let server =
            Value::from(server.map_err(|error| usage(error.context(format!("{name} cannot be added"))))?);
        if let Some(key) = answers.unknown_key() {
            bail_usage!("{name} takes no {}", text::one_line(&key));
        }
        if !answers.missing.is_empty() {
            bail_usage!(
                "{name} needs values: {}",
                text::one_line(&Vec::from_iter(answers.missing).join(" "))
            );
        }
        show(&server, &answers)?;

        let called = self.called.clone().unwrap_or_else(|| entry.short_name());
        let config = JsoncFile(files::read_exactly(&source.path()).unwrap_or_default());
        // An update changes no sandbox. In a new one, the server would not find the data that it has kept outside.
        let is_update = way.package_name().is_some_and(|package| runs_package(&config, &called, package));
        let rules = match rules.or_else(|| current_sandbox(&config, &called)) {
            _ if self.no_sandbox => None,
            None if way.can_be_sandboxed() && !is_update => {
                let path = std::path::absolute(source.path())?;
                let hidden =
                    Sandbox::files_to_hide(&config, &path, &server, &toolsift_platform::environment());
                confinement::propose(&server, &answers, &hidden, mode).await?
            }
            rules => rules,
        };
        match &rules {
            Some(rules) => say(format!("Its sandbox: {rules}. It has no other folder or host."))?,
            None if way.kind() == "remote" => {}
            None => say("It would have no sandbox, and so could do all that you can.")?,
        }
        if !self.yes && mode == Mode::Unattended {
            bail_usage!("nothing was added; run this in a terminal, or agree to the above with --yes");
        }
        Ok((self.yes || ask("Add it?")?).then(|| (Member::new(&called, server), rules)))
    }
}

fn show(server: &Value, answers: &Answers) -> Result<()> {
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

async fn look_up(source: &GlobalOptions, name: &str, version: &str) -> Result<RegistryEntry> {
    // Adding the first server makes the file.
    let config = if source.path().exists() { source.config()? } else { Config::default() };
    let registry =
        Registry::new(config.settings.registry.as_ref(), source.store_for(&config)?).map_err(usage)?;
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

/// The sandbox of a server that is being replaced.
fn current_sandbox(config: &JsoncFile, server: &str) -> Option<Value> {
    let settings = config.members(&["toolsift", "servers", server]).ok()?;
    settings.into_iter().find(|member| member.key == "sandbox").map(|member| member.value)
}

/// True if `config` has a `server` that runs some version of `package`.
fn runs_package(config: &JsoncFile, server: &str, package: &str) -> bool {
    let Some(entry) = config.servers().into_iter().find(|entry| entry.key == server) else { return false };
    let is_package = |word: &str| {
        word.strip_prefix(package).is_some_and(|rest| rest.is_empty() || rest.starts_with(['@', '=', '[']))
    };
    let words = wire::items(&entry.value["args"]).chain(wire::items(&entry.value["command"]));
    words.filter_map(Value::as_str).any(is_package)
}
