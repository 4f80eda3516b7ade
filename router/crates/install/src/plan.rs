//! Decides which of a host's servers move, and computes the new text of the host's file and of toolsift's
//! configs.

use std::{collections::HashMap, path::Path};

use anyhow::{Context, Result};
use indexmap::IndexSet;
use serde_json::{Value, json};
use toolsift_config::{JsoncFile, Member, Settings, TimeSpan, dialect, keychain_reference};
use toolsift_hosts::EnvInheritance;
use toolsift_protocol::{wire, wire::Object};
use toolsift_util::Globs;

use super::{
    HostFile, Installation, SERVERS, ServerScope, StoredSecret,
    approvals::HostApprovals,
    entry::{call_timeout, for_toolsift, in_form, toolsift_entry},
    program,
    rule_files::RuleFiles,
    rules::HostRules,
    secrets,
    trial::{self, Finding},
};

/// The choice of whether a config that `install` creates has `confirmWrites` on.
#[derive(Clone, Copy, PartialEq)]
pub enum ConfirmWrites {
    /// `confirmWrites` is on if the host asked its user before each tool call.
    AsHostDid,
    Never,
}

/// The changes that `install` will make. No file changes until the plan is applied.
pub struct InstallPlan {
    /// The new content of the host's file.
    pub host_file: HostFile,
    /// The change to each scope's config, in the order of [`Installation::scopes`].
    pub changes: Vec<ConfigChange>,
    /// The name of each server that stays in the host's file, with the reason.
    pub stayed: Vec<(String, String)>,
    pub host_approvals: HostApprovals,
    /// The secrets that have already been stored in the keychain for this plan.
    pub secrets: Vec<StoredSecret>,
}

/// The planned change to the toolsift config of one list of servers.
pub struct ConfigChange {
    /// True if the config file does not exist yet.
    pub is_new: bool,
    /// The config's text before the change.
    pub before: JsoncFile,
    /// The config's text after the change.
    pub after: JsoncFile,
    /// The host's entries that move into the config, as the host has them.
    pub servers: Vec<Member>,
    /// The names of the moving servers that keep no state, and that windows will therefore share.
    pub stateless: Vec<String>,
}

impl ConfigChange {
    /// Returns the names of the servers that move.
    pub fn names(&self) -> Vec<String> {
        self.servers.iter().map(|server| server.key.clone()).collect()
    }

    pub fn changes_config(&self) -> bool {
        self.after != self.before
    }
}

/// What the trial has shown about each server, by the index of its scope and by its name.
type Findings = HashMap<(usize, String), Finding>;

/// Returns the settings that `install` gives a server which keeps no state: windows share it, and it stops when
/// it is idle.
pub(super) fn stateless_settings() -> Object {
    wire::object(json!({"instances": "shared", "idleTimeout": "15m"}))
}

impl Installation {
    /// Plans the installation without starting any server, as `--dry-run` does.
    pub fn plan(&self, confirm: ConfirmWrites) -> Result<InstallPlan> {
        self.plan_with(&Findings::new(), confirm)
    }

    /// Starts each movable server behind toolsift as a trial, and plans to move only the servers that
    /// started.
    pub fn tested_plan(&self, confirm: ConfirmWrites) -> Result<InstallPlan> {
        let plan = self.plan(confirm)?;
        let mut findings = Findings::new();
        program::copy_out_of_cache()?;
        for (index, (scope, planned)) in self.scopes.iter().zip(&plan.changes).enumerate() {
            if planned.servers.is_empty() {
                continue;
            }
            let folder = scope.config.with_file_name("");
            std::fs::create_dir_all(&folder)?;
            let draft = tempfile::NamedTempFile::new_in(folder)?.into_temp_path();
            std::fs::write(&draft, &planned.after.0)?;
            let entry = toolsift_entry(self.host, scope.layout, &draft, &planned.after.members(SERVERS)?)?;
            let folder = scope.project.clone().map_or_else(std::env::current_dir, Ok)?;
            for (name, mut finding) in trial::run(self.host, &entry, &draft, &planned.names(), &folder)? {
                // An error may suggest `toolsift login --config DRAFT`, but the draft is about to be deleted.
                // The host's file works instead, because a login is stored under the server's name and URL.
                if let Finding::Failed(error) = &mut finding {
                    *error = error.replace(&*draft.to_string_lossy(), &self.file.to_string_lossy());
                }
                findings.insert((index, name), finding);
            }
        }
        self.plan_with(&findings, confirm)
    }

