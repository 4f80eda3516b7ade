//! Moves a host's MCP servers behind toolsift (`toolsift install`), and back again (`toolsift uninstall`).
//!
//! A *host* is the user's app, and the *host's file* is the config in which the host lists its servers. A
//! *scope* is one list of servers in that file, the user's or a project's, and each scope's servers move to a
//! toolsift config of their own. A *plan* holds the new text of every file. The *trial* starts toolsift as
//! the host would, to find the servers that work behind it. The *receipt* records what `uninstall` needs.
//! *Rule files* are the host's other files that allow, deny or watch tools. The *common form* of an entry is
//! defined in [`toolsift_config::dialect`].
//!
//! Start at [`Installation::open`], and then read `plan.rs`, [`Installation::apply`] and `restore.rs`.

mod approvals;
mod entry;
mod file;
mod host_skills;
mod plan;
mod policy;
mod program;
mod receipt;
mod restore;
mod rule_files;
mod rules;
mod scope;
mod secrets;
mod skill;
mod toml;
mod trial;
mod untranslated;

use std::path::{MAIN_SEPARATOR, Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
pub use entry::{in_form_for_root, withheld_variables};
pub use file::HostFile;
pub use host_skills::HostSkills;
pub use plan::{ConfigChange, ConfirmWrites, InstallPlan};
use receipt::Receipt;
pub use receipt::{configs_in_use, host_using, installed_file};
use restore::Restored;
use rule_files::AppliesTo;
pub use scope::ServerScope;
pub use secrets::StoredSecret;
pub use skill::SkillFile;
use toolsift_config::{Config, JsoncFile, Member};
use toolsift_core::{catalog::Catalog, router::Router};
use toolsift_hosts::{Host, places};
use toolsift_upstream::login;
use toolsift_util::{files, fingerprint};

/// The name of toolsift's own entry in a host's list of servers.
const ENTRY: &str = "toolsift";
/// The keys that lead to the servers in a toolsift config.
const SERVERS: &[&str] = &["mcpServers"];

/// A host's file as `install` or `uninstall` found it, whether or not toolsift is installed there.
pub struct Installation {
    pub host: Host,
    /// The absolute path of the host's file.
    pub file: PathBuf,
    /// The content of the host's file before this command changed anything.
    pub before: HostFile,
    /// The file's lists of servers. The user's own list is first, and the projects' lists follow.
    pub scopes: Vec<ServerScope>,
    receipt: Option<Receipt>,
}

fn backup_folder() -> PathBuf {
    toolsift_platform::data_folder().join("backups")
}

/// Reads a toolsift config, and migrates its servers' logins that are still stored under a URL alone.
pub fn load_config(path: &Path) -> Result<Config> {
    let config = Config::read(path, &toolsift_platform::environment())?;
    login::assign_shared_logins(&config, || configs_in_use().into_iter().map(|(_, path)| path).collect());
    Ok(config)
}

impl Installation {
    /// Reads a host's file. `file` and `config` override the usual paths of the host's file and of toolsift's
    /// config.
    pub fn open(host: Host, file: Option<&Path>, config: Option<&Path>) -> Result<Self> {
        let file = std::path::absolute(file.map_or_else(|| host.default_file(), Path::to_owned))?;
        if !file.is_file() {
            let file = file.display();
            bail!("{host} has no config at {file}; add a server there first, or name the file with --file");
        }
        let before = HostFile { text: files::read_exactly(&file)?, is_toml: host.is_toml };
        let value = before.value().with_context(|| format!("cannot read {}", file.display()))?;
        let mut scopes = ServerScope::all(host, &value, config)?;
        // A receipt is stale if toolsift's entries are gone, or if the user's entry now names another config.
        let is_installed = scopes.iter().any(|scope| scope.is_installed);
        let receipt = Receipt::load(&file).filter(|receipt| {
            is_installed && (receipt.config == scopes[0].config || !scopes[0].is_installed)
        });
        if let Some(receipt) = &receipt
            && config.is_none()
            && !receipt.config.exists()
        {
            scopes[0].config.clone_from(&receipt.config);
        }
        Ok(Self { host, file, before, scopes, receipt })
    }

    /// Returns true if any list of servers in the host's file has toolsift's entry.
    pub fn is_installed(&self) -> bool {
        self.scopes.iter().any(|scope| scope.is_installed)
    }

    /// Writes the files of a plan, and returns the path of the backup of the host's file. The host's file is
    /// written last, so that an interruption leaves the host as it was.
    pub fn apply(&self, plan: &InstallPlan) -> Result<PathBuf> {
        // Starting the servers for the trial takes a while, and a running host may write its file at any
        // time.
        self.ensure_unchanged()?;
        for (scope, planned) in self.scopes.iter().zip(&plan.changes) {
            let path = scope.config.display();
            ensure!(scope.read_config()? == planned.before, "{path} changed meanwhile; try again");
        }
        let Restored { file: original, emptied, mut secrets } = match self.is_installed() {
            true => self.restored()?,
            false => Restored { file: self.before.clone(), emptied: Vec::new(), secrets: Vec::new() },
        };
        secrets.extend(plan.secrets.iter().cloned());
        let backup = self.back_up(&secrets)?;

        // `uninstall` deletes the configs that `install` created, unless the user has since added settings.
        let is_deletable = |scope: &&ServerScope| {
            let is_emptied = emptied.iter().any(|other| other.config == scope.config);
            !scope.config.exists() || (self.created_config(scope) && is_emptied)
        };
        let user_scope = &self.scopes[0];
        let made_config = is_deletable(&user_scope);
        let project_configs =
            self.scopes[1..].iter().filter(is_deletable).map(|scope| scope.config.clone()).collect();
        let mut texts = vec![plan.host_file.text.clone()];
        for (scope, planned) in self.scopes.iter().zip(&plan.changes) {
            if planned.changes_config() {
                files::replace(&scope.config, &planned.after.0)?;
            }
            if scope.is_in_use(planned) {
                texts.push(planned.after.0.clone());
            }
        }
        let receipt = Receipt {
            host: self.host.to_string(),
            root: user_scope.root().into_iter().map(str::to_owned).collect(),
            config: user_scope.config.clone(),
            made_config,
            project_configs,
            original: self.conceal(&original, &secrets)?,
            keys: self
                .moved_secrets()
                .iter()
                .chain(plan.secrets.iter().map(|key| &key.name))
                .cloned()
                .collect(),
            written: fingerprint(texts.into()),
        };
        receipt.save(&self.file)?;
        self.write_host_file(&plan.host_file)?;
        Ok(backup)
    }

    /// Saves a backup of the host's file, and returns its path. The `keys` that have moved to the keychain
    /// are replaced with references, in this backup and in the host's earlier backups.
    fn back_up(&self, keys: &[StoredSecret]) -> Result<PathBuf> {
        if !keys.is_empty() {
            for earlier in places::matching(&backup_folder().join(format!("{}-*", self.host))) {
                let Ok(text) = files::read_exactly(&earlier) else { continue };
                let file = HostFile { text, ..self.before };
                if let Some(concealed) = self.conceal(&file, keys).ok().filter(|text| *text != file.text) {
                    files::replace(&earlier, concealed)?;
                }
            }
        }
        let ending = if self.before.is_toml { "toml" } else { "json" };
        let backup = backup_folder().join(format!("{}-{}.{ending}", self.host, toolsift_store::now()));
        files::replace(&backup, self.conceal(&self.before, keys)?)?;
        Ok(backup)
    }

    /// Returns a host file's text with `${keychain:NAME}` in place of each of the `secrets`.
    fn conceal(&self, file: &HostFile, secrets: &[StoredSecret]) -> Result<String> {
        let roots: Vec<_> = self.scopes.iter().map(ServerScope::root).collect();
        Ok(secrets::conceal(file, &roots, secrets)?.text)
    }

    /// Creates standing approvals for the tools that the host ran without asking, among the servers that just
    /// moved in `scope`. `router` must run on that scope's config. Returns the number of approved tools.
    pub fn carry_approvals(
        &self,
        plan: &InstallPlan,
        scope: &ServerScope,
        planned: &ConfigChange,
        router: &Router,
        catalog: &Catalog,
    ) -> Result<usize> {
        // An earlier config at this path may have been deleted without `uninstall`, leaving its approvals
        // behind.
        if planned.is_new {
            router.approvals.revoke_leftovers()?;
        }
        let mut approved_tools = 0;
        for tool in catalog.tools.iter() {
            let server = planned.servers.iter().find(|server| server.key == tool.server.name);
            let Some(server) = server else { continue };
            let is_in_scope = |folder| scope.project.as_ref().is_none_or(|project| project == folder);
            let mut is_approved = false;
            for applies_to in &plan.host_approvals.where_approved(server, &tool.definition.name) {
                let project = match applies_to {
                    AppliesTo::Everywhere => None,
                    AppliesTo::Project(folder) if is_in_scope(folder) => Some(folder.as_path()),
                    AppliesTo::Project(_) | AppliesTo::Nowhere => continue,
                };
                is_approved |= router.approvals.carry_over(&router.local, tool, self.host.name, project)?;
            }
            approved_tools += usize::from(is_approved);
        }
        Ok(approved_tools)
    }

    /// Returns the servers in the working folder's `.mcp.json`, if the host also reads that file. `install`
    /// does not move these servers.
    pub fn shared_project_servers(&self) -> Vec<String> {
        let is_read_besides = self.host.lists_projects && !self.file.ends_with(scope::SHARED_FILE);
        if is_read_besides { scope::shared_servers(".".as_ref()) } else { Vec::new() }
    }

    /// Returns the arguments that select this host and file in `toolsift install` or `toolsift uninstall`.
    pub fn arguments(&self) -> String {
        match self.file == self.host.default_file() {
            true => self.host.to_string(),
            false => format!("{} --file \"{}\"", self.host, self.file.display()),
        }
    }

    /// Returns the instructions for making the host run the tools of toolsift's `entries` without asking.
    pub fn approval_advice(&self, entries: &[&str]) -> Result<String> {
        let folder = self.rule_files()?.user_folder().display().to_string();
        let folder = format!("{}{MAIN_SEPARATOR}", folder.trim_end_matches(MAIN_SEPARATOR));
        let rules: Vec<_> = entries.iter().map(|entry| format!("\"mcp__{entry}\"")).collect();
        let advice = self.host.approvals.advice.replace("{entries}", &rules.join(", "));
        Ok(advice.replace("{folder}", &folder).replace("{file}", &self.file.display().to_string()))
    }

    /// Returns true if the receipt shows that `install` created a scope's config. Any other config is the
    /// user's.
    fn created_config(&self, scope: &ServerScope) -> bool {
        self.receipt.as_ref().is_some_and(|receipt| {
            (receipt.made_config && receipt.config == scope.config)
                || receipt.project_configs.contains(&scope.config)
        })
    }

    /// Fails if another program has changed the host's file since it was read.
    fn ensure_unchanged(&self) -> Result<()> {
        let is_unchanged = files::read_exactly(&self.file)? == self.before.text;
        ensure!(is_unchanged, "{} changed meanwhile; close {} and try again", self.file.display(), self.host);
        Ok(())
    }

    fn write_host_file(&self, content: &HostFile) -> Result<()> {
        self.ensure_unchanged()?;
        files::replace(&self.file, &content.text)
    }

    /// Returns a host file's text for display. It masks the `keys`, and every value that looks like a secret
    /// in this file's servers or in the servers that the host had before.
    pub fn masked(&self, file: &HostFile, keys: &[StoredSecret]) -> Result<String> {
        let as_server = |key: &StoredSecret| Member::new(&key.name, serde_json::json!({"secret": key.value}));
        let mut servers: Vec<_> = keys.iter().map(as_server).collect();
        for scope in &self.scopes {
            servers.extend([file.members(&scope.root())?, self.before.members(&scope.root())?].concat());
        }
        Ok(JsoncFile::mask_secrets(&file.text, &servers))
    }
}
