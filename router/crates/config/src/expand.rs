//! Variables in config values, in the forms that hosts use.
//!
//! Only `${…}` is special. A shell's rules would also rewrite the `$` in a password or a script.

use std::path::Path;

use toolsift_util::limits;

/// Begins the name of a variable that is a key in the system's keychain.
pub(super) const KEYCHAIN: &str = "keychain:";
/// Begins a reference to such a key.
pub const KEYCHAIN_REFERENCE: &str = "${keychain:";

/// What stands for the key with this `name` in a config.
pub fn key_reference(name: &str) -> String {
    format!("{KEYCHAIN_REFERENCE}{name}}}")
}

/// What an entry needs and toolsift cannot supply.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub enum Missing {
    #[error("the environment variable {0} is not set")]
    Variable(String),
    #[error("the keychain has no key {0}; add it with `toolsift secret set {0}`")]
    Key(String),
    #[error("its key cannot be read: {0}")]
    Keychain(String),
    #[error("only the host can fill in ${{{0}}}; write the value in its place")]
    HostVariable(String),
    #[error("{0}")]
    Unreadable(String),
    #[error("its envFile is unusable: {0}")]
    EnvFile(String),
    #[error("a value is past the limit of {} MiB once its variables are filled in", limits::EXPANDED_BYTES >> 20)]
    TooLong,
    #[error("only the host can run it in its sandbox; leave it there, or remove \"sandboxEnabled\"")]
    Sandbox,
}

/// Replaces `${NAME}`, `${env:NAME}`, `${NAME:-default}` and `${userHome}`; `$${` is a literal `${`.
pub fn expand(
    text: &str,
    home: Option<&Path>,
    mut look_up: impl FnMut(&str) -> Option<String>,
) -> Result<String, Missing> {
    try_expand(text, home, |name| Ok(look_up(name)))
}

/// Like [`expand`], for a `look_up` that may fail. It is also asked for `keychain:NAME` and `file:PATH`.
pub(super) fn try_expand(
    text: &str,
    home: Option<&Path>,
    mut look_up: impl FnMut(&str) -> Result<Option<String>, Missing>,
) -> Result<String, Missing> {
    let mut expanded = String::new();
    let (mut rest, unclosed) = (text, text.rsplit('}').next().map_or(0, str::len));
    while let Some((before, after)) = rest.split_once("${") {
        expanded.push_str(before);
        let Some((inside, after_variable)) =
            (!before.ends_with('$') && after.len() > unclosed).then(|| after.split_once('}')).flatten()
        else {
            expanded.push_str(if before.ends_with('$') { "{" } else { "${" });
            rest = after;
            continue;
        };
        rest = after_variable;
        let (name, default) =
            inside.split_once(":-").map_or((inside, None), |(name, default)| (name, Some(default)));
        let name = name.strip_prefix("env:").unwrap_or(name);
        let value = match name {
            "userHome" => home.map(|home| home.display().to_string()),
            "pathSeparator" | "/" => Some(std::path::MAIN_SEPARATOR.into()),
            _ if needs_host(name) && look_up(name)?.is_none() => {
                return Err(Missing::HostVariable(name.into()));
            }
            _ if name.starts_with("file:") || name.starts_with(KEYCHAIN) => look_up(name)?,
            _ if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') => {
                Some(format!("${{{inside}}}"))
            }
            _ => look_up(name)?.filter(|value| default.is_none() || !value.is_empty()),
        };
        let value = value.or(default.map(str::to_owned));
        expanded.push_str(&value.ok_or_else(|| match name.strip_prefix(KEYCHAIN) {
            Some(key) => Missing::Key(key.into()),
            None => Missing::Variable(name.into()),
        })?);
        if expanded.len() > limits::EXPANDED_BYTES {
            return Err(Missing::TooLong);
        }
    }
    Ok(expanded + rest)
}

fn needs_host(name: &str) -> bool {
    ["workspaceFolder", "workspaceRoot", "input:", "command:", "config:", "file:"]
        .iter()
        .any(|start| name.starts_with(start))
}

fn mentions(text: &str) -> impl Iterator<Item = &str> {
    text.split("${").skip(1).filter_map(|rest| Some(rest.split_once('}')?.0))
}

pub fn host_variable_in(text: &str) -> Option<&str> {
    mentions(text).find(|name| needs_host(name))
}

/// The environment variables that `text` names.
pub fn variables_in(text: &str) -> Vec<String> {
    let mut names = Vec::new();
    let _ = expand(text, Some(Path::new("")), |name| {
        names.extend((!name.contains(':')).then(|| name.to_owned()));
        Some(String::new())
    });
    names
}

#[cfg(test)]
mod tests {
    #[test]
    fn expands_each_form_and_nothing_else() {
        let look_up = |name: &str| {
            [("A", "1${B}"), ("EMPTY", "")].iter().find(|(n, _)| *n == name).map(|(_, v)| (*v).to_owned())
        };
        for (text, expected) in [
            ("x${A}y${env:A}", Ok("x1${B}y1${B}")),
            ("${B:-d} ${EMPTY:-e} ${A:-f} [${EMPTY}]", Ok("d e 1${B} []")),
            ("pa$$word $A ${#x} $${A} ${", Ok("pa$$word $A ${#x} ${A} ${")),
            ("${B}", Err("the environment variable B is not set")),
            ("${input:key}", Err("only the host can fill in ${input:key}; write the value in its place")),
        ] {
            let expanded = super::expand(text, None, look_up).map_err(|missing| missing.to_string());
            assert_eq!(expanded.as_deref().map_err(String::as_str), expected, "{text}");
        }
    }
}
