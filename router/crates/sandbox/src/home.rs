//! Gives a sandboxed server a private, writable `HOME`, in which the server also finds the parts of the user's real
//! home folder that it is allowed to see.
//!
//! A write must never appear to succeed while not reaching the user's file. For that reason the private home is not
//! mounted over the real one. For the same reason the server must not be able to replace the entry for a listed path:
//! on Linux the path is mounted on a placeholder, and on macOS the link to the path cannot be removed.

use std::{
    collections::BTreeMap,
    ffi::OsStr,
    io,
    path::{Path, PathBuf},
};

use anyhow::Result;
use toolsift_util::files;

use super::{
    EnvVars,
    directory::{Directory, Placeholder},
    paths::Paths,
    storage,
};

const SUBFOLDER: &str = "home";
/// The most entries that are bind-mounted into a private home folder. With more entries than this, the read-only
/// entries become symbolic links instead.
const MAX_MOUNTS: usize = 500;

/// Maps a path relative to the private home folder to the path of the user's that should appear there.
type Links = BTreeMap<PathBuf, PathBuf>;

/// Sets up a home folder inside `private` and points `HOME` to it. Does nothing if the server's entry sets a different
/// `HOME`, or if the server may write to the user's whole home folder. This function blocks on file system access.
pub fn provide(env: &mut EnvVars, paths: &mut Paths, private: &Path) -> Result<()> {
    let user_home = std::env::home_dir().unwrap_or_default();
    let sets_own_home = env.get(OsStr::new("HOME")).is_some_and(|home| home != user_home.as_os_str());
    if sets_own_home || paths.is_writable(&user_home) {
        return Ok(());
    }
    update(private, &wanted_links(&user_home, paths), paths)?;
    let home = private.join(SUBFOLDER);
    if let Some(config) = env.get_mut(OsStr::new("XDG_CONFIG_HOME"))
        && !Path::new(config).canonicalize().is_ok_and(|config| paths.is_visible(&config))
    {
        let relative = Path::new(config).strip_prefix(&user_home).unwrap_or(Path::new(".config"));
        *config = home.join(relative).into();
    }
    env.insert("HOME".into(), home.into());
    Ok(())
}

/// Returns the paths in the user's `home` that the server may see, and that should so appear in its private home.
fn wanted_links(home: &Path, paths: &Paths) -> Links {
    let Ok(real_home) = home.canonicalize() else { return Links::new() };
    let private_root = storage::root().canonicalize().unwrap_or_else(|_| storage::root());
    let mut visible = [&paths.read[..], &paths.write].concat();
    if paths.is_visible(&real_home) {
        visible.extend(storage::children(&real_home).filter(|path| paths.is_visible(path)));
    }
    let names = visible.into_iter().map(|path| (path.clone(), path)).chain(paths.aliases.clone());

    let mut links = Links::new();
    for (name, target) in names.filter(|(_, target)| !target.starts_with(&private_root)) {
        if let Ok(relative) = name.strip_prefix(&real_home).or_else(|_| name.strip_prefix(home))
            && relative.file_name().is_some()
            && relative.iter().all(|part| part != "..")
        {
            links.insert(relative.into(), target);
        }
    }
    let is_below_a_link = |path: &Path| path.ancestors().skip(1).any(|folder| links.contains_key(folder));
    links.clone().into_iter().filter(|(path, _)| !is_below_a_link(path)).collect()
}

/// Makes the private home folder contain the `wanted` links, and removes the links that are no longer wanted. A file
/// next to the folder `private` records toolsift's links, to distinguish them from links that the server made.
fn update(private: &Path, wanted: &Links, paths: &mut Paths) -> Result<()> {
    let record = private.with_extension("links");
    let recorded = std::fs::read(&record).unwrap_or_default();
    let earlier: Links = serde_json::from_slice(&recorded).unwrap_or_default();
    if *wanted != earlier {
        let lossy = wanted.iter().map(|(path, target)| (path.to_string_lossy(), target.to_string_lossy()));
        let links = BTreeMap::from_iter(lossy);
        files::replace(&record, serde_json::to_vec(&links)?)?;
    }
    // If the server has replaced its home folder with something else, only the server itself is affected.
    let Ok(home) = Directory::open(private)?.make_all(Path::new(SUBFOLDER)) else { return Ok(()) };
    for (path, target) in earlier.iter().filter(|(path, target)| wanted.get(*path) != Some(target)) {
        let _ = remove(&home, path, target);
    }
    let in_home = |path: &Path| private.join(SUBFOLDER).join(path);
    for (path, target) in wanted {
        // A symbolic link is never mounted, because the mount would follow the link to a path that is not listed.
        let is_listed = paths.listed.iter().any(|listed| target.starts_with(listed)) && !target.is_symlink();
        let is_affordable = wanted.len() <= MAX_MOUNTS || paths.write.contains(target);
        let is_mounted = cfg!(target_os = "linux") && is_listed && is_affordable;
        let placeholder = match is_mounted {
            true if target.is_dir() => Placeholder::EmptyFolder,
            true => Placeholder::EmptyFile,
            false => Placeholder::Link(target.clone()),
        };
        if put(&home, path, target, &placeholder).is_ok() && is_listed {
            paths.pinned.extend(path.ancestors().filter(|part| part.file_name().is_some()).map(in_home));
            if is_mounted {
                paths.home_mounts.insert(in_home(path), target.clone());
            }
        }
    }
    Ok(())
}

fn folder_and_name<'a>(home: &Directory, path: &'a Path) -> io::Result<(Directory, &'a OsStr)> {
    let folder = home.make_all(path.parent().unwrap_or(path))?;
    Ok((folder, path.file_name().unwrap_or_default()))
}

/// Removes the link to `target`, or the empty mount point, at `path`. Anything else at `path` belongs to the server
/// and is left alone.
fn remove(home: &Directory, path: &Path, target: &Path) -> io::Result<()> {
    let (folder, name) = folder_and_name(home, path)?;
    match folder.placeholder(name) {
        Some(Placeholder::Link(other)) if other != target => Ok(()),
        Some(placeholder) => folder.remove(name, &placeholder),
        None => Ok(()),
    }
}

/// Creates the placeholder for `target` at `path`. If the server has its own file at `path`, that file is renamed
/// with the suffix `.private`.
fn put(home: &Directory, path: &Path, target: &Path, placeholder: &Placeholder) -> io::Result<()> {
    let (folder, name) = folder_and_name(home, path)?;
    if folder.placeholder(name).as_ref() == Some(placeholder) {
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
    folder.make(name, placeholder)
}
