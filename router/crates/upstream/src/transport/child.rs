//! Runs a server as a child process, and exchanges messages over its stdin and stdout.

use std::{
    collections::{HashMap, VecDeque},
    ffi::{OsStr, OsString},
    path::PathBuf,
    process::{ExitStatus, Stdio},
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tokio::{
    io::AsyncWriteExt,
    process::{ChildStderr, ChildStdin, ChildStdout},
    sync::watch,
    time::timeout,
};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};
use toolsift_config::ServerConfig;
use toolsift_platform::ProcessGroup;
use toolsift_protocol::wire::{Line, LineReader};
use toolsift_sandbox::{EnvVars, LaunchSpec, NetworkFilter, OnBlocked, SandboxHandle};
use toolsift_util::{limits, text};

use super::{
    NeverArrived, TransportError,
    pipe::{Pipe, ToWrite},
};
use crate::tap::Tap;

/// The number of a child's most recent stderr lines that are kept for error messages.
const STDERR_LINES: usize = 12;
const STDERR_LINE_BYTES: usize = 400;
/// How long a child has to exit after its stdin is closed, and again after SIGTERM.
const EXIT_TIMEOUT: Duration = Duration::from_millis(900);
/// How long to wait for the last output of a child that has exited.
const DRAIN_TIMEOUT: Duration = Duration::from_millis(250);

/// A server's child process, with its process group, its recent stderr and its sandbox.
pub struct Child {
    group: Mutex<Option<ProcessGroup>>,
    exit: watch::Receiver<Option<ExitStatus>>,
    stderr: Arc<Stderr>,
    writer: AbortOnDropHandle<()>,
    sandbox: Option<(Arc<NetworkFilter>, SandboxHandle)>,
}

#[derive(Default)]
struct Stderr {
    last_lines: Mutex<VecDeque<String>>,
    ended: CancellationToken,
}

impl Child {
    /// Starts the server's command, in a sandbox if its entry has one. Returns the child and the pipe that
    /// carries its messages.
    pub async fn spawn(
        server: &Arc<ServerConfig>,
        config: &toolsift_config::StdioConfig,
        tap: &Arc<Tap>,
        on_blocked: OnBlocked,
    ) -> Result<(Self, Pipe), TransportError> {
        let cannot_start = |error| format!("cannot start \"{}\": {error}", config.command);
        let env = variables(config);
        // A folder on a network may hang, which must not hold up the process's other clients.
        let (entry, search_env) = (config.clone(), env.clone());
        let program = tokio::task::spawn_blocking(move || find_program(&entry, &search_env)).await;
        let launch = LaunchSpec {
            program: program.map_err(|error| error.to_string())??,
            args: config.args.clone(),
            env,
            cwd: config.cwd.as_ref().map(|cwd| config.working_folder.join(cwd)),
            default_cwd: config.working_folder.clone(),
            basic_env: config.inherited.basic.clone(),
        };
        let (mut command, sandbox) = match &config.sandbox {
            None => (launch.command(), None),
            Some(rules) => {
                let filter = NetworkFilter::new(&server.name, rules.network.clone(), on_blocked);
                let prepared = Box::pin(toolsift_sandbox::prepare(launch, rules, filter.clone())).await;
                let (command, confined) =
                    prepared.map_err(|error| format!("it was not started in its sandbox: {error:#}"))?;
                (command, Some((filter, confined)))
            }
        };
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let (group, mut process) = ProcessGroup::spawn(command).await.map_err(cannot_start)?;
        let (Some(stdin), Some(stdout), Some(errors)) =
            (process.stdin.take(), process.stdout.take(), process.stderr.take())
        else {
            return Err("the child has no pipes".into());
        };

        let (pipe, outgoing) = Pipe::new(tap.clone());
        let stderr = Arc::<Stderr>::default();
        let (exited, exit) = watch::channel(None);
        let reader = tokio::spawn(read_frames(stdout, pipe.clone()));
        tokio::spawn(stderr.clone().collect(errors, server.clone()));
        let writer = AbortOnDropHandle::new(tokio::spawn(write_frames(stdin, outgoing, tap.clone())));
        let tap = tap.clone();
        tokio::spawn(async move {
            exited.send_replace(process.wait().await.ok());
            // The wait for the last output is limited, because a grandchild may keep the pipe open forever.
            let _ = timeout(DRAIN_TIMEOUT, AbortOnDropHandle::new(reader)).await;
            tap.close("it exited");
        });
        Ok((Self { group: Mutex::new(Some(group)), exit, stderr, writer, sandbox }, pipe))
    }

    /// Waits until the child has exited, and every process that inherited its stderr has exited too.
    async fn ended(&self) {
        let _ = self.exit.clone().wait_for(Option::is_some).await;
        self.stderr.ended.cancelled().await;
    }

    /// Describes a failure: the exit status if the child has exited and otherwise `reason`, then recent
    /// stderr and sandbox advice. `may_show_stderr` is called only after the last stderr lines have been
    /// read.
    pub async fn explain(&self, reason: &str, may_show_stderr: impl Fn() -> bool) -> String {
        let _ = timeout(DRAIN_TIMEOUT, self.ended()).await;
        let reason =
            self.exit.borrow().map_or_else(|| reason.to_owned(), |status| format!("it exited ({status})"));
        let explained = match self.last_stderr() {
            Some(lines) if may_show_stderr() => format!("{reason}. Its last stderr lines:{lines}"),
            Some(_) => {
                format!("{reason}. Its stderr may hold other clients' data, so only toolsift's log has it")
            }
            None => reason,
        };
        let on_set_up =
            self.sandbox.as_ref().and_then(|_| toolsift_sandbox::advice_on_set_up(&self.last_stderr()?));
        let note = on_set_up
            .map(String::from)
            .or_else(|| self.blocked(None).filter(|_| may_show_stderr()))
            .or_else(|| self.advice_on_paths());
        [explained].into_iter().chain(note).collect::<Vec<_>>().join("\n")
    }

