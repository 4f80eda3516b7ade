//! Earlier releases kept the data of an `npx` or `uvx` server in the folder of its package. This moves it to the data folder.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use anyhow::Result;
use serde_json::Value;

use super::storage::{self, Folder, Owner};
use crate::wire;

const MANIFEST_BYTES: u64 = 1 << 20;

/// Blocks. A migration that is cut short goes on at the next start.
pub fn run_once(owner: &Owner, package_words: &[String], data: &Folder) -> Result<()> {
    if data.is_marked() {
        return Ok(());
    }
    if let Some(folder) = last_used(owner, package_words) {
        data.take_data_from(&folder)?;
    }
    data.mark()
}

/// The folder of this version of the package or, if the user has updated the server too, of the last one fetched.
fn last_used(owner: &Owner, package_words: &[String]) -> Option<PathBuf> {
    let fetched_at = |folder: &Path| {
        let marker = storage::marker_of(folder).metadata().ok().filter(|marker| marker.len() > 0)?;
        marker.modified().ok().filter(|_| folder.is_dir())
    };
    let current = owner.package_folder(package_words);
    if fetched_at(&current).is_some() {
        return Some(current);
    }
    let prefix = owner.prefix();
    let has_prefix = |folder: &PathBuf| name_of(folder).starts_with(&prefix);
    // A folder's name is a hash of the config, the server and the package's words. So a match proves whose it is.
    let is_own = |folder: &PathBuf| {
        let mut candidates = version_suffixes(folder).into_iter();
        candidates.any(|suffix| {
            with_suffix(package_words, &suffix).any(|words| owner.package_folder(&words) == *folder)
        })
    };
    let fetched = children(&storage::root()).filter(has_prefix).filter(|folder| fetched_at(folder).is_some());
    fetched.filter(is_own).max_by_key(|folder| fetched_at(folder))
}

fn children(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path())
}

fn name_of(path: &Path) -> &str {
    path.file_name().and_then(|name| name.to_str()).unwrap_or_default()
}

/// Each way in which an entry could have named a version that is installed in `folder`.
fn version_suffixes(folder: &Path) -> BTreeSet<String> {
    let of_npm = children(&folder.join("npm/_npx"))
        .flat_map(|project| dependency_versions(&project.join("package.json")));
    let of_uv =
        children(&folder.join("uv/archive-v0")).flat_map(|wheel| children(&wheel)).filter_map(|path| {
            let (_, version) = name_of(&path).strip_suffix(".dist-info")?.rsplit_once('-')?;
            Some(version.to_owned())
        });
    let pinned = of_npm.chain(of_uv).flat_map(|version| [format!("@{version}"), format!("=={version}")]);
    pinned.chain([String::new(), "@latest".into()]).collect()
}

fn dependency_versions(manifest: &Path) -> Vec<String> {
    // The server could have made it a pipe, which would never end.
    let is_plain =
        manifest.symlink_metadata().is_ok_and(|file| file.is_file() && file.len() <= MANIFEST_BYTES);
    let bytes = if is_plain { std::fs::read(manifest).unwrap_or_default() } else { Vec::new() };
    let manifest: Value = serde_json::from_slice(&bytes).unwrap_or_default();
    let dependencies = wire::object(manifest["dependencies"].clone());
    let ranges = dependencies.values().filter_map(Value::as_str);
    ranges.map(|range| range.trim_start_matches(['^', '~']).to_owned()).collect()
}

/// Copies of `words`, in each of which one word has `suffix` in place of its own version.
fn with_suffix(words: &[String], suffix: &str) -> impl Iterator<Item = Vec<String>> {
    words.iter().enumerate().map(move |(place, word)| {
        let unversioned = word.split_once("==").or_else(|| word.rsplit_once('@')).map(|(name, _)| name);
        // The `@` that starts a scope does not start a version.
        let name = unversioned.filter(|name| !name.is_empty() && !name.ends_with('=')).unwrap_or(word);
        let mut words = words.to_vec();
        words[place] = format!("{name}{suffix}");
        words
    })
}
