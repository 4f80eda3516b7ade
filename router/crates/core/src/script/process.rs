//! Spawns a script's child process and exchanges messages with it. The child's output is untrusted input.

use std::process::Stdio;

use anyhow::{Context, Result, bail};
use serde::Serialize;
use tokio::{
    io::AsyncWriteExt,
    process::{Child, ChildStdin, ChildStdout, Command},
};
use toolsift_platform::ProcessGroup;
use toolsift_protocol::wire::{Line, LineReader};
use toolsift_util::limits;

use super::{engine, protocol::Turn};

/// A script's child process, which is killed when this value is dropped.
pub struct Process {
    input: ChildStdin,
    output: LineReader<ChildStdout>,
    _child: Child,
    _group: ProcessGroup,
}

impl Process {
    pub async fn spawn() -> Result<Self> {
        let program =
            toolsift_platform::toolsift_program().context("scripts need the toolsift program on the PATH")?;
        let mut command = Command::new(program);
        // Windows needs SYSTEMROOT to load some of its own libraries.
        let system =
            std::env::var_os("SYSTEMROOT").filter(|_| cfg!(windows)).map(|folder| ("SYSTEMROOT", folder));
        command.arg(engine::ARGUMENT).env_clear().envs(system).kill_on_drop(true);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        let (_group, mut child) = ProcessGroup::spawn(command).await.context("its process cannot start")?;
        let (input, output) =
            child.stdin.take().zip(child.stdout.take()).context("its process has no pipes")?;
        Ok(Self { input, output: LineReader::new(output, limits::MESSAGE_BYTES), _child: child, _group })
    }

    /// Sends `message` to the script, and waits for the script's next turn.
    pub async fn turn(&mut self, message: &impl Serialize) -> Result<Turn> {
        let mut line = serde_json::to_vec(message)?;
        // A tool's JSON is embedded as it was written, and its line breaks would split the one-line message.
        for byte in line.iter_mut().filter(|byte| matches!(byte, b'\n' | b'\r')) {
            *byte = b' ';
        }
        line.push(b'\n');
        // A failed write is ignored, because a process that has exited may have left the reason on its
        // stdout.
        if self.input.write_all(&line).await.is_ok() {
            let _ = self.input.flush().await;
        }
        drop(line);
        match self.output.next().await {
            Some(Line::Text(text)) => {
                serde_json::from_str(&text).context("it has changed what toolsift gave it")
            }
            Some(Line::TooLong { .. }) => bail!(
                "what it sends or returns at once is past the limit of {} MiB",
                limits::MESSAGE_BYTES >> 20
            ),
            None => bail!("its process ended"),
        }
    }
}