    /// Plans to move every server that can move, apart from the servers that `findings` shows to have failed.
    fn plan_with(&self, findings: &Findings, confirm: ConfirmWrites) -> Result<InstallPlan> {
        let files = self.rule_files()?;
        let names = self.scopes.iter().map(|scope| self.server_names(scope)).collect::<Result<Vec<_>>>()?;
        let user_names = &names[0];
        let rules = HostRules::read(self.host, &files, user_names)?;
        let mut plan = InstallPlan {
            host_file: self.before.clone(),
            changes: Vec::new(),
            stayed: Vec::new(),
            host_approvals: HostApprovals::read(self.host, &files)?,
            secrets: Vec::new(),
        };
        for (index, scope) in self.scopes.iter().enumerate() {
            let before = scope.read_config()?;
            let in_config = before.members(SERVERS)?;
            let own_entry = toolsift_entry(self.host, scope.layout, &scope.config, &[])?;
            let has_space = own_entry["command"].as_str().is_some_and(|path| path.contains(' '));
            let in_other_scopes = match index {
                0 => names[1..].concat(),
                _ => [user_names.clone(), scope.shared_names()].concat(),
            };
            let mut planned = ConfigChange {
                is_new: !scope.config.exists(),
                after: before.clone(),
                before,
                servers: Vec::new(),
                stateless: Vec::new(),
            };
            for server in scope.servers(&self.before)? {
                let finding = findings.get(&(index, server.key.clone()));
                let reason_to_stay = if in_config.iter().any(|other| other.key == server.key) {
                    Some("toolsift's config has a server of this name".to_owned())
                } else if in_other_scopes.contains(&server.key) {
                    Some("it hides, or is hidden by, a server of the same name in another scope".into())
                } else if scope.project.as_ref().is_some_and(|folder| !folder.is_dir()) {
                    Some("its project's folder is missing".into())
                } else if self.host.splits_command && has_space {
                    Some("the host cannot start toolsift from a path with a space".into())
                } else {
                    rules
                        .obstacle(&server, &self.file)
                        .or_else(|| rules.obstacle_to_toolsift(scope.entry_name, &own_entry))
                        .or_else(|| match finding? {
                            Finding::Failed(error) => {
                                Some(format!("behind toolsift it does not start: {error}"))
                            }
                            Finding::Stateless => None,
                        })
                };
                if let Some(reason) = reason_to_stay {
                    plan.stayed.push((server.key, reason));
                    continue;
                }
                plan.host_file.remove(&scope.root(), &server.key)?;
                let converted = for_toolsift(self.host, &server, &files.host_file);
                self.add_server(scope, &converted, &rules, &mut planned.after)?;
                if let Some(Finding::Stateless) = finding {
                    let mut settings = stateless_settings();
                    let given = planned.after.get(&["toolsift"], "servers")?.unwrap_or_default();
                    settings.retain(|key, _| !is_set_for(&given, &server.key, key));
                    planned.stateless.extend(settings.contains_key("instances").then(|| server.key.clone()));
                    add_missing(&mut planned.after, &["toolsift", "servers", &server.key], settings)?;
                }
                planned.servers.push(server);
            }
            if planned.changes_config() {
                if planned.is_new {
                    let mut settings = self.initial_settings(scope);
                    if confirm == ConfirmWrites::Never || !plan.host_approvals.asks_per_tool {
                        settings.shift_remove("confirmWrites");
                    }
                    add_missing(&mut planned.after, &["toolsift"], settings)?;
                }
                add_missing(&mut planned.after, &["toolsift"], wire::object(json!({"daemon": true})))?;
                self.write_own_entry(scope, &planned.after, &mut plan.host_file)?;
            }
            plan.changes.push(planned);
        }
        Ok(plan)
    }

