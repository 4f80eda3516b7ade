//! Decides which config values and which tool arguments are secrets.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use url::Url;

use super::{SecretEvidence, Secrets};

/// The length of the shortest value that is treated as a secret. Masking a shorter value would also hide
/// ordinary words and numbers.
const MIN_SECRET_BYTES: usize = 4;
/// The most secret values that are collected, since masking scans the text once for each value. No real
/// server entry comes near this number.
const MAX_SECRETS: usize = 2_000;
/// The most nested `NAME=` prefixes that are unwrapped to reach a value. `--env=TOKEN=abc` has two.
const MAX_NESTED_NAMES: usize = 8;

/// A setting or argument whose name contains one of these words is taken to hold a secret.
#[rustfmt::skip]
const SECRET_WORDS: [&str; 11] = [
    "secret", "password", "passwd", "passphrase", "credential", "authorization", "cookie", "apikey", "privatekey", "密码", "密钥",
];
/// Words that make a following "key" harmless: a name such as `partition_key` usually refers to a column, a
/// record or a project, and not to a credential.
#[rustfmt::skip]
const KINDS_OF_KEY: [&str; 14] = [
    "idempotency", "project", "issue", "space", "object", "cache", "partition", "sort", "primary", "foreign", "row", "range",
    "shard", "routing",
];

impl Secrets {
    /// Adds a value that is known to be a secret.
    pub fn add(&mut self, secret: &str) {
        self.add_with(secret, SecretEvidence::Name);
    }

    fn add_with(&mut self, secret: &str, evidence: SecretEvidence) {
        // Each line of a secret is added separately, because a server's stderr is masked line by line.
        for line in secret.lines().map(str::trim) {
            for form in spellings(line) {
                if form.len() >= MIN_SECRET_BYTES && self.values.len() < MAX_SECRETS {
                    let known = self.values.entry(form).or_insert(evidence);
                    *known = evidence.max(*known);
                }
            }
        }
    }

    fn add_if_token(&mut self, word: &str) {
        if looks_like_token(word) {
            self.add_with(word, SecretEvidence::Appearance);
        }
    }

    /// Adds the secrets found in `value`, which belongs to the environment variable, flag or header `name`.
    pub fn add_named(&mut self, name: &str, value: &str) {
        self.add_within(name, value, MAX_NESTED_NAMES);
    }

    fn add_within(&mut self, name: &str, value: &str, names_left: usize) {
        if is_secret_setting(name, value) {
            self.add(value);
            // In a value such as "Bearer abc" or "Basic abc", the last word is a secret by itself too.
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

    /// Adds the secrets in a URL: its credentials, its long or secret query values, and any path segment
    /// that looks like a token.
    pub fn add_url(&mut self, url: &Url) {
        // A server may print a query value with or without percent-encoding, so both forms are added.
        let pairs = url.query().unwrap_or_default().split('&');
        let pairs = pairs.map(|pair| pair.split_once('=').unwrap_or(("", pair)));
        let encoded = pairs.map(|(name, value)| (name.into(), value.into()));
        for (name, value) in encoded.chain(url.query_pairs()) {
            if is_secret_name(&name) || looks_like_token(&value) {
                self.add(&value);
            } else if value.len() >= 8 {
                self.add_with(&value, SecretEvidence::Appearance);
            }
        }
        // In a URL with no password, the user name may be an access token.
        let credential = url.password().unwrap_or(url.username());
        let is_sure = url.password().is_some() || looks_random(credential);
        let evidence = if is_sure { SecretEvidence::Name } else { SecretEvidence::Appearance };
        self.add_with(credential, evidence);
        self.add_with(&percent_encoding::percent_decode_str(credential).decode_utf8_lossy(), evidence);
        url.path().split('/').for_each(|segment| self.add_if_token(segment));
    }

    /// Adds the values of `other` that are certainly secrets, and skips the values that only look like
    /// tokens.
    pub fn extend(&mut self, other: &Self) {
        let sure = other.values.iter().filter(|(_, evidence)| **evidence == SecretEvidence::Name);
        self.values.extend(sure.map(|(secret, evidence)| (secret.clone(), *evidence)));
    }
}

/// Returns true if a setting's name, or a known credential format in its `value`, shows that the value
/// holds a secret. A value that merely looks random does not count.
pub fn is_surely_secret(name: &str, value: &str) -> bool {
    let mut found = Secrets::default();
    found.add_named(name, value);
    found.values.values().any(|evidence| *evidence == SecretEvidence::Name)
        || Secrets::default().mask_record(value) != value
}

/// Returns the forms in which a server may print `secret`, such as percent-encoded or JSON-escaped. Each
/// form is also escaped once and twice more, as it would be inside stored JSON.
fn spellings(secret: &str) -> Vec<String> {
    const IN_URL: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
    let in_json = escape_as_json(secret);
    let printed = [
        secret.to_owned(),
        utf8_percent_encode(secret, IN_URL).to_string(),
        // These are the escapes of Python's `repr`, Go's JSON encoder and PHP's JSON encoder, in that
        // order.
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

/// Parses `word` as a URL, or as `NAME=URL`.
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

/// Returns true if a tool argument called `name` holds a secret. Names that tools commonly use for other
/// things, such as `key` and `page_token`, do not count.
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

/// Returns true if `word` looks like an access token: it is long, mixes letters with digits or capitals,
/// and is not a flag, a package name or a path.
fn looks_like_token(word: &str) -> bool {
    word.len() >= 12
        && is_mixed(word)
        && !word.starts_with(['-', '/', '.', '~', '@'])
        && !word.contains(['\\', '@'])
        && !is_path(word)
}

/// Returns true if `text` is a UUID, or has a long alphanumeric run that mixes letters with digits or
/// capitals. An ordinary domain name does not pass this test.
pub(super) fn looks_random(text: &str) -> bool {
    let mut runs = text.split(|c: char| !c.is_ascii_alphanumeric());
    runs.any(|run| run.len() >= 10 && is_mixed(run)) || uuid::Uuid::try_parse(text).is_ok()
}

/// Returns true if `word` has a letter, and also at least two digits or six capitals.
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
