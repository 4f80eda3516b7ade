//! Splits text and identifiers into words.
//!
//! This is apart from `toolsift-index` so that code which only reads names need not depend on a search engine.

use unicode_normalization::{UnicodeNormalization, char::is_combining_mark};
use unicode_script::{Script, UnicodeScript};

/// Whether `c` is from a script whose words are not told apart by spaces alone.
pub fn is_unspaced(c: char) -> bool {
    use Script::{Han, Hangul, Hiragana, Katakana, Khmer, Lao, Myanmar, Thai};
    !c.is_ascii()
        && (c == 'ー'
            || matches!(c.script(), Han | Hiragana | Katakana | Hangul | Thai | Lao | Khmer | Myanmar))
}

/// Lower-case words, with identifiers split. A run of unspaced script counts as one.
pub fn words(text: &str) -> Vec<String> {
    let chars: Vec<char> = if text.is_ascii() { text.chars().collect() } else { text.nfkc().collect() };
    let is_lower = |at: usize| chars.get(at).is_some_and(|c| c.is_lowercase());
    let mut words = Vec::new();
    let mut word = String::new();
    for (at, &c) in chars.iter().enumerate() {
        let in_word = c.is_alphanumeric() || (!c.is_ascii() && is_combining_mark(c));
        let ends_word = !word.is_empty() && {
            let previous = chars[at - 1];
            // "HTTPServer" splits and "URLs" does not.
            let starts_capitalised = previous.is_lowercase() || (is_lower(at + 1) && is_lower(at + 2));
            !in_word || is_unspaced(c) != is_unspaced(previous) || (c.is_uppercase() && starts_capitalised)
        };
        if ends_word {
            words.push(std::mem::take(&mut word));
        }
        if in_word {
            word.extend(c.to_lowercase());
        }
    }
    words.extend((!word.is_empty()).then_some(word));
    words
}
