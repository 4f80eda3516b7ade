//! Earlier releases kept the data of an `npx` or `uvx` server in the folder of its package. Such a folder goes on
//! as the server's data folder. Nothing is moved, since an earlier release may still be running the server.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
    time::SystemTime,
};

use anyhow::Result;
use serde_json::Value;
use toolsift_protocol::wire;
use toolsift_util::files;

use super::{
    directory::Directory,
    storage::{self, Owner},
};

const MANIFEST_BYTES: u64 = 1 << 20;
/// These options of a launcher do not change which package it runs.
const SWITCHES: [&str; 4] = ["-y", "--yes", "-q", "--quiet"];

/// The folder that has the server's data. `package_words` is None unless a launcher starts it. Blocks.
pub fn data_folder(owner: &Owner, package_words: Option<&[String]>) -> Result<PathBuf> {
    let usual = owner.data_folder();
    let record = usual.with_extension("adopted");
    let recorded = std::fs::read_to_string(&record).ok().map(|name| storage::root().join(name));
    let of_this_version = package_words.map(|words| owner.package_folder(words));
    let mut earlier = of_this_version.filter(|folder| fetched_by_earlier_release(folder).is_some());
    if earlier.is_none() && !Directory::open(&usual).is_ok_and(|folder| folder.holds_data("tmp")) {
        earlier =
            recorded.clone().filter(|folder| folder.is_dir()).or_else(|| last_fetched(owner, package_words?));
    }
    let Some(folder) = earlier else { return Ok(usual) };
    if recorded.as_ref() != Some(&folder) {
        files::replace(&record, name_of(&folder))?;
    }
    Ok(folder)
}

/// When that happened. An earlier release marked the folder with a bare newline.
fn fetched_by_earlier_release(folder: &Path) -> Option<SystemTime> {
    let marker = storage::marker_of(folder).metadata().ok().filter(|marker| marker.len() == 1)?;
    marker.modified().ok().filter(|_| folder.is_dir())
}

/// The newest folder that an earlier release made for some version of this server's package.
fn last_fetched(owner: &Owner, package_words: &[String]) -> Option<PathBuf> {
    let prefix = owner.prefix();
    let is_candidate = |folder: &PathBuf| {
        name_of(folder).starts_with(&prefix) && fetched_by_earlier_release(folder).is_some()
    };
    let spellings = spellings(package_words);
    // A folder's name is a hash of the config, the server and the package's words. So a match proves whose it is.
    let is_own = |folder: &PathBuf| {
        version_suffixes(folder).iter().any(|suffix| {
            let mut lines = spellings.iter().flat_map(|words| with_suffix(words, suffix));
            lines.any(|words| owner.package_folder(&words) == *folder)
        })
    };
    let candidates = children(&storage::root()).filter(is_candidate);
    candidates.filter(is_own).max_by_key(|folder| fetched_by_earlier_release(folder))
}

/// `words` as they are, and with the usual switches in place of their own.
fn spellings(words: &[String]) -> BTreeSet<Vec<String>> {
    let bare = words.iter().map(String::as_str).filter(|word| !SWITCHES.contains(word));
    let switches = SWITCHES.map(Some).into_iter().chain([None]);
    let others = switches.map(|switch| switch.into_iter().chain(bare.clone()).map(str::to_owned).collect());
    others.chain([words.to_vec()]).collect()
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
        .flat_map(|project| dependency_versions(&project.join("package.json")))
        .flat_map(|version| ranges_around(&version));
    let of_uv =
        children(&folder.join("uv/archive-v0")).flat_map(|wheel| children(&wheel)).filter_map(|path| {
            let (_, version) = name_of(&path).strip_suffix(".dist-info")?.rsplit_once('-')?;
            Some(version.to_owned())
        });
    let pinned = of_npm.chain(of_uv).flat_map(|version| [format!("@{version}"), format!("=={version}")]);
    pinned.chain(["", "@latest", "@next", "@beta", "@*"].map(str::to_owned)).collect()
}

/// The usual ways to ask npm for `version`, such as `1`, `1.2.x` and `^1.2.3`.
fn ranges_around(version: &str) -> Vec<String> {
    let starts = version.match_indices('.').take(2).map(|(end, _)| &version[..end]).chain([version]);
    let forms = [("", ""), ("^", ""), ("~", ""), ("", ".x"), ("^", ".0"), ("^", ".0.0"), ("~", ".0")];
    starts.flat_map(|start| forms.map(|(before, after)| format!("{before}{start}{after}"))).collect()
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
