//! The config edits that commands and the local page offer, such as disabling a server or denying a tool.

use std::path::Path;

use anyhow::{Context, Result, bail};
use serde_json::Value;
use toolsift_util::{Globs, files};

use super::{Config, Environment, JsoncFile, Member, dialect, is_turned_off};

const DISABLED: &str = "disabled";
/// The keys that some hosts set to `false`, where others set `disabled` to `true`.
const ENABLED: [&str; 2] = ["enabled", "isActive"];

impl JsoncFile {
    /// Reads the config at `path`, applies `change`, and checks that the result still loads. Saves nothing.
    pub fn read_and_edit(
        path: &Path,
        environment: &Environment,
        change: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<Self> {
        let mut file = Self(if path.exists() { files::read_exactly(path)? } else { "{}\n".into() });
        file.members(&[]).with_context(|| format!("cannot edit {}, which must be JSON", path.display()))?;
        change(&mut file)?;
        Config::parse(path, file.0.trim_start_matches('\u{feff}').to_owned(), environment)
            .context("nothing was changed, because the config would not load")?;
        Ok(file)
    }

    /// Parses the whole file, which must be an object.
    pub fn to_value(&self) -> Result<Value> {
        Ok(self.members(&[])?.into_iter().map(|member| (member.key, member.value)).collect())
    }

    /// Returns each path of keys that leads to servers in the file, such as `["mcpServers"]`.
    pub fn roots(&self) -> Result<Vec<&'static [&'static str]>> {
        Ok(dialect::roots(&self.to_value()?))
    }

    /// Returns the file's servers, under any host's key. Parts of the file that cannot be parsed are left
    /// out.
    pub fn servers(&self) -> Vec<Member> {
        let roots = self.roots().unwrap_or_default();
        roots.into_iter().flat_map(|root| self.members(root).unwrap_or_default()).collect()
    }

    /// Enables or disables a server. An entry that has `enabled` or `isActive` is switched with that key, and
    /// any other entry with `disabled`.
    pub fn switch_server(&mut self, name: &str, on: bool) -> Result<()> {
        let file = self.to_value()?;
        if on && is_turned_off(&file, name) {
            bail!("a list at the top of the config turns {name} off; edit that by hand");
        }
        let root =
            dialect::roots(&file).into_iter().find(|root| dialect::value_at(&file, root).get(name).is_some());
        let root = root.with_context(|| format!("there is no server called {name}"))?;
        let path = [root, &[name]].concat();
        let entry = dialect::value_at(&file, &path);
        let enabled_keys: Vec<_> = ENABLED.into_iter().filter(|key| entry.get(key).is_some()).collect();
        for key in &enabled_keys {
            self.set(&path, key, on.into())?;
        }
        match on {
            true => self.remove(&path, DISABLED).map(drop),
            false if enabled_keys.is_empty() => self.set(&path, DISABLED, true.into()),
            false => Ok(()),
        }
    }

    /// Adds a rule for exactly this tool to the `deny` setting, unless the setting already has that rule.
    pub fn deny(&mut self, tool: &str) -> Result<()> {
        let rule = &*Globs::literal(tool);
        let is_listed = dialect::strings(&self.to_value()?["toolsift"]["deny"]).any(|listed| listed == rule);
        if is_listed { Ok(()) } else { self.push_item(&["toolsift"], "deny", rule) }
    }

    /// Removes every copy of a rule from the `deny` setting.
    pub fn stop_denying(&mut self, rule: &str) -> Result<()> {
        while self.remove_item(&["toolsift"], "deny", rule)? {}
        Ok(())
    }

    /// Removes a tool's `readOnlyHint` override, and the objects that become empty as a result.
    pub fn unmark_read_only(&mut self, tool: &str) -> Result<()> {
        let path = ["toolsift", "tools", &Globs::literal(tool), "annotations", "readOnlyHint"];
        for last in (1..path.len()).rev() {
            if !self.remove(&path[..last], path[last])? || !self.members(&path[..last])?.is_empty() {
                break;
            }
        }
        Ok(())
    }

    /// Overrides a tool's `readOnlyHint` annotation with `true`.
    pub fn mark_read_only(&mut self, tool: &str) -> Result<()> {
        let tool = &*Globs::literal(tool);
        match self.to_value()?["toolsift"]["tools"].get(tool) {
            Some(_) => self.set(&["toolsift", "tools", tool, "annotations"], "readOnlyHint", true.into()),
            None => self.insert_text(
                &["toolsift", "tools"],
                tool,
                r#"{ "annotations": { "readOnlyHint": true } }"#,
            ),
        }
    }
}
