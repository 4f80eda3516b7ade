//! What is searched, and the texts that stand for it before a model.

use std::sync::Arc;

use crate::terms::words;

/// No supported model reads further than this.
const EMBEDDED_BYTES: usize = 2_000;

/// One tool.
#[derive(Debug, Clone, Default, PartialEq, Hash)]
pub struct Document {
    /// Its identifier, in any case style.
    pub name: String,
    /// What it does.
    pub description: String,
    /// Its parameters' names, descriptions and allowed values, as running text.
    pub parameters: String,
    /// Requests that it is known to serve. Their words are searched like the description's.
    pub examples: Vec<String>,
    /// The server, or other group, that it belongs to.
    pub group: Arc<str>,
    /// What that group is for.
    pub group_description: Arc<str>,
}

impl Document {
    /// The texts whose weighted sum is the document's vector. The first sentence says what a tool
    /// is for; the whole text adds detail, and the name and group anchor both.
    ///
    /// Kept graphs hold such sums, so a change here needs a new `graph::FORMAT`.
    pub(crate) fn views(&self, with_group: bool) -> Vec<(String, f32)> {
        let name = words(&self.name).join(" ");
        let description = self.description.split_whitespace().collect::<Vec<_>>().join(" ");
        let whole = format!("{name}: {description} {}", self.parameters);
        let lead = Some(first_sentence(&description)).filter(|lead| !lead.is_empty()).unwrap_or(&name);
        let mut views = vec![(clip(lead), 1.0), (clip(&whole), 1.0), (clip(&name), 0.6)];
        if with_group {
            let group = format!("{}: {}", words(&self.group).join(" "), self.group_description);
            views.push((clip(group.trim_end_matches([':', ' '])), 0.6));
        }
        views.retain(|(text, _)| !text.is_empty());
        views
    }
}

pub(crate) fn clip(text: &str) -> String {
    text[..text.floor_char_boundary(EMBEDDED_BYTES)].trim().to_owned()
}

fn first_sentence(text: &str) -> &str {
    let ends =
        [". ", "! ", "? ", "。"].into_iter().filter_map(|end| Some(text.find(end)? + end.trim_end().len()));
    &text[..ends.min().unwrap_or(text.len())]
}
