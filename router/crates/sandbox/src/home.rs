//! A confined server's `HOME`: a folder that it can write, with what it may see of the user's in it.
//!
//! The private folder is not mounted over the real one, where a write to a path that is not listed
//! would seem to succeed and never reach the user. So would a write that replaces a link to a listed path.
//! On Linux such a path is therefore mounted on a placeholder, and on macOS its link cannot be removed.

use std::{
    collections::BTreeMap,
    ffi::OsStr,
    io,
    path::{Path, PathBuf},
};

use anyhow::Result;
use toolsift_util::files;

use super::{
    Variables,
    directory::{Directory, StandIn},
    paths::Paths,
    storage,
};

const SUBFOLDER: &str = "home";
/// A home with more entries than this would take too many mounts, so the read-only ones are links.
const MOST_MOUNTS: usize = 500;

/// The target of each link, by the link's path within the home folder.
type Links = BTreeMap<PathBuf, PathBuf>;

/// Points `HOME` into `private`, unless the entry sets its own or the server may write the user's. Blocks.
pub fn provide(env: &mut Variables, paths: &mut Paths, private: &Path) -> Result<()> {
    let real = std::env::home_dir().unwrap_or_default();
    let has_own = env.get(OsStr::new("HOME")).is_some_and(|home| home != real.as_os_str());
    if has_own || paths.is_writable(&real) {
        return Ok(());
    }
    update(private, &wanted_links(&real, paths), paths)?;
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
fn update(private: &Path, wanted: &Links, paths: &mut Paths) -> Result<()> {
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
        let _ = remove(&home, path, target);
    }
    let in_home = |path: &Path| private.join(SUBFOLDER).join(path);
    for (path, target) in wanted {
        // A mount would follow a link of the user's to something that is not listed.
        let is_listed = paths.listed.iter().any(|listed| target.starts_with(listed)) && !target.is_symlink();
        let is_affordable = wanted.len() <= MOST_MOUNTS || paths.write.contains(target);
        let is_mounted = cfg!(target_os = "linux") && is_listed && is_affordable;
        let stand_in = match is_mounted {
            true if target.is_dir() => StandIn::EmptyFolder,
            true => StandIn::EmptyFile,
            false => StandIn::Link(target.clone()),
        };
        if put(&home, path, target, &stand_in).is_ok() && is_listed {
            paths.pinned.extend(path.ancestors().filter(|part| part.file_name().is_some()).map(in_home));
            paths.mirrors.extend(is_mounted.then(|| (in_home(path), target.clone())));
        }
    }
    Ok(())
}

fn folder_and_name<'a>(home: &Directory, path: &'a Path) -> io::Result<(Directory, &'a OsStr)> {
    let folder = home.make_all(path.parent().unwrap_or(path))?;
    Ok((folder, path.file_name().unwrap_or_default()))
}

/// Removes the link to `target`, or its placeholder. Anything else at `path` is the server's.
fn remove(home: &Directory, path: &Path, target: &Path) -> io::Result<()> {
    let (folder, name) = folder_and_name(home, path)?;
    match folder.stand_in(name) {
        Some(StandIn::Link(other)) if other != target => Ok(()),
        Some(stand_in) => folder.remove(name, &stand_in),
        None => Ok(()),
    }
}

/// What the user has listed takes the name. What the server had there is kept under another.
fn put(home: &Directory, path: &Path, target: &Path, stand_in: &StandIn) -> io::Result<()> {
    let (folder, name) = folder_and_name(home, path)?;
    if folder.stand_in(name).as_ref() == Some(stand_in) {
        return Ok(());
    }
    remove(home, path, target)?;
    if folder.has(name) {
        let mut free_name = name.to_owned();
        while folder.has(&free_name) && free_name.len() < 255 {
            free_name.push(".private");
        }
        folder.rename(name, &free_name)?;
    }
    folder.make(name, stand_in)
}
