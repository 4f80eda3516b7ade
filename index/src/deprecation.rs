//! Tools that say they are deprecated, and what replaces them.

use std::{collections::HashMap, sync::LazyLock};

use regex::Regex;

use crate::{Document, query::pattern};

/// Said of the tool itself, not of a parameter or of what the tool finds. Matches lower-case text.
static NOTICE: LazyLock<Regex> = LazyLock::new(|| {
    pattern(concat!(
        r"(?:^[^a-z]*|[.!\n] *|[\[(*] *|(?:tool|endpoint|method|function|this) (?:is|has been) (?:now )?)deprecated",
        r"(?: *[\]).,:;*!—-]| *$|\n| use | alias| in | and | since )",
        r"|(?:^|[\[(（【。]|工具|接口)(?:已废弃|已弃用|即将下线|已廢棄|已棄用)",
    ))
});

static SUCCESSOR: LazyLock<Regex> = LazyLock::new(|| {
    let lead = "(?i-u:use|prefer|call|favou?r of|replaced by|superseded by|alias (?:of|for))|请用|使用|改用";
    pattern(&format!(r#"(?:{lead}) *(?:the )?[`'"*]*([0-9A-Za-z_.-]*[0-9A-Za-z])"#))
});

/// The deprecated among `members`, which are one group, each with the successor that it names.
pub(crate) fn find(documents: &[Document], members: &[usize]) -> Vec<(usize, Option<usize>)> {
    let notice_at = |member: usize| {
        let description = documents[member].description.to_ascii_lowercase();
        // A docstring goes on to its parameters, which have notices of their own.
        let own =
            ["args:", "arguments:", "parameters:", ":param"].iter().filter_map(|list| description.find(list));
        Some(NOTICE.find(&description[..own.min().unwrap_or(description.len())])?.start())
    };
    let deprecated: HashMap<_, _> =
        members.iter().filter_map(|&member| Some((member, notice_at(member)?))).collect();
    let current = members.iter().filter(|member| !deprecated.is_empty() && !deprecated.contains_key(member));
    let current: HashMap<_, _> = current.map(|&member| (documents[member].name.as_str(), member)).collect();
    let successor =
        |notice| SUCCESSOR.captures_iter(notice).find_map(|found| current.get(&found[1]).copied());
    deprecated
        .iter()
        .map(|(&member, &at)| (member, successor(&documents[member].description[at..])))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_notice_is_told_from_other_uses_of_the_word() {
        for (description, expected) in [
            ("Reads a file. DEPRECATED: Use read_text instead.", Some(Some(1))),
            ("[Deprecated] Reads a file", Some(None)),
            ("This tool is deprecated in favour of `read_text`", Some(Some(1))),
            ("读取文件（已废弃，请用 read_text）", Some(Some(1))),
            ("Deprecated: use the id. See read_text for more", Some(None)),
            ("Reads. Args: mode: (deprecated) use read_text", None),
            ("Finds deprecated APIs. Deprecated ones are listed first", None),
            ("Reads a file. The mode parameter is deprecated.", None),
        ] {
            let tool = |name: &str, text: &str| Document {
                name: name.into(),
                description: text.into(),
                ..Document::default()
            };
            let found = find(&[tool("read", description), tool("read_text", "Reads text")], &[0, 1]);
            assert_eq!(found.first().map(|(_, successor)| *successor), expected, "{description}");
        }
    }
}
