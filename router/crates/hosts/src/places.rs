//! The folders that hosts keep their files in.

use std::path::{Path, PathBuf};

use toolsift_util::{text, wildcard_matches};

pub fn variable(name: &str) -> Option<PathBuf> {
    std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

pub fn home() -> PathBuf {
    std::env::home_dir().unwrap_or_default()
}

pub fn config_folder() -> PathBuf {
    variable("APPDATA").filter(|_| cfg!(windows)).or_else(dirs::config_dir).unwrap_or_default()
}

/// Some hosts use this on every system.
pub fn xdg_folder() -> PathBuf {
    variable("XDG_CONFIG_HOME").unwrap_or(home().join(".config"))
}

/// The paths that exist and fit `pattern`, in whose parts `*` stands for anything.
pub fn matching(pattern: &Path) -> Vec<PathBuf> {
    let step = |folders: Vec<PathBuf>, part: std::path::Component| match part.as_os_str().to_str() {
        Some(glob) if glob.contains('*') => {
            let entries = folders.iter().flat_map(|folder| folder.read_dir().into_iter().flatten().flatten());
            let fits =
                |entry: &std::fs::DirEntry| wildcard_matches(glob, &entry.file_name().to_string_lossy());
            entries.filter(fits).map(|entry| entry.path()).collect()
        }
        _ => folders.into_iter().map(|folder| folder.join(part)).collect(),
    };
    pattern.components().fold(vec![PathBuf::new()], step).into_iter().filter(|path| path.exists()).collect()
}

/// The MSIX build reads a file of its own, if it has one.
pub fn claude_desktop() -> Vec<PathBuf> {
    const FILE: &str = "Claude/claude_desktop_config.json";
    let packaged =
        variable("LOCALAPPDATA").map(|local| local.join("Packages/Claude_*/LocalCache/Roaming").join(FILE));
    packaged.iter().flat_map(|pattern| matching(pattern)).chain([config_folder().join(FILE)]).collect()
}

pub fn cline() -> Vec<PathBuf> {
    let data = variable("CLINE_DATA_DIR")
        .unwrap_or(variable("CLINE_DIR").unwrap_or(home().join(".cline")).join("data"));
    let earlier = config_folder().join("Code/User/globalStorage/saoudrizwan.claude-dev");
    let files = [data, earlier].map(|folder| folder.join("settings/cline_mcp_settings.json"));
    variable("CLINE_MCP_SETTINGS_PATH").into_iter().chain(files).collect()
}

pub fn lm_studio() -> Vec<PathBuf> {
    let moved = text::read_file(&home().join(".lmstudio-home-pointer")).map(|folder| folder.trim().into());
    let folders = moved.into_iter().chain([home().join(".lmstudio"), home().join(".cache/lm-studio")]);
    folders.map(|folder| folder.join("mcp.json")).collect()
}

/// Windsurf is now Devin Desktop. Its older agent still reads the second file.
pub fn windsurf() -> Vec<PathBuf> {
    let devin = if cfg!(windows) { config_folder() } else { xdg_folder() }.join("devin");
    [devin, home().join(".codeium/windsurf")].map(|folder| folder.join("mcp_config.json")).into()
}

/// Cursor's command-line agent may keep its settings apart from the editor's.
pub fn cursor_agent_folders() -> Vec<PathBuf> {
    variable("CURSOR_CONFIG_DIR").into_iter().chain([xdg_folder().join("cursor")]).collect()
}

/// The user's folder, and then those of an administrator.
pub fn claude_code_folders() -> Vec<PathBuf> {
    let user = variable("CLAUDE_CONFIG_DIR").unwrap_or(home().join(".claude"));
    let managed =
        ["/etc/claude-code", "/Library/Application Support/ClaudeCode", r"C:\Program Files\ClaudeCode"];
    let moved = variable("CLAUDE_CODE_MANAGED_SETTINGS_PATH");
    [user].into_iter().chain(managed.map(PathBuf::from)).chain(moved).collect()
}
