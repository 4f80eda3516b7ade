//! An `envFile`. Its values are literal, as in VS Code: a shell's rules would cut `pa$sword` to `pa`.

/// One `NAME=value`.
#[derive(Debug, PartialEq)]
pub struct Assignment<'a> {
    pub name: &'a str,
    pub value: String,
    /// False in single quotes, where even `${NAME}` is literal.
    pub expands: bool,
}

/// The error is the number of a line that is no assignment. It is not quoted, since it may hold a secret.
pub fn parse(text: &str) -> Result<Vec<Assignment<'_>>, usize> {
    let (mut assignments, mut rest) = (Vec::new(), text.trim_start());
    while !rest.is_empty() {
        let mut end = end_of_line(rest);
        if !rest.starts_with('#') {
            let line_number = || text[..text.len() - rest.len()].matches('\n').count() + 1;
            let (name, _) = rest[..end].split_once(['=', ':']).ok_or_else(line_number)?;
            let value = rest[name.len() + 1..].trim_start_matches([' ', '\t']);
            let name = name.strip_prefix("export ").unwrap_or(name).trim();
            if name.is_empty() || !name.chars().all(|c| c.is_alphanumeric() || "_.-".contains(c)) {
                return Err(line_number());
            }
            let start = rest.len() - value.len();
            let assignment = match quoted(value) {
                Some((quote, inside)) => {
                    let after = start + inside.len() + 2;
                    end = after + end_of_line(&rest[after..]);
                    let inside = inside.replace("\r\n", "\n");
                    Assignment {
                        name,
                        value: if quote == '"' { unescape(&inside) } else { inside },
                        expands: quote != '\'',
                    }
                }
                None => {
                    Assignment { name, value: without_comment(&rest[..end], start).into(), expands: true }
                }
            };
            assignments.push(assignment);
        }
        rest = rest[end..].trim_start();
    }
    Ok(assignments)
}

fn end_of_line(text: &str) -> usize {
    text.find(['\r', '\n']).unwrap_or(text.len())
}

/// What `line` has from `start` on. A `#` starts a comment only after a space, since passwords have them too.
fn without_comment(line: &str, start: usize) -> &str {
    let comment = line
        .match_indices('#')
        .map(|(at, _)| at)
        .find(|&at| at >= start && line[..at].ends_with([' ', '\t']));
    line[start..comment.unwrap_or(line.len())].trim()
}

/// The quote that `value` starts with, and what is inside it, if it closes at the end of a line or before a comment.
fn quoted(value: &str) -> Option<(char, &str)> {
    let quote = value.chars().next().filter(|first| "\"'`".contains(*first))?;
    let (body, first_line) = (&value[1..], end_of_line(&value[1..]));
    let closes = |at: &usize| {
        let after = body[at + 1..].trim_start_matches([' ', '\t']);
        after.is_empty()
            || after.starts_with(['\r', '\n'])
            || (after.starts_with('#') && !body[at + 1..].starts_with('#'))
    };
    let is_escaped = |at: &usize| quote == '"' && (*at - body[..*at].trim_end_matches('\\').len()) % 2 == 1;
    let mut on_first_line = body[..first_line].match_indices(quote).map(|(at, _)| at);
    let end = on_first_line.clone().find(|at| !is_escaped(at) && closes(at));
    // "C:\temp\" ends at its last quote. Otherwise the value goes on, as a private key does.
    let end = end.or_else(|| on_first_line.next_back().filter(closes));
    let end = end
        .or_else(|| body.match_indices(quote).map(|(at, _)| at).find(|at| !is_escaped(at)).filter(closes))?;
    Some((quote, &body[..end]))
}

/// A backslash before anything else stays, as in a Windows path.
fn unescape(text: &str) -> String {
    let (mut plain, mut chars) = (String::new(), text.chars().peekable());
    while let Some(c) = chars.next() {
        match chars.next_if(|next| c == '\\' && "n\"\\$".contains(*next)) {
            Some('n') => plain.push('\n'),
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
        assert_eq!(parse("A=1\n\nhunter2\n"), Err(3));
    }
}
