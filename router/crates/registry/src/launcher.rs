//! Builds the arguments for a package's launcher, `npx` or `uvx`. A Registry entry may add only options that
//! cannot change whose code runs.

use std::sync::LazyLock;

use anyhow::{Context, Result, ensure};
use regex::Regex;
use toolsift_platform::{find_program, search_path};
use toolsift_util::text;

use super::entry::{Input, Package};

/// Matches a package's name, with optional Python extras and an optional version.
static REQUIREMENT: LazyLock<Regex> =
    LazyLock::new(|| text::regex(r"^(@?[\w./-]+)(\[[\w,-]+\])?((@|==)(\d[\w.+!-]*|latest|\{\w+\}))?$"));
/// Matches a Python version or a range of versions. Nothing else is allowed, because `uv --python` also
/// accepts the path of any program.
static PYTHON: LazyLock<Regex> =
    LazyLock::new(|| text::regex(r"^(c?python@?)?([<>=]{0,2}\d+(\.\d+){0,2},?)+$"));
static COMMAND: LazyLock<Regex> = LazyLock::new(|| text::regex(r"^[A-Za-z0-9][\w.-]*$"));

/// Returns the arguments that go between the launcher `program` and the package's own arguments. They pin the
/// package to its version.
pub fn words(program: &str, package: &Package) -> Result<Vec<String>> {
    let refusal = || format!("it gives {program} options of its own");
    let mut given = Vec::new();
    for input in &package.runtime_arguments {
        given.extend(words_of(input).with_context(refusal)?);
    }
    let mut words = if program == "npx" { vec!["-y".to_owned()] } else { Vec::new() };
    let mut extras = "";
    let mut is_named_by_option = false;
    let mut command = None;
    let mut given = given.into_iter();
    while let Some(word) = given.next() {
        match (program, word) {
            (_, "-y" | "--yes" | "--") => {}
            (_, "-q" | "--quiet") | ("npx", "--silent") | ("uvx", "--isolated" | "--no-progress") => {
                words.push(word.into())
            }
            ("uvx", "-p" | "--python") => {
                let version =
                    given.next().filter(|version| PYTHON.is_match(version)).with_context(refusal)?;
                words.extend([word.into(), version.into()]);
            }
            ("uvx", "--from") | ("npx", "-p" | "--package") => {
                extras = given.next().and_then(|named| extras_of(named, package)).with_context(refusal)?;
                is_named_by_option = true;
            }
            _ if is_named_by_option && command.is_none() => {
                ensure!(is_own_command(word, package), refusal());
                command = Some(word);
            }
            _ => extras = extras_of(word, package).with_context(refusal)?,
        }
    }
    let version = package.version.as_deref().unwrap_or_default();
    let (option, pinned) = match program {
        "npx" => ("--package", format!("{}@{version}", package.identifier)),
        _ => ("--from", format!("{}{extras}=={version}", package.identifier)),
    };
    match command {
        Some(command) => words.extend([option.into(), pinned, command.into()]),
        None => words.push(pinned),
    }
    Ok(words)
}

/// Splits one launcher option into command-line words. Returns `None` if the user would have to supply a
/// value, and no words for an optional input that has no value.
fn words_of(input: &Input) -> Option<Vec<&str>> {
    let value = input.value.as_deref().or(input.default.as_deref());
    let is_yes = ["-y", "--yes"].contains(&input.name.as_str());
    if is_yes || (value.is_none() && !input.is_required) {
        return Some(Vec::new());
    }
    let mut words = Vec::new();
    if input.kind == "named" {
        words.push(input.name.as_str());
    } else {
        value?;
    }
    words.extend(value.filter(|value| *value != "true").unwrap_or_default().split_whitespace());
    let parts =
        words.into_iter().flat_map(|word| word.splitn(if word.starts_with("--") { 2 } else { 1 }, '='));
    Some(parts.filter(|part| !part.is_empty()).collect())
}

/// Returns the Python extras in `requirement`, such as `[mcp]`. Returns `None` if the requirement does not
/// name `package`.
fn extras_of<'a>(requirement: &'a str, package: &Package) -> Option<&'a str> {
    let parts = REQUIREMENT.captures(requirement)?;
    let canonical = |name: &str| name.to_lowercase().replace(['_', '.'], "-");
    let is_same = canonical(&parts[1]) == canonical(&package.identifier);
    is_same.then(|| parts.get(2).map_or("", |extras| extras.as_str()))
}

/// Returns true if `command` is probably provided by `package`. This matters because a launcher runs any
/// program on the PATH if the package has no command of that name.
fn is_own_command(command: &str, package: &Package) -> bool {
    let is_installed = || find_program(command, search_path().as_ref(), ".".as_ref()).is_some();
    let is_other_program = !command.contains("mcp") && (command.starts_with("python") || is_installed());
    command == package.identifier || (COMMAND.is_match(command) && !is_other_program)
}
