//! `add` and `remove`.

use std::{path::Path, process::ExitCode};

use anyhow::{Context, Result, bail};
use clap::Args;
use serde_json::{Value, json};

use super::{output::say, usage};
use crate::{
    base::{files, text},
    config::{self, Config, Editable, Member},
    platform, wire,
};

#[derive(Args)]
pub struct Add {
    /// What to call the server
    name: String,
    /// Its URL, or its command and arguments after --
    #[arg(required = true, value_name = "URL_OR_COMMAND")]
    target: Vec<String>,
    /// A variable for the command. May be repeated
    #[arg(long, short, value_name = "NAME=VALUE")]
    env: Vec<String>,
    /// A header for the URL. May be repeated
    #[arg(long, value_name = "NAME: VALUE")]
    header: Vec<String>,
}

fn pairs(items: &[String], separator: char) -> Result<Value> {
    let pair = |item: &String| {
        item.split_once(separator).map(|(name, value)| (name.trim().to_owned(), value.trim().to_owned()))
    };
    let pairs: Option<Value> = items.iter().map(pair).collect();
    pairs.with_context(|| format!("expected NAME{separator}VALUE")).map_err(usage)
}

impl Add {
    pub fn run(self, path: &Path) -> Result<ExitCode> {
        let (target, args) = (&self.target[0], &self.target[1..]);
        let mut entry = wire::object(match target.contains("://") {
            true if self.env.is_empty() && args.is_empty() => {
                json!({"url": target, "headers": pairs(&self.header, ':')?})
            }
            false if self.header.is_empty() => {
                json!({"command": target, "args": args, "env": pairs(&self.env, '=')?})
            }
            _ => bail_usage!("--header is for a URL; --env and arguments are for a command"),
        });
        entry.retain(|_, value| *value != json!({}) && *value != json!([]));
        edit(path, |file, root| {
            if file.members(&[root])?.iter().any(|server| server.key == self.name) {
                bail!("there is a server called {0} already; `toolsift remove {0}` removes it", self.name);
            }
            file.insert(&[root], &Member::new(&self.name, entry.into()))
        })?;
        say(format!("Added {} to {}. `toolsift status` tries it.", self.name, path.display()))?;
        Ok(ExitCode::SUCCESS)
    }
}

pub fn remove(path: &Path, name: &str) -> Result<ExitCode> {
    edit(path, |file, root| {
        let servers = file.members(&[root])?;
        if !file.remove(&[root], name)? {
            let hint = text::did_you_mean(name, servers.iter().map(|server| server.key.as_str()));
            bail!("there is no server called {name}{hint}");
        }
        file.remove(&["toolsift", "servers"], name).map(drop)
    })?;
    say(format!("Removed {name} from {}.", path.display()))?;
    Ok(ExitCode::SUCCESS)
}

/// Saves the change only if the config still loads.
fn edit(path: &Path, change: impl FnOnce(&mut Editable, &str) -> Result<()>) -> Result<()> {
    let edited = || {
        let mut file = Editable(if path.exists() { files::read_exactly(path)? } else { "{}\n".into() });
        let keys = file
            .members(&[])
            .with_context(|| format!("cannot edit {}, which must be JSON", path.display()))?;
        let root = config::SERVER_KEYS.into_iter().find(|key| keys.iter().any(|member| member.key == *key));
        change(&mut file, root.unwrap_or(config::SERVER_KEYS[0]))?;
        Config::parse(path, file.0.trim_start_matches('\u{feff}').to_owned(), &platform::environment())
            .context("nothing was changed, because the config would not load")?;
        Ok(file)
    };
    files::replace(path, edited().map_err(usage)?.0)
}
