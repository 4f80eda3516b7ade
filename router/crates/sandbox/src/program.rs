//! What "its own program" takes in: the command, its scripts and interpreters, and the packages beside them.

use std::path::{Path, PathBuf};

use indexmap::IndexSet;

use super::{
    Launch,
    command_line::{self, CommandLine},
    script::{self, Named},
};

/// Of an installation that has a `bin`. The rest may be a user's data, as in `~/.local` and `~/.cargo`.
const INSTALLED: [&str; 7] = ["bin", "lib", "lib64", "libexec", "ssl", "conf", "pyvenv.cfg"];
const PROJECT_FILES: [&str; 2] = ["package.json", "pyproject.toml"];
const MOST_FILES: usize = 512;

#[derive(Default)]
pub struct Program {
    /// Some of these may not exist.
    pub paths: IndexSet<PathBuf>,
    /// The program finds some of its code by a path from the folder that it starts in.
    pub uses_start_folder: bool,
}

/// How a file has come to be needed, which decides whether its text is read for more.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Role {
    /// An installed program. Only its links and its interpreter are followed.
    Tool,
    /// A script of the server's. It may name further code below `root`, or below its own folder if there is none.
    Script { root: Option<PathBuf> },
    /// A script that a shell is given, whatever its name and first line are.
    ShellScript,
}

struct Search {
    launch: Launch,
    program: Program,
    /// Every file that has been found, in the order in which they are visited.
    files: IndexSet<(PathBuf, Role)>,
}

/// Nothing is followed from a place that `is_writable`, since the server could have laid the trail.
pub fn find(launch: &Launch, is_writable: impl Fn(&Path) -> bool) -> Program {
    let mut search = Search::from_command_line(CommandLine::of(launch));
    for next in 0..MOST_FILES {
        let Some((file, role)) = search.files.get_index(next).cloned() else { break };
        if !file.ancestors().any(&is_writable) {
            search.visit(&file, role);
        }
    }
    search.program
}

impl Search {
    fn from_command_line(line: CommandLine) -> Self {
        let start = line.inner.start_folder();
        let mut search = Self { launch: line.inner, program: Program::default(), files: IndexSet::new() };
        let command = search.launch.program.clone();
        let script_role =
            if command_line::is_shell(&command) { Role::ShellScript } else { Role::Script { root: None } };
        search.add(line.wrappers, &Role::Tool);
        search.add([command], &Role::Script { root: None });
        search.add(line.scripts.into_iter().map(|(_, path)| path), &script_role);
        if let Some(text) = line.shell_text {
            // The user wrote this text, so it may name code anywhere.
            let named = script::named_by_shell(&text, &start, Path::new("/"), &search.launch);
            search.add_named(named, None);
        }
        if let Some(module) = line.module.and_then(|name| script::module(&name, &start, &start)) {
            search.add([module], &Role::Script { root: Some(start) });
            search.program.uses_start_folder = true;
        }
        search
    }

    fn add(&mut self, files: impl IntoIterator<Item = PathBuf>, role: &Role) {
        self.files.extend(files.into_iter().map(|file| (file, role.clone())));
    }

    fn add_named(&mut self, named: Named, root: Option<PathBuf>) {
        self.add(named.files, &Role::Script { root });
        self.add(named.commands, &Role::Tool);
        self.program.uses_start_folder |= named.uses_start_folder;
    }

    fn visit(&mut self, file: &Path, role: Role) {
        let installed = installation(file);
        let is_loose = installed.is_empty();
        self.program.paths.extend(installed);
        self.program.paths.insert(file.into());
        if file.ends_with("uvx") || file.ends_with("uv") {
            // `uvx` runs the `uv` beside it, and that runs a Python of the system's or of its own.
            let helpers = ["uv", "python3"].map(|name| self.launch.find_program(name));
            self.add(helpers.into_iter().flatten(), &Role::Tool);
        }
        if let Ok(target) = file.read_link() {
            self.add(in_real_folder(&file.with_file_name("").join(target)), &role);
            return;
        }
        let text = script::read_start(file);
        let interpreter = script::interpreter(&text);
        self.add(interpreter.and_then(|command| self.launch.find_program(command)), &Role::Tool);

        let Some(folder) = file.parent().and_then(|folder| folder.canonicalize().ok()) else { return };
        let root = match &role {
            Role::Tool => return,
            Role::Script { root: Some(root) } => root.clone(),
            Role::Script { root: None } | Role::ShellScript => folder.clone(),
        };
        let is_for_shell = role == Role::ShellScript
            || file.extension().is_some_and(|extension| command_line::is_shell(Path::new(extension)))
            || interpreter.is_some_and(|command| command_line::is_shell(Path::new(command)));
        if is_for_shell {
            let named = script::named_by_shell(&text, &folder, &root, &self.launch);
            self.add_named(named, Some(root));
        } else if is_loose && (script::has_code_extension(file) || interpreter.is_some()) {
            let packages = folder.join("node_modules");
            if !packages.is_symlink() {
                self.program.paths.insert(packages);
            }
            self.add(script::imported(&text, &folder, &root), &Role::Script { root: Some(root) });
        }
    }
}

fn in_real_folder(path: &Path) -> Option<PathBuf> {
    Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?))
}

/// The folders that were installed together with `file`.
fn installation(file: &Path) -> Vec<PathBuf> {
    if let Some(packages) = file.ancestors().filter(|folder| folder.ends_with("node_modules")).last() {
        return vec![packages.into()];
    }
    let home = std::env::home_dir().unwrap_or_default();
    let is_project = |folder: &&Path| {
        !home.starts_with(folder) && PROJECT_FILES.iter().any(|name| folder.join(name).is_file())
    };
    let folder = file.parent().unwrap_or(file);
    match folder.parent().filter(|prefix| !home.starts_with(prefix)) {
        // A version manager such as pyenv keeps its versions beside its shims.
        Some(manager) if folder.ends_with("shims") => vec![manager.into()],
        Some(prefix) if folder.ends_with("bin") && is_project(&prefix) => vec![prefix.into()],
        Some(prefix) if folder.ends_with("bin") => INSTALLED.map(|name| prefix.join(name)).into(),
        _ if file.extension().is_some() => {
            folder.ancestors().take(3).find(is_project).map(Path::to_owned).into_iter().collect()
        }
        _ => Vec::new(),
    }
}
