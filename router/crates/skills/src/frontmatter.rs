//! Reads a skill's frontmatter, as people write it.

use anyhow::{Result, bail, ensure};
use serde_json::{Map, Value};
use toolsift_util::limits;

pub type Frontmatter = Map<String, Value>;

/// Splits the text of a `SKILL.md` into its frontmatter, which is empty if there is none, and its body.
pub fn split(text: &str) -> Result<(Frontmatter, &str)> {
    let text = text.trim_start_matches('\u{feff}').trim_start();
    let mut lines = text.split_inclusive('\n');
    let Some(opening) = lines.next().filter(|line| is_fence(line)) else {
        return Ok((Frontmatter::new(), text));
    };
    let mut end = opening.len();
    for line in lines {
        if is_fence(line) {
            return Ok((parse(&text[opening.len()..end]), &text[end + line.len()..]));
        }
        end += line.len();
        let limit = limits::FRONTMATTER_BYTES;
        ensure!(end <= limit, "its frontmatter is larger than the limit of {} KiB", limit >> 10);
    }
    bail!("its frontmatter has no closing ---")
}

fn is_fence(line: &str) -> bool {
    line.trim_end() == "---"
}

/// Parses YAML. Hosts accept frontmatter that is not valid YAML, most often for a colon in a description that has no
/// quotes. Each field is then read by itself, and one that is still invalid is taken as plain text.
fn parse(yaml: &str) -> Frontmatter {
    if let Ok(fields) = serde_saphyr::from_str(yaml) {
        return fields;
    }
    let starts_field = |line: &str| {
        let Some((key, _)) = line.split_once([':', '：']) else { return false };
        // A slip in indentation must not expose a skill that is only for the user.
        is_invocation_key(key) || (!key.is_empty() && key.trim_end().chars().all(is_key_character))
    };
    let mut fields = Frontmatter::new();
    let lines: Vec<_> = yaml.lines().collect();
    for field in lines.chunk_by(|_, next| !starts_field(next)).filter(|lines| starts_field(lines[0])) {
        let field = field.join("\n");
        if let Ok(parsed) = serde_saphyr::from_str::<Frontmatter>(&field) {
            fields.extend(parsed);
        } else if let Some((key, text)) = field.split_once([':', '：']) {
            let words: Vec<_> = text.split_whitespace().collect();
            fields.insert(key.trim_end().to_owned(), words.join(" ").trim_matches(['"', '\'']).into());
        }
    }
    fields
}

fn is_key_character(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '-' || c == '_'
}

fn is_invocation_key(key: &str) -> bool {
    key.to_lowercase().replace(['-', '_', ' ', '\t', '"', '\''], "") == "disablemodelinvocation"
}

/// Returns true if the frontmatter keeps the skill from models. Any value that does not clearly say no counts as yes.
pub fn is_only_for_user(frontmatter: &Frontmatter) -> bool {
    let says_yes = |value: &Value| match value {
        Value::Null | Value::Bool(false) => false,
        Value::String(text) => !["false", "no", "off"].contains(&text.trim().to_lowercase().as_str()),
        _ => true,
    };
    frontmatter.iter().any(|(key, value)| is_invocation_key(key) && says_yes(value))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_description_is_read_however_people_write_it() {
        for text in [
            "---\nname: a\ndescription: \"Use when: it rains\"\n---\nBody",
            "\u{feff}\n--- \r\nname: a\r\ndescription: Use when: it rains\r\n---\r\nBody",
            "---\ndescription: >-\n  Use when:\n  it rains\nargument-hint: [a] [b]\nname: a\n---\nBody",
            "---\n# note\nname：a\ndescription: Use when:\n\tit rains\nname: a\n---\nBody",
        ] {
            let (fields, body) = split(text).unwrap();
            assert_eq!([&fields["name"], &fields["description"]], ["a", "Use when: it rains"], "{text}");
            assert_eq!(body, "Body");
        }
    }

    #[test]
    fn a_skill_stays_hidden_even_if_its_other_fields_are_invalid() {
        let hides = |value| {
            let text = format!("---\ndescription: a: b\ndisable-model-invocation: {value}\n---\n");
            is_only_for_user(&split(&text).unwrap().0)
        };
        assert_eq!(
            ["true", "True # why", "'true'", "yes", "false", "no"].map(hides),
            [true, true, true, true, false, false]
        );
        for key in ["  disable-model-invocation", "\"disable-model-invocation\""] {
            let text = format!("---\ndescription: a: b\n{key}: true\n---\n");
            assert!(is_only_for_user(&split(&text).unwrap().0), "{key}");
        }
    }

    proptest! {
        #[test]
        fn the_body_survives_any_frontmatter(yaml in "[a-c:：&*\\[{>|'\" \t\n]{0,60}", body in "[a-z\n-]{0,20}") {
            let text = format!("---\n{yaml}\n---\n{body}");
            prop_assert_eq!(split(&text).unwrap().1, &body);
        }
    }
}
