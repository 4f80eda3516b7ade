//! Confining on Linux: namespaces in which only the allowed paths exist, and no network does.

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

use super::{Confined, Filter, Launch, inside, paths::Paths, proxy};

/// Of the folder around a hidden file, each of which takes a mount.
const NEIGHBOURS: usize = 1_000;
/// How the names end of the files that editors keep making anew beside the one that is open.
const SCRATCH_ENDINGS: [&str; 4] = [".swp", ".swo", "~", "#"];

#[derive(Clone, Copy, PartialEq)]
enum Mount {
    Read,
    Write,
    /// A folder that holds only what is mounted in it, and takes nothing new.
    Empty,
}

/// Sorted, so that a folder comes before what is in it.
#[derive(Default)]
struct Tree {
    mounts: BTreeMap<PathBuf, Mount>,
    links: BTreeMap<PathBuf, PathBuf>,
    /// The mounts that hiding has added, which the user may replace without knowing that they are mounted.
    around_hidden: Vec<PathBuf>,
    /// The hidden files whose folders would otherwise take new files.
    closed: Vec<PathBuf>,
}

/// A mount shows an inode, whatever becomes of the path that led to it. These are the inodes at a sandbox's start.
pub struct Inodes {
    listed: Vec<(PathBuf, Option<Inode>)>,
    around_hidden: Vec<(PathBuf, Option<Inode>)>,
}

/// A device, a number, and a time of birth, since a number can be used again.
type Inode = (u64, u64, Option<SystemTime>);

fn inode(path: &Path) -> Option<Inode> {
    let file = path.symlink_metadata().ok()?;
    Some((file.dev(), file.ino(), file.created().ok()))
}

impl Inodes {
    fn of(paths: &Paths, tree: &Tree) -> Self {
        let note = |path: &PathBuf| (path.clone(), inode(path));
        let is_scratch = |path: &PathBuf| {
            !path.is_dir() && SCRATCH_ENDINGS.iter().any(|ending| path.to_string_lossy().ends_with(ending))
        };
        Self {
            listed: paths.listed.iter().map(note).collect(),
            around_hidden: tree.around_hidden.iter().filter(|path| !is_scratch(path)).map(note).collect(),
        }
    }

    /// A neighbour that is only deleted is not worth the server's state, since a write to it fails.
    pub fn have_changed(&self) -> bool {
        self.listed.iter().any(|(path, mounted)| inode(path) != *mounted)
            || self
                .around_hidden
                .iter()
                .any(|(path, mounted)| inode(path).is_some_and(|now| Some(now) != *mounted))
    }
}

impl Tree {
    fn of(paths: &Paths) -> Result<Self> {
        let mut tree = Self::default();
        tree.mounts.extend(paths.read.iter().map(|path| (path.clone(), Mount::Read)));
        tree.mounts.extend(paths.write.iter().map(|path| (path.clone(), Mount::Write)));
        paths.hidden.iter().try_for_each(|path| tree.hide(path))?;
        tree.around_hidden.retain(|path| path.is_dir() || !paths.hidden.contains(path));
        for (alias, real) in &paths.aliases {
            let is_there =
                tree.at(alias) != Mount::Empty || tree.links.keys().any(|link| alias.starts_with(link));
            if !is_there && !alias.components().any(|part| part.as_os_str() == "..") {
                tree.links.retain(|link, _| !link.starts_with(alias));
                tree.links.insert(alias.clone(), real.clone());
            }
        }
        for (place, real) in &paths.mirrors {
            let links: Vec<_> =
                moved(&tree.links, real, place).map(|(_, link, target)| (link, target.clone())).collect();
            tree.links.extend(links);
        }
        Ok(tree)
    }

    /// Each mount's source, destination and kind, in the order in which they are made.
    fn steps(&self, paths: &Paths) -> Vec<(PathBuf, PathBuf, Mount)> {
        let mut steps: Vec<_> =
            self.mounts.iter().map(|(path, mount)| (path.clone(), path.clone(), *mount)).collect();
        for place in &paths.pinned {
            if let Some(real) = paths.mirrors.get(place) {
                steps.push((real.clone(), place.clone(), self.at(real)));
                let inner = moved(&self.mounts, real, place);
                steps.extend(inner.map(|(source, destination, mount)| (source.clone(), destination, *mount)));
            } else if paths.mirrors.keys().any(|mirror| mirror.starts_with(place)) {
                steps.push((place.clone(), place.clone(), Mount::Write));
            }
        }
        steps
    }

    fn at(&self, path: &Path) -> Mount {
        path.ancestors().find_map(|folder| self.mounts.get(folder)).copied().unwrap_or(Mount::Empty)
    }

