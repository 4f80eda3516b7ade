//! Moving an entry's keys into the keychain, and writing them back.

use anyhow::Result;
use serde_json::Value;

use super::SERVERS;
use crate::{
    config::{Editable, KEYCHAIN_REFERENCE, Member, dialect},
    platform::keychain,
    secrets, wire,
};

/// A key in the keychain.
#[derive(Clone, PartialEq)]
pub struct StoredKey {
    pub name: String,
    pub value: String,
}

impl StoredKey {
    fn reference(&self) -> String {
        format!("{KEYCHAIN_REFERENCE}{}}}", self.name)
    }

    /// The value as it stands between double quotes, in JSON and in TOML.
    fn escaped(&self) -> String {
        let quoted = Value::from(self.value.as_str()).to_string();
        quoted[1..quoted.len() - 1].to_owned()
    }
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
    let is_reference =
        text[start..].starts_with('$') || ["${", "{env:", "{file:"].iter().any(|form| text.contains(form));
    let is_key = secrets::is_surely_secret(name, text) || secrets::is_surely_secret(name, &text[start..]);
    (is_key && !is_reference && start < text.len()).then_some((name, start))
}

/// How many keys the servers of `config` have in plain text.
pub fn count_plain(config: &Editable) -> Result<usize> {
    let mut count = 0;
    for mut server in config.members(SERVERS)? {
        visit_values(&mut server.value, &mut |name, text| {
            count += usize::from(find_key(name, text).is_some())
        });
    }
    Ok(count)
}

/// Stores the keys of `config`'s servers in the keychain, and leaves references in their place.
pub fn move_to_keychain(config: &mut Editable) -> Result<Vec<StoredKey>> {
    let mut outcomes = Vec::new();
    for server in config.members(SERVERS)? {
        let mut entry = server.value.clone();
        visit_values(&mut entry, &mut |name, text| {
            let Some((name, start)) = find_key(name, text) else { return };
            let stored = store(&format!("{}.{}", server.key, name.trim_start_matches('-')), &text[start..]);
            if let Ok(key) = &stored {
                text.replace_range(start.., &key.reference());
            }
            outcomes.push(stored);
        });
        write_changes(config, &[SERVERS, &[&server.key]].concat(), &server.value, &entry)?;
    }
    outcomes.into_iter().collect()
}

/// Stores `value` under a name like `wanted`, and never over another value.
fn store(wanted: &str, value: &str) -> Result<StoredKey> {
    let stem = keychain::nearest_name(wanted);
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

/// Rewrites only the values that differ, so that the comments around them stay.
fn write_changes(config: &mut Editable, path: &[&str], old: &Value, new: &Value) -> Result<()> {
    for (key, value) in wire::fields(new).filter(|(key, value)| old[key] != **value) {
        if value.is_object() {
            write_changes(config, &[path, &[key]].concat(), &old[key], value)?;
        } else {
            config.set(path, key, value.clone())?;
        }
    }
    Ok(())
}

/// Reads these keys. One that has been removed from the keychain is left out.
pub fn read(names: &[String]) -> Result<Vec<StoredKey>> {
    let mut keys = Vec::new();
    for name in names {
        keys.extend(keychain::get(name)?.map(|value| StoredKey { name: name.clone(), value }));
    }
    Ok(keys)
}

/// The text of a host's file, with a reference wherever a string ends in one of the `keys`.
pub fn conceal(text: &str, keys: &[StoredKey]) -> String {
    // One key may be the end of another.
    let mut keys = keys.to_vec();
    keys.sort_by_key(|key| std::cmp::Reverse(key.value.len()));
    let mut text = text.to_owned();
    for key in keys {
        for quote in ['"', '\''] {
            text = text.replace(&format!("{}{quote}", key.escaped()), &format!("{}{quote}", key.reference()));
        }
    }
    text
}

/// Undoes [`conceal`].
pub fn reveal(text: &str, keys: &[StoredKey]) -> String {
    keys.iter().fold(text.to_owned(), |text, key| text.replace(&key.reference(), &key.escaped()))
}

/// `server` with the values of these `keys` in place of their references.
pub fn reveal_in(mut server: Member, keys: &[StoredKey]) -> Member {
    for key in keys {
        dialect::rewrite_strings(&mut server.value, &|text| text.replace(&key.reference(), &key.value));
    }
    Member { text: reveal(&server.text, keys), ..server }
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

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_concealed_file_has_no_key_and_is_revealed_whole(values in prop::collection::vec("[XY密\"\\\\'\n]{4,6}Z", 1..4)) {
            let text = json!({"env": values}).to_string();
            let key = |(number, value): (usize, &String)| StoredKey { name: format!("k{number}"), value: value.clone() };
            let keys: Vec<_> = values.iter().enumerate().map(key).collect();
            let concealed = conceal(&text, &keys);
            prop_assert!(!concealed.contains('Z'));
            prop_assert_eq!(reveal(&concealed, &keys), text);
        }
    }
}
