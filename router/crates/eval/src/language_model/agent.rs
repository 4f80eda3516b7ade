//! Runs a host's command line as a language model, by the preset in the host's row.

use std::{fs, path::PathBuf, time::Duration};

use anyhow::{Context, Result};
use tempfile::TempDir;
use tokio::{process::Command, sync::OnceCell};
use toolsift_hosts::{AgentPreset, HOSTS, Host, ToolDiscovery};
use toolsift_util::limits;

use super::{ModelError, codex, program};

/// A host's command line that is installed on this machine.
pub struct Agent {
    pub host: Host,
    pub preset: AgentPreset,
    program: PathBuf,
    /// The model to ask, in place of the host's default model.
    model: Option<String>,
    workspace: OnceCell<Workspace>,
}

/// What all the runs of one agent share. It is prepared for the first question.
struct Workspace {
    folder: TempDir,
    /// The arguments that depend on the user's own settings for the host.
    arguments: Vec<String>,
}

/// Returns the agents whose programs are on the PATH.
pub fn installed_agents() -> Vec<Agent> {
    HOSTS.iter().filter_map(|&host| Agent::find(host, None).ok()).collect()
}

impl Agent {
    /// Finds the program of `host` on the PATH.
    pub fn find(host: Host, model: Option<String>) -> Result<Self> {
        let preset = host.agent.with_context(|| format!("toolsift cannot run {host} as a language model"))?;
        let path = toolsift_platform::search_path();
        let program = toolsift_platform::find_program(preset.program, path.as_ref(), ".".as_ref());
        let program = program.with_context(|| format!("`{}` is not on the PATH", preset.program))?;
        Ok(Self { host, preset, program: std::path::absolute(program)?, model, workspace: OnceCell::new() })
    }

    pub fn recipient(&self) -> String {
        format!(
            "{}, or whichever provider you have set in {}, which runs on your account with its tools and MCP servers off",
            self.preset.vendor, self.host
        )
    }

    pub(super) async fn ask(&self, prompt: &str, timeout: Duration) -> Result<String, ModelError> {
        let prepared = self.workspace.get_or_try_init(|| self.prepare(timeout)).await;
        let workspace = prepared.map_err(|error| {
            ModelError::Unusable(format!(
                "cannot turn off the tools of {}, so nothing was sent: {error:#}",
                self.host
            ))
        })?;
        let mut command = self.command(&workspace.folder);
        command.args(self.preset.arguments).args(&workspace.arguments);
        if let Some(model) = &self.model {
            command.arg(format!("--model={model}"));
        }
        program::run(command, prompt, limits::CHAT_ANSWER_BYTES, timeout).await
    }

    async fn prepare(&self, timeout: Duration) -> Result<Workspace> {
        // An agent reads settings, such as `.env`, from every parent of its working folder. Other users can
        // write to the system's temporary folder, so the folder is made in toolsift's own.
        let parent = std::path::absolute(toolsift_platform::data_folder())?;
        fs::create_dir_all(&parent)?;
        let folder = tempfile::Builder::new().prefix("agent-").tempdir_in(parent)?;
        for (name, content) in self.preset.files {
            let path = folder.path().join(name);
            fs::create_dir_all(path.parent().unwrap_or(folder.path()))?;
            fs::write(path, content)?;
        }
        let arguments = match self.preset.discovery {
            ToolDiscovery::Unneeded => Vec::new(),
            ToolDiscovery::CodexListings => {
                codex::tool_free_arguments(|| self.command(&folder), folder.path(), timeout).await?
            }
        };
        Ok(Workspace { folder, arguments })
    }

    /// Returns a command for the agent's program. It inherits every variable, because any of them may hold
    /// the agent's login or its provider's address.
    fn command(&self, folder: &TempDir) -> Command {
        let mut command = Command::new(&self.program);
        command.current_dir(folder).env("PATH", toolsift_platform::search_path());
        command.envs(self.preset.variables.iter().copied());
        command
    }
}
