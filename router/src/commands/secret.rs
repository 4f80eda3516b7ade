use std::{
    io::{self, IsTerminal, Read},
    process::ExitCode,
};

use anyhow::{Context, Result};
use clap::Subcommand;
use indexmap::IndexSet;
use toolsift_config::keychain_reference;
use toolsift_platform::keychain;
use toolsift_util::{limits, text};

use super::{
    GlobalOptions,
    output::{prompt_unseen, say},
    usage,
};

#[derive(Subcommand)]
pub enum Secret {
    /// Store a key, which is typed unseen or read from stdin
    Set {
        name: String,
        /// A value here would stay in the shell's history, so it is refused without being shown.
        #[arg(hide = true, allow_hyphen_values = true)]
        value: Vec<String>,
    },
    /// List the names of the stored keys
    List,
    /// Remove a key
    Remove { name: String },
}

impl Secret {
    pub fn run(self, source: &GlobalOptions) -> Result<ExitCode> {
        match self {
            Self::Set { name, value } => {
                if !value.is_empty() {
                    bail_usage!("a key is not taken as an argument; type it when asked, or pipe it to stdin");
                }
                keychain::check_name(&name).map_err(usage)?;
                keychain::check().context("nothing was stored")?;
                keychain::set(&name, &read_key(&name)?)?;
                say(match configs_using(&name, source) {
                    Some(configs) => format!(
                        "Stored, for {configs}. If the key is new, its server restarts, and its approvals are asked for again."
                    ),
                    None => format!(
                        "Stored, but toolsift knows of no config that uses it. In one, write {}",
                        keychain_reference(&name)
                    ),
                })?;
            }
            Self::List => {
                let names = keychain::names()?;
                if names.is_empty() {
                    eprintln!("The keychain has no key of toolsift's. `toolsift secret set NAME` adds one.");
                }
                names.iter().try_for_each(|name| say(text::one_line(name)))?;
            }
            Self::Remove { name } => {
                keychain::check_name(&name).map_err(usage)?;
                if !keychain::remove(&name)? {
                    let hint = text::did_you_mean(&name, keychain::names()?.iter().map(String::as_str));
                    bail_usage!("the keychain has no key {name}{hint}");
                }
                say(format!("Removed {name}."))?;
                if let Some(configs) = configs_using(&name, source) {
                    say(format!("It is still needed by {configs}."))?;
                }
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// The paths of the configs that refer to the key `name`, among the given one and those that hosts use.
fn configs_using(name: &str, source: &GlobalOptions) -> Option<String> {
    let of_hosts = toolsift_install::configs_in_use().into_iter().map(|(_, path)| path);
    let mut paths: IndexSet<_> = [source.path()].into_iter().chain(of_hosts).collect();
    paths.retain(|path| text::read_file(path).is_ok_and(|config| config.contains(&keychain_reference(name))));
    let paths: Vec<_> = paths.iter().map(|path| path.display().to_string()).collect();
    (!paths.is_empty()).then(|| paths.join(" and "))
}

/// The key without the spaces and line breaks around it, which come from pasting or from `echo`.
fn read_key(name: &str) -> Result<String> {
    let key = if io::stdin().is_terminal() {
        prompt_unseen(&format!("The key for {name}:"))?
    } else {
        let mut bytes = Vec::new();
        io::stdin().take(limits::EXPANDED_BYTES as u64 + 1).read_to_end(&mut bytes)?;
        if bytes.len() > limits::EXPANDED_BYTES {
            bail_usage!("the key is past the limit of {} MiB", limits::EXPANDED_BYTES >> 20);
        }
        let (key, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
        if is_malformed || key.contains('\0') {
            bail_usage!("the key is not UTF-8 text");
        }
        key.into_owned()
    };
    if key.trim().is_empty() {
        bail_usage!("the key is empty, so nothing was stored");
    }
    Ok(key.trim().to_owned())
}
