//! Defines the searchable form of a tool, and the text from which the tool's vector is made.

use std::sync::Arc;

use crate::terms::words;

/// The most bytes of a text that are passed to an embedding model. No supported model reads further.
const MAX_EMBEDDED_BYTES: usize = 2_000;
/// The most bytes of a document's text that are embedded. The start of the text says what the tool is for,
/// and the time to embed a text grows with its length.
const MAX_DOCUMENT_BYTES: usize = 400;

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
    /// The name of the server, or other group, that the tool belongs to. May be empty.
    pub group: Arc<str>,
    /// The description of the tool's group.
    pub group_description: Arc<str>,
}

impl Document {
    /// Returns the text that is embedded for the document, as `group: name. description | parameters`. The
    /// group is left out unless the index has several groups, as `group_count` tells.
    ///
    /// The adapter is trained on this form, in `training/texts.py`. Cached graphs hold the texts' vectors, so
    /// any change here must increment `graph::FORMAT`.
    pub(crate) fn embedded_text(&self, group_count: usize) -> String {
        let mut text = String::new();
        if group_count > 1 && !self.group.is_empty() {
            text += &format!("{}: ", words(&self.group).join(" "));
        }
        text += &format!("{}.", words(&self.name).join(" "));
        for word in self.description.split_whitespace().take(MAX_DOCUMENT_BYTES) {
            text.extend([" ", word]);
        }
        if !self.parameters.is_empty() {
            text.extend([" | ", &self.parameters]);
        }
        text[..text.floor_char_boundary(MAX_DOCUMENT_BYTES)].trim().to_owned()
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
