//! Keeps secrets, such as API keys from the config, out of everything that toolsift stores or shows. No
//! other crate masks text.
//!
//! To *mask* a secret is to replace it with `***`. Text is masked once, on its way into a record or a
//! message. To *seal* a secret is to replace it with a hash, from which a process that knows the secret can
//! restore the text. Text that must be read back exactly, such as a tool definition or a result, is
//! [sealed](Secrets::seal) and not masked. A secret is *distinctive* if it cannot be mistaken for an
//! ordinary word or number.
//!
//! Start reading at [`Secrets`]. `detect.rs` decides which values are secrets.

mod arguments;
mod detect;
mod seal;

use std::{cmp::Reverse, collections::BTreeMap, ops::Range, sync::LazyLock};

pub use detect::is_surely_secret;
use detect::looks_random;
use regex::Regex;
pub use seal::has_seal;
use serde_json::Value;
use toolsift_util::text;

const MASK: &str = "***";

/// The set of secret values found in one server's entry, or in a whole config.
#[derive(Clone, Default, PartialEq)]
pub struct Secrets {
    values: BTreeMap<String, SecretEvidence>,
}

/// The reason why a value is treated as a secret. A later variant is stronger evidence.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum SecretEvidence {
    /// The value only looks like a token, so it is masked only in text from the server whose entry contains
    /// the value.
    Appearance,
    /// The value's name, or its position (such as the password of a URL), marks the value as a secret.
    Name,
}

impl std::fmt::Debug for Secrets {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(MASK)
    }
}

impl Secrets {
    pub fn is_empty(&self) -> bool {
        self.values.is_empty()
    }

    /// Replaces every known secret in `text` with `***`. A secret that could be an ordinary word or number
    /// is masked only where it is not part of a longer word.
    pub fn mask(&self, text: &str) -> String {
        replace(text, &self.spans(text, |_, _| true), |_| MASK.into())
    }

    /// Masks only the secrets that cannot be ordinary words or numbers. Use this for a server's messages,
    /// which a model or a person must still be able to understand.
    pub fn mask_distinctive(&self, text: &str) -> String {
        replace(text, &self.distinctive_spans(text), |_| MASK.into())
    }

    /// Masks every known secret, and also any credential with a recognizable format, such as `Bearer …` or
    /// `ghp_…`. Use this for text that is stored or sent elsewhere.
    pub fn mask_record(&self, text: &str) -> String {
        static FORMS: LazyLock<Regex> = LazyLock::new(|| {
            let introduced = r#"((?i-u:bearer |authorization"?: ?"?basic |(?:token|secret|password|api_?key)"?[=:] ?"?))[^ \t\r\n&"']{6,}"#;
            let in_url = r#"(://[^/:@\s"',]+:)[^/@\s"]+(@)"#;
            let prefixed =
                r"(?-u:\b)(?:sk-|ghp_|gho_|github_pat_|glpat-|xox[abp]-|AKIA|eyJ)[0-9A-Za-z_.-]{16,}";
            text::regex(&format!("{introduced}|{in_url}|{prefixed}"))
        });
        // Known secrets are masked first, since a format's pattern may match only a part of a known secret
        // and leave the rest visible.
        FORMS.replace_all(&self.mask(text), "${1}${2}***${3}").into_owned()
    }

    /// Returns true if text that a person wrote, such as a search query, may contain a secret. There is no
    /// way to tell which word of a sentence is a password, so any mention of a password counts.
    pub fn may_contain_secret(&self, words: &str) -> bool {
        let lowercase = words.to_lowercase();
        let mentions = |names: &[&str]| names.iter().any(|name| lowercase.contains(name));
        mentions(&["password", "passwd", "passphrase", "passcode", "pwd", "密码", "密碼", "口令"])
            || (mentions(&["token", "key", "secret", "credential", "密钥", "令牌"]) && looks_random(words))
            || self.mask_record(words) != words
    }

    /// Returns the byte ranges in `text` of the secrets that cannot be ordinary words or numbers.
    pub fn distinctive_spans(&self, text: &str) -> Vec<Range<usize>> {
        self.spans(text, is_distinctive)
    }

    /// Returns the byte ranges in `text` of the secrets that `wanted` selects, sorted and without overlaps.
    fn spans(&self, text: &str, wanted: impl Fn(&str, SecretEvidence) -> bool) -> Vec<Range<usize>> {
        let mut spans = Vec::new();
        for (secret, evidence) in &self.values {
            if text.contains(secret) && wanted(secret, *evidence) {
                let must_stand_alone = is_ordinary(secret);
                let found = occurrences(text, secret);
                spans.extend(found.filter(|span| !must_stand_alone || stands_alone(text, span)));
            }
        }
        without_overlaps(spans)
    }
}

fn occurrences<'a>(text: &'a str, needle: &'a str) -> impl Iterator<Item = Range<usize>> + 'a {
    memchr::memmem::find_iter(text.as_bytes(), needle).map(|start| start..start + needle.len())
}

/// Sorts byte ranges, and drops each range that overlaps an earlier range. Of two ranges with the same
/// start, the longer is kept.
fn without_overlaps(mut spans: Vec<Range<usize>>) -> Vec<Range<usize>> {
    spans.sort_unstable_by_key(|span| (span.start, Reverse(span.end)));
    spans.dedup_by(|later, earlier| later.start < earlier.end);
    spans
}

