//! Which servers move, and what the files hold then.

use std::{collections::HashMap, path::Path};

use anyhow::{Context, Result};
use indexmap::IndexSet;
use serde_json::{Value, json};
use toolsift_config::{Editable, Member, Settings, Span, dialect, key_reference};
use toolsift_hosts::Passes;
use toolsift_protocol::{wire, wire::Object};

use super::{
    Installation, SERVERS,
    approved::Approved,
    entry::{in_form, timeout_of, toolsift_entry, translate},
    file::HostFile,
    keys::{self, StoredKey},
    program, proof,
    rule_files::RuleFiles,
    rules::Rules,
    scope::Scope,
};

/// Whether a new config asks about writes.
#[derive(Clone, Copy, PartialEq)]
pub enum Confirm {
    AsHostDid,
    Never,
}

pub struct Plan {
    pub host_file: HostFile,
    /// One for each scope.
    pub moves: Vec<Move>,
    /// Each server that stays in the host, with the reason.
    pub stayed: Vec<(String, String)>,
    pub approved: Approved,
    /// The keys that have been stored in the keychain for it.
    pub keys: Vec<StoredKey>,
}

/// What happens to one scope's config.
pub struct Move {
    /// The config does not exist yet.
    pub is_new: bool,
    pub before: Editable,
    pub config: Editable,
    /// The host's entries that move into it.
    pub servers: Vec<Member>,
}

impl Move {
    pub fn names(&self) -> Vec<String> {
        self.servers.iter().map(|server| server.key.clone()).collect()
    }

    pub fn changes_config(&self) -> bool {
        self.config != self.before
    }
}

/// By the scope's number, why each server that was tried does not start.
type Failures = HashMap<usize, HashMap<String, String>>;

impl Installation {
    /// Starts nothing.
    pub fn plan(&self, confirm: Confirm) -> Result<Plan> {
        self.plan_without(&Failures::new(), confirm)
    }

    /// The plan for the servers that do start behind the new entry.
    pub fn proven_plan(&self, confirm: Confirm) -> Result<Plan> {
        let plan = self.plan(confirm)?;
        let mut failures = Failures::new();
        program::keep()?;
        for (number, (scope, planned)) in self.scopes.iter().zip(&plan.moves).enumerate() {
            if planned.servers.is_empty() {
                continue;
            }
            let folder = scope.config.with_file_name("");
            std::fs::create_dir_all(&folder)?;
            let draft = tempfile::NamedTempFile::new_in(folder)?.into_temp_path();
            std::fs::write(&draft, &planned.config.0)?;
            let entry = toolsift_entry(self.host, scope.layout, &draft, &planned.config.members(SERVERS)?)?;
            let folder = scope.project.clone().map_or_else(std::env::current_dir, Ok)?;
            let mut failed = proof::failures(self.host, &entry, &draft, &planned.names(), &folder)?;
            // A login belongs to the URL, so one made with the host's file counts.
            let [draft, file] = [&*draft, &*self.file].map(|path| path.display().to_string());
            failed.values_mut().for_each(|reason| *reason = reason.replace(&draft, &file));
            failures.insert(number, failed);
        }
        self.plan_without(&failures, confirm)
    }

