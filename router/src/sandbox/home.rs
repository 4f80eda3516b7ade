//! A confined server's `HOME`: a folder that it can write, with links to what it may see of the user's.
//!
//! The private folder is not mounted over the real one, where a write to a path that is not listed
//! would seem to succeed and never reach the user.

use std::{
    collections::BTreeMap,
    ffi::OsStr,
    io,
    path::{Path, PathBuf},
};

use anyhow::Result;

use super::{Variables, directory::Directory, paths::Paths, storage};
use crate::base::files;

const SUBFOLDER: &str = "home";

/// The target of each link, by the link's path within the home folder.
type Links = BTreeMap<PathBuf, PathBuf>;

/// Points `HOME` into `private`, unless the entry sets its own or the server may write the user's. Blocks.
pub fn provide(env: &mut Variables, paths: &Paths, private: &Path) -> Result<()> {
    let real = std::env::home_dir().unwrap_or_default();
    let has_own = env.get(OsStr::new("HOME")).is_some_and(|home| home != real.as_os_str());
    if has_own || paths.is_writable(&real) {
        return Ok(());
    }
    update_links(private, &wanted_links(&real, paths))?;
    let home = private.join(SUBFOLDER);
    if let Some(config) = env.get_mut(OsStr::new("XDG_CONFIG_HOME"))
        && !Path::new(config).canonicalize().is_ok_and(|config| paths.shows(&config))
    {
        let relative = Path::new(config).strip_prefix(&real).unwrap_or(Path::new(".config"));
        *config = home.join(relative).into();
    }
    env.insert("HOME".into(), home.into());
    Ok(())
}

fn wanted_links(home: &Path, paths: &Paths) -> Links {
    let Ok(real_home) = home.canonicalize() else { return Links::new() };
    let own_folders = storage::root().canonicalize().unwrap_or_else(|_| storage::root());
    let mut visible: Vec<PathBuf> = paths.read.iter().chain(&paths.write).cloned().collect();
    if paths.shows(&real_home) {
        let entries = real_home.read_dir().into_iter().flatten().flatten();
        visible.extend(entries.map(|entry| entry.path()).filter(|path| paths.shows(path)));
    }
    let named =
        visible.iter().map(|path| (path, path)).chain(paths.aliases.iter().map(|(name, real)| (name, real)));

    let mut links = Links::new();
    for (name, target) in named.filter(|(_, target)| !target.starts_with(&own_folders)) {
        if let Ok(relative) = name.strip_prefix(&real_home).or_else(|_| name.strip_prefix(home))
            && relative.file_name().is_some()
            && relative.iter().all(|part| part != "..")
        {
            links.insert(relative.into(), target.clone());
        }
    }
    let is_below_a_link = |path: &Path| path.ancestors().skip(1).any(|folder| links.contains_key(folder));
    links
        .iter()
        .filter(|(path, _)| !is_below_a_link(path))
        .map(|(path, target)| (path.clone(), target.clone()))
        .collect()
}

/// A record beside `private` tells toolsift's links from the server's own.
fn update_links(private: &Path, wanted: &Links) -> Result<()> {
    let record = private.with_extension("links");
    let recorded = std::fs::read(&record).unwrap_or_default();
    let earlier: Links = serde_json::from_slice(&recorded).unwrap_or_default();
    if *wanted != earlier {
        let in_unicode = |path: &PathBuf| path.to_string_lossy().into_owned();
        let links: BTreeMap<_, _> =
            wanted.iter().map(|(path, target)| (in_unicode(path), in_unicode(target))).collect();
        files::replace(&record, serde_json::to_vec(&links)?)?;
    }
    // The server may have put anything in the place of a folder, which is then its own trouble.
    let Ok(home) = Directory::open(private)?.make_all(Path::new(SUBFOLDER)) else { return Ok(()) };
    for (path, target) in earlier.iter().filter(|(path, target)| wanted.get(*path) != Some(target)) {
        let _ = remove_link(&home, path, target);
    }
    for (path, target) in wanted {
        let _ = make_link(&home, path, target);
    }
    Ok(())
}

fn folder_and_name<'a>(home: &Directory, path: &'a Path) -> io::Result<(Directory, &'a OsStr)> {
    let folder = home.make_all(path.parent().unwrap_or(path))?;
    Ok((folder, path.file_name().unwrap_or_default()))
}

fn remove_link(home: &Directory, path: &Path, target: &Path) -> io::Result<()> {
    let (folder, name) = folder_and_name(home, path)?;
    if folder.link_target(name).as_deref() == Some(target) {
        folder.remove_link(name)?;
    }
    Ok(())
}

/// What the user has listed takes the name. What the server had there is kept under another.
fn make_link(home: &Directory, path: &Path, target: &Path) -> io::Result<()> {
    let (folder, name) = folder_and_name(home, path)?;
    if folder.link_target(name).as_deref() == Some(target) {
        return Ok(());
    }
    if folder.has(name) {
        let mut free_name = name.to_owned();
        while folder.has(&free_name) && free_name.len() < 255 {
            free_name.push(".private");
        }
        folder.rename(name, &free_name)?;
    }
    folder.make_link(name, target)
}
