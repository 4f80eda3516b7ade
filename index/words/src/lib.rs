//! Splits text and identifiers into words.
//!
//! This crate is separate from `toolsift-index`, so that code which only splits names does not depend on a
//! search engine.

use unicode_normalization::{UnicodeNormalization, char::is_combining_mark};
use unicode_script::{Script, UnicodeScript};

/// Returns true if `c` belongs to a script, such as Chinese or Thai, in which spaces do not mark every word
/// boundary.
pub fn is_unspaced(c: char) -> bool {
    use Script::{Han, Hangul, Hiragana, Katakana, Khmer, Lao, Myanmar, Thai};
    !c.is_ascii()
        && (c == 'ー'
            || matches!(c.script(), Han | Hiragana | Katakana | Hangul | Thai | Lao | Khmer | Myanmar))
}

/// Splits `text` into lower-case words, also inside identifiers such as `readFile` and `git_log`. A run of
/// characters in a script without spaces, such as Chinese, counts as one word.
pub fn words(text: &str) -> Vec<String> {
    let chars: Vec<char> = if text.is_ascii() { text.chars().collect() } else { text.nfkc().collect() };
    let is_lower = |position: usize| chars.get(position).is_some_and(|c| c.is_lowercase());
    let mut words = Vec::new();
    let mut word = String::new();
    for (position, &c) in chars.iter().enumerate() {
        let in_word = c.is_alphanumeric() || (!c.is_ascii() && is_combining_mark(c));
        let ends_word = !word.is_empty() && {
            let previous = chars[position - 1];
            // An acronym ends only before two lower-case letters, so that "HTTPServer" is split and "URLs" is
            // not.
            let starts_capitalised =
                previous.is_lowercase() || (is_lower(position + 1) && is_lower(position + 2));
            !in_word || is_unspaced(c) != is_unspaced(previous) || (c.is_uppercase() && starts_capitalised)
        };
        if ends_word {
            words.push(std::mem::take(&mut word));
        }
        if in_word {
            word.extend(c.to_lowercase());
        }
    }
    if !word.is_empty() {
        words.push(word);
    }
    words
}
