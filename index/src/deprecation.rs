//! Finds the tools whose descriptions say that they are deprecated, and the tools that replace them.

use std::{collections::HashMap, sync::LazyLock};

use regex::Regex;

use crate::{Document, query::pattern};

/// Matches a notice, in lower-case text, that the tool itself is deprecated. The pattern does not match
/// remarks about a deprecated parameter, or about deprecated things that the tool finds.
static NOTICE: LazyLock<Regex> = LazyLock::new(|| {
    pattern(concat!(
        r"(?:^[^a-z]*|[.!\n] *|[\[(*] *|(?:tool|endpoint|method|function|this) (?:is|has been) (?:now )?)deprecated",
        r"(?: *[\]).,:;*!—-]| *$|\n| use | alias| in | and | since )",
        r"|(?:^|[\[(（【。]|工具|接口)(?:已废弃|已弃用|即将下线|已廢棄|已棄用)",
    ))
});

/// Matches a phrase such as "use `read_text`", and captures the name of the replacement tool.
static SUCCESSOR: LazyLock<Regex> = LazyLock::new(|| {
    let lead = "(?i-u:use|prefer|call|favou?r of|replaced by|superseded by|alias (?:of|for))|请用|使用|改用";
    pattern(&format!(r#"(?:{lead}) *(?:the )?[`'"*]*([0-9A-Za-z_.-]*[0-9A-Za-z])"#))
});

/// Returns the deprecated documents of one group, whose positions are `members`. Each comes with the position
/// of the successor that its notice names, if any.
pub(crate) fn find(documents: &[Document], members: &[usize]) -> Vec<(usize, Option<usize>)> {
    let notice = |member: usize| {
        let description = &documents[member].description;
        let lower = description.to_ascii_lowercase();
        // A docstring's parameter list is skipped, because a notice there is about a parameter.
        let headings = ["args:", "arguments:", "parameters:", ":param"];
        let end = headings.iter().filter_map(|heading| lower.find(heading)).min().unwrap_or(lower.len());
        Some((member, &description[NOTICE.find(&lower[..end])?.start()..]))
    };
    let notices: HashMap<_, _> = members.iter().copied().filter_map(notice).collect();
    let current = members.iter().filter(|member| !notices.is_empty() && !notices.contains_key(member));
    let current: HashMap<_, _> = current.map(|&member| (documents[member].name.as_str(), member)).collect();
    let successor =
        |notice| SUCCESSOR.captures_iter(notice).find_map(|found| current.get(&found[1]).copied());
    notices.into_iter().map(|(member, notice)| (member, successor(notice))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_notice_about_the_tool_itself_marks_it_deprecated() {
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
            let tools =
                [Document::example("read", description), Document::example("read_text", "Reads text")];
            let found = find(&tools, &[0, 1]);
            assert_eq!(found.first().map(|(_, successor)| *successor), expected, "{description}");
        }
    }
}
