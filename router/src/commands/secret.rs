//! `toolsift secret`, which manages the API keys that toolsift stores in the system's keychain.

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
    output::{prompt_hidden, say},
    usage_error,
};

#[derive(Subcommand)]
pub enum SecretCommand {
    /// Store a secret in the keychain. The secret is typed without echo or read from stdin
    Set {
        name: String,
        /// A key given as an argument would stay in the shell's history. This hidden argument catches such a
        /// key, so that the command can refuse it without clap quoting it in an error.
        #[arg(hide = true, allow_hyphen_values = true)]
        value: Vec<String>,
    },
    /// List the names of the secrets that toolsift stored in the keychain
    List,
    /// Remove a secret from the keychain
    Remove { name: String },
}

impl SecretCommand {
    pub fn run(self, options: &GlobalOptions) -> Result<ExitCode> {
        match self {
            Self::Set { name, value } => {
                if !value.is_empty() {
                    bail_usage!("a key is not taken as an argument; type it when asked, or pipe it to stdin");
                }
                keychain::check_name(&name).map_err(usage_error)?;
                keychain::check().context("nothing was stored")?;
                keychain::set(&name, &read_key(&name)?)?;
                say(match configs_using(&name, options) {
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
                keychain::check_name(&name).map_err(usage_error)?;
                if !keychain::remove(&name)? {
                    let hint = text::did_you_mean(&name, keychain::names()?.iter().map(String::as_str));
                    bail_usage!("the keychain has no key {name}{hint}");
                }
                say(format!("Removed {name}."))?;
                if let Some(configs) = configs_using(&name, options) {
                    say(format!("It is still needed by {configs}."))?;
                }
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// Names the configs that refer to the keychain key `name`, or returns `None` if there are none. The
/// command's own config and the configs that hosts use are searched.
fn configs_using(name: &str, options: &GlobalOptions) -> Option<String> {
    let of_hosts = toolsift_install::configs_in_use().into_iter().map(|(_, path)| path);
    let mut paths: IndexSet<_> = [options.config_path()].into_iter().chain(of_hosts).collect();
    paths.retain(|path| text::read_file(path).is_ok_and(|config| config.contains(&keychain_reference(name))));
    let paths: Vec<_> = paths.iter().map(|path| path.display().to_string()).collect();
    (!paths.is_empty()).then(|| paths.join(" and "))
}

/// Reads an API key from the terminal or stdin, and trims the whitespace that pasting or `echo` adds.
fn read_key(name: &str) -> Result<String> {
    let key = if io::stdin().is_terminal() {
        prompt_hidden(&format!("The key for {name}:"))?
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
