//! Moves the secrets in servers' entries to the keychain, and writes them back into files.

use anyhow::Result;
use serde_json::Value;
use toolsift_config::{JsoncFile, dialect, keychain_reference};
use toolsift_platform::keychain;

use super::{HostFile, SERVERS};

/// The name that is given to a secret in a command-line argument that follows no flag.
const UNNAMED_ARGUMENT: &str = "argument";

/// A secret in the keychain, with the name that it is stored under.
#[derive(Clone, PartialEq)]
pub struct StoredSecret {
    pub name: String,
    pub value: String,
}

/// Calls `visit` with each string of an entry that may hold a secret, and with the name of the string's
/// variable, header, flag or field. toolsift expands `${keychain:NAME}` in all these strings.
fn visit_values(entry: &mut Value, visit: &mut dyn FnMut(&str, &mut String)) {
    for (field, value) in entry.as_object_mut().into_iter().flatten() {
        let field = field.as_str();
        match value {
            Value::Object(values) if dialect::MAP_FIELDS.contains(&field) => {
                for (name, value) in values {
                    if let Value::String(text) = value {
                        visit(name, text);
                    }
                }
            }
            Value::Array(words) if dialect::COMMAND_FIELDS.contains(&field) => {
                let mut flag = None;
                for word in words {
                    let Value::String(text) = word else { continue };
                    let is_flag = text.starts_with('-');
                    let name = flag.take().filter(|_| !is_flag).unwrap_or(UNNAMED_ARGUMENT.to_owned());
                    flag = (is_flag && !text.contains('=')).then(|| text.clone());
                    visit(&name, text);
                }
            }
            Value::String(text) if dialect::STRING_FIELDS.contains(&field) => visit(field, text),
            nested if ["transport", "command"].contains(&field) => visit_values(nested, visit),
            _ => {}
        }
    }
}

/// Returns a name for the plain-text secret in `text` and the secret's byte offset, if `text` holds a secret.
/// A secret runs to the end of `text`, so a URL with a password is one secret.
fn find_secret<'a>(name: &'a str, text: &'a str) -> Option<(&'a str, usize)> {
    let is_word = |word: &str| word.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c));
    let assignment =
        text.split_once('=').filter(|(word, value)| is_word(word) && value.contains(|c| c != '='));
    let (name, start) = match assignment {
        Some((word, _)) if name == UNNAMED_ARGUMENT || name.starts_with('-') => (word, word.len() + 1),
        _ if text.starts_with("Bearer ") => (name, "Bearer ".len()),
        _ => (name, 0),
    };
    let is_variable = |name: &str| is_word(name) && !name.starts_with(|c: char| c.is_ascii_digit());
    let is_reference = text[start..].strip_prefix('$').is_some_and(is_variable)
        || ["${", "{env:", "{file:"].iter().any(|form| text.contains(form));
    let is_secret = [text, &text[start..]].iter().any(|text| toolsift_secrets::is_surely_secret(name, text));
    (is_secret && !is_reference && start < text.len()).then_some((name, start))
}

/// Returns a name of the form `SERVER.VARIABLE` for each plain-text secret in a config's servers.
pub fn plain_text_names(config: &JsoncFile) -> Result<Vec<String>> {
    let mut names = Vec::new();
    replace_secrets(&mut config.to_value()?, SERVERS, |name, _| {
        names.push(name);
        None
    });
    Ok(names)
}

/// Calls `replace` with a suggested name and the value of each plain-text secret in the servers under `root`.
/// If `replace` returns a keychain name, the secret is replaced with `${keychain:NAME}`.
fn replace_secrets(file: &mut Value, root: &[&str], mut replace: impl FnMut(String, &str) -> Option<String>) {
    let servers = root.iter().try_fold(file, |value, key| value.get_mut(key)).and_then(Value::as_object_mut);
    for (server, entry) in servers.into_iter().flatten() {
        visit_values(entry, &mut |name, text| {
            let Some((name, start)) = find_secret(name, text) else { return };
            let stem = keychain::nearest_name(&format!("{server}.{}", name.trim_start_matches('-')));
            if let Some(stored) = replace(stem, &text[start..]) {
                text.replace_range(start.., &keychain_reference(&stored));
            }
        });
    }
}

/// Stores the plain-text secrets of a config's servers in the keychain, and leaves references in their place.
pub fn move_to_keychain(config: &mut JsoncFile) -> Result<Vec<StoredSecret>> {
    let mut results = Vec::new();
    config.change_strings(|file| {
        replace_secrets(file, SERVERS, |stem, value| {
            results.push(store(stem, value));
            Some(results.last()?.as_ref().ok()?.name.clone())
        });
    })?;
    results.into_iter().collect()
}