    fn plan_without(&self, failures: &Failures, confirm: Confirm) -> Result<Plan> {
        let files = self.rule_files()?;
        let users = self.names_in(&self.scopes[0])?;
        let mut projects = Vec::new();
        for scope in &self.scopes[1..] {
            projects.extend(self.names_in(scope)?);
        }
        let rules = Rules::of(self.host, &files, &users)?;
        let mut plan = Plan {
            host_file: self.before.clone(),
            moves: Vec::new(),
            stayed: Vec::new(),
            approved: Approved::read(self.host, &files)?,
            keys: Vec::new(),
        };
        for (number, scope) in self.scopes.iter().enumerate() {
            let before = scope.read_config()?;
            let taken = before.members(SERVERS)?;
            let own_entry = toolsift_entry(self.host, scope.layout, &scope.config, &[])?;
            let has_space = own_entry["command"].as_str().is_some_and(|path| path.contains(' '));
            let rivals =
                if number == 0 { projects.clone() } else { [users.clone(), scope.hidden_names()].concat() };
            let mut planned =
                Move { is_new: !scope.config.exists(), config: before.clone(), before, servers: Vec::new() };
            for server in scope.servers(&self.before)? {
                let reason = if taken.iter().any(|other| other.key == server.key) {
                    Some("toolsift's config has a server of this name".to_owned())
                } else if rivals.contains(&server.key) {
                    Some("it hides, or is hidden by, a server of the same name in another scope".into())
                } else if scope.project.as_ref().is_some_and(|folder| !folder.is_dir()) {
                    Some("its project's folder is missing".into())
                } else if self.host.splits_command && has_space {
                    Some("the host cannot start toolsift from a path with a space".into())
                } else {
                    let failure = failures.get(&number).and_then(|failed| failed.get(&server.key));
                    let failure =
                        failure.map(|reason| format!("behind toolsift it does not start: {reason}"));
                    rules
                        .obstacle(&server, &self.file)
                        .or(rules.obstacle_to_toolsift(scope.entry, &own_entry))
                        .or(failure)
                };
                if let Some(reason) = reason {
                    plan.stayed.push((server.key, reason));
                    continue;
                }
                plan.host_file.remove(&scope.root(), &server.key)?;
                self.add(scope, &translate(self.host, &server, &files.whole), &rules, &mut planned.config)?;
                planned.servers.push(server);
            }
            if planned.changes_config() {
                if planned.is_new {
                    let mut settings = self.settings_for(scope);
                    if confirm == Confirm::Never || !plan.approved.asks_per_tool {
                        settings.shift_remove("confirmWrites");
                    }
                    for (key, value) in settings {
                        planned.config.insert(&["toolsift"], &Member::new(&key, value))?;
                    }
                }
                self.write_entry(scope, &planned.config, &mut plan.host_file)?;
            }
            plan.moves.push(planned);
        }
        Ok(plan)
    }

    pub(super) fn rule_files(&self) -> Result<RuleFiles> {
        Ok(RuleFiles::of(self.host, &self.file, self.before.value()?))
    }

    /// All that `install` may turn on in a config that it creates.
    pub(super) fn settings_for(&self, scope: &Scope) -> Object {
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
        settings
    }

    /// A name for each key that the configs would hold in plain text under this `plan`.
    pub fn plain_keys(&self, plan: &Plan) -> Result<Vec<String>> {
        let in_use = self.scopes.iter().zip(&plan.moves).filter(|(scope, planned)| scope.is_in_use(planned));
        let names = in_use.map(|(_, planned)| keys::plain_keys(&planned.config));
        Ok(names.collect::<Result<Vec<_>>>()?.concat())
    }

    /// Stores those keys in the keychain, and makes `plan` refer to them. If that fails, `plan` is as it was.
    pub fn move_keys(&self, plan: &mut Plan) -> Result<()> {
        let any_reference = Member::new("", key_reference("any").into());
        let entry =
            toolsift_entry(self.host, self.scopes[0].layout, &self.scopes[0].config, &[any_reference])?;
        proof::reach_keychain(self.host, &entry)?;

        let mut host_file = plan.host_file.clone();
        let mut stored = Vec::new();
        let mut configs = Vec::new();
        for (scope, planned) in self.scopes.iter().zip(&plan.moves) {
            let mut config = planned.config.clone();
            if scope.is_in_use(planned) {
                stored.extend(keys::move_to_keychain(&mut config)?);
                self.write_entry(scope, &config, &mut host_file)?;
            }
            configs.push(config);
        }
        for (planned, config) in plan.moves.iter_mut().zip(configs) {
            planned.config = config;
        }
        plan.host_file = host_file;
        plan.keys = stored;
        Ok(())
    }

