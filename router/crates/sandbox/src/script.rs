//! Reading a script's text for the commands and the other code that it needs.
//!
//! A script may be a stranger's. So it can let in only programs on the PATH, and code below a `root` folder, never data.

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

use super::Launch;

const CODE_EXTENSIONS: [&str; 15] =
    ["sh", "bash", "zsh", "js", "mjs", "cjs", "ts", "mts", "py", "pyz", "rb", "php", "pl", "jar", "dll"];
const TEXT_BYTES: u64 = 64 << 10;
/// Each word of a script is tried in each folder that the script changes to.
const MOST_BASES: usize = 32;

static VARIABLE: LazyLock<Regex> = LazyLock::new(|| pattern(r"\$\{(\w+)[^}]*\}|\$(\w+)"));
static WORD: LazyLock<Regex> = LazyLock::new(|| pattern(r#"[^\s"'`;|&()<>=,{}]+"#));
static QUOTED: LazyLock<Regex> = LazyLock::new(|| pattern(r#""[^"\n]+"|'[^'\n]+'"#));
static CHANGE_OF_FOLDER: LazyLock<Regex> = LazyLock::new(|| pattern(r#"\bcd\s+([^\n;|&]+)"#));
/// Matches a comment or a message that is printed. Its group matches an escape or a quotation, in which neither starts.
static SHELL_PROSE: LazyLock<Regex> = LazyLock::new(|| {
    let message =
        r#"(?:^|[ \t;&|])(?:echo|printf)[ \t](?:"(?:[^"\n`$]|\$[^("\n])*"|'[^'\n]*'|[^\n;&|`()"'#])*"#;
    pattern(&format!(r#"(?m)(\\.|"(?:\\.|[^"\\\n])*"|'[^'\n]*')|(?:^|[ \t;])#.*|{message}(?:#.*)?"#))
});
/// The same for the comments of JavaScript, Python and their kin.
static CODE_PROSE: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r#"(?m)(?s:""".*?"""|/\*.*?\*/)|("(?:\\.|[^"\\\n])*"|'[^'\n]*')|(?:^|[ \t;])(?:#|//).*"#)
});
static IMPORT: LazyLock<Regex> = LazyLock::new(|| pattern(r"\b(import|from|require\w*|include)\b"));

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("this pattern is valid")
}

/// What stays of a match of [`SHELL_PROSE`] or [`CODE_PROSE`].
fn kept(found: &Captures) -> String {
    found.get(1).map_or(" ", |quotation| quotation.as_str()).to_owned()
}

pub fn has_code_extension(path: &Path) -> bool {
    path.extension().is_some_and(|extension| CODE_EXTENSIONS.iter().any(|known| extension == *known))
}

/// The start of a file, which is empty if it cannot be read.
pub fn read_start(file: &Path) -> String {
    let mut bytes = Vec::new();
    if file.is_file() {
        let _ = File::open(file).and_then(|file| file.take(TEXT_BYTES).read_to_end(&mut bytes));
    }
    String::from_utf8_lossy(&bytes).into_owned()
}

/// The command in the `#!` line of `text`.
pub fn interpreter(text: &str) -> Option<&str> {
    let line = text.strip_prefix("#!")?.lines().next()?;
    line.split_whitespace()
        .find(|word| !word.ends_with("/env") && !word.starts_with('-') && !word.contains('='))
}

/// `path`, if it is code below `root`.
fn code_below(root: &Path, path: &Path) -> Option<PathBuf> {
    let target = Some(path).filter(|path| path.is_file())?.canonicalize().ok()?;
    let in_real_folder = path.parent()?.canonicalize().ok()?.join(path.file_name()?);
    let is_executable = target.metadata().is_ok_and(|file| file.permissions().mode() & 0o100 != 0);
    let is_in_bin = target.parent().is_some_and(|folder| folder.ends_with("bin"));
    let is_code = match target.starts_with(root) {
        true => has_code_extension(&target) || is_in_bin || (is_executable && target.extension().is_none()),
        // A virtual environment's `python` is a link to an installed one.
        false => is_in_bin && is_executable,
    };
    // A path through a link stays as it is, so that it is refused if a confined server could redirect the link.
    let has_link = path.ancestors().skip(1).any(Path::is_symlink);
    let is_below = in_real_folder.starts_with(root);
    (is_code && is_below).then(|| if has_link { path.to_owned() } else { in_real_folder })
}

/// What the text of a shell script names.
#[derive(Default)]
pub struct Named {
    pub commands: Vec<PathBuf>,
    pub files: Vec<PathBuf>,
    /// One of the files is named by its path from the folder that the server starts in.
    pub uses_start_folder: bool,
}

/// `folder` is that of the script, for which `$(dirname "$0")` or a variable of the script's own is taken to stand.
pub fn named_by_shell(text: &str, folder: &Path, root: &Path, launch: &Launch) -> Named {
    let value_of = |variable: &Captures| {
        let name = variable.get(1).or(variable.get(2)).map_or("", |name| name.as_str());
        launch.env.get(OsStr::new(name)).map(|value| value.to_string_lossy().into_owned()).unwrap_or_default()
    };
    let text = SHELL_PROSE.replace_all(text, kept).replace("~/", "$HOME/");
    let text = VARIABLE.replace_all(&text, value_of);
    let start = launch.start_folder();

    // Each base is a folder that a path may start at, with whether it depends on the start folder.
    let mut bases = vec![(start.clone(), true), (folder.to_owned(), false)];
    for change in CHANGE_OF_FOLDER.captures_iter(&text) {
        let place = change[1].rsplit(')').next().unwrap_or_default().replace(['"', '\''], "");
        let place = Path::new(place.trim());
        bases.push((start.join(place), place.is_relative()));
        bases.push((folder.join(place.strip_prefix("/").unwrap_or(place)), false));
    }
    let mut seen = HashSet::new();
    bases.retain(|(base, depends_on_start)| {
        base.is_dir() && seen.insert((base.canonicalize().ok(), *depends_on_start))
    });
    bases.truncate(MOST_BASES);

    let found = WORD.find_iter(&text).chain(QUOTED.find_iter(&text));
    let words: IndexSet<_> = found.map(|word| word.as_str().trim_matches(['"', '\''])).collect();
    let mut named = Named::default();
    for word in words {
        if word.starts_with('/') {
            let in_folder = folder.join(word.trim_start_matches('/'));
            named.files.extend(code_below(root, Path::new(word)).or_else(|| code_below(root, &in_folder)));
            named.commands.extend(on_path(Path::new(word), launch));
            continue;
        }
        if !word.contains('/') {
            named.commands.extend(launch.find_program(word));
        }
        for (base, depends_on_start) in &bases {
            if let Some(file) = code_below(root, &base.join(word)) {
                named.files.push(file);
                named.uses_start_folder |= depends_on_start;
            }
        }
    }
    named
}

/// `program`, if its bare name leads to it too.
fn on_path(program: &Path, launch: &Launch) -> Option<PathBuf> {
    launch.find_program(program.file_name()?.to_str()?).filter(|found| found == program)
}

/// The code that the lines of `text` import by a path from `folder`.
pub fn imported(text: &str, folder: &Path, root: &Path) -> Vec<PathBuf> {
    let text = CODE_PROSE.replace_all(text, kept);
    let lines = text.lines().filter(|line| IMPORT.is_match(line));
    let words: IndexSet<_> = lines.flat_map(|line| WORD.find_iter(line)).map(|word| word.as_str()).collect();
    words.into_iter().filter_map(|word| module(word, folder, root)).collect()
}

/// The file of the module `name` or, for a Python package, its folder.
pub fn module(name: &str, folder: &Path, root: &Path) -> Option<PathBuf> {
    if name.contains('/') {
        let endings = ["", ".js", ".mjs", ".cjs", ".ts", ".rb", "/index.js"];
        return endings.iter().find_map(|ending| code_below(root, &folder.join(format!("{name}{ending}"))));
    }
    let top = name.split('.').next().filter(|top| !top.is_empty())?;
    let package =
        ["__init__.py", "__main__.py"].iter().find_map(|file| code_below(root, &folder.join(top).join(file)));
    match package {
        Some(file) => file.parent().map(Path::to_owned),
        None => ["py", "rb"]
            .iter()
            .find_map(|extension| code_below(root, &folder.join(format!("{top}.{extension}")))),
    }
}
