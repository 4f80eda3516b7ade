//! A path to this program that outlasts a launcher's cache.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use toolsift_hosts::places;
use toolsift_util::files;

/// Folders of npx, pnpm dlx, uvx and pipx run.
const CACHES: [&str; 8] =
    ["_npx", "dlx", "archive-v0", "environments-v1", "environments-v2", ".cache", "Cache", "Caches"];

fn is_temporary(path: &Path) -> bool {
    let named = places::variable("UV_CACHE_DIR").is_some_and(|cache| path.starts_with(cache));
    named
        || path
            .iter()
            .filter_map(|part| part.to_str())
            .any(|part| CACHES.contains(&part) || part.starts_with("bunx-") || part.starts_with("dlx-"))
}

/// Where the program is, or where [`keep`] puts it.
pub fn lasting() -> Result<PathBuf> {
    let program = std::env::current_exe()?;
    let copy = toolsift_platform::data_folder()
        .join("bin")
        .join(format!("toolsift{}", std::env::consts::EXE_SUFFIX));
    Ok(if is_temporary(&program) { std::path::absolute(copy)? } else { program })
}

/// Copies the program out of a cache, over any earlier copy.
pub fn keep() -> Result<()> {
    let (program, copy) = (std::env::current_exe()?, lasting()?);
    if program != copy {
        // Windows lets a running program be renamed, and not replaced.
        let (draft, old) = (copy.with_extension("new"), copy.with_extension("old"));
        files::replace(&draft, std::fs::read(&program)?)?;
        std::fs::set_permissions(&draft, program.metadata()?.permissions())?;
        let _ = std::fs::rename(&copy, &old);
        std::fs::rename(&draft, &copy).with_context(|| format!("cannot write {}", copy.display()))?;
        let _ = std::fs::remove_file(old);
    }
    Ok(())
}

/// This process's `PATH`, less the folders that a launcher has put there for it.
pub fn lasting_path() -> String {
    let (path, program) =
        (std::env::var_os("PATH").unwrap_or_default(), std::env::current_exe().unwrap_or_default());
    let is_launchers =
        |folder: &Path| is_temporary(folder) && folder.parent().is_some_and(|root| program.starts_with(root));
    // npm puts every `node_modules/.bin` above the working folder first, and this one after them.
    let folders: Vec<_> = std::env::split_paths(&path).collect();
    let of_npm =
        folders.iter().rposition(|folder| folder.ends_with("node-gyp-bin")).map_or(0, |last| last + 1);
    let lasting = std::env::join_paths(folders[of_npm..].iter().filter(|folder| !is_launchers(folder)));
    lasting.unwrap_or(path).to_string_lossy().into_owned()
}
