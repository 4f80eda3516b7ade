//! Finds a path to the toolsift program, and a `PATH`, that still work after a launcher such as npx clears
//! its cache.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use toolsift_hosts::places;
use toolsift_util::files;

/// The names of the cache folders of npx, pnpm dlx, uvx and pipx run.
const CACHES: [&str; 8] =
    ["_npx", "dlx", "archive-v0", "environments-v1", "environments-v2", ".cache", "Cache", "Caches"];

/// Returns true if a path is inside a launcher's cache, which may be cleared at any time.
fn is_in_cache(path: &Path) -> bool {
    let is_cache =
        |name: &str| CACHES.contains(&name) || name.starts_with("bunx-") || name.starts_with("dlx-");
    places::path_from_env("UV_CACHE_DIR").is_some_and(|cache| path.starts_with(cache))
        || path.iter().filter_map(|name| name.to_str()).any(is_cache)
}

/// Returns the path at which a host should start toolsift. If the running program is in a launcher's cache,
/// that is the path of the copy that [`copy_out_of_cache`] makes.
pub fn stable_path() -> Result<PathBuf> {
    let program = std::env::current_exe()?;
    let file_name = format!("toolsift{}", std::env::consts::EXE_SUFFIX);
    let copy = toolsift_platform::data_folder().join("bin").join(file_name);
    Ok(if is_in_cache(&program) { std::path::absolute(copy)? } else { program })
}

/// Copies the running program to toolsift's data folder if it is in a launcher's cache, replacing any earlier
/// copy.
pub fn copy_out_of_cache() -> Result<()> {
    let program = std::env::current_exe()?;
    let copy = stable_path()?;
    if program != copy {
        let draft = copy.with_extension("new");
        files::replace(&draft, std::fs::read(&program)?)?;
        std::fs::set_permissions(&draft, program.metadata()?.permissions())?;
        // The earlier copy may be running. Windows lets a running program be renamed, but not replaced.
        let old = copy.with_extension("old");
        let _ = std::fs::rename(&copy, &old);
        std::fs::rename(&draft, &copy).with_context(|| format!("cannot write {}", copy.display()))?;
        let _ = std::fs::remove_file(old);
    }
    Ok(())
}

/// Returns this process's `PATH` without the folders that a launcher such as npx added for this run.
pub fn stable_search_path() -> String {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let program = std::env::current_exe().unwrap_or_default();
    let is_from_launcher =
        |folder: &Path| is_in_cache(folder) && folder.parent().is_some_and(|root| program.starts_with(root));
    // npm prepends each `node_modules/.bin` above the working folder, followed by its `node-gyp-bin` folder.
    let folders: Vec<_> = std::env::split_paths(&path).collect();
    let npm_count =
        folders.iter().rposition(|path| path.ends_with("node-gyp-bin")).map_or(0, |last| last + 1);
    let stable = std::env::join_paths(folders[npm_count..].iter().filter(|folder| !is_from_launcher(folder)));
    stable.unwrap_or(path).to_string_lossy().into_owned()
}
