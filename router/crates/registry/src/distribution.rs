//! Converts a package or remote URL of a Registry entry into a config entry. No text from the Registry may
//! reach a shell, choose the program that runs, or read one of the user's variables.

use std::sync::LazyLock;

use anyhow::{Result, bail, ensure};
use indexmap::IndexSet;
use regex::Regex;
use serde_json::{Value, json};
use toolsift_protocol::wire::{self, Object};
use toolsift_util::text;

use super::{
    entry::{Endpoint, Input, Package, RegistryEntry},
    launcher,
    values::{self, AskUser, Destination},
};

/// Matches the environment variables that control a launcher, a loader or a shell, and so could change which
/// code runs.
static LAUNCHER_VARIABLE: LazyLock<Regex> = LazyLock::new(|| {
    let names = "(npm_config|uv|pip|ld|dyld|bash|docker|xdg)_.*|node_(options|path)|python(path|home|startup)|path|pathext|home|env|ifs|shell|comspec|ssl_cert_.*|.*_ca_(bundle|certs)";
    text::regex(&format!("(?i)^({names})$"))
});

/// One way to run a server from the Registry: as a local package, or through a remote URL.
#[derive(Clone, Copy)]
pub enum Distribution<'a> {
    Package(&'a Package),
    Remote(&'a Endpoint),
}

/// Returns true if `text` has only ASCII letters, digits and `marks`, and does not start like an option or a
/// path.
fn has_only(text: &str, marks: &str) -> bool {
    !text.is_empty()
        && !text.starts_with(['-', '.', '/'])
        && text.chars().all(|c| c.is_ascii_alphanumeric() || marks.contains(c))
}

fn is_web_address(text: &str) -> bool {
    text.starts_with("https://") || text.starts_with("http://")
}

/// Returns an ordinary environment `variable` unchanged. A variable that could change which code runs, such as
/// `NODE_OPTIONS`, is returned as optional and without its default. Returns `None` if the Registry's entry
/// sets or requires such a variable, although the entry may require `HOME`, `PATH` and `SHELL`.
fn safe_variable(variable: &Input) -> Option<Input> {
    if has_only(&variable.name, "_") && !LAUNCHER_VARIABLE.is_match(&variable.name) {
        return Some(variable.clone());
    }
    let is_inherited = ["HOME", "PATH", "SHELL"].contains(&variable.name.as_str());
    let is_optional = variable.value.is_none() && (!variable.is_required || is_inherited);
    // The variable loses its default and becomes optional, so it is set only if the user sets it explicitly.
    is_optional.then(|| Input { name: variable.name.clone(), ..Input::default() })
}

/// Returns the arguments that go between `docker` and the package's own arguments.
fn docker_words(package: &Package, image: &str, env: &Object, ask: AskUser) -> Result<Vec<String>> {
    const FIRST: [&str; 3] = ["run", "-i", "--rm"];
    // Some entries spell out the whole command line, so the words that toolsift adds itself are filtered out.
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
    words.extend(values::words(&options, ask)?);
    words.extend(env.keys().flat_map(|name| ["-e".into(), name.clone()]));
    words.push(image.into());
    Ok(words)
}

/// Returns true if `name` is a plain npm package name, with or without an `@scope/`.
fn is_npm_name(name: &str) -> bool {
    match name.strip_prefix('@').and_then(|scoped| scoped.split_once('/')) {
        Some((scope, name)) => has_only(scope, "._-") && has_only(name, "._-"),
        None => has_only(name, "._-"),
    }
}

/// Returns true if npm reads `version` as one version. npm reads "1" and "1.2.x" as ranges, and "1.2.3-a.tgz"
/// as a file.
fn is_single_npm_version(version: &str) -> bool {
    let release = version.split(['-', '+']).next().unwrap_or_default();
    let has_three_numbers = release.split('.').map(|part| part.parse::<u64>().is_ok()).eq([true; 3]);
    let is_file = [".tgz", ".tar", ".gz"].iter().any(|end| version.to_lowercase().ends_with(end));
    has_three_numbers && !is_file
}

impl RegistryEntry {
    /// Returns the server's distributions, best first. Packages that can be sandboxed come first, and
    /// distributions that toolsift cannot run come last.
    pub fn distributions(&self) -> Vec<Distribution<'_>> {
        let packages = self.packages.iter().map(Distribution::Package);
        let mut all: Vec<_> = packages.chain(self.remotes.iter().map(Distribution::Remote)).collect();
        all.sort_by_key(|each| (each.launch().is_err(), !each.can_be_sandboxed(), each.kind() != "remote"));
        all
    }
}

