//! Moving a host's servers behind toolsift, and back.

mod entry;
mod file;
mod host;
mod mentions;
mod places;
mod plan;
mod policy;
mod program;
mod proof;
mod rules;
mod scope;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
pub use entry::{in_form_of, withheld_variables};
pub use file::HostFile;
pub use host::Host;
pub use plan::Plan;
use scope::Scope;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::{
    base::{files, fingerprint},
    config::{Config, Editable},
    login, platform,
};

const ENTRY: &str = "toolsift";
const SERVERS: &[&str] = &["mcpServers"];

/// What `install` did to one host file.
#[derive(Serialize, Deserialize)]
struct Receipt {
    #[serde(default)]
    host: String,
    config: PathBuf,
    made_config: bool,
    /// The configs that were made for projects.
    #[serde(default)]
    project_configs: Vec<PathBuf>,
    /// The host file as it would be without toolsift.
    original: String,
    /// Of the host file and the configs, as they were written.
    written: String,
}

pub struct Installation {
    host: Host,
    pub file: PathBuf,
    pub before: HostFile,
    /// The user's own comes first.
    pub scopes: Vec<Scope>,
    receipt: Option<Receipt>,
}

fn backups() -> PathBuf {
    platform::data_folder().join("backups")
}

fn receipts() -> PathBuf {
    platform::data_folder().join("installs")
}

fn receipt_path(file: &Path) -> PathBuf {
    receipts().join(format!("{}.json", &fingerprint(json!(file))[..16]))
}

fn read_receipt(path: &Path) -> Option<Receipt> {
    serde_json::from_slice(&std::fs::read(path).ok()?).ok()
}

/// Each config that a host uses, with that host's name.
pub fn configs_in_use() -> Vec<(String, PathBuf)> {
    let mut found: Vec<_> =
        places::matching(&receipts().join("*.json")).iter().filter_map(|path| read_receipt(path)).collect();
    found.sort_by(|a, b| a.host.cmp(&b.host));
    let configs = |Receipt { host, config, project_configs, .. }| {
        let host = if host.is_empty() { "a host".to_owned() } else { host };
        [config]
            .into_iter()
            .chain(project_configs)
            .filter(|path| path.exists())
            .map(move |path| (host.clone(), path))
    };
    found.into_iter().flat_map(configs).collect()
}

/// Reads a config, and migrates the logins of its servers.
pub fn load_config(path: &Path) -> Result<Config> {
    let config = Config::read(path, &platform::environment())?;
    login::assign_shared_logins(&config, || configs_in_use().into_iter().map(|(_, path)| path).collect());
    Ok(config)
}

impl Installation {
    pub fn open(host: Host, file: Option<&Path>, config: Option<&Path>) -> Result<Self> {
        let file = std::path::absolute(file.map_or_else(|| host.default_file(), Path::to_owned))?;
        if !file.is_file() {
            let file = file.display();
            bail!("{host} has no config at {file}; add a server there first, or name the file with --file");
        }
        let before = HostFile { text: files::read_exactly(&file)?, is_toml: host.name == "codex" };
        let whole = before.value().with_context(|| format!("cannot read {}", file.display()))?;
        let mut scopes = Scope::all(host, &whole, config)?;
        let is_installed = scopes.iter().any(|scope| scope.is_installed);
        let receipt = read_receipt(&receipt_path(&file)).filter(|receipt| {
            is_installed && (receipt.config == scopes[0].config || !scopes[0].is_installed)
        });
        if let Some(receipt) = receipt.as_ref().filter(|receipt| config.is_none() && !receipt.config.exists())
        {
            scopes[0].config.clone_from(&receipt.config);
        }
        Ok(Self { host, file, before, scopes, receipt })
    }

    pub fn is_installed(&self) -> bool {
        self.scopes.iter().any(|scope| scope.is_installed)
    }

    /// The host's file is written last, so that an interruption leaves the host as it was.
    pub fn apply(&self, plan: &Plan) -> Result<PathBuf> {
        // The proof takes a while, and a host that runs may write its file at any time.
        self.ensure_unchanged()?;
        for (scope, planned) in self.scopes.iter().zip(&plan.moves) {
            ensure!(
                scope.read_config()? == planned.before,
                "{} changed meanwhile; try again",
                scope.config.display()
            );
        }
        let (original, emptied) =
            if self.is_installed() { self.restored()? } else { (self.before.clone(), Vec::new()) };
        // Once it holds settings of the user's, a config is theirs to keep.
        let is_ours =
            |scope: &Scope| self.has_made(scope) && emptied.iter().any(|other| other.config == scope.config);
        let ending = if self.before.is_toml { "toml" } else { "json" };
        let backup = backups().join(format!("{}-{}.{ending}", self.host, crate::store::now()));
        files::replace(&backup, &self.before.text)?;
        let made: Vec<_> = self.scopes.iter().map(|scope| !scope.config.exists() || is_ours(scope)).collect();
        let mut texts = vec![plan.host_file.text.clone()];
        for (scope, planned) in self.scopes.iter().zip(&plan.moves) {
            if !planned.servers.is_empty() {
                files::replace(&scope.config, &planned.config.0)?;
            }
            texts.extend(
                (scope.is_installed || !planned.servers.is_empty()).then(|| planned.config.0.clone()),
            );
        }
        let projects = self.scopes.iter().zip(&made).skip(1).filter(|(_, made)| **made);
        let receipt = Receipt {
            host: self.host.to_string(),
            config: self.scopes[0].config.clone(),
            made_config: made[0],
            project_configs: projects.map(|(scope, _)| scope.config.clone()).collect(),
            original: original.text,
            written: fingerprint(texts.into()),
        };
        files::replace(&receipt_path(&self.file), serde_json::to_string_pretty(&receipt)?)?;
        self.write_host_file(&plan.host_file).map(|()| backup)
    }

