//! Matches tool names against glob patterns.

use std::collections::BTreeSet;

use globset::{GlobBuilder, GlobSet, GlobSetBuilder};
use serde::Deserialize;

const SPECIAL: [char; 7] = ['*', '?', '[', ']', '{', '}', '\\'];

/// A compiled list of glob patterns from the config, such as the patterns of an `allow` or `deny` rule.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(try_from = "Vec<String>")]
pub struct Globs {
    /// The patterns as the user wrote them.
    sources: Vec<String>,
    set: GlobSet,
}

impl TryFrom<Vec<String>> for Globs {
    type Error = globset::Error;

    fn try_from(sources: Vec<String>) -> Result<Self, Self::Error> {
        let mut set = GlobSetBuilder::new();
        for source in &sources {
            set.add(GlobBuilder::new(&hide_separators(source.trim(), r"\\")).backslash_escape(true).build()?);
        }
        Ok(Self { set: set.build()?, sources })
    }
}

/// Replaces `/` and `\` with control characters, because globset treats them as path separators, while in a
/// tool's name they are ordinary characters. `backslash` is how `text` spells a backslash: doubled in a
/// pattern, and single in a name.
fn hide_separators(text: &str, backslash: &str) -> String {
    text.replace(backslash, "\u{1e}").replace('/', "\u{1f}").replace('\n', " ")
}

impl Globs {
    /// Returns true if any pattern matches any of `spellings`, the different ways to write one tool's name.
    pub fn matches(&self, spellings: &[String]) -> bool {
        !self.sources.is_empty()
            && spellings.iter().any(|name| self.set.is_match(hide_separators(name, r"\")))
    }

    /// Returns the patterns that match any of a tool's `spellings`, in the order in which they were
    /// written.
    pub fn matching(&self, spellings: &[String]) -> Vec<&str> {
        let indices = self.matching_indices(spellings.iter());
        indices.into_iter().map(|index| self.sources[index].as_str()).collect()
    }

    fn matching_indices<'a>(&self, names: impl Iterator<Item = &'a String>) -> BTreeSet<usize> {
        if self.sources.is_empty() {
            return BTreeSet::new();
        }
        names.flat_map(|name| self.set.matches(hide_separators(name, r"\"))).collect()
    }

    /// Returns a glob pattern that matches exactly `name` and nothing else.
    pub fn literal(name: &str) -> String {
        let escaped: String =
            name.chars().flat_map(|c| SPECIAL.contains(&c).then_some('\\').into_iter().chain([c])).collect();
        // Patterns are trimmed before they are compiled, so braces protect a name's outer whitespace.
        if name.trim() == name { escaped } else { format!("{{{}}}", escaped.replace(',', "\\,")) }
    }

    /// Returns true if `pattern` contains no wildcard or other glob syntax.
    pub fn is_literal(pattern: &str) -> bool {
        !pattern.contains(SPECIAL)
    }

    /// Returns the patterns that match none of `names`.
    pub fn unmatched<'a>(&self, names: impl Iterator<Item = &'a String>) -> Vec<&str> {
        let matched = self.matching_indices(names);
        let unmatched = self.sources.iter().enumerate().filter(|(index, _)| !matched.contains(index));
        unmatched.map(|(_, source)| source.as_str()).collect()
    }
}

/// Returns true if `text` matches `pattern`, in which `*` matches any text and every other character is
/// literal. Hosts write their rules in this simple syntax.
pub fn wildcard_matches(pattern: &str, text: &str) -> bool {
    let Some((start, later)) = pattern.split_once('*') else { return pattern == text };
    let (middle, end) = later.rsplit_once('*').unwrap_or(("", later));
    let Some(rest) = text.strip_prefix(start).and_then(|rest| rest.strip_suffix(end)) else { return false };
    middle.split('*').try_fold(rest, |rest, part| Some(rest.split_once(part)?.1)).is_some()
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
