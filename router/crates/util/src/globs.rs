//! Matching tools' names against globs.

use std::collections::BTreeSet;

use globset::{GlobBuilder, GlobSet, GlobSetBuilder};
use serde::Deserialize;

const SPECIAL: [char; 7] = ['*', '?', '[', ']', '{', '}', '\\'];

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(try_from = "Vec<String>")]
pub struct Globs {
    sources: Vec<String>,
    set: GlobSet,
}

impl TryFrom<Vec<String>> for Globs {
    type Error = globset::Error;

    fn try_from(sources: Vec<String>) -> Result<Self, Self::Error> {
        let mut set = GlobSetBuilder::new();
        for source in &sources {
            set.add(GlobBuilder::new(&flatten(source.trim(), r"\\")).backslash_escape(true).build()?);
        }
        Ok(Self { set: set.build()?, sources })
    }
}

/// globset matches paths, where `/` is special, and on Windows `\` too. In a name each is a character
/// like any other. `backslash` is how the text writes one.
fn flatten(text: &str, backslash: &str) -> String {
    text.replace(backslash, "\u{1e}").replace('/', "\u{1f}").replace('\n', " ")
}

impl Globs {
    /// Whether any pattern matches any of the ways to write a tool's name.
    pub fn matches(&self, spellings: &[String]) -> bool {
        !self.sources.is_empty() && spellings.iter().any(|name| self.set.is_match(flatten(name, r"\")))
    }

    /// The patterns that match, in their order.
    pub fn matching(&self, spellings: &[String]) -> Vec<&str> {
        if self.sources.is_empty() {
            return Vec::new();
        }
        let found: BTreeSet<_> =
            spellings.iter().flat_map(|name| self.set.matches(flatten(name, r"\"))).collect();
        found.into_iter().map(|pattern| self.sources[pattern].as_str()).collect()
    }

    /// The pattern that matches `name` alone.
    pub fn literal(name: &str) -> String {
        let escaped: String =
            name.chars().flat_map(|c| SPECIAL.contains(&c).then_some('\\').into_iter().chain([c])).collect();
        // A pattern is trimmed before it is read.
        if name.trim() == name { escaped } else { format!("{{{}}}", escaped.replace(',', "\\,")) }
    }

    pub fn is_literal(pattern: &str) -> bool {
        !pattern.contains(SPECIAL)
    }

    /// The patterns that match none of `names`.
    pub fn unmatched<'a>(&self, names: impl Iterator<Item = &'a String>) -> Vec<&str> {
        let mut matched = vec![false; self.sources.len()];
        if !self.sources.is_empty() {
            names
                .flat_map(|name| self.set.matches(flatten(name, r"\")))
                .for_each(|pattern| matched[pattern] = true);
        }
        let unmatched = self.sources.iter().zip(matched).filter(|(_, matched)| !matched);
        unmatched.map(|(source, _)| source.as_str()).collect()
    }
}

/// Whether `text` fits a host's `pattern`, in which `*` stands for anything and all else for itself.
pub fn wildcard_matches(pattern: &str, text: &str) -> bool {
    let Some((start, later)) = pattern.split_once('*') else { return pattern == text };
    let (middle, end) = later.rsplit_once('*').unwrap_or(("", later));
    let rest = text.strip_prefix(start).and_then(|rest| rest.strip_suffix(end));
    rest.and_then(|rest| middle.split('*').try_fold(rest, |rest, part| Some(rest.split_once(part)?.1)))
        .is_some()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn a_literal_matches_its_name_alone(name in r"[a*?\[\]{},!/ 天\\]{1,5}", other in r"[a*, ]{1,3}") {
            let globs = Globs::try_from(vec![Globs::literal(&name)]).unwrap();
            prop_assert_eq!([&name, &other].map(|text| globs.matches(std::slice::from_ref(text))), [true, name == other]);
        }
    }
}
