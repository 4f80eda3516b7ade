//! Making outside text safe and short enough to show.

use std::path::Path;

use anyhow::{Context, bail};

/// Controls, and the marks that reorder text on screen.
fn is_unprintable(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Unicode's default ignorables, which take no room on screen, less the three that emoji and Persian need.
fn is_invisible(c: char) -> bool {
    matches!(c as u32, 0xad | 0x34f | 0x61c | 0x115f..=0x1160 | 0x17b4..=0x17b5 | 0x180b..=0x180f | 0x200b | 0x200e..=0x200f
        | 0x2060..=0x206f | 0x3164 | 0xfe00..=0xfe0e | 0xfeff | 0xffa0 | 0xfff0..=0xfff8 | 0x1bca0..=0x1bca3
        | 0x1d173..=0x1d17a | 0xe0000..=0xe0fff)
}

/// `text` on one line, so that it can neither forge a line of a reply nor drive a terminal.
pub fn one_line(text: &str) -> String {
    excerpt(text, usize::MAX)
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| c.is_whitespace() || is_unprintable(c)).filter(|word| !word.is_empty())
}

/// Compact JSON with every unprintable character escaped. It parses back to the same value.
pub fn printable_json(value: &impl serde::Serialize) -> String {
    // Inside strings these are escaped already; here they are a relayed value's layout.
    escape_unprintable(&serde_json::to_string(value).unwrap_or_default().replace(['\n', '\r', '\t'], " "))
}

/// `json` with every unprintable or invisible character escaped, but for its line breaks.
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

/// An [`excerpt`] of `value` as JSON, in a time that does not grow with the value.
pub fn json_excerpt(value: &impl serde::Serialize, bytes: usize) -> String {
    let mut start = std::io::Cursor::new(vec![0; 2 * bytes].into_boxed_slice());
    let _ = serde_json::to_writer(&mut start, value);
    excerpt(&String::from_utf8_lossy(&start.get_ref()[..start.position() as usize]), bytes)
}

/// [`one_line`], cut to at most `bytes` with an ellipsis.
pub fn excerpt(text: &str, bytes: usize) -> String {
    let mut line = String::new();
    // One word at a time, since `text` may be megabytes long.
    for word in words(text) {
        line.extend([
            if line.is_empty() { "" } else { " " },
            &word[..word.ceil_char_boundary(bytes.saturating_add(1))],
        ]);
        if line.len() > bytes {
            break;
        }
    }
    if line.len() > bytes {
        let end = line.floor_char_boundary(bytes.saturating_sub('…'.len_utf8()));
        let word_end = line[..end].rfind(' ').filter(|space| end - space < 16);
        line.truncate(word_end.unwrap_or(end));
        line.push('…');
    }
    line
}

/// Cuts `text` after `bytes`, if it is longer, and says how long it was. What is kept stays exactly as it is.
pub fn cut(text: &mut String, bytes: usize) {
    let whole = text.len();
    if whole > bytes {
        text.truncate(text.floor_char_boundary(bytes));
        text.push_str(&format!("… ({whole} bytes in all)"));
    }
}

/// An [`excerpt`] of the first sentence.
pub fn summary(text: &str, bytes: usize) -> String {
    let line = one_line(text);
    let ends = [line.find(". ").map(|at| at + 1), line.find('。').map(|at| at + '。'.len_utf8())];
    // A very short first sentence is usually a label or an abbreviation.
    let end = ends.into_iter().flatten().filter(|&end| end > 20).min();
    excerpt(&line[..end.unwrap_or(line.len())], bytes)
}

/// As in "1 line" and "2 lines".
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// A time in milliseconds since 1970, as RFC 3339 writes it.
pub fn timestamp(millis: i64) -> String {
    /// The end of the year 9999, past which there is no such form.
    const LATEST: i64 = 253_402_300_799_999;
    let since = std::time::Duration::from_millis(millis.clamp(0, LATEST) as u64);
    humantime::format_rfc3339_millis(std::time::UNIX_EPOCH + since).to_string()
}

/// The candidates most like `wanted`, best first.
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
    let mut scored: Vec<_> =
        candidates.into_iter().map(|c| (likeness(c), c)).filter(|(s, _)| *s >= 0.5).collect();
    scored.sort_by(|a, b| b.0.total_cmp(&a.0));
    scored.into_iter().take(count).map(|(_, candidate)| candidate).collect()
}

/// "; did you mean …?", or nothing.
pub fn did_you_mean<'a>(wanted: &str, candidates: impl IntoIterator<Item = &'a str>) -> String {
    let nearest = nearest(wanted, candidates, 1);
    nearest.first().map(|name| format!("; did you mean \"{name}\"?")).unwrap_or_default()
}

/// Reads a file that a user saved: UTF-8, or UTF-16 with its byte-order mark.
pub fn read_file(path: &Path) -> anyhow::Result<String> {
    let bytes = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    let (text, _, malformed) = encoding_rs::UTF_8.decode(&bytes);
    if malformed || text.contains('\0') {
        let line = text.lines().position(|line| line.contains(['\u{fffd}', '\0'])).unwrap_or(0) + 1;
        bail!("{}:{line}: this is not UTF-8 text; save the file as UTF-8", path.display());
    }
    Ok(text.into_owned())
}

/// `bytes` as UTF-8, without a copy unless some must be replaced.
pub fn from_bytes(bytes: Vec<u8>) -> String {
    String::from_utf8(bytes).unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned())
}

/// An error and its causes on one line, without those that only repeat.
pub fn chain(error: &(dyn std::error::Error + 'static)) -> String {
    let mut line = error.to_string();
    for cause in std::iter::successors(error.source(), |cause| cause.source()).map(ToString::to_string) {
        if !line.contains(&cause) {
            line = format!("{line}: {cause}");
        }
    }
    line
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
