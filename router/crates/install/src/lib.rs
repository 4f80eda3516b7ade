//! Moving a host's servers behind toolsift, and back.

mod approved;
mod entry;
mod file;
mod keys;
mod mentions;
mod plan;
mod policy;
mod program;
mod proof;
mod receipt;
mod restore;
mod rule_files;
mod rules;
mod scope;
mod toml;

use std::path::{MAIN_SEPARATOR, Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
pub use entry::{in_form_of, withheld_variables};
pub use file::HostFile;
pub use keys::StoredKey;
pub use plan::{Confirm, Move, Plan};
use receipt::Receipt;
pub use receipt::{configs_in_use, host_using, installed_file};
use restore::Restored;
use rule_files::Reach;
pub use scope::Scope;
use toolsift_config::{Config, Editable, Member};
use toolsift_core::{catalog::Catalog, router::Router};
use toolsift_hosts::{Host, places};
use toolsift_upstream::login;
use toolsift_util::{files, fingerprint};

const ENTRY: &str = "toolsift";
const SERVERS: &[&str] = &["mcpServers"];

pub struct Installation {
    pub host: Host,
    pub file: PathBuf,
    pub before: HostFile,
    /// The user's own comes first.
    pub scopes: Vec<Scope>,
    receipt: Option<Receipt>,
}

fn backups() -> PathBuf {
    toolsift_platform::data_folder().join("backups")
}

/// Reads a config, and migrates the logins of its servers.
pub fn load_config(path: &Path) -> Result<Config> {
    let config = Config::read(path, &toolsift_platform::environment())?;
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
        let before = HostFile { text: files::read_exactly(&file)?, is_toml: host.is_toml };
        let whole = before.value().with_context(|| format!("cannot read {}", file.display()))?;
        let mut scopes = Scope::all(host, &whole, config)?;
        let is_installed = scopes.iter().any(|scope| scope.is_installed);
        let receipt = Receipt::of(&file).filter(|receipt| {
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

    /// Gives the path of the backup. The host's file is written last, so that an interruption leaves the host as it was.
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
        let Restored { file: original, emptied, mut keys } = match self.is_installed() {
            true => self.restored()?,
            false => Restored { file: self.before.clone(), emptied: Vec::new(), keys: Vec::new() },
        };
        keys.extend(plan.keys.iter().cloned());
        let backup = self.back_up(&keys)?;

        // Once it holds settings of the user's, a config is theirs to keep.
        let is_ours =
            |scope: &Scope| self.has_made(scope) && emptied.iter().any(|other| other.config == scope.config);
        let made: Vec<_> = self.scopes.iter().map(|scope| !scope.config.exists() || is_ours(scope)).collect();
        let mut texts = vec![plan.host_file.text.clone()];
        for (scope, planned) in self.scopes.iter().zip(&plan.moves) {
            if planned.changes_config() {
                files::replace(&scope.config, &planned.config.0)?;
            }
            texts.extend(scope.is_in_use(planned).then(|| planned.config.0.clone()));
        }
        let projects = self.scopes.iter().zip(&made).skip(1).filter(|(_, made)| **made);
        let receipt = Receipt {
            host: self.host.to_string(),
            root: self.scopes[0].root().into_iter().map(str::to_owned).collect(),
            config: self.scopes[0].config.clone(),
            made_config: made[0],
            project_configs: projects.map(|(scope, _)| scope.config.clone()).collect(),
            original: self.conceal(&original, &keys)?,
            keys: self.moved_keys().iter().chain(plan.keys.iter().map(|key| &key.name)).cloned().collect(),
            written: fingerprint(texts.into()),
        };
        receipt.save(&self.file)?;
        self.write_host_file(&plan.host_file).map(|()| backup)
    }

    /// Saves a backup of the host's file, and returns its path. The `keys` that have moved to the keychain are
    /// replaced with references, in this backup and in the host's earlier backups.
    fn back_up(&self, keys: &[StoredKey]) -> Result<PathBuf> {
        if !keys.is_empty() {
            for earlier in places::matching(&backups().join(format!("{}-*", self.host))) {
                let Ok(text) = files::read_exactly(&earlier) else { continue };
                let file = HostFile { text, ..self.before };
                if let Some(concealed) = self.conceal(&file, keys).ok().filter(|text| *text != file.text) {
                    files::replace(&earlier, concealed)?;
                }
            }
        }
        let ending = if self.before.is_toml { "toml" } else { "json" };
        let backup = backups().join(format!("{}-{}.{ending}", self.host, toolsift_store::now()));
        files::replace(&backup, self.conceal(&self.before, keys)?)?;
        Ok(backup)
    }

    fn conceal(&self, file: &HostFile, keys: &[StoredKey]) -> Result<String> {
        let roots: Vec<_> = self.scopes.iter().map(Scope::root).collect();
        Ok(keys::conceal(file, &roots, keys)?.text)
    }

    /// Gives the servers that have just moved into `scope` the approvals that the host had for them.
    /// `router` runs on that scope's config. Gives the number of tools that were approved.
    pub fn carry_approvals(
        &self,
        plan: &Plan,
        scope: &Scope,
        planned: &Move,
        router: &Router,
        catalog: &Catalog,
    ) -> Result<usize> {
        // An earlier config at this path may have been deleted without `uninstall`.
        if planned.is_new {
            router.approvals.revoke_leftovers()?;
        }
        let mut approved_tools = 0;
        for tool in catalog.tools.iter() {
            let Some(server) = planned.servers.iter().find(|server| server.key == tool.server.name) else {
                continue;
            };
            let mut is_approved = false;
            for reach in plan.approved.reach(server, &tool.definition.name) {
                let project = match &reach {
                    Reach::Everywhere => None,
                    Reach::Project(folder) if scope.project.as_ref().is_none_or(|own| own == folder) => {
                        Some(&**folder)
                    }
                    Reach::Project(_) | Reach::Nowhere => continue,
                };
                is_approved |= router.approvals.carry_over(&router.local, tool, self.host.name, project)?;
            }
            approved_tools += usize::from(is_approved);
        }
        Ok(approved_tools)
    }

    /// The servers in the working folder's `.mcp.json`, if the host reads that file besides the one that changes.
    pub fn shared_project_servers(&self) -> Vec<String> {
        let is_read_besides = self.host.lists_projects && !self.file.ends_with(scope::SHARED_FILE);
        if is_read_besides { scope::shared_servers(".".as_ref()) } else { Vec::new() }
    }

    /// The arguments that name this installation on a command line.
    pub fn arguments(&self) -> String {
        match self.file == self.host.default_file() {
            true => self.host.to_string(),
            false => format!("{} --file \"{}\"", self.host, self.file.display()),
        }
    }

    /// What the user does so that the host runs the tools of toolsift's `entries` without asking.
    pub fn approval_advice(&self, entries: &[&str]) -> Result<String> {
        let folder = self.rule_files()?.user_folder().display().to_string();
        let folder = format!("{}{MAIN_SEPARATOR}", folder.trim_end_matches(MAIN_SEPARATOR));
        let rules: Vec<_> = entries.iter().map(|entry| format!("\"mcp__{entry}\"")).collect();
        let advice = self.host.approvals.advice.replace("{entries}", &rules.join(", "));
        Ok(advice.replace("{folder}", &folder).replace("{file}", &self.file.display().to_string()))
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

    /// `file`'s text, without these `keys`, or what looks like a credential before or after the change.
    pub fn masked(&self, file: &HostFile, keys: &[StoredKey]) -> Result<String> {
        let as_server = |key: &StoredKey| Member::new(&key.name, serde_json::json!({"secret": key.value}));
        let mut servers: Vec<_> = keys.iter().map(as_server).collect();
        for scope in &self.scopes {
            servers.extend([file.members(&scope.root())?, self.before.members(&scope.root())?].concat());
        }
        Ok(Editable::masked(&file.text, &servers))
    }
}
