//! Edits to a config that toolsift makes at a user's word.

use std::path::Path;

use anyhow::{Context, Result, bail};
use serde_json::{Value, json};
use toolsift_protocol::wire;
use toolsift_util::{Globs, files};

use super::{Config, Editable, Environment, Member, dialect, is_turned_off};

const DISABLED: &str = "disabled";
/// Other hosts' keys for the opposite.
const ENABLED: [&str; 2] = ["enabled", "isActive"];

impl Editable {
    /// The config at `path` after `change`, provided that it still loads. Nothing is saved.
    pub fn changed(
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

    pub fn whole(&self) -> Result<Value> {
        Ok(self.members(&[])?.into_iter().map(|member| (member.key, member.value)).collect())
    }

    /// The keys that lead to its servers.
    pub fn roots(&self) -> Result<Vec<&'static [&'static str]>> {
        Ok(dialect::roots(&self.whole()?))
    }

    /// Its servers, under whichever keys they stand. What cannot be read is left out.
    pub fn servers(&self) -> Vec<Member> {
        let roots = self.roots().unwrap_or_default();
        roots.into_iter().flat_map(|root| self.members(root).unwrap_or_default()).collect()
    }

    /// With the key that the entry has for this, if it has one.
    pub fn switch_server(&mut self, name: &str, on: bool) -> Result<()> {
        let whole = self.whole()?;
        if on && is_turned_off(&whole, name) {
            bail!("a list at the top of the config turns {name} off; edit that by hand");
        }
        let entry_in = |root: &[&str]| root.iter().fold(&whole, |value, key| &value[key]).get(name);
        let found = dialect::roots(&whole).into_iter().find_map(|root| Some((root, entry_in(root)?)));
        let (root, entry) = found.with_context(|| format!("there is no server called {name}"))?;
        let (path, own) = ([root, &[name]].concat(), ENABLED.map(|key| entry.get(key).map(|_| key)));
        own.iter().flatten().try_for_each(|key| self.set(&path, key, on.into()))?;
        match on {
            true => self.remove(&path, DISABLED).map(drop),
            false if own == [None, None] => self.set(&path, DISABLED, true.into()),
            false => Ok(()),
        }
    }

    pub fn deny(&mut self, tool: &str) -> Result<()> {
        let rule = &*Globs::literal(tool);
        let is_there = wire::items(&self.whole()?["toolsift"]["deny"]).any(|own| own == rule);
        if is_there { Ok(()) } else { self.push_item(&["toolsift"], "deny", rule) }
    }

    pub fn stop_denying(&mut self, rule: &str) -> Result<()> {
        while self.remove_item(&["toolsift"], "deny", rule)? {}
        Ok(())
    }

    /// Undoes [`Self::mark_read_only`], and removes the objects that this leaves empty.
    pub fn unmark_read_only(&mut self, tool: &str) -> Result<()> {
        let path = ["toolsift", "tools", &Globs::literal(tool), "annotations", "readOnlyHint"];
        for last in (1..path.len()).rev() {
            if !self.remove(&path[..last], path[last])? || !self.members(&path[..last])?.is_empty() {
                break;
            }
        }
        Ok(())
    }

    pub fn mark_read_only(&mut self, tool: &str) -> Result<()> {
        let (tools, tool, hint) = (["toolsift", "tools"], &*Globs::literal(tool), "readOnlyHint");
        match self.whole()?["toolsift"]["tools"].get(tool) {
            Some(_) => self.set(&[&tools[..], &[tool, "annotations"]].concat(), hint, true.into()),
            None => {
                let member = Member::new(tool, json!({"annotations": {hint: true}}));
                let text = format!("{{ \"annotations\": {{ \"{hint}\": true }} }}");
                self.insert(&tools, &Member { text, ..member })
            }
        }
    }
}
