//! `npx` and `uvx`, which download what they run. That is done beforehand, and the server runs offline.

use std::ffi::OsString;

use toolsift_config::{HostRule, Target};

use super::{Launch, Variables};

const MIRRORS: [&str; 3] = ["NPM_CONFIG_REGISTRY", "UV_DEFAULT_INDEX", "UV_INDEX_URL"];
/// The options that take the next word as their value.
const NPX_VALUES: [&str; 5] = ["-p", "--package", "--registry", "--loglevel", "--node-options"];
#[rustfmt::skip]
const UVX_VALUES: [&str; 14] = [
    "--from", "--with", "-w", "--python", "-p", "--index", "--default-index", "--index-url", "-i", "--extra-index-url",
    "--index-strategy", "--prerelease", "--resolution", "--exclude-newer",
];

pub struct Launcher {
    is_npx: bool,
    /// The words before the package or command.
    options: Vec<String>,
    /// None if an option names it.
    package: Option<String>,
}

impl Launcher {
    /// None for any other program, and for a package that is a folder.
    pub fn of(launch: &Launch) -> Option<Self> {
        let is_npx =
            Some(launch.program.file_name()?).filter(|name| *name == "npx" || *name == "uvx")? == "npx";
        let (takes_value, naming) = if is_npx {
            (&NPX_VALUES[..], &["-p", "--package"][..])
        } else {
            (&UVX_VALUES[..], &["--from"][..])
        };
        let (mut words, mut options) = (launch.args.iter().filter(|word| *word != "--").cloned(), Vec::new());
        let first = loop {
            let word = words.next()?;
            if !word.starts_with('-') {
                break word;
            }
            let value = takes_value.contains(&word.as_str()).then(|| words.next()).flatten();
            options.extend([word].into_iter().chain(value));
        };
        let is_named =
            options.iter().any(|word| word.split('=').next().is_some_and(|flag| naming.contains(&flag)));
        let is_folder = options.iter().chain([&first]).any(|word| word.starts_with(['.', '/']));
        (!is_folder).then(|| Self { is_npx, options, package: (!is_named).then_some(first) })
    }

    /// All that decides what is fetched.
    pub fn package_words(&self) -> Vec<String> {
        self.options.iter().chain(&self.package).cloned().collect()
    }

    /// What installs the package and runs nothing of it. It has none of the server's own arguments or variables.
    pub fn fetch(&self, server: &Launch) -> Launch {
        let (naming, idle) = match self.is_npx {
            true => ("--package", &["--yes", "--", "node", "--version"][..]),
            false => ("--from", &["python", "--version"][..]),
        };
        let package = self.package.iter().flat_map(|package| [naming.to_owned(), package.clone()]);
        let args =
            self.options.iter().cloned().chain(package).chain(idle.iter().map(|word| word.to_string()));
        let is_for_launcher = |name: &OsString| {
            MIRRORS.iter().chain(&["PATH", "UV_PYTHON"]).any(|known| name.eq_ignore_ascii_case(known))
        };
        let own = server.env.clone().into_iter().filter(|(name, _)| is_for_launcher(name));
        Launch {
            args: args.collect(),
            env: toolsift_platform::inherited_variables().chain(own).collect(),
            ..server.clone()
        }
    }

    pub fn offline(&self) -> (OsString, OsString) {
        (if self.is_npx { "NPM_CONFIG_OFFLINE" } else { "UV_OFFLINE" }.into(), "true".into())
    }
}

/// The mirrors that the user has named, which may be on this machine.
pub fn mirrors(env: &Variables) -> impl Iterator<Item = HostRule> {
    env.iter()
        .filter(move |(name, _)| MIRRORS.iter().any(|known| name.eq_ignore_ascii_case(known)))
        .filter_map(|(_, url)| {
            let url = reqwest::Url::parse(url.to_str()?).ok()?;
            Some(HostRule::Exactly(Target {
                port: url.port_or_known_default(),
                ..Target::parse(url.host_str()?)?
            }))
        })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fetching_gets_the_package_and_none_of_the_servers_secrets() {
        for (line, fetched) in [
            ("npx -y @a/b@1 --key k", Some("-y --package @a/b@1 --yes -- node --version")),
            ("npx -p a -p b -- run k", Some("-p a -p b --yes -- node --version")),
            ("uvx --python 3.12 a==1 k", Some("--python 3.12 --from a==1 python --version")),
            ("uvx --from=a run k", Some("--from=a python --version")),
            ("uvx --from ./mine run", None),
            ("npx -y", None),
            ("node a.js", None),
        ] {
            let mut words = line.split(' ').map(str::to_owned);
            let env = ["UV_PUBLISH_TOKEN", "UV_DEFAULT_INDEX"].map(|name| (name.into(), "k".into())).into();
            let launch =
                Launch { program: words.next().unwrap().into(), args: words.collect(), env, cwd: None };
            let fetch = Launcher::of(&launch).map(|launcher| launcher.fetch(&launch));
            assert_eq!(fetch.as_ref().map(|fetch| fetch.args.join(" ")).as_deref(), fetched, "{line}");
            let has = |name: &str| fetch.iter().any(|fetch| fetch.env.contains_key(&OsString::from(name)));
            assert_eq!([has("UV_PUBLISH_TOKEN"), has("UV_DEFAULT_INDEX")], [false, fetched.is_some()]);
        }
    }
}
