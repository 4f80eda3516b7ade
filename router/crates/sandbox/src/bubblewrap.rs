//! The Linux sandbox, which runs the server under bubblewrap in namespaces that contain only the allowed paths and
//! no network.

use std::{
    collections::BTreeMap,
    io::IoSliceMut,
    mem::MaybeUninit,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::Arc,
    time::SystemTime,
};

use anyhow::{Context, Result, ensure};
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, recvmsg};
use tokio::{
    io::{AsyncWriteExt, Interest},
    net::UnixListener,
    process::Command,
};
use tokio_util::task::AbortOnDropHandle;

use super::{LaunchSpec, NetworkFilter, SandboxHandle, inside, paths::Paths, proxy};

/// The most entries that a folder may have if a file in the folder must be hidden. Each other entry needs its own mount.
const MAX_NEIGHBOURS: usize = 1_000;
/// The name endings of the swap and backup files that editors keep recreating next to an open file.
const SCRATCH_ENDINGS: [&str; 4] = [".swp", ".swo", "~", "#"];

#[derive(Clone, Copy, PartialEq)]
enum Mount {
    Read,
    Write,
    /// An empty, read-only folder, which contains only what is mounted inside it.
    Empty,
}

/// The mounts and symbolic links that make up a sandbox's file system. The maps are sorted by path, so a folder comes
/// before its contents.
#[derive(Default)]
struct MountTree {
    mounts: BTreeMap<PathBuf, Mount>,
    links: BTreeMap<PathBuf, PathBuf>,
    /// The paths that are mounted separately only in order to hide something. The user may replace one of these paths
    /// without knowing that it is mounted.
    around_hidden: Vec<PathBuf>,
    /// The hidden files that lie directly in a writable folder, where the server therefore cannot create files.
    hidden_in_writable: Vec<PathBuf>,
}

/// The inodes that a sandbox's mounted paths had when the sandbox started. A bind mount keeps showing its original
/// inode after the path has been replaced, so a changed inode means that the sandbox shows an outdated file.
pub struct Inodes {
    listed: Vec<(PathBuf, Option<Inode>)>,
    around_hidden: Vec<(PathBuf, Option<Inode>)>,
}

/// A file's device, inode number and creation time. The time is included because inode numbers get reused.
type Inode = (u64, u64, Option<SystemTime>);

fn inode(path: &Path) -> Option<Inode> {
    let file = path.symlink_metadata().ok()?;
    Some((file.dev(), file.ino(), file.created().ok()))
}

impl Inodes {
    fn new(paths: &Paths, tree: &MountTree) -> Self {
        let with_inode = |path: &PathBuf| (path.clone(), inode(path));
        let is_scratch = |path: &PathBuf| {
            !path.is_dir() && SCRATCH_ENDINGS.iter().any(|ending| path.to_string_lossy().ends_with(ending))
        };
        let around_hidden =
            tree.around_hidden.iter().filter(|path| !is_scratch(path)).map(with_inode).collect();
        Self { listed: paths.listed.iter().map(with_inode).collect(), around_hidden }
    }

    /// Returns true if a listed path has been replaced or deleted, or if a path next to a hidden file has been
    /// replaced. Deleting the latter does not justify restarting the server, because a write to the deleted file fails
    /// and so cannot be lost silently.
    pub fn have_changed(&self) -> bool {
        let is_replaced =
            |(path, mounted): &(PathBuf, _)| inode(path).is_some_and(|now| Some(now) != *mounted);
        self.listed.iter().any(|(path, mounted)| inode(path) != *mounted)
            || self.around_hidden.iter().any(is_replaced)
    }
}

impl MountTree {
    fn new(paths: &Paths) -> Result<Self> {
        let mut tree = Self::default();
        tree.mounts.extend(paths.read.iter().map(|path| (path.clone(), Mount::Read)));
        tree.mounts.extend(paths.write.iter().map(|path| (path.clone(), Mount::Write)));
        paths.hidden.iter().try_for_each(|path| tree.hide(path))?;
        tree.around_hidden.retain(|path| path.is_dir() || !paths.hidden.contains(path));
        for (alias, real) in &paths.aliases {
            let exists =
                tree.mount_at(alias) != Mount::Empty || tree.links.keys().any(|link| alias.starts_with(link));
            if !exists && !alias.components().any(|part| part.as_os_str() == "..") {
                tree.links.retain(|link, _| !link.starts_with(alias));
                tree.links.insert(alias.clone(), real.clone());
            }
        }
        for (mount_point, real) in &paths.home_mounts {
            let links = rebase(&tree.links, real, mount_point);
            tree.links.extend(links.into_iter().map(|(_, link, target)| (link, target)));
        }
        Ok(tree)
    }

