//! Finds the files that a server's program consists of, so that the user need not list them: the command, its scripts
//! and interpreters, and the packages that are installed with them.

use std::path::{Path, PathBuf};

use indexmap::IndexSet;

use super::{
    LaunchSpec,
    command_line::{CommandLine, is_shell},
    script::{self, ShellReferences},
};

/// The parts of an installation prefix (the parent of a `bin` folder) that a program may read. The rest of the prefix
/// may be the user's data, as in `~/.local` and `~/.cargo`.
const PREFIX_PARTS: [&str; 7] = ["bin", "lib", "lib64", "libexec", "ssl", "conf", "pyvenv.cfg"];
/// The files that mark a folder as the root of a project.
const PROJECT_FILES: [&str; 2] = ["package.json", "pyproject.toml"];
/// The most files that the search for a server's program files examines.
const MAX_FILES: usize = 512;

#[derive(Default)]
pub struct Program {
    /// The files and folders that the program needs to read. Some of the paths may not exist.
    pub paths: IndexSet<PathBuf>,
    /// True if the program loads some of its code by a path relative to its working folder.
    pub uses_start_folder: bool,
}

/// The reason why a file is part of a server's program, which decides whether the file is scanned for more files.
#[derive(Clone, PartialEq, Eq, Hash)]
enum FileRole {
    /// An installed program. Its text is not scanned; only its symbolic links and its `#!` interpreter are followed.
    Installed,
    /// One of the server's scripts. The script may refer to more code inside `root`, or inside the script's own
    /// folder if `root` is `None`.
    Script { root: Option<PathBuf> },
    /// A file that is passed to a shell, and so is a shell script whatever its name and its first line say.
    ShellScript,
}

/// The state of a breadth-first search for the files of a server's program.
struct FileSearch {
    launch: LaunchSpec,
    program: Program,
    /// Every file that has been found so far. The set is also the queue of files to visit.
    files: IndexSet<(PathBuf, FileRole)>,
}

/// Finds the files of the program that `launch` starts. A file for which `is_untrusted` returns true, or that lies in
/// such a folder, is skipped, because a sandboxed server could have edited the file to gain access to other files.
pub fn find(launch: &LaunchSpec, is_untrusted: impl Fn(&Path) -> bool) -> Program {
    let mut search = FileSearch::new(CommandLine::parse(launch));
    for index in 0..MAX_FILES {
        let Some((file, role)) = search.files.get_index(index).cloned() else { break };
        if !file.ancestors().any(&is_untrusted) {
            search.visit(&file, role);
        }
    }
    search.program
}

impl FileSearch {
    fn new(line: CommandLine) -> Self {
        let start = line.inner.start_folder();
        let command = line.inner.program.clone();
        let mut search = Self { launch: line.inner, program: Program::default(), files: IndexSet::new() };
        let script_role =
            if is_shell(&command) { FileRole::ShellScript } else { FileRole::Script { root: None } };
        search.add(line.wrappers, &FileRole::Installed);
        search.add([command], &FileRole::Script { root: None });
        search.add(line.scripts.into_iter().map(|(_, path)| path), &script_role);
        if let Some(text) = line.shell_text {
            // The command string after `sh -c` comes from the user's config, so it may refer to code in any folder.
            search.add_references(
                script::shell_references(&text, &start, Path::new("/"), &search.launch),
                None,
            );
        }
        if let Some(module) = line.module.and_then(|name| script::find_module(&name, &start, &start)) {
            search.add([module], &FileRole::Script { root: Some(start) });
            search.program.uses_start_folder = true;
        }
        search
    }

    fn add(&mut self, files: impl IntoIterator<Item = PathBuf>, role: &FileRole) {
        self.files.extend(files.into_iter().map(|file| (file, role.clone())));
    }

    fn add_references(&mut self, references: ShellReferences, root: Option<PathBuf>) {
        self.add(references.files, &FileRole::Script { root });
        self.add(references.commands, &FileRole::Installed);
        self.program.uses_start_folder |= references.uses_start_folder;
    }

    /// Adds `file` and its installation to the program, and queues the other files that `file` needs.
    fn visit(&mut self, file: &Path, role: FileRole) {
        let installation = installation(file);
        let is_standalone = installation.is_empty();
        self.program.paths.extend(installation);
        self.program.paths.insert(file.into());
        if file.ends_with("uvx") || file.ends_with("uv") {
            // `uvx` runs `uv`, and `uv` runs either the system's Python or a Python that `uv` has installed.
            let helpers = ["uv", "python3"].map(|name| self.launch.find_program(name));
            self.add(helpers.into_iter().flatten(), &FileRole::Installed);
        }
        if let Ok(target) = file.read_link() {
            return self.add(script::in_real_folder(&file.with_file_name("").join(target)), &role);
        }
        let text = script::read_start(file);
        let interpreter = script::interpreter(&text);
        self.add(interpreter.and_then(|command| self.launch.find_program(command)), &FileRole::Installed);

        let Some(folder) = file.parent().and_then(|folder| folder.canonicalize().ok()) else { return };
        let root = match &role {
            FileRole::Installed => return,
            FileRole::Script { root: Some(root) } => root.clone(),
            FileRole::Script { root: None } | FileRole::ShellScript => folder.clone(),
        };
        let is_shell_script = role == FileRole::ShellScript
            || file.extension().is_some_and(|extension| is_shell(Path::new(extension)))
            || interpreter.is_some_and(|command| is_shell(Path::new(command)));
        if is_shell_script {
            self.add_references(script::shell_references(&text, &folder, &root, &self.launch), Some(root));
        } else if is_standalone && (script::has_code_extension(file) || interpreter.is_some()) {
            let packages = folder.join("node_modules");
            if !packages.is_symlink() {
                self.program.paths.insert(packages);
            }
            self.add(script::imports(&text, &folder, &root), &FileRole::Script { root: Some(root) });
        }
    }
}

/// Returns the folders of the installation that `file` belongs to: a `node_modules` folder, the parts of an
/// installation prefix, or a project's folder. The list is empty for a standalone file.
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
        // A version manager such as pyenv keeps the installed versions next to its `shims` folder.
        Some(manager) if folder.ends_with("shims") => vec![manager.into()],
        Some(prefix) if folder.ends_with("bin") && is_project(&prefix) => vec![prefix.into()],
        Some(prefix) if folder.ends_with("bin") => PREFIX_PARTS.map(|name| prefix.join(name)).into(),
        _ if file.extension().is_some() => {
            folder.ancestors().take(3).find(is_project).map(Path::to_owned).into_iter().collect()
        }
        _ => Vec::new(),
    }
}
