//! Formats text for people and models. Above all, makes untrusted text safe and short enough to show.

use std::path::Path;

use anyhow::{Context, bail};

/// Returns true for control characters, Unicode line separators, and the bidirectional marks that reorder
/// text on screen.
fn is_unprintable(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Returns true for Unicode's default-ignorable characters, which are invisible on screen. The three that
/// emoji and Persian need (U+200C, U+200D and U+FE0F) are excluded.
fn is_invisible(c: char) -> bool {
    matches!(c as u32, 0xad | 0x34f | 0x61c | 0x115f..=0x1160 | 0x17b4..=0x17b5 | 0x180b..=0x180f | 0x200b | 0x200e..=0x200f
        | 0x2060..=0x206f | 0x3164 | 0xfe00..=0xfe0e | 0xfeff | 0xffa0 | 0xfff0..=0xfff8 | 0x1bca0..=0x1bca3
        | 0x1d173..=0x1d17a | 0xe0000..=0xe0fff)
}

/// Collapses each run of whitespace and control characters to one space, so that untrusted text can neither
/// forge a line of a reply nor send escape codes to a terminal.
pub fn one_line(text: &str) -> String {
    excerpt(text, usize::MAX)
}

/// The characters with which a spreadsheet's formula can start.
const FORMULA_STARTS: [char; 4] = ['=', '+', '-', '@'];

/// Escapes a CSV cell, so that no spreadsheet runs the cell as a formula.
pub fn escape_formula(cell: &str) -> String {
    let cell = one_line(cell);
    if cell.starts_with(FORMULA_STARTS) { format!("'{cell}") } else { cell }
}

/// Removes the quote that [`escape_formula`] adds.
pub fn unescape_formula(cell: &str) -> &str {
    cell.strip_prefix('\'').filter(|rest| rest.starts_with(FORMULA_STARTS)).unwrap_or(cell)
}

/// Serializes `value` as compact JSON with every unprintable character escaped. The JSON parses back to the
/// same value.
pub fn printable_json(value: &impl serde::Serialize) -> String {
    // A raw line break or tab can only be indentation in a relayed JSON text, since JSON strings escape
    // these characters. So a space can replace it.
    escape_unprintable(&serde_json::to_string(value).unwrap_or_default().replace(['\n', '\r', '\t'], " "))
}

/// Replaces every unprintable or invisible character in `json`, except line feeds, with a `\uXXXX` escape.
pub fn escape_unprintable(json: &str) -> String {
    let mut printable = String::with_capacity(json.len());
    for c in json.chars() {
        match c {
            ' '..='~' => printable.push(c),
            c if (is_unprintable(c) && c != '\n') || is_invisible(c) => {
                printable.extend(c.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")))
            }
            c => printable.push(c),
        }
    }
    printable
}

/// Returns the start of `value`'s JSON, on one line of at most `bytes`. Serializing stops early, so a huge
/// value costs no more than a small value.
pub fn json_excerpt(value: &impl serde::Serialize, bytes: usize) -> String {
    let mut start = std::io::Cursor::new(vec![0; 2 * bytes].into_boxed_slice());
    let _ = serde_json::to_writer(&mut start, value);
    excerpt(&String::from_utf8_lossy(&start.get_ref()[..start.position() as usize]), bytes)
}

/// Returns `text` on one line with no control characters, truncated with an ellipsis to at most `bytes`.
pub fn excerpt(text: &str, bytes: usize) -> String {
    let mut line = String::new();
    // The text may be megabytes long, so words are copied only until the limit is passed.
    for word in text.split(|c: char| c.is_whitespace() || is_unprintable(c)).filter(|word| !word.is_empty()) {
        let separator = if line.is_empty() { "" } else { " " };
        line.extend([separator, &word[..word.ceil_char_boundary(bytes.saturating_add(1))]]);
        if line.len() > bytes {
            let end = line.floor_char_boundary(bytes.saturating_sub('…'.len_utf8()));
            let word_end = line[..end].rfind(' ').filter(|space| end - space < 16);
            line.truncate(word_end.unwrap_or(end));
            return line + "…";
        }
    }
    line
}

/// Truncates `text` to `bytes`, if it is longer, and appends a note with the original length. The part that
/// remains is not changed in any way.
pub fn truncate_with_note(text: &mut String, bytes: usize) {
    let whole = text.len();
    if whole > bytes {
        text.truncate(text.floor_char_boundary(bytes));
        text.push_str(&format!("… ({whole} bytes in all)"));
    }
}

/// Returns the first sentence of `text`, on one line of at most `bytes`.
pub fn first_sentence(text: &str, bytes: usize) -> String {
    let line = one_line(text);
    let ends = [line.find(". ").map(|stop| stop + 1), line.find('。').map(|stop| stop + '。'.len_utf8())];
    // If the first full stop is in the first 20 bytes, it usually ends a label or an abbreviation, and the text
    // is then not cut at a full stop of that kind.
    let end = ends.into_iter().flatten().filter(|&end| end > 20).min();
    excerpt(&line[..end.unwrap_or(line.len())], bytes)
}

/// Formats a number with a singular or plural noun, as in "1 line" and "2 lines".
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// Formats a Unix time in milliseconds as an RFC 3339 timestamp.
pub fn timestamp(millis: i64) -> String {
    /// The last millisecond of the year 9999. RFC 3339 cannot express a later time.
    const LATEST: i64 = 253_402_300_799_999;
    let since = std::time::Duration::from_millis(millis.clamp(0, LATEST) as u64);
    humantime::format_rfc3339_millis(std::time::UNIX_EPOCH + since).to_string()
}

/// Returns up to `count` of the `candidates` that are spelled most like `wanted`, best first. A candidate
/// such as `server__tool` is also compared without its server prefix.
pub fn nearest<'a>(
    wanted: &str,
    candidates: impl IntoIterator<Item = &'a str>,
    count: usize,
) -> Vec<&'a str> {
    let wanted = excerpt(wanted, 200).to_lowercase();
    let likeness = |candidate: &str| {
        let candidate = candidate[..candidate.floor_char_boundary(400)].to_lowercase();
        let unprefixed = candidate.split_once("__").map_or("", |(_, rest)| rest);
        let like = |text| strsim::normalized_damerau_levenshtein(&wanted, text);
        like(&candidate).max(like(unprefixed))
    };
    let mut scored: Vec<_> = candidates.into_iter().map(|name| (likeness(name), name)).collect();
    scored.retain(|(score, _)| *score >= 0.5);
    scored.sort_by(|a, b| b.0.total_cmp(&a.0));
    scored.into_iter().take(count).map(|(_, candidate)| candidate).collect()
}

