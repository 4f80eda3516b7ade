//! Moving an entry's keys into the keychain, and writing them back.

use anyhow::Result;
use serde_json::Value;
use toolsift_config::{Editable, dialect, key_reference};
use toolsift_platform::keychain;

use super::{HostFile, SERVERS};

/// A key in the keychain.
#[derive(Clone, PartialEq)]
pub struct StoredKey {
    pub name: String,
    pub value: String,
}

/// Calls `visit` with each string of `entry` in which toolsift fills in variables, and with a name for it.
fn visit_values(entry: &mut Value, visit: &mut dyn FnMut(&str, &mut String)) {
    for (field, value) in entry.as_object_mut().into_iter().flatten() {
        match (field.as_str(), value) {
            ("env" | "environment" | "headers" | "http_headers", Value::Object(values)) => {
                for (name, value) in values {
                    if let Value::String(text) = value {
                        visit(name, text);
                    }
                }
            }
            ("args" | "command", Value::Array(words)) => {
                let mut flag = None;
                for word in words {
                    let Value::String(text) = word else { continue };
                    let is_flag = text.starts_with('-');
                    let name = flag.take().filter(|_| !is_flag).unwrap_or("argument".to_owned());
                    flag = (is_flag && !text.contains('=')).then(|| text.clone());
                    visit(&name, text);
                }
            }
            ("url" | "serverUrl" | "httpUrl" | "bearer_token" | "bearerToken", Value::String(text)) => {
                visit(field, text)
            }
            ("transport" | "command", nested) => visit_values(nested, visit),
            _ => {}
        }
    }
}

/// If `text` holds a key in plain text, gives a name for the key and the offset at which it starts.
/// A key runs to the end of `text`, so a URL with a password is one key.
fn find_key<'a>(name: &'a str, text: &'a str) -> Option<(&'a str, usize)> {
    let is_word = |word: &str| word.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c));
    let assignment =
        text.split_once('=').filter(|(word, value)| is_word(word) && value.contains(|c| c != '='));
    let (name, start) = match assignment {
        Some((word, _)) if name == "argument" || name.starts_with('-') => (word, word.len() + 1),
        _ if text.starts_with("Bearer ") => (name, "Bearer ".len()),
        _ => (name, 0),
    };
    let is_variable = |name: &str| is_word(name) && !name.starts_with(|c: char| c.is_ascii_digit());
    let is_reference = text[start..].strip_prefix('$').is_some_and(is_variable)
        || ["${", "{env:", "{file:"].iter().any(|form| text.contains(form));
    let is_key = toolsift_secrets::is_surely_secret(name, text)
        || toolsift_secrets::is_surely_secret(name, &text[start..]);
    (is_key && !is_reference && start < text.len()).then_some((name, start))
}

/// A name for each key that the servers of `config` have in plain text.
pub fn plain_keys(config: &Editable) -> Result<Vec<String>> {
    let mut whole = config.whole()?;
    let mut names = Vec::new();
    replace_keys(&mut whole, SERVERS, |name, _| {
        names.push(name);
        None
    });
    Ok(names)
}

/// Calls `replace` for each key that the servers under `root` have in plain text, with a name for it and
/// its value. If that gives the name of a stored key, a reference takes the value's place.
fn replace_keys(whole: &mut Value, root: &[&str], mut replace: impl FnMut(String, &str) -> Option<String>) {
    let servers = root.iter().try_fold(whole, |value, key| value.get_mut(key)).and_then(Value::as_object_mut);
    for (server, entry) in servers.into_iter().flatten() {
        visit_values(entry, &mut |name, text| {
            let Some((name, start)) = find_key(name, text) else { return };
            let stem = keychain::nearest_name(&format!("{server}.{}", name.trim_start_matches('-')));
            if let Some(stored) = replace(stem, &text[start..]) {
                text.replace_range(start.., &key_reference(&stored));
            }
        });
    }
}

/// Stores the keys of `config`'s servers in the keychain, and leaves references in their place.
pub fn move_to_keychain(config: &mut Editable) -> Result<Vec<StoredKey>> {
    let mut outcomes = Vec::new();
    let file = HostFile { text: config.0.clone(), is_toml: false }.with_strings_changed(|whole| {
        replace_keys(whole, SERVERS, |stem, value| {
            outcomes.push(store(stem, value));
            Some(outcomes.last()?.as_ref().ok()?.name.clone())
        });
    })?;
    config.0 = file.text;
    outcomes.into_iter().collect()
}

