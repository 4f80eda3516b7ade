//! Giving a host its servers back.

use std::path::Path;

use anyhow::{Context, Result, bail};

use super::{
    HostFile, Installation, Receipt, SERVERS, Scope, backups,
    entry::{in_form, translate},
    keys::{self, StoredKey},
};
use crate::{
    base::{fingerprint, hash_of},
    config::{Editable, Member},
};

/// The host's file without toolsift.
pub struct Restored<'a> {
    pub file: HostFile,
    /// The scopes whose configs then hold nothing that the host lacks.
    pub emptied: Vec<&'a Scope>,
    /// The keys that `install` had moved to the keychain, and that are back in the file.
    pub keys: Vec<StoredKey>,
}

impl Installation {
    /// Changes nothing.
    pub fn restored(&self) -> Result<Restored<'_>> {
        let scopes: Vec<_> = self.scopes.iter().filter(|scope| scope.is_installed).collect();
        if let Some(scope) = scopes.iter().find(|scope| !scope.config.exists() && self.receipt.is_none()) {
            bail!(
                "{} is missing; restore the host's file from {}",
                scope.config.display(),
                backups().display()
            );
        }
        let configs = scopes.iter().map(|scope| scope.read_config()).collect::<Result<Vec<_>>>()?;
        let key_names = self.receipt.as_ref().map_or(&[][..], |receipt| &receipt.keys);
        let keys = keys::read(key_names).context("cannot fetch the keys that belong in the host's file")?;
        if let Some(text) =
            self.receipt.as_ref().and_then(|receipt| self.exact_original(receipt, &configs, &keys))
        {
            return Ok(Restored { file: HostFile { text, ..self.before }, emptied: scopes, keys });
        }

        let mut restored = Restored { file: self.before.clone(), emptied: Vec::new(), keys };
        for (scope, config) in scopes.into_iter().zip(configs) {
            restored.file.remove(&scope.root(), scope.entry)?;
            let mut is_emptied = self.has_only_own_settings(scope, &config)?;
            for server in self.returning_servers(scope, &config)? {
                if restored.file.has(&scope.root(), &server.key)? {
                    is_emptied = false;
                } else {
                    restored.file.insert(&scope.root(), &keys::reveal_in(server, &restored.keys))?;
                }
            }
            restored.emptied.extend(is_emptied.then_some(scope));
        }
        Ok(restored)
    }

    /// The file byte for byte, if neither it, nor a config, nor a key has changed since `install`.
    fn exact_original(&self, receipt: &Receipt, configs: &[Editable], keys: &[StoredKey]) -> Option<String> {
        let texts = [&self.before.text].into_iter().chain(configs.iter().map(|config| &config.0));
        let original = keys::reveal(&receipt.original, keys);
        let has_same_keys = receipt.keys.is_empty() || hash_of(&original) == receipt.original_with_keys;
        (fingerprint(texts.cloned().collect()) == receipt.written && has_same_keys).then_some(original)
    }

    /// Whether `config` holds nothing but servers, and the settings that `install` turned on.
    fn has_only_own_settings(&self, scope: &Scope, config: &Editable) -> Result<bool> {
        let own = self.settings_for(scope);
        let is_own =
            |setting: &Member| setting.key == "inheritEnv" || own.get(&setting.key) == Some(&setting.value);
        let is_known = |member: &Member| ["mcpServers", "toolsift"].contains(&member.key.as_str());
        Ok(config.members(&["toolsift"])?.iter().all(is_own) && config.members(&[])?.iter().all(is_known))
    }

    /// The servers of `config` in the host's form. One that has not been edited is as the host had it.
    fn returning_servers(&self, scope: &Scope, config: &Editable) -> Result<Vec<Member>> {
        let original = match &self.receipt {
            Some(receipt) => HostFile { text: receipt.original.clone(), ..self.before },
            None => self.before.clone(),
        };
        let originals = scope.servers(&original)?;
        if !scope.config.exists() {
            return Ok(originals);
        }
        let whole = original.value()?;
        let in_hosts_form = |server: Member| {
            let old = originals.iter().find(|old| old.key == server.key && old.value != server.value);
            let unedited = old.filter(|old| translate(self.host, old, &whole).value == server.value);
            unedited.cloned().unwrap_or_else(|| in_form(scope.layout.form, server))
        };
        Ok(config.members(SERVERS)?.into_iter().map(in_hosts_form).collect())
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

    /// Writes the `restored` file. Gives the configs that are kept, because they hold something that the host lacks.
    pub fn undo(&self, restored: &Restored) -> Result<Vec<&Path>> {
        self.write_host_file(&restored.file)?;
        Receipt::discard(&self.file);
        for scope in restored.emptied.iter().filter(|scope| self.has_made(scope)) {
            let _ = std::fs::remove_file(&scope.config);
        }
        let kept = self.scopes.iter().filter(|scope| scope.is_installed && scope.config.exists());
        Ok(kept.map(|scope| scope.config.as_path()).collect())
    }
}