    /// Those of its servers that are in the host, and those that have moved.
    fn names_in(&self, scope: &Scope) -> Result<Vec<String>> {
        let moved = if scope.is_installed { scope.read_config()?.members(SERVERS)? } else { Vec::new() };
        Ok(scope.servers(&self.before)?.into_iter().chain(moved).map(|server| server.key).collect())
    }

    fn add(&self, scope: &Scope, server: &Member, rules: &Rules, config: &mut Editable) -> Result<()> {
        config.insert(SERVERS, server)?;
        for (key, globs) in ["deny", "confirm"].into_iter().zip(rules.translate(&server.key)) {
            extend_list(config, key, globs)?;
        }
        if self.host.passes != Passes::Few && dialect::common_form(&server.value).get("command").is_some() {
            extend_list(config, "inheritEnv", vec![server.key.clone()])?;
        }
        if let Some(timeout) = timeout_of(scope.layout, &server.value) {
            let settings = json!({"timeout": Span(timeout).to_string()});
            config.insert(&["toolsift", "servers"], &Member::new(&server.key, settings))?;
        }
        Ok(())
    }

    fn write_entry(&self, scope: &Scope, config: &Editable, file: &mut HostFile) -> Result<()> {
        let root = scope.root();
        let entry = toolsift_entry(self.host, scope.layout, &scope.config, &config.members(SERVERS)?)?;
        let mut entry = in_form(scope.layout.form, Member::new(scope.entry, entry)).value;
        // What the user has set on an earlier entry stays.
        if let Some(earlier) = file.members(&root)?.into_iter().find(|member| member.key == scope.entry) {
            for (key, old) in
                earlier.value.as_object().context("the host's toolsift entry is not an object")?
            {
                entry[key] = merge(key, old, entry[key].take());
            }
        }
        file.remove(&root, scope.entry)?;
        file.insert(&root, &Member::new(scope.entry, entry))
    }
}

/// The value for `key` in toolsift's entry, given the `old` one that is there and the `new` one.
fn merge(key: &str, old: &Value, new: Value) -> Value {
    match (key, new) {
        ("env" | "environment", Value::Object(new)) => merge_variables(old, new),
        ("command", new) if has_gone(old) => new,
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
        // The longer timeout wins.
        (_, new) if new.is_u64() && new.as_u64() > old.as_u64() => new,
        _ => old.clone(),
    }
}

/// The earlier values win, but `PATH` gains the folders that the servers were just tried with.
fn merge_variables(earlier: &Value, new: Object) -> Value {
    let paths = [&earlier["PATH"], new.get("PATH").unwrap_or(&Value::Null)];
    let folders: IndexSet<_> =
        paths.into_iter().filter_map(Value::as_str).flat_map(std::env::split_paths).collect();
    let path = std::env::join_paths(&folders).ok().filter(|_| !folders.is_empty());
    let path = path.map(|path| ("PATH".to_owned(), path.to_string_lossy().into()));
    new.into_iter().chain(wire::object(earlier.clone())).chain(path).collect()
}

/// Whether an entry's `command` is the path of a program that is no longer there.
fn has_gone(command: &Value) -> bool {
    let program = command.as_str().or(command[0].as_str()).map(Path::new);
    program.is_some_and(|program| program.is_absolute() && !program.exists())
}

fn extend_list(config: &mut Editable, key: &str, globs: Vec<String>) -> Result<()> {
    let earlier = config.members(&["toolsift"])?.into_iter().find(|member| member.key == key);
    let mut list = earlier.and_then(|member| member.value.as_array().cloned()).unwrap_or_default();
    let count = list.len();
    for glob in globs.into_iter().map(Value::from) {
        list.extend(Some(glob).filter(|glob| !list.contains(glob)));
    }
    if list.len() > count {
        config.remove(&["toolsift"], key)?;
        config.insert(&["toolsift"], &Member::new(key, list.into()))?;
    }
    Ok(())
}