impl<'a> Distribution<'a> {
    /// Returns the package's type, such as `npm`, `pypi` or `oci`, or `remote` for a URL.
    pub fn kind(self) -> &'a str {
        if let Self::Package(package) = self { &package.registry_type } else { "remote" }
    }

    /// Returns true if toolsift can run this distribution in a sandbox.
    pub fn can_be_sandboxed(self) -> bool {
        ["npm", "pypi"].contains(&self.kind())
    }

    /// Returns the package's name without its version, or `None` for a remote URL.
    pub fn package_name(self) -> Option<&'a str> {
        if let Self::Package(package) = self { Some(&package.identifier) } else { None }
    }

    /// Returns a short description, such as `npx name@1.0.0`, or the reason why toolsift cannot run this
    /// distribution.
    pub fn describe(self) -> String {
        let description = match self.launch() {
            Ok((program, target)) => format!("{program} {target}"),
            Err(why) => format!("{} ({why})", self.kind()),
        };
        text::excerpt(&description, 300)
    }

    /// Returns the launcher and the pinned package, or for a remote server the transport and the URL. Fails
    /// if toolsift cannot run this distribution safely.
    pub fn launch(self) -> Result<(&'static str, String)> {
        let package = match self {
            Self::Package(package) => package,
            Self::Remote(Endpoint { kind, url, .. }) => {
                ensure!(is_web_address(url) || url.starts_with('{'), "its address is not a web address");
                return Ok((if kind == "sse" { "sse" } else { "http" }, url.clone()));
            }
        };
        let name = &package.identifier;
        let version = package.version.as_deref().unwrap_or_default();
        let is_exact = version.starts_with(|c: char| c.is_ascii_digit()) && has_only(version, ".-+_!");
        let (program, target, is_pinned, index) = match self.kind() {
            "npm" => {
                let is_pinned = is_npm_name(name) && is_exact && is_single_npm_version(version);
                ("npx", format!("{name}@{version}"), is_pinned, "npmjs")
            }
            "pypi" => ("uvx", format!("{name}=={version}"), has_only(name, "._-") && is_exact, "pypi"),
            "oci" => {
                let is_tagged = name.rsplit('/').next().is_some_and(|last| last.contains(':'));
                let image = if is_tagged { name.clone() } else { format!("{name}:{version}") };
                let is_pinned =
                    has_only(&image, "._-/:@") && !image.ends_with(':') && !image.ends_with(":latest");
                ("docker", image, is_pinned, "docker")
            }
            _ => bail!("toolsift cannot run this kind"),
        };
        ensure!(package.transport.kind == "stdio", "it must be started by hand, and then added by its URL");
        ensure!(is_pinned, "it names no exact package and version");
        ensure!(package.file_sha256.is_none(), "it has a checksum that {program} cannot check");
        // The launcher always uses the default index, where the same name could be someone else's package.
        let is_default_index = |url: &str| {
            reqwest::Url::parse(url)
                .is_ok_and(|url| url.host_str().and_then(|host| host.rsplit('.').nth(1)) == Some(index))
        };
        let index_url = package.registry_base_url.as_deref().unwrap_or_default();
        ensure!(index_url.is_empty() || is_default_index(index_url), "it is in a package index of its own");
        if program != "docker" {
            launcher::words(program, package)?;
        }
        let are_safe = package.environment_variables.iter().all(|variable| safe_variable(variable).is_some());
        ensure!(are_safe, "it sets a variable that steers the launcher");
        Ok((program, target))
    }

    /// Returns the name of each secret input, with `true` if the secret is required.
    pub fn secrets(self) -> Vec<(String, bool)> {
        let mut secrets = IndexSet::new();
        let _ = self.config_entry(&mut |question| {
            if question.input.is_secret {
                secrets.insert((text::excerpt(question.key, 100), question.is_required));
            }
            Ok(None)
        });
        secrets.into_iter().collect()
    }

    /// Builds the server's entry for `mcpServers` in the config. `ask` is called for each value that the user
    /// may supply.
    pub fn config_entry(self, ask: AskUser) -> Result<Object> {
        let (program, target) = self.launch()?;
        let mut entry = wire::object(match self {
            Self::Remote(remote) => {
                let url = values::address(&target, &remote.variables, ask)?;
                let headers = values::by_name(&remote.headers, Destination::Request, ask)?;
                let is_usable = |url: &String| is_web_address(url) || url.starts_with("${");
                ensure!(url.as_ref().is_none_or(is_usable), "its address is not a web address");
                json!({"type": program, "url": url, "headers": headers})
            }
            Self::Package(package) => {
                let variables: Vec<_> =
                    package.environment_variables.iter().filter_map(safe_variable).collect();
                let env = values::by_name(&variables, Destination::Process, ask)?;
                let mut args = match program {
                    "docker" => docker_words(package, &target, &env, ask)?,
                    _ => launcher::words(program, package)?,
                };
                args.extend(values::words(&package.package_arguments, ask)?);
                json!({"command": program, "args": args, "env": env})
            }
        });
        // A config in OpenCode's format expands `{env:…}` and `{file:…}`, and has no way to escape them.
        let whole = Value::from(entry.clone()).to_string();
        let is_bare =
            |(start, _): (usize, &str)| !whole[..start].ends_with('$') || whole[..start].ends_with("$$");
        let mut references = whole.match_indices("{env:").chain(whole.match_indices("{file:"));
        ensure!(!references.any(is_bare), "it could read one of your variables or files");
        entry.retain(|_, value| *value != json!({}));
        Ok(entry)
    }
}
