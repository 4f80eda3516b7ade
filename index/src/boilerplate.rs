//! Dropping the text that nearly all of a server's tools share, since it tells none from another.

use std::collections::{HashMap, HashSet};

use crate::Document;

/// Among fewer tools, a shared sentence may be chance.
const FEWEST_TOOLS: usize = 3;
const SHARE: f32 = 0.8;

/// Strips the documents at `members`, which are one group.
pub(crate) fn strip(documents: &mut [Document], members: &[usize]) {
    let fields: [fn(&mut Document) -> &mut String; 2] =
        [|document| &mut document.description, |document| &mut document.parameters];
    let least = FEWEST_TOOLS.max((SHARE * members.len() as f32).ceil() as usize);
    // A description that is all shared is still the only word on what the tool does.
    for (field, is_needed) in fields.into_iter().zip([true, false]) {
        let texts: Vec<_> =
            members.iter().map(|&member| std::mem::take(field(&mut documents[member]))).collect();
        let mut counts = HashMap::<_, usize>::new();
        for piece in texts.iter().flat_map(|text| pieces(text).map(bare).collect::<HashSet<_>>()) {
            *counts.entry(piece).or_default() += 1;
        }
        let is_own = |piece: &&str| bare(piece).is_empty() || counts[bare(piece)] < least;
        for (&member, text) in members.iter().zip(&texts) {
            let own: String = pieces(text).filter(is_own).collect();
            let keeps_all = is_needed && bare(&own).is_empty();
            *field(&mut documents[member]) = if keeps_all { text.clone() } else { own };
        }
    }
}

/// Sentences, lines, parameters, and labels such as "[Acme]" or "Acme | ". Together they are `text`.
fn pieces(text: &str) -> impl Iterator<Item = &str> {
    let mut previous = ' ';
    text.split_inclusive(move |c| {
        let after_stop = ".!?;|".contains(std::mem::replace(&mut previous, c));
        "\n]。；】".contains(c) || (c == ' ' && after_stop)
    })
}

fn bare(piece: &str) -> &str {
    piece.trim_matches(|c: char| !c.is_alphanumeric())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stripped(descriptions: &[&str]) -> Vec<String> {
        let document = |text: &&str| Document { description: (*text).into(), ..Document::default() };
        let mut documents: Vec<_> = descriptions.iter().map(document).collect();
        strip(&mut documents, &Vec::from_iter(0..descriptions.len()));
        documents.into_iter().map(|document| document.description.trim().to_owned()).collect()
    }

    #[test]
    fn only_what_nearly_all_share_is_dropped() {
        let shared =
            ["[Acme] Reads. Needs a key.", "[Acme] Writes.\nNeeds a key", "[Acme] Needs a key. Reads."];
        assert_eq!(stripped(&shared), ["Reads.", "Writes.", "Reads."]);
        assert_eq!(stripped(&["Reads."; 3]), ["Reads."; 3]);
        assert_eq!(stripped(&shared[..2]), shared[..2]);
    }
}
