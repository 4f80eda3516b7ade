//! The parser of an entry's `envFile`. As in VS Code, a `$` without a brace is literal, because a shell's
//! rules would shorten `pa$sword` to `pa`.

use super::document::line_number;

/// One `NAME=value` of an env file.
#[derive(Debug, PartialEq)]
pub struct Assignment<'a> {
    pub name: &'a str,
    pub value: String,
    /// True if `${NAME}` in the value is to be expanded. It is false for a value in single quotes.
    pub expands: bool,
}

/// Parses an env file. The error is the number of a line that is not an assignment. The error does not
/// quote the line, because the line may hold a secret.
pub fn parse(text: &str) -> Result<Vec<Assignment<'_>>, usize> {
    let mut assignments = Vec::new();
    let mut rest = text.trim_start();
    while !rest.is_empty() {
        let mut end = end_of_line(rest);
        if !rest.starts_with('#') {
            let this_line = || line_number(text, text.len() - rest.len());
            let (name, _) = rest[..end].split_once(['=', ':']).ok_or_else(this_line)?;
            let value = rest[name.len() + 1..].trim_start_matches([' ', '\t']);
            let name = name.strip_prefix("export ").unwrap_or(name).trim();
            if name.is_empty() || !name.chars().all(|c| c.is_alphanumeric() || "_.-".contains(c)) {
                return Err(this_line());
            }
            let start = rest.len() - value.len();
            if let Some((quote, inside)) = quoted(value) {
                let after_quote = start + inside.len() + 2;
                end = after_quote + end_of_line(&rest[after_quote..]);
                let inside = inside.replace("\r\n", "\n");
                let value = if quote == '"' { unescape(&inside) } else { inside };
                assignments.push(Assignment { name, value, expands: quote != '\'' });
            } else {
                let value = without_comment(&rest[..end], start).to_owned();
                assignments.push(Assignment { name, value, expands: true });
            }
        }
        rest = rest[end..].trim_start();
    }
    Ok(assignments)
}

fn end_of_line(text: &str) -> usize {
    text.find(['\r', '\n']).unwrap_or(text.len())
}

/// Returns an unquoted value, from the offset `start` in its line up to any comment. A `#` starts a comment
/// only after a space or a tab, because passwords contain `#` too.
fn without_comment(line: &str, start: usize) -> &str {
    let mut hashes = line.match_indices('#').map(|(offset, _)| offset);
    let comment = hashes.find(|&offset| offset >= start && line[..offset].ends_with([' ', '\t']));
    line[start..comment.unwrap_or(line.len())].trim()
}

/// Returns the quote character and the content of a quoted value. A value counts as quoted only if its
/// closing quote is followed by the end of the line or by a comment.
fn quoted(value: &str) -> Option<(char, &str)> {
    let quote = value.chars().next().filter(|first| "\"'`".contains(*first))?;
    let body = &value[1..];
    let closes = |offset: &usize| {
        let after = body[offset + 1..].trim_start_matches([' ', '\t']);
        let is_comment = after.starts_with('#') && !body[offset + 1..].starts_with('#');
        after.is_empty() || after.starts_with(['\r', '\n']) || is_comment
    };
    let backslashes_before = |offset: usize| offset - body[..offset].trim_end_matches('\\').len();
    let is_unescaped = |offset: &usize| quote != '"' || backslashes_before(*offset).is_multiple_of(2);
    let quotes_before = |end: usize| body[..end].match_indices(quote).map(|(offset, _)| offset);
    let line_end = end_of_line(body);
    let end = quotes_before(line_end)
        .filter(is_unescaped)
        .find(closes)
        // A Windows path such as "C:\temp\" ends at the line's last quote, though that quote looks escaped.
        .or_else(|| quotes_before(line_end).next_back().filter(closes))
        // A value may span several lines, as a private key does.
        .or_else(|| quotes_before(body.len()).find(is_unescaped).filter(closes))?;
    Some((quote, &body[..end]))
}

/// Replaces the escapes `\n`, `\"`, `\\` and `\$`. Any other backslash stays, so that Windows paths work.
fn unescape(text: &str) -> String {
    let mut plain = String::new();
    let mut chars = text.chars().peekable();
    while let Some(c) = chars.next() {
        match chars.next_if(|next| c == '\\' && "n\"\\$".contains(*next)) {
            Some('n') => plain.push('\n'),
            // `$${` keeps the later expansion of variables from replacing an escaped `${`.
            Some('$') if chars.peek() == Some(&'{') => plain.push_str("$$"),
            escaped => plain.push(escaped.unwrap_or(c)),
        }
    }
    plain
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_is_read_as_it_is_typed() {
        for (line, expected) in [
            ("V=a#b # why", "a#b"),
            ("export V = two words  ", "two words"),
            ("V= # none", ""),
            ("V=#1", "#1"),
            ("V: x=1", "x=1"),
            ("V='it's'", "it's"),
            ("V=\"a # b\" # \"c\"", "a # b"),
            ("V=\"a\"b", "\"a\"b"),
            ("V=\"unclosed", "\"unclosed"),
            (r#"V="C:\Users\me\""#, r"C:\Users\me\"),
            (r#"V="a\nb \"c\" \$d""#, "a\nb \"c\" $d"),
            ("V=\"one\r\ntwo\"", "one\ntwo"),
        ] {
            let text = format!("# first\r\n{line}\r\n\r\nNEXT=\"1\"");
            let read: Vec<_> = parse(&text).unwrap().into_iter().map(|one| (one.name, one.value)).collect();
            assert_eq!(read, [("V", expected.into()), ("NEXT", "1".into())], "{line}");
        }
    }

    #[test]
    fn a_line_that_is_no_assignment_is_reported_by_its_number() {
        assert_eq!(parse("A=1\n\nhunter2\n"), Err(3));
    }
}
