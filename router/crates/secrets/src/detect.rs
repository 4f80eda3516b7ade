//! Telling which values of a config, and which arguments, are secret.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::Url;

use super::{Evidence, Secrets};

/// Anything shorter would also mask ordinary words and numbers.
const SHORTEST: usize = 4;
/// Masking takes a pass over the text for each value. No real entry comes near this many.
const MOST_VALUES: usize = 2_000;
/// How many `NAME=` before a value are read as names, as in `--env=TOKEN=abc`.
const NESTED_NAMES: usize = 8;

#[rustfmt::skip]
const SECRET_WORDS: [&str; 11] = [
    "secret", "password", "passwd", "passphrase", "credential", "authorization", "cookie", "apikey", "privatekey", "密码", "密钥",
];
/// With one of these before it, "key" usually names a column, a record or a project.
#[rustfmt::skip]
const KINDS_OF_KEY: [&str; 14] = [
    "idempotency", "project", "issue", "space", "object", "cache", "partition", "sort", "primary", "foreign", "row", "range",
    "shard", "routing",
];

impl Secrets {
    pub fn add(&mut self, secret: &str) {
        self.add_with(secret, Evidence::Name);
    }

    fn add_with(&mut self, secret: &str, evidence: Evidence) {
        // Stderr is masked line by line.
        for line in secret.lines().map(str::trim) {
            for form in spellings(line) {
                if form.len() >= SHORTEST && self.values.len() < MOST_VALUES {
                    let known = self.values.entry(form).or_insert(evidence);
                    *known = evidence.max(*known);
                }
            }
        }
    }

    fn add_if_token(&mut self, word: &str) {
        if looks_like_token(word) {
            self.add_with(word, Evidence::Looks);
        }
    }

    /// Adds whatever is secret in the value of a variable, flag or header called `name`.
    pub fn add_named(&mut self, name: &str, value: &str) {
        self.add_within(name, value, NESTED_NAMES);
    }

    fn add_within(&mut self, name: &str, value: &str, names_left: usize) {
        if is_secret_setting(name, value) {
            self.add(value);
            // "Bearer abc", "Basic abc".
            self.add(value.rsplit(' ').next().filter(|last| last.len() >= 8).unwrap_or_default());
        }
        let words = value.split(|c: char| c.is_whitespace() || "\"',;{}".contains(c));
        let mut previous = "";
        for word in words.filter(|word| !word.is_empty()) {
            let assignment = word.split_once('=').filter(|(_, value)| value.contains(|c| c != '='));
            if let Some(url) = url_in(word) {
                self.add_url(&url);
            } else if let Some((key, value)) = assignment.filter(|_| names_left > 0) {
                self.add_within(key, value, names_left - 1);
            } else if previous.eq_ignore_ascii_case("bearer")
                || (previous.starts_with('-') && is_secret_setting(previous, word))
            {
                self.add(word);
            } else {
                self.add_if_token(word);
            }
            previous = word;
        }
    }

    pub fn add_url(&mut self, url: &Url) {
        let escaped =
            url.query().unwrap_or_default().split('&').map(|pair| pair.split_once('=').unwrap_or(("", pair)));
        for (name, value) in escaped.map(|(name, value)| (name.into(), value.into())).chain(url.query_pairs())
        {
            if is_secret_name(&name) || looks_like_token(&value) {
                self.add(&value);
            } else if value.len() >= 8 {
                self.add_with(&value, Evidence::Looks);
            }
        }
        // With no password, the user name may be a token.
        let credential = url.password().unwrap_or(url.username());
        let is_sure = url.password().is_some() || looks_random(credential);
        let evidence = if is_sure { Evidence::Name } else { Evidence::Looks };
        self.add_with(credential, evidence);
        self.add_with(&percent_encoding::percent_decode_str(credential).decode_utf8_lossy(), evidence);
        url.path().split('/').for_each(|segment| self.add_if_token(segment));
    }

    /// Adds the values of `other` that are surely secret.
    pub fn extend(&mut self, other: &Self) {
        let sure = other.values.iter().filter(|(_, evidence)| **evidence == Evidence::Name);
        self.values.extend(sure.map(|(secret, evidence)| (secret.clone(), *evidence)));
    }
}

