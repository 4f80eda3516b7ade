//! Runs a program to its end, with a limit on its time and its output, and leaves no process behind.

use std::{
    io,
    process::{ExitStatus, Stdio},
    time::Duration,
};

use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWriteExt},
    process::Command,
};
use toolsift_platform::ProcessGroup;
use toolsift_util::text;

use super::{ModelError, too_large, too_slow};

/// How many bytes are kept from the end of a program's stderr.
const STDERR_BYTES: usize = 8 << 10;
/// The most bytes of a failed program's output that an error quotes.
const QUOTED_BYTES: usize = 400;
/// The exit codes with which `sh` and `cmd.exe` report that they cannot start a program.
const CANNOT_START: [i32; 3] = [126, 127, 9009];

/// Runs `command` with `input` on its stdin, and returns its stdout, which may have up to `limit` bytes.
pub async fn run(
    mut command: Command,
    input: &str,
    limit: usize,
    timeout: Duration,
) -> Result<String, ModelError> {
    let name = command.as_std().get_program().display().to_string();
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
    let spawned = ProcessGroup::spawn(command).await;
    let (group, mut child) =
        spawned.map_err(|error| ModelError::Unusable(format!("cannot start {name}: {error}")))?;
    let mut group = Some(group);
    let mut stdin = child.stdin.take().expect("stdin is piped");
    let stdout = child.stdout.take().expect("stdout is piped");
    let stderr = child.stderr.take().expect("stderr is piped");

    let write = async move {
        // A program may exit without reading its input. Its exit status then says whether it failed.
        let _ = stdin.write_all(input.as_bytes()).await;
        Ok(())
    };
    let wait = async {
        let status = child.wait().await;
        // A process that the program left running would keep the pipes open.
        kill(&mut group).await;
        status.map_err(failed)
    };
    let exchange = async { tokio::try_join!(write, read_all(stdout, limit), read_end(stderr), wait) };
    let outcome = tokio::time::timeout(timeout, exchange).await;
    kill(&mut group).await;

    let ((), stdout, stderr, status) = outcome.map_err(|_| too_slow(timeout))??;
    if status.success() { Ok(stdout) } else { Err(exit_error(status, &stdout, &stderr)) }
}

async fn kill(group: &mut Option<ProcessGroup>) {
    if let Some(group) = group.take() {
        group.kill().await;
    }
}

async fn read_all(pipe: impl AsyncRead + Unpin, limit: usize) -> Result<String, ModelError> {
    let mut bytes = Vec::new();
    pipe.take(limit as u64 + 1).read_to_end(&mut bytes).await.map_err(failed)?;
    if bytes.len() > limit { Err(too_large(limit)) } else { Ok(text::from_bytes(bytes)) }
}

/// Reads `pipe` until it closes, and returns only the last bytes.
async fn read_end(mut pipe: impl AsyncRead + Unpin) -> Result<String, ModelError> {
    let mut bytes = Vec::with_capacity(2 * STDERR_BYTES);
    while pipe.read_buf(&mut bytes).await.map_err(failed)? > 0 {
        bytes.drain(..bytes.len().saturating_sub(STDERR_BYTES));
    }
    Ok(text::from_bytes(bytes))
}

fn failed(error: io::Error) -> ModelError {
    ModelError::Failed(error.to_string())
}

/// Describes a failed exit by the end of what the program printed, without the lines of a stack trace. Some
/// programs, such as Claude Code, print their errors to stdout.
fn exit_error(status: ExitStatus, stdout: &str, stderr: &str) -> ModelError {
    let output = if stderr.trim().is_empty() { stdout } else { stderr };
    let lines: Vec<_> = output.lines().filter(|line| !line.starts_with("    at ")).collect();
    let output = text::one_line(&lines.join("\n"));
    let end = &output[output.ceil_char_boundary(output.len().saturating_sub(QUOTED_BYTES))..];
    let problem = format!("the program failed ({status}): {end}");
    match status.code() {
        Some(code) if CANNOT_START.contains(&code) => ModelError::Unusable(problem),
        _ => ModelError::Failed(problem),
    }
}
