//! Reading a server's command line for what it runs: wrappers such as `env`, then a program, then its script.

use std::{
    ffi::OsStr,
    path::{Path, PathBuf},
};

use super::{Launch, script};

/// These run the command that follows their own options.
const WRAPPERS: [&str; 8] = ["env", "nice", "ionice", "nohup", "setsid", "stdbuf", "time", "timeout"];
const SHELLS: [&str; 6] = ["sh", "ash", "bash", "dash", "ksh", "zsh"];
/// These run the file that follows their own options.
const INTERPRETERS: [&str; 13] = [
    "node", "nodejs", "tsx", "ts-node", "deno", "bun", "python", "uv", "ruby", "php", "perl", "java",
    "dotnet",
];
/// The options of an interpreter that name code to run before the script.
const PRELOADS: [&str; 5] = ["-r", "--require", "--import", "--loader", "--experimental-loader"];

pub struct CommandLine {
    pub wrappers: Vec<PathBuf>,
    /// What the last wrapper runs, with the variables that `env` sets. With no wrapper, this is the whole launch.
    pub inner: Launch,
    /// The files that a shell or an interpreter is given, each with its place among the arguments of the whole launch.
    pub scripts: Vec<(usize, PathBuf)>,
    /// What follows a shell's `-c`.
    pub shell_text: Option<String>,
    /// What follows Python's `-m`.
    pub module: Option<String>,
}

/// The program's name without its version, as `python` for `python3.12`.
fn name_of(program: &Path) -> &str {
    let name = program.file_name().and_then(OsStr::to_str).unwrap_or_default();
    name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.')
}

pub fn is_shell(program: &Path) -> bool {
    SHELLS.contains(&name_of(program))
}

impl Launch {
    /// The folder that the program would start in without a sandbox.
    pub(super) fn start_folder(&self) -> PathBuf {
        let folder = self.cwd.as_deref().unwrap_or(Path::new("."));
        folder.canonicalize().unwrap_or_else(|_| folder.to_owned())
    }

    pub(super) fn find_program(&self, command: &str) -> Option<PathBuf> {
        toolsift_platform::find_program(command, self.env.get(OsStr::new("PATH"))?, &self.start_folder())
    }

    /// What this wrapper runs.
    fn unwrapped(&self) -> Option<Self> {
        let mut inner = self.clone();
        for (place, arg) in self.args.iter().enumerate().filter(|(_, arg)| !arg.starts_with('-')) {
            if let Some((name, value)) = arg.split_once('=') {
                inner.env.insert(name.into(), value.into());
            } else if let Some(program) = inner.find_program(arg) {
                return Some(Self { program, args: self.args[place + 1..].to_vec(), ..inner });
            }
        }
        None
    }
}

impl CommandLine {
    pub fn of(launch: &Launch) -> Self {
        let inner = launch.clone();
        let mut line =
            Self { wrappers: Vec::new(), inner, scripts: Vec::new(), shell_text: None, module: None };
        while WRAPPERS.contains(&name_of(&line.inner.program))
            && let Some(inner) = line.inner.unwrapped()
        {
            line.wrappers.push(std::mem::replace(&mut line.inner, inner).program);
        }
        let first_own = launch.args.len() - line.inner.args.len();
        if is_shell(&line.inner.program) || INTERPRETERS.contains(&name_of(&line.inner.program)) {
            line.read_arguments(&launch.args, first_own);
        }
        line
    }

    /// Reads `args` from the place `first` up to the script. The later ones are the server's own.
    fn read_arguments(&mut self, args: &[String], first: usize) {
        let folder = self.inner.start_folder();
        let mut is_first_operand = true;
        for (place, arg) in args.iter().enumerate().skip(first) {
            let rest = &args[place + 1..];
            let has_option_c = arg.starts_with('-') && !arg.starts_with("--") && arg.contains('c');
            if is_shell(&self.inner.program) && has_option_c {
                self.shell_text = Some(rest.join(" "));
                return;
            }
            if name_of(&self.inner.program) == "python" && arg == "-m" {
                self.module = rest.first().cloned();
                return;
            }
            // The script of `uv` is then in that folder, and not in this one.
            if arg.starts_with("--directory") {
                return;
            }
            if arg.starts_with('-') || arg == "run" {
                continue;
            }
            let path: PathBuf = folder.join(arg).components().collect();
            // An earlier operand was an option's value, as in `python -X utf8 main.py`.
            if path.is_file() && (is_first_operand || script::has_code_extension(&path)) {
                self.scripts.push((place, path));
                let is_preload = place > first && PRELOADS.contains(&args[place - 1].as_str());
                if !is_preload {
                    return;
                }
            }
            is_first_operand = false;
        }
    }
}
