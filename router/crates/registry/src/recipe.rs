//! Making a config entry of a Registry's. No text of the Registry's reaches a shell, chooses the
//! program that runs, or reads one of the user's variables.

use std::sync::LazyLock;

use anyhow::{Result, bail, ensure};
use indexmap::IndexSet;
use regex::Regex;
use serde_json::{Value, json};
use toolsift_protocol::{wire, wire::Object};
use toolsift_util::text;

use super::{
    entry::{Entry, Input, Package, Remote},
    launcher,
    values::{self, Answers, Place},
};

/// Variables that steer a launcher, a loader or a shell, and not the server.
static STEERING: LazyLock<Regex> = LazyLock::new(|| {
    let names = "(npm_config|uv|pip|ld|dyld|bash|docker|xdg)_.*|node_(options|path)|python(path|home|startup)|path|pathext|home|env|ifs|shell|comspec|ssl_cert_.*|.*_ca_(bundle|certs)";
    Regex::new(&format!("(?i)^({names})$")).expect("this pattern is valid")
});

/// One way to run a server.
#[derive(Clone, Copy)]
pub enum Way<'a> {
    Package(&'a Package),
    Remote(&'a Remote),
}

fn has_only(text: &str, marks: &str) -> bool {
    !text.is_empty()
        && !text.starts_with(['-', '.', '/'])
        && text.chars().all(|c| c.is_ascii_alphanumeric() || marks.contains(c))
}

fn is_web_address(text: &str) -> bool {
    text.starts_with("https://") || text.starts_with("http://")
}

/// The variable as toolsift takes it. None if the Registry insists on one that steers the launcher.
fn without_steering(variable: &Input) -> Option<Input> {
    if has_only(&variable.name, "_") && !STEERING.is_match(&variable.name) {
        return Some(variable.clone());
    }
    let is_inherited = ["HOME", "PATH", "SHELL"].contains(&variable.name.as_str());
    let is_optional = variable.value.is_none() && (!variable.is_required || is_inherited);
    // Only the user can give it a value, and is not asked to.
    is_optional.then(|| Input { name: variable.name.clone(), ..Input::default() })
}

/// The words between `docker` and the package's own arguments.
fn docker_words(package: &Package, image: &str, env: &Object, answers: Answers) -> Result<Vec<String>> {
    const FIRST: [&str; 3] = ["run", "-i", "--rm"];
    // Some entries spell out the whole command line.
    let is_image = |word: &str| {
        image.strip_prefix(word).is_some_and(|tag| tag.is_empty() || tag.starts_with([':', '@']))
    };
    let is_repeated = |input: &Input| match input.kind.as_str() {
        "named" => FIRST.contains(&input.name.as_str()),
        _ => input.value.as_deref().is_some_and(|word| FIRST.contains(&word) || is_image(word)),
    };
    let options: Vec<_> =
        package.runtime_arguments.iter().filter(|input| !is_repeated(input)).cloned().collect();
    let mut words = Vec::from(FIRST.map(String::from));
    words.extend(values::words(&options, answers)?);
    words.extend(env.keys().flat_map(|name| ["-e".into(), name.clone()]));
    words.push(image.into());
    Ok(words)
}

impl Entry {
    /// Those that can be confined first, and those that toolsift cannot run last.
    pub fn ways(&self) -> Vec<Way<'_>> {
        let mut ways: Vec<_> =
            self.packages.iter().map(Way::Package).chain(self.remotes.iter().map(Way::Remote)).collect();
        ways.sort_by_key(|way| (way.launch().is_err(), !way.can_be_confined(), way.kind() != "remote"));
        ways
    }
}

