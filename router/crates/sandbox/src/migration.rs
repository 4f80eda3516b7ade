//! Finds the data that an earlier toolsift release stored for a sandboxed server.
//!
//! Earlier releases kept the data of an `npx` or `uvx` server in the folder of its package. Such a folder is adopted
//! as the server's data folder. Nothing is moved, because an earlier release may still be running the server.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
    time::SystemTime,
};

use anyhow::Result;
use serde_json::Value;
use toolsift_util::files;

use super::{
    directory::Directory,
    storage::{self, Owner, children},
};

/// The largest `package.json` that is read to find out which version of a package is installed.
const MAX_MANIFEST_BYTES: u64 = 1 << 20;
/// The options of `npx` and `uvx` that do not affect which package is run.
const SWITCHES: [&str; 4] = ["-y", "--yes", "-q", "--quiet"];

/// Returns the server's data folder, which may be a package folder from an earlier release. `package_args` is `None`
/// unless `npx` or `uvx` starts the server. This function blocks on file system access.
pub fn data_folder(owner: &Owner, package_args: Option<&[String]>) -> Result<PathBuf> {
    let normal = owner.data_folder();
    let record = normal.with_extension("adopted");
    let adopted = std::fs::read_to_string(&record).ok().map(|name| storage::root().join(name));
    let package_folder = package_args.map(|args| owner.package_folder(args));
    let mut old = package_folder.filter(|folder| old_install_time(folder).is_some());
    if old.is_none() && !Directory::open(&normal).is_ok_and(|folder| folder.holds_data("tmp")) {
        old = adopted.clone().filter(|folder| folder.is_dir()).or_else(|| newest_old(owner, package_args?));
    }
    let Some(folder) = old else { return Ok(normal) };
    if adopted.as_ref() != Some(&folder) {
        files::replace(&record, name_of(&folder))?;
    }
    Ok(folder)
}

/// Returns when an earlier release installed a package in `folder`, or `None` if no earlier release did. The marker
/// file of an earlier release contains only a newline.
fn old_install_time(folder: &Path) -> Option<SystemTime> {
    let marker = storage::marker_of(folder).metadata().ok().filter(|marker| marker.len() == 1)?;
    marker.modified().ok().filter(|_| folder.is_dir())
}

/// Returns the newest folder that an earlier release created for any version of this server's package.
fn newest_old(owner: &Owner, package_args: &[String]) -> Option<PathBuf> {
    let prefix = owner.prefix();
    let is_candidate =
        |path: &PathBuf| name_of(path).starts_with(&prefix) && old_install_time(path).is_some();
    let spellings = spellings(package_args);
    // A folder's name is a hash of the config's path, the server's name and the package arguments. So guessing
    // arguments that reproduce the name proves that the folder belongs to this server.
    let is_own = |folder: &PathBuf| {
        version_suffixes(folder).iter().any(|suffix| {
            let mut guesses = spellings.iter().flat_map(|args| with_version(args, suffix));
            guesses.any(|args| owner.package_folder(&args) == *folder)
        })
    };
    let candidates = children(&storage::root()).filter(is_candidate);
    candidates.filter(is_own).max_by_key(|folder| old_install_time(folder))
}

/// Returns `args` unchanged, and variants of `args` that have none or exactly one of the options such as `-y`.
fn spellings(args: &[String]) -> BTreeSet<Vec<String>> {
    let bare = args.iter().map(String::as_str).filter(|arg| !SWITCHES.contains(arg));
    let switches = SWITCHES.map(Some).into_iter().chain([None]);
    let others = switches.map(|switch| switch.into_iter().chain(bare.clone()).map(str::to_owned).collect());
    others.chain([args.to_vec()]).collect()
}

fn name_of(path: &Path) -> &str {
    path.file_name().and_then(|name| name.to_str()).unwrap_or_default()
}

/// Returns the version suffixes, such as `@1.2` or `==1.2.3`, with which a config entry could have asked for a package
/// that is installed in `folder`.
fn version_suffixes(folder: &Path) -> BTreeSet<String> {
    let npm_versions = children(&folder.join("npm/_npx"))
        .flat_map(|project| dependency_versions(&project.join("package.json")))
        .flat_map(|version| npm_ranges(&version));
    let wheel_files = children(&folder.join("uv/archive-v0")).flat_map(|wheel| children(&wheel));
    let uv_versions = wheel_files.filter_map(|path| {
        let (_, version) = name_of(&path).strip_suffix(".dist-info")?.rsplit_once('-')?;
        Some(version.to_owned())
    });
    let versions = npm_versions.chain(uv_versions);
    let pinned = versions.flat_map(|version| [format!("@{version}"), format!("=={version}")]);
    pinned.chain(["", "@latest", "@next", "@beta", "@*"].map(str::to_owned)).collect()
}

/// Returns the common npm version ranges that match `version`, such as `1`, `1.2.x` and `^1.2.3`.
fn npm_ranges(version: &str) -> Vec<String> {
    let starts = version.match_indices('.').take(2).map(|(end, _)| &version[..end]).chain([version]);
    let forms = [("", ""), ("^", ""), ("~", ""), ("", ".x"), ("^", ".0"), ("^", ".0.0"), ("~", ".0")];
    starts.flat_map(|start| forms.map(|(before, after)| format!("{before}{start}{after}"))).collect()
}

/// Returns the versions of the dependencies that the `package.json` file at `manifest` lists.
fn dependency_versions(manifest: &Path) -> Vec<String> {
    // The server could have replaced the file with a named pipe, and reading that pipe would block forever.
    let is_regular =
        manifest.symlink_metadata().is_ok_and(|file| file.is_file() && file.len() <= MAX_MANIFEST_BYTES);
    let bytes = if is_regular { std::fs::read(manifest).unwrap_or_default() } else { Vec::new() };
    let manifest: Value = serde_json::from_slice(&bytes).unwrap_or_default();
    let dependencies = manifest["dependencies"].as_object().into_iter().flatten();
    let ranges = dependencies.filter_map(|(_, range)| range.as_str());
    ranges.map(|range| range.trim_start_matches(['^', '~']).to_owned()).collect()
}

/// Returns one copy of `args` for each argument, in which that argument's version is replaced with `suffix`.
fn with_version(args: &[String], suffix: &str) -> impl Iterator<Item = Vec<String>> {
    args.iter().enumerate().map(move |(index, arg)| {
        let unversioned = arg.split_once("==").or_else(|| arg.rsplit_once('@')).map(|(name, _)| name);
        // The `@` at the start of an npm scope, as in `@scope/name`, does not introduce a version.
        let name = unversioned.filter(|name| !name.is_empty() && !name.ends_with('=')).unwrap_or(arg);
        let mut args = args.to_vec();
        args[index] = format!("{name}{suffix}");
        args
    })
}