    /// A config that `install` did not make is the user's own.
    fn has_made(&self, scope: &Scope) -> bool {
        self.receipt.as_ref().is_some_and(|receipt| {
            (receipt.made_config && receipt.config == scope.config)
                || receipt.project_configs.contains(&scope.config)
        })
    }

    fn ensure_unchanged(&self) -> Result<()> {
        if files::read_exactly(&self.file)? != self.before.text {
            bail!("{} changed meanwhile; close {} and try again", self.file.display(), self.host);
        }
        Ok(())
    }

    fn write_host_file(&self, content: &HostFile) -> Result<()> {
        self.ensure_unchanged()?;
        files::replace(&self.file, &content.text)
    }

    /// `file`'s text, without what looks like a credential before or after the change.
    pub fn masked(&self, file: &HostFile) -> Result<String> {
        let mut servers = Vec::new();
        for scope in &self.scopes {
            servers.extend([file.members(&scope.root())?, self.before.members(&scope.root())?].concat());
        }
        Ok(Editable::masked(&file.text, &servers))
    }

    /// The host's file without toolsift, and the configs that then hold nothing more.
    pub fn restored(&self) -> Result<(HostFile, Vec<&Scope>)> {
        let scopes: Vec<_> = self.scopes.iter().filter(|scope| scope.is_installed).collect();
        if let Some(scope) = scopes.iter().find(|scope| !scope.config.exists() && self.receipt.is_none()) {
            bail!(
                "{} is missing; restore the host's file from {}",
                scope.config.display(),
                backups().display()
            );
        }
        let configs = scopes.iter().map(|scope| scope.read_config()).collect::<Result<Vec<_>>>()?;
        let written = fingerprint(
            [&self.before.text].into_iter().chain(configs.iter().map(|config| &config.0)).cloned().collect(),
        );
        let original = match &self.receipt {
            Some(receipt) => HostFile { text: receipt.original.clone(), ..self.before },
            None => self.before.clone(),
        };
        if self.receipt.as_ref().is_some_and(|receipt| receipt.written == written) {
            return Ok((original, scopes));
        }
        let (mut file, mut emptied, whole) = (self.before.clone(), Vec::new(), original.value()?);
        for (scope, config) in scopes.into_iter().zip(configs) {
            let (root, originals) = (scope.root(), scope.servers(&original)?);
            let own = self.host.settings(&root);
            let is_ours = |setting: &crate::config::Member| {
                setting.key == "inheritEnv" || own.get(&setting.key) == Some(&setting.value)
            };
            let mut is_emptied = config.members(&["toolsift"])?.iter().all(is_ours)
                && config
                    .members(&[])?
                    .iter()
                    .all(|member| ["mcpServers", "toolsift"].contains(&member.key.as_str()));
            file.remove(&root, scope.entry)?;
            for server in if scope.config.exists() { config.members(SERVERS)? } else { originals.clone() } {
                let is_unedited = |old: &&crate::config::Member| {
                    self.host.translate(old, &whole).value == server.value && old.key == server.key
                };
                if file.has(&root, &server.key)? {
                    is_emptied = false;
                } else if let Some(old) =
                    originals.iter().find(is_unedited).filter(|old| old.value != server.value)
                {
                    file.insert(&root, old)?;
                } else {
                    file.insert(&root, &self.host.own_form(server, &root))?;
                }
            }
            emptied.extend(is_emptied.then_some(scope));
        }
        Ok((file, emptied))
    }

    /// The servers of toolsift's config that cannot go back, since the host has one of the same name.
    pub fn clashes(&self) -> Result<Vec<String>> {
        let mut names = Vec::new();
        for scope in self.scopes.iter().filter(|scope| scope.is_installed) {
            let own = scope.servers(&self.before)?;
            let moved = scope.read_config()?.members(SERVERS)?.into_iter().map(|server| server.key);
            names.extend(moved.filter(|name| own.iter().any(|server| server.key == *name)));
        }
        Ok(names)
    }

    /// The configs that have been kept, because they hold something that the host lacks.
    pub fn undo(&self) -> Result<Vec<&Path>> {
        let (restored, emptied) = self.restored()?;
        self.write_host_file(&restored)?;
        let _ = std::fs::remove_file(receipt_path(&self.file));
        for scope in emptied.into_iter().filter(|scope| self.has_made(scope)) {
            let _ = std::fs::remove_file(&scope.config);
        }
        let kept = self.scopes.iter().filter(|scope| scope.is_installed && scope.config.exists());
        Ok(kept.map(|scope| scope.config.as_path()).collect())
    }
}