impl<'a> Way<'a> {
    pub fn kind(self) -> &'a str {
        if let Self::Package(package) = self { &package.registry_type } else { "remote" }
    }

    pub fn can_be_confined(self) -> bool {
        ["npm", "pypi"].contains(&self.kind())
    }

    /// The package's name, without its version.
    pub fn package_name(self) -> Option<&'a str> {
        if let Self::Package(package) = self { Some(&package.identifier) } else { None }
    }

    /// In a few words.
    pub fn describe(self) -> String {
        text::excerpt(
            &match self.launch() {
                Ok((program, target)) => format!("{program} {target}"),
                Err(why) => format!("{} ({why})", self.kind()),
            },
            300,
        )
    }

    /// The program, or the kind of connection, and the pinned package or the address.
    pub fn launch(self) -> Result<(&'static str, String)> {
        let package = match self {
            Self::Package(package) => package,
            Self::Remote(Remote { kind, url, .. }) => {
                ensure!(is_web_address(url) || url.starts_with('{'), "its address is not a web address");
                return Ok((if kind == "sse" { "sse" } else { "http" }, url.clone()));
            }
        };
        let (name, version) = (&package.identifier, package.version.as_deref().unwrap_or_default());
        let is_exact = version.starts_with(|c: char| c.is_ascii_digit()) && has_only(version, ".-+_!");
        let (program, target, is_pinned, index) = match self.kind() {
            "npm" => {
                let is_name = has_only(name, "._-")
                    || name
                        .strip_prefix('@')
                        .and_then(|rest| rest.split_once('/'))
                        .is_some_and(|(scope, name)| has_only(scope, "._-") && has_only(name, "._-"));
                // npm takes "1" and "1.2.x" for ranges, and "1.2.3-a.tgz" for a file.
                let numbers = version
                    .split(['-', '+'])
                    .next()
                    .unwrap_or_default()
                    .split('.')
                    .map(|part| part.parse::<u64>().is_ok());
                let is_file = [".tgz", ".tar", ".gz"].iter().any(|end| version.to_lowercase().ends_with(end));
                (
                    "npx",
                    format!("{name}@{version}"),
                    is_name && is_exact && numbers.eq([true; 3]) && !is_file,
                    "npmjs",
                )
            }
            "pypi" => ("uvx", format!("{name}=={version}"), has_only(name, "._-") && is_exact, "pypi"),
            "oci" => {
                let is_tagged = name.rsplit('/').next().is_some_and(|last| last.contains(':'));
                let image = if is_tagged { name.clone() } else { format!("{name}:{version}") };
                (
                    "docker",
                    image.clone(),
                    has_only(&image, "._-/:@") && !image.ends_with(':') && !image.ends_with(":latest"),
                    "docker",
                )
            }
            _ => bail!("toolsift cannot run this kind"),
        };
        ensure!(package.transport.kind == "stdio", "it must be started by hand, and then added by its URL");
        ensure!(is_pinned, "it names no exact package and version");
        ensure!(package.file_sha256.is_none(), "it has a checksum that {program} cannot check");
        // The usual index could have a stranger's package of the same name.
        let is_usual = |url: &String| {
            reqwest::Url::parse(url)
                .is_ok_and(|url| url.host_str().and_then(|host| host.rsplit('.').nth(1)) == Some(index))
        };
        ensure!(
            package.registry_base_url.iter().all(|url| url.is_empty() || is_usual(url)),
            "it is in a package index of its own"
        );
        if program != "docker" {
            launcher::words(program, package)?;
        }
        ensure!(
            package.environment_variables.iter().all(|variable| without_steering(variable).is_some()),
            "it sets a variable that steers the launcher"
        );
        Ok((program, target))
    }

    /// The keys of the secrets that it takes, each with whether it must have it.
    pub fn secrets(self) -> Vec<(String, bool)> {
        let mut secrets = IndexSet::new();
        let _ = self.entry(&mut |question| {
            if question.input.is_secret {
                secrets.insert((text::excerpt(question.key, 100), question.is_required));
            }
            Ok(None)
        });
        secrets.into_iter().collect()
    }

    /// Its entry for `mcpServers`.
    pub fn entry(self, answers: Answers) -> Result<Object> {
        let (program, target) = self.launch()?;
        let mut entry = wire::object(match self {
            Self::Remote(remote) => {
                let url = values::address(&target, &remote.variables, answers)?;
                let headers = values::by_name(&remote.headers, Place::Request, answers)?;
                let is_usable = |url: &String| is_web_address(url) || url.starts_with("${");
                ensure!(url.as_ref().is_none_or(is_usable), "its address is not a web address");
                json!({"type": program, "url": url, "headers": headers})
            }
            Self::Package(package) => {
                let variables: Vec<_> =
                    package.environment_variables.iter().filter_map(without_steering).collect();
                let env = values::by_name(&variables, Place::Process, answers)?;
                let mut args = match program {
                    "docker" => docker_words(package, &target, &env, answers)?,
                    _ => launcher::words(program, package)?,
                };
                args.extend(values::words(&package.package_arguments, answers)?);
                json!({"command": program, "args": args, "env": env})
            }
        });
        // OpenCode's form of the config fills these in, and has no way to escape them.
        let whole = Value::from(entry.clone()).to_string();
        let is_bare = |(at, _): (usize, &str)| !whole[..at].ends_with('$') || whole[..at].ends_with("$$");
        ensure!(
            !whole.match_indices("{env:").chain(whole.match_indices("{file:")).any(is_bare),
            "it could read one of your variables or files"
        );
        entry.retain(|_, value| *value != json!({}));
        Ok(entry)
    }
}
