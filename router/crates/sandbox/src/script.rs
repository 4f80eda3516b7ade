//! Scans a script's text to find the programs and the other code files that the script needs.
//!
//! A script may come from an untrusted author. So a scan can make readable only programs on the PATH and code files
//! inside a given `root` folder, and never data files.

use std::{
    collections::HashSet,
    ffi::OsStr,
    fs::File,
    io::Read,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    sync::LazyLock,
};

use indexmap::IndexSet;
use regex::{Captures, Regex};
use toolsift_util::text;

use super::LaunchSpec;

const CODE_EXTENSIONS: [&str; 15] =
    ["sh", "bash", "zsh", "js", "mjs", "cjs", "ts", "mts", "py", "pyz", "rb", "php", "pl", "jar", "dll"];
/// The most bytes that are scanned at the start of each script.
const MAX_SCANNED_BYTES: u64 = 64 << 10;
/// The most folders against which the words of a shell script are resolved. The limit bounds the work, because every
/// word is tried as a path in every folder that the script changes to.
const MAX_BASE_FOLDERS: usize = 32;

static VARIABLE: LazyLock<Regex> = LazyLock::new(|| text::regex(r"\$\{(\w+)[^}]*\}|\$(\w+)"));
static WORD: LazyLock<Regex> = LazyLock::new(|| text::regex(r#"[^\s"'`;|&()<>=,{}]+"#));
static QUOTED: LazyLock<Regex> = LazyLock::new(|| text::regex(r#""[^"\n]+"|'[^'\n]+'"#));
static CD_COMMAND: LazyLock<Regex> = LazyLock::new(|| text::regex(r#"\bcd\s+([^\n;|&]+)"#));
/// Matches a shell comment, or an `echo` or `printf` command. Capture group 1 matches an escape or a quoted string
/// instead, so that a `#` or an `echo` inside quotes is left alone.
static SHELL_PROSE: LazyLock<Regex> = LazyLock::new(|| {
    let message =
        r#"(?:^|[ \t;&|])(?:echo|printf)[ \t](?:"(?:[^"\n`$]|\$[^("\n])*"|'[^'\n]*'|[^\n;&|`()"'#])*"#;
    text::regex(&format!(r#"(?m)(\\.|"(?:\\.|[^"\\\n])*"|'[^'\n]*')|(?:^|[ \t;])#.*|{message}(?:#.*)?"#))
});
/// Matches a comment or a docstring in JavaScript, Python and similar languages. Capture group 1 matches a quoted
/// string instead, so that a comment marker inside quotes is left alone.
static CODE_PROSE: LazyLock<Regex> = LazyLock::new(|| {
    text::regex(r#"(?m)(?s:""".*?"""|/\*.*?\*/)|("(?:\\.|[^"\\\n])*"|'[^'\n]*')|(?:^|[ \t;])(?:#|//).*"#)
});
static IMPORT: LazyLock<Regex> = LazyLock::new(|| text::regex(r"\b(import|from|require\w*|include)\b"));

/// Returns the replacement for a match of [`SHELL_PROSE`] or [`CODE_PROSE`]: a quoted string stays as it is, and a
/// comment or a printed message becomes a space.
fn strip_prose(found: &Captures) -> String {
    found.get(1).map_or(" ", |quoted| quoted.as_str()).to_owned()
}

pub fn has_code_extension(path: &Path) -> bool {
    path.extension().is_some_and(|extension| CODE_EXTENSIONS.iter().any(|known| extension == *known))
}

/// Returns the first 64 KiB of `file` as text, or an empty string if the file cannot be read.
pub fn read_start(file: &Path) -> String {
    let mut bytes = Vec::new();
    if file.is_file() {
        let _ = File::open(file).and_then(|file| file.take(MAX_SCANNED_BYTES).read_to_end(&mut bytes));
    }
    String::from_utf8_lossy(&bytes).into_owned()
}

/// Returns the interpreter that the `#!` line of a script names, skipping `env` and its arguments.
pub fn interpreter(text: &str) -> Option<&str> {
    let line = text.strip_prefix("#!")?.lines().next()?;
    line.split_whitespace()
        .find(|word| !word.ends_with("/env") && !word.starts_with('-') && !word.contains('='))
}

/// Resolves the symbolic links in the parent folders of `path`, but not a link at `path` itself.
pub fn in_real_folder(path: &Path) -> Option<PathBuf> {
    Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?))
}

/// Returns the path to make readable if `path` is a code file inside the folder `root`, and `None` otherwise.
fn code_below(root: &Path, path: &Path) -> Option<PathBuf> {
    let target = Some(path).filter(|path| path.is_file())?.canonicalize().ok()?;
    let resolved = in_real_folder(path).filter(|resolved| resolved.starts_with(root))?;
    let is_executable = target.metadata().is_ok_and(|file| file.permissions().mode() & 0o100 != 0);
    let is_in_bin = target.parent().is_some_and(|folder| folder.ends_with("bin"));
    let is_code = match target.starts_with(root) {
        true => has_code_extension(&target) || is_in_bin || (is_executable && target.extension().is_none()),
        // A link out of `root` may lead to an installed program, as the `python` of a virtual environment does.
        false => is_in_bin && is_executable,
    };
    // A path through a symbolic link is returned unresolved, so that the path is rejected later if a sandboxed server
    // could redirect the link.
    let has_link = path.ancestors().skip(1).any(Path::is_symlink);
    is_code.then(|| if has_link { path.to_owned() } else { resolved })
}

/// The programs and the code files that a shell script refers to.
#[derive(Default)]
pub struct ShellReferences {
    pub commands: Vec<PathBuf>,
    pub files: Vec<PathBuf>,
    /// True if the script refers to one of the files by a path relative to the server's working folder.
    pub uses_start_folder: bool,
}

/// Finds the programs and the code files that the shell script `text` refers to. `folder` is the script's own folder,
/// which is assumed to be the value of `$(dirname "$0")` and of any variable that the script sets itself.
pub fn shell_references(text: &str, folder: &Path, root: &Path, launch: &LaunchSpec) -> ShellReferences {
    let value_of = |variable: &Captures| {
        let name = variable.get(1).or(variable.get(2)).map_or("", |name| name.as_str());
        launch.env.get(OsStr::new(name)).map(|value| value.to_string_lossy().into_owned()).unwrap_or_default()
    };
    let text = SHELL_PROSE.replace_all(text, strip_prose).replace("~/", "$HOME/");
    let text = VARIABLE.replace_all(&text, value_of);
    let bases = base_folders(&text, folder, &launch.start_folder());

    let matches = WORD.find_iter(&text).chain(QUOTED.find_iter(&text));
    let words: IndexSet<_> = matches.map(|word| word.as_str().trim_matches(['"', '\''])).collect();
    let mut found = ShellReferences::default();
    for word in words {
        if word.starts_with('/') {
            // An unknown variable expands to nothing, so `$DIR/file` has become `/file`.
            let in_folder = folder.join(word.trim_start_matches('/'));
            found.files.extend(code_below(root, Path::new(word)).or_else(|| code_below(root, &in_folder)));
            found.commands.extend(on_path(Path::new(word), launch));
            continue;
        }
        if !word.contains('/') {
            found.commands.extend(launch.find_program(word));
        }
        for (base, depends_on_start) in &bases {
            if let Some(file) = code_below(root, &base.join(word)) {
                found.files.push(file);
                found.uses_start_folder |= depends_on_start;
            }
        }
    }
    found
}

/// Returns the folders that a relative path in a shell script may start from: the working folder `start`, the script's
/// `folder`, and the targets of `cd` commands. Each folder comes with true if it depends on the working folder.
fn base_folders(text: &str, folder: &Path, start: &Path) -> Vec<(PathBuf, bool)> {
    let mut bases = vec![(start.to_owned(), true), (folder.to_owned(), false)];
    for command in CD_COMMAND.captures_iter(text) {
        let target = command[1].rsplit(')').next().unwrap_or_default().replace(['"', '\''], "");
        let target = Path::new(target.trim());
        bases.push((start.join(target), target.is_relative()));
        bases.push((folder.join(target.strip_prefix("/").unwrap_or(target)), false));
    }
    let mut seen = HashSet::new();
    bases.retain(|(base, from_start)| base.is_dir() && seen.insert((base.canonicalize().ok(), *from_start)));
    bases.into_iter().take(MAX_BASE_FOLDERS).collect()
}

/// Returns the absolute path `program` if searching the PATH for the program's file name finds the same path.
fn on_path(program: &Path, launch: &LaunchSpec) -> Option<PathBuf> {
    launch.find_program(program.file_name()?.to_str()?).filter(|found| found == program)
}

/// Returns the code files and packages that the source code `text` imports by a path relative to `folder`.
pub fn imports(text: &str, folder: &Path, root: &Path) -> Vec<PathBuf> {
    let text = CODE_PROSE.replace_all(text, strip_prose);
    let lines = text.lines().filter(|line| IMPORT.is_match(line));
    let words: IndexSet<_> = lines.flat_map(|line| WORD.find_iter(line)).map(|word| word.as_str()).collect();
    words.into_iter().filter_map(|word| find_module(word, folder, root)).collect()
}

/// Looks for the module `name` in `folder`. Returns the module's file or, for a Python package, the package's folder.
pub fn find_module(name: &str, folder: &Path, root: &Path) -> Option<PathBuf> {
    let find = |relative: String| code_below(root, &folder.join(relative));
    if name.contains('/') {
        let endings = ["", ".js", ".mjs", ".cjs", ".ts", ".rb", "/index.js"];
        return endings.iter().find_map(|ending| find(format!("{name}{ending}")));
    }
    let top = name.split('.').next().filter(|top| !top.is_empty())?;
    match find(format!("{top}/__init__.py")).or_else(|| find(format!("{top}/__main__.py"))) {
        Some(file) => file.parent().map(Path::to_owned),
        None => find(format!("{top}.py")).or_else(|| find(format!("{top}.rb"))),
    }
}