/// Stores `value` under a name that starts with `stem`, and never over another value.
fn store(stem: String, value: &str) -> Result<StoredKey> {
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
    Ok(StoredKey { name, value: value.to_owned() })
}

/// Reads these keys. One that has been removed from the keychain is left out.
pub fn read(names: &[String]) -> Result<Vec<StoredKey>> {
    let mut keys = Vec::new();
    for name in names {
        keys.extend(keychain::get(name)?.map(|value| StoredKey { name: name.clone(), value }));
    }
    Ok(keys)
}

/// A host's `file`, with references in place of these `keys`. Its servers are under the `roots`.
pub fn conceal(file: &HostFile, roots: &[Vec<&str>], keys: &[StoredKey]) -> Result<HostFile> {
    let stored_name = |stem: String, value: &str| {
        keys.iter().find(|key| key.value == value && key.name.starts_with(&stem)).map(|key| key.name.clone())
    };
    file.with_strings_changed(|whole| roots.iter().for_each(|root| replace_keys(whole, root, stored_name)))
}

/// `file`, with the values of these `keys` in place of their references.
pub fn reveal(file: &HostFile, keys: &[StoredKey]) -> Result<HostFile> {
    file.with_strings_changed(|whole| {
        for key in keys {
            dialect::rewrite_strings(whole, &|text| text.replace(&key_reference(&key.name), &key.value));
        }
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    #[test]
    fn keys_are_found_wherever_an_entry_holds_them_and_nothing_else_is() {
        let mut entry = json!({
            "command": "npx",
            "args": ["-y", "pkg@2026.8.31", "--api-key", "one1", "--token=two2", "-e", "DB_PASSWORD=three", "postgres://me:four@db/app"],
            "env": {"API_KEY": "five==", "REGION": "us-east-1", "TOKEN": "${TOKEN}", "OTHER_TOKEN": "$OTHER", "PASSWORD": ""},
            "transport": {"headers": {"Authorization": "Bearer sixsixsix", "Accept": "text/plain"}},
            "description": "token=seven777",
        });
        let mut found = Vec::new();
        visit_values(&mut entry, &mut |name, text| {
            found.extend(find_key(name, text).map(|(name, start)| format!("{name} {}", &text[start..])));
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

    /// Checks that `text` loses its key and nothing else, and gives it back with the key revealed.
    fn conceal_and_reveal(text: &str, is_toml: bool) -> String {
        let file = HostFile { text: text.into(), is_toml };
        let mut expected = file.value().unwrap();
        let value = std::mem::replace(
            &mut expected["s"]["db"]["env"]["PASSWORD"],
            key_reference("db.PASSWORD").into(),
        );
        let keys = [StoredKey { name: "db.PASSWORD".into(), value: value.as_str().unwrap().into() }];
        let concealed = conceal(&file, &[vec!["s"]], &keys).unwrap();
        assert_eq!(concealed.value().unwrap(), expected);
        let revealed = reveal(&concealed, &keys).unwrap();
        assert_eq!(revealed.value().unwrap(), file.value().unwrap());
        revealed.text
    }

    #[test]
    fn a_key_is_concealed_however_it_is_spelled() {
        conceal_and_reveal(r#"{"s": {"db": {"env": {"PASSWORD": "p\u00e4ss\/word"}}}}"#, false);
        conceal_and_reveal("s.db.env.PASSWORD = \"\"\"\nfirst\nsecond\"\"\"", true);
        let literal = "\u{feff}[s.db]\r\nenv = { PASSWORD = '$2b\\slash' } # mine\r\n";
        assert_eq!(conceal_and_reveal(literal, true), literal);
    }

    proptest! {
        #[test]
        fn a_string_that_equals_a_key_stays_and_the_file_comes_back_byte_for_byte(key in "[XY密\"\\\\'/]{4,6}") {
            let text = format!("\u{feff}// mine\n{:#}", json!({"s": {"db": {"env": {"USER": key, "PASSWORD": key}}}}));
            prop_assert_eq!(conceal_and_reveal(&text, false), text);
        }
    }
}
