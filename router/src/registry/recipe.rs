//! Making a config entry of a Registry's. No text of the Registry's reaches a shell, chooses the
//! program that runs, or reads one of the user's variables.

use std::sync::LazyLock;

use anyhow::{Result, bail, ensure};
use indexmap::{IndexMap, IndexSet};
use regex::Regex;
use serde_json::{Value, json};

use super::entry::{Entry, Input, Package, Remote};
use crate::{
    base::text,
    wire::{self, Object},
};

static SLOT: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\{([^{}]+)\}").expect("this pattern is valid"));
/// Variables that steer a launcher, a loader or a shell, and not the server.
static STEERING: LazyLock<Regex> = LazyLock::new(|| {
    let names = "(npm_config|uv|pip|ld|dyld|bash|docker|xdg)_.*|node_(options|path)|python(path|home|startup)|path|pathext|home|env|ifs|shell|comspec|ssl_cert_.*|.*_ca_(bundle|certs)";
    Regex::new(&format!("(?i)^({names})$")).expect("this pattern is valid")
});

/// Gives the value that the user has for a key, if any. The flag says whether there must be one.
pub type Answers<'a> = &'a mut dyn FnMut(&str, &Input, bool) -> Result<Option<String>>;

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
                ensure!(
                    url.starts_with("https://") || url.starts_with("http://"),
                    "its address is not a web address"
                );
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
        let is_harmless =
            |input: &Input| ["-y", "--yes"].contains(&input.value.as_deref().unwrap_or(&input.name));
        ensure!(
            program == "docker" || package.runtime_arguments.iter().all(is_harmless),
            "it gives {program} options of its own"
        );
        let is_own = |name: &str| has_only(name, "_") && !STEERING.is_match(name);
        ensure!(
            package.environment_variables.iter().all(|input| is_own(&input.name)),
            "it sets a variable that steers the launcher"
        );
        Ok((program, target))
    }

    /// The keys of the secrets that it takes, each with whether it must have it.
    pub fn secrets(self) -> Vec<(String, bool)> {
        let mut secrets = IndexSet::new();
        let _ = self.entry(&mut |key, input, is_required| {
            secrets.extend(input.is_secret.then(|| (text::excerpt(key, 100), is_required)));
            Ok(Some("x".into()))
        });
        secrets.into_iter().collect()
    }

    /// Its entry for `mcpServers`.
    pub fn entry(self, answers: Answers) -> Result<Object> {
        let (program, target) = self.launch()?;
        let mut entry = wire::object(match self {
            Self::Remote(remote) => {
                let url = fill(&target, &remote.variables, true, answers)?;
                json!({"type": program, "url": url, "headers": named_values(&remote.headers, answers)?})
            }
            Self::Package(package) => {
                let env = named_values(&package.environment_variables, answers)?;
                let mut args: Vec<String> = if program == "npx" { vec!["-y".into()] } else { Vec::new() };
                if program == "docker" {
                    args.extend(["run", "-i", "--rm"].map(String::from));
                    args.extend(
                        words(&package.runtime_arguments, answers)?
                            .into_iter()
                            .filter(|word| !["run", "-i", "--rm"].contains(&word.as_str())),
                    );
                    args.extend(env.keys().flat_map(|name| ["-e".into(), name.clone()]));
                }
                args.extend([target].into_iter().chain(words(&package.package_arguments, answers)?));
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

/// The Registry's `text`, written so that the config takes it as it stands.
fn literal(text: &str) -> Result<String> {
    // The config has no way to escape `$NAME`, and a last `$` could join what follows it.
    let last = text.rsplit_once('$').map(|(_, rest)| rest);
    let may_be_variable = last.is_some_and(|rest| !rest.contains(|c: char| c.is_lowercase() || c == '{'));
    ensure!(
        !may_be_variable && !text.contains("$${"),
        "it could read one of your variables: {}",
        text::excerpt(text, 80)
    );
    Ok(text.replace("${", "$${"))
}

/// None if a slot that may be left out is.
fn fill(
    template: &str,
    variables: &IndexMap<String, Input>,
    is_required: bool,
    answers: Answers,
) -> Result<Option<String>> {
    let (mut filled, mut end) = (String::new(), 0);
    for slot in SLOT.captures_iter(template) {
        let (Some(whole), Some(input)) = (slot.get(0), variables.get(&slot[1])) else { continue };
        let Some(value) = value_of(&slot[1], input, is_required || input.is_required, answers)? else {
            return Ok(None);
        };
        filled += &(literal(&template[end..whole.start()])? + &value);
        end = whole.end();
    }
    Ok(Some(filled + &literal(&template[end..])?))
}

fn value_of(key: &str, input: &Input, is_required: bool, answers: Answers) -> Result<Option<String>> {
    if let Some(template) = &input.value {
        return fill(template, &input.variables, is_required, answers);
    }
    match answers(key, input, is_required && input.default.is_none())? {
        Some(given) if input.choices.is_empty() || input.choices.contains(&given) => Ok(Some(given)),
        Some(_) => {
            bail!("{} must be one of: {}", text::one_line(key), text::excerpt(&input.choices.join(", "), 300))
        }
        None => input.default.as_deref().map(literal).transpose(),
    }
}

fn named_values(inputs: &[Input], answers: Answers) -> Result<Object> {
    let mut values = Object::new();
    for input in inputs {
        values.extend(
            value_of(&input.name, input, input.is_required, answers)?
                .map(|value| (input.name.clone(), Value::from(value))),
        );
    }
    Ok(values)
}

fn words(inputs: &[Input], answers: Answers) -> Result<Vec<String>> {
    let mut words = Vec::new();
    for input in inputs {
        let flag = Some(&input.name).filter(|name| input.kind == "named" && !name.is_empty());
        let key = flag.map_or(input.value_hint.as_str(), |flag| flag.trim_start_matches('-'));
        if let Some(value) = value_of(key, input, input.is_required, answers)? {
            words.extend(flag.map(|flag| literal(flag)).transpose()?);
            words.extend(Some(value).filter(|value| !value.is_empty() || flag.is_none()));
        }
    }
    Ok(words)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::config::expand;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn no_template_reads_a_variable(template in r"(\$|\{|\}|A|\{v\}){0,8}", default in r"[${}A]{0,4}") {
            let variables = [("v".to_owned(), Input { default: Some(default.clone()), ..Input::default() })].into();
            if let Ok(Some(written)) = fill(&template, &variables, true, &mut |_, _, _| Ok(None)) {
                let read = expand(&written, None, |_| Some("secret".into())).unwrap();
                prop_assert_eq!(read, template.replace("{v}", &default));
            }
        }
    }
}