/// Returns the text `; did you mean "NAME"?` for the candidate most like `wanted`, or an empty string if no
/// candidate is close.
pub fn did_you_mean<'a>(wanted: &str, candidates: impl IntoIterator<Item = &'a str>) -> String {
    let nearest = nearest(wanted, candidates, 1);
    nearest.first().map(|name| format!("; did you mean \"{name}\"?")).unwrap_or_default()
}

/// Reads a text file that a user saved, in UTF-8 or in UTF-16 with a byte-order mark.
pub fn read_file(path: &Path) -> anyhow::Result<String> {
    let bytes = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    decode_file(&bytes)
        .or_else(|line| bail!("{}:{line}: this is not UTF-8 text; save the file as UTF-8", path.display()))
}

/// Decodes a text file as [`read_file`] does. An error is the number of the first line that is not text.
pub fn decode_file(bytes: &[u8]) -> Result<String, usize> {
    let (text, _, malformed) = encoding_rs::UTF_8.decode(bytes);
    if malformed || text.contains('\0') {
        return Err(text.lines().position(|line| line.contains(['\u{fffd}', '\0'])).unwrap_or(0) + 1);
    }
    Ok(text.into_owned())
}

/// Converts `bytes` to a string, replacing invalid UTF-8. Valid UTF-8 is not copied.
pub fn from_bytes(bytes: Vec<u8>) -> String {
    String::from_utf8(bytes).unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned())
}

/// Formats an error and its causes on one line, skipping each cause whose message is already in the line.
pub fn error_chain(error: &(dyn std::error::Error + 'static)) -> String {
    let mut line = error.to_string();
    for cause in std::iter::successors(error.source(), |cause| cause.source()).map(ToString::to_string) {
        if !line.contains(&cause) {
            line = format!("{line}: {cause}");
        }
    }
    line
}

/// Compiles a regular expression that is written in the source code. Panics if the expression is invalid.
pub fn regex(pattern: &str) -> regex::Regex {
    regex::Regex::new(pattern).expect("a pattern in the source code is valid")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn every_ignorable_character_is_escaped() {
        let ignorable =
            regex::Regex::new(r"[\p{Default_Ignorable_Code_Point}--[\u{200c}\u{200d}\u{fe0f}]]").unwrap();
        assert_eq!(ignorable.find(&escape_unprintable(&String::from_iter('\0'..='\u{e1000}'))), None);
    }

    proptest! {
        #[test]
        fn an_excerpt_is_one_short_printable_line(text in "(?s).{0,200}", bytes in 3..100usize) {
            let excerpt = excerpt(&text, bytes);
            prop_assert!(excerpt.len() <= bytes && !excerpt.contains(is_unprintable));
        }

        #[test]
        fn printable_json_reads_back(text in "[\\x00-\\xff\u{2028}\u{202e}\u{200b}\u{e0041}天]{0,40}") {
            let json = printable_json(&text);
            prop_assert!(!json.contains(is_unprintable) && !json.contains(is_invisible));
            prop_assert_eq!(serde_json::from_str::<String>(&json).unwrap(), text);
        }
    }
}
