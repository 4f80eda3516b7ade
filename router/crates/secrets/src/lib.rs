//! Keeping secrets out of what toolsift stores or shows. All masking is done here.
//!
//! A value is masked once, on its way into a record or a message, and is shown as it is from then on.
//! What must come back whole, such as a server's definitions or a result, is [sealed](Secrets::seal) instead.

mod arguments;
mod detect;
mod seal;

use std::{cmp::Reverse, collections::BTreeMap, ops::Range, sync::LazyLock};

pub use detect::is_surely_secret;
use detect::looks_random;
use regex::Regex;
pub use seal::has_seal;
use serde_json::Value;

const MASK: &str = "***";

/// The secret values of one server's entry, or of a whole config.
#[derive(Clone, Default, PartialEq)]
pub struct Secrets {
    values: BTreeMap<String, Evidence>,
}

/// Why a value is taken for a secret.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Evidence {
    /// It only looks like a token. It is masked in what its own server says, and nowhere else.
    Looks,
    /// Its name or its place says so.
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

    /// Masks every secret. One that could be an ordinary word or number is masked only where it stands alone.
    pub fn mask(&self, text: &str) -> String {
        replace(text, &self.spans(text, |_, _| true), |_| MASK.into())
    }

    /// Masks only what cannot be ordinary text. This is for a server's own words, which a model or a person must understand.
    pub fn mask_distinctive(&self, text: &str) -> String {
        replace(text, &self.distinctive_spans(text), |_| MASK.into())
    }

    /// Masks every secret, and anyone's credentials that are known by their form. This is for text that is stored or sent on.
    pub fn mask_record(&self, text: &str) -> String {
        static FORMS: LazyLock<Regex> = LazyLock::new(|| {
            let introduced = r#"((?i-u:bearer |authorization"?: ?"?basic |(?:token|secret|password|api_?key)"?[=:] ?"?))[^ \t\r\n&"']{6,}"#;
            let in_url = r#"(://[^/:@\s"',]+:)[^/@\s"]+(@)"#;
            let prefixed =
                r"(?-u:\b)(?:sk-|ghp_|gho_|github_pat_|glpat-|xox[abp]-|AKIA|eyJ)[0-9A-Za-z_.-]{16,}";
            Regex::new(&format!("{introduced}|{in_url}|{prefixed}")).expect("this pattern is valid")
        });
        // The known values go first, since a form may cover only a part of one.
        FORMS.replace_all(&self.mask(text), "${1}${2}***${3}").into_owned()
    }

    /// Whether a person's own words may hold a secret. Nothing tells which word of a sentence is
    /// the password, so it is enough that they speak of one.
    pub fn may_be_in(&self, words: &str) -> bool {
        let lowercase = words.to_lowercase();
        let speaks_of = |names: &[&str]| names.iter().any(|name| lowercase.contains(name));
        speaks_of(&["password", "passwd", "passphrase", "passcode", "pwd", "密码", "密碼", "口令"])
            || (speaks_of(&["token", "key", "secret", "credential", "密钥", "令牌"]) && looks_random(words))
            || self.mask_record(words) != words
    }

    /// Where the secrets are that cannot be ordinary text.
    pub fn distinctive_spans(&self, text: &str) -> Vec<Range<usize>> {
        self.spans(text, is_distinctive)
    }

    /// Where the `wanted` secrets are, in order and without overlaps. The longest wins.
    fn spans(&self, text: &str, wanted: impl Fn(&str, Evidence) -> bool) -> Vec<Range<usize>> {
        let mut spans = Vec::new();
        for (secret, evidence) in &self.values {
            if !text.contains(secret) || !wanted(secret, *evidence) {
                continue;
            }
            let found = memchr::memmem::find_iter(text.as_bytes(), secret).map(|at| at..at + secret.len());
            let must_stand_alone = is_ordinary(secret);
            spans.extend(found.filter(|span| !must_stand_alone || stands_alone(text, span)));
        }
        spans.sort_unstable_by_key(|span| (span.start, Reverse(span.end)));
        spans.dedup_by(|later, earlier| later.start < earlier.end);
        spans
    }
}

/// Applies `mask` to each string and number in `value`, and to the names of its fields.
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

/// Whether `secret` could be a word or a number that has nothing to do with it.
fn is_ordinary(secret: &str) -> bool {
    secret.len() <= 8 && (secret.chars().all(char::is_alphabetic) || secret.parse::<f64>().is_ok())
}

fn is_distinctive(secret: &str, evidence: Evidence) -> bool {
    match evidence {
        Evidence::Looks => looks_random(secret),
        Evidence::Name => !is_ordinary(secret),
    }
}

fn stands_alone(text: &str, span: &Range<usize>) -> bool {
    let is_in_word = |c: char| c.is_ascii_alphanumeric();
    !text[..span.start].ends_with(is_in_word) && !text[span.end..].starts_with(is_in_word)
}

fn replace(text: &str, spans: &[Range<usize>], substitute: impl Fn(&str) -> String) -> String {
    let mut replaced = String::with_capacity(text.len());
    let mut at = 0;
    for span in spans {
        replaced.push_str(&text[at..span.start]);
        replaced.push_str(&substitute(&text[span.clone()]));
        at = span.end;
    }
    replaced + &text[at..]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_form_masks_a_credential_and_nothing_around_it() {
        let secrets = Secrets::default();
        assert_eq!(secrets.mask_record("Authorization: Basic dTpwYXNz"), "Authorization: Basic ***");
        assert_eq!(secrets.mask_record("see https://me:pw@h.test"), "see https://me:***@h.test");
        let row = r#"{"site":"https://acme.com","seats":500,"owner":"bob@acme.com"}"#;
        assert_eq!(secrets.mask_record(row), row);
    }

    #[test]
    fn a_password_that_is_a_word_is_masked_only_where_it_stands_alone() {
        let mut secrets = Secrets::default();
        secrets.add_named("DB_PASSWORD", "test");
        assert_eq!(secrets.mask("the latest is test."), "the latest is ***.");
        assert_eq!(secrets.mask_distinctive("no table test"), "no table test");
    }

    #[test]
    fn an_approver_sees_a_word_that_is_also_a_password() {
        let mut secrets = Secrets::default();
        secrets.add_named("POSTGRES_PASSWORD", "postgres");
        secrets.add_named("PIN_SECRET", "471147114711");
        let sent =
            toolsift_protocol::wire::Json::parse(r#"{"sql":"DROP DATABASE postgres","pin":471147114711}"#)
                .unwrap();
        let shown = secrets.mask_exact_arguments(&sent).unwrap();
        assert_eq!(shown.text(), r#"{"sql":"DROP DATABASE postgres","pin":"***"}"#);
    }

    #[test]
    fn an_ordinary_word_in_a_url_stays_in_a_servers_words() {
        let mut secrets = Secrets::default();
        secrets.add_named("", "https://h.test/mcp?toolsets=repositories&token=opensesame");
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
            let mut secrets = Secrets::default();
            secrets.add_named(name, value);
            assert_eq!(secrets.mask(printed), shown, "{value}");
        }
    }
}