    /// Returns the source, the destination and the kind of each mount, in the order in which to make the mounts.
    fn ordered_mounts(&self, paths: &Paths) -> Vec<(PathBuf, PathBuf, Mount)> {
        let mut mounts: Vec<_> =
            self.mounts.iter().map(|(path, mount)| (path.clone(), path.clone(), *mount)).collect();
        for path in &paths.pinned {
            if let Some(real) = paths.home_mounts.get(path) {
                mounts.push((real.clone(), path.clone(), self.mount_at(real)));
                mounts.extend(rebase(&self.mounts, real, path));
            } else if paths.home_mounts.keys().any(|mount_point| mount_point.starts_with(path)) {
                // Mounting a folder onto itself stops the server from renaming the folder.
                mounts.push((path.clone(), path.clone(), Mount::Write));
            }
        }
        mounts
    }

    /// Returns the kind of the innermost mount that contains `path`.
    fn mount_at(&self, path: &Path) -> Mount {
        path.ancestors().find_map(|folder| self.mounts.get(folder)).copied().unwrap_or(Mount::Empty)
    }

    /// Changes the mounts so that the file or folder at `path` is not visible in the sandbox.
    fn hide(&mut self, path: &Path) -> Result<()> {
        let enclosing = self.mount_at(path);
        if enclosing == Mount::Empty {
            return Ok(());
        }
        // Each writable parent folder becomes a mount point, which cannot be renamed. Otherwise the server could move
        // a parent folder away, and put a config of its own at the path of toolsift's config.
        for folder in path.ancestors().skip(1) {
            if self.mount_at(folder) == Mount::Write {
                self.mounts.insert(folder.into(), Mount::Write);
            }
        }
        if path.is_dir() {
            self.mounts.insert(path.into(), Mount::Empty);
            self.around_hidden.push(path.into());
            return Ok(());
        }
        // A mount that covers a file disappears when an editor replaces the file. So the file's folder is replaced
        // with an empty folder instead, and every other entry of the folder is mounted back in.
        self.mounts.remove(path);
        let folder = path.parent().unwrap_or(path);
        if self.mounts.insert(folder.into(), Mount::Empty) == Some(Mount::Empty) {
            return Ok(());
        }
        self.around_hidden.push(folder.into());
        if enclosing == Mount::Write {
            self.hidden_in_writable.push(path.into());
        }
        // If toolsift is not allowed to list the folder, the folder stays empty in the sandbox.
        for (count, entry) in folder.read_dir().into_iter().flatten().enumerate() {
            ensure!(
                count < MAX_NEIGHBOURS,
                "{} is among more than {MAX_NEIGHBOURS} files, so it cannot be hidden; move it",
                path.display()
            );
            match entry?.path() {
                other if other == path => {}
                link if link.is_symlink() => drop(self.links.insert(link.clone(), link.read_link()?)),
                other => {
                    self.around_hidden.push(other.clone());
                    self.mounts.entry(other).or_insert(enclosing);
                }
            }
        }
        Ok(())
    }

    /// Adds the arguments that build this file system to the `bwrap` command. Returns the empty folders, which must
    /// be made read-only once everything has been mounted.
    fn add_arguments(&self, paths: &Paths, bwrap: &mut Command) -> Vec<PathBuf> {
        let mounts = self.ordered_mounts(paths);
        for (source, path, mount) in &mounts {
            match mount {
                Mount::Read => bwrap.arg("--ro-bind-try").args([source, path]),
                // A writable file is mounted twice. If an editor renames another file over the file, the kernel
                // removes the upper, writable mount. A write then fails on the read-only mount, instead of being lost
                // in a deleted file.
                Mount::Write if source.is_file() => {
                    bwrap.arg("--ro-bind-try").args([source, path]).arg("--bind-try").args([source, path])
                }
                Mount::Write => bwrap.arg("--bind-try").args([source, path]),
                Mount::Empty => bwrap.arg("--tmpfs").arg(path),
            };
        }
        for (link, target) in &self.links {
            bwrap.arg("--symlink").args([target, link]);
        }
        mounts.into_iter().filter(|(.., mount)| *mount == Mount::Empty).map(|(_, path, _)| path).collect()
    }
}

