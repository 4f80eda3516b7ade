//! Parses a server's command line to find out what it runs: wrappers such as `env`, then a program, then a script.

use std::{
    ffi::OsStr,
    path::{Path, PathBuf},
};

use super::{LaunchSpec, script};

/// The programs that run the command which follows their own options.
const WRAPPERS: [&str; 8] = ["env", "nice", "ionice", "nohup", "setsid", "stdbuf", "time", "timeout"];
const SHELLS: [&str; 6] = ["sh", "ash", "bash", "dash", "ksh", "zsh"];
/// The programs that run the script file which follows their own options.
const INTERPRETERS: [&str; 13] = [
    "node", "nodejs", "tsx", "ts-node", "deno", "bun", "python", "uv", "ruby", "php", "perl", "java",
    "dotnet",
];
/// The options with which an interpreter loads extra code before the main script.
const PRELOAD_OPTIONS: [&str; 5] = ["-r", "--require", "--import", "--loader", "--experimental-loader"];

pub struct CommandLine {
    /// The wrapper programs at the start of the command line, such as `env` and `timeout`.
    pub wrappers: Vec<PathBuf>,
    /// The command that remains without the wrappers. Its environment includes the variables that `env` sets.
    pub inner: LaunchSpec,
    /// The script files that are passed to a shell or an interpreter, each with its index among the arguments of the
    /// whole command line.
    pub scripts: Vec<(usize, PathBuf)>,
    /// The command string that follows a shell's `-c` option.
    pub shell_text: Option<String>,
    /// The module name that follows Python's `-m` option.
    pub module: Option<String>,
}

/// Returns a program's file name without any version number, for example `python` for `python3.12`.
fn name_of(program: &Path) -> &str {
    let name = program.file_name().and_then(OsStr::to_str).unwrap_or_default();
    name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.')
}

pub fn is_shell(program: &Path) -> bool {
    SHELLS.contains(&name_of(program))
}

impl LaunchSpec {
    /// Returns the working folder that the program would have without a sandbox.
    pub(super) fn start_folder(&self) -> PathBuf {
        let folder = self.cwd.as_ref().unwrap_or(&self.default_cwd);
        folder.canonicalize().unwrap_or_else(|_| folder.to_owned())
    }

    pub(super) fn find_program(&self, command: &str) -> Option<PathBuf> {
        toolsift_platform::find_program(command, self.env.get(OsStr::new("PATH"))?, &self.start_folder())
    }

    /// Treats this command as a wrapper such as `env`, and returns the command that the wrapper runs.
    fn unwrapped(&self) -> Option<Self> {
        let mut inner = self.clone();
        for (index, arg) in self.args.iter().enumerate().filter(|(_, arg)| !arg.starts_with('-')) {
            if let Some((name, value)) = arg.split_once('=') {
                inner.env.insert(name.into(), value.into());
            } else if let Some(program) = inner.find_program(arg) {
                return Some(Self { program, args: self.args[index + 1..].to_vec(), ..inner });
            }
        }
        None
    }
}

impl CommandLine {
    pub fn parse(launch: &LaunchSpec) -> Self {
        let inner = launch.clone();
        let mut line =
            Self { wrappers: Vec::new(), inner, scripts: Vec::new(), shell_text: None, module: None };
        while WRAPPERS.contains(&name_of(&line.inner.program))
            && let Some(inner) = line.inner.unwrapped()
        {
            line.wrappers.push(std::mem::replace(&mut line.inner, inner).program);
        }
        if is_shell(&line.inner.program) || INTERPRETERS.contains(&name_of(&line.inner.program)) {
            line.read_arguments(&launch.args, launch.args.len() - line.inner.args.len());
        }
        line
    }

    /// Reads the arguments of a shell or an interpreter, from the index `first` up to the main script. The arguments
    /// after the script belong to the server, and are ignored.
    fn read_arguments(&mut self, args: &[String], first: usize) {
        let folder = self.inner.start_folder();
        let mut is_first_operand = true;
        for (index, arg) in args.iter().enumerate().skip(first) {
            let rest = &args[index + 1..];
            let has_option_c = arg.starts_with('-') && !arg.starts_with("--") && arg.contains('c');
            if is_shell(&self.inner.program) && has_option_c {
                self.shell_text = Some(rest.join(" "));
                return;
            }
            if name_of(&self.inner.program) == "python" && arg == "-m" {
                self.module = rest.first().cloned();
                return;
            }
            // With `uv --directory`, the script's path is relative to that directory, and not to the working folder.
            if arg.starts_with("--directory") {
                return;
            }
            if arg.starts_with('-') || arg == "run" {
                continue;
            }
            let path: PathBuf = folder.join(arg).components().collect();
            // The script may be a later operand, because an option's value looks like an operand too, as in
            // `python -X utf8 main.py`. A later operand must have the extension of a code file.
            if path.is_file() && (is_first_operand || script::has_code_extension(&path)) {
                self.scripts.push((index, path));
                let is_preload = index > first && PRELOAD_OPTIONS.contains(&args[index - 1].as_str());
                if !is_preload {
                    return;
                }
            }
            is_first_operand = false;
        }
    }
}
