//! Finds the files and folders in which hosts store their settings.

use std::path::{Path, PathBuf};

use toolsift_util::{text, wildcard_matches};

/// Returns the path in the environment variable `name`, or `None` if the variable is unset or empty.
pub fn path_from_env(name: &str) -> Option<PathBuf> {
    std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

pub fn home() -> PathBuf {
    std::env::home_dir().unwrap_or_default()
}

pub(crate) fn config_folder() -> PathBuf {
    path_from_env("APPDATA").filter(|_| cfg!(windows)).or_else(dirs::config_dir).unwrap_or_default()
}

/// Returns the XDG config folder, which some hosts use even on macOS and Windows.
pub(crate) fn xdg_folder() -> PathBuf {
    path_from_env("XDG_CONFIG_HOME").unwrap_or(home().join(".config"))
}

/// Returns the folder of Agent Skills that several hosts read.
pub fn shared_skills_folder() -> PathBuf {
    home().join(".agents/skills")
}

/// Returns the existing paths that match `pattern`. Within a path component, `*` matches any text.
pub fn matching(pattern: &Path) -> Vec<PathBuf> {
    let mut paths = vec![PathBuf::new()];
    for component in pattern.components() {
        paths = match component.as_os_str().to_str() {
            Some(glob) if glob.contains('*') => {
                let entries = paths.iter().filter_map(|folder| folder.read_dir().ok()).flatten().flatten();
                let matches =
                    entries.filter(|entry| wildcard_matches(glob, &entry.file_name().to_string_lossy()));
                matches.map(|entry| entry.path()).collect()
            }
            _ => paths.iter().map(|folder| folder.join(component)).collect(),
        };
    }
    paths.into_iter().filter(|path| path.exists()).collect()
}

/// Returns Claude Desktop's server files. The Windows MSIX build prefers a file inside its package folder,
/// so that file comes first if it exists.
pub(crate) fn claude_desktop() -> Vec<PathBuf> {
    const FILE: &str = "Claude/claude_desktop_config.json";
    let packaged = path_from_env("LOCALAPPDATA")
        .map(|local| local.join("Packages/Claude_*/LocalCache/Roaming").join(FILE));
    packaged.iter().flat_map(|pattern| matching(pattern)).chain([config_folder().join(FILE)]).collect()
}

pub(crate) fn codex_folder() -> PathBuf {
    path_from_env("CODEX_HOME").unwrap_or(home().join(".codex"))
}

pub(crate) fn cline() -> Vec<PathBuf> {
    let data = path_from_env("CLINE_DATA_DIR")
        .unwrap_or(path_from_env("CLINE_DIR").unwrap_or(home().join(".cline")).join("data"));
    let extension = config_folder().join("Code/User/globalStorage/saoudrizwan.claude-dev");
    let files = [data, extension].map(|folder| folder.join("settings/cline_mcp_settings.json"));
    path_from_env("CLINE_MCP_SETTINGS_PATH").into_iter().chain(files).collect()
}

pub(crate) fn lm_studio() -> Vec<PathBuf> {
    let moved = text::read_file(&home().join(".lmstudio-home-pointer")).map(|folder| folder.trim().into());
    let folders = moved.into_iter().chain([home().join(".lmstudio"), home().join(".cache/lm-studio")]);
    folders.map(|folder| folder.join("mcp.json")).collect()
}

/// Returns the server files of Windsurf, which is now called Devin Desktop. The application's older agent
/// still reads the file under `.codeium`.
pub(crate) fn windsurf() -> Vec<PathBuf> {
    let devin = if cfg!(windows) { config_folder() } else { xdg_folder() }.join("devin");
    [devin, home().join(".codeium/windsurf")].map(|folder| folder.join("mcp_config.json")).into()
}

/// Returns the folders where Cursor's command-line agent may store settings, apart from the editor's
/// folder.
pub(crate) fn cursor_agent_folders() -> Vec<PathBuf> {
    path_from_env("CURSOR_CONFIG_DIR").into_iter().chain([xdg_folder().join("cursor")]).collect()
}

/// Returns Claude Code's settings folders: first the user's, and then the administrator's.
pub(crate) fn claude_code_folders() -> Vec<PathBuf> {
    let user = path_from_env("CLAUDE_CONFIG_DIR").unwrap_or(home().join(".claude"));
    let managed =
        ["/etc/claude-code", "/Library/Application Support/ClaudeCode", r"C:\Program Files\ClaudeCode"];
    let moved = path_from_env("CLAUDE_CODE_MANAGED_SETTINGS_PATH");
    [user].into_iter().chain(managed.map(PathBuf::from)).chain(moved).collect()
}