    pub(super) fn rule_files(&self) -> Result<RuleFiles> {
        Ok(RuleFiles::new(self.host, &self.file, self.before.value()?))
    }

    /// Returns all the settings that `install` may turn on in a config that it creates, with values for this
    /// host.
    pub(super) fn initial_settings(&self, scope: &ServerScope) -> Object {
        let mut settings = Settings::suggested();
        settings["maxResultBytes"] = self.host.results.page_bytes.into();
        settings["callWait"] = self.host.call_wait.into();
        if let Some(lines) = self.host.results.page_lines {
            settings.insert("maxResultLines".into(), lines.into());
        }
        if scope.layout.has_scripts {
            settings.shift_remove("scripts");
        }
        settings.insert("confirmWrites".into(), true.into());
        settings.insert("daemon".into(), true.into());
        settings
    }

    /// Returns a suggested keychain name for each secret that `plan` would leave in plain text in toolsift's
    /// configs.
    pub fn plain_text_secrets(&self, plan: &InstallPlan) -> Result<Vec<String>> {
        let in_use =
            self.scopes.iter().zip(&plan.changes).filter(|(scope, planned)| scope.is_in_use(planned));
        let names = in_use.map(|(_, planned)| secrets::plain_text_names(&planned.after));
        Ok(names.collect::<Result<Vec<_>>>()?.concat())
    }

    /// Stores a plan's plain-text secrets in the keychain, and makes the plan's configs refer to them. On an
    /// error, the plan is unchanged.
    pub fn move_secrets(&self, plan: &mut InstallPlan) -> Result<()> {
        // toolsift's entry passes on the keychain's variables only if some server refers to the keychain.
        let keychain_user = Member::new("", keychain_reference("any").into());
        let ServerScope { layout, config, .. } = &self.scopes[0];
        trial::check_keychain(self.host, &toolsift_entry(self.host, *layout, config, &[keychain_user])?)?;

        let mut host_file = plan.host_file.clone();
        let mut configs: Vec<_> = plan.changes.iter().map(|planned| planned.after.clone()).collect();
        let mut stored = Vec::new();
        for ((scope, planned), config) in self.scopes.iter().zip(&plan.changes).zip(&mut configs) {
            if scope.is_in_use(planned) {
                stored.extend(secrets::move_to_keychain(config)?);
                self.write_own_entry(scope, config, &mut host_file)?;
            }
        }
        for (planned, config) in plan.changes.iter_mut().zip(configs) {
            planned.after = config;
        }
        plan.host_file = host_file;
        plan.secrets = stored;
        Ok(())
    }

    /// Returns the names of a scope's servers, both those in the host's file and those that moved earlier.
    fn server_names(&self, scope: &ServerScope) -> Result<Vec<String>> {
        let moved = if scope.is_installed { scope.read_config()?.members(SERVERS)? } else { Vec::new() };
        Ok(scope.servers(&self.before)?.into_iter().chain(moved).map(|server| server.key).collect())
    }

    /// Adds a server to toolsift's config, with the rules, the environment and the timeout that it had in the
    /// host.
    fn add_server(
        &self,
        scope: &ServerScope,
        server: &Member,
        rules: &HostRules,
        config: &mut JsoncFile,
    ) -> Result<()> {
        config.insert(SERVERS, server)?;
        for (setting, globs) in rules.translate(&server.key) {
            extend_setting(config, setting, globs)?;
        }
        if self.host.env_inheritance != EnvInheritance::Few
            && dialect::common_form(&server.value).get("command").is_some()
        {
            extend_setting(config, "inheritEnv", vec![server.key.clone()])?;
        }
        if let Some(timeout) = call_timeout(scope.layout, &server.value) {
            let settings = json!({"timeout": TimeSpan(timeout).to_string()});
            config.insert(&["toolsift", "servers"], &Member::new(&server.key, settings))?;
        }
        Ok(())
    }

