//! The expansion of variables such as `${NAME}` in a string, in the forms that hosts use.
//!
//! Only `${…}` is special. A shell's rules would also rewrite the `$` in a password or a script.

use std::path::Path;

use toolsift_util::limits;

/// The prefix of a variable name that refers to a secret in the system's keychain.
pub(super) const KEYCHAIN: &str = "keychain:";
/// The start of a `${keychain:NAME}` reference in a config.
pub const KEYCHAIN_REFERENCE: &str = "${keychain:";

/// Returns `${keychain:NAME}`, the text by which a config refers to a secret in the keychain.
pub fn keychain_reference(name: &str) -> String {
    format!("{KEYCHAIN_REFERENCE}{name}}}")
}

/// The reason that one server's entry cannot be used, such as an unset variable. Other servers still start.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub enum EntryError {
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

/// Expands `${NAME}`, `${env:NAME}`, `${NAME:-default}` and `${userHome}` in a text. `$${` is a literal `${`.
pub fn expand(
    text: &str,
    home: Option<&Path>,
    mut look_up: impl FnMut(&str) -> Option<String>,
) -> Result<String, EntryError> {
    try_expand(text, home, |name| Ok(look_up(name)))
}

/// Expands variables like [`expand`], with a `look_up` that may fail. `look_up` is also called with names of
/// the forms `keychain:NAME` and `file:PATH`.
pub(super) fn try_expand(
    text: &str,
    home: Option<&Path>,
    mut look_up: impl FnMut(&str) -> Result<Option<String>, EntryError>,
) -> Result<String, EntryError> {
    let mut expanded = String::new();
    let mut rest = text;
    // Searching for a `}` after each unclosed `${` would take quadratic time.
    let bytes_after_last_brace = text.rsplit('}').next().map_or(0, str::len);
    while let Some((before, after)) = rest.split_once("${") {
        expanded.push_str(before);
        rest = after;
        if before.ends_with('$') {
            expanded.push('{');
        } else if after.len() > bytes_after_last_brace
            && let Some((reference, after_reference)) = after.split_once('}')
        {
            rest = after_reference;
            expanded.push_str(&resolve(reference, home, &mut look_up)?);
            if expanded.len() > limits::EXPANDED_BYTES {
                return Err(EntryError::TooLong);
            }
        } else {
            expanded.push_str("${");
        }
    }
    Ok(expanded + rest)
}

/// Returns the value of one `${reference}`. A reference that is no variable, such as a shell's `${#x}`, stays
/// as it is.
fn resolve(
    reference: &str,
    home: Option<&Path>,
    mut look_up: impl FnMut(&str) -> Result<Option<String>, EntryError>,
) -> Result<String, EntryError> {
    let mut parts = reference.splitn(2, ":-");
    let name = parts.next().unwrap_or_default();
    let name = name.strip_prefix("env:").unwrap_or(name);
    let default = parts.next();
    let is_variable = !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    let value = match name {
        "userHome" => home.map(|home| home.display().to_string()),
        "pathSeparator" | "/" => Some(std::path::MAIN_SEPARATOR.into()),
        _ if needs_host(name) && look_up(name)?.is_none() => {
            return Err(EntryError::HostVariable(name.into()));
        }
        _ if name.starts_with("file:") || name.starts_with(KEYCHAIN) => look_up(name)?,
        _ if is_variable => look_up(name)?.filter(|value| default.is_none() || !value.is_empty()),
        _ => Some(format!("${{{reference}}}")),
    };
    value.or(default.map(str::to_owned)).ok_or_else(|| match name.strip_prefix(KEYCHAIN) {
        Some(secret) => EntryError::Key(secret.into()),
        None => EntryError::Variable(name.into()),
    })
}

/// Returns true if a variable gets its value from the host, as VS Code's `${input:token}` does.
fn needs_host(name: &str) -> bool {
    const PREFIXES: [&str; 6] =
        ["workspaceFolder", "workspaceRoot", "input:", "command:", "config:", "file:"];
    PREFIXES.iter().any(|prefix| name.starts_with(prefix))
}

/// Returns the first variable in a text that gets its value from the host.
pub fn host_variable_in(text: &str) -> Option<&str> {
    let mut names = text.split("${").skip(1).filter_map(|rest| Some(rest.split_once('}')?.0));
    names.find(|name| needs_host(name))
}

/// Returns every name that expanding a text looks up, including `keychain:NAME` and `file:PATH`.
pub(super) fn references_in(text: &str) -> Vec<String> {
    let mut names = Vec::new();
    let _ = expand(text, Some(Path::new("")), |name| {
        names.push(name.to_owned());
        Some(String::new())
    });
    names
}

/// Returns the names of the environment variables that a text refers to.
pub fn variables_in(text: &str) -> Vec<String> {
    references_in(text).into_iter().filter(|name| !name.contains(':')).collect()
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
