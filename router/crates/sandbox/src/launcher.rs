//! Support for the launchers `npx` and `uvx`, which download a package and then run it. toolsift installs the package
//! beforehand, so that the sandboxed server can start the launcher in offline mode.

use std::ffi::OsString;

use toolsift_config::{NetworkRule, NetworkTarget};

use super::{EnvVars, LaunchSpec};

/// The environment variables that give `npx` or `uvx` the URL of a package mirror.
const MIRROR_VARIABLES: [&str; 3] = ["NPM_CONFIG_REGISTRY", "UV_DEFAULT_INDEX", "UV_INDEX_URL"];
/// The options of `npx` that take the next argument as their value.
const NPX_VALUE_OPTIONS: &[&str] = &["-p", "--package", "--registry", "--loglevel", "--node-options"];
/// The options of `uvx` that take the next argument as their value.
#[rustfmt::skip]
const UVX_VALUE_OPTIONS: &[&str] = &[
    "--from", "--with", "-w", "--python", "-p", "--index", "--default-index", "--index-url", "-i", "--extra-index-url",
    "--index-strategy", "--prerelease", "--resolution", "--exclude-newer",
];

/// The part of an `npx` or `uvx` command line that determines which package is installed.
pub struct Launcher {
    is_npx: bool,
    /// The launcher's own arguments, which come before the name of the package or command.
    options: Vec<String>,
    /// The package to run. `None` if an option such as `--package` or `--from` names the package instead.
    package: Option<String>,
}

impl Launcher {
    /// Parses an `npx` or `uvx` command line. Returns `None` for any other program, and for a package in a local folder.
    pub fn parse(launch: &LaunchSpec) -> Option<Self> {
        let program = launch.program.file_name()?.to_str()?;
        let (value_options, package_options): (_, &[_]) = match program {
            "npx" => (NPX_VALUE_OPTIONS, &["-p", "--package"]),
            "uvx" => (UVX_VALUE_OPTIONS, &["--from"]),
            _ => return None,
        };
        let mut args = launch.args.iter().filter(|arg| *arg != "--").cloned().peekable();
        let mut options = Vec::new();
        while let Some(option) = args.next_if(|arg| arg.starts_with('-')) {
            let takes_value = value_options.contains(&option.as_str());
            options.push(option);
            options.extend(args.next_if(|_| takes_value));
        }
        let operand = args.next()?;
        let names_package =
            |arg: &String| package_options.contains(&arg.split('=').next().unwrap_or_default());
        let is_folder = options.iter().chain([&operand]).any(|arg| arg.starts_with(['.', '/']));
        let package = (!options.iter().any(names_package)).then_some(operand);
        (!is_folder).then_some(Self { is_npx: program == "npx", options, package })
    }

    /// Returns all of the arguments that determine what the launcher installs.
    pub fn package_args(&self) -> Vec<String> {
        self.options.iter().chain(&self.package).cloned().collect()
    }

    /// Returns a command that installs the package without starting the server. The command gets none of the
    /// server's own arguments, and only those of its environment variables that configure the launcher.
    pub fn installer(&self, server: &LaunchSpec) -> LaunchSpec {
        let (package_option, no_op): (_, &[_]) = match self.is_npx {
            true => ("--package", &["--yes", "--", "node", "--version"]),
            false => ("--from", &["python", "--version"]),
        };
        let mut args = self.options.clone();
        if let Some(package) = &self.package {
            args.extend([package_option.to_owned(), package.clone()]);
        }
        args.extend(no_op.iter().copied().map(String::from));
        let mut own = server.env.clone();
        own.retain(|name, _| is_one_of(name, &MIRROR_VARIABLES) || is_one_of(name, &["PATH", "UV_PYTHON"]));
        LaunchSpec {
            args,
            env: EnvVars::clone(&server.basic_env).into_iter().chain(own).collect(),
            ..server.clone()
        }
    }

    /// Returns the name and the value of the environment variable that puts the launcher in offline mode.
    pub fn offline_variable(&self) -> (OsString, OsString) {
        (if self.is_npx { "NPM_CONFIG_OFFLINE" } else { "UV_OFFLINE" }.into(), "true".into())
    }
}

fn is_one_of(variable: &OsString, names: &[&str]) -> bool {
    names.iter().any(|name| variable.eq_ignore_ascii_case(name))
}

/// Returns a network rule for each package mirror that `env` names. A mirror needs its own rule because it may run
/// on this machine, which the rule `*` does not cover.
pub fn mirrors(env: &EnvVars) -> impl Iterator<Item = NetworkRule> {
    env.iter().filter(|(name, _)| is_one_of(name, &MIRROR_VARIABLES)).filter_map(|(_, url)| {
        let url = reqwest::Url::parse(url.to_str()?).ok()?;
        let host = NetworkTarget::parse(url.host_str()?)?.host;
        Some(NetworkRule::Exactly(NetworkTarget { host, port: url.port_or_known_default() }))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_installer_gets_the_package_and_none_of_the_servers_secrets() {
        for (line, expected) in [
            ("npx -y @a/b@1 --key k", Some("-y --package @a/b@1 --yes -- node --version")),
            ("npx -p a -p b -- run k", Some("-p a -p b --yes -- node --version")),
            ("uvx --python 3.12 a==1 k", Some("--python 3.12 --from a==1 python --version")),
            ("uvx --from=a run k", Some("--from=a python --version")),
            ("uvx --from ./mine run", None),
            ("npx -y", None),
            ("node a.js", None),
        ] {
            let mut args: Vec<_> = line.split(' ').map(str::to_owned).collect();
            let env = ["UV_PUBLISH_TOKEN", "UV_DEFAULT_INDEX"].map(|name| (name.into(), "k".into())).into();
            let launch = LaunchSpec { program: args.remove(0).into(), args, env, ..LaunchSpec::default() };
            let installer = Launcher::parse(&launch).map(|launcher| launcher.installer(&launch));
            assert_eq!(installer.as_ref().map(|it| it.args.join(" ")).as_deref(), expected, "{line}");
            let has = |name: &str| installer.iter().any(|it| it.env.contains_key(&OsString::from(name)));
            assert_eq!([has("UV_PUBLISH_TOKEN"), has("UV_DEFAULT_INDEX")], [false, expected.is_some()]);
        }
    }
}