    /// Writes toolsift's own entry into the host's file, keeping what the user has set on an earlier entry.
    fn write_own_entry(&self, scope: &ServerScope, config: &JsoncFile, file: &mut HostFile) -> Result<()> {
        let root = scope.root();
        let entry = toolsift_entry(self.host, scope.layout, &scope.config, &config.members(SERVERS)?)?;
        let mut entry = in_form(scope.layout.form, Member::new(scope.entry_name, entry)).value;
        if let Some(earlier) = file.get(&root, scope.entry_name)? {
            for (key, old) in earlier.as_object().context("the host's toolsift entry is not an object")? {
                entry[key] = merge(key, old, entry[key].take());
            }
        }
        file.remove(&root, scope.entry_name)?;
        file.insert(&root, &Member::new(scope.entry_name, entry))
    }
}

/// Merges the old and the new value of one key of toolsift's entry. The old value usually wins, because the
/// user may have edited it.
fn merge(key: &str, old: &Value, new: Value) -> Value {
    match (key, new) {
        ("env" | "environment", Value::Object(new)) => merge_variables(old, new),
        ("command", new) if is_missing_program(old) => new,
        ("env_vars", Value::Array(new)) => {
            wire::items(old).chain(&new).cloned().collect::<IndexSet<_>>().into_iter().collect()
        }
        (_, Value::Object(mut new)) => {
            for (key, old) in wire::fields(old) {
                let merged = merge(key, old, new.shift_remove(key).unwrap_or_default());
                new.insert(key.clone(), merged);
            }
            new.into()
        }
        // The only numbers in toolsift's entry are timeouts, and the longer timeout wins.
        (_, new) if new.as_u64() > old.as_u64() => new,
        _ => old.clone(),
    }
}

/// Merges the old and the new variables of toolsift's entry. Old values win, except that `PATH` also gains
/// the new folders, because the servers were just tested with those folders.
fn merge_variables(old: &Value, mut new: Object) -> Value {
    let paths = old.get("PATH").into_iter().chain(new.get("PATH")).filter_map(Value::as_str);
    let folders: IndexSet<_> = paths.flat_map(std::env::split_paths).collect();
    new.extend(wire::object(old.clone()));
    if let Some(path) = std::env::join_paths(&folders).ok().filter(|_| !folders.is_empty()) {
        new.insert("PATH".into(), path.to_string_lossy().into());
    }
    new.into()
}

/// Returns true if an entry's `command` is the absolute path of a program that no longer exists.
fn is_missing_program(command: &Value) -> bool {
    let program = command.as_str().or(command[0].as_str()).map(Path::new);
    program.is_some_and(|program| program.is_absolute() && !program.exists())
}

/// Returns true if a name or a glob in `given`, the object `toolsift.servers`, sets `setting` for `server`.
fn is_set_for(given: &Value, server: &str, setting: &str) -> bool {
    let matches = |key: &String| {
        key == server
            || Globs::try_from(vec![key.clone()]).is_ok_and(|glob| glob.matches(&[server.to_owned()]))
    };
    wire::fields(given).any(|(key, settings)| settings.get(setting).is_some() && matches(key))
}

/// Adds each of `settings` to the object at `path`, unless the user has set it there.
fn add_missing(config: &mut JsoncFile, path: &[&str], settings: Object) -> Result<()> {
    for (key, value) in settings {
        if config.get(path, &key)?.is_none() {
            config.insert(path, &Member::new(&key, value))?;
        }
    }
    Ok(())
}

/// Adds `items` to a list in the config's `toolsift` object, skipping the items that the list already has.
fn extend_setting(config: &mut JsoncFile, key: &str, items: Vec<String>) -> Result<()> {
    let setting = config.get(&["toolsift"], key)?;
    let mut list = setting.and_then(|setting| setting.as_array().cloned()).unwrap_or_default();
    let old_length = list.len();
    for item in items.into_iter().map(Value::from) {
        if !list.contains(&item) {
            list.push(item);
        }
    }
    if list.len() > old_length {
        config.remove(&["toolsift"], key)?;
        config.insert(&["toolsift"], &Member::new(key, list.into()))?;
    }
    Ok(())
}
