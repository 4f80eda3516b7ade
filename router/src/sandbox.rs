//! Running a server confined. The system does the confining: bubblewrap on Linux, Seatbelt on macOS.
//! toolsift says which paths are let in, and is the proxy that is the server's only way out.

// Windows only ever refuses, and macOS needs no aliases.
#![cfg_attr(not(target_os = "linux"), allow(dead_code))]

#[cfg(target_os = "linux")]
mod bubblewrap;
mod cache;
mod filter;
#[cfg(target_os = "linux")]
pub mod inside;
mod launcher;
mod own_ports;
mod paths;
mod program;
mod proxy;
#[cfg(any(target_os = "macos", test))]
mod seatbelt;

use std::{
    collections::{BTreeMap, VecDeque},
    ffi::OsString,
    path::{Path, PathBuf},
    process::Stdio,
    sync::Arc,
};

use anyhow::{Context, Result, bail};
#[cfg(target_os = "linux")]
use bubblewrap::confine;
use cache::Cache;
pub use filter::{Filter, Report, advice, is_allowed};
use launcher::Launcher;
pub use own_ports::OwnPort;
use paths::Paths;
#[cfg(target_os = "macos")]
use seatbelt::confine;
use tokio::process::Command;
use tokio_util::task::AbortOnDropHandle;

use crate::{
    base::text,
    config::{HostRule, Sandbox},
    platform::{self, ProcessGroup},
    wire::{Line, LineReader},
};

pub type Variables = BTreeMap<OsString, OsString>;

/// A program to start, confined or not.
#[derive(Clone)]
pub struct Launch {
    pub program: PathBuf,
    pub args: Vec<String>,
    /// All of them.
    pub env: Variables,
    pub cwd: Option<PathBuf>,
}

impl Launch {
    pub fn command(&self) -> Command {
        let mut command = Command::new(&self.program);
        command.args(&self.args).env_clear().envs(&self.env);
        self.cwd.iter().for_each(|cwd| _ = command.current_dir(cwd));
        command
    }
}

/// The server has no network once this is dropped.
pub struct Confined {
    _proxy: AbortOnDropHandle<()>,
}

#[cfg(not(any(target_os = "linux", target_os = "macos")))]
fn confine(_: Launch, _: &Paths, _: Arc<Filter>) -> Result<(Command, Confined)> {
    bail!(UNSUPPORTED)
}

const UNSUPPORTED: &str =
    "toolsift can enforce one only on Linux and macOS. Remove \"sandbox\" to run it unconfined";

/// For a failure that may come from a path that is not listed. The system's own words do not tell.
pub fn advice_on_paths(server: &str) -> String {
    format!(
        "toolsift: it runs in a sandbox, where a path is missing or read-only unless it is in \"read\" or \"write\" of toolsift.servers.{server}.sandbox."
    )
}

/// Whether it is worth offering. Starting one may still fail.
pub fn is_available() -> bool {
    let has_bwrap =
        || platform::find_program("bwrap", platform::search_path().as_ref(), ".".as_ref()).is_some();
    cfg!(target_os = "macos") || (cfg!(target_os = "linux") && has_bwrap())
}

/// The command that starts `launch` in its sandbox. A launcher's package is fetched first, once.
pub async fn prepare(
    mut launch: Launch,
    sandbox: &Arc<Sandbox>,
    filter: Arc<Filter>,
) -> Result<(Command, Confined)> {
    if !cfg!(any(target_os = "linux", target_os = "macos")) {
        bail!(UNSUPPORTED);
    }
    // Its working folder may be another in the sandbox.
    if let Some((place, path)) = program::script(&launch) {
        launch.args[place] = path.display().to_string();
    }
    let launcher = Launcher::of(&launch);
    let cache = Cache::open(sandbox, &filter.server, launcher.as_ref().map(Launcher::package_words)).await?;
    launch.env.extend(cache.variables());
    if let Some(launcher) = launcher {
        if !cache.is_filled() {
            cache.clear()?;
            fetch(launcher.fetch(&launch), sandbox, &cache, &filter)
                .await
                .context("its package could not be fetched")?;
            cache.mark_filled()?;
        }
        launch.env.extend([launcher.offline()]);
    }
    let paths = locate(&mut launch, sandbox.clone(), cache.folder.clone()).await?;
    confine(launch, &paths, filter)
}

/// Finds what `launch` may use, and gives it a working folder among that.
async fn locate(launch: &mut Launch, sandbox: Arc<Sandbox>, cache: PathBuf) -> Result<Paths> {
    let own = launch.clone();
    let find = move || {
        let paths = Paths::of(&own, &sandbox, &cache)?;
        let inside = |folder: &Path| folder.canonicalize().ok().filter(|folder| paths.shows(folder));
        let cwd = match &own.cwd {
            Some(cwd) => inside(cwd)
                .with_context(|| format!("its cwd {} is in neither \"read\" nor \"write\"", cwd.display()))?,
            None => inside(".".as_ref()).unwrap_or(cache),
        };
        anyhow::Ok((paths, cwd))
    };
    let (paths, cwd) = tokio::task::spawn_blocking(find).await??;
    launch.cwd = Some(cwd);
    Ok(paths)
}

/// Installing runs a stranger's scripts, and reaches hosts that nobody could list beforehand. So it has
/// a sandbox of its own, with any public host, and with nothing in it that is worth sending.
async fn fetch(mut launch: Launch, sandbox: &Sandbox, cache: &Cache, filter: &Filter) -> Result<()> {
    let network: Vec<_> = launcher::mirrors(&launch.env).chain([HostRule::Any(None)]).collect();
    let filter = filter.with_rules(network.clone());
    let bare = Sandbox { read: Vec::new(), write: Vec::new(), network, ..sandbox.clone() };
    launch.cwd = Some(cache.folder.clone());
    let paths = locate(&mut launch, bare.into(), cache.folder.clone()).await?;
    let (mut command, _confined) = confine(launch, &paths, filter)?;
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::piped());
    let (group, mut child) = ProcessGroup::spawn(command).await?;
    let mut lines = LineReader::new(child.stderr.take().context("it has no stderr")?, 4 << 10);
    let mut last = VecDeque::new();
    while let Some(line) = lines.next().await {
        if let Line::Text(line) = line {
            last.push_back(line);
            last.drain(..last.len().saturating_sub(8));
        }
    }
    let status = child.wait().await?;
    group.kill().await;
    if !status.success() {
        bail!("{status}: {}", text::excerpt(&Vec::from(last).join(" "), 1_200));
    }
    Ok(())
}
