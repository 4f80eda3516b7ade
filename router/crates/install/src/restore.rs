//! Moves servers from toolsift's configs back into the host's file, for `uninstall`.

use std::path::Path;

use anyhow::{Context, Result, bail};
use serde_json::Value;
use toolsift_config::{JsoncFile, Member, keychain_reference};
use toolsift_protocol::wire;
use toolsift_util::fingerprint;

use super::{
    HostFile, Installation, Receipt, SERVERS, ServerScope, StoredSecret, backup_folder,
    entry::{for_toolsift, in_form},
    plan::stateless_settings,
    secrets,
};

/// The host's file as it will be without toolsift.
pub struct Restored<'a> {
    pub file: HostFile,
    /// The scopes whose toolsift configs hold nothing that the restored file lacks, so deleting them loses
    /// nothing.
    pub(super) emptied: Vec<&'a ServerScope>,
    /// The secrets that `install` had moved to the keychain, and that are in the restored file again.
    pub secrets: Vec<StoredSecret>,
}

impl Installation {
    fn installed_scopes(&self) -> impl Iterator<Item = &ServerScope> {
        self.scopes.iter().filter(|scope| scope.is_installed)
    }

    /// Computes the host's file without toolsift, and writes nothing. If no file has been edited since
    /// `install`, the result is the original file, byte for byte.
    pub fn restored(&self) -> Result<Restored<'_>> {
        let scopes: Vec<_> = self.installed_scopes().collect();
        if let Some(scope) = scopes.iter().find(|scope| !scope.config.exists() && self.receipt.is_none()) {
            let config = scope.config.display();
            bail!("{config} is missing; restore the host's file from {}", backup_folder().display());
        }
        let configs = scopes.iter().map(|scope| scope.read_config()).collect::<Result<Vec<_>>>()?;
        let keys = secrets::read(self.moved_secrets())
            .context("cannot fetch the keys that belong in the host's file")?;
        let mut original = self.before.clone();
        if let Some(receipt) = &self.receipt {
            original.text.clone_from(&receipt.original);
            original = original.with_strings_changed(|file| secrets::reveal(file, &keys))?;
            let texts = [&self.before.text].into_iter().chain(configs.iter().map(|config| &config.0));
            if receipt.written == fingerprint(texts.cloned().collect()) {
                return Ok(Restored { file: original, emptied: scopes, secrets: keys });
            }
        }

        let mut file = self.before.clone();
        let mut emptied = Vec::new();
        for (scope, mut config) in scopes.into_iter().zip(configs) {
            config.change_strings(|config| secrets::reveal(config, &keys))?;
            file.remove(&scope.root(), scope.entry_name)?;
            let mut is_emptied = self.has_only_initial_settings(scope, &config)?;
            for server in self.returning_servers(scope, &config, &original)? {
                match file.get(&scope.root(), &server.key)? {
                    Some(_) => is_emptied = false,
                    None => file.insert(&scope.root(), &server)?,
                }
            }
            if is_emptied {
                emptied.push(scope);
            }
        }
        Ok(Restored { file, emptied, secrets: keys })
    }

    /// Returns the names of the secrets that `install` has moved to the keychain.
    pub(super) fn moved_secrets(&self) -> &[String] {
        self.receipt.as_ref().map_or(&[], |receipt| &receipt.keys)
    }

    /// Fails if the restored file still refers to a moved secret, which happens when the keychain has lost
    /// the secret.
    pub fn ensure_secrets_restored(&self, restored: &Restored) -> Result<()> {
        match self.moved_secrets().iter().find(|name| restored.file.text.contains(&keychain_reference(name)))
        {
            Some(name) => bail!(
                "the keychain no longer has the key {name}, so nothing was changed; store it with \
                 `toolsift secret set {name}`, or remove its server with `toolsift remove`"
            ),
            None => Ok(()),
        }
    }

    /// Returns true if a toolsift config holds nothing but servers and the settings that `install` turned on.
    fn has_only_initial_settings(&self, scope: &ServerScope, config: &JsoncFile) -> Result<bool> {
        let initial = self.initial_settings(scope);
        let stateless = Value::from(stateless_settings());
        let is_initial = |Member { key, value, .. }: &Member| match key.as_str() {
            "inheritEnv" => true,
            "servers" => wire::fields(value).all(|(_, settings)| *settings == stateless),
            _ => initial.get(key) == Some(value),
        };
        let is_known = |member: &Member| ["mcpServers", "toolsift"].contains(&member.key.as_str());
        Ok(config.members(&["toolsift"])?.iter().all(is_initial) && config.members(&[])?.iter().all(is_known))
    }

    /// Returns a toolsift config's servers in the host's form. A server that the user has not edited comes
    /// back as the `original` file had it.
    fn returning_servers(
        &self,
        scope: &ServerScope,
        config: &JsoncFile,
        original: &HostFile,
    ) -> Result<Vec<Member>> {
        let originals = scope.servers(original)?;
        if !scope.config.exists() {
            return Ok(originals);
        }
        let host_file = original.value()?;
        let for_host = |server: Member| {
            let old = originals.iter().find(|old| old.key == server.key && old.value != server.value);
            let unedited = old.filter(|old| for_toolsift(self.host, old, &host_file).value == server.value);
            unedited.cloned().unwrap_or_else(|| in_form(scope.layout.form, server))
        };
        Ok(config.members(SERVERS)?.into_iter().map(for_host).collect())
    }

    /// Returns the names of the servers that cannot move back, because the host has a server of the same
    /// name.
    pub fn clashes(&self) -> Result<Vec<String>> {
        let mut names = Vec::new();
        for scope in self.installed_scopes() {
            let in_host = scope.servers(&self.before)?;
            let moved = scope.read_config()?.members(SERVERS)?.into_iter().map(|server| server.key);
            names.extend(moved.filter(|name| in_host.iter().any(|server| server.key == *name)));
        }
        Ok(names)
    }

    /// Writes the restored file, and deletes the receipt and the emptied configs that `install` created.
    /// Returns the paths of the toolsift configs that remain.
    pub fn undo(&self, restored: &Restored) -> Result<Vec<&Path>> {
        self.write_host_file(&restored.file)?;
        Receipt::discard(&self.file);
        for scope in restored.emptied.iter().filter(|scope| self.created_config(scope)) {
            let _ = std::fs::remove_file(&scope.config);
        }
        Ok(self.installed_scopes().map(|scope| scope.config.as_path()).filter(|path| path.exists()).collect())
    }
}