/// Whether the name or the form of a setting says that its `value` holds a secret. A random look is not enough.
pub fn is_surely_secret(name: &str, value: &str) -> bool {
    let mut found = Secrets::default();
    found.add_named(name, value);
    found.values.values().any(|evidence| *evidence == Evidence::Name)
        || Secrets::default().mask_record(value) != value
}

/// The ways in which a server may print `secret`, each also as it is stored: inside JSON, or JSON inside JSON.
fn spellings(secret: &str) -> Vec<String> {
    const IN_URL: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
    let in_json = escape_as_json(secret);
    let printed = [
        secret.to_owned(),
        utf8_percent_encode(secret, IN_URL).to_string(),
        // Python's `repr`, then the JSON of Go and of PHP.
        secret.replace('\\', r"\\").replace('\'', r"\'"),
        in_json.replace('&', r"\u0026").replace('<', r"\u003c").replace('>', r"\u003e"),
        in_json.replace('/', r"\/"),
        in_json,
    ];
    let nested = |form| std::iter::successors(Some(form), |form: &String| Some(escape_as_json(form))).take(3);
    printed.into_iter().flat_map(nested).collect()
}

fn escape_as_json(text: &str) -> String {
    let quoted = serde_json::Value::from(text).to_string();
    quoted[1..quoted.len() - 1].to_owned()
}

/// The URL that `word` is, or that it assigns to a name.
fn url_in(word: &str) -> Option<Url> {
    word.find("://")?;
    let assigned = word.split_once('=').filter(|(name, _)| !name.contains("://"));
    Url::parse(assigned.map_or(word, |(_, url)| url)).ok()
}

fn is_secret_setting(name: &str, value: &str) -> bool {
    is_secret_name(name)
        && (!names_a_kind_of_key(&toolsift_words::words(name)) || looks_random(value))
        && !is_path(value)
        && !["true", "false"].contains(&value)
}

/// Like [`is_secret_name`], less the names that tools use for other things.
pub(super) fn is_secret_argument(name: &str) -> bool {
    let words = toolsift_words::words(name);
    let joined = words.join("_");
    let is_cursor = ["page_token", "next_token"].iter().any(|end| joined.ends_with(end));
    is_secret_name(&joined) && joined != "key" && !is_cursor && !names_a_kind_of_key(&words)
}

fn names_a_kind_of_key(words: &[String]) -> bool {
    matches!(words, [.., kind, last] if last == "key" && KINDS_OF_KEY.contains(&kind.as_str()))
}

fn is_secret_name(name: &str) -> bool {
    let name = name.to_lowercase();
    let name = name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '_');
    let last_word = name.rsplit(['_', '-']).next().unwrap_or_default();
    SECRET_WORDS.iter().any(|hint| name.contains(hint))
        || name.ends_with("token")
        || ["key", "pass", "pwd", "pat", "auth", "bearer"].contains(&last_word)
}

fn is_path(value: &str) -> bool {
    value.contains(['/', '\\', '.']) && std::path::Path::new(value).exists()
}

/// Whether `word` is long and mixed, and is no package or file name.
fn looks_like_token(word: &str) -> bool {
    word.len() >= 12
        && is_mixed(word)
        && !word.starts_with(['-', '/', '.', '~', '@'])
        && !word.contains(['\\', '@'])
        && !is_path(word)
}

/// Whether `text` has a long, mixed run of letters and digits, or is a UUID. A host's name has neither.
pub fn looks_random(text: &str) -> bool {
    let mut runs = text.split(|c: char| !c.is_ascii_alphanumeric());
    runs.any(|run| run.len() >= 10 && is_mixed(run)) || uuid::Uuid::try_parse(text).is_ok()
}

/// Whether `word` has letters, and with them digits or many capitals.
fn is_mixed(word: &str) -> bool {
    let count = |kind: fn(&u8) -> bool| word.bytes().filter(kind).count();
    count(u8::is_ascii_alphabetic) > 0
        && (count(u8::is_ascii_digit) >= 2 || count(u8::is_ascii_uppercase) >= 6)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_argument_is_secret_unless_its_whole_ending_is_ordinary() {
        for name in ["page_access_token", "project_api_key", "objectStoragePassword"] {
            assert!(is_secret_argument(name), "{name}");
        }
        for name in ["key", "next_page_token", "nextToken", "projectKey", "partition_key"] {
            assert!(!is_secret_argument(name), "{name}");
        }
    }
}
