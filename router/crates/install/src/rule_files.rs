//! Finds and reads the files in which a host keeps its rules about tools.

use std::{
    cell::RefCell,
    collections::HashMap,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use indexmap::IndexMap;
use serde_json::Value;
use toolsift_hosts::{Host, Setting, SettingLocation, places};
use toolsift_protocol::wire;
use toolsift_util::text;

use super::HostFile;

/// The projects in which a rule file's approvals apply. The file's restrictions are applied in every project
/// regardless, because an extra restriction can only narrow access.
#[derive(Clone, PartialEq)]
pub enum AppliesTo {
    Everywhere,
    Project(PathBuf),
    /// The file's approvals are ignored, because it belongs to a project that the user may not have trusted.
    Nowhere,
}

/// A rule file's value, or the part of the value that a JSON pointer selects.
pub struct RuleSection {
    /// The file's path, or the dotted key in the host's own file, for telling the user where a rule is.
    pub name: String,
    /// The parsed value. A file that is neither JSON nor TOML is one string that holds the file's whole text.
    pub value: Value,
    pub applies_to: AppliesTo,
}

/// The folders in which a host keeps rules, and the rule files that have been read from them.
pub struct RuleFiles {
    host: Host,
    /// The path of the host's file that lists the servers.
    file: PathBuf,
    /// The whole value of the host's file that lists the servers.
    pub host_file: Value,
    folders: Vec<(PathBuf, AppliesTo)>,
    /// The value of each rule file that has been parsed, by path. A host often has several settings in one
    /// file.
    parsed: RefCell<HashMap<PathBuf, Value>>,
}

impl RuleFiles {
    /// Lists the folders that may hold a host's rules. The user's own folders are always included, because
    /// the host's `file` may be a project's.
    pub fn new(host: Host, file: &Path, host_file: Value) -> Self {
        let folder_of = |file: &Path| file.with_file_name("");
        let mut user_folders = (host.rules.folders)();
        let mut projects = Vec::new();
        if host.lists_projects {
            if file != host.default_file() {
                projects.push((folder_of(file), AppliesTo::Project(folder_of(file))));
            }
            for (folder, project) in wire::fields(&host_file["projects"]) {
                let is_distrusted = project["hasTrustDialogAccepted"] == false;
                let applies_to =
                    if is_distrusted { AppliesTo::Nowhere } else { AppliesTo::Project(folder.into()) };
                projects.push((folder.into(), applies_to));
            }
        } else {
            user_folders.push(folder_of(file));
            user_folders.extend((host.files)().iter().map(|file| folder_of(file)));
        }
        projects.extend(std::env::current_dir().map(|folder| (folder, AppliesTo::Nowhere)));
        let mut folders: Vec<_> =
            user_folders.into_iter().map(|folder| (folder, AppliesTo::Everywhere)).collect();
        if let Some(inner) = host.rules.project_folder {
            folders.extend(projects.into_iter().map(|(folder, applies_to)| (folder.join(inner), applies_to)));
        }
        Self { host, file: file.to_owned(), host_file, folders, parsed: RefCell::default() }
    }

    /// Returns the folder that holds the user's own settings for the host.
    pub fn user_folder(&self) -> &Path {
        self.folders.first().map_or(&self.file, |(folder, _)| folder)
    }

    /// Returns the value at `place` in each file that has such a value. A place is `FILE`, `FILE#/pointer`,
    /// or `#/pointer` for the host's own file and the files that have its name.
    pub fn read(&self, place: SettingLocation) -> Result<Vec<RuleSection>> {
        let (pattern, pointer) = place.split_once('#').unwrap_or((place, ""));
        let mut sections = Vec::new();
        if pattern.is_empty()
            && let Some(value) = self.host_file.pointer(pointer).cloned()
        {
            let name = format!("\"{}\"", pointer.trim_start_matches('/').replace('/', "."));
            sections.push(RuleSection { name, value, applies_to: AppliesTo::Everywhere });
        }
        let files =
            if pattern.is_empty() { self.other_host_files() } else { self.files_matching(&[pattern.into()]) };
        for (path, applies_to) in files {
            let name = path.display().to_string();
            let mut parsed = self.parsed.borrow_mut();
            if !parsed.contains_key(&path) {
                parsed.insert(path.clone(), parse(&path)?);
            }
            let file = &parsed[&path];
            let value = if file.is_string() { Some(file) } else { file.pointer(pointer) };
            sections.extend(value.cloned().map(|value| RuleSection { name, value, applies_to }));
        }
        Ok(sections)
    }

    pub fn read_all(&self, places: &[SettingLocation]) -> Result<Vec<RuleSection>> {
        let sections = places.iter().map(|place| self.read(place)).collect::<Result<Vec<_>>>()?;
        Ok(sections.into_iter().flatten().collect())
    }

    /// Returns true if any rule file has a setting.
    pub fn has_anywhere(&self, (place, json): Setting) -> Result<bool> {
        let wanted: Value = serde_json::from_str(json)?;
        Ok(self.read(place)?.iter().any(|section| section.has(&wanted)))
    }

    /// Returns true if a setting holds in every project: the user's files have it, and no file has another
    /// value.
    pub fn has_throughout(&self, (place, json): Setting) -> Result<bool> {
        let wanted: Value = serde_json::from_str(json)?;
        let sections = self.read(place)?;
        let is_global = sections.iter().any(|section| section.applies_to == AppliesTo::Everywhere);
        Ok((is_global || wanted.is_null()) && sections.iter().all(|section| section.has(&wanted)))
    }

    /// Returns the other files that are named like the host's own file, such as a project's `settings.json`.
    fn other_host_files(&self) -> IndexMap<PathBuf, AppliesTo> {
        let names: Vec<_> =
            (self.host.files)().iter().filter_map(|file| Some(file.file_name()?.into())).collect();
        let mut files = self.files_matching(&names);
        if self.host.rules.has_file_in_project {
            for path in names.iter().flat_map(std::path::absolute).filter(|path| path.is_file()) {
                files.entry(path).or_insert(AppliesTo::Nowhere);
            }
        }
        files.shift_remove(&self.file);
        files
    }

    /// Returns the files that match any of the `patterns` in the host's folders, and where their approvals
    /// apply.
    fn files_matching(&self, patterns: &[PathBuf]) -> IndexMap<PathBuf, AppliesTo> {
        let mut files = IndexMap::new();
        for (folder, applies_to) in &self.folders {
            let found = patterns.iter().flat_map(|pattern| places::matching(&folder.join(pattern)));
            for path in found.filter(|path| path.is_file()) {
                // A project-only file in the user's folder belongs to the project at the home folder.
                let is_project_only = self.host.rules.project_only.iter().any(|name| path.ends_with(name));
                let known = files.entry(path).or_insert(AppliesTo::Nowhere);
                if *known == AppliesTo::Nowhere && !(is_project_only && *applies_to == AppliesTo::Everywhere)
                {
                    known.clone_from(applies_to);
                }
            }
        }
        files
    }
}

/// Parses a rule file as JSON or TOML. A file that cannot be parsed becomes one string that holds its text.
fn parse(path: &Path) -> Result<Value> {
    let bytes =
        std::fs::read(path).with_context(|| format!("cannot read the rules in {}", path.display()))?;
    // A folder of rules may also hold binary files, so invalid UTF-8 is not an error.
    let text = encoding_rs::UTF_8.decode(&bytes).0.into_owned();
    let file = HostFile { text, is_toml: toolsift_config::is_toml(path) };
    Ok(file.value().unwrap_or(Value::String(file.text)))
}

impl RuleSection {
    /// Returns true if the section is the `wanted` value, or is a list that contains the value.
    fn has(&self, wanted: &Value) -> bool {
        self.value == *wanted || wire::items(&self.value).any(|item| item == wanted)
    }

    /// Returns the whole section as lower-case text, to search for servers' names in.
    pub fn lowercase_text(&self) -> String {
        self.value.as_str().map_or_else(|| text::printable_json(&self.value), str::to_owned).to_lowercase()
    }
}