    fn hide(&mut self, path: &Path) -> Result<()> {
        let around = self.at(path);
        if around == Mount::Empty {
            return Ok(());
        }
        // A mount cannot be renamed, so the server cannot put a config of its own where toolsift's is.
        for folder in path.ancestors().skip(1) {
            if self.at(folder) == Mount::Write {
                self.mounts.insert(folder.into(), Mount::Write);
            }
        }
        if path.is_dir() {
            self.mounts.insert(path.into(), Mount::Empty);
            self.around_hidden.push(path.into());
            return Ok(());
        }
        // A mount over a file goes when an editor replaces the file. So its folder is made anew, without it.
        self.mounts.remove(path);
        let folder = path.parent().unwrap_or(path);
        if self.mounts.insert(folder.into(), Mount::Empty) == Some(Mount::Empty) {
            return Ok(());
        }
        self.around_hidden.push(folder.into());
        self.closed.extend((around == Mount::Write).then(|| path.into()));
        // A folder that the user cannot list stays empty.
        for (count, entry) in folder.read_dir().into_iter().flatten().enumerate() {
            ensure!(
                count < NEIGHBOURS,
                "{} is among more than {NEIGHBOURS} files, so it cannot be hidden; move it",
                path.display()
            );
            match entry?.path() {
                other if other == path => {}
                link if link.is_symlink() => drop(self.links.insert(link.clone(), link.read_link()?)),
                other => {
                    self.around_hidden.push(other.clone());
                    self.mounts.entry(other).or_insert(around);
                }
            }
        }
        Ok(())
    }
}

/// The entries below the folder `from`, each with the path that it has if that folder is at `to`.
fn moved<'a, T>(
    entries: &'a BTreeMap<PathBuf, T>,
    from: &'a Path,
    to: &'a Path,
) -> impl Iterator<Item = (&'a PathBuf, PathBuf, &'a T)> {
    let others = entries.iter().filter(move |(path, _)| *path != from);
    others.filter_map(move |(path, value)| Some((path, to.join(path.strip_prefix(from).ok()?), value)))
}

pub fn confine(mut launch: Launch, paths: &Paths, filter: Arc<Filter>) -> Result<(Command, Confined)> {
    let bwrap =
        toolsift_platform::find_program("bwrap", toolsift_platform::search_path().as_ref(), ".".as_ref());
    let mut command =
        Command::new(bwrap.context("that takes bubblewrap, and bwrap is not on the PATH; install it")?);
    let toolsift =
        toolsift_platform::toolsift_program().context("that takes the toolsift program on the PATH")?;
    let tree = Tree::of(paths)?;
    let inodes = Inodes::of(paths, &tree);
    let meeting = tempfile::tempdir()?;
    let socket = meeting.path().join("socket");
    let listener = UnixListener::bind(&socket)?;

    // The entry's variables would act on bwrap itself, outside. So they go to the helper, through the socket.
    command.env_clear().args(["--unshare-all", "--unshare-user", "--cap-drop", "ALL"]);
    ensure!(
        !tree.mounts.contains_key(Path::new("/")),
        "the whole file system cannot be listed; list folders"
    );
    let steps = tree.steps(paths);
    for (source, path, mount) in &steps {
        match mount {
            Mount::Read => command.arg("--ro-bind-try").args([source, path]),
            // When an editor renames another file over this one, the kernel removes the upper mount, whose mount
            // point is the old file. A write then fails on the lower one, and is not lost in a file with no name.
            Mount::Write if source.is_file() => {
                command.arg("--ro-bind-try").args([source, path]).arg("--bind-try").args([source, path])
            }
            Mount::Write => command.arg("--bind-try").args([source, path]),
            Mount::Empty => command.arg("--tmpfs").arg(path),
        };
    }
    tree.links.iter().for_each(|(link, target)| _ = command.arg("--symlink").args([target, link]));
    command.args(["--proc", "/proc", "--dev", "/dev", "--dev-bind", "/dev/null", "/dev/tty"]);
    command
        .arg("--ro-bind")
        .arg(toolsift.canonicalize().context("toolsift has been replaced; restart it")?)
        .arg(inside::PROGRAM);
    command.arg("--ro-bind").arg(&socket).arg(inside::SOCKET);
    // Or a write there would seem to succeed, and be lost.
    let empty = steps.iter().filter(|(.., mount)| *mount == Mount::Empty).map(|(_, path, _)| path.as_path());
    empty.chain([Path::new("/")]).for_each(|path| _ = command.arg("--remount-ro").arg(path));
    command.args([inside::PROGRAM, inside::ARGUMENT]);

    proxy::announce(&mut launch.env, inside::PROXY_PORT);
    let serve = async move {
        let port = meet(listener, &launch).await;
        drop(meeting);
        if let Ok(port) = port {
            proxy::serve(port, filter).await;
        }
    };
    Ok((
        command,
        Confined { _proxy: AbortOnDropHandle::new(tokio::spawn(serve)), closed: tree.closed, inodes },
    ))
}

/// Takes the port that the helper has opened inside, and tells it what to become.
async fn meet(listener: UnixListener, launch: &Launch) -> Result<std::net::TcpListener> {
    let (mut stream, _) = listener.accept().await?;
    drop(listener);
    let receive = || {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        recvmsg(&stream, &mut [IoSliceMut::new(&mut [0])], &mut control, RecvFlags::CMSG_CLOEXEC)?;
        let first = control.drain().next();
        Ok(if let Some(RecvAncillaryMessage::ScmRights(mut files)) = first { files.next() } else { None })
    };
    let port = stream.async_io(Interest::READABLE, receive).await?.context("the helper sent no port")?;
    let orders = inside::Orders {
        program: launch.program.clone().into(),
        args: launch.args.clone(),
        env: launch.env.clone().into_iter().collect(),
        cwd: launch.cwd.clone().unwrap_or("/".into()).into(),
    };
    stream.write_all(&serde_json::to_vec(&orders)?).await?;
    Ok(port.into())
}
