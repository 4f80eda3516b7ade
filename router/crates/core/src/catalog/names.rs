//! Makes the tool names that clients see. Each name is unique, stable, and valid for every host and model
//! API.

use std::collections::HashSet;

use sha2::{Digest, Sha256};
use toolsift_util::text::excerpt;

/// The maximum length of an exposed name. Model APIs allow 64 characters, and hosts add a prefix of their
/// own.
const MAX_LEN: usize = 45;
/// The number of hex digits in the hash that ends a name which had to be changed.
const HASH_LEN: usize = 6;
/// The minimum number of characters of the server prefix that remain when a long name is shortened.
const MIN_PREFIX_LEN: usize = 12;

fn is_legal(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_' || c == '-'
}

/// Replaces each run of illegal characters by one underscore, and drops such runs at the ends.
fn legalize(text: &str) -> String {
    text.split(|c| !is_legal(c)).filter(|run| !run.is_empty()).collect::<Vec<_>>().join("_")
}

pub fn join(prefix: &str, name: &str) -> String {
    if prefix.is_empty() { name.to_owned() } else { format!("{prefix}__{name}") }
}

/// Returns "ORIGINAL on SERVER" if the `exposed` name was changed so much that a reader cannot tell which
/// server and tool it stands for. Otherwise returns None.
pub fn real_name(exposed: &str, server: &str, prefix: &str, original: &str) -> Option<String> {
    let plain = join(prefix, original);
    // Only separators may be lost, because other punctuation can be all that tells C++ from C#.
    let lost_only_separators = || {
        plain.chars().all(|c| is_legal(c) || " ./:@".contains(c))
            && !prefix.is_empty()
            && exposed.starts_with(&join(&legalize(prefix), &legalize(original)))
    };
    let is_recognizable = exposed == plain || lost_only_separators();
    (!is_recognizable).then(|| format!("{} on {}", excerpt(original, 130), excerpt(server, 60)))
}

/// Returns the `exposed` name, followed by `real_name` in parentheses if there is a real name.
pub fn label(exposed: &str, real_name: Option<String>) -> String {
    real_name.map_or_else(|| exposed.to_owned(), |real_name| format!("{exposed} ({real_name})"))
}

/// Returns the label of a tool that is known only from a stored record: the `exposed` name, followed by the
/// original tool and server names if the exposed name has lost them.
pub fn record_label(exposed: &str, server: &str, original: &str) -> String {
    let was_renamed = is_hashed(exposed) && !server.is_empty();
    label(exposed, real_name(exposed, server, server, original).filter(|_| was_renamed))
}

/// Returns true if `name` ends in what looks like the hash that [`Namer`] appends to a changed name.
fn is_hashed(name: &str) -> bool {
    let end = name.rsplit('_').next().unwrap_or_default();
    end.len() == HASH_LEN && end.chars().all(|c| c.is_ascii_hexdigit())
}

/// Returns true if the exposed `name` could belong to a server with this prefix. The result only decides
/// which servers a call waits for.
pub fn may_come_from(name: &str, prefix: &str) -> bool {
    let has_prefix = name.strip_prefix(prefix).is_some_and(|rest| rest.starts_with("__"));
    let has_shortened = |legal: String| name.starts_with(&legal[..legal.len().min(MIN_PREFIX_LEN)]);
    prefix.is_empty() || has_prefix || (is_hashed(name) && has_shortened(legalize(prefix)))
}

/// Assigns unique names. If two tools would get the same name, the first keeps it and the second gets a hash
/// suffix.
#[derive(Default)]
pub struct Namer(HashSet<String>);

impl Namer {
    /// Returns a namer that never assigns any of `names`.
    pub fn reserving<'a>(names: impl IntoIterator<Item = &'a str>) -> Self {
        Self(names.into_iter().map(str::to_owned).collect())
    }

    /// Returns `PREFIX__ORIGINAL` if that name is valid and unused. Otherwise returns a valid, shortened form
    /// that ends in a hash of the server and tool names.
    pub fn name(&mut self, server: &str, prefix: &str, original: &str) -> String {
        const MAX_STEM_LEN: usize = MAX_LEN - HASH_LEN - 1;
        let plain = join(prefix, original);
        let is_valid = (1..=MAX_LEN).contains(&plain.len()) && plain.chars().all(is_legal);
        if is_valid && self.0.insert(plain.clone()) {
            return plain;
        }
        let mut prefix = legalize(prefix);
        let tool = legalize(original);
        // The prefix is shortened first, because the tool's own name is more informative.
        prefix.truncate(MIN_PREFIX_LEN.max(MAX_STEM_LEN.saturating_sub(tool.len() + 2)));
        let joined = join(&prefix, &tool);
        let stem = if joined.is_empty() { "tool" } else { &joined[..joined.len().min(MAX_STEM_LEN)] };
        let mut hash = Sha256::new().chain_update(server).chain_update([0]).chain_update(original).finalize();
        loop {
            let name = format!("{stem}_{}", &hex::encode(hash)[..HASH_LEN]);
            if self.0.insert(name.clone()) {
                return name;
            }
            hash = Sha256::digest(hash);
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn names_are_legal_distinct_and_traceable(tools in prop::collection::vec(("[ab_./ 天]{0,3}|[a-z.]{10,60}", "[ab_. 气]{1,4}|[a-z]{30,70}"), 1..40)) {
            let mut namer = Namer::reserving(["a"]);
            let mut seen = HashSet::from(["a".to_owned()]);
            for (server, tool) in &tools {
                let name = namer.name(server, server, tool);
                prop_assert!((1..=MAX_LEN).contains(&name.len()) && name.chars().all(is_legal), "{}", name);
                prop_assert!(may_come_from(&name, server), "{} from {}", name, server);
                prop_assert!(seen.insert(name));
            }
        }
    }
}
