//! The names that clients see: legal for every host and model API, distinct, and stable.

use std::collections::HashSet;

use sha2::{Digest, Sha256};
use toolsift_util::text::excerpt;

/// Leaves room for the prefix that a host adds, within the APIs' 64.
const MAX_LEN: usize = 45;
const HASH_LEN: usize = 6;
/// How much of a prefix is kept when a name must be cut.
const SHORT_PREFIX: usize = 12;

fn is_legal(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_' || c == '-'
}

fn legalize(text: &str) -> String {
    text.split(|c| !is_legal(c)).filter(|run| !run.is_empty()).collect::<Vec<_>>().join("_")
}

pub fn join(prefix: &str, name: &str) -> String {
    if prefix.is_empty() { name.to_owned() } else { format!("{prefix}__{name}") }
}

/// Whether a reader can tell from the `exposed` name which server and tool it stands for.
pub fn is_recognizable(exposed: &str, prefix: &str, original: &str) -> bool {
    let plain = join(prefix, original);
    // Other punctuation may be all that tells two names apart, as with C++ and C#.
    let lost_only_separators = || {
        plain.chars().all(|c| is_legal(c) || " ./:@".contains(c))
            && !prefix.is_empty()
            && exposed.starts_with(&join(&legalize(prefix), &legalize(original)))
    };
    exposed == plain || lost_only_separators()
}

/// The real names, as they are shown beside an exposed name that has lost them.
pub fn real_name(server: &str, original: &str) -> String {
    format!("{} on {}", excerpt(original, 130), excerpt(server, 60))
}

/// An `exposed` name from a record, with the real names after it if it had to be changed.
pub fn labelled(exposed: &str, server: &str, original: &str) -> String {
    match is_hashed(exposed) && !is_recognizable(exposed, server, original) && !server.is_empty() {
        true => format!("{exposed} ({})", real_name(server, original)),
        false => exposed.to_owned(),
    }
}

fn is_hashed(name: &str) -> bool {
    let end = name.rsplit('_').next().unwrap_or_default();
    end.len() == HASH_LEN && end.chars().all(|c| c.is_ascii_hexdigit())
}

/// Whether a server with this prefix could have given `name`. This only decides which servers a
/// call waits for.
pub fn may_come_from(name: &str, prefix: &str) -> bool {
    let has = |start: &str| name.strip_prefix(start).is_some_and(|rest| rest.starts_with("__"));
    let has_short = |legal: String| name.starts_with(&legal[..legal.len().min(SHORT_PREFIX)]);
    prefix.is_empty() || has(prefix) || (is_hashed(name) && has_short(legalize(prefix)))
}

/// Hands out names; the first to ask for one keeps it.
#[derive(Default)]
pub struct Namer(HashSet<String>);

impl Namer {
    pub fn reserving(names: &[&str]) -> Self {
        Self(names.iter().map(|name| (*name).to_owned()).collect())
    }

    pub fn name(&mut self, server: &str, prefix: &str, original: &str) -> String {
        let plain = join(prefix, original);
        if (1..=MAX_LEN).contains(&plain.len()) && plain.chars().all(is_legal) && self.0.insert(plain.clone())
        {
            return plain;
        }
        let (mut prefix, rest) = (legalize(prefix), legalize(original));
        let room = MAX_LEN - HASH_LEN - 1;
        // The tool's own name says more than the end of its server's.
        prefix.truncate(SHORT_PREFIX.max(room.saturating_sub(rest.len() + 2)));
        let mut stem =
            Some(join(&prefix, &rest)).filter(|stem| !stem.is_empty()).unwrap_or_else(|| "tool".into());
        stem.truncate(room);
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
            let (mut namer, mut seen) = (Namer::reserving(&["a"]), HashSet::from(["a".to_owned()]));
            for (server, tool) in &tools {
                let name = namer.name(server, server, tool);
                prop_assert!((1..=MAX_LEN).contains(&name.len()) && name.chars().all(is_legal), "{}", name);
                prop_assert!(may_come_from(&name, server), "{} from {}", name, server);
                prop_assert!(seen.insert(name));
            }
        }
    }
}
