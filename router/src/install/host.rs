//! The hosts that toolsift can move into, and what each needs.

use std::path::{Path, PathBuf};

use anyhow::Result;
use serde_json::{Value, json};

use crate::{config::Editable, wire::Object};

/// What a desktop host does not pass on, and toolsift or its servers need.
#[rustfmt::skip]
const RECORDED: &[&str] = &[
    "PATH", "HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_CACHE_HOME", "TOOLSIFT_HOME", "ORT_DYLIB_PATH",
    "HF_ENDPOINT", "HF_HOME", "HF_HUB_CACHE", "HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY", "http_proxy",
    "https_proxy", "all_proxy", "no_proxy", "SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE",
    "NODE_EXTRA_CA_CERTS",
];

#[derive(Debug, Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Host {
    ClaudeDesktop,
    Cursor,
    ClaudeCode,
    Vscode,
}

impl std::fmt::Display for Host {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(clap::ValueEnum::to_possible_value(self).as_ref().map_or("", |value| value.get_name()))
    }
}

fn claude_variable() -> Option<PathBuf> {
    std::env::var_os("CLAUDE_CONFIG_DIR").map(PathBuf::from)
}

/// Where Claude Code keeps a user's settings.
pub fn claude_folder() -> Option<PathBuf> {
    claude_variable().or_else(|| Some(std::env::home_dir()?.join(".claude")))
}

impl Host {
    pub fn default_file(self) -> Option<PathBuf> {
        Some(match self {
            Self::ClaudeDesktop => dirs::config_dir()?.join("Claude").join("claude_desktop_config.json"),
            Self::Cursor => std::env::home_dir()?.join(".cursor").join("mcp.json"),
            Self::ClaudeCode => claude_variable().or_else(std::env::home_dir)?.join(".claude.json"),
            Self::Vscode => dirs::config_dir()?.join("Code").join("User").join("mcp.json"),
        })
    }

    /// The key that holds the servers.
    pub fn root(self, file: &Editable) -> Result<&'static str> {
        let has_common_key = file.members(&[])?.iter().any(|member| member.key == "mcpServers");
        Ok(if self == Self::Vscode && !has_common_key { "servers" } else { "mcpServers" })
    }

    /// The host's entry for toolsift. `variables` are those that the moved servers use.
    pub fn entry(self, config: &Path, variables: &[String]) -> Result<Value> {
        let record = |name: &&str| Some(((*name).to_owned(), std::env::var(name).ok()?.into()));
        let mut env: Object = RECORDED.iter().filter_map(record).collect();
        // These two fill in variables themselves, so no secret need be written down.
        for name in variables.iter().filter(|_| matches!(self, Self::Cursor | Self::Vscode)) {
            env.entry(name).or_insert_with(|| format!("${{env:{name}}}").into());
        }
        let mut entry =
            json!({"command": std::env::current_exe()?, "args": ["serve", "--config", config], "env": env});
        if matches!(self, Self::Vscode | Self::ClaudeCode) {
            entry["type"] = "stdio".into();
        }
        Ok(entry)
    }
}
