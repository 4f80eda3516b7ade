//! Detects whether a text is in English, Chinese or another language. Typo correction and the lists of words
//! apply only to English and, through the glossary, to Chinese. Doubtful text counts as English.

use crate::{
    glossary::is_han,
    terms::{is_stop_word, is_unspaced, words},
};

/// Common words of other Latin-script languages that are not also English words, codes or names. The list is
/// sorted for binary search.
#[rustfmt::skip]
const FOREIGN_WORDS: &[&str] = &[
    "aan", "adalah", "alle", "auf", "aus", "avec", "bitte", "cette", "che", "com", "como", "con", "dalam", "dans",
    "dari", "das", "de", "del", "della", "dem", "den", "dengan", "der", "des", "di", "die", "du", "een", "ein",
    "eine", "einen", "el", "en", "est", "esta", "este", "het", "ich", "il", "ini", "ist", "je", "la", "las", "le",
    "les", "meine", "mes", "meu", "mi", "mir", "mis", "mit", "moi", "mon", "naar", "nach", "nicht", "para", "por",
    "pour", "que", "quel", "quelle", "saya", "sur", "um", "uma", "un", "una", "und", "une", "untuk", "vom", "von",
    "voor", "wie", "yang", "zu", "zum", "zur",
];

/// Common characters whose forms occur in Japanese but not in Chinese.
const JAPANESE_FORMS: &str = "気検読図駅円売発変関実広転対県続択録単様歴覧権処帰";

/// The language of a text, as far as keyword search depends on it.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Language {
    English,
    /// Chinese, which keyword search also matches in English, through the glossary.
    Chinese,
    Other,
}

impl Language {
    pub fn detect(text: &str) -> Self {
        if !is_foreign(text) {
            return Self::English;
        }
        // Japanese uses Chinese characters too, but almost every Japanese phrase also has kana.
        let letters = || text.chars().filter(|c| c.is_alphabetic());
        let han = letters().filter(|&c| is_han(c)).count();
        let other_script = letters().filter(|&c| c > '\u{36f}' && c < '\u{ff00}' && !is_han(c)).count();
        let is_chinese = han > 5 * other_script && !text.contains(|c| JAPANESE_FORMS.contains(c));
        if is_chinese { Self::Chinese } else { Self::Other }
    }
}

/// Removes domains, email addresses, paths and identifiers from `text`. They belong to no language, although
/// parts such as "com" and "de" look like foreign words.
fn without_addresses(text: &str) -> String {
    let is_address =
        |run: &str| run.trim_matches(|c: char| !c.is_ascii_alphanumeric()).contains(['.', '@', '/', '_']);
    let runs = text.split_inclusive(|c: char| !c.is_ascii_graphic());
    runs.map(|run| if is_address(run) { run.trim_start_matches(|c: char| c.is_ascii_graphic()) } else { run })
        .collect()
}

/// Returns true if `text` is in a language other than English.
pub fn is_foreign(text: &str) -> bool {
    let (mut plain, mut english, mut other_script, mut foreign_words) = (0.0, 0.0, 0.0, 0.0);
    for word in words(&without_addresses(text)).iter().filter(|word| word.chars().all(|c| !c.is_numeric())) {
        if word.starts_with(is_unspaced) {
            // In a script without spaces, an average word has about two characters.
            other_script += word.chars().count() as f32 / 2.0;
        } else if word.chars().all(|c| c > '\u{36f}') && word.chars().count() > 1 {
            other_script += 1.0;
        } else if !word.is_ascii() || FOREIGN_WORDS.binary_search(&word.as_str()).is_ok() {
            foreign_words += 1.0;
        } else {
            plain += 1.0;
            english += f32::from(word.len() > 1 && is_stop_word(word));
        }
    }
    // An English sentence around a foreign name, such as "the weather in 北京", still counts as English.
    let by_script = other_script > 0.0 && other_script * if english > 0.0 { 1.0 } else { 3.0 } >= plain;
    let by_words = foreign_words >= 2.0 && foreign_words > 2.0 * english && foreign_words * 5.0 >= plain;
    by_script || by_words
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tells_english_from_other_languages() {
        assert!(FOREIGN_WORDS.is_sorted());
        for english in [
            "git log",
            "compare prices amazon.com ebay.com",
            "mail jan@web.de, (la.mer@il.com)",
            "the weather in 北京",
            "book a café in São Paulo",
            "fly to Rio de Janeiro",
            "compute π",
            "🍕",
            "",
        ] {
            assert!(!is_foreign(english), "{english}");
        }
        for other in [
            "查看提交历史",
            "列出 GitHub 的 pull request",
            "покажи историю",
            "ファイルを読む",
            "Zeige mir die letzten Änderungen",
            "quelle heure est-il à Paris",
            "muestra el contenido del archivo",
        ] {
            assert!(is_foreign(other), "{other}");
        }
    }

    #[test]
    fn tells_chinese_from_japanese_korean_and_other_languages() {
        use Language::{Chinese, Other};
        assert_eq!(["列出 GitHub 的 pull request", "查看提交歷史"].map(Language::detect), [Chinese; 2]);
        assert_eq!(["天気予報", "내일 날씨 어때", "wie ist das Wetter"].map(Language::detect), [Other; 3]);
    }
}
