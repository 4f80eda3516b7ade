//! A host's config file, in JSON or TOML, and edits to it that keep its comments and every other byte.

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use toolsift_config::{JsoncFile, Member, dialect};
use toolsift_protocol::wire;

use super::toml;

/// The text of a host's config file. In each method, `path` is the keys that lead to an object or a table.
#[derive(Clone)]
pub struct HostFile {
    pub text: String,
    pub is_toml: bool,
}

impl HostFile {
    /// Parses the whole file into a JSON value.
    pub fn value(&self) -> Result<Value> {
        if self.is_toml {
            Ok(toolsift_config::parse_toml(&self.text)?)
        } else {
            JsoncFile(self.text.clone()).to_value()
        }
    }

    /// Returns the members of the object or table at `path`. A missing object has no members.
    pub fn members(&self, path: &[&str]) -> Result<Vec<Member>> {
        if !self.is_toml {
            return JsoncFile(self.text.clone()).members(path);
        }
        let file = self.value()?;
        let table = dialect::value_at(&file, path);
        Ok(wire::fields(table).map(|(key, value)| Member::new(key, value.clone())).collect())
    }

    /// Returns the value of `key` in the object or table at `path`.
    pub(super) fn get(&self, path: &[&str], key: &str) -> Result<Option<Value>> {
        Ok(self.members(path)?.into_iter().find(|member| member.key == key).map(|member| member.value))
    }

    fn edit_json<T>(&mut self, edit: impl FnOnce(&mut JsoncFile) -> Result<T>) -> Result<()> {
        let mut file = JsoncFile(self.text.clone());
        edit(&mut file)?;
        self.text = file.0;
        Ok(())
    }

    /// Returns a copy of the file in which `change` has given existing strings other values.
    pub(super) fn with_strings_changed(&self, change: impl FnOnce(&mut Value)) -> Result<Self> {
        let mut file = self.clone();
        if self.is_toml {
            toml::change_strings(&mut file.text, change)?;
        } else {
            file.edit_json(|json| json.change_strings(change))?;
        }
        Ok(file)
    }

    /// Removes `key` from the object or table at `path`. Fails if a TOML line also holds other servers.
    pub fn remove(&mut self, path: &[&str], key: &str) -> Result<()> {
        if !self.is_toml {
            return self.edit_json(|file| file.remove(path, key));
        }
        let mut expected = self.members(path)?;
        expected.retain(|member| member.key != key);
        toml::remove(&mut self.text, &[path, &[key]].concat())?;
        // Removing a line of an inline table may damage the table, or take other servers along.
        let pair = |member: Member| (member.key, member.value);
        let is_exact = self
            .members(path)
            .is_ok_and(|left| left.into_iter().map(pair).eq(expected.into_iter().map(pair)));
        ensure!(is_exact, "{key} is written in a form that cannot be edited");
        Ok(())
    }

    /// Adds a member at the end of the JSON object at `path`, or as a table at the end of a TOML file.
    pub fn insert(&mut self, path: &[&str], member: &Member) -> Result<()> {
        if !self.is_toml {
            return self.edit_json(|file| file.insert(path, member));
        }
        toml::append_table(&mut self.text, &[path, &[&member.key]].concat(), &member.value)
            .context("its servers are written in a form that cannot be edited")
    }
}
