//! The steps from a server's entry to the command that starts it confined.

use std::{collections::VecDeque, path::PathBuf, process::Stdio, sync::Arc};

use anyhow::{Context, Result, bail};
use tokio::{process::Command, task::spawn_blocking};
use toolsift_config::{HostRule, Sandbox};
use toolsift_platform::ProcessGroup;
use toolsift_protocol::wire::{Line, LineReader};
use toolsift_util::text;

#[cfg(target_os = "linux")]
use super::bubblewrap::confine;
#[cfg(target_os = "macos")]
use super::seatbelt::confine;
use super::{
    Confined, Filter, Launch, Variables, advice_on_set_up,
    command_line::CommandLine,
    home,
    launcher::{self, Launcher},
    migration,
    paths::Paths,
    storage::{Folder, Owner},
};

/// Runs a program that does nothing in an empty sandbox. An error says why this system cannot confine a server.
pub async fn check() -> Result<()> {
    let args = vec!["-c".into(), ":".into()];
    let launch = Launch { program: "/bin/sh".into(), args, env: Variables::new(), cwd: Some("/".into()) };
    let paths = Paths::of(&launch, &Sandbox::default(), &[])?;
    run_to_end(launch, &paths, Vec::new()).await
}

/// The command that starts `launch` in its sandbox. A launcher's package is fetched first, once.
pub async fn prepare(
    mut launch: Launch,
    sandbox: &Arc<Sandbox>,
    filter: Arc<Filter>,
) -> Result<(Command, Confined)> {
    let line = CommandLine::of(&launch);
    // The server's working folder may be another in the sandbox.
    for (place, path) in &line.scripts {
        launch.args[*place] = path.display().to_string();
    }
    let owner = Owner::of(sandbox, &filter.server);
    let launcher = Launcher::of(&line.inner);
    let words = launcher.as_ref().map(Launcher::package_words);
    let package_path = words.as_ref().map(|words| owner.package_folder(words));
    let data_path = spawn_blocking(move || migration::data_folder(&owner, words.as_deref())).await??;
    let data = Arc::new(Folder::open(data_path.clone()).await?);
    launch.env.extend(data.variables());
    let mut own_folders = vec![data.path.clone()];

    launch.env.extend(launcher.as_ref().map(Launcher::offline));
    // The folder of an earlier release has the package as well as the data.
    if let Some((launcher, path)) = launcher.zip(package_path).filter(|(_, path)| *path != data_path) {
        let package = Arc::new(Folder::open(path).await?);
        if !package.is_filled() {
            fetch(launcher.fetch(&line.inner), sandbox, &package, &data)
                .await
                .context("its package could not be fetched")?;
        }
        launch.env.extend(package.launcher_variables());
        own_folders.push(package.path.clone());
    }
    let (launch, paths) = locate(launch, sandbox.clone(), data.path.clone(), own_folders).await?;
    confine(launch, &paths, filter)
}

/// Finds what `launch` may use, and gives it a home and a working folder. Those are in `private` unless it needs others.
async fn locate(
    mut launch: Launch,
    sandbox: Arc<Sandbox>,
    private: PathBuf,
    own_folders: Vec<PathBuf>,
) -> Result<(Launch, Paths)> {
    let find = move || {
        let mut paths = Paths::of(&launch, &sandbox, &own_folders)?;
        if let (Some(cwd), None) = (&launch.cwd, &paths.start_folder) {
            bail!("its cwd {} is in neither \"read\" nor \"write\"", cwd.display());
        }
        home::provide(&mut launch.env, &mut paths, &private).context("its home folder cannot be made")?;
        launch.cwd = Some(paths.start_folder.clone().unwrap_or(private));
        Ok((launch, paths))
    };
    spawn_blocking(find).await?
}

/// Installing runs a stranger's scripts, and reaches hosts that nobody could list beforehand. So it has
/// a sandbox of its own, with any public host, and with nothing in it that is worth sending.
async fn fetch(
    mut launch: Launch,
    sandbox: &Sandbox,
    package: &Arc<Folder>,
    data: &Arc<Folder>,
) -> Result<()> {
    package.clear()?;
    launch.env.extend(package.variables());
    launch.cwd = Some(package.path.clone());
    let network: Vec<_> = launcher::mirrors(&launch.env).chain([HostRule::Any(None)]).collect();
    let bare = Sandbox { read: Vec::new(), write: Vec::new(), ..sandbox.clone() };
    let (launch, paths) =
        locate(launch, bare.into(), package.path.clone(), vec![package.path.clone()]).await?;
    run_to_end(launch, &paths, network).await?;

    // The server expects to find what an install script has put in its home, such as a browser.
    let source = package.path.clone();
    let destination = data.clone();
    spawn_blocking(move || destination.take_data_from(&source)).await??;
    package.mark()
}

/// Runs `launch` confined until it exits. An error has its last lines of stderr.
async fn run_to_end(launch: Launch, paths: &Paths, network: Vec<HostRule>) -> Result<()> {
    let (mut command, _confined) = confine(launch, paths, Filter::unreported(network))?;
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
    if status.success() {
        return Ok(());
    }
    let said = text::excerpt(&Vec::from(last).join(" "), 1_200);
    match advice_on_set_up(&said) {
        Some(advice) => bail!("{said}\n{advice}"),
        None => bail!("{status}: {said}"),
    }
}