/// Returns the entries of `map` that lie inside the folder `from`. Each comes as its path, the path that it has when
/// `from` is mounted at `to`, and its value.
fn rebase<T: Clone>(map: &BTreeMap<PathBuf, T>, from: &Path, to: &Path) -> Vec<(PathBuf, PathBuf, T)> {
    let new_path = |path: &Path| Some(to.join(path.strip_prefix(from).ok()?));
    let others = map.iter().filter(|(path, _)| *path != from);
    others.filter_map(|(path, value)| Some((path.clone(), new_path(path)?, value.clone()))).collect()
}

/// Starts the sandbox's proxy, and returns the `bwrap` command that runs `launch` with access to `paths`.
pub fn confine(
    mut launch: LaunchSpec,
    paths: &Paths,
    filter: Arc<NetworkFilter>,
) -> Result<(Command, SandboxHandle)> {
    let bwrap =
        toolsift_platform::find_program("bwrap", toolsift_platform::search_path().as_ref(), ".".as_ref())
            .context("that takes bubblewrap, and bwrap is not on the PATH; install it")?;
    let toolsift =
        toolsift_platform::toolsift_program().context("that takes the toolsift program on the PATH")?;
    let tree = MountTree::new(paths)?;
    let has_root = tree.mounts.contains_key(Path::new("/"));
    ensure!(!has_root, "the whole file system cannot be listed; list folders");
    let toolsift = toolsift.canonicalize().context("toolsift has been replaced; restart it")?;
    let inodes = Inodes::new(paths, &tree);
    let socket_folder = tempfile::tempdir()?;
    let socket = socket_folder.path().join("socket");
    let listener = UnixListener::bind(&socket)?;

    // The server's environment variables could influence bwrap, which starts outside the sandbox. So bwrap gets none,
    // and the variables are sent over the socket to the helper inside.
    let mut command = Command::new(bwrap);
    command.env_clear().args(["--unshare-all", "--unshare-user", "--cap-drop", "ALL"]);
    let empty_folders = tree.add_arguments(paths, &mut command);
    command.args(["--proc", "/proc", "--dev", "/dev", "--dev-bind", "/dev/null", "/dev/tty"]);
    command.arg("--ro-bind").arg(toolsift).arg(inside::PROGRAM);
    command.arg("--ro-bind").arg(&socket).arg(inside::SOCKET);
    // The in-memory folders are made read-only, because a write to them would appear to succeed and then be lost.
    for folder in empty_folders.into_iter().chain(["/".into()]) {
        command.arg("--remount-ro").arg(folder);
    }
    command.args([inside::PROGRAM, inside::ARGUMENT]);

    proxy::set_variables(&mut launch.env, inside::PROXY_PORT);
    let proxy = AbortOnDropHandle::new(tokio::spawn(async move {
        let proxy_listener = handshake(listener, launch).await;
        drop(socket_folder);
        if let Ok(proxy_listener) = proxy_listener {
            proxy::serve(proxy_listener, filter).await;
        }
    }));
    Ok((command, SandboxHandle { _proxy: proxy, hidden_in_writable: tree.hidden_in_writable, inodes }))
}

/// Receives the proxy's listening socket from the helper inside the sandbox, and sends the helper the server's command.
async fn handshake(listener: UnixListener, launch: LaunchSpec) -> Result<std::net::TcpListener> {
    let (mut stream, _) = listener.accept().await?;
    drop(listener);
    let receive = || {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        recvmsg(&stream, &mut [IoSliceMut::new(&mut [0])], &mut control, RecvFlags::CMSG_CLOEXEC)?;
        let first = control.drain().next();
        Ok(if let Some(RecvAncillaryMessage::ScmRights(mut files)) = first { files.next() } else { None })
    };
    let socket = stream.async_io(Interest::READABLE, receive).await?.context("the helper sent no port")?;
    let command = inside::ServerCommand {
        program: launch.program.into(),
        args: launch.args,
        env: launch.env.into_iter().collect(),
        cwd: launch.cwd.unwrap_or("/".into()).into(),
    };
    stream.write_all(&serde_json::to_vec(&command)?).await?;
    Ok(socket.into())
}
