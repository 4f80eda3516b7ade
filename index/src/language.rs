//! Telling English from other languages, which decides the model.
//!
//! A wrong "other" costs an English-only user a large download, so doubt means English.

use crate::{
    glossary::is_han,
    terms::{is_stop_word, is_unspaced, words},
};

/// Common words of Latin-script languages that are not also English words, codes or names.
#[rustfmt::skip]
const FOREIGN_WORDS: &[&str] = &[
    "aan", "adalah", "alle", "auf", "aus", "avec", "bitte", "cette", "che", "com", "como", "con", "dalam", "dans",
    "dari", "das", "de", "del", "della", "dem", "den", "dengan", "der", "des", "di", "die", "du", "een", "ein",
    "eine", "einen", "el", "en", "est", "esta", "este", "het", "ich", "il", "ini", "ist", "je", "la", "las", "le",
    "les", "meine", "mes", "meu", "mi", "mir", "mis", "mit", "moi", "mon", "naar", "nach", "nicht", "para", "por",
    "pour", "que", "quel", "quelle", "saya", "sur", "um", "uma", "un", "una", "und", "une", "untuk", "vom", "von",
    "voor", "wie", "yang", "zu", "zum", "zur",
];

/// Common characters that Japanese alone writes this way.
const JAPANESE_FORMS: &str = "気検読図駅円売発変関実広転対県続択録単様歴覧権処帰";

/// In the order of what it takes to read them.
#[derive(Debug, Clone, Copy, PartialEq, PartialOrd)]
pub(crate) enum Language {
    English,
    /// The English model reads it through the glossary.
    Chinese,
    Other,
}

impl Language {
    pub fn of(text: &str) -> Self {
        // Japanese has Chinese characters too, but hardly a phrase without kana.
        let count =
            |is_kind: fn(char) -> bool| text.chars().filter(|c| c.is_alphabetic() && is_kind(*c)).count();
        match is_foreign(text) {
            false => Self::English,
            true if text.contains(|c| JAPANESE_FORMS.contains(c)) => Self::Other,
            true if count(is_han) > 5 * count(|c| c > '\u{36f}' && c < '\u{ff00}' && !is_han(c)) => {
                Self::Chinese
            }
            true => Self::Other,
        }
    }
}

/// Domains, addresses, paths and identifiers are in no language, though "com" and "de" are words.
fn without_addresses(text: &str) -> String {
    let is_address =
        |run: &str| run.trim_matches(|c: char| !c.is_ascii_alphanumeric()).contains(['.', '@', '/', '_']);
    let runs = text.split_inclusive(|c: char| !c.is_ascii_graphic());
    runs.map(|run| if is_address(run) { run.trim_start_matches(|c: char| c.is_ascii_graphic()) } else { run })
        .collect()
}

/// Whether `text` is in a language other than English.
pub fn is_foreign(text: &str) -> bool {
    let (mut plain, mut english, mut other_script, mut markers) = (0.0, 0.0, 0.0, 0.0);
    for word in words(&without_addresses(text)).iter().filter(|word| word.chars().all(|c| !c.is_numeric())) {
        if word.starts_with(is_unspaced) {
            // About two characters make a word.
            other_script += word.chars().count() as f32 / 2.0;
        } else if word.chars().all(|c| c > '\u{36f}') && word.chars().count() > 1 {
            other_script += 1.0;
        } else if !word.is_ascii() || FOREIGN_WORDS.binary_search(&word.as_str()).is_ok() {
            markers += 1.0;
        } else {
            plain += 1.0;
            english += f32::from(word.len() > 1 && is_stop_word(word));
        }
    }
    // English grammar around a foreign name, as in "the weather in 北京", is still English.
    let by_script = other_script > 0.0 && other_script * if english > 0.0 { 1.0 } else { 3.0 } >= plain;
    let by_words = markers >= 2.0 && markers > 2.0 * english && markers * 5.0 >= plain;
    by_script || by_words
}

#[cfg(test)]
mod tests {
    #[test]
    fn tells_english_from_other_languages() {
        assert!(super::FOREIGN_WORDS.is_sorted());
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
            assert!(!super::is_foreign(english), "{english}");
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
            assert!(super::is_foreign(other), "{other}");
        }
    }

    #[test]
    fn tells_chinese_from_its_neighbours() {
        use super::Language::{self, Chinese, Other};
        let texts = [
            "列出 GitHub 的 pull request",
            "查看提交歷史",
            "天気予報",
            "내일 날씨 어때",
            "wie ist das Wetter",
        ];
        assert_eq!(texts.map(Language::of), [Chinese, Chinese, Other, Other, Other]);
    }
}