    /// Returns advice on why the child's sandbox may have denied a path, or `None` if the child has no
    /// sandbox.
    pub fn advice_on_paths(&self) -> Option<String> {
        self.sandbox.as_ref().map(|(filter, confined)| confined.advice_on_paths(&filter.server))
    }

    /// Returns a note that names the network hosts which the sandbox blocked, and says how to allow them.
    /// With `since`, only later blocks are included.
    pub fn blocked(&self, since: Option<Instant>) -> Option<String> {
        self.sandbox.as_ref()?.0.blocked(since)
    }

    /// Returns true if a file or folder that is mounted in the child's sandbox has been replaced since the
    /// child started.
    pub fn is_stale(&self) -> bool {
        self.sandbox.as_ref().is_some_and(|(_, confined)| confined.is_stale())
    }

    pub fn last_stderr(&self) -> Option<String> {
        let lines = self.stderr.last_lines.lock();
        (!lines.is_empty()).then(|| lines.iter().map(|line| format!("\n  | {line}")).collect())
    }

    /// Stops the child: closes its stdin, then sends SIGTERM if it is still running, and finally kills its
    /// process group.
    pub async fn stop(&self) {
        let Some(group) = self.group.lock().take() else { return };
        self.writer.abort();
        if timeout(EXIT_TIMEOUT, self.ended()).await.is_err() {
            group.terminate();
            let _ = timeout(EXIT_TIMEOUT, self.ended()).await;
        }
        group.kill().await;
        let _ = timeout(DRAIN_TIMEOUT, self.ended()).await;
    }
}

/// Builds the child's environment: the variables inherited from toolsift, overridden by the `env` of the
/// server's entry.
fn variables(config: &toolsift_config::StdioConfig) -> EnvVars {
    let inherited = config.inherited.iter().map(|(name, value)| (name.clone(), value.clone()));
    let own = config.env.iter().map(|(name, value)| (name.into(), value.into()));
    let all = inherited.chain(own);
    // Of several variables with one name, the last wins. Windows ignores case when it compares the names.
    let key = |name: &OsString| if cfg!(windows) { name.to_ascii_uppercase() } else { name.clone() };
    let last: HashMap<_, _> = all.map(|pair| (key(&pair.0), pair)).collect();
    last.into_values().chain([(toolsift_config::ANCESTORS.into(), config.ancestors.clone())]).collect()
}

/// Finds the program for the entry's `command`, on the PATH in the child's environment `env`.
fn find_program(config: &toolsift_config::StdioConfig, env: &EnvVars) -> Result<PathBuf, TransportError> {
    let folder = config.start_folder();
    if !folder.is_absolute() || !folder.is_dir() {
        return Err(format!("its cwd \"{}\" is not a folder", config.cwd.as_deref().unwrap_or(".")).into());
    }
    let is_path = |name: &OsStr| name == "PATH" || (cfg!(windows) && name.eq_ignore_ascii_case("PATH"));
    let path = env.iter().find(|(name, _)| is_path(name)).map(|(_, path)| path.clone()).unwrap_or_default();
    let not_found = || match config.command.split_once(' ') {
        Some((program, _)) if !program.contains(['/', '\\']) => {
            format!(
                "its \"command\" holds arguments; leave \"{program}\" there and move the rest to \"args\""
            )
        }
        _ if config.command.contains(['/', '\\']) => {
            format!("command \"{}\" was not found, or is not executable", config.command)
        }
        _ => format!(
            "command \"{}\" was not found; give its full path. PATH is {}",
            config.command,
            path.display()
        ),
    };
    Ok(toolsift_platform::find_program(&config.command, &path, &folder).ok_or_else(not_found)?)
}

async fn read_frames(stdout: ChildStdout, pipe: Pipe) {
    let mut lines = LineReader::new(stdout, limits::MESSAGE_BYTES);
    while let Some(line) = lines.next().await {
        match line {
            Line::Text(text) => pipe.deliver(text).await,
            Line::TooLong { id } => pipe.tap.refuse_oversized(&id),
        }
    }
    pipe.tap.close("it closed its output");
}

async fn write_frames(mut stdin: ChildStdin, mut outgoing: ToWrite, tap: Arc<Tap>) {
    while let Some((message, _held)) = outgoing.recv().await {
        let mut left = message.line.as_slice();
        if message.begin() && stdin.write_all_buf(&mut left).await.and(stdin.flush().await).is_err() {
            if let Some(proof) = NeverArrived::if_unwritten(left.len()) {
                message.never_arrived(proof);
            }
            return tap.close("it closed its input");
        }
    }
}

impl Stderr {
    /// Reads the child's stderr to its end, and keeps the most recent lines with the server's secrets masked.
    async fn collect(self: Arc<Self>, stream: ChildStderr, server: Arc<ServerConfig>) {
        let mut lines = LineReader::new(stream, 64 << 10);
        while let Some(line) = lines.next().await {
            let line = match line {
                Line::Text(line) => text::excerpt(&server.secrets.mask(&line), STDERR_LINE_BYTES),
                Line::TooLong { .. } => "(a very long line)".to_owned(),
            };
            if line.is_empty() {
                continue;
            }
            tracing::debug!(server = server.name, line, "stderr");
            let mut last_lines = self.last_lines.lock();
            if last_lines.len() == STDERR_LINES {
                last_lines.pop_front();
            }
            last_lines.push_back(line);
        }
        self.ended.cancel();
    }
}
