//! Reading the places where a host keeps its rules.

use std::{
    cell::RefCell,
    collections::HashMap,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use indexmap::IndexMap;
use serde_json::Value;
use toolsift_hosts::{Host, Place, Setting, places};
use toolsift_protocol::wire;
use toolsift_util::text;

use super::HostFile;

/// Where the approvals in a file hold. Its restrictions are applied everywhere, which can only narrow access.
#[derive(Clone, PartialEq)]
pub enum Reach {
    Everywhere,
    Project(PathBuf),
    /// The file belongs to a project that the user may not have trusted.
    Nowhere,
}

/// What is at one place of one file.
pub struct Section {
    /// For telling the user where to look.
    pub name: String,
    /// The whole file as one string, if it is neither JSON nor TOML.
    pub value: Value,
    pub reach: Reach,
}

pub struct RuleFiles {
    host: Host,
    /// The file that lists the servers, and all that it holds.
    file: PathBuf,
    pub whole: Value,
    folders: Vec<(PathBuf, Reach)>,
    /// The value of each rule file that has been parsed, by path. A host often has several settings in one file.
    parsed: RefCell<HashMap<PathBuf, Value>>,
}

impl RuleFiles {
    /// `file` may be a project's, so the user's own folders are always read too.
    pub fn of(host: Host, file: &Path, whole: Value) -> Self {
        let beside = |file: &Path| file.with_file_name("");
        let mut users = (host.rules.folders)();
        let mut projects = Vec::new();
        if host.lists_projects {
            if file != host.default_file() {
                projects.push((beside(file), Reach::Project(beside(file))));
            }
            for (folder, project) in wire::fields(&whole["projects"]) {
                let is_distrusted = project["hasTrustDialogAccepted"] == false;
                let reach = if is_distrusted { Reach::Nowhere } else { Reach::Project(folder.into()) };
                projects.push((folder.into(), reach));
            }
        } else {
            users.push(beside(file));
            users.extend((host.files)().iter().map(|file| beside(file)));
        }
        projects.extend(std::env::current_dir().map(|folder| (folder, Reach::Nowhere)));
        let mut folders: Vec<_> = users.into_iter().map(|folder| (folder, Reach::Everywhere)).collect();
        if let Some(inner) = host.rules.project_folder {
            folders.extend(projects.into_iter().map(|(folder, reach)| (folder.join(inner), reach)));
        }
        Self { host, file: file.to_owned(), whole, folders, parsed: RefCell::default() }
    }

    /// The folder of the user's own settings.
    pub fn user_folder(&self) -> &Path {
        self.folders.first().map_or(&self.file, |(folder, _)| folder)
    }

    /// What is at `place`, in each file that has it.
    pub fn read(&self, place: Place) -> Result<Vec<Section>> {
        let (pattern, pointer) = place.split_once('#').unwrap_or((place, ""));
        let mut sections = Vec::new();
        let mut patterns = vec![PathBuf::from(pattern)];
        if pattern.is_empty() {
            let name = format!("\"{}\"", pointer.trim_start_matches('/').replace('/', "."));
            let value = self.whole.pointer(pointer).cloned();
            sections.extend(value.map(|value| Section { name, value, reach: Reach::Everywhere }));
            patterns = (self.host.files)().iter().filter_map(|file| Some(file.file_name()?.into())).collect();
        }
        let mut files = self.files_matching(&patterns);
        if pattern.is_empty() && self.host.rules.has_file_in_project {
            let in_project = patterns.iter().filter_map(|name| std::path::absolute(name).ok());
            for path in in_project.filter(|path| path.is_file()) {
                files.entry(path).or_insert(Reach::Nowhere);
            }
        }
        for (path, reach) in files {
            if pattern.is_empty() && path == self.file {
                continue;
            }
            let name = path.display().to_string();
            let mut parsed = self.parsed.borrow_mut();
            if !parsed.contains_key(&path) {
                parsed.insert(path.clone(), parse(&path)?);
            }
            let file = &parsed[&path];
            let value = if file.is_string() { Some(file) } else { file.pointer(pointer) };
            sections.extend(value.cloned().map(|value| Section { name, value, reach }));
        }
        Ok(sections)
    }

    pub fn read_all(&self, places: &[Place]) -> Result<Vec<Section>> {
        let sections = places.iter().map(|place| self.read(place)).collect::<Result<Vec<_>>>()?;
        Ok(sections.into_iter().flatten().collect())
    }

    /// Whether any file has this setting.
    pub fn has_anywhere(&self, (place, json): Setting) -> Result<bool> {
        let wanted: Value = serde_json::from_str(json)?;
        Ok(self.read(place)?.iter().any(|section| section.is(&wanted)))
    }

    /// Whether this setting holds in every project, with no file that says otherwise.
    pub fn has_throughout(&self, (place, json): Setting) -> Result<bool> {
        let wanted: Value = serde_json::from_str(json)?;
        let sections = self.read(place)?;
        let is_set = wanted.is_null() || sections.iter().any(|section| section.reach == Reach::Everywhere);
        Ok(is_set && sections.iter().all(|section| section.is(&wanted)))
    }

    fn files_matching(&self, patterns: &[PathBuf]) -> IndexMap<PathBuf, Reach> {
        let mut files = IndexMap::new();
        for (folder, reach) in &self.folders {
            let found = patterns.iter().flat_map(|pattern| places::matching(&folder.join(pattern)));
            for path in found.filter(|path| path.is_file()) {
                let is_projects = self.host.rules.project_only.iter().any(|name| path.ends_with(name));
                let known = files.entry(path).or_insert(Reach::Nowhere);
                if *known == Reach::Nowhere && !(is_projects && *reach == Reach::Everywhere) {
                    known.clone_from(reach);
                }
            }
        }
        files
    }
}

fn parse(path: &Path) -> Result<Value> {
    let bytes =
        std::fs::read(path).with_context(|| format!("cannot read the rules in {}", path.display()))?;
    // A folder of rules may hold binary files too, so bytes that are not text are no error.
    let text = encoding_rs::UTF_8.decode(&bytes).0.into_owned();
    let file = HostFile { text, is_toml: toolsift_config::is_toml(path) };
    Ok(file.value().unwrap_or(Value::String(file.text)))
}

impl Section {
    fn is(&self, wanted: &Value) -> bool {
        self.value == *wanted || wire::items(&self.value).any(|item| item == wanted)
    }

    /// All of it as text, in lower case.
    pub fn lowercase_text(&self) -> String {
        self.value.as_str().map_or_else(|| text::printable_json(&self.value), str::to_owned).to_lowercase()
    }
}