/// Stores a secret under the name `stem`. If the name already holds another value, a number is added to it.
fn store(stem: String, value: &str) -> Result<StoredSecret> {
    let mut name = stem.clone();
    for number in 2.. {
        match keychain::get(&name)? {
            Some(other) if other != value => name = format!("{stem}-{number}"),
            Some(_) => break,
            None => {
                keychain::set(&name, value)?;
                break;
            }
        }
    }
    Ok(StoredSecret { name, value: value.to_owned() })
}

/// Reads the named secrets from the keychain. A secret that is no longer in the keychain is left out.
pub fn read(names: &[String]) -> Result<Vec<StoredSecret>> {
    let mut secrets = Vec::new();
    for name in names {
        let Some(value) = keychain::get(name)? else { continue };
        secrets.push(StoredSecret { name: name.clone(), value });
    }
    Ok(secrets)
}

/// Returns a host's file with `${keychain:NAME}` in place of each of the `secrets`, in the servers under the
/// `roots`.
pub fn conceal(file: &HostFile, roots: &[Vec<&str>], secrets: &[StoredSecret]) -> Result<HostFile> {
    let stored_name = |stem: String, value: &str| {
        let stored = secrets.iter().find(|secret| secret.value == value && secret.name.starts_with(&stem))?;
        Some(stored.name.clone())
    };
    file.with_strings_changed(|file| roots.iter().for_each(|root| replace_secrets(file, root, stored_name)))
}

/// Replaces each `${keychain:NAME}` in a file's value that refers to one of the `secrets` with the secret
/// itself.
pub fn reveal(file: &mut Value, secrets: &[StoredSecret]) {
    for StoredSecret { name, value } in secrets {
        dialect::for_each_string(file, &mut |text| *text = text.replace(&keychain_reference(name), value));
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    #[test]
    fn secrets_are_found_wherever_an_entry_holds_them_and_nothing_else_is() {
        let mut entry = json!({
            "command": "npx",
            "args": ["-y", "pkg@2026.8.31", "--api-key", "one1", "--token=two2", "-e", "DB_PASSWORD=three", "postgres://me:four@db/app"],
            "env": {"API_KEY": "five==", "REGION": "us-east-1", "TOKEN": "${TOKEN}", "OTHER_TOKEN": "$OTHER", "PASSWORD": ""},
            "transport": {"headers": {"Authorization": "Bearer sixsixsix", "Accept": "text/plain"}},
            "description": "token=seven777",
        });
        let mut found = Vec::new();
        visit_values(&mut entry, &mut |name, text| {
            found.extend(find_secret(name, text).map(|(name, start)| format!("{name} {}", &text[start..])));
        });
        let expected = [
            "--api-key one1",
            "--token two2",
            "DB_PASSWORD three",
            "argument postgres://me:four@db/app",
            "API_KEY five==",
            "Authorization sixsixsix",
        ];
        assert_eq!(found, expected);
    }

    /// Checks that concealing changes only the file's password, and that revealing restores the password.
    /// Returns the text after both steps.
    fn conceal_and_reveal(file: HostFile) -> String {
        let mut expected = file.value().unwrap();
        let password = &mut expected["s"]["db"]["env"]["PASSWORD"];
        let secrets = [StoredSecret { name: "db.PASSWORD".into(), value: password.as_str().unwrap().into() }];
        *password = keychain_reference("db.PASSWORD").into();
        let concealed = conceal(&file, &[vec!["s"]], &secrets).unwrap();
        assert_eq!(concealed.value().unwrap(), expected);
        let revealed = concealed.with_strings_changed(|file| reveal(file, &secrets)).unwrap();
        assert_eq!(revealed.value().unwrap(), file.value().unwrap());
        revealed.text
    }

    #[test]
    fn a_secret_is_concealed_however_it_is_spelled() {
        let escaped = r#"{"s": {"db": {"env": {"PASSWORD": "p\u00e4ss\/word"}}}}"#;
        conceal_and_reveal(HostFile { text: escaped.into(), is_toml: false });
        let toml = |text: &str| HostFile { text: text.into(), is_toml: true };
        conceal_and_reveal(toml("s.db.env.PASSWORD = \"\"\"\nfirst\nsecond\"\"\""));
        let literal = "\u{feff}[s.db]\r\nenv = { PASSWORD = '$2b\\slash' } # mine\r\n";
        assert_eq!(conceal_and_reveal(toml(literal)), literal);
    }

    proptest! {
        #[test]
        fn a_string_that_equals_a_secret_stays_and_the_file_comes_back_byte_for_byte(secret in "[XY密\"\\\\'/]{4,6}") {
            let text = format!("\u{feff}// mine\n{:#}", json!({"s": {"db": {"env": {"USER": secret, "PASSWORD": secret}}}}));
            prop_assert_eq!(conceal_and_reveal(HostFile { text: text.clone(), is_toml: false }), text);
        }
    }
}
