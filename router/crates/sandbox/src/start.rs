//! Builds the command that starts a server in its sandbox, after preparing the server's folders and its package.

use std::{collections::VecDeque, path::PathBuf, process::Stdio, sync::Arc};

use anyhow::{Context, Result, bail};
use tokio::{process::Command, task::spawn_blocking};
use toolsift_config::{NetworkRule, Sandbox};
use toolsift_platform::ProcessGroup;
use toolsift_protocol::wire::{Line, LineReader};
use toolsift_util::text;

#[cfg(target_os = "linux")]
use super::bubblewrap::confine;
#[cfg(target_os = "macos")]
use super::seatbelt::confine;
use super::{
    LaunchSpec, NetworkFilter, SandboxHandle, advice_on_set_up,
    command_line::CommandLine,
    home,
    launcher::{self, Launcher},
    migration,
    paths::Paths,
    storage::{LockedFolder, Owner},
};

/// Checks that this system can run sandboxes, by running a no-op command in an empty sandbox. The error says why not.
pub async fn check() -> Result<()> {
    let args = vec!["-c".into(), ":".into()];
    let launch =
        LaunchSpec { program: "/bin/sh".into(), args, cwd: Some("/".into()), ..LaunchSpec::default() };
    let paths = Paths::new(&launch, &Sandbox::default(), &[])?;
    run_to_end(launch, &paths, Vec::new()).await
}

/// Returns the command that starts `launch` in its sandbox, and a handle that keeps the sandbox's proxy running. If
/// the server is started by `npx` or `uvx`, installs the server's package first, unless it is already installed.
pub async fn prepare(
    mut launch: LaunchSpec,
    sandbox: &Arc<Sandbox>,
    filter: Arc<NetworkFilter>,
) -> Result<(Command, SandboxHandle)> {
    let line = CommandLine::parse(&launch);
    // Script paths are made absolute, because the server may have a different working folder in the sandbox.
    for (index, path) in &line.scripts {
        launch.args[*index] = path.display().to_string();
    }
    let owner = Owner::new(sandbox, &filter.server);
    let launcher = Launcher::parse(&line.inner);
    let package_args = launcher.as_ref().map(Launcher::package_args);
    let package_path = package_args.as_ref().map(|args| owner.package_folder(args));
    let data_path = spawn_blocking(move || migration::data_folder(&owner, package_args.as_deref())).await??;
    let data = Arc::new(LockedFolder::open(data_path.clone()).await?);
    launch.env.extend(data.variables());
    let mut private = vec![data.path.clone()];

    launch.env.extend(launcher.as_ref().map(Launcher::offline_variable));
    // The two paths are equal if the folder comes from an earlier release, and then the package is already in it.
    if let Some((launcher, path)) = launcher.zip(package_path).filter(|(_, path)| *path != data_path) {
        let package = LockedFolder::open(path).await?;
        if !package.is_installed() {
            let installer = launcher.installer(&line.inner);
            install(installer, sandbox, &package, data.clone())
                .await
                .context("its package could not be fetched")?;
        }
        launch.env.extend(package.launcher_variables());
        private.push(package.path.clone());
    }
    let (launch, paths) = lay_out(launch, sandbox.clone(), private).await?;
    confine(launch, &paths, filter)
}

/// Works out the paths that `launch` may use, and sets its home folder and its working folder. `private` lists the
/// server's own writable folders; the first of them holds the home folder, and is the default working folder.
async fn lay_out(
    mut launch: LaunchSpec,
    sandbox: Arc<Sandbox>,
    private: Vec<PathBuf>,
) -> Result<(LaunchSpec, Paths)> {
    let work = move || {
        let mut paths = Paths::new(&launch, &sandbox, &private)?;
        if let (Some(cwd), None) = (&launch.cwd, &paths.start_folder) {
            bail!("its cwd {} is in neither \"read\" nor \"write\"", cwd.display());
        }
        home::provide(&mut launch.env, &mut paths, &private[0]).context("its home folder cannot be made")?;
        launch.cwd = Some(paths.start_folder.as_ref().unwrap_or(&private[0]).clone());
        Ok((launch, paths))
    };
    spawn_blocking(work).await?
}

/// Installs a server's package by running `launch`. An installation runs untrusted scripts, and needs hosts that cannot
/// be known in advance. So it gets a sandbox of its own, which allows any public host but none of the user's files.
async fn install(
    mut launch: LaunchSpec,
    sandbox: &Sandbox,
    package: &LockedFolder,
    data: Arc<LockedFolder>,
) -> Result<()> {
    package.clear()?;
    launch.env.extend(package.variables());
    launch.cwd = Some(package.path.clone());
    let network: Vec<_> = launcher::mirrors(&launch.env).chain([NetworkRule::Any(None)]).collect();
    let without_files = Sandbox { read: Vec::new(), write: Vec::new(), ..sandbox.clone() };
    let (launch, paths) = lay_out(launch, without_files.into(), vec![package.path.clone()]).await?;
    run_to_end(launch, &paths, network).await?;

    // The server expects to find the files that install scripts put in the home folder, such as a downloaded browser.
    let source = package.path.clone();
    spawn_blocking(move || data.take_data_from(&source)).await??;
    package.mark_installed()
}

/// Runs `launch` in a sandbox until it exits. If the program fails, the error includes its last lines of stderr.
async fn run_to_end(launch: LaunchSpec, paths: &Paths, network: Vec<NetworkRule>) -> Result<()> {
    let (mut command, _sandbox) = confine(launch, paths, NetworkFilter::unreported(network))?;
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::piped());
    let (group, mut child) = ProcessGroup::spawn(command).await?;
    let mut lines = LineReader::new(child.stderr.take().context("it has no stderr")?, 4 << 10);
    let mut last_lines = VecDeque::new();
    while let Some(line) = lines.next().await {
        if let Line::Text(line) = line {
            last_lines.push_back(line);
            last_lines.drain(..last_lines.len().saturating_sub(8));
        }
    }
    let status = child.wait().await?;
    group.kill().await;
    let stderr = text::excerpt(&Vec::from(last_lines).join(" "), 1_200);
    match advice_on_set_up(&stderr) {
        _ if status.success() => Ok(()),
        Some(advice) => bail!("{stderr}\n{advice}"),
        None => bail!("{status}: {stderr}"),
    }
}
