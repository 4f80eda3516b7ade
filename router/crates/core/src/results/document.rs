//! Flattens a result's blocks into one text, and remembers which block each part of the text came from.

use std::ops::Range;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use toolsift_protocol::wire::{self, Payload};
use toolsift_util::text;

use super::text_block;

/// The most bytes of a source block's label that a page's footer repeats.
const LABEL_BYTES: usize = 300;
/// The prefixes of the MIME types that hosts pass to a model as media. Data of any other type reaches the
/// model as text.
const MEDIA: [&str; 4] = ["image/", "audio/", "video/", "application/pdf"];

/// The text of all of a result's blocks, except media.
#[derive(Default)]
pub struct ResultText {
    pub text: String,
    pub sources: Sources,
}

/// The ranges of a result's text that came from an embedded file or a block with annotations, in order.
#[derive(Default, Serialize, Deserialize)]
pub struct Sources(Vec<SourceRange>);

#[derive(Serialize, Deserialize)]
struct SourceRange {
    range: Range<usize>,
    /// The source block's URI, MIME type and audience, or empty if it has none of them.
    label: String,
    annotations: Option<Value>,
}

/// A result split into its text and its media blocks.
pub struct Flattened {
    pub document: ResultText,
    pub media: Vec<Value>,
    /// How many bytes of the text came from content blocks. The rest is structured content that the blocks do
    /// not repeat.
    pub block_bytes: usize,
}

impl Flattened {
    pub fn new(result: &Payload) -> Self {
        let blocks = result.blocks();
        let structure = result.structured_unless_repeated(&blocks);
        let structure_bytes = structure.as_ref().map_or(0, |text| text.len());
        let (media, mut parts): (Vec<_>, Vec<_>) = blocks.into_iter().partition(is_media);
        parts.extend(structure.map(|text| text_block(&text)));
        let mut document = ResultText::default();
        for (position, part) in parts.iter().enumerate() {
            if position > 0 {
                document.text.push('\n');
            }
            document.push(part, parts.len());
        }
        Self { block_bytes: document.text.len() - structure_bytes, document, media }
    }
}

impl ResultText {
    /// Appends the block `part`, one of `parts` blocks in all. A lone file gets no heading, so that its lines
    /// keep their numbers.
    fn push(&mut self, part: &Value, parts: usize) {
        let start = self.text.len();
        let Some(text) = text_of(part) else {
            // A resource link or an unknown kind of block has no text, so its JSON is used.
            return self.text.push_str(&part.to_string());
        };
        let label = label_of(part);
        if parts > 1 && !label.is_empty() {
            self.text.push_str(&format!("[From {label}]\n"));
        }
        self.text.push_str(&text);
        let annotations = part.get("annotations").filter(|annotations| annotations.is_object()).cloned();
        if !label.is_empty() || annotations.is_some() {
            let label = text::excerpt(&label, LABEL_BYTES);
            self.sources.0.push(SourceRange { range: start..self.text.len(), label, annotations });
        }
    }
}

impl Sources {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn longest_label(&self) -> usize {
        self.0.iter().map(|source| source.label.len()).max().unwrap_or(0)
    }

    /// Returns the source ranges that end after `offset`.
    fn after(&self, offset: usize) -> &[SourceRange] {
        &self.0[self.0.partition_point(|source| source.range.end <= offset)..]
    }

    /// Returns the label of the source block that contains the byte at `offset`, if that block has a label.
    pub fn label_at(&self, offset: usize) -> Option<&str> {
        let source = self.after(offset).first().filter(|source| source.range.start <= offset)?;
        Some(source.label.as_str()).filter(|label| !label.is_empty())
    }

    /// Splits a `page` that begins at offset `start` into text blocks. Text that had annotations becomes a
    /// separate block, and keeps them.
    pub fn blocks(&self, page: &str, start: usize) -> Vec<Value> {
        let mut blocks = Vec::new();
        let mut done = 0;
        for source in self.after(start).iter().take_while(|source| source.range.start < start + page.len()) {
            let Some(annotations) = &source.annotations else { continue };
            let from = page.floor_char_boundary(source.range.start.saturating_sub(start));
            let to = page.floor_char_boundary(source.range.end - start);
            if !page[done..from].trim().is_empty() {
                blocks.push(text_block(&page[done..from]));
            }
            blocks.push(json!({"type": "text", "text": &page[from..to], "annotations": annotations}));
            done = to;
        }
        if blocks.is_empty() || !page[done..].trim().is_empty() {
            blocks.push(text_block(&page[done..]));
        }
        blocks
    }
}

pub fn is_media(block: &Value) -> bool {
    let holder = block.get("resource").unwrap_or(block);
    let has_data = holder["data"].is_string() || holder["blob"].is_string();
    let has_media_type =
        holder["mimeType"].as_str().is_some_and(|kind| MEDIA.iter().any(|media| kind.starts_with(media)));
    has_data && (has_media_type || block["type"] == "image" || block["type"] == "audio")
}

/// Returns the text of a text block or an embedded file, decoding the file from base64 if needed. Returns
/// `None` for binary data.
fn text_of(block: &Value) -> Option<std::borrow::Cow<'_, str>> {
    let file = &block["resource"];
    if let Some(text) = block["text"].as_str().filter(|_| block["type"] == "text").or(file["text"].as_str()) {
        return Some(text.into());
    }
    let text = String::from_utf8(BASE64_STANDARD.decode(file["blob"].as_str()?).ok()?).ok()?;
    (!text.contains('\0')).then(|| text.into())
}

fn label_of(block: &Value) -> String {
    let audience: Vec<_> = wire::items(&block["annotations"]["audience"]).filter_map(Value::as_str).collect();
    let audience = (!audience.is_empty()).then(|| format!("audience: {}", audience.join(" and ")));
    let file = &block["resource"];
    let parts = [file["uri"].as_str(), file["mimeType"].as_str(), audience.as_deref()];
    text::one_line(&parts.into_iter().flatten().collect::<Vec<_>>().join(", "))
}
