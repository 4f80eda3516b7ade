//! Finds the skills that a host has, and adds their folders to a toolsift config. No skill is moved or edited.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use toolsift_config::{JsoncFile, LOCAL_SKILLS};
use toolsift_protocol::wire;
use toolsift_skills::{Library, LocalSkill};
use toolsift_util::{Globs, files};

use super::{Installation, load_config, rule_files::RuleFiles};

/// The skills in the user's folders for one host.
pub struct HostSkills {
    /// The host's folders that exist, and that the toolsift config does not name yet.
    pub folders: Vec<PathBuf>,
    /// How many skills the host offers its model.
    pub count: usize,
    /// How many of those do not fit in the host's budget for descriptions, if its budget is known.
    pub over_budget: Option<usize>,
    /// The names of the skills that the host's settings turn off or guard. toolsift's config denies them.
    pub restricted: Vec<String>,
    config: PathBuf,
}

impl Installation {
    /// Returns the host's skills, or None if it has none that the user's toolsift config lacks.
    pub fn skills(&self) -> Result<Option<HostSkills>> {
        let Some((handling, scope)) = self.host.skills.zip(self.scopes.first()) else { return Ok(None) };
        let known = if scope.config.exists() {
            load_config(&scope.config)?.settings.skills.clone()
        } else {
            Vec::new()
        };
        let mut folders = (handling.folders)();
        folders.retain(|folder| folder.is_dir());
        let library = Library::scan(&folders);
        folders.retain(|folder| known.iter().all(|known| !folder.starts_with(known)));

        let rule_files = RuleFiles::new(self.host, &self.file, self.before.value()?);
        let mut patterns = Vec::new();
        for section in rule_files.read_all(handling.restrictions)? {
            gather_patterns(&section.value, &mut patterns);
        }
        let (restricted, offered): (Vec<_>, Vec<_>) = library
            .skills
            .iter()
            .filter(|skill| !skill.is_only_for_user)
            .partition(|skill| patterns.iter().any(|pattern| refers_to(pattern, skill)));
        // toolsift's own skill is no reason to ask.
        if folders.is_empty() || offered.iter().all(|skill| skill.name == "toolsift") {
            return Ok(None);
        }
        let over_budget = handling.budget.map(|budget| {
            let mut total = 0;
            let is_over = |skill: &&&std::sync::Arc<LocalSkill>| {
                total += skill.name.chars().count()
                    + skill.description.chars().count().min(budget.characters_per_skill);
                total > budget.characters
            };
            offered.iter().filter(is_over).count()
        });
        let restricted = restricted.iter().map(|skill| skill.name.clone()).collect();
        Ok(Some(HostSkills {
            folders,
            count: offered.len(),
            over_budget,
            restricted,
            config: scope.config.clone(),
        }))
    }
}

impl HostSkills {
    pub fn config(&self) -> &Path {
        &self.config
    }

    /// Adds the folders to the toolsift config, with a `deny` rule for each restricted skill.
    pub fn index(&self) -> Result<()> {
        ensure!(
            !toolsift_config::is_toml(&self.config),
            "toolsift edits only JSON configs; add \"skills\" by hand"
        );
        let mut file = JsoncFile(files::read_exactly(&self.config)?);
        for name in &self.restricted {
            file.push_item(&["toolsift"], "deny", &format!("{LOCAL_SKILLS}__{name}"))?;
        }
        for folder in &self.folders {
            file.push_item(
                &["toolsift"],
                "skills",
                folder.to_str().context("a folder's name is not Unicode")?,
            )?;
        }
        files::replace(&self.config, file.0)
    }
}

/// Adds each name, glob or path that a host's setting restricts. The hosts' formats differ, so anything that does not
/// clearly allow a skill counts as restricting it.
fn gather_patterns(setting: &Value, patterns: &mut Vec<String>) {
    let allows = |value: &Value| [json!("allow"), json!("on"), json!(true)].contains(value);
    match setting {
        _ if allows(setting) => {}
        Value::Object(entry) if entry.contains_key("enabled") => {
            let named = entry.values().filter_map(Value::as_str).filter(|_| !allows(&entry["enabled"]));
            patterns.extend(named.map(str::to_owned));
        }
        Value::Object(_) => patterns
            .extend(wire::fields(setting).filter(|(_, value)| !allows(value)).map(|(key, _)| key.clone())),
        Value::Array(items) => items.iter().for_each(|item| gather_patterns(item, patterns)),
        Value::String(text) if !["Skill", "deny", "ask"].contains(&text.as_str()) => {
            // A rule such as `Skill(deploy:*)` or `Skill(deploy *)` covers the skill with any arguments.
            let rule = text.strip_prefix("Skill(").and_then(|rest| rest.split([')', ':', ' ']).next());
            patterns.push(rule.unwrap_or(text).to_owned());
        }
        _ => patterns.push("*".into()),
    }
}

fn refers_to(pattern: &str, skill: &LocalSkill) -> bool {
    let folder = skill.path.parent().unwrap_or(&skill.path);
    let names =
        [&*skill.name, &folder.file_name().unwrap_or_default().to_string_lossy()].map(str::to_lowercase);
    let real = |path: &Path| std::fs::canonicalize(path).ok();
    let named = real(Path::new(&toolsift_platform::environment().expand_tilde(pattern.to_owned())));
    serde_json::from_value::<Globs>(json!([pattern.to_lowercase()])).is_ok_and(|glob| glob.matches(&names))
        || (named.is_some() && [real(folder), real(&skill.path)].contains(&named))
}