/// Applies `mask` to every string, number and field name in a JSON value.
pub fn mask_strings(value: &mut Value, mask: &dyn Fn(&str) -> String) {
    match value {
        Value::String(text) => *text = mask(text),
        Value::Number(number) if mask(number.as_str()) != number.as_str() => *value = MASK.into(),
        Value::Array(items) => items.iter_mut().for_each(|item| mask_strings(item, mask)),
        Value::Object(fields) => {
            fields.values_mut().for_each(|field| mask_strings(field, mask));
            *fields = std::mem::take(fields).into_iter().map(|(name, field)| (mask(&name), field)).collect();
        }
        _ => {}
    }
}

/// Returns true if `secret` is a short word or number, which could appear in a text by coincidence.
fn is_ordinary(secret: &str) -> bool {
    secret.len() <= 8 && (secret.chars().all(char::is_alphabetic) || secret.parse::<f64>().is_ok())
}

fn is_distinctive(secret: &str, evidence: SecretEvidence) -> bool {
    match evidence {
        SecretEvidence::Appearance => looks_random(secret),
        SecretEvidence::Name => !is_ordinary(secret),
    }
}

fn stands_alone(text: &str, span: &Range<usize>) -> bool {
    let is_in_word = |c: char| c.is_ascii_alphanumeric();
    !text[..span.start].ends_with(is_in_word) && !text[span.end..].starts_with(is_in_word)
}

/// Returns `text` with each of the sorted `spans` replaced by what `substitute` returns for the span's
/// text.
fn replace(text: &str, spans: &[Range<usize>], substitute: impl Fn(&str) -> String) -> String {
    let mut replaced = String::with_capacity(text.len());
    let mut position = 0;
    for span in spans {
        replaced.push_str(&text[position..span.start]);
        replaced.push_str(&substitute(&text[span.clone()]));
        position = span.end;
    }
    replaced + &text[position..]
}

#[cfg(test)]
mod tests {
    use toolsift_protocol::wire::Json;

    use super::*;

    fn secrets_in(name: &str, value: &str) -> Secrets {
        let mut secrets = Secrets::default();
        secrets.add_named(name, value);
        secrets
    }

    #[test]
    fn a_known_format_masks_the_credential_and_nothing_around_it() {
        let secrets = Secrets::default();
        assert_eq!(secrets.mask_record("Authorization: Basic dTpwYXNz"), "Authorization: Basic ***");
        assert_eq!(secrets.mask_record("see https://me:pw@h.test"), "see https://me:***@h.test");
        let row = r#"{"site":"https://acme.com","seats":500,"owner":"bob@acme.com"}"#;
        assert_eq!(secrets.mask_record(row), row);
    }

    #[test]
    fn a_password_that_is_a_word_is_masked_only_where_it_stands_alone() {
        let secrets = secrets_in("DB_PASSWORD", "test");
        assert_eq!(secrets.mask("the latest is test."), "the latest is ***.");
        assert_eq!(secrets.mask_distinctive("no table test"), "no table test");
    }

    #[test]
    fn an_approver_sees_a_word_that_is_also_a_password() {
        let mut secrets = secrets_in("POSTGRES_PASSWORD", "postgres");
        secrets.add_named("PIN_SECRET", "471147114711");
        let sent = Json::parse(r#"{"sql":"DROP DATABASE postgres","pin":471147114711}"#).unwrap();
        let shown = secrets.mask_exact_arguments(&sent).unwrap();
        assert_eq!(shown.text(), r#"{"sql":"DROP DATABASE postgres","pin":"***"}"#);
    }

    #[test]
    fn an_ordinary_word_in_a_url_is_not_masked_in_a_servers_message() {
        let secrets = secrets_in("", "https://h.test/mcp?toolsets=repositories&token=opensesame");
        assert_eq!(secrets.mask_distinctive("list_repositories opensesame"), "list_repositories ***");
    }

    #[test]
    fn masks_credentials_and_leaves_what_explains_an_error() {
        for (name, value, printed, shown) in [
            ("API_KEY", "hunter", "bad key hunter", "bad key ***"),
            ("Authorization", "Bearer abcdefgh", "got abcdefgh", "got ***"),
            ("", "--token=sesame", "--token=sesame", "--token=***"),
            ("", "postgres://me:p%40ss!@db/app", "p@ss! at db/app", "*** at db/app"),
            (
                "",
                "https://h.test/s/k3j4h5g6f7d8s9/mcp?k=abcdefghi",
                "/s/k3j4h5g6f7d8s9/mcp?k=abcdefghi",
                "/s/***/mcp?k=***",
            ),
            ("HEADERS", r#"{"Authorization": "Bearer opensesame"}"#, "opensesame", "***"),
            ("PRIVATE_KEY", "first line\nsecond line", "second line", "***"),
            ("", "mcp-server-git", "mcp-server-git not found", "mcp-server-git not found"),
            ("", "/data/2026/projects", "no /data/2026/projects", "no /data/2026/projects"),
            ("PASS1", r#"it's"odd"#, r#"'it\'s"odd'"#, "'***'"),
            ("PASS", r#"p4"ss\w0rd"#, r#"\"p4\\\"ss\\\\w0rd\""#, r#"\"***\""#),
            ("PASS", "Xk29&pQz/77", r"Xk29\u0026pQz/77 Xk29&pQz\/77 Xk29%26pQz%2F77", "*** *** ***"),
            ("PARTITION_KEY", "customer_id", "by customer_id", "by customer_id"),
            ("COSMOS_PRIMARY_KEY", "k3j4h5g6f7d8s9", "k3j4h5g6f7d8s9", "***"),
            ("MAX_TOKENS", "4096", "4096", "4096"),
        ] {
            assert_eq!(secrets_in(name, value).mask(printed), shown, "{value}");
        }
    }
}
