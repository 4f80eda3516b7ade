//! Giving a host its servers back.

use std::path::Path;

use anyhow::{Context, Result, bail};
use toolsift_config::{Editable, Member, key_reference};
use toolsift_util::fingerprint;

use super::{
    HostFile, Installation, Receipt, SERVERS, Scope, backups,
    entry::{in_form, translate},
    keys::{self, StoredKey},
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
        let keys =
            keys::read(self.moved_keys()).context("cannot fetch the keys that belong in the host's file")?;
        let original = match &self.receipt {
            Some(receipt) => {
                keys::reveal(&HostFile { text: receipt.original.clone(), ..self.before }, &keys)?
            }
            None => self.before.clone(),
        };
        let texts = [&self.before.text].into_iter().chain(configs.iter().map(|config| &config.0));
        let as_they_are = fingerprint(texts.cloned().collect());
        if self.receipt.as_ref().is_some_and(|receipt| receipt.written == as_they_are) {
            return Ok(Restored { file: original, emptied: scopes, keys });
        }

        let mut restored = Restored { file: self.before.clone(), emptied: Vec::new(), keys };
        for (scope, config) in scopes.into_iter().zip(configs) {
            let config =
                Editable(keys::reveal(&HostFile { text: config.0, is_toml: false }, &restored.keys)?.text);
            restored.file.remove(&scope.root(), scope.entry)?;
            let mut is_emptied = self.has_only_own_settings(scope, &config)?;
            for server in self.returning_servers(scope, &config, &original)? {
                if restored.file.get(&scope.root(), &server.key)?.is_some() {
                    is_emptied = false;
                } else {
                    restored.file.insert(&scope.root(), &server)?;
                }
            }
            restored.emptied.extend(is_emptied.then_some(scope));
        }
        Ok(restored)
    }

    /// The names of the keys that `install` has moved to the keychain.
    pub(super) fn moved_keys(&self) -> &[String] {
        self.receipt.as_ref().map_or(&[], |receipt| &receipt.keys)
    }

    /// Fails if the `restored` file needs a key that is no longer in the keychain.
    pub fn ensure_keys_are_back(&self, restored: &Restored) -> Result<()> {
        match self.moved_keys().iter().find(|name| restored.file.text.contains(&key_reference(name))) {
            Some(name) => bail!(
                "the keychain no longer has the key {name}, so nothing was changed; store it with \
                 `toolsift secret set {name}`, or remove its server with `toolsift remove`"
            ),
            None => Ok(()),
        }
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
    fn returning_servers(
        &self,
        scope: &Scope,
        config: &Editable,
        original: &HostFile,
    ) -> Result<Vec<Member>> {
        let originals = scope.servers(original)?;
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
