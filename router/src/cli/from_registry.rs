//! `add`, for a server that a Registry names.

use std::{collections::HashMap, io::IsTerminal, path::Path};

use anyhow::{Context, Result, anyhow};
use clap::Args;
use serde_json::Value;

use super::{
    GlobalOptions, find,
    output::{ask, prompt, say},
    servers::sandbox_rules,
    usage,
};
use crate::{
    base::{files, text},
    config::{Config, Editable, Member},
    registry::{self, Entry, Input, Registry},
    sandbox,
    secrets::Secrets,
};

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
    Some(text.split_once('@').unwrap_or((text, "latest"))).filter(|(name, _)| registry::is_name(name))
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
        let way =
            entry.ways().into_iter().find(|way| self.via.as_ref().is_none_or(|kind| way.kind() == kind));
        let way = way.context("it cannot be run that way").map_err(usage)?;
        let can_ask = !self.yes && std::io::stdin().is_terminal();
        let mut values = Values {
            known: given.clone(),
            asked: Vec::new(),
            missing: Vec::new(),
            secrets: Secrets::default(),
            can_ask,
        };
        let server = way.entry(&mut |key, input, is_required| values.get(key, input, is_required));
        let server =
            Value::from(server.map_err(|error| usage(error.context(format!("{name} cannot be added"))))?);
        if let Some(key) = given.keys().find(|key| !values.asked.contains(key)) {
            bail_usage!(
                "{name} takes no {key}{}",
                text::one_line(&text::did_you_mean(key, values.asked.iter().map(String::as_str)))
            );
        }
        if !values.missing.is_empty() {
            bail_usage!("{name} needs values: {}", text::one_line(&values.missing.join(" ")));
        }

        say(format!("It would run as:\n  {}", values.secrets.mask(&text::printable_json(&server))))?;
        if !values.secrets.is_empty() {
            say(
                "Its secret would be saved in the config as it is. Give it as ${NAME} to use a variable instead.",
            )?;
        }
        let is_offered = way.can_be_confined() && sandbox::is_available() && !self.no_sandbox;
        let member = Member::new(&self.called.clone().unwrap_or_else(|| entry.short_name()), server);
        // What the user has given it to work on.
        let is_path = |value: &&String| Path::new(value).is_absolute() && Path::new(value).exists();
        let mut paths: Vec<_> = values.known.values().filter(is_path).cloned().collect();
        paths.sort();
        let rules = match rules.or_else(|| current_sandbox(source, &member.key).filter(|_| !self.no_sandbox))
        {
            None if is_offered && can_ask => ask_for_rules(paths)?,
            None if is_offered => Some(sandbox_rules(&paths, &[], &[])?),
            rules => rules,
        };
        match &rules {
            Some(rules) => say(format!("Its sandbox: {rules}. It has no other folder or host."))?,
            None if way.kind() == "remote" => {}
            None => say("It would have no sandbox, and so could do all that you can.")?,
        }
        if !self.yes && !can_ask {
            bail_usage!("nothing was added; run this in a terminal, or agree to the above with --yes");
        }
        Ok((self.yes || ask("Add it?")?).then_some((member, rules)))
    }
}

async fn look_up(source: &GlobalOptions, name: &str, version: &str) -> Result<Entry> {
    // Adding the first server makes the file.
    let config = if source.path().exists() { source.config()? } else { Config::default() };
    let registry =
        Registry::new(config.settings.registry.as_ref(), source.store_for(&config)?).map_err(usage)?;
    match registry.entry(name, version).await {
        Ok(Some(entry)) if entry.is_deleted() => bail_usage!("{name} has been deleted from the Registry"),
        Ok(Some(entry)) => Ok(entry),
        Ok(None) => bail_usage!("the Registry has no {name}@{version}; `toolsift find` searches it"),
        Err(error) => {
            let is_meant =
                |entry: &Entry| entry.name == name && ["latest", &entry.version].contains(&version);
            let copied = registry.entries()?.into_iter().find(is_meant).zip(registry.state()?.refreshed_at);
            let (entry, time) = copied.ok_or_else(|| anyhow!("the Registry cannot be read: {error:#}"))?;
            eprintln!("The Registry cannot be read ({error:#}). Using the copy {}.", find::age(time));
            Ok(entry)
        }
    }
}

struct Values {
    known: HashMap<String, String>,
    asked: Vec<String>,
    /// The flag that would give each.
    missing: Vec<String>,
    secrets: Secrets,
    can_ask: bool,
}

impl Values {
    fn get(&mut self, key: &str, input: &Input, is_required: bool) -> Result<Option<String>> {
        self.asked.push(key.to_owned());
        if is_required && self.can_ask && !self.known.contains_key(key) {
            let choices = Some(input.choices.join(", ")).filter(|choices| !choices.is_empty());
            let about: Vec<_> = Some(input.description.clone())
                .filter(|about| !about.is_empty())
                .into_iter()
                .chain(choices)
                .collect();
            let about = if about.is_empty() { String::new() } else { format!(" ({})", about.join(": ")) };
            let (question, terminal) =
                (format!("{}:", text::excerpt(&format!("{key}{about}"), 400)), console::Term::stderr());
            let typed = match input.is_secret && terminal.is_term() {
                true => {
                    terminal.write_str(&format!("{question} ")).and_then(|()| terminal.read_secure_line())?
                }
                false => prompt(&question)?.unwrap_or_default(),
            };
            anyhow::ensure!(!typed.trim().is_empty(), "it needs {}", text::one_line(key));
            self.known.insert(key.to_owned(), typed.trim().to_owned());
        }
        let value = self.known.get(key).cloned();
        self.missing.extend((is_required && value.is_none()).then(|| format!("--set {key}=…")));
        // One that names a variable is no secret itself.
        value
            .iter()
            .filter(|value| input.is_secret && !value.starts_with("${"))
            .for_each(|value| self.secrets.add(value));
        Ok(value)
    }
}

/// That of a server which is being replaced.
fn current_sandbox(source: &GlobalOptions, server: &str) -> Option<Value> {
    let settings =
        Editable(files::read_exactly(&source.path()).ok()?).members(&["toolsift", "servers", server]).ok()?;
    settings.into_iter().find(|member| member.key == "sandbox").map(|member| member.value)
}

/// It may `read` those paths in any case.
fn ask_for_rules(read: Vec<String>) -> Result<Option<Value>> {
    let answer = prompt("Run it in a sandbox? [Y/n]")?.unwrap_or_default().to_lowercase();
    if ["n", "no"].contains(&answer.as_str()) {
        return Ok(None);
    }
    let mut lists = [read, Vec::new(), Vec::new()];
    for (list, what) in lists.iter_mut().zip([
        "Folders that it may read",
        "Folders that it may write",
        "Hosts that it may reach",
    ]) {
        let line = prompt(&format!("{what}, with commas between:"))?.unwrap_or_default();
        list.extend(
            line.split([',', '，']).map(|item| item.trim().to_owned()).filter(|item| !item.is_empty()),
        );
    }
    let [read, write, network] = lists;
    Ok(Some(sandbox_rules(&read, &write, &network)?))
}
