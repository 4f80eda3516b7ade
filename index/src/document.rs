//! Defines the searchable form of a tool, and the texts from which the tool's vector is made.

use std::sync::Arc;

use crate::terms::words;

/// The most bytes of a text that are passed to an embedding model. No supported model reads further.
const MAX_EMBEDDED_BYTES: usize = 2_000;

/// One searchable tool.
#[derive(Debug, Clone, Default, PartialEq, Hash)]
pub struct Document {
    /// The tool's identifier, in any case style.
    pub name: String,
    /// The description of what the tool does.
    pub description: String,
    /// The names, descriptions and allowed values of the tool's parameters, as running text.
    pub parameters: String,
    /// Requests that the tool is known to serve. Keyword search weighs their words like the description's.
    pub examples: Vec<String>,
    /// The name of the server, or other group, that the tool belongs to.
    pub group: Arc<str>,
    /// The description of the tool's group.
    pub group_description: Arc<str>,
}

impl Document {
    /// Returns the texts, with weights, whose vectors are summed into the document's vector. The first
    /// sentence says what the tool is for, the whole text adds detail, and the name and the group give
    /// context. The group is left out unless the index has several groups, as `group_count` tells.
    ///
    /// Cached graphs hold these sums, so any change here must increment `graph::FORMAT`.
    pub(crate) fn views(&self, group_count: usize) -> Vec<(String, f32)> {
        let name = words(&self.name).join(" ");
        let description = self.description.split_whitespace().collect::<Vec<_>>().join(" ");
        let whole = format!("{name}: {description} {}", self.parameters);
        let lead = if description.is_empty() { &name } else { first_sentence(&description) };
        let mut views = vec![(clip(lead), 1.0), (clip(&whole), 1.0), (clip(&name), 0.6)];
        if group_count > 1 {
            let group = format!("{}: {}", words(&self.group).join(" "), self.group_description);
            views.push((clip(group.trim_end_matches([':', ' '])), 0.6));
        }
        views.retain(|(text, _)| !text.is_empty());
        views
    }

    #[cfg(test)]
    pub(crate) fn example(name: &str, description: &str) -> Self {
        Self { name: name.into(), description: description.into(), ..Self::default() }
    }
}

/// Truncates `text` to the length that an embedding model reads, and trims the result.
pub(crate) fn clip(text: &str) -> String {
    text[..text.floor_char_boundary(MAX_EMBEDDED_BYTES)].trim().to_owned()
}

fn first_sentence(text: &str) -> &str {
    let ends =
        [". ", "! ", "? ", "。"].into_iter().filter_map(|end| Some(text.find(end)? + end.trim_end().len()));
    &text[..ends.min().unwrap_or(text.len())]
}
