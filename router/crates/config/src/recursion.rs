//! Keeps toolsift from starting itself without end when its own config lists it as a server.

use std::path::{Path, PathBuf};

use super::{Environment, ServerConfig, Transport};

/// The environment variable that tells a child process the config paths of all the toolsift processes above
/// it.
pub const ANCESTORS: &str = "TOOLSIFT_ANCESTORS";

/// Returns the config paths of the toolsift processes that started this process. These paths reveal the loops
/// that [`is_this_proxy`] cannot see, such as a loop through a wrapper script.
pub fn ancestors(environment: &Environment) -> Vec<PathBuf> {
    environment.variable(ANCESTORS).map(|paths| std::env::split_paths(&paths).collect()).unwrap_or_default()
}

/// Returns true if a server's command runs `toolsift serve` on `config`, or names no config or catalog at
/// all.
pub fn is_this_proxy(server: &ServerConfig, config: &Path) -> bool {
    let Ok(Transport::Stdio(child)) = &server.transport else { return false };
    let words: Vec<&str> =
        [&child.command].into_iter().chain(&child.args).flat_map(|word| word.splitn(2, '=')).collect();
    let is_toolsift = |word: &&str| {
        Path::new(word.split('@').next().unwrap_or(word)).file_stem().is_some_and(|stem| stem == "toolsift")
    };
    let Some(program) = words.iter().position(is_toolsift) else { return false };
    let source = words.windows(2).find(|pair| ["--config", "--catalog"].contains(&pair[0]));
    words[program..].contains(&"serve")
        && source.is_none_or(|pair| dunce::canonicalize(pair[1]).is_ok_and(|path| path == config))
}
