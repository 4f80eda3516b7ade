//! toolsift's end of a script's process. What that says is outside input.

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

/// Dropping it ends the process.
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
        // Windows loads some of its own libraries by this variable.
        let system =
            std::env::var_os("SYSTEMROOT").filter(|_| cfg!(windows)).map(|folder| ("SYSTEMROOT", folder));
        command.arg(engine::ARGUMENT).env_clear().envs(system).kill_on_drop(true);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        let (_group, mut child) = ProcessGroup::spawn(command).await.context("its process cannot start")?;
        let (input, output) =
            child.stdin.take().zip(child.stdout.take()).context("its process has no pipes")?;
        Ok(Self { input, output: LineReader::new(output, limits::MESSAGE_BYTES), _child: child, _group })
    }

    pub async fn turn(&mut self, message: &impl Serialize) -> Result<Turn> {
        let mut line = serde_json::to_vec(message)?;
        // A relayed value keeps its layout.
        line.iter_mut().filter(|byte| matches!(byte, b'\n' | b'\r')).for_each(|byte| *byte = b' ');
        line.push(b'\n');
        // A process that has stopped may have said why.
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
